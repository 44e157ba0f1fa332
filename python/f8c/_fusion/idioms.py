"""Finds norms and GELU where a model writes them out op by op."""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import torch
from torch import fx

from f8c._lowering.aten import aten, meta_of, op_of, same_rows
from f8c._rules import WIDE_TYPES

# A formula is a number, a name that stands for one operand throughout, or an op and its operands.
Formula = float | str | tuple[Any, ...]


def _product(*factors: Formula) -> Formula:
    return factors[0] if len(factors) == 1 else (aten.mul, _product(*factors[:-1]), factors[-1])


def _mean(x: Formula) -> Formula:
    return aten.mean, x


def _normalized(x: Formula) -> Iterator[Formula]:
    """The spellings of `x / sqrt(mean(x^2) + eps)`."""
    for square in ((aten.pow, x, 2.0), _product(x, x)):
        variance = aten.add, _mean(square), "eps"
        yield _product(x, (aten.rsqrt, variance))
        yield _product(x, (aten.pow, variance, -0.5))
        yield aten.div, x, (aten.sqrt, variance)


_ROOT = math.sqrt(2 / math.pi)
_TANH_GELUS = [
    _product(0.5, "x", (aten.add, 1.0, (aten.tanh, inner)))
    for inner in (
        _product(_ROOT, (aten.add, "x", _product(0.044715, (aten.pow, "x", 3.0)))),
        _product("x", _ROOT, (aten.add, 1.0, _product(0.044715, "x", "x"))),
    )
]
_FORMULAS = [
    *((aten.gelu, each) for each in _TANH_GELUS),
    *((aten.layer_norm, each) for each in _normalized((aten.sub, "x", _mean("x")))),
    *((aten.rms_norm, each) for each in _normalized("x")),
]


class Idiom(NamedTuple):
    """One op that gives the value of a node."""

    target: Any
    args: tuple[Any, ...]
    interior: tuple[fx.Node, ...]
    """The nodes that the op replaces, besides that one."""


class _Match(NamedTuple):
    names: dict[str, Any]
    nodes: tuple[fx.Node, ...]


def _before_widening(node: Any) -> Any:
    is_f32 = op_of(node) is aten._to_copy and meta_of(node).dtype == torch.float32
    return node.args[0] if is_f32 and meta_of(node.args[0]).dtype in WIDE_TYPES else node


def _is_row_mean(node: fx.Node) -> bool:
    result, operand = meta_of(node), meta_of(node.args[0])
    return result.shape[-1:] == (1,) and node.args[2:] == (True,) and same_rows(result, operand)


def _match(formula: Formula, node: Any, match: _Match) -> _Match | None:
    """Returns `match` with the names and the nodes that `formula` adds at `node`."""
    if isinstance(formula, str):
        known = match.names.get(formula, node)
        is_same = _before_widening(known) is _before_widening(node)
        return match._replace(names={**match.names, formula: known}) if is_same else None
    if not isinstance(formula, tuple):
        is_near = isinstance(node, int | float) and math.isclose(node, formula, rel_tol=1e-7)
        return match if is_near else None
    (op, *parts), widened, node = formula, node, _before_widening(node)
    if op_of(node) is not op or node.kwargs or (op is aten.mean and not _is_row_mean(node)):
        return None
    args = node.args[:1] if op is aten.mean else node.args
    if len(args) != len(parts):
        return None
    for operands in (args, args[::-1])[: 2 if op in (aten.add, aten.mul) else 1]:
        found: _Match | None = match._replace(nodes=(*match.nodes, widened, node))
        for part, operand in zip(parts, operands, strict=True):
            found = None if found is None else _match(part, operand, found)
        if found is not None:
            return found
    return None


def find_idioms(node: fx.Node) -> Iterator[Idiom]:
    """Yields those that end at `node`, the largest first."""
    if op_of(node) not in (aten.mul, aten.div):
        return
    for op, formula in _FORMULAS:
        if (match := _match(formula, node, _Match({}, ()))) is None:
            continue
        x, eps = match.names["x"], match.names.get("eps")
        interior = tuple(each for each in match.nodes if each is not node)
        if op is aten.gelu:
            yield Idiom(op, (x, "tanh"), interior)
        elif isinstance(eps, int | float):
            affine = (None,) if op is aten.rms_norm else (None, None)
            yield Idiom(op, (x, [meta_of(node).width], *affine, eps), interior)
