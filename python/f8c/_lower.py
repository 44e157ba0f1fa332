"""The dialect's ops for each node of a simplified trace."""

import math
import operator
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import fx

from f8c import _idioms
from f8c._errors import UnsupportedError
from f8c._idioms import aten, is_static, op_of, value_of
from f8c._native import Builder, DType, Value

_DTYPES = {getattr(torch, dtype.name): dtype for dtype in DType}
MASK_DTYPE = torch.bfloat16
_SIZE = object()
"""The value of a node that is a leading size, or follows from one."""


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


class Port(NamedTuple):
    """An argument or a result, as a matrix of tokens."""

    width: int
    dtype: torch.dtype
    has_gradient: bool


def native_dtype(dtype: torch.dtype) -> DType:
    if dtype not in _DTYPES:
        raise UnsupportedError(f"it computes in {dtype}")
    return _DTYPES[dtype]


class Lowering:
    """Each method that takes a node first, and then its operands, lowers one kind of op."""

    def __init__(self, name: str, recipe: str, taken_names: set[str]) -> None:
        self.builder, self.recipe = Builder(name), recipe
        self.values: dict[fx.Node, Any] = {}
        self.conversions: dict[tuple[fx.Node, torch.dtype], Value] = {}
        self.names = taken_names
        self.arguments: list[Port] = []
        self.keep_rates: list[float] = []
        self.linears = 0

    def unique(self, name: str) -> str:
        while name in self.names:
            name += "_"
        self.names.add(name)
        return name

    def argument(self, name: str, port: Port) -> Value:
        self.arguments.append(port)
        shape, frozen = (-1, port.width), not port.has_gradient
        return self.builder.argument(self.unique(name), native_dtype(port.dtype), shape, frozen)

    def get(self, operand: Any, dtype: torch.dtype | None = None) -> Any:
        """The value of a node, in that type if one is given; or else a constant."""
        value = self.values[operand] if isinstance(operand, fx.Node) else operand
        if value is _SIZE:
            raise UnsupportedError("it computes with the sizes of its input")
        if isinstance(value, Value) and dtype is not None and dtype != torch.bool:
            if (operand, dtype) not in self.conversions:
                self.conversions[operand, dtype] = self.builder.convert(value, native_dtype(dtype))
            return self.conversions[operand, dtype]
        return value

    def tensor(self, operand: Any, dtype: torch.dtype | None = None) -> Value:
        if not isinstance(value := self.get(operand, dtype), Value):
            raise UnsupportedError("it computes with a constant tensor")
        return value

    def spread(self, node: fx.Node, operands: Sequence[Any], dtype: torch.dtype) -> list[Value]:
        """In one type, and with the shape of the node."""
        result = value_of(node)

        def is_whole(operand: Any) -> bool:
            if not isinstance(operand, fx.Node) or not isinstance(self.values[operand], Value):
                return False
            own = value_of(operand)
            if is_static(node):
                return own.shape == result.shape
            return not is_static(operand) and own.shape[-1] == result.shape[-1]

        whole = next(filter(is_whole, node.all_input_nodes), None)
        if whole is None:
            raise UnsupportedError(f"no operand of {node.target} has the shape of its result")
        like = self.tensor(whole, dtype)

        def spread_one(operand: Any) -> Value:
            if not isinstance(value := self.get(operand, dtype), Value):
                return self.builder.constant(value, like)
            return value if is_whole(operand) else self.builder.broadcast(value, like)

        return [spread_one(operand) for operand in operands]

    def compute(self, node: fx.Node, operands: Sequence[Any], work: Callable[..., Value]) -> Value:
        """As in PyTorch, a number that the node's type cannot hold takes part in f32."""
        dtype = value_of(node).dtype
        native_dtype(dtype)
        numbers = [each for each in map(self.get, operands) if not isinstance(each, Value)]
        holds_all = all(_round(number, dtype) == number for number in numbers)
        result = work(*self.spread(node, operands, dtype if holds_all else torch.float32))
        return self.builder.convert(result, native_dtype(dtype))

    def op(self, name: str) -> Callable[..., Value]:
        return lambda *operands: self.builder.elementwise(name, operands)

    def add(self, node: fx.Node, a: Any, b: Any, alpha: float = 1) -> Value:
        if op_of(node) is aten.rsub:
            a, b = b, a
        join = self.op("arith.addf" if op_of(node) is aten.add else "arith.subf")
        if alpha == 1:
            return self.compute(node, (a, b), join)
        wide = self.spread(node, (a, b, alpha), torch.float32)
        result = join(wide[0], self.op("arith.mulf")(*wide[1:]))
        return self.builder.convert(result, native_dtype(value_of(node).dtype))

    def power(self, node: fx.Node, base: Any, exponent: Any) -> Value:
        times = self.op("arith.mulf")
        if exponent == 2:
            return self.compute(node, [base], lambda x: times(x, x))
        return self.compute(node, (base, exponent), self.op("math.powf"))

    def compare(self, node: fx.Node, a: Any, b: Any) -> Value:
        dtype = torch.result_type(*(value_of(x) if isinstance(x, fx.Node) else x for x in (a, b)))
        return self.builder.compare(_PREDICATES[op_of(node)], *self.spread(node, (a, b), dtype))

    def where(self, node: fx.Node, mask: fx.Node, a: Any, b: Any) -> Value:
        choices = self.spread(node, (a, b), value_of(node).dtype)
        return self.op("arith.select")(self.tensor(mask), *choices)

    def leaky_relu(self, node: fx.Node, x: fx.Node, negative_slope: float = 0.01) -> Value:
        def work(x: Value, zero: Value, slope: Value) -> Value:
            is_positive = self.builder.compare("ogt", x, zero)
            return self.op("arith.select")(is_positive, x, self.op("arith.mulf")(x, slope))

        return self.compute(node, (x, 0.0, negative_slope), work)

    def clamp(self, node: fx.Node, x: fx.Node, low: Any = None, high: Any = None) -> Value:
        if op_of(node) is aten.hardtanh:
            low, high = -1.0 if low is None else low, 1.0 if high is None else high
        elif op_of(node) is aten.clamp_max:
            low, high = None, low
        value = self.tensor(x, value_of(node).dtype)
        predicates = ("olt", "ogt") if _PASSES_GRADIENT_AT_BOUND[op_of(node)] else ("ole", "oge")
        for bound, predicate in zip((low, high), predicates, strict=True):
            if isinstance(bound, fx.Node):
                raise UnsupportedError("it clamps to a tensor")
            if bound is not None:
                limit = self.builder.constant(bound, value)
                is_past = self.builder.compare(predicate, value, limit)
                value = self.op("arith.select")(is_past, limit, value)
        return value

    def convert(self, node: fx.Node, x: fx.Node, **_: object) -> Value:
        if value_of(node).device != value_of(x).device:
            raise UnsupportedError("it moves a tensor to another device")
        native_dtype(value_of(node).dtype)
        return self.tensor(x, value_of(node).dtype)

    def gelu(self, node: fx.Node, x: fx.Node, approximate: str = "none") -> Value:
        return self.builder.gelu(self.tensor(x, value_of(node).dtype), approximate == "tanh")

    def linear(
        self, node: fx.Node, x: fx.Node, weight: fx.Node, bias: fx.Node | None, transposed: bool
    ) -> Value:
        self.linears += 1
        operands = self.tensor(x, value_of(node).dtype), self.tensor(weight), self.get(bias)
        return self.builder.linear(*operands, self.recipe, transposed)

    def rms_norm(
        self, node: fx.Node, x: fx.Node, sizes: list[int], gain: Any, eps: float | None
    ) -> Value | list[Value]:
        if len(sizes) != 1:
            raise UnsupportedError("it has a norm over several dimensions")
        is_fused = op_of(node) is not aten.rms_norm
        dtype = (node.meta["val"][0] if is_fused else value_of(node)).dtype
        eps = torch.finfo(torch.float32).eps if eps is None else eps
        result = self.builder.rms_norm(self.tensor(x, dtype), eps, self.get(gain))
        return [result] if is_fused else result

    def layer_norm(
        self, node: fx.Node, x: fx.Node, sizes: list[int], gain: Any, shift: Any, eps: float
    ) -> list[Value]:
        if len(sizes) != 1:
            raise UnsupportedError("it has a norm over several dimensions")
        return [self.builder.layer_norm(self.tensor(x), eps, self.get(gain), self.get(shift))]

    def dropout(self, node: fx.Node, x: fx.Node, rate: float, train: bool | None) -> list[Value]:
        """PyTorch draws the mask, so its seeds and its checkpoints work as they always do."""
        if train is False:
            return [self.tensor(x)]
        if is_static(x):
            raise UnsupportedError("it has dropout on a parameter")
        self.keep_rates.append(1 - rate)
        mask = self.argument("dropout_mask", Port(value_of(x).shape[-1], MASK_DTYPE, False))
        times, wide = self.op("arith.mulf"), self.tensor(x, torch.float32)
        scale = self.builder.constant(1 / (1 - rate) if rate < 1 else 0, wide)
        result = times(wide, times(self.builder.convert(mask, DType.float32), scale))
        return [self.builder.convert(result, native_dtype(value_of(x).dtype))]

    def split(self, node: fx.Node, x: fx.Node, _: object, dim: int = 0) -> list[Value]:
        if (dim + 1) % node.meta["val"][0].dim() != 0:
            raise UnsupportedError("it splits a dimension other than the last")
        return self.builder.split(self.tensor(x), [part.shape[-1] for part in node.meta["val"]])

    def slice(
        self,
        node: fx.Node,
        x: fx.Node,
        dim: int = 0,
        start: int | None = None,
        end: int | None = None,
        step: int = 1,
    ) -> Value:
        if not start and (end is None or end == 2**63 - 1) and step == 1:
            return self.tensor(x)
        if (dim + 1) % value_of(node).dim() != 0 or step != 1:
            raise UnsupportedError("it takes a slice that is not a run of the last dimension")
        width = value_of(x).shape[-1]
        first, past, _ = slice(start, end).indices(width)
        if past <= first:
            raise UnsupportedError("it takes an empty slice")
        widths = [each for each in (first, past - first, width - past) if each > 0]
        return self.builder.split(self.tensor(x), widths)[1 if first > 0 else 0]

    def item(self, node: fx.Node, several: fx.Node, index: int) -> Value:
        values: list[Value] = self.values[several]
        if index >= len(values):
            raise UnsupportedError(f"it uses a further result of {several.target}")
        return values[index]

    def lower(self, node: fx.Node) -> object:
        op = op_of(node)
        if isinstance(node.meta.get("val"), torch.SymInt | torch.SymFloat):
            return _SIZE
        if op in _ELEMENTWISE and not any(node.kwargs.values()):
            return self.compute(node, node.args, self.op(_ELEMENTWISE[op]))
        if op in _RULES:
            return _RULES[op](self, node, *node.args, **node.kwargs)
        if op in (aten.view, aten._unsafe_view):
            raise UnsupportedError("it reshapes a last dimension, as attention does into heads")
        if node.op == "get_attr":
            raise UnsupportedError("it uses a tensor that is no parameter or buffer")
        raise UnsupportedError(f"f8c has no op for {op}")


def _round(number: float, dtype: torch.dtype) -> float:
    """To a type's digits, for a number in its range; anything else gives NaN."""
    limits = torch.finfo(dtype)
    if number != 0 and not limits.tiny <= abs(number) <= limits.max:
        return math.nan
    fraction, exponent = math.frexp(number)
    return math.ldexp(round(fraction * 2 / limits.eps) * limits.eps / 2, exponent)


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
_RULES: dict[object, Callable[..., object]] = {
    **dict.fromkeys((aten.add, aten.sub, aten.rsub), Lowering.add),
    **dict.fromkeys(_PASSES_GRADIENT_AT_BOUND, Lowering.clamp),
    **dict.fromkeys((aten.rms_norm, aten._fused_rms_norm), Lowering.rms_norm),
    **dict.fromkeys((aten.split, aten.split_with_sizes), Lowering.split),
    **dict.fromkeys(_PREDICATES, Lowering.compare),
    _idioms.linear: Lowering.linear,
    aten._to_copy: Lowering.convert,
    aten.gelu: Lowering.gelu,
    aten.leaky_relu: Lowering.leaky_relu,
    aten.native_dropout: Lowering.dropout,
    aten.native_layer_norm: Lowering.layer_norm,
    aten.pow: Lowering.power,
    aten.reciprocal: lambda self, node, x: self.compute(node, (1.0, x), self.op("arith.divf")),
    aten.scalar_tensor: lambda self, node, number, **_: float(number),
    aten.slice: Lowering.slice,
    aten.where: Lowering.where,
    operator.getitem: Lowering.item,
}
