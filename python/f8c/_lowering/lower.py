"""The dialect's ops for each node of the ATen graph."""

import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import fx

from f8c._errors import UnsupportedError
from f8c._lowering.aten import aten, has_one_row, is_static, meta_of, op_of, same_rows
from f8c._lowering.values import Values, join, native_dtype, regroup, spread, take
from f8c._native import Builder, Value
from f8c._rules import WIDE_TYPES
from f8c._runtime.region import MASK_DTYPE


def _passes_gradient_at_bound(op: Any) -> bool:
    with torch.inference_mode(False), torch.enable_grad():
        x = torch.zeros((), device="cpu", requires_grad=True)
        # Calling the node itself starts none of autograd's threads, which would rule out a fork.
        return bool(op(x, 0.0).grad_fn(torch.ones_like(x)))


_PASSES_GRADIENT_AT_BOUND: dict[object, bool] = {
    op: _passes_gradient_at_bound(op)
    for op in (aten.clamp, aten.clamp_min, aten.clamp_max, aten.hardtanh)
}
"""Releases of PyTorch differ: `clamp` passes it in 2.11, and not in 2.16."""


def _round(number: float, dtype: torch.dtype) -> float:
    """To a type's digits, for a number in its range; anything else gives NaN."""
    limits = torch.finfo(dtype)
    if number != 0 and not limits.tiny <= abs(number) <= limits.max:
        return math.nan
    fraction, exponent = math.frexp(number)
    return math.ldexp(round(fraction * 2 / limits.eps) * limits.eps / 2, exponent)


class Expr:
    """A value of the dialect with Python's operators, so that a rule reads as its formula."""

    def __init__(self, builder: Builder, value: Value) -> None:
        self.builder, self.value = builder, value

    def _operand(self, other: "Expr | float") -> Value:
        return other.value if isinstance(other, Expr) else self.builder.constant(other, self.value)

    def apply(self, op: str, *others: "Expr | float") -> "Expr":
        operands = [self.value, *map(self._operand, others)]
        return Expr(self.builder, self.builder.elementwise(op, operands))

    def compare(self, predicate: str, other: "Expr | float") -> "Expr":
        return Expr(self.builder, self.builder.compare(predicate, self.value, self._operand(other)))

    def where(self, mask: "Expr", other: "Expr | float") -> "Expr":
        """As `Tensor.where`: itself where the mask is set, and `other` elsewhere."""
        operands = [mask.value, self.value, self._operand(other)]
        return Expr(self.builder, self.builder.elementwise("arith.select", operands))

    def __add__(self, other: "Expr | float") -> "Expr":
        return self.apply("arith.addf", other)

    def __sub__(self, other: "Expr | float") -> "Expr":
        return self.apply("arith.subf", other)

    def __mul__(self, other: "Expr | float") -> "Expr":
        return self.apply("arith.mulf", other)

    def __truediv__(self, other: "Expr | float") -> "Expr":
        return self.apply("arith.divf", other)

    def at_most(self, bound: float) -> "Expr":
        """NaN stays NaN, and the bound itself passes its gradient."""
        return self.where(self.compare("ule", bound), bound)


# The branch that a formula does not choose gets a bounded operand. Its gradient of zero would
# otherwise meet an infinite derivative.
def _softplus(x: Expr, beta: float = 1, threshold: float = 20) -> Expr:
    smooth = (x * beta).at_most(threshold).apply("math.exp").apply("math.log1p") / beta
    return x.where((x * beta).compare("ogt", threshold), smooth)


def _elu(x: Expr, alpha: float = 1, scale: float = 1, input_scale: float = 1) -> Expr:
    negative = (x.at_most(0) * input_scale).apply("math.expm1") * (alpha * scale)
    return (x * scale).where(x.compare("ogt", 0), negative)


def _hardsigmoid(x: Expr) -> Expr:
    inside = ((x + 3) / 6).where(x.compare("ugt", -3), 0)
    return inside.where(x.compare("ult", 3), 1)


def _lerp(start: Expr, end: Expr, weight: Expr) -> Expr:
    """As in PyTorch, it is exact at both ends."""
    is_small, span = weight.apply("math.absf").compare("olt", 0.5), end - start
    return (start + weight * span).where(is_small, end + span * (weight - 1))


_ACTIVATIONS: dict[object, Callable[..., Expr]] = {
    aten.celu: lambda x, alpha=1: _elu(x, alpha, 1, 1 / alpha),
    aten.elu: _elu,
    aten.hardsigmoid: _hardsigmoid,
    aten.hardswish: lambda x: x * _hardsigmoid(x),
    aten.leaky_relu: lambda x, negative_slope=0.01: x.where(
        x.compare("ogt", 0), x * negative_slope
    ),
    aten.mish: lambda x: x * _softplus(x).apply("math.tanh"),
    aten.softplus: _softplus,
}
"""Functions of one tensor and some numbers. Each is computed in f32, and rounds once."""


class Lowering(Values):
    """Each method that takes a node first, and then its operands, lowers one kind of op."""

    def lower(self, node: fx.Node) -> None:
        op = op_of(node)
        if refusal := node.meta.get("refusal"):
            raise UnsupportedError(refusal)
        if op in _ELEMENTWISE and not any(node.kwargs.values()):
            value: Any = self.compute(node, node.args, lambda x, *y: x.apply(_ELEMENTWISE[op], *y))
        elif op in _RULES:
            value = _RULES[op](self, node, *node.args, **node.kwargs)
        else:
            raise UnsupportedError(f"f8c has no op for {op}")
        self.values[node] = value

    def _is_whole(self, node: fx.Node, operand: Any) -> bool:
        """Whether the operand needs no broadcast."""
        if not isinstance(operand, fx.Node) or not isinstance(self.values[operand], Value):
            return False
        own, result = meta_of(operand), meta_of(node)
        if own.device != result.device:
            raise UnsupportedError("it uses tensors of two devices")
        if operand.target is spread:
            return False
        if is_static(node):
            return own.shape == result.shape
        if not (has_one_row(own) if is_static(operand) else same_rows(own, result)):
            raise UnsupportedError("it broadcasts a tensor along some of its leading dimensions")
        return not is_static(operand) and own.width == result.width

    def spread(self, node: fx.Node, operands: Sequence[Any], dtype: torch.dtype) -> list[Expr]:
        """In one type, and with the shape of the node."""
        wholes = [each for each in node.all_input_nodes if self._is_whole(node, each)]
        if not wholes:
            raise UnsupportedError(f"no operand of {node.target} has the shape of its result")

        def spread_one(operand: Any) -> Expr:
            if operand in wholes:
                return Expr(self.builder, self.tensor(operand, dtype))
            # The dialect broadcasts no masks, so one passes through numbers.
            carrier = MASK_DTYPE if dtype == torch.bool else dtype
            value, like = self.get(operand, carrier), self.tensor(wholes[0], carrier)
            widen = self.builder.broadcast if isinstance(value, Value) else self.builder.constant
            result = Expr(self.builder, widen(value, like))
            return result.compare("une", 0) if dtype == torch.bool else result

        return [spread_one(operand) for operand in operands]

    def in_f32(self, node: fx.Node, operands: Sequence[Any], work: Callable[..., Expr]) -> Value:
        result = work(*self.spread(node, operands, torch.float32))
        return self.builder.convert(result.value, native_dtype(meta_of(node).dtype))

    def compute(self, node: fx.Node, operands: Sequence[Any], work: Callable[..., Expr]) -> Value:
        """As in PyTorch, an operand that the node's type cannot hold takes part in f32."""
        dtype = meta_of(node).dtype
        native_dtype(dtype)

        def fits(operand: Any) -> bool:
            if isinstance(value := self.get(operand), Value):
                return meta_of(operand).dtype in (dtype, torch.bool)
            return bool(_round(value, dtype) == value)

        if not all(map(fits, operands)):
            return self.in_f32(node, operands, work)
        return work(*self.spread(node, operands, dtype)).value

    def add(self, node: fx.Node, a: Any, b: Any, alpha: Any = 1) -> Value:
        a, b = (b, a) if op_of(node) is aten.rsub else (a, b)
        combine = operator.add if op_of(node) is aten.add else operator.sub
        if alpha == 1:
            return self.compute(node, (a, b), combine)
        return self.in_f32(node, (a, b, alpha), lambda a, b, alpha: combine(a, b * alpha))

    def addcmul(self, node: fx.Node, base: Any, a: Any, b: Any, value: Any = 1) -> Value:
        combine = operator.mul if op_of(node) is aten.addcmul else operator.truediv
        return self.in_f32(node, (base, a, b, value), lambda x, a, b, k: x + combine(k * a, b))

    def activation(self, node: fx.Node, x: fx.Node, *numbers: Any, **named: Any) -> Value:
        settings = [self.number(each) for each in (*numbers, *named.values())]
        return self.in_f32(node, [x], lambda x: _ACTIVATIONS[op_of(node)](x, *settings))

    def power(self, node: fx.Node, base: Any, exponent: Any) -> Value:
        if exponent == 2:
            return self.compute(node, [base], lambda x: x * x)
        return self.compute(node, (base, exponent), lambda x, y: x.apply("math.powf", y))

    def compare(self, node: fx.Node, a: fx.Node, b: Any) -> Value:
        # A scalar is rounded to the type of the tensor that it is compared with.
        tensors = [meta_of(each) for each in node.all_input_nodes]
        dtypes = [each.dtype for each in tensors if each.shape] or [tensors[0].dtype]
        dtype = torch.promote_types(dtypes[0], dtypes[-1])
        left, right = self.spread(node, (a, b), torch.float32 if dtype == torch.bool else dtype)
        return left.compare(_PREDICATES[op_of(node)], right).value

    def logic(self, node: fx.Node, a: fx.Node, b: Any = True) -> Value:
        if meta_of(node).dtype != torch.bool:
            raise UnsupportedError(f"it computes in {meta_of(node).dtype}")
        left, right = self.spread(node, (a, b), torch.bool)
        return left.apply(_LOGIC[op_of(node)], right).value

    def where(self, node: fx.Node, mask: fx.Node, a: Any, b: Any) -> Value:
        chosen, other = self.spread(node, (a, b), meta_of(node).dtype)
        return chosen.where(self.spread(node, [mask], torch.bool)[0], other).value

    def fill(self, node: fx.Node, like: fx.Node, number: Any = None, **_: object) -> Value:
        number = float(op_of(node) is aten.ones_like) if number is None else number
        return self.spread(node, [number], meta_of(node).dtype)[0].value

    def clamp(self, node: fx.Node, x: fx.Node, low: Any = None, high: Any = None) -> Value:
        if op_of(node) is aten.hardtanh:
            low, high = -1.0 if low is None else low, 1.0 if high is None else high
        elif op_of(node) is aten.clamp_max:
            low, high = None, low
        value = Expr(self.builder, self.tensor(x, meta_of(node).dtype))
        predicates = ("uge", "ule") if _PASSES_GRADIENT_AT_BOUND[op_of(node)] else ("ugt", "ult")
        for bound, predicate in zip((low, high), predicates, strict=True):
            if bound is not None:
                limit = self.number(bound)
                value = value.where(value.compare(predicate, limit), limit)
        return value.value

    def copy(self, node: fx.Node, x: fx.Node, **_: object) -> Value:
        if meta_of(node).device != meta_of(x).device:
            raise UnsupportedError("it moves a tensor to another device")
        return self.tensor(x, meta_of(node).dtype)

    def detach(self, node: fx.Node, x: fx.Node) -> Value:
        if meta_of(x).dtype not in WIDE_TYPES:
            return self.tensor(x)
        return self.builder.elementwise("f8.stop_gradient", [self.tensor(x)])

    def gelu(self, node: fx.Node, x: fx.Node, approximate: str = "none") -> Value:
        return self.builder.gelu(self.tensor(x, meta_of(node).dtype), approximate == "tanh")

    def norm(self, node: fx.Node, x: fx.Node, sizes: list[int], *more: Any) -> Value | list[Value]:
        """`more` is the gain, a layer norm's shift, and eps."""
        if len(sizes) != 1 or not all(
            is_static(each) for each in more if isinstance(each, fx.Node)
        ):
            raise UnsupportedError("it has a norm over several dimensions")
        has_statistics = op_of(node) in (aten._fused_rms_norm, aten.native_layer_norm)
        dtype = (node.meta["val"][0] if has_statistics else meta_of(node)).dtype
        *affine, eps = more
        eps = torch.finfo(torch.float32).eps if eps is None else self.number(eps)
        build: Any = self.builder.rms_norm if len(affine) == 1 else self.builder.layer_norm
        result: Value = build(self.tensor(x, dtype), eps, *map(self.get, affine))
        return [result] if has_statistics else result

    def item(self, node: fx.Node, several: fx.Node, index: int) -> Value:
        values: list[Value] = self.values[several]
        if index >= len(values):
            raise UnsupportedError(f"it uses a further result of {several.target}")
        return values[index]


_MATH = "cos erf erfc exp exp2 expm1 log log10 log1p log2 rsqrt sin sqrt tanh"
_ELEMENTWISE: dict[object, str] = {
    aten.mul: "arith.mulf",
    aten.div: "arith.divf",
    aten.neg: "arith.negf",
    aten.maximum: "arith.maximumf",
    aten.minimum: "arith.minimumf",
    aten.abs: "math.absf",
    **{getattr(aten, name): f"f8.{name}" for name in ("relu", "sigmoid", "silu")},
    **{getattr(aten, name): f"math.{name}" for name in _MATH.split()},
}
_PREDICATES: dict[object, str] = {
    aten.eq: "oeq",
    aten.ne: "une",
    aten.ge: "oge",
    aten.gt: "ogt",
    aten.le: "ole",
    aten.lt: "olt",
}
_LOGIC: dict[object, str] = {
    getattr(aten, f"{family}_{name}"): f"arith.{op}"
    for family in ("logical", "bitwise")
    for name, op in (("and", "andi"), ("or", "ori"), ("xor", "xori"), ("not", "xori"))
}
_FILLS = (aten.zeros_like, aten.ones_like, aten.full_like)
_NORMS = (aten.rms_norm, aten._fused_rms_norm, aten.layer_norm, aten.native_layer_norm)
_RULES: dict[object, Callable[..., object]] = {
    **dict.fromkeys((aten.add, aten.sub, aten.rsub), Lowering.add),
    **dict.fromkeys((aten.addcmul, aten.addcdiv), Lowering.addcmul),
    **dict.fromkeys((aten.clone, aten._to_copy), Lowering.copy),
    **dict.fromkeys(_ACTIVATIONS, Lowering.activation),
    **dict.fromkeys(_FILLS, Lowering.fill),
    **dict.fromkeys(_LOGIC, Lowering.logic),
    **dict.fromkeys(_NORMS, Lowering.norm),
    **dict.fromkeys(_PASSES_GRADIENT_AT_BOUND, Lowering.clamp),
    **dict.fromkeys(_PREDICATES, Lowering.compare),
    aten.detach: Lowering.detach,
    aten.gelu: Lowering.gelu,
    aten.lerp: lambda self, node, *operands: self.in_f32(node, operands, _lerp),
    aten.masked_fill: lambda self, node, x, mask, value: self.where(node, mask, value, x),
    aten.pow: Lowering.power,
    aten.reciprocal: lambda self, node, x: self.compute(node, (1.0, x), operator.truediv),
    aten.scalar_tensor: lambda self, node, number, **_: self.get(number),
    aten.where: Lowering.where,
    operator.getitem: Lowering.item,
    join: Lowering.lower_join,
    regroup: Lowering.lower_regroup,
    spread: Lowering.lower_spread,
    take: Lowering.lower_take,
}
ROWWISE = {*_ELEMENTWISE, *_RULES, aten.native_dropout, aten.mean}
"""The ops that a region may take, alone or in an idiom, and that treat each row by itself."""

WITHOUT_GRADIENT = {aten.detach, *_FILLS, *_PREDICATES, *_LOGIC}
_STEEP = {
    *(aten.addcdiv, aten.div, aten.pow, aten.reciprocal, aten.rsqrt, aten.sqrt),
    *(aten.exp, aten.exp2, aten.expm1, aten.log, aten.log10, aten.log1p, aten.log2),
}


def is_steep(node: fx.Node) -> bool:
    """Whether its derivative is infinite for some finite operands."""
    if op_of(node) in (aten.div, aten.pow) and isinstance(number := node.args[1], int | float):
        return op_of(node) is aten.pow and number < 1
    return op_of(node) in _STEEP
