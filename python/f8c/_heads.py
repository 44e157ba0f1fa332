"""Puts the fused loss under the head of a Hugging Face causal model.

In a call with labels, the head returns `Logits` and does nothing. Their cross entropy then calls it
for the loss. Only that second call runs the head's hooks, so FSDP2 gathers its weight once.
"""

import functools
import inspect
import threading
from collections.abc import Callable, Iterator
from typing import Any

from torch import Tensor, nn
from torch.distributed.fsdp import FSDPModule
from torch.distributed.tensor import DTensor

from f8c import _rules
from f8c._bare import is_sharded
from f8c._linear import autocast_dtype
from f8c._logits import Logits, refuse_loss
from f8c._loss import head_loss
from f8c._lowering.loss import LossSettings

LABELS = "_f8c_labels_position"
"""The attribute in which a model whose loss is fused has the position of its argument `labels`."""
PLAIN_CLASS = "_f8c_class_without_loss"


class _Call(threading.local):
    def __init__(self) -> None:
        # PyTorch 2.11's Dynamo would take a default on the class for a constant.
        self.head: nn.Module | None = None
        """That of the model whose call with labels is under way."""


_call = _Call()


class _Head(nn.Module):
    """The added base of a float8 layer that is such a model's head."""

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if _call.head is self and len(args) == 1 and not kwargs:
            return Logits(self, args[0], autocast_dtype(args[0]) or args[0].dtype)
        return super().__call__(*args, **kwargs)

    def forward(self: Any, *args: Any, f8c_loss: Any = None, **kwargs: Any) -> Any:
        if f8c_loss is None:
            return super().forward(*args, **kwargs)
        (x,), (labels, *settings) = args, f8c_loss
        weight: Tensor = self.weight.to(x.dtype) if self._f8c_is_stored else self.weight
        handle, options = self._f8c_handle, self._f8c_options
        return head_loss(x, weight, labels, handle, options, LossSettings(*settings))


@functools.cache
def _head_class(cls: type) -> type:
    return type(cls.__name__, (_Head, cls), {"__module__": cls.__module__, PLAIN_CLASS: cls})


def is_head(layer: nn.Module) -> bool:
    return isinstance(layer, _Head)


def causal_models(model: nn.Module) -> Iterator[Any]:
    """The outermost modules that have a head and take labels. PEFT's wrappers have no head."""
    cls = type(model)
    is_of_transformers = any(e.__module__.startswith("transformers.") for e in cls.__mro__)
    has_head = is_of_transformers and hasattr(cls, "get_output_embeddings")
    if has_head and _labels_position(model) is not None and _head_of(model) is not None:
        yield model
    else:
        for child in model.children():
            yield from causal_models(child)


def _head_of(model: Any) -> Any:
    return model.get_output_embeddings()


def _labels_position(model: nn.Module) -> int | None:
    names = [*inspect.signature(type(model).forward).parameters][1:]
    return names.index("labels") if "labels" in names else None


def _why_unfit(head: Any) -> str:
    """Why no conversion can give this module a fused loss, or nothing."""
    cls = getattr(type(head), "_f8c_original", type(head))
    if not isinstance(head, nn.Linear) or cls.forward is not nn.Linear.forward:
        return f"its head is a {type(head).__name__}, and not a plain nn.Linear"
    if head.bias is not None:
        return "its head has a bias"
    return "its head's forward has been replaced" if "forward" in vars(head) else ""


def check(model: nn.Module, why_wide: Callable[[nn.Module], str]) -> None:
    """Raises an error if the model's loss cannot be fused. `why_wide` is asked about each head."""
    if not (heads := [*map(_head_of, causal_models(model))]):
        refuse_loss(f"{type(model).__name__} has no Hugging Face model with a head and labels")
    for head in heads:
        if reason := _why_unfit(head):
            refuse_loss(reason)
        if reason := why_wide(head):
            refuse_loss(f"its head is not to be converted: {reason}")


def fuse(model: nn.Module) -> None:
    """For a module that `causal_models` gives. Call it again when the model gets another head."""
    vars(model)[LABELS] = _labels_position(model)
    head = _head_of(model)
    if getattr(head, "_f8c_options", "") and _rules.is_linear(head) and not is_head(head):
        cls: Any = type(head)
        head.__class__ = _head_class(cls)


def unfuse(model: nn.Module) -> None:
    vars(model).pop(LABELS, None)
    head = _head_of(model)
    head.__class__ = vars(type(head)).get(PLAIN_CLASS, type(head))


def _why_not_now(head: Any) -> str:
    if reason := _why_unfit(head):
        return reason
    if not (is_head(head) and head._f8c_options):
        return "its head is not float8"
    if isinstance(head.weight, DTensor) and not is_sharded(head):
        return "its head is under tensor parallelism"
    is_unit = isinstance(head, FSDPModule)
    if len(head._forward_hooks) > is_unit or head._backward_hooks or head._backward_pre_hooks:
        return "a hook on its head must see the logits"
    return ""


def _without_logits(output: Any) -> Any:
    is_named = isinstance(output, dict)
    items = [*output.values()] if is_named else output if isinstance(output, tuple) else [output]
    if isinstance(items[0], Logits):
        refuse_loss("the model computes no loss from its labels")
    if not any(isinstance(each, Logits) for each in items):
        return output
    if is_named:
        return type(output)(**{k: v for k, v in output.items() if not isinstance(v, Logits)})
    return tuple(each for each in items if not isinstance(each, Logits))


def run(model: Any, args: Any, kwargs: Any) -> Any:
    """Runs the plain forward of a model whose loss is fused."""
    position = model._f8c_labels_position
    if (args[position] if position < len(args) else kwargs.get("labels")) is None:
        return model._f8c_plain_forward(*args, **kwargs)
    head, earlier = _head_of(model), _call.head
    if reason := _why_not_now(head):
        refuse_loss(reason)
    _call.head = head
    try:
        return _without_logits(model._f8c_plain_forward(*args, **kwargs))
    finally:
        _call.head = earlier
