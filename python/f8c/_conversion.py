"""Chooses the float8 layers of a model, and the blocks whose calls are captured."""

import collections
import functools
import weakref
from collections.abc import Callable, Hashable, Iterator
from typing import Any, SupportsIndex

import torch
from torch import nn

from f8c import _rules
from f8c._capture import Family
from f8c._memory import align_parameters
from f8c._module import take
from f8c._options import LayerOptions, decode_options
from f8c._state import is_taken, state_in

Filter = Callable[[nn.Module, str], bool]
CONVERSIONS = "_f8c_conversions"
"""The attribute in which a model keeps the conversions that were applied to it."""
_WRAPPER_PACKAGES = (
    "torch.distributed.",
    "torch.nn.parallel.",
    "torch._dynamo.",
    "torch.jit.",
    "torch.fx.",
)

_models: "weakref.WeakSet[nn.Module]" = weakref.WeakSet()
_members: "weakref.WeakSet[nn.Module]" = weakref.WeakSet()
"""All modules of those models."""


def _refuse_all(layer: nn.Module, name: str) -> bool:
    """Stands for a filter that was lost in a pickle."""
    return False


class Conversion:
    """What one `convert` or `compile` was given, and the traces that its blocks share."""

    _by_stored: "weakref.WeakValueDictionary[int, Conversion]" = weakref.WeakValueDictionary()

    def __init__(
        self, stored: dict[str, Any], wants: Filter | None, insists: Filter | bool
    ) -> None:
        self.stored = stored
        """What pickles hold, which is no function."""
        self.is_strict: bool = stored["strict"]
        """Whether a call must run as one function, or else be refused."""
        self.wants, self.insists = wants, insists
        self.families: dict[Hashable, Family] = {}

    @classmethod
    def restore(cls, stored: "dict[str, Any] | Conversion") -> "Conversion":
        """Modules that shared a conversion do so again when they are unpickled."""
        if isinstance(stored, Conversion):
            return stored
        wants = _refuse_all if stored.get("has_filter") else None
        return cls._by_stored.setdefault(
            id(stored), cls(stored, wants, stored.get("insists", True))
        )

    def __reduce_ex__(self, protocol: SupportsIndex) -> tuple[Any, ...]:
        return dict, (self.stored,)

    def __deepcopy__(self, memo: object) -> "Conversion":
        return Conversion(self.stored, self.wants, self.insists)

    def options(self, insists: bool) -> LayerOptions:
        return LayerOptions(
            recipe=self.stored["recipe"],
            checkpoint=self.stored["checkpoint"],
            insists=insists,
            takes_bare_products=self.wants is None,
        )

    def decide(
        self, layer: nn.Module, name: str, parent: nn.Module | None, is_narrow: bool
    ) -> LayerOptions | str:
        """Returns the reason if the layer is not to be float8."""
        if self.wants and not self.wants(layer, name):
            is_lost = self.wants is _refuse_all
            return (
                "the filter was not pickled, so it cannot be asked"
                if is_lost
                else "the filter refuses it"
            )
        if reason := _rules.why_impossible(layer, parent):
            return reason
        insists = (
            self.insists if isinstance(self.insists, bool) else bool(self.insists(layer, name))
        )
        if not insists and (reason := _rules.why_wide_by_default(layer, name, parent, is_narrow)):
            return reason
        is_transposed = not isinstance(layer, nn.Linear)
        return self.options(insists)._replace(is_transposed=is_transposed)


def _layers(model: nn.Module) -> Iterator[tuple[str, nn.Module, nn.Module | None]]:
    """Each linear layer once, with its name and its parent."""
    modules = dict(model.named_modules())
    for name, module in modules.items():
        if _rules.is_linear(module):
            yield name, module, modules[name.rpartition(".")[0]] if name else None


def _can_take(module: nn.Module) -> bool:
    """A holder of float8 layers that is not taken costs only fusion across its children."""
    forward = getattr(type(module), "_f8c_original", type(module)).forward
    is_wrapper = str(getattr(forward, "__module__", "")).startswith(_WRAPPER_PACKAGES)
    is_fixed = isinstance(module, torch.jit.ScriptModule | torch.fx.GraphModule)
    is_fixed |= nn.utils.parametrize.is_parametrized(module) or isinstance(
        module, nn.modules.lazy.LazyModuleMixin
    )
    return not (is_wrapper or is_fixed or "_orig_mod" in module._modules)


class _Blocks:
    """Takes the modules that hold float8 layers, and says which of them are captured.

    Those are the repeated blocks of a model, and all modules inside them, which serve a call that
    the block cannot capture whole. A module with no repeated blocks is a block itself.
    """

    def __init__(self, model: nn.Module, conversion: Conversion, renews: bool) -> None:
        self.model, self.conversion, self.renews = model, conversion, renews
        self.holds_layers = functools.cache(self._holds_layers)
        self.holds_blocks = functools.cache(self._holds_blocks)
        self.seen: set[nn.Module] = set()

    def _holds_layers(self, module: nn.Module) -> bool:
        is_layer = _rules.is_linear(module) and is_taken(module)
        return is_layer or any(map(self.holds_layers, module.children()))

    def _lists_blocks(self, module: nn.Module) -> bool:
        if self.conversion.is_strict or not isinstance(
            module, nn.ModuleList | nn.ModuleDict | nn.Sequential
        ):
            return False
        blocks = [
            each
            for each in module.children()
            if self.holds_layers(each) and not _rules.is_linear(each)
        ]
        counts = collections.Counter(type(each).__name__ for each in blocks)
        return max(counts.values(), default=0) > (not isinstance(module, nn.ModuleList))

    def _holds_blocks(self, module: nn.Module) -> bool:
        return self._lists_blocks(module) or any(map(self.holds_blocks, module.children()))

    def visit(self, module: nn.Module, name: str, is_in_block: bool) -> None:
        is_strict_model = self.conversion.is_strict and module is self.model
        if module in self.seen or not (self.holds_layers(module) or is_strict_model):
            return
        self.seen.add(module)
        is_called = (
            getattr(type(module), "_f8c_original", type(module)).forward is not nn.Module.forward
        )
        is_block = (
            is_called and _can_take(module) and (is_in_block or not self.holds_blocks(module))
        )
        for key, child in module.named_children():
            is_inner = is_in_block or is_block or self._lists_blocks(module)
            self.visit(child, f"{name}.{key}".lstrip("."), is_inner)
        if _rules.is_linear(module):
            if is_taken(module):
                self._configure(module, is_strict_model or not module._f8c_is_stock)
        elif _can_take(module) and (is_called or module is self.model):
            if self.renews or not is_taken(module):
                take(
                    module,
                    self.conversion,
                    self.conversion.options(self.conversion.insists is True),
                    name,
                )
            self._configure(module, is_block)

    def _configure(self, module: Any, is_block: bool) -> None:
        options = decode_options(module._f8c_options)
        if options.is_block != is_block or not module._f8c_is_stock:
            module._f8c_configure(module._f8c_conversion, options._replace(is_block=is_block))


def _decide_layers(
    model: nn.Module, conversions: list[Conversion], only: set[nn.Module] | None
) -> Conversion | None:
    """The latest conversion that wants a layer gets it. If a filter raises, nothing has changed."""
    is_narrow, chosen, last = _rules.is_mostly_narrow(model), [], None
    for name, layer, parent in _layers(model):
        if only is None or layer in only:
            answers = (
                (each, each.decide(layer, name, parent, is_narrow))
                for each in reversed(conversions)
            )
            for answer in answers:
                if isinstance(answer[1], LayerOptions):
                    break
            chosen.append((name, layer, *answer))
    for name, layer, conversion, decision in chosen:
        if isinstance(decision, LayerOptions):
            take(layer, last := conversion, decision, name)
        elif not is_taken(layer):
            vars(layer)[_rules.LEFT] = decision
    return last


def apply(model: nn.Module, conversion: Conversion, only: set[nn.Module] | None = None) -> None:
    """Converts the layers of `model`, or those among `only`."""
    names = {each: state_in(each).usage.name for each in model.modules() if is_taken(each)}
    _decide_layers(model, [conversion], only)
    _Blocks(model, conversion, renews=only is None and conversion.wants is None).visit(
        model, "", False
    )
    # A part that is converted again keeps its name in the whole model.
    for module, name in names.items() if is_taken(model) and model not in _models else ():
        state_in(module).usage.name = name
    for module in model.modules():
        align_parameters(module)
    earlier = vars(model).get(CONVERSIONS, []) if conversion.wants else []
    watch(model, [*earlier, conversion])


def watch(model: nn.Module, conversions: list[Conversion]) -> None:
    """Has the conversions decide about the layers that the model gets later."""
    vars(model)[CONVERSIONS] = conversions
    _models.add(model)
    _members.update(model.modules())
    _watch_registrations()


def _adopt(parent: nn.Module, name: str, child: nn.Module | None) -> None:
    if (
        torch.compiler.is_dynamo_compiling()
        or child is None
        or type(parent).__hash__ is not object.__hash__
    ):
        return
    if parent not in _members:
        return
    _members.update(child.modules())
    new = {
        each
        for each in child.modules()
        if _rules.is_linear(each) and not is_taken(each) and _rules.LEFT not in vars(each)
    }
    models = [
        each
        for each in _models
        if new and CONVERSIONS in vars(each) and parent in set(each.modules())
    ]
    if not models:
        return
    # PyTorch attaches the child after this hook, but the filter needs its name in the model now.
    earlier = dict(parent._modules)
    parent._modules[name] = child
    try:
        for model in sorted(models, key=lambda each: len(list(each.modules()))):
            conversions = [Conversion.restore(each) for each in vars(model)[CONVERSIONS]]
            if conversion := _decide_layers(
                model, conversions, {each for each in new if not is_taken(each)}
            ):
                _Blocks(model, conversion, renews=False).visit(model, "", False)
    finally:
        parent._modules.clear()
        parent._modules.update(earlier)


@functools.cache
def _watch_registrations() -> None:
    nn.modules.module.register_module_module_registration_hook(_adopt)
