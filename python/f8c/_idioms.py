"""Rewrites a trace in terms of matrices of tokens, with one node for each op of the dialect."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, fx
from torch.fx.experimental.symbolic_shapes import statically_known_true

from f8c._errors import UnsupportedError

aten = torch.ops.aten
WIDE_TYPES = (torch.float32, torch.float16, torch.bfloat16)

_VIEWS = {
    aten.alias,
    aten.clone,
    aten.expand,
    aten.squeeze,
    aten.unsqueeze,
    aten.view,
    aten._unsafe_view,
}


def op_of(node: object) -> object:
    """The ATen op of a node, whichever overload it is, or its Python function."""
    if not isinstance(node, fx.Node) or node.op != "call_function":
        return None
    return getattr(node.target, "overloadpacket", node.target)


def value_of(node: Any) -> Tensor:
    """Its fake result."""
    value: Tensor = node.meta["val"]
    return value


def is_static(node: fx.Node) -> bool:
    """Whether it follows from parameters alone. `simplify` finds that out."""
    return not node.meta["follows_arguments"]


def same_sizes(a: Sequence[Any], b: Sequence[Any]) -> bool:
    """At every token count."""
    return len(a) == len(b) and all(
        statically_known_true(one == other) for one, other in zip(a, b, strict=True)
    )


def linear(x: Tensor, weight: Tensor, bias: Tensor | None, transposed: bool) -> Tensor:
    """What a node with this target means."""
    return torch.nn.functional.linear(x, weight.t() if transposed else weight, bias)


# A formula is a number, a name that stands for one operand throughout, or an op and its operands.
Formula = float | str | tuple[Any, ...]


def _product(*factors: Formula) -> Formula:
    return factors[0] if len(factors) == 1 else (aten.mul, _product(*factors[:-1]), factors[-1])


_ROOT = math.sqrt(2 / math.pi)
_TANH_GELUS = [
    _product(0.5, "x", (aten.add, 1.0, (aten.tanh, inner)))
    for inner in (
        _product(_ROOT, (aten.add, "x", _product(0.044715, (aten.pow, "x", 3.0)))),
        _product("x", _ROOT, (aten.add, 1.0, _product(0.044715, "x", "x"))),
    )
]
_RMS_NORMS = [
    (scale, "x", (root, (aten.add, (aten.mean, square, "axes", "keep"), "eps")))
    for square in ((aten.pow, "x", 2.0), _product("x", "x"))
    for scale, root in ((aten.mul, aten.rsqrt), (aten.div, aten.sqrt))
]


def _before_widening(node: Any) -> Any:
    is_f32 = op_of(node) is aten._to_copy and value_of(node).dtype == torch.float32
    return _before_autocast(node) if is_f32 else node


def _match(formula: Formula, node: Any, names: dict[str, Any]) -> dict[str, Any] | None:
    """Returns `names` with those that the match adds."""
    node = _before_widening(node)
    if isinstance(formula, str):
        return {**names, formula: node} if names.get(formula, node) == node else None
    if not isinstance(formula, tuple):
        is_near = isinstance(node, int | float) and math.isclose(node, formula, rel_tol=1e-7)
        return names if is_near else None
    op, *parts = formula
    if op_of(node) is not op or node.kwargs or len(node.args) != len(parts):
        return None
    for operands in (node.args, node.args[::-1])[: 2 if op in (aten.add, aten.mul) else 1]:
        found: dict[str, Any] | None = names
        for part, operand in zip(parts, operands, strict=True):
            found = None if found is None else _match(part, operand, found)
        if found is not None:
            return found
    return None


def _become(node: fx.Node, target: Any, *args: Any, **kwargs: Any) -> None:
    node.target, node.args, node.kwargs = target, args, kwargs


def _find_formula(node: fx.Node) -> None:
    for formula in _TANH_GELUS:
        if found := _match(formula, node, {}):
            return _become(node, aten.gelu.default, found["x"], approximate="tanh")
    for formula in _RMS_NORMS:
        found = _match(formula, node, {})
        if found and found["keep"] is True and isinstance(found["eps"], int | float):
            shape = value_of(node).shape
            if found["axes"] in ([-1], [len(shape) - 1]) and same_sizes(
                shape, value_of(found["x"]).shape
            ):
                return _become(node, aten.rms_norm.default, found["x"], [0], None, found["eps"])


def _before_autocast(node: Any) -> Any:
    """Float8 comes straight from an f32 parameter, and so does its gradient."""
    if op_of(node) is aten._to_copy and value_of(node.args[0]).dtype in WIDE_TYPES:
        return node.args[0]
    return node


def _before_transposes(node: Any, transposed: bool) -> tuple[Any, bool]:
    while op_of(node) in (aten.t, aten.transpose, aten.permute):
        source, *axes = node.args
        if op_of(node) is aten.permute:
            transposed ^= axes[0][0] % 2 == 1
        else:
            transposed ^= not axes or (axes[0] - axes[1]) % 2 == 1
        node = source
    return node, transposed


def _find_linear(node: Any) -> None:
    bias, x, weight = (None, *node.args)[-3:]
    if node.kwargs or is_static(x) or not is_static(weight):
        raise UnsupportedError("it has a matrix product that is not a linear layer")
    weight, transposed = _before_transposes(weight, True)
    weight, transposed = _before_transposes(_before_autocast(weight), transposed)
    _become(node, linear, x, weight, _before_autocast(bias), transposed)


def _same_matrix(view: Tensor, source: Tensor) -> bool:
    return same_sizes(*((math.prod(each.shape[:-1]), *each.shape[-1:]) for each in (view, source)))


def _erase_unused(graph: fx.Graph) -> None:
    for node in reversed(graph.nodes):
        if node.op not in ("placeholder", "output") and not node.users:
            graph.erase_node(node)


def simplify(graph: fx.Graph, arguments: Sequence[fx.Node]) -> None:
    """A view that is left in place is one that f8c cannot take."""
    _erase_unused(graph)
    for node in graph.nodes:
        node.meta["follows_arguments"] = node in arguments or not all(
            map(is_static, node.all_input_nodes)
        )
        if op_of(node) in (aten.mul, aten.div):
            _find_formula(node)
    for node in graph.nodes:
        if op_of(node) in _VIEWS and _same_matrix(value_of(node), value_of(node.args[0])):
            node.replace_all_uses_with(node.args[0])
    for node in graph.nodes:
        if op_of(node) in (aten.mm, aten.addmm):
            _find_linear(node)
    # Autocast converts an input anew for each linear layer, which would then not share its cast.
    conversions: dict[object, fx.Node] = {}
    for node in graph.nodes:
        if op_of(node) is aten._to_copy:
            key = node.args[0], value_of(node).dtype, value_of(node).device
            if (first := conversions.setdefault(key, node)) is not node:
                node.replace_all_uses_with(first)
    _erase_unused(graph)
