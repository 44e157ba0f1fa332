"""Chooses the blocks of a model: the modules whose calls are captured, each as one graph.

They are the repeated children of its lists, such as decoder layers. All modules inside a block are
blocks too, and serve the calls that the outer one cannot capture. A module with no repeated
children is a block itself.
"""

import collections
import functools
from typing import TYPE_CHECKING, Any

import torch
from torch import nn

from f8c import _rules
from f8c._module import is_float8_layer, original_class, take
from f8c._options import decode_options
from f8c._runtime.state import is_taken

if TYPE_CHECKING:
    from f8c._conversion import Conversion

_WRAPPER_PACKAGES = ("distributed", "nn.parallel", "_dynamo", "jit", "fx")
_FIXED_CLASSES = (torch.jit.ScriptModule, torch.fx.GraphModule, nn.modules.lazy.LazyModuleMixin)
"""PyTorch relies on the exact class of these modules."""


def can_take(module: nn.Module) -> bool:
    """A module that cannot be taken costs only the fusion across its children."""
    package = str(getattr(original_class(module).forward, "__module__", ""))
    is_wrapper = package.startswith(tuple(f"torch.{each}." for each in _WRAPPER_PACKAGES))
    is_fixed = isinstance(module, _FIXED_CLASSES) or nn.utils.parametrize.is_parametrized(module)
    return not (is_wrapper or is_fixed or "_orig_mod" in module._modules)


def _set_is_block(module: Any, is_block: bool) -> None:
    options = decode_options(module._f8c_options)
    if options.is_block != is_block or not module._f8c_is_stock:
        module._f8c_configure(module._f8c_conversion, options._replace(is_block=is_block))


class _Walk:
    def __init__(self, model: nn.Module, conversion: "Conversion", renews: bool) -> None:
        self.model, self.conversion, self.renews = model, conversion, renews
        self.holds_layers = functools.cache(self._holds_layers)
        self.holds_blocks = functools.cache(self._holds_blocks)
        self.seen: set[nn.Module] = set()

    def _holds_layers(self, module: nn.Module) -> bool:
        return is_float8_layer(module) or any(map(self.holds_layers, module.children()))

    def _holds_blocks(self, module: nn.Module) -> bool:
        return self._lists_blocks(module) or any(map(self.holds_blocks, module.children()))

    def _lists_blocks(self, module: nn.Module) -> bool:
        is_list = isinstance(module, nn.ModuleList | nn.ModuleDict | nn.Sequential)
        if self.conversion.is_whole or not is_list:
            return False
        holders = filter(self.holds_layers, module.children())
        counts = collections.Counter(type(e).__name__ for e in holders if not _rules.is_linear(e))
        return max(counts.values(), default=0) >= (1 if isinstance(module, nn.ModuleList) else 2)

    def visit(self, module: nn.Module, name: str, is_in_block: bool) -> None:
        is_whole = self.conversion.is_whole and module is self.model
        if module in self.seen or not (self.holds_layers(module) or is_whole):
            return
        self.seen.add(module)
        is_callable = original_class(module).forward is not nn.Module.forward
        may_take = can_take(module) and (is_callable or module is self.model)
        is_block = may_take and is_callable and (is_in_block or not self.holds_blocks(module))
        has_blocks = is_in_block or is_block or self._lists_blocks(module)
        for key, child in module.named_children():
            self.visit(child, f"{name}.{key}".lstrip("."), has_blocks)
        if _rules.is_linear(module):
            if is_taken(module):
                _set_is_block(module, is_whole or not module._f8c_is_stock)
        elif may_take:
            if not is_taken(module) or (self.renews and not is_float8_layer(module)):
                options = self.conversion.options(insists=self.conversion.insists is True)
                take(module, self.conversion, options, name)
            _set_is_block(module, is_block)


def take_holders(model: nn.Module, conversion: "Conversion", *, renews: bool) -> None:
    """Takes the modules that hold float8 layers, and marks the blocks among them.

    With `renews`, those that an earlier conversion took get this one's options.
    """
    _Walk(model, conversion, renews).visit(model, "", False)
