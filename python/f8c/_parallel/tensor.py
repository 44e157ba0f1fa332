"""A linear layer whose weight is a DTensor, as a product of each rank's own tensors.

The user's parallel styles keep their hooks, and DTensor runs every collective. The functions here
only pass between DTensors and their local parts, and each is one node of a captured graph.
"""

from typing import Any

import torch
from torch import Tensor
from torch.distributed._functional_collectives import AsyncCollectiveTensor
from torch.distributed.tensor import DTensor, Partial, Replicate, Shard

COLUMNS, ROWS, TOKENS, COPIES = "c", "r", "t", "="
"""What the ranks along one dimension of a mesh divide: the outputs, as `ColwiseParallel` does; the
inputs, as `RowwiseParallel` does; the tokens; or nothing. A *style* has a letter for each."""


def _sharded_dim(tensor: Any, axis: int) -> int | None:
    """-1 if it is replicated, and None if it is neither that nor plainly sharded."""
    placement = tensor.placements[axis]
    if placement.is_replicate():
        return -1
    is_plain = placement.is_shard() and placement == Shard(placement.dim)
    return int(placement.dim % tensor.ndim) if is_plain else None


def style_of(x: Any, weight: Any, bias: Any, is_transposed: bool) -> str:
    """Returns nothing unless each rank can multiply the parts that it has. Dynamo traces it."""
    tensors = [x, weight] if bias is None else [x, weight, bias]
    if not all(isinstance(each, DTensor) for each in tensors) or weight.ndim != 2:
        return ""
    if any(each.device_mesh != weight.device_mesh for each in tensors):
        return ""
    style, last = "", x.ndim - 1
    for axis in range(weight.device_mesh.ndim):
        of_x, of_weight = _sharded_dim(x, axis), _sharded_dim(weight, axis)
        if of_weight == int(is_transposed) and of_x == -1:
            style += COLUMNS
        elif of_weight == int(not is_transposed) and of_x == last:
            style += ROWS
        elif of_weight == -1 and of_x is not None and of_x != last:
            style += COPIES if of_x == -1 else TOKENS
        else:
            return ""
        if bias is not None and _sharded_dim(bias, axis) != (0 if style[-1] == COLUMNS else -1):
            return ""
    return style


class _Wait(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, pending: Any) -> Any:
        return pending.trigger_wait().detach()

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Tensor:
        return gradient


@torch.compiler.allow_in_graph
def waited(tensor: Any) -> Any:
    """A plain tensor, for the result of a collective that may still be under way."""
    return _Wait.apply(tensor) if type(tensor) is AsyncCollectiveTensor else tensor


def _local(tensor: Any, style: str, summed: str) -> Any:
    """Along the dimensions whose letter is `summed`, each rank has a term of the gradient."""
    placed = zip(tensor.placements, style, strict=True)
    gradient = [Partial() if letter == summed else own for own, letter in placed]
    return waited(tensor.to_local(grad_placements=gradient))


@torch.compiler.allow_in_graph
def local_input(x: Any, style: str) -> Any:
    return _local(x, style, COLUMNS)


@torch.compiler.allow_in_graph
def local_weight(weight: Any, style: str) -> Any:
    return _local(weight, style, TOKENS)


def local_bias(bias: Any, style: str) -> Any:
    """Where the ranks' results are summed, each adds its share, but has all of the gradient."""
    own, sizes = local_weight(bias, style), bias.device_mesh.shape
    for axis, letter in enumerate(style):
        if letter == ROWS:
            own = (own - own.detach()) + own.detach() / sizes[axis]
    return own


def as_dtensor(local: Tensor, mesh: Any, placements: Any, shape: Any) -> Any:
    strides = torch._prims_common.make_contiguous_strides_for(shape := torch.Size(shape))
    local = local.contiguous()
    return DTensor.from_local(local, mesh, placements, run_check=False, shape=shape, stride=strides)


@torch.compiler.allow_in_graph
def global_output(y: Tensor, weight: Any, x: Any, style: str, is_transposed: bool) -> Any:
    """`x` is needed only if the ranks divide the tokens."""
    own = {COLUMNS: Shard(y.ndim - 1), ROWS: Partial(), COPIES: Replicate()}
    placements = [own.get(letter) or x.placements[axis] for axis, letter in enumerate(style)]
    shape = *(y if x is None else x).shape[:-1], weight.shape[is_transposed]
    return as_dtensor(y, weight.device_mesh, placements, shape)


@torch.compiler.allow_in_graph
def global_like(local: Tensor, like: Any) -> Any:
    """A DTensor with the leading sizes of `like`, that is divided as that is."""
    is_whole = all(
        _sharded_dim(like, axis) != like.ndim - 1 for axis in range(len(like.placements))
    )
    width = local.shape[-1] if is_whole else like.shape[-1]
    return as_dtensor(local, like.device_mesh, like.placements, (*like.shape[:-1], width))
