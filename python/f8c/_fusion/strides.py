"""Decides whether a region's result needs the strides that PyTorch would have given it.

A region writes q and k token by token. Where PyTorch would have written them head by head, as `cat`
does, only a copy gives the same strides, and attention needs none.
"""

from torch import fx

from f8c._fusion.expand import Expansion
from f8c._fusion.step import Step
from f8c._lowering.layout import layout_of

_HIDE_STRIDES = {"bmm", "cat", "contiguous", "matmul", "stack"}
"""The strides of their results do not follow from those of their operands."""
_SHOW_STRIDES = {"as_strided", "is_contiguous", "stride", "view", "view_as", "view_as_complex"}


def _can_tell(expansion: Expansion, node: fx.Node, fused: set[fx.Node]) -> bool:
    """Whether code that follows from a node may behave differently if it has other strides."""
    waiting, seen = [*node.users], set(fused)
    while waiting:
        if (user := waiting.pop()) in seen:
            continue
        seen.add(user)
        step, name = expansion.steps.get(user), getattr(user.target, "__name__", user.target)
        if step is None or step.is_barrier or step.writes or name in _SHOW_STRIDES:
            return True
        # A dropout's mask follows the strides, but that of attention does not.
        if step.is_random and name != "scaled_dot_product_attention":
            return True
        waiting += () if name in _HIDE_STRIDES else user.users
    return False


def needs_strides(expansion: Expansion, result: Step, fused: set[fx.Node]) -> bool:
    """`fused` are the nodes of all regions, which read any strides."""
    if (order := layout_of(result.value).order) == result.dim_order:
        return False
    return not order or _can_tell(expansion, result.node, fused)
