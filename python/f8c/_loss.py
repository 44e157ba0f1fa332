"""A float8 head with its cross entropy, whose logits never exist whole.

In a captured graph it is the op `f8c_ops::linear_cross_entropy`, which no region takes.
"""

import functools
import math
from typing import Any

import torch
from torch import Tensor
from torch._subclasses.fake_tensor import FakeTensor
from torch._subclasses.functional_tensor import FunctionalTensor
from torch.autograd import forward_ad
from torch.distributed._functional_collectives import AsyncCollectiveTensor

from f8c._errors import UnsupportedError
from f8c._linear import Kind, autocast_dtype, is_recorded, kind_of, why_unsupported
from f8c._lowering.aten import TensorMeta
from f8c._lowering.loss import LossSettings, write_loss
from f8c._lowering.write import Layer
from f8c._options import LayerOptions
from f8c._parallel.tensor import waited
from f8c._recipe import recipe_text
from f8c._routing import INDEX_TYPES
from f8c._runtime import ops
from f8c._runtime.deferred import ReadOnlyWeight
from f8c._runtime.program import Program, load
from f8c._torch_state import is_exporting


@functools.cache
def _program(x: Kind, weight: Kind, *more: Any) -> Program:
    return load(write_loss(TensorMeta(*x), TensorMeta(*weight), *more), x[2])


def _float8_loss(
    x: Tensor,
    weight: Tensor,
    labels: Tensor,
    handle: Tensor | None,
    options: str,
    ignore_index: int,
    is_mean: bool,
    soft_cap: float,
) -> Tensor:
    """With no `handle`, every history is empty."""
    if x.is_meta or (isinstance(x, FakeTensor | FunctionalTensor) and not is_recorded(x)):
        # This has the loss's shape and type, and needs a gradient alike.
        return x.sum(dtype=torch.float32) + weight.sum(dtype=torch.float32)
    if isinstance(weight, ReadOnlyWeight):
        weight = weight.clone()
    program = _program(
        kind_of(x, x.shape[-1:]),
        kind_of(weight, weight.shape),
        (autocast_dtype(x) or x.dtype, labels.dtype),
        Layer(options, is_sharded=False, scope=""),
        LossSettings(int(ignore_index), is_mean, float(soft_cap)),
        torch.is_grad_enabled(),
    )
    handles = () if handle is None else (handle,)
    return ops.run(program, [x, labels.unsqueeze(-1), weight], handles)[0]


ops.library.define(
    "linear_cross_entropy(Tensor x, Tensor weight, Tensor labels, Tensor? handle, str options, "
    "int ignore_index, bool is_mean, float soft_cap) -> Tensor"
)
ops.library.impl("linear_cross_entropy", _float8_loss, "CompositeImplicitAutograd")
_LOSS = torch.ops.f8c_ops.linear_cross_entropy.default


def _check_tensors(x: Tensor, weight: Tensor, labels: Tensor) -> None:
    for name, tensor in (("x", x), ("weight", weight), ("labels", labels)):
        if not isinstance(tensor, Tensor):
            raise TypeError(f"expected {name} to be a tensor, but got {type(tensor).__name__}")
        if tensor.device != x.device:
            raise ValueError(f"expected {name} on {x.device}, but got it on {tensor.device}")
    if reason := why_unsupported(x, weight, None):
        raise UnsupportedError(f"f8c cannot compute this loss, since {reason}")
    if weight.dim() != 2 or x.shape[-1:] != weight.shape[1:] or weight.numel() == 0:
        raise ValueError(
            "expected x of the shape [..., width] and a weight of [vocabulary, width], but got "
            f"{list(x.shape)} and {list(weight.shape)}"
        )
    if labels.shape != x.shape[:-1]:
        raise ValueError(
            f"expected labels of the shape {list(x.shape[:-1])}, but got {list(labels.shape)}"
        )
    if labels.dtype not in INDEX_TYPES:
        raise TypeError(f"expected labels of torch.int64 or torch.int32, but got {labels.dtype}")
    if weight.dtype != x.dtype and autocast_dtype(x) is None:
        raise TypeError(
            f"expected x and the weight to have one type outside autocast, but got {x.dtype} and "
            f"{weight.dtype}"
        )


def head_loss(
    x: Tensor,
    weight: Tensor,
    labels: Tensor,
    handle: Tensor | None,
    options: str,
    settings: LossSettings,
) -> Tensor:
    """`handle` and the encoded `options` are those of the layer that owns the weight, if any."""
    if is_exporting():
        raise UnsupportedError("f8c's code cannot be exported")
    if forward_ad._current_level >= 0:
        raise UnsupportedError("f8c has no forward-mode gradients")
    x = waited(x) if isinstance(x, AsyncCollectiveTensor) else x
    _check_tensors(x, weight, labels)
    run = _LOSS if torch.compiler.is_dynamo_compiling() else _eagerly
    loss: Tensor = run(x, weight, labels, handle, options, *settings)
    return loss


# The user's torch.compile must not trace f8c's own Python, if it has given up on the caller.
@torch.compiler.disable
def _eagerly(*arguments: Any) -> Tensor:
    if torch._C._are_functorch_transforms_active():
        raise UnsupportedError("f8c cannot run under torch.func")
    return _float8_loss(*arguments)


@torch.compiler.assume_constant_result
def _options_for(recipe: object) -> str:
    return LayerOptions(recipe_text(recipe), checkpoint="none", insists=True).encode()


def linear_cross_entropy(
    x: Tensor,
    weight: Tensor,
    labels: Tensor,
    *,
    recipe: object = "tensorwise",
    ignore_index: int = -100,
    reduction: str = "mean",
    soft_cap: float | None = None,
) -> Tensor:
    """Returns `F.cross_entropy(F.linear(x, weight).float(), labels)`, with float8 GEMMs.

    To save memory, the logits are materialized for only one chunk of tokens at a time. If `x` or
    `weight` requires a gradient, the forward call also computes that gradient, and backward only
    scales it. So evaluate under `no_grad`, and freeze a weight that you do not train.

    Args:
        x: The hidden states, of shape `[..., width]`.
        weight: The output head's weight, of shape `[vocabulary, width]`.
        labels: int64 or int32, of shape `[...]`. A label outside the vocabulary gives a NaN loss.
        recipe: As for `convert`, or "none" for high precision. The call keeps no amax history, so
            "delayed" uses dynamic scales.
        ignore_index: Tokens with this label do not contribute to the loss.
        reduction: "mean" over the tokens that are not ignored, or "sum".
        soft_cap: If given, each logit `z` is replaced with `soft_cap * tanh(z / soft_cap)`.
    """
    if reduction not in ("mean", "sum"):
        raise ValueError(f"expected reduction to be 'mean' or 'sum', but got {reduction!r}")
    if isinstance(ignore_index, bool) or not isinstance(ignore_index, int):
        raise TypeError(f"expected ignore_index to be an int, but got {ignore_index!r}")
    is_number = isinstance(soft_cap, int | float) and not isinstance(soft_cap, bool)
    if soft_cap is not None and not (is_number and 0 < soft_cap < math.inf):
        raise ValueError(f"expected soft_cap to be a positive number or None, but got {soft_cap!r}")
    settings = LossSettings(ignore_index, reduction == "mean", float(soft_cap or 0))
    return head_loss(x, weight, labels, None, _options_for(recipe), settings)
