"""The nodes of a graph that Dynamo has captured."""

from typing import Any

from torch import fx

from f8c._linear import LINEAR
from f8c._routing import ROUTING_OPS


def example_of(node: Any) -> Any:
    """The fake value that Dynamo saw. A constant operand has none."""
    return node.meta.get("example_value") if isinstance(node, fx.Node) else None


def groups_of(node: Any) -> fx.Node | None:
    """The ends or the choices of a grouped product, or the choices of a routing op."""
    position = 7 if node.target is LINEAR else 1 if node.target in ROUTING_OPS else None
    return None if position is None else node.args[position]


def between(before: fx.Node, after: fx.Node) -> list[fx.Node]:
    nodes = [before.next]
    while nodes[-1] is not after:
        nodes.append(nodes[-1].next)
    return nodes[:-1]
