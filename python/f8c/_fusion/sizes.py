"""Nodes for the symbolic sizes of a graph that serves many token counts."""

import functools
import itertools
import operator
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, fx

from f8c._errors import UnsupportedError
from f8c._fusion.nodes import between, example_of
from f8c._lowering.aten import simplified


def _is_size_query(node: fx.Node) -> bool:
    is_method = node.op == "call_method" and node.target in ("size", "numel")
    return is_method or (node.target is getattr and str(node.args[1]) == "shape")


class Sizes:
    """Finds sizes among the nodes before `end`. New nodes go at the graph's insertion point."""

    def __init__(self, graph: fx.Graph, end: fx.Node) -> None:
        self._graph, self._end = graph, end

    @functools.cached_property
    def _known(self) -> dict[Any, tuple[fx.Node, int | None]]:
        """By expression: the first node with that value, or with a dimension of that size."""
        known: dict[Any, tuple[fx.Node, int | None]] = {}
        for node in itertools.takewhile(lambda each: each is not self._end, self._graph.nodes):
            if isinstance(value := example_of(node), torch.SymInt):
                known.setdefault(value.node.expr, (node, None))
            elif isinstance(value, Tensor) and not value.is_nested:
                for dim, size in enumerate(value.shape):
                    if isinstance(size, torch.SymInt):
                        known.setdefault(size.node.expr, (node, dim))
        return known

    def _node_for(self, expression: Any) -> fx.Node | int:
        if expression.is_number:
            return int(expression)
        if expression.is_Mul:
            multiply = lambda a, b: self._graph.call_function(operator.mul, (a, b))  # noqa: E731
            return functools.reduce(multiply, map(self._node_for, expression.args))
        if expression not in self._known:
            raise UnsupportedError(f"f8c cannot compute the size {expression}")
        node, dim = self._known[expression]
        return node if dim is None else self._graph.call_method("size", (node, dim))

    def shape(self, sizes: Sequence[Any]) -> tuple[fx.Node | int, ...]:
        fixed = map(simplified, sizes)
        return tuple(n if isinstance(n, int) else self._node_for(n.node.expr) for n in fixed)

    @staticmethod
    def detach_from_values(nodes: Sequence[fx.Node]) -> list[fx.Node]:
        """Takes each size from the first tensor that has it, and returns the run of nodes anew.

        A question about the size of a region's inner value would otherwise force it into memory.
        """
        graph, before, after = nodes[0].graph, nodes[0].prev, nodes[-1].next
        for query in filter(_is_size_query, nodes):
            items = [each for each in query.users if each.target is operator.getitem]
            for node in (*items, query):
                if isinstance(value := example_of(node), int | torch.SymInt) and node.users:
                    with graph.inserting_before(query):
                        (size,) = Sizes(graph, query).shape([value])
                    replace_uses(node, size)
                if not node.users:
                    graph.erase_node(node)
        return between(before, after)


def replace_uses(node: fx.Node, value: fx.Node | float) -> None:
    """Unlike `replace_all_uses_with`, it takes a number too."""
    for user in list(node.users):
        user.args, user.kwargs = fx.map_arg(
            (user.args, user.kwargs), lambda each: value if each is node else each
        )
