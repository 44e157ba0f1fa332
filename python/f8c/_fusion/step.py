"""A node of the captured graph, with what running it on fake tensors has shown."""

import enum
from collections.abc import Hashable
from dataclasses import dataclass, field
from typing import Any

from torch import fx

from f8c._lowering.aten import Sorting, TensorMeta
from f8c._lowering.layout import Order, layout_of


class Kind(enum.Enum):
    OPAQUE = enum.auto()
    """PyTorch runs it."""
    FUSABLE = enum.auto()
    """A region may run it."""
    INLINE = enum.auto()
    """A view, or a function of parameters. Each region that uses it repeats it for nothing."""


@dataclass(eq=False)
class Step:
    node: fx.Node
    kind: Kind = Kind.OPAQUE
    reason: str = ""
    """Why it is opaque."""
    value: Any = None
    """Its result in the ATen graph: a node, a tuple of them, or None."""
    meta: TensorMeta | None = None
    dim_order: Order = ()
    """The dimensions of its result from the outermost in memory, as `normal_order` gives them."""
    storages: set[Hashable] = field(default_factory=set)
    """Of its results."""
    reads: set[Hashable] = field(default_factory=set)
    writes: set[Hashable] = field(default_factory=set)
    versions: dict[Hashable, int] = field(default_factory=dict)
    """How often each storage that `value` stands on had been written when the node ran."""
    cuts: set[fx.Node] = field(default_factory=set)
    """The operands that must exist as tensors, and so cannot come from the same region."""
    tables: set[fx.Node] = field(default_factory=set)
    """Those of `cuts` that it reads as tables."""
    sorting: Sorting | None = None
    """That of the sorted rows which it reads or writes, or from which its operands follow."""
    is_view: bool = False
    is_random: bool = False
    is_barrier: bool = False
    """Nothing may move across it, as it switches a mode or has effects that f8c cannot see."""
    is_grad_enabled: bool = False

    def sorting_of(self, meta: object, heads: int = 1) -> Sorting | None:
        """That of a tensor which it reads or computes, if the tensor is sorted."""
        is_sorted = self.sorting and isinstance(meta, TensorMeta) and self.sorting.fits(meta, heads)
        return self.sorting if is_sorted else None

    @property
    def tokens(self) -> Any:
        """The number of tokens that its result is of."""
        assert self.meta is not None
        heads = layout_of(self.value).heads
        sorting = self.sorting_of(self.meta, heads)
        return sorting.tokens if sorting else self.meta.rows // heads
