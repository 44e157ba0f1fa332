"""Rewrites calls in a captured graph into equal ones that keep a row for each token."""

from collections.abc import Sequence
from typing import Any

from torch import fx

from f8c._fusion.nodes import example_of


def respell_stacks(nodes: Sequence[fx.Node]) -> None:
    """`y.unflatten(-1, (n, width)).unbind(-2)`, as after a stacked weight, is `y.chunk(n, -1)`."""
    for node in nodes:
        stack: Any = node.args[0] if node.target == "unbind" and node.args[1:] == (-2,) else None
        if stack is None or stack.target != "unflatten" or stack.args[1:2] != (-1,):
            continue
        source, shape = stack.args[0], example_of(stack).shape
        if example_of(source).dim() + 1 == len(shape) and isinstance(shape[-1], int) and shape[-1]:
            node.target, node.args = "chunk", (source, len(example_of(node)), -1)
