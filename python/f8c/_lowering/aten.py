"""The graph of ATen ops that regions are lowered from. `_fusion/expand.py` builds it.

Every op is out of place. A tensor with a row for each token stands for its matrix of tokens, so a
view that keeps that matrix has no node. A *static* tensor, such as a norm's gain, is the same for
all tokens, and becomes a parameter of the function. A *sorted* tensor has a row for each of a
token's k choices of an expert, as in `_routing.py`. A view into heads gives each token several
rows, which a `Layout` describes. A *table*, such as RoPE's cosines, is an input with a row for each
of the inner tokens, and repeats along the outer ones: `[1, S, D]` against `[B, S, D]`.
"""

import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor, fx
from torch.fx.experimental.symbolic_shapes import statically_known_true

aten = torch.ops.aten


class TensorMeta(NamedTuple):
    """A fake tensor as it was at one node. An op in place may change the tensor itself later."""

    shape: tuple[Any, ...]
    dtype: torch.dtype
    device: torch.device
    requires_grad: bool

    @staticmethod
    def of(tensor: Tensor) -> "TensorMeta":
        shape = tuple(map(simplified, tensor.shape))
        return TensorMeta(shape, tensor.dtype, tensor.device, tensor.requires_grad)

    @property
    def rows(self) -> Any:
        return math.prod(self.shape[:-1])

    @property
    def width(self) -> Any:
        return self.shape[-1] if self.shape else 1


class Sorting(NamedTuple):
    """The sizes of sorted rows."""

    tokens: Any
    choices: int

    def fits(self, meta: TensorMeta, heads: int) -> bool:
        return same_sizes([meta.rows], [self.tokens * self.choices * heads])


def simplified(size: Any) -> Any:
    """Returns an int for a symbolic size that the guards have fixed."""
    is_fixed = isinstance(size, torch.SymInt) and size.node.expr.is_number
    return int(size.node.expr) if is_fixed else size


def same_sizes(a: Sequence[Any], b: Sequence[Any]) -> bool:
    """Whether they are equal in every call that the graph serves."""
    return len(a) == len(b) and all(
        statically_known_true(one == other) for one, other in zip(a, b, strict=True)
    )


def same_rows(a: TensorMeta, b: TensorMeta) -> bool:
    return same_sizes([a.rows], [b.rows])


def has_one_row(meta: TensorMeta) -> bool:
    return same_sizes([meta.rows], [1])


def op_of(node: object) -> object:
    """The ATen op of a node, whichever overload it is, or its Python function."""
    if not isinstance(node, fx.Node) or node.op != "call_function":
        return None
    return getattr(node.target, "overloadpacket", node.target)


def meta_of(node: Any) -> TensorMeta:
    meta: TensorMeta = node.meta["val"]
    return meta


def is_static(node: fx.Node) -> bool:
    return bool(node.meta["is_static"])


def is_table(node: fx.Node) -> bool:
    return bool(node.meta.get("is_table"))


def follows_product(node: object) -> bool:
    """Whether a float8 product leads to it, through ops that a region can take."""
    return isinstance(node, fx.Node) and bool(node.meta.get("follows_product"))


def is_groups(node: fx.Node) -> bool:
    """Whether it has the ends of groups, or the choices that rows are sorted by."""
    return bool(node.meta.get("is_groups"))


def is_ends(node: fx.Node) -> bool:
    return is_groups(node) and len(meta_of(node).shape) == 1


def choices_of(node: fx.Node) -> int:
    """How many rows a sorted tensor has for each token. It is 0 for any other tensor."""
    sorting: Sorting | None = node.meta.get("sorting")
    return sorting.choices if sorting else 0


def slice_back(
    results: Iterable[fx.Node], stops_at: Callable[[fx.Node], bool]
) -> tuple[list[fx.Node], list[fx.Node]]:
    """Returns the inputs that `results` follow from, by first use, and the nodes in between."""
    waiting, between = list(results), set()
    while waiting:
        if (node := waiting.pop()) not in between and not stops_at(node):
            between.add(node)
            waiting += node.all_input_nodes
    ordered = sorted(between)
    used = [operand for node in ordered for operand in node.all_input_nodes]
    return [each for each in dict.fromkeys([*used, *results]) if each not in between], ordered
