"""One float8 product by itself, which needs no capture.

In a captured graph it is the op `f8c_ops::linear`. That runs as it is under any backend, and
regions form around it.

With `groups`, the weight is a stack with a matrix for each expert, and so is the bias. `groups` is
either a vector with the end of each expert's rows, as for `torch._grouped_mm`, or the matrix of
choices that the rows are sorted by, as in `_routing.py`. Such a product has the type of its input,
whatever autocast says.
"""

import functools
from typing import cast

import torch
from torch import Tensor, nn
from torch._subclasses.fake_tensor import FakeTensor
from torch._subclasses.functional_tensor import FunctionalTensor
from torch.fx.experimental.proxy_tensor import get_proxy_mode

from f8c._errors import UnsupportedError
from f8c._lowering.aten import TensorMeta
from f8c._lowering.write import Layer, write_layer
from f8c._native import Error
from f8c._options import LayerOptions, Stored, decode_options
from f8c._rules import WIDE_TYPES
from f8c._runtime import ops
from f8c._runtime.deferred import DeferredWeight, ReadOnlyWeight
from f8c._runtime.program import Program, load
from f8c._runtime.state import state_of

_PLAIN = (Tensor, nn.Parameter, FakeTensor, FunctionalTensor)
Kind = tuple[tuple[int, ...], torch.dtype, torch.device, bool]
"""The fields of a TensorMeta, in a plain tuple, which is quicker to make."""


def wide_product(
    x: Tensor, weight: Tensor, bias: Tensor | None, is_transposed: bool, is_stacked: bool = False
) -> Tensor:
    if is_stacked:
        weight, bias = weight.flatten(0, -2), None if bias is None else bias.flatten()
    return nn.functional.linear(x, weight.t() if is_transposed else weight, bias)


def dequantize(codes: Tensor, scale: Tensor, stored: Stored) -> Tensor:
    """`scale` is one number, or a matrix with one for each row, column or block of 128 x 128."""
    for dim, count in enumerate(scale.shape):
        if count not in (1, codes.shape[dim]):
            scale = scale.repeat_interleave(128, dim).narrow(dim, 0, codes.shape[dim])
    return (codes.view(stored.codes_dtype).float() * scale).to(stored.wide_dtype)


def wide_equivalent(
    x: Tensor, weight: Tensor, bias: Tensor | None, scale: Tensor | None, options: LayerOptions
) -> Tensor:
    """What PyTorch makes of the operands of `LINEAR`.

    A stored weight takes the input's type, since FSDP2's `param_dtype` does not reach it.
    """
    if options.stored and scale is not None:
        weight = dequantize(weight, scale, options.stored).to(x.dtype)
    return wide_product(x, weight, bias, options.is_transposed, options.is_stacked)


def grouped_stand_in(x: Tensor, weight: Tensor, bias: Tensor | None, is_transposed: bool) -> Tensor:
    """For fake tensors: has the shape and type of a grouped product, and needs a gradient alike."""
    matrix, shift = (each if each is None else each[0].to(x.dtype) for each in (weight, bias))
    return wide_product(x, cast(Tensor, matrix), shift, is_transposed).to(x.dtype)


def takes_gathered_casts(options: LayerOptions, is_sharded: bool) -> bool:
    """Whether a product can take its weight as a `DeferredWeight`."""
    return options.gathers_float8 and is_sharded


def why_unreadable(tensor: Tensor | None, role: str) -> str:
    if tensor is None:
        return ""
    if type(tensor) not in _PLAIN and not (role == "weight" and isinstance(tensor, ReadOnlyWeight)):
        return f"its {role} is a {type(tensor).__name__}"
    if tensor.is_nested or tensor.layout != torch.strided:
        return f"its {role} is sparse or nested"
    return "" if tensor.dtype in WIDE_TYPES else f"its {role} has the type {tensor.dtype}"


def why_unsupported(x: Tensor, weight: Tensor | None, bias: Tensor | None) -> str:
    """Returns why no kernel of f8c's can read these tensors, or nothing. Dynamo traces it."""
    of_input = why_unreadable(x, "input")
    return of_input or why_unreadable(weight, "weight") or why_unreadable(bias, "bias")


def autocast_dtype(x: Tensor) -> torch.dtype | None:
    device = "cuda" if x.is_cuda else "cpu"
    return torch.get_autocast_dtype(device) if torch.is_autocast_enabled(device) else None


@functools.cache
def _program(
    kinds: tuple[Kind, Kind, Kind | None, Kind | None],
    dtype: torch.dtype | None,
    layer: Layer,
    has_grad: bool,
) -> Program | str:
    """Returns the reason if there is none. `dtype` is that of autocast."""
    x, weight = TensorMeta(*kinds[0]), TensorMeta(*kinds[1])
    bias, scale = (each and TensorMeta(*each) for each in kinds[2:])
    options = decode_options(layer.options)
    shape = weight.shape[:: -1 if options.is_transposed else 1]
    if options.stored and scale:
        weight = weight._replace(dtype=x.dtype)
    others = [weight, bias] if bias else [weight]
    if len(shape) != 2 or x.shape != shape[1:] or (bias and bias.shape != shape[:1]):
        return "its weight is not a matrix, or its bias is not a vector, of the input's width"
    if any(each.device != x.device or not (dtype or each.dtype == x.dtype) for each in others):
        return "its tensors differ in their devices or types"
    try:
        region = write_layer(x, weight, bias, scale, dtype or x.dtype, layer, has_grad)
        return load(region, x.device)
    except UnsupportedError as error:
        return str(error)


def kind_of(tensor: Tensor, shape: torch.Size) -> Kind:
    return tuple(map(int, shape)), tensor.dtype, tensor.device, tensor.requires_grad


@functools.cache
def _grouped_program(
    kinds: tuple[Kind, Kind, Kind | None, Kind], layer: Layer, has_grad: bool
) -> Program:
    """The shape of the groups' kind is `(experts,)` for ends, and `(1, k)` for choices."""
    x, weight, groups = (TensorMeta(*kinds[index]) for index in (0, 1, 3))  # type: ignore[misc]
    bias = kinds[2] and TensorMeta(*kinds[2])
    if any(each.device != x.device for each in (weight, bias or weight)):
        raise Error(f"expected the experts' weights on {x.device}, but got them on {weight.device}")
    return load(write_layer(x, weight, bias, None, x.dtype, layer, has_grad, groups), x.device)


def _grouped_product(
    x: Tensor, weight: Tensor, bias: Tensor | None, groups: Tensor, handle: Tensor, layer: Layer
) -> Tensor:
    is_fake = isinstance(x, FakeTensor | FunctionalTensor)
    if x.is_meta or (is_fake and not is_recorded(x)):
        return grouped_stand_in(x, weight, bias, decode_options(layer.options).is_transposed)
    has_choices = groups.dim() == 2
    kinds = (
        kind_of(x, x.shape[-1:]),
        kind_of(weight, weight.shape),
        None if bias is None else kind_of(bias, bias.shape),
        kind_of(groups, torch.Size([1, groups.shape[1]]) if has_choices else groups.shape),
    )
    program = _grouped_program(kinds, layer, torch.is_grad_enabled())
    rows = x.reshape(groups.shape[0], groups.shape[1] * x.shape[1]) if has_choices else x
    tensors = [rows, groups, weight]
    (y,) = ops.run(program, tensors if bias is None else [*tensors, bias], (handle,))
    return y.view(x.shape[0], y.shape[1] // groups.shape[1]) if has_choices else y


def float8_product(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    handle: Tensor,
    options: str,
    is_sharded: bool,
    scale: Tensor | None = None,
    groups: Tensor | None = None,
) -> Tensor:
    """With a `scale`, `weight` has the bytes of a float8 matrix."""
    if groups is not None:
        return _grouped_product(x, weight, bias, groups, handle, Layer(options, is_sharded, ""))
    settings, is_fake = decode_options(options), isinstance(x, FakeTensor | FunctionalTensor)
    # Where only the result's shape and type matter, as while Dynamo traces, nothing is compiled.
    if x.is_meta or (is_fake and (settings.why_wide or not is_recorded(x))):
        return wide_equivalent(x, weight, bias, scale, settings)
    if settings.why_wide:
        state_of(handle).usage.demote(settings.weight, settings.why_wide)
        return wide_equivalent(x, weight, bias, scale, settings)
    if settings.is_stacked:
        weight, bias = weight.flatten(0, -2), None if bias is None else bias.flatten()
    has_casts = type(weight) is DeferredWeight and takes_gathered_casts(settings, is_sharded)
    if isinstance(weight, ReadOnlyWeight) and not has_casts:
        weight = weight.clone()
    kinds = (
        kind_of(x, x.shape[-1:]),
        kind_of(weight, weight.shape),
        None if bias is None else kind_of(bias, bias.shape),
        None if scale is None else kind_of(scale, scale.shape),
    )
    layer = Layer(options, is_sharded, scope="")
    program = _program(kinds, autocast_dtype(x), layer, torch.is_grad_enabled())
    if isinstance(program, Program):
        tensors = [x, weight]
        if settings.stored and scale is not None:
            tensors = [x, weight.view(settings.stored.codes_dtype), scale]
        return ops.run(program, tensors if bias is None else [*tensors, bias], (handle,))[0]
    # If the call is simply wrong, PyTorch says so here in its usual words.
    result = wide_equivalent(x, weight, bias, scale, settings)
    if not is_fake:
        state_of(handle).usage.fall_back(settings.weight, program)
    return result


def is_recorded(fake: Tensor) -> bool:
    """Whether the ops on a fake tensor go into a graph that will run."""
    return isinstance(fake, FunctionalTensor) or get_proxy_mode() is not None


ops.library.define(
    "linear(Tensor x, Tensor weight, Tensor? bias, Tensor handle, str options, bool is_sharded, "
    "Tensor? scale=None, Tensor? groups=None) -> Tensor"
)
ops.library.impl("linear", float8_product, "CompositeImplicitAutograd")
LINEAR = torch.ops.f8c_ops.linear.default
