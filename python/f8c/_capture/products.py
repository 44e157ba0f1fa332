"""Finds the products in a captured graph that are not calls of a linear layer."""

import operator
from collections.abc import Iterator
from typing import Any, NamedTuple

import torch
from torch import Tensor, fx

from f8c import _rules
from f8c._bare import PRODUCT_NAMES, Operands, is_grouped_product, product_operands
from f8c._fusion.nodes import example_of
from f8c._linear import LINEAR
from f8c._lowering.aten import same_sizes

_MAX_STEPS_TO_RANKING = 8


class BareProduct(NamedTuple):
    """`x @ w`, in any spelling, where `w` follows from a module's parameters and buffers alone."""

    node: fx.Node
    x: fx.Node
    weight: fx.Node
    bias: fx.Node | None
    is_transposed: bool
    ends: fx.Node | None
    sources: list[str]
    """The paths of the tensors that `w` follows from."""


def _name_of(node: fx.Node) -> str:
    """Equal for a method, the function in `torch` and the operator."""
    if node.target is getattr:
        return str(node.args[1])
    is_torch = str(getattr(node.target, "__module__", "")).startswith("torch")
    if node.op == "call_method" or (node.op == "call_function" and is_torch):
        return str(getattr(node.target, "__name__", node.target))
    return "matmul" if node.target is operator.matmul else ""


def _operands(node: fx.Node) -> Operands | None:
    return product_operands(_name_of(node), node.args, node.kwargs)


def _swaps_dimensions(node: Any) -> bool:
    """The last two, of a matrix or a stack of them."""
    name, axes = _name_of(node), [*node.args[1:]]
    axes = [*axes[0]] if axes and isinstance(axes[0], tuple | list) else axes
    rank = example_of(node).dim()
    if name in ("transpose", "permute") and axes:
        axes, swapped = [each % rank for each in axes], [*range(rank - 2), rank - 1, rank - 2]
        return axes == swapped if name == "permute" else {*axes} == {*swapped[-2:]}
    return name == "mT" or (name in ("t", "T", "numpy_T") and rank == 2)


def _parameter_paths(node: fx.Node) -> list[str] | None:
    """None if any other tensor goes into it."""
    waiting, seen, paths = [node], {node}, []
    while waiting:
        node = waiting.pop()
        if "f8c_name" in node.meta:
            paths.append(node.meta["f8c_name"])
        elif node.op == "placeholder" or node.target is LINEAR:
            return None
        operands = node.all_input_nodes[: 1 if _name_of(node) in ("to", "type_as") else None]
        waiting += [each for each in reversed(operands) if each not in seen]
        seen.update(operands)
    return paths or None


def find_bare_products(nodes: list[fx.Node]) -> Iterator[BareProduct]:
    for node in nodes:
        if (operands := _operands(node)) is None:
            continue
        x, weight, bias, is_transposed, ends = operands
        matrix, result = example_of(weight), example_of(node)
        if not isinstance(matrix, Tensor) or (ends is None and matrix.dim() != 2):
            continue
        if ends is not None and not is_grouped_product(example_of(x), matrix, example_of(ends)):
            continue
        while _swaps_dimensions(weight):
            weight, is_transposed = weight.args[0], not is_transposed
        has_vector = bias is None or example_of(bias).shape == result.shape[-1:]
        if has_vector and (sources := _parameter_paths(weight)) and not _parameter_paths(x):
            yield BareProduct(node, x, weight, bias, is_transposed, ends, sources)


def paths_in_other_products(nodes: list[fx.Node], known: list[BareProduct]) -> Iterator[str]:
    """Of the module's tensors that meet tokens in a product which is not among `known`."""
    for node in set(nodes) - {each.node for each in known}:
        if _name_of(node) in PRODUCT_NAMES:
            paths = [*map(_parameter_paths, node.all_input_nodes)]
            yield from (path for each in paths if each and not all(paths) for path in each)


def is_widening(node: Any) -> bool:
    source = example_of(node.args[0]) if node.args and isinstance(node.args[0], fx.Node) else None
    dtype = getattr(source, "dtype", torch.float32)
    return _rules.is_widening(_name_of(node), dtype, example_of(node).dtype)


def _ranks(node: fx.Node) -> bool:
    if _name_of(node) == "max":
        return any(each.args[1:] in ((1,), ("indices",)) and each.users for each in node.users)
    return _name_of(node) in ("topk", "argmax", "argsort")


def is_ranked(product: fx.Node) -> bool:
    """Whether its outputs go to `topk` or the like, through ops that keep their number."""
    outputs = example_of(product).shape[-1]

    def keeps_outputs(node: fx.Node) -> bool:
        is_product = node.target is LINEAR or _operands(node)
        return not is_product and same_sizes(getattr(example_of(node), "shape", ())[-1:], [outputs])

    nodes = {product}
    for _ in range(_MAX_STEPS_TO_RANKING if outputs <= _rules.MAX_ROUTER_OUTPUTS else 0):
        users = {user for node in nodes for user in node.users}
        if any(map(_ranks, users)):
            return True
        nodes = set(filter(keeps_outputs, users))
    return False
