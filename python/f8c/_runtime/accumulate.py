"""Finds the gradients that a backward call may add to in place, inside its GEMMs."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from f8c._runtime.region import Port

_RESHAPES = ("ViewBackward0", "UnsafeViewBackward0", "ReshapeAliasBackward0")


def _running_gradient(node: Any, port: Port, dtype: torch.dtype) -> Tensor | None:
    """The `grad` that autograd would add the call's gradient to, if nothing else is to see that."""
    while node is not None and node.name() in _RESHAPES:
        node = node.next_functions[0][0]
    leaf = getattr(node, "variable", None)
    if leaf is None or leaf._backward_hooks or leaf._post_accumulate_grad_hooks:
        return None
    grad = leaf.grad
    if type(grad) is not Tensor or grad.layout != torch.strided or grad.requires_grad:
        return None
    if grad.dtype != dtype or not grad.is_contiguous() or grad.data_ptr() % 16:
        return None
    try:
        is_accumulated = torch._C._will_engine_execute_node(node)
    except RuntimeError:  # This is torch.autograd.grad, which leaves every `grad` as it is.
        return None
    return grad.view(port.shape) if is_accumulated else None


def running_gradients(
    nodes: Sequence[Any], ports: Sequence[Port], has_f32_gradients: bool
) -> list[Tensor | None]:
    """For each parameter of a call, given the autograd nodes that get their gradients."""
    found: list[Tensor | None] = []
    for node, port in zip(nodes, ports, strict=True):
        dtype = torch.float32 if has_f32_gradients else port.dtype
        grad = _running_gradient(node, port, dtype) if len(port.shape) >= 2 else None
        # One call cannot write twice to the gradient of a tied weight.
        taken = [each.data_ptr() for each in found if each is not None]
        found.append(None if grad is None or grad.data_ptr() in taken else grad)
    return found


def has_f32_gradient(weight: Tensor) -> bool:
    """Whether a 16-bit weight's gradient adds up in f32, as FSDP2's `reduce_dtype` has it do."""
    leaf = weight if weight._base is None else weight._base
    is_narrow = weight.dtype != torch.float32 and leaf.is_leaf and leaf.requires_grad
    if not is_narrow:
        return False
    # FSDP2 may clear `grad_dtype` for a pass, and leave the sum so far in f32.
    return torch.float32 in (getattr(leaf, "grad_dtype", None), getattr(leaf.grad, "dtype", None))
