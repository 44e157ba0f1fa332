"""The nodes of a graph that Dynamo has captured."""

from typing import Any

from torch import fx


def example_of(node: Any) -> Any:
    """The fake value that Dynamo saw. A constant operand has none."""
    return node.meta.get("example_value") if isinstance(node, fx.Node) else None


def between(before: fx.Node, after: fx.Node) -> list[fx.Node]:
    nodes = [before.next]
    while nodes[-1] is not after:
        nodes.append(nodes[-1].next)
    return nodes[:-1]
