"""Which modules are linear layers or experts, and which stay wide unless the user insists."""

import contextlib
import inspect
import threading
from collections.abc import Iterator
from typing import Any

import torch
from torch import nn

MIN_OUTPUTS = 16
MAX_ROUTER_OUTPUTS = 1024
"""A product with more outputs is no router, even if they go to `topk`."""
ROUTER = "it is a router, where a rounding error sends a token to another expert"
WIDENED = "the model widens it to f32 on purpose"
FEW_OUTPUTS = f"it has fewer than {MIN_OUTPUTS} outputs"
LAZY = "its parameters have no shapes yet"
LEFT = "_f8c_left"
"""The attribute in which a module that f8c has passed over keeps the reason."""
_NARROW = (torch.bfloat16, torch.float16)
WIDE_TYPES = (torch.float32, *_NARROW)
_WEIGHTS = "weight", "weight_codes"
"""The names of a linear layer's weight, and of one that is stored in float8."""
_EXPERTS_INTERFACE = "transformers.integrations.moe"
_EXPERTS_FLAGS = {
    "is_concatenated",
    "is_transposed",
    "has_bias",
    "has_gate",
    "has_post_expert_norm",
}
"""Those of Hugging Face's interface whose meaning f8c knows."""


def check_module(module: object) -> None:
    if not isinstance(module, nn.Module):
        raise TypeError(f"expected a torch.nn.Module, but got {type(module).__name__}")


def stock_class(cls: type) -> Any:
    """Returns nn.Linear or Hugging Face's Conv1D, whose weight is `[in, out]`, if it is either."""
    if issubclass(cls, nn.Linear):
        return nn.Linear
    named = [each for each in cls.__mro__ if each.__name__ == "Conv1D"]
    return named[-1] if named and named[-1].__module__.startswith("transformers.") else None


def usual_forward(cls: type) -> Any:
    """The class's forward if it is that of its stock class, unpatched, or else None."""
    stock, forward = stock_class(cls), getattr(cls, "forward", None)
    defined_in = getattr(forward, "__globals__", {}).get("__name__")
    is_usual = stock and forward is stock.forward and defined_in == stock.__module__
    return forward if is_usual else None


def is_linear(module: nn.Module) -> bool:
    return stock_class(type(module)) is not None


def has_other_matrices(module: nn.Module) -> bool:
    """Whether it owns a matrix that is no linear layer's weight, as a stack of experts does."""
    if isinstance(module, nn.modules.conv._ConvNd):
        return False
    named = module.named_parameters(recurse=False)
    own = [each for name, each in named if name not in _WEIGHTS or not is_linear(module)]
    return any(not nn.parameter.is_lazy(each) and each.dim() > 1 for each in own)


def has_experts_forward(cls: Any) -> bool:
    """Whether the class's forward is Hugging Face's for experts, with flags that f8c knows."""
    scope = getattr(getattr(cls, "forward", None), "__globals__", {})
    if scope.get("__name__") != _EXPERTS_INTERFACE:
        return False
    interface = inspect.getclosurevars(cls.forward).nonlocals.get("experts_interface")
    init = next(e.__init__ for e in cls.__mro__ if vars(e).get("forward") is cls.forward)
    settings = inspect.getclosurevars(init).nonlocals
    flags = inspect.signature(scope["use_experts_implementation"]).parameters
    others = (flags.keys() & settings.keys()) - _EXPERTS_FLAGS
    is_known = all(settings[each] == flags[each].default for each in others)
    return is_known and interface is scope["ALL_EXPERTS_FUNCTIONS"]


def is_known_experts(module: nn.Module) -> bool:
    """Whether its class is known to multiply groups of rows by stacks of weights."""
    cls = getattr(type(module), "_f8c_original", type(module))
    return getattr(cls, "_f8c_multiplies_groups", False) or has_experts_forward(cls)


def may_be_experts(module: nn.Module) -> bool:
    """Whether it is known to be experts, or owns a stack of matrices that `grouped_mm` may get."""
    if is_linear(module) or not has_other_matrices(module):
        return False
    own = [each for each in module.parameters(recurse=False) if not nn.parameter.is_lazy(each)]
    stacks = [each.shape for each in own if each.dim() > 2 and len(each) > 1]
    return any(min(each[-2:]) >= MIN_OUTPUTS for each in stacks) or is_known_experts(module)


def is_layer(module: nn.Module) -> bool:
    """Whether a conversion decides about it, and so asks its filter."""
    return is_linear(module) or may_be_experts(module)


def why_impossible(layer: nn.Module, parent: nn.Module | None) -> str:
    if isinstance(parent, nn.MultiheadAttention):
        return "nn.MultiheadAttention never calls it"
    if any(map(nn.parameter.is_lazy, layer.parameters())):
        return LAZY
    if nn.utils.parametrize.is_parametrized(layer):
        return "it is parametrized"
    return ""


def _expert_counts(parent: nn.Module, is_gate: bool) -> Iterator[int]:
    """The lengths of the lists and stacks of weights that may be experts."""
    for name, child in parent.named_children():
        if is_gate or "expert" in name.lower():
            yield len(child._modules)
            yield from (len(each) for each in child.parameters(recurse=False) if each.dim() == 3)
    if is_gate:
        yield from (len(each) for each in parent.parameters(recurse=False) if each.dim() == 3)


def is_router(name: str, outputs: int, module: nn.Module, parent: nn.Module | None) -> bool:
    """By its name, or by having an output for each expert beside it."""
    words = [*name.lower().split(".")[-2:], type(module).__name__.lower()]
    if any("router" in each for each in words):
        return True
    is_gate = words[-2] in ("gate", "gating", "gating_network", "wg")
    return parent is not None and outputs in _expert_counts(parent, is_gate)


def is_mostly_narrow(model: nn.Module) -> bool:
    """Whether most weights of its linear layers have 16 bits."""
    layers = filter(is_linear, model.modules())
    weights = [each._parameters.get("weight", vars(each).get("weight")) for each in layers]
    known = [each for each in weights if each is not None and not nn.parameter.is_lazy(each)]
    return sum(each.numel() * (1 if each.dtype in _NARROW else -1) for each in known) > 0


def is_f32(layer: Any) -> bool:
    return bool(layer.weight.dtype == torch.float32)


def is_widening(op: str, source: torch.dtype, result: torch.dtype) -> bool:
    """Whether an op converts to f32 explicitly. `w.to(x.dtype)` in an f32 model does not."""
    return op == "float" or (op in ("to", "type") and result == torch.float32 != source)


def why_wide_by_default(layer: Any, name: str, parent: nn.Module | None) -> str:
    outputs = layer.out_features if isinstance(layer, nn.Linear) else layer.nf
    if outputs > 1 and is_router(name, outputs, layer, parent):
        return ROUTER
    return FEW_OUTPUTS if outputs < MIN_OUTPUTS else ""


class _Enclosing(threading.local):
    """What the modules whose calls are under way on this thread compute in."""

    has_autocast = False
    narrow_model: nn.Module | None = None
    """The outermost whose first parameter has 16 bits."""


_enclosing = _Enclosing()


@contextlib.contextmanager
def inside(module: nn.Module) -> Iterator[None]:
    """Marks a call of `module`, for `why_demoted`."""
    earlier = _enclosing.has_autocast, _enclosing.narrow_model
    floats = filter(torch.is_floating_point, module.parameters())
    first = next(floats, None) if earlier == (False, None) else None
    if first is not None:
        _enclosing.has_autocast = torch.is_autocast_enabled("cuda" if first.is_cuda else "cpu")
        _enclosing.narrow_model = module if first.dtype in _NARROW else None
    try:
        yield
    finally:
        _enclosing.has_autocast, _enclosing.narrow_model = earlier


def why_demoted(earlier: str, dtype: torch.dtype) -> str:
    """Why a product in `dtype` stays wide in the call under way, given why it did so before."""
    if earlier == ROUTER:
        return ROUTER
    if dtype != torch.float32:
        return ""
    model = _enclosing.narrow_model
    is_in_narrow_model = _enclosing.has_autocast or (model is not None and is_mostly_narrow(model))
    return WIDENED if earlier == WIDENED or is_in_narrow_model else ""
