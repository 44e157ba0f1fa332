"""How the elements of a PyTorch tensor belong to tokens.

A region computes every tensor in the memory order of the product that it follows from. So q of
shape `[B, H, S, D]`, which attention gets as a transposed view, is `[tokens, H, D]` in a region.
"""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from torch import fx

from f8c._lowering.aten import meta_of, same_sizes

Order = tuple[int, ...]
"""A permutation of a tensor's first dimensions. The others stay where they are."""


class Layout(NamedTuple):
    """Says that `tensor.permute(order).reshape(tokens, heads, width)` has each token's rows."""

    heads: int = 1
    """The rows of one token. For a sorted tensor, those of one choice."""
    order: Order = ()
    """In the form that `normal_order` gives."""


PLAIN = Layout()


def layout_of(node: object) -> Layout:
    layout: Layout = node.meta.get("layout", PLAIN) if isinstance(node, fx.Node) else PLAIN
    return layout


def is_one(size: Any) -> bool:
    return same_sizes([size], [1])


def full_order(order: Order, rank: int) -> Order:
    return (*order, *range(len(order), rank))


def inverse(order: Order) -> Order:
    return tuple(map(order.index, range(len(order))))


def permuted(shape: Sequence[Any], order: Order) -> tuple[Any, ...]:
    return tuple(shape[dim] for dim in full_order(order, len(shape)))


def normal_order(order: Sequence[int], shape: Sequence[Any]) -> Order:
    """The shortest equivalent order that moves no dimension of size 1."""
    long = [dim for dim in order if not is_one(shape[dim])]
    moved = {place: dim for place, dim in zip(sorted(long), long, strict=True) if place != dim}
    return tuple(moved.get(place, place) for place in range(max(moved, default=-1) + 1))


def token_rank(shape: Sequence[Any], layout: Layout) -> int | None:
    """How many permuted dimensions count tokens. None if one counts both tokens and heads."""
    sizes = permuted(shape, layout.order)[:-1]
    ranks = range(len(sizes), -1, -1)
    return next((e for e in ranks if same_sizes([math.prod(sizes[e:])], [layout.heads])), None)


def head_sizes(shape: Sequence[Any], layout: Layout) -> tuple[int, ...]:
    """The sizes of one token in the function, but for the last."""
    if (rank := token_rank(shape, layout)) is None:
        return (layout.heads,)
    return tuple(size for size in permuted(shape, layout.order)[rank:-1] if size != 1)


def token_shape(node: fx.Node) -> tuple[Any, ...]:
    return (*head_sizes(meta_of(node).shape, layout_of(node)), meta_of(node).width)
