"""The dialect's value for each node of the ATen graph, in any type and shape."""

import itertools
import math
from collections.abc import Collection, Sequence
from typing import Any

import torch
from torch import fx

from f8c._errors import UnsupportedError
from f8c._lowering.aten import choices_of, is_static, meta_of
from f8c._lowering.layout import token_shape
from f8c._native import Builder, DType, Value
from f8c._options import dtype_name
from f8c._rules import WIDE_TYPES
from f8c._runtime.region import MASK_DTYPE

_DTYPES = {each: DType[dtype_name(each)] for each in WIDE_TYPES}
_Shape = tuple[int, ...]


def native_dtype(dtype: torch.dtype) -> DType:
    if dtype not in _DTYPES:
        raise UnsupportedError(f"it computes in {dtype}")
    return _DTYPES[dtype]


def _in_rows_of(shape: _Shape, width: int) -> _Shape:
    """The leading sizes of `shape` once its last is `width`. It keeps as many of them as it can."""
    rows, kept = math.prod(shape) // width, []
    for size in shape[:-1]:
        if rows % size:
            break
        kept.append(size)
        rows //= size
    return (*kept, rows) if rows > 1 else tuple(kept)


def _shared_split(node: Any) -> tuple[_Shape, int]:
    """The widths and the index for a `take` node, with the cuts of the other slices of its tensor.

    Slices that do not overlap then come from one split, whose gradient needs no zeros and no sum.
    """

    def bounds_of(user: Any) -> tuple[int, int]:
        _, widths, index = user.args
        return sum(widths[:index]), sum(widths[: index + 1])

    (x, widths, index), (start, end) = node.args, bounds_of(node)
    others = [each for each in x.users if each.target is take and sum(each.args[1]) == sum(widths)]
    cuts = sorted({0, sum(widths), *(bound for each in others for bound in bounds_of(each))})
    if any(start < each < end for each in cuts):
        return tuple(widths), index
    return tuple(b - a for a, b in itertools.pairwise(cuts)), cuts.index(start)


class Values:
    """Also lowers the ops that only move elements. A reshape is written when an op needs it."""

    def __init__(self, builder: Builder, tables: Collection[fx.Node]) -> None:
        """With tables, the tokens have two dimensions, and a table repeats along the first."""
        self.builder = builder
        self.values: dict[fx.Node, Any] = {}
        """A Value, a list of them, or a number."""
        self.tables = tables
        self._tokens: _Shape = (-1, -1) if tables else (-1,)
        self._shapes: dict[Value, _Shape] = {}
        """Of one token. A value that is not listed has the `token_shape` of its nodes."""
        self._conversions: dict[tuple[Value, torch.dtype], Value] = {}
        self._reshapes: dict[tuple[Value, _Shape], Value] = {}
        self._splits: dict[tuple[Value, _Shape], list[Value]] = {}

    def get(self, operand: Any, dtype: torch.dtype | None = None) -> Any:
        """The value of a node, in that type if one is given; or else a constant."""
        value = self.values[operand] if isinstance(operand, fx.Node) else operand
        if not isinstance(value, Value | int | float | None):
            raise UnsupportedError("it has a setting that changes from call to call")
        if not isinstance(value, Value):
            return value
        is_shaped = is_static(operand) or operand.target is spread
        return self.shaped(operand, None if is_shaped else token_shape(operand), dtype)

    def tensor(self, operand: Any, dtype: torch.dtype | None = None) -> Value:
        if not isinstance(value := self.get(operand, dtype), Value):
            raise UnsupportedError("it computes with a constant tensor")
        return value

    def number(self, operand: Any) -> float:
        if not isinstance(value := self.get(operand), int | float):
            raise UnsupportedError(
                "it has a tensor or a changing number where f8c takes a constant"
            )
        return value

    def leading(self, node: fx.Node) -> _Shape:
        """The sizes before those of one token, with -1 for a dynamic one."""
        if is_static(node):
            return ()
        tokens = (1, -1) if node in self.tables else self._tokens
        return (*tokens, choices) if (choices := choices_of(node)) else tokens

    def shaped(
        self, node: fx.Node, shape: _Shape | None, dtype: torch.dtype | None = None
    ) -> Value:
        """The node's value with that shape for each token, or as it is for None."""
        value, own = self.values[node], meta_of(node).dtype
        if not isinstance(value, Value):
            raise UnsupportedError("it computes with a constant tensor")
        wanted = dtype or own
        if shape is not None and shape != self._shape_of(node):
            if own == torch.bool:  # The dialect reshapes no masks.
                value, own = self.converted(value, MASK_DTYPE), MASK_DTYPE
            value = self.reshaped(value, self.leading(node), shape)
        return value if wanted == own else self.converted(value, wanted)

    def _shape_of(self, node: fx.Node) -> _Shape:
        own = meta_of(node).shape if is_static(node) else token_shape(node)
        return self._shapes.get(self.values[node], own)

    def reshaped(self, value: Value, leading: _Shape, shape: _Shape) -> Value:
        if (value, shape) not in self._reshapes:
            self._reshapes[value, shape] = self.builder.reshape(value, [*leading, *shape])
        return self._reshapes[value, shape]

    def converted(self, value: Value, dtype: torch.dtype) -> Value:
        if (value, dtype) not in self._conversions:
            if dtype == torch.bool:
                result = self.builder.compare("une", value, self.builder.constant(0, value))
            else:
                result = self.builder.convert(value, native_dtype(dtype))
            self._conversions[value, dtype] = result
        return self._conversions[value, dtype]

    def with_shape(self, value: Value, shape: _Shape) -> Value:
        """Notes the shape of one token of a value, which may not be its node's."""
        self._shapes[value] = shape
        return value

    def lower_regroup(self, node: fx.Node, x: fx.Node) -> Value:
        return self.with_shape(self.shaped(x, None), self._shape_of(x))

    def lower_spread(self, node: fx.Node, x: fx.Node, shape: Sequence[int]) -> Value:
        return self.shaped(x, tuple(shape))

    def lower_take(self, node: fx.Node, x: fx.Node, *_: object) -> Value:
        widths, index = _shared_split(node)
        rows = () if is_static(x) else _in_rows_of(token_shape(x), sum(widths))
        whole = self.shaped(x, None if is_static(x) else (*rows, sum(widths)))
        if (key := (whole, widths)) not in self._splits:
            self._splits[key] = self.builder.split(whole, widths) if widths[1:] else [whole]
        piece = self._splits[key][index]
        return piece if is_static(x) else self.with_shape(piece, (*rows, widths[index]))

    def lower_join(self, node: fx.Node, pieces: Sequence[fx.Node], widths: Sequence[int]) -> Value:
        rows, dtype = _in_rows_of(token_shape(node), sum(widths)), meta_of(node).dtype
        values = [self.shaped(e, (*rows, n), dtype) for e, n in zip(pieces, widths, strict=True)]
        whole = self.builder.concat(values) if values[1:] else values[0]
        return self.with_shape(whole, (*rows, sum(widths)))


# These four are the targets of the nodes that `_fusion/layouts.py` makes of PyTorch's ops.
def regroup(x: fx.Node) -> None:
    """The same elements of each token in the same order, under another shape."""


def spread(x: fx.Node, shape: Sequence[int]) -> None:
    """An operand that its user broadcasts over heads or tokens. `shape` is that of one token."""


def take(x: fx.Node, widths: Sequence[int], index: int) -> None:
    """Views each token as rows of `sum(widths)` elements, and gives one slice of each row."""


def join(pieces: Sequence[fx.Node], widths: Sequence[int]) -> None:
    """Views the tokens of each piece as rows of its width, and puts the rows side by side."""
