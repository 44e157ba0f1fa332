"""Traces a module into ATen ops, on fake tensors whose leading sizes are symbols."""

import contextlib
import copy
import logging
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import torch
from torch import Tensor, fx, nn
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.autograd.function import BackwardCFunction
from torch.fx.experimental.proxy_tensor import make_fx
from torch.fx.experimental.symbolic_shapes import DimDynamic, ShapeEnv, StatelessSymbolicContext
from torch.overrides import TorchFunctionMode

from f8c._errors import TraceError, UnsupportedError
from f8c._reads import Read, watch_reads
from f8c._signature import (
    MODULE_INTERNALS,
    Opaque,
    Signature,
    TensorKind,
    named_tensors,
    tensor_arguments,
)

_CHANGE_GRADIENTS = {
    *("detach", "detach_", "data", "register_hook", "retain_grad", "requires_grad_"),
    *("tensor", "new_tensor", "asarray", "__deepcopy__"),  # Their copies are detached.
}


class Trace(NamedTuple):
    graph: fx.Graph
    """It changes no tensor. Its inputs are those of `named_tensors`, and it returns a list."""
    returns: type
    """Tensor, tuple if it is one of tensors, or else object."""
    sources: list[set[int]]
    """For each result, the positions of the inputs that its gradient reaches."""
    reads: list[Read]


class _GradientWatch(TorchFunctionMode):
    """Refuses what changes the gradient and leaves no mark in a trace."""

    def __torch_function__(
        self, func: Any, types: object, args: Any = (), kwargs: Any = None
    ) -> object:
        if not torch.is_grad_enabled():
            raise UnsupportedError("it uses no_grad or an autograd.Function")
        # A property comes as its getter.
        name = getattr(func.__self__ if func.__name__ == "__get__" else func, "__name__", "")
        if name in _CHANGE_GRADIENTS:
            raise UnsupportedError(f"it uses Tensor.{name}")
        return func(*args, **(kwargs or {}))


def _gradient_sources(result: Tensor, inputs: Sequence[Tensor]) -> set[int]:
    waiting, seen = [result.grad_fn], set()
    while waiting:
        if isinstance(node := waiting.pop(), BackwardCFunction):
            raise UnsupportedError("it uses an autograd.Function")
        if node is not None and node not in seen:
            seen.add(node)
            waiting += [earlier for earlier, _ in node.next_functions]
    leaves = {id(result), *(id(getattr(node, "variable", None)) for node in seen)}
    return {i for i, each in enumerate(inputs) if each.requires_grad and id(each) in leaves}


class _StandIn:
    """A copy of a module's tree with other tensors, so that a trace leaves the user's alone."""

    def __init__(self, module: nn.Module, tensors: Iterator[Tensor]) -> None:
        self._tensors = tensors
        self._made: list[tuple[nn.Module, dict[str, object]]] = []
        self._root = self._copy(module, is_root=True)

    def forward(self, *args: object, **kwargs: object) -> Any:
        """Whatever has been wrapped around the root's forward has led here, and does not run."""
        cls = type(self._root)
        return getattr(cls, "_f8c_plain_forward", cls.forward)(self._root, *args, **kwargs)

    def _copy(self, module: nn.Module, is_root: bool = False) -> nn.Module:
        if "forward" in vars(module) and not is_root:
            raise UnsupportedError("the forward of one of its parts has been replaced")
        twin = object.__new__(type(module))
        vars(twin).update(self._attributes(module), _f8c_piece=None, _compiled_call_impl=None)
        for table in (vars(twin)["_parameters"], twin._buffers):
            table.update({k: next(self._tensors) for k, v in table.items() if v is not None})
        twin._modules = {k: v if v is None else self._copy(v) for k, v in twin._modules.items()}
        self._made.append((twin, self._attributes(twin)))
        return twin

    @staticmethod
    def _attributes(module: nn.Module) -> dict[str, object]:
        return {
            name: copy.copy(value) if isinstance(value, dict | list | set) else value
            for name, value in vars(module).items()
        }

    def refuse_changes(self) -> None:
        def members(value: Any) -> list[int]:
            if not isinstance(value, dict | list | set):
                return [id(value)]
            return sorted(map(id, value.values() if isinstance(value, dict) else value))

        for twin, before in self._made:
            for name, value in vars(twin).items():
                if name not in before or members(value) != members(before[name]):
                    what = "a tensor or a part" if name in MODULE_INTERNALS else f"'{name}'"
                    raise UnsupportedError(f"its forward sets {what} of {type(twin).__name__}")


def _make_fakes(mode: FakeTensorMode, signature: Signature) -> list[Tensor]:
    """Arguments share their symbols, which start from sizes that no code takes for special."""
    arguments = tensor_arguments(signature)
    sizes = arguments[0][1].shape[:-1]
    example = torch.empty([37 + 2 * i if n < 0 else n for i, n in enumerate(sizes)], device="meta")
    context: Any = StatelessSymbolicContext(
        dynamic_sizes=[DimDynamic.DYNAMIC if n < 0 else DimDynamic.STATIC for n in sizes]
    )
    leading = mode.from_tensor(example, static_shapes=False, symbolic_context=context).shape
    with mode:
        return [
            torch.empty(
                (*leading, kind.shape[-1]) if index < len(arguments) else kind.shape,
                dtype=kind.dtype,
                device=kind.device,
                requires_grad=kind.requires_grad,
            )
            for index, (_, kind) in enumerate(named_tensors(signature))
        ]


def _changes_tensors(graph: fx.Graph) -> bool:
    return any(
        isinstance(node.target, torch._ops.OpOverload) and node.target._schema.is_mutable
        for node in graph.nodes
    )


def _trace(module: nn.Module, signature: Signature) -> Trace:
    device = named_tensors(signature)[0][1].device.type
    sizes = ShapeEnv()
    fakes = _make_fakes(FakeTensorMode(shape_env=sizes), signature)
    torch.set_grad_enabled(signature.is_grad_enabled)
    if signature.autocast is not None:
        torch.set_autocast_enabled(device, True)
        torch.set_autocast_dtype(device, signature.autocast)
        torch.set_autocast_cache_enabled(False)
    returned: list[Any] = []
    reads: list[Read] = []

    def run(given: list[Tensor]) -> list[Tensor]:
        tensors = iter(given)
        values = {
            key: next(tensors) if isinstance(value, TensorKind) else value
            for key, value in signature.arguments
        }
        stand_in = _StandIn(module, tensors)
        with (
            watch_reads(module, reads),
            _GradientWatch() if signature.is_grad_enabled else contextlib.nullcontext(),
        ):
            result = stand_in.forward(
                *(value for key, value in values.items() if isinstance(key, int)),
                **{key: value for key, value in values.items() if isinstance(key, str)},
            )
        stand_in.refuse_changes()
        items = result if type(result) is tuple else (result,)
        results = [each for each in items if isinstance(each, Tensor)]
        returns = Tensor if isinstance(result, Tensor) else tuple
        returned.append(returns if 0 < len(results) == len(items) else object)
        returned.append([_gradient_sources(each, given) for each in results])
        return results

    traced = make_fx(run, tracing_mode="symbolic")(fakes)
    if sizes.guards:
        raise UnsupportedError("what it does depends on the sizes of its input")
    if _changes_tensors(traced.graph):
        torch.set_autocast_enabled(device, False)
        fakes = [fake.detach() for fake in fakes]
        traced = make_fx(torch.func.functionalize(traced), tracing_mode="symbolic")(fakes)
    if _changes_tensors(traced.graph):
        raise UnsupportedError("it changes an argument, a parameter or a buffer")
    return Trace(traced.graph, returned[0], returned[1], reads)


def trace(module: nn.Module, signature: Signature) -> Trace:
    """Raises UnsupportedError unless the graph is all that a call with this signature does."""
    for key, value in signature.arguments:
        if isinstance(value, Opaque):
            raise UnsupportedError(f"its argument {key} is a {value.description}")
        if isinstance(value, TensorKind) and not value.shape:
            raise UnsupportedError("its arguments differ in their leading sizes")
    if not tensor_arguments(signature):
        raise UnsupportedError("it is given no tensor")
    for each in signature.modules:
        if each.has_hooks:
            raise UnsupportedError(f"its part '{each.path[:-1]}' has hooks")
    # Without a GPU, the first fake tensors install a dummy CUDA device guard for the process. In
    # PyTorch 2.11 it is freed with the thread that made it, which must not be the one below.
    if not torch.cuda.is_available():
        getattr(torch._C, "_ensureCUDADeviceGuardSet", lambda: None)()
    # An error comes back as a reason, so PyTorch need not log it as well.
    log = logging.getLogger(FakeTensorMode.__module__)
    was_disabled, log.disabled = log.disabled, True
    # A new thread is outside whatever the caller is in: no_grad, a checkpoint, or another trace.
    with ThreadPoolExecutor(1) as thread:
        try:
            traced = thread.submit(_trace, module, signature).result()
            if not all(each.holds(module) for each in traced.reads):
                raise UnsupportedError("it reads a value that belongs to a thread or a context")
            return traced
        except UnsupportedError:
            raise
        except Exception as error:
            summary = str(error).strip().partition("\n")[0]
            raise TraceError(f"tracing it raises {type(error).__name__}: {summary}") from error
        finally:
            log.disabled = was_disabled
