"""Writes a part of the ATen graph as a function of the dialect."""

import functools
import itertools
import math
from collections.abc import Callable, Collection, Sequence
from typing import Any, NamedTuple

import torch
from torch import fx

from f8c._errors import UnsupportedError
from f8c._lowering.aten import (
    Sorting,
    TensorMeta,
    aten,
    choices_of,
    has_one_row,
    is_ends,
    is_groups,
    is_static,
    is_table,
    meta_of,
    op_of,
)
from f8c._lowering.layout import layout_of, token_shape
from f8c._lowering.lower import WITHOUT_GRADIENT, Expr, Lowering, is_steep
from f8c._lowering.values import native_dtype
from f8c._native import Builder, DType, Value
from f8c._options import LayerOptions, Stored, decode_options, dtype_name
from f8c._routing import COMBINE, ROUTING_OPS
from f8c._rules import WIDE_TYPES
from f8c._runtime.region import (
    FUNCTION_NAME,
    MASK_DTYPE,
    CastWeight,
    Dropout,
    Port,
    Product,
    Region,
)


class Layer(NamedTuple):
    """What a linear node of the ATen graph has besides its input, weight and bias."""

    options: str
    is_sharded: bool
    scope: str
    """The path of the module that owns the weight, with a dot at its end."""


def linear(
    x: fx.Node,
    weight: fx.Node,
    bias: fx.Node | None,
    layer: Layer,
    scale: fx.Node | None,
    groups: fx.Node | None,
) -> None:
    """The target of a linear node. A weight with a `scale` is stored in float8."""


def _port(meta: TensorMeta, shape: tuple[Any, ...], has_gradient: bool) -> Port:
    dtype = MASK_DTYPE if meta.dtype == torch.bool else meta.dtype
    native_dtype(dtype)
    if not all(isinstance(size, int) and size > 0 for size in shape):
        raise UnsupportedError("it has a tensor whose width is zero, or changes from call to call")
    if meta.device.type not in ("cpu", "cuda") or (
        meta.device.type == "cuda" and torch.version.hip
    ):
        raise UnsupportedError(
            f"f8c runs on CPUs and NVIDIA GPUs, but got a tensor on {meta.device}"
        )
    return Port(shape, dtype_name(dtype), has_gradient)


def _rows_per_token(node: fx.Node) -> int:
    return max(choices_of(node), 1) * layout_of(node).heads


def _flat_shape(node: fx.Node) -> tuple[int]:
    """Of one token of an argument or a result, whose heads lie side by side."""
    return (layout_of(node).heads * meta_of(node).width,)


def _row_port(node: fx.Node, meta: TensorMeta, has_gradient: bool) -> Port:
    """Of an argument or a result that has the rows of `node`."""
    choices, port = choices_of(node), _port(meta, (meta.width,), has_gradient)
    return port._replace(shape=(_rows_per_token(node) * meta.width,), choices=choices)


def role_of(node: fx.Node) -> str:
    """A name for an input that the model has not named."""
    if is_groups(node):
        return "ends" if is_ends(node) else "choices"
    return "constant" if is_static(node) else "table" if is_table(node) else "x"


class _Written(NamedTuple):
    """A product of the function."""

    layer: Layer
    options: LayerOptions
    cast: tuple[object, ...]
    """Equal among the products that share the cast of their input."""
    experts: int


class Writer(Lowering):
    """Declare the arguments, lower the nodes in order, and then call `finish`.

    A static input is declared when it is first used.
    """

    def __init__(
        self,
        name_of: Callable[[fx.Node], str],
        is_grad_enabled: bool,
        tables: Collection[fx.Node] = (),
    ) -> None:
        """`tables` are the arguments that repeat along the outer tokens, all with one period."""
        super().__init__(Builder(FUNCTION_NAME), tables)
        self._name_of, self._is_grad_enabled = name_of, is_grad_enabled
        self._names: set[str] = set()
        self._arguments: list[Port] = []
        self._dropouts: list[Dropout] = []
        self._parameters: dict[tuple[fx.Node, str], tuple[Value, Port]] = {}
        self._sources: dict[fx.Node, frozenset[Value]] = {}
        """For each node, the arguments and parameters that its gradient reaches."""
        self._argument_values: list[Value] = []
        self._products: list[_Written] = []
        self._routings: dict[tuple[fx.Node, int], tuple[Value, Value]] = {}
        self._cast_weights: dict[Value, CastWeight] = {}
        self._flops = [0, 0]
        self._is_steep = False
        self._static_inputs: set[fx.Node] = set()

    @property
    def parameters(self) -> list[tuple[fx.Node, Port]]:
        return [(node, port) for (node, _), (_, port) in self._parameters.items()]

    @property
    def scopes(self) -> list[str]:
        return list(dict.fromkeys(layer.scope for layer, *_ in self._products))

    def _unique(self, name: str) -> str:
        while name in self._names:
            name += "_"
        self._names.add(name)
        return name

    def _argument(self, name: str, port: Port) -> Value:
        dtype, frozen = (
            DType[port.dtype_name],
            port.dtype.is_floating_point and not port.has_gradient,
        )
        shape = port.declared_shape
        if self.tables and not port.is_fixed:
            shape = (1 if port.is_table else -1, *shape)
        value = self.builder.argument(self._unique(name), dtype, shape, frozen)
        self._arguments.append(port)
        self._argument_values.append(value)
        return value

    def _parameter(self, node: fx.Node, name: str, port: Port | None = None) -> Value:
        """A tensor that two layers share is a parameter of each, with histories in each."""
        if (node, name) not in self._parameters:
            meta = meta_of(node)
            is_vector = len(meta.shape) > 2 and has_one_row(meta)
            port = port or self._parameter_port(node, meta.shape[-1:] if is_vector else meta.shape)
            dtype, frozen = DType[port.dtype_name], not port.has_gradient
            value = self.builder.parameter(self._unique(name), dtype, port.shape, frozen)
            self._parameters[node, name] = value, port
        return self._parameters[node, name][0]

    def _parameter_port(self, node: fx.Node, shape: tuple[Any, ...]) -> Port:
        return _port(meta_of(node), shape, meta_of(node).requires_grad and self._is_grad_enabled)

    def _bind(self, node: fx.Node, value: Value) -> None:
        meta = meta_of(node)
        is_mask = meta.dtype == torch.bool
        self.values[node] = self.converted(value, torch.bool) if is_mask else value
        self._sources[node] = frozenset([value] * (meta.requires_grad and self._is_grad_enabled))

    def declare(self, node: fx.Node) -> None:
        """Makes the node an input of the function."""
        meta = meta_of(node)
        if is_static(node):
            self._static_inputs.add(node)
        elif is_groups(node):
            port = Port((meta.width,), dtype_name(meta.dtype), False, is_fixed=is_ends(node))
            self._bind(node, self._argument(self._name_of(node), port))
        else:
            port = _row_port(node, meta, meta.requires_grad and self._is_grad_enabled)
            port = port._replace(is_table=node in self.tables)
            self._bind(node, self._argument(self._name_of(node), port))
            self.with_shape(self.values[node], _flat_shape(node))

    def declare_float8(self, node: fx.Node, codes: DType, wide: torch.dtype) -> None:
        """Makes it an argument that arrives in float8, with a parameter for its one scale."""
        meta, name = meta_of(node), self._name_of(node)
        own = _port(meta, (meta.width,), meta.requires_grad and self._is_grad_enabled)
        value = self._argument(
            name, own._replace(dtype_name=codes.name, wide_name=dtype_name(wide))
        )
        scale = self._parameter(node, f"{name}_scale", Port((), "float32", False))
        self.values[node] = self.builder.dequantize(value, scale, native_dtype(wide), False)
        self._sources[node] = frozenset([value] * own.has_gradient)

    def _use(self, node: fx.Node) -> None:
        if node not in self.values and node in self._static_inputs:
            self._bind(node, self._parameter(node, self._name_of(node)))

    def lower(self, node: fx.Node) -> None:
        if node.target is linear:
            return self._linear(node, *node.args)  # type: ignore[arg-type]
        for each in node.all_input_nodes:
            self._use(each)
        if node.target in ROUTING_OPS:
            self.values[node] = self._move(node, *node.args)  # type: ignore[arg-type]
        elif op_of(node) is aten.native_dropout:
            self.values[node] = [self._dropout(*node.args)]  # type: ignore[arg-type]
        else:
            super().lower(node)
        is_mask = isinstance(meta := meta_of(node), TensorMeta) and meta.dtype == torch.bool
        operands = [] if is_mask or op_of(node) in WITHOUT_GRADIENT else node.all_input_nodes
        self._sources[node] = frozenset().union(*(self._sources[each] for each in operands))
        self._is_steep |= is_steep(node)

    def _routing(self, choices: fx.Node, experts: int) -> tuple[Value, Value]:
        """The ends of the groups, and the order of the rows."""
        if (choices, experts) not in self._routings:
            self._routings[choices, experts] = self.builder.route(self.tensor(choices), experts)
        return self._routings[choices, experts]

    def _move(self, node: fx.Node, x: fx.Node, choices: fx.Node, experts: int) -> Value:
        move = self.builder.combine if node.target is COMBINE else self.builder.dispatch
        return move(self.tensor(x), self._routing(choices, experts)[1])

    def _dropout(self, x: fx.Node, rate: Any, train: bool | None) -> Value:
        """PyTorch draws the mask, so its seeds and its checkpoints work as they always do."""
        meta, rate = meta_of(x), self.number(rate)
        if layout_of(x).order:
            raise UnsupportedError("it has dropout on a transposed tensor")
        if is_static(x) or train is False or rate == 1:
            raise UnsupportedError("it has dropout on a parameter, or one that draws no mask")
        self._dropouts.append(Dropout(rate, dtype_name(meta.dtype)))
        port = _row_port(x, meta._replace(dtype=MASK_DTYPE), False)
        mask = self.builder.convert(self._argument("dropout_mask", port), DType.float32)
        if token_shape(x) != _flat_shape(x):
            mask = self.reshaped(mask, self.leading(x), token_shape(x))
        wide = Expr(self.builder, self.tensor(x, torch.float32))
        result = wide * (Expr(self.builder, mask) * (1 / (1 - rate)))
        return self.builder.convert(result.value, native_dtype(meta.dtype))

    def _weight(self, node: fx.Node, name: str, rank: int) -> tuple[Value, frozenset[Value]]:
        """Returns the value, and what its gradient reaches. A stack is flattened to `rank`."""
        if node not in self._static_inputs:
            return self.tensor(node), self._sources[node]
        shape, kept = meta_of(node).shape, len(meta_of(node).shape) - rank + 1
        port = self._parameter_port(node, (math.prod(shape[:kept]), *shape[kept:]))
        value = self._parameter(node, name, port)
        return value, frozenset([value] * port.has_gradient)

    def _stored_weight(self, codes: fx.Node, scale: fx.Node, name: str, stored: Stored) -> Value:
        port = _port(meta_of(codes)._replace(dtype=stored.wide_dtype), meta_of(codes).shape, False)
        matrix = self._parameter(codes, name, port._replace(dtype_name=stored.codes_name))
        scales = self._parameter(scale, f"{name}_scale")
        dtype = native_dtype(stored.wide_dtype)
        return self.builder.dequantize(matrix, scales, dtype, stored.has_powers_of_two)

    def _note_product(
        self, layer: Layer, x: Value, groups: fx.Node | None = None, experts: int = 0
    ) -> None:
        options = decode_options(layer.options)
        self._products.append(_Written(layer, options, (x, options.recipe, groups), experts))

    def _note_casts(self, matrix: Value, layer: Layer, options: LayerOptions) -> None:
        """Has the call take the weight's casts from its layer, if that keeps or gathers them."""
        values = [value for value, _ in self._parameters.values()]
        if matrix in values and (
            options.keeps_casts or options.gathers_float8 and layer.is_sharded
        ):
            settings = options.recipe, options.is_transposed, options.keeps_casts
            scope = self.scopes.index(layer.scope)
            self._cast_weights[matrix] = CastWeight(values.index(matrix), scope, *settings)

    def _linear(
        self,
        node: fx.Node,
        x: fx.Node,
        weight: fx.Node,
        bias: fx.Node | None,
        layer: Layer,
        scale: fx.Node | None,
        groups: fx.Node | None,
    ) -> None:
        options, shape = decode_options(layer.options), meta_of(weight).shape
        rank, experts = (3, shape[0]) if groups else (2, 0)
        if options.why_wide or len(shape) not in (rank, rank + options.is_stacked):
            raise UnsupportedError(options.why_wide or "its weight is not a matrix")
        given, name = self.tensor(x, meta_of(node).dtype), layer.scope + options.weight
        shift, of_weight, of_bias = None, frozenset[Value](), frozenset[Value]()
        if options.stored and scale is not None:
            matrix = self._stored_weight(weight, scale, name, options.stored)
        else:
            matrix, of_weight = self._weight(weight, name, rank)
        if bias is not None:
            own = layer.scope + "bias" if options.weight == "weight" else self._name_of(bias)
            shift, of_bias = self._weight(bias, own, rank - 1)
        settings = shift, options.recipe, options.is_transposed
        if groups is None:
            result = self.builder.linear(given, matrix, *settings)
        else:
            ends = self.tensor(groups) if is_ends(groups) else self._routing(groups, experts)[0]
            result = self.builder.grouped_linear(given, matrix, ends, *settings)
        self.values[node], self._sources[node] = result, self._sources[x] | of_weight | of_bias
        self._note_product(layer, given, groups, experts)
        self._note_casts(matrix, layer, options)
        flops = 2 * meta_of(x).width * meta_of(node).width * _rows_per_token(node)
        self._flops[0] += flops
        self._flops[1] += flops * (bool(self._sources[x]) + bool(of_weight))

    def _result(self, node: fx.Node, dtype: torch.dtype) -> tuple[Value, Port]:
        port = _row_port(node, meta_of(node)._replace(dtype=dtype), bool(self._sources[node]))
        return self.shaped(node, _flat_shape(node), port.dtype), port

    def finish(self, results: Sequence[tuple[fx.Node, torch.dtype]]) -> Region:
        """Each result is converted to the type beside it."""
        ports, names = [], []
        for value, port in itertools.starmap(self._result, results):
            ports.append(port)
            names.append(self._unique("y"))
            self.builder.result(names[-1], value, not port.has_gradient)
        inputs = [*self._argument_values, *(value for value, _ in self._parameters.values())]
        casts, settings = [e.cast for e in self._products], [e.options for e in self._products]
        return Region(
            text=self.builder.text(),
            arguments=tuple(self._arguments),
            dropouts=tuple(self._dropouts),
            parameters=tuple(port for _, port in self._parameters.values()),
            results=tuple(ports),
            result_names=tuple(names),
            reaches=tuple(tuple(i in self._sources[each] for i in inputs) for each, _ in results),
            is_steep=self._is_steep,
            scopes=tuple(self.scopes),
            products=tuple(
                Product(self.scopes.index(layer.scope), options.weight, casts.index(cast), experts)
                for layer, options, cast, experts in self._products
            ),
            flops_per_token=(self._flops[0], self._flops[1]),
            checkpoint=next((each.checkpoint for each in settings), "none"),
            is_sharded=any(layer.is_sharded for layer, *_ in self._products),
            cast_weights=tuple(sorted(self._cast_weights.values())),
            fuses_accumulation=any(each.fuses_accumulation for each in settings),
            has_budget=any(each.has_budget for each in settings),
        )


def before_conversion(weight: Any) -> Any:
    """Float8 comes straight from an f32 parameter, and so does its gradient."""
    is_conversion = op_of(weight) is aten._to_copy and meta_of(weight.args[0]).dtype in WIDE_TYPES
    is_in_place = is_conversion and meta_of(weight.args[0]).device == meta_of(weight).device
    return weight.args[0] if is_in_place else weight


@functools.cache
def write_layer(
    x: TensorMeta,
    weight: TensorMeta,
    bias: TensorMeta | None,
    scale: TensorMeta | None,
    dtype: torch.dtype,
    layer: Layer,
    is_grad_enabled: bool,
    groups: TensorMeta | None = None,
) -> Region:
    """The region of a linear layer by itself, which gives a result of `dtype`."""
    graph = fx.Graph()
    writer = Writer(lambda node: node.meta["name"] or role_of(node), is_grad_enabled)
    sorting = Sorting(*groups.shape) if groups and len(groups.shape) == 2 else None

    def declare(name: str, meta: TensorMeta | None, static: bool, **more: Any) -> fx.Node | None:
        if meta is None:
            return None
        node = graph.placeholder("input")
        node.meta.update(val=meta, is_static=static, name=name, **more)
        writer.declare(node)
        return node

    rows = declare("input", x, False, sorting=sorting)
    operands = rows, declare("weight", weight, True), declare("bias", bias, True)
    optional = declare("scale", scale, True), declare("", groups, False, is_groups=True)
    node = graph.call_function(linear, (*operands, layer, *optional))
    is_transposed = decode_options(layer.options).is_transposed
    width = weight.shape[-1] if is_transposed else math.prod(weight.shape[bool(groups) : -1])
    node.meta.update(val=x._replace(shape=(width,), dtype=dtype), is_static=False, sorting=sorting)
    writer.lower(node)
    return writer.finish([(node, dtype)])
