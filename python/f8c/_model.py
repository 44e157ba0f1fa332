"""From a module and a signature to a model in the dialect."""

import inspect
import math
from typing import Any, NamedTuple

from torch import Tensor, fx, nn

from f8c._errors import UnsupportedError
from f8c._idioms import aten, is_static, op_of, same_sizes, simplify, value_of
from f8c._lower import Lowering, Port, native_dtype
from f8c._native import Error
from f8c._reads import Read
from f8c._signature import Signature, named_tensors, tensor_arguments
from f8c._trace import Trace, trace

_STEEP = {
    *(aten.div, aten.pow, aten.reciprocal, aten.rsqrt, aten.sqrt),
    *(aten.exp, aten.exp2, aten.expm1, aten.log, aten.log10, aten.log1p, aten.log2),
}


class Model(NamedTuple):
    text: str
    arguments: tuple[Port, ...]
    """Those that the caller gave, and then a mask for each dropout."""
    argument_sources: tuple[int, ...]
    """Positions among the tensors of `describe_call`."""
    keep_rates: tuple[float, ...]
    parameter_sources: tuple[int, ...]
    trained: tuple[bool, ...]
    """Whether each parameter has a gradient."""
    results: tuple[Port, ...]
    reaches: tuple[tuple[bool, ...], ...]
    """For each result, whether its gradient reaches each argument and then each parameter."""
    returns_tuple: bool
    linears: int
    needs_every_result: bool
    """Whether an unused result could spoil gradients, as its zeros meet an infinite derivative."""


def _outputs(graph: fx.Graph) -> list[fx.Node]:
    output: Any = graph.output_node()
    return list(output.args[0])


def _is_by_token(node: fx.Node, first_argument: Tensor) -> bool:
    """Whether its value is static, or has a row for each token."""
    if not isinstance(value := node.meta["val"], Tensor) or is_static(node):
        return True
    rows, tokens = (math.prod(each.shape[:-1]) for each in (value, first_argument))
    return same_sizes([rows], [tokens]) and value.dim() > 0 and isinstance(value.shape[-1], int)


def _is_steep(node: fx.Node) -> bool:
    """Whether its derivative is infinite for some finite operands."""
    if op_of(node) in (aten.div, aten.pow) and isinstance(number := node.args[1], int | float):
        return op_of(node) is aten.pow and number < 1
    return op_of(node) in _STEEP


def _write(module: nn.Module, signature: Signature, recipe: str, traced: Trace) -> Model:
    graph, returns, sources, _ = traced
    inputs = [node for node in graph.nodes if node.op == "placeholder"]
    first, results = value_of(inputs[0]), list(map(value_of, _outputs(graph)))
    simplify(graph, inputs[: len(tensor_arguments(signature))])

    cls, tensors = type(module), named_tensors(signature)
    paths = {each.path + name for each in signature.modules for name, _ in each.tensors}
    lowering = Lowering(cls.__name__, recipe, paths)
    names = list(inspect.signature(cls.forward).parameters)[1:]
    arguments, parameters = [], []
    for index, (node, (key, kind)) in enumerate(zip(inputs, tensors, strict=True)):
        if node.users and is_static(node):
            parameters.append(index)
            lowering.values[node] = lowering.builder.parameter(
                str(key), native_dtype(kind.dtype), kind.shape, not kind.requires_grad
            )
        elif node.users:
            arguments.append(index)
            name = key if isinstance(key, str) else names[min(key, len(names) - 1)]
            port = Port(kind.shape[-1], kind.dtype, kind.requires_grad)
            lowering.values[node] = lowering.argument(name, port)

    for node in graph.nodes:
        if node.op not in ("placeholder", "output"):
            lowering.values[node] = lowering.lower(node)
            if not _is_by_token(node, first):
                raise UnsupportedError("it mixes tokens")

    if returns is object:
        raise UnsupportedError("it returns something other than a tensor or a tuple of them")
    for node, result in zip(_outputs(graph), results, strict=True):
        if is_static(node) or not same_sizes(result.shape[:-1], first.shape[:-1]):
            raise UnsupportedError("a result lacks the leading sizes of its input")
        native_dtype(result.dtype)
        lowering.builder.result(lowering.unique("y"), lowering.tensor(node))
    masks = [None] * len(lowering.keep_rates)
    return Model(
        lowering.builder.text(),
        tuple(lowering.arguments),
        tuple(arguments),
        tuple(lowering.keep_rates),
        tuple(parameters),
        tuple(tensors[index][1].requires_grad for index in parameters),
        tuple(
            Port(result.shape[-1], result.dtype, bool(each) and signature.is_grad_enabled)
            for result, each in zip(results, sources, strict=True)
        ),
        tuple(tuple(i in each for i in (*arguments, *masks, *parameters)) for each in sources),
        returns is tuple,
        lowering.linears,
        sum(map(bool, sources)) > 1 and any(map(_is_steep, graph.nodes)),
    )


def write_model(
    module: nn.Module, signature: Signature, recipe: str, reads: list[Read] | None = None
) -> Model:
    """What a call with this signature does. Raises UnsupportedError if the dialect cannot say.

    It adds to `reads` whatever else the model depends on.
    """
    try:
        traced = trace(module, signature)
        if reads is not None:
            reads += traced.reads
        return _write(module, signature, recipe, traced)
    except UnsupportedError:
        raise
    except Error as error:
        raise UnsupportedError(f"the dialect refuses it: {error}") from error
