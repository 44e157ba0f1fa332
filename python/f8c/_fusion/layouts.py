"""Follows each token's elements through views, slices, concatenations and broadcasts.

Each function gives the nodes of the ATen graph for an op's results, with their `Layout`. It raises
UnsupportedError if the op mixes tokens, which leaves the op to PyTorch.
"""

import math
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

from torch import Tensor, fx

from f8c._errors import UnsupportedError
from f8c._fusion.fakes import tensors_in
from f8c._lowering.aten import (
    TensorMeta,
    aten,
    has_one_row,
    is_static,
    meta_of,
    same_rows,
    same_sizes,
    simplified,
)
from f8c._lowering.layout import (
    PLAIN,
    Layout,
    Order,
    full_order,
    head_sizes,
    inverse,
    is_one,
    layout_of,
    normal_order,
    permuted,
    token_rank,
)
from f8c._lowering.values import join, regroup, spread, take

if TYPE_CHECKING:
    from f8c._fusion.record import Recorder

_Results = Sequence[Tensor]
_BROADCASTS = "it broadcasts a tensor along some of its leading dimensions"


def _shape(tensor: Tensor) -> tuple[Any, ...]:
    return TensorMeta.of(tensor).shape


def _count(*sizes: Any) -> int:
    if not all(isinstance(size, int) and size > 0 for size in map(simplified, sizes)):
        raise UnsupportedError("it has an empty slice, or a size within a token that changes")
    return int(math.prod(map(simplified, sizes)))


def _elements(value: fx.Node) -> int:
    """Of one token."""
    return _count(layout_of(value).heads, meta_of(value).width)


def _layout(tensor: Tensor, elements: int, order: Order, may_have_heads: bool) -> Layout:
    """Of a tensor that has `elements` for each token, in that order."""
    shape, width = _shape(tensor), _count(TensorMeta.of(tensor).width)
    layout = Layout(elements // width, normal_order(order, shape))
    is_by_rows = shape and elements % width == 0 and len(layout.order) < len(shape)
    if not is_by_rows or (layout.order and layout.heads == 1):
        raise UnsupportedError("it reshapes or transposes across tokens")
    if layout != PLAIN and not may_have_heads:
        raise UnsupportedError("it regroups a tensor that no product has given")
    return layout


def _is_same_matrix(value: fx.Node, x: Tensor, view: Tensor) -> bool:
    """Whether a view that keeps the order of the elements needs no node."""
    old, new, layout = TensorMeta.of(x), TensorMeta.of(view), layout_of(value)
    if old.dtype != new.dtype or not same_sizes([old.rows, old.width], [new.rows, new.width]):
        return False
    if layout.order:
        return same_sizes(old.shape, new.shape)
    return head_sizes(old.shape, layout) == head_sizes(new.shape, layout)


def _regrouped(recorder: "Recorder", value: fx.Node, view: Tensor, order: Order) -> fx.Node:
    if is_static(value):
        raise UnsupportedError("it reshapes or transposes a parameter")
    layout = _layout(view, _elements(value), order, recorder.may_have_heads(value))
    return recorder.add(regroup, (value,), view, layout)


def _view(
    recorder: "Recorder", op: Any, results: _Results, x: Tensor, *_: object, **__: object
) -> list[fx.Node]:
    value, (view,) = recorder.operand(x), results
    if _is_same_matrix(value, x, view):
        return [value]
    if x.dtype != view.dtype or not same_sizes([x.numel()], [view.numel()]):
        raise UnsupportedError(f"f8c has no op for {op}")
    order = layout_of(value).order
    if not same_sizes(x.shape[: len(order)], view.shape[: len(order)]):
        raise UnsupportedError("it reshapes dimensions that it has transposed")
    return [_regrouped(recorder, value, view, order)]


def _permute(
    recorder: "Recorder", op: Any, results: _Results, x: Tensor, *dims: Any
) -> list[fx.Node]:
    value, (view,), rank = recorder.operand(x), results, x.dim()
    if rank == 0:
        return [value]
    if op is aten.permute:
        sources = tuple(dim % rank for dim in dims[0])
    else:
        first, second = (dim % rank for dim in dims)
        sources = tuple({first: second, second: first}.get(dim, dim) for dim in range(rank))
    earlier, places = layout_of(value).order, inverse(sources)
    order = normal_order([places[dim] for dim in full_order(earlier, rank)], view.shape)
    if not (order or earlier) and _is_same_matrix(value, x, view):
        return [value]
    return [_regrouped(recorder, value, view, order)]


def _pieces(
    recorder: "Recorder",
    x: Tensor,
    dim: int,
    sizes: Sequence[Any],
    pieces: Sequence[tuple[int, Tensor]],
) -> list[fx.Node]:
    """Cuts each run of `sum(sizes)` along `dim` into those sizes. A piece may have lost `dim`."""
    value, dim = recorder.operand(x), dim % x.dim()
    order = full_order(layout_of(value).order, x.dim())
    inner = permuted(_shape(x), order)[order.index(dim) + 1 :]
    is_last, elements = dim == x.dim() - 1, _elements(value)
    is_inside = is_last or all(isinstance(size, int) for size in (*inner, _shape(x)[dim]))
    if not is_inside or elements % _count(x.shape[dim], *inner):
        raise UnsupportedError("it slices a dimension that counts tokens")
    widths = tuple(_count(size, *inner) for size in sizes)
    is_run = is_last and sum(widths) == elements and pieces[0][1].dim() == x.dim()
    if is_static(value) and not is_run:
        raise UnsupportedError("it takes a slice of a parameter that is no run of its columns")
    nodes = []
    for index, piece in pieces:
        own = order if piece.dim() == x.dim() else tuple(e - (e > dim) for e in order if e != dim)
        share = elements // sum(widths) * widths[index]
        layout = _layout(piece, share, own, recorder.may_have_heads(value))
        nodes.append(recorder.add(take, (value, widths, index), piece, layout))
    return nodes


def _run_of(
    recorder: "Recorder", x: Tensor, dim: int, piece: Tensor, first: int, count: int, of: int
) -> list[fx.Node]:
    before, after = ([each] if each else [] for each in (first, of - first - count))
    return _pieces(recorder, x, dim, [*before, count, *after], [(len(before), piece)])


def _position(index: Any, size: int) -> int:
    if not isinstance(index := simplified(index), int):
        raise UnsupportedError("it takes a slice whose start changes from call to call")
    return slice(index, None).indices(size)[0]


def _slice(
    recorder: "Recorder",
    op: Any,
    results: _Results,
    x: Tensor,
    dim: int = 0,
    start: Any = None,
    end: Any = None,
    step: Any = 1,
) -> list[fx.Node]:
    (piece,) = results
    is_open = start in (None, 0) and end in (None, 2**63 - 1) and step == 1
    if is_open or same_sizes(x.shape, piece.shape):
        return [recorder.operand(x)]
    size, count, step = _count(x.shape[dim]), _count(piece.shape[dim]), _count(step)
    first = _position(start or 0, size)
    if step == 1:
        return _run_of(recorder, x, dim, piece, first, count, size)
    if count * step != size:
        raise UnsupportedError("it takes a slice with a step from only a part of a dimension")
    return _run_of(recorder, x, dim, piece, first, 1, step)


def _select(
    recorder: "Recorder", op: Any, results: _Results, x: Tensor, dim: int, index: Any
) -> list[fx.Node]:
    size = _count(x.shape[dim])
    return _run_of(recorder, x, dim, results[0], _position(index, size), 1, size)


def _split(
    recorder: "Recorder", op: Any, results: _Results, x: Tensor, _: object = None, dim: int = 0
) -> list[fx.Node]:
    return _pieces(recorder, x, dim, [e.shape[dim] for e in results], [*enumerate(results)])


def _unbind(
    recorder: "Recorder", op: Any, results: _Results, x: Tensor, dim: int = 0
) -> list[fx.Node]:
    return _pieces(recorder, x, dim, [1] * len(results), [*enumerate(results)])


def _lead(recorder: "Recorder", tensors: Sequence[Tensor]) -> Tensor:
    """The operand whose layout the others are to take."""
    return max(tensors, key=lambda each: layout_of(recorder.operand(each)) != PLAIN)


def _in_layout(recorder: "Recorder", tensor: Tensor, layout: Layout) -> fx.Node:
    value: fx.Node = recorder.operand(tensor)
    return value if layout_of(value) == layout else recorder.from_memory(tensor, layout)


def _concatenate(
    recorder: "Recorder", op: Any, results: _Results, pieces: Sequence[Tensor], dim: int = 0
) -> list[fx.Node]:
    (whole,), values, lead = results, [*map(recorder.operand, pieces)], _lead(recorder, pieces)
    dim, rank, is_stack = dim % whole.dim(), lead.dim(), op is aten.stack
    if any(map(is_static, values)) or any(each.dim() != rank for each in pieces):
        raise UnsupportedError("it joins parameters, or an empty tensor")
    order = full_order(layout_of(recorder.operand(lead)).order, rank)
    place = order.index(dim) if dim < rank else rank
    widths = [_count(*permuted(_shape(each), order)[place:]) for each in pieces]
    own = _count(*permuted(_shape(lead), order)[place:])
    rows, rest = divmod(_elements(recorder.operand(lead)), own)
    if rest:
        raise UnsupportedError("it joins tensors along a dimension that counts tokens")
    wanted = [_layout(e, rows * n, order, True) for e, n in zip(pieces, widths, strict=True)]
    # With one new token, a cache of keys would pass for a part of that token.
    if dim < whole.dim() - 1 and wanted != [*map(layout_of, values)]:
        raise UnsupportedError("it joins tensors that differ in their tokens")
    if is_stack:
        moved = [each + (each >= dim) for each in order]
        order = (*moved[:place], dim, *moved[place:])
    layout = _layout(whole, rows * sum(widths), order, recorder.may_have_heads(*values))
    values = [_in_layout(recorder, *each) for each in zip(pieces, wanted, strict=True)]
    return [recorder.add(join, (values, widths), whole, layout)]


MOVES: dict[object, Callable[..., list[fx.Node]]] = {
    **dict.fromkeys((aten.alias, aten.squeeze, aten.unsqueeze, aten.expand), _view),
    **dict.fromkeys((aten.view, aten._unsafe_view), _view),
    **dict.fromkeys((aten.permute, aten.transpose), _permute),
    **dict.fromkeys((aten.split, aten.split_with_sizes), _split),
    **dict.fromkeys((aten.cat, aten.stack), _concatenate),
    aten.select: _select,
    aten.slice: _slice,
    aten.unbind: _unbind,
}
"""The ops that only move elements. Each takes the op and its results, and then its arguments."""


def _spread(recorder: "Recorder", operand: Tensor, result: Tensor, layout: Layout) -> fx.Node:
    """An operand that is the same for some heads of a token, or for the outer tokens."""
    value, padding = recorder.operand(operand), result.dim() - operand.dim()
    shape = (1,) * padding + _shape(operand)
    own, whole = permuted(shape, layout.order), permuted(_shape(result), layout.order)
    rank, order = token_rank(result.shape, layout), normal_order(layout.order, shape)
    if rank is None or (order and padding):
        raise UnsupportedError(_BROADCASTS)
    first = next((dim for dim in range(rank) if not is_one(own[dim])), rank)
    if not same_sizes(own[first:rank], whole[first:rank]):
        raise UnsupportedError(_BROADCASTS)
    heads = [a for a, b in zip(own[rank:-1], whole[rank:-1], strict=True) if b != 1]
    wanted = Layout(_count(*heads), order)
    has_all_tokens = same_sizes(own[:rank], whole[:rank]) and not is_static(value)
    if has_all_tokens and recorder.may_have_heads(value):
        value = _in_layout(recorder, operand, wanted)
    elif first < rank or order:
        value = recorder.from_memory(operand, wanted, is_table=True)
    elif not is_static(value):
        value = recorder.from_memory(operand, PLAIN, static=True)
    return recorder.add(spread, (value, (*heads, _count(own[-1]))), operand, layout_of(value))


def align(recorder: "Recorder", call: Any, result: Tensor) -> tuple[Any, Layout]:
    """For an op that treats each row alone: its arguments in one layout, and that layout."""
    meta = TensorMeta.of(result)

    def is_whole(tensor: Tensor) -> bool:
        return not is_static(recorder.operand(tensor)) and same_rows(TensorMeta.of(tensor), meta)

    if not (wholes := [*filter(is_whole, tensors_in(call))]):
        return call, PLAIN
    layout = layout_of(recorder.operand(_lead(recorder, wholes)))
    if layout.order and any(each.dim() != result.dim() for each in wholes):
        raise UnsupportedError(_BROADCASTS)

    def aligned(operand: Any) -> Any:
        if not isinstance(operand, Tensor):
            return operand
        if is_whole(operand):
            return _in_layout(recorder, operand, layout)
        is_vector = is_static(recorder.operand(operand)) and has_one_row(TensorMeta.of(operand))
        return operand if is_vector else _spread(recorder, operand, result, layout)

    return fx.node.map_aggregate(call, aligned), layout
