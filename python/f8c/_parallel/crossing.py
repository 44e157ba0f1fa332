"""Sequence parallelism's all-gather of a layer's input, in float8.

The ranks share their amaxes, and each casts its own tokens with the scale of all. So the bytes
that arrive are those that the layer would have made from a wide gather. A recipe with finer scales
casts an input once for each of two GEMMs, which would save nothing.
"""

import functools
from typing import Any

import torch
from torch import Tensor
from torch.distributed.tensor import Partial, Replicate, Shard

from f8c import _native
from f8c._options import dtype_name
from f8c._parallel.tensor import as_dtensor, waited
from f8c._runtime import ops
from f8c._runtime.program import load
from f8c._runtime.region import Port, Region
from f8c._runtime.state import State, states_of
from f8c._torch_state import has_dispatch_mode


@functools.cache
def crossing_cast(recipe: str) -> _native.CastInfo | None:
    """The recipe's cast of an input, if both of its GEMMs use it and it has one scale."""
    first, second = (_native.cast_of(recipe, use) for use in ("input", "input_for_grad_weight"))
    is_shared = first is not None and second is not None and first.text == second.text
    return first if first and is_shared and first.block_rows == first.block_columns == 0 else None


@functools.cache
def _sender(width: int, dtype: torch.dtype, rounded: torch.dtype, recipe: str) -> Region:
    """Casts tokens under a given amax, with the history that the layer's own cast would have."""
    cast, builder = crossing_cast(recipe), _native.Builder("send")
    assert cast is not None
    own, narrow = (_native.DType[dtype_name(each)] for each in (dtype, rounded))
    x = builder.convert(builder.argument("input", own, (-1, width), True), narrow)
    amax = builder.parameter("amax", _native.DType.float32, (), True)
    codes, scale = builder.quantize(x, cast.text, amax, "weight.input")
    inverse = builder.elementwise("arith.divf", [builder.constant(1, scale), scale])
    builder.result("codes", codes, frozen=True)
    builder.result("scale", inverse, frozen=True)
    return Region(
        text=builder.text(),
        arguments=(Port((width,), own.name, False),),
        dropouts=(),
        parameters=(Port((), "float32", False),),
        results=(Port((width,), cast.dtype.name, False), Port((), "float32", False)),
        result_names=("codes", "scale"),
        reaches=((False, False),) * 2,
        is_steep=False,
        scopes=("",),
        products=(),
        flops_per_token=(0, 0),
        checkpoint="none",
        is_sharded=False,
    )


def _amax(local: Tensor, dtype: torch.dtype, mesh: Any) -> Tensor:
    own = torch.linalg.vector_norm(local, torch.inf) if local.numel() else local.new_zeros(())
    # The amaxes are all-gathered. An all-reduce of floats may lose a NaN, and in PyTorch 2.11
    # Inductor miscompiles an all-reduce of floats that are viewed as integers.
    mine = as_dtensor(own.to(dtype).float().view(1), mesh, [Shard(0)], (mesh.size(),))
    largest: Tensor = waited(mine.full_tensor()).max()
    return largest


class _Gather(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, local: Tensor, call: Any) -> Any:
        mesh, placements, shape, handle, recipe, dtype, is_training = ctx.call = call
        program = load(_sender(shape[-1], local.dtype, dtype, recipe), local.device)
        tensors = local, _amax(local, dtype, mesh)
        own, scale, *_ = ops.run_forward(program, tensors, (handle,), is_training)
        sharded = as_dtensor(own.view(torch.uint8), mesh, placements, shape)
        codes = waited(sharded.redistribute(placements=[Replicate()]).to_local()).view(own.dtype)
        ctx.mark_non_differentiable(codes, scale)
        ctx.set_materialize_grads(False)
        return local.new_zeros(()).expand(shape), codes, scale

    @staticmethod
    def backward(ctx: Any, gradient: Tensor | None, *_: object) -> Any:
        mesh, placements, shape, handle, *_ = ctx.call
        if gradient is None:
            return None, None
        if not has_dispatch_mode():
            State.for_backward(states_of([handle]), gradient.device)
        terms = as_dtensor(gradient, mesh, [Partial()], shape)
        return waited(terms.redistribute(placements=placements).to_local()), None


def gather_float8(x: Any, handle: Tensor, recipe: str, dtype: torch.dtype) -> Any:
    """For a DTensor that is sharded by tokens, and is to be rounded to `dtype` and then cast.

    Returns a stand-in that takes each rank's term of the gradient, the float8 values of all tokens,
    and the scale that they are multiplied by.
    """
    call = x.device_mesh, x.placements, x.shape, handle, recipe, dtype, torch.is_grad_enabled()
    return _Gather.apply(waited(x.to_local()), call)
