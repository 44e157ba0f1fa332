"""Rewrites calls in a captured graph into equal ones that keep a row for each token."""

import operator
from collections.abc import Sequence
from typing import Any

from torch import fx

from f8c._fusion.nodes import between, example_of, groups_of


def respell_stacks(nodes: Sequence[fx.Node]) -> None:
    """`y.unflatten(-1, (n, width)).unbind(-2)`, as after a stacked weight, is `y.chunk(n, -1)`."""
    for node in nodes:
        stack: Any = node.args[0] if node.target == "unbind" and node.args[1:] == (-2,) else None
        if stack is None or stack.target != "unflatten" or stack.args[1:2] != (-1,):
            continue
        source, shape = stack.args[0], example_of(stack).shape
        if example_of(source).dim() + 1 == len(shape) and isinstance(shape[-1], int) and shape[-1]:
            node.target, node.args = "chunk", (source, len(example_of(node)), -1)


def _call_after(node: fx.Node, method: str, *args: Any) -> fx.Node:
    with node.graph.inserting_after(node), (example := example_of(node)).fake_mode:
        call = node.graph.call_method(method, (node, *args))
        call.meta["example_value"] = getattr(example, method)(*args)
    return call


def _parity(node: Any) -> int | None:
    """0 for `y[..., ::2]`, and 1 for `y[..., 1::2]`."""
    index = node.args[1] if node.target is operator.getitem else None
    if not isinstance(index, tuple) or len(index) != 2 or index[0] not in (..., slice(None)):
        return None
    halves = slice(None, None, 2), slice(1, None, 2), slice(0, None, 2)
    return halves.index(index[1]) % 2 if index[1] in halves else None


def respell_interleaving(nodes: Sequence[fx.Node]) -> list[fx.Node]:
    """Turns the even and the odd columns of a grouped product into the halves of one copy.

    The dialect has no strided slice. As two views, each would be copied by itself, and backward
    would fill two tensors with zeros and add them. Returns the run of nodes anew.
    """
    before, after = nodes[0].prev, nodes[-1].next
    for node in filter(groups_of, nodes):
        parities, example = {each: _parity(each) for each in node.users}, example_of(node)
        if len(parities) != 2 or {*parities.values()} != {0, 1} or not {*nodes} >= {*parities}:
            continue
        if not isinstance(width := example.shape[-1], int) or width % 2:
            continue
        pairs = _call_after(node, "unflatten", -1, (width // 2, 2))
        copy = _call_after(_call_after(pairs, "transpose", -2, -1), "flatten", -2)
        halves: Any = (..., slice(None, width // 2)), (..., slice(width // 2, None))
        for half, parity in parities.items():
            half.args = copy, halves[parity]
    return between(before, after)
