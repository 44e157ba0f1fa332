"""One graph of a block's call, which Dynamo traces and guards, with its regions fused.

Each trace has a code object of its own, which Dynamo compiles once and whole, and from then on only
looks up. So f8c meets none of Dynamo's limits on recompiling, and leaves nothing in the caches of the
model's own functions, where the user's torch.compile would find it.
"""

import contextlib
import inspect
import logging
import threading
import types
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch import Tensor, fx
from torch._subclasses.fake_tensor import FakeTensorMode

from f8c import _ops
from f8c._errors import UnsupportedError
from f8c._expand import example_of
from f8c._fuse import fuse
from f8c._program import Program
from f8c._region import Region
from f8c._torch_state import (
    MODE_SWITCHES,
    ModeState,
    dispatch_modes,
    has_dispatch_mode,
    resume,
    suspend,
)

MISSED = NotImplemented
"""What a trace returns, having done nothing, for a call that its guards do not allow."""
Fused = tuple[Callable[..., Any], list[Region]]

_SETTINGS = {
    # Dynamo's defaults leave out these guards for speed.
    "skip_nnmodule_hook_guards": False,
    "skip_tensor_guards_with_matching_dict_tags": False,
    "skip_fsdp_guards": False,
    "assume_dunder_attributes_remain_unchanged": False,
    # It would run NumPy's functions, random ones too, as PyTorch's.
    "trace_numpy": False,
    # The user's choices for their own graphs must not split, drop or reorder anything here.
    "optimize_ddp": False,
    "suppress_errors": False,
    "replay_side_effects": True,
    "enable_compiler_collectives": False,
    "compiled_autograd": False,
    "reorderable_logging_functions": set(),
}
"""They hold only while f8c traces. Older releases of PyTorch lack some."""


class Declined(Exception):
    """A call cannot be captured, for the reason that the message gives."""


class _Thread(threading.local):
    is_tracing = False
    suspended: Sequence[Any] = ()
    """The dispatch modes of the call under way, which Dynamo would refuse to run under."""


_thread = _Thread()


def is_own() -> bool:
    """Whether Dynamo is tracing for f8c, and not for the user."""
    return _thread.is_tracing


def _entry(module: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    if torch.compiler.is_dynamo_compiling():
        return module._f8c_forward_in_graph(args, kwargs)
    return NotImplemented


def _emit(program: Program) -> tuple[Callable[..., Any], tuple[Any, ...]]:
    def region(tensors: Sequence[Tensor], handles: Sequence[Tensor]) -> Sequence[Tensor]:
        return _ops.run(program, tensors, handles)

    return region, ()


def _has_kernel(module: fx.GraphModule) -> bool:
    """Whether it calls an op of another library, or a Triton kernel."""
    spaces = {getattr(node.target, "namespace", "aten") for node in module.graph.nodes}
    spaces |= {
        getattr(node.target, "_qualified_op_name", "aten").split(":")[0]
        for node in module.graph.nodes
    }
    return bool(spaces - {"aten", "prims", "f8c_ops"})


def _refuse_subgraphs(module: fx.GraphModule) -> None:
    """A checkpoint or an autograd.Function in a graph is only Dynamo's copy of it.

    Functions that wrap a library's kernel, as FlashAttention's do, are made to be copied so.
    """
    for node in module.graph.find_nodes(op="get_attr"):
        if isinstance(inner := getattr(module, str(node.target)), fx.GraphModule):
            for user in node.users:
                name = getattr(user.target, "__name__", "")
                bodies = [
                    getattr(module, str(e.target))
                    for e in user.all_input_nodes
                    if e.op == "get_attr"
                ]
                if name != "autograd_function_apply":
                    raise UnsupportedError(f"it calls {name}")
                if not any(map(_has_kernel, bodies or [inner])):
                    raise UnsupportedError("it calls an autograd.Function")


def _fuse_copy(module: fx.GraphModule, is_whole: bool) -> Fused:
    graph = fx.Graph()
    graph.output(graph.graph_copy(module.graph, {}))
    nodes = [node for node in graph.nodes if node.op not in ("placeholder", "output")]
    switches_modes = any(node.target in MODE_SWITCHES for node in nodes)
    regions = fuse(nodes, ModeState.current(), _emit, is_whole)
    for node in graph.nodes:
        node.meta.clear()
    forward = fx.GraphModule(module, graph).forward

    def restoring(*inputs: Any) -> Any:
        """A graph has no `finally`, and a checkpoint ends its second run with an exception."""
        modes = ModeState.current()
        try:
            return forward(*inputs)
        except BaseException:
            modes.restore()
            raise

    return restoring if switches_modes else forward, regions


def _graph_key(module: fx.GraphModule) -> object:
    """Equal for graphs that fuse alike, as those of layers that differ only in their cache slot."""
    nodes = list(module.graph.nodes)
    if any(node.op == "get_attr" for node in nodes):
        return module
    inputs = [example_of(node) for node in nodes if node.op == "placeholder"]
    kinds = [
        (type(e), e.shape, e.stride(), e.dtype, e.device, e.requires_grad)
        if isinstance(e, Tensor) and e.layout == torch.strided
        else e
        for e in inputs
    ]
    return str(module.graph), tuple(node.target for node in nodes), repr(kinds), ModeState.current()


def _name_arguments(forward: Any, args: Any, kwargs: Any) -> list[tuple[str, int]]:
    names = [*inspect.signature(forward).parameters][1:] or ["x"]
    positional = [(names[min(index, len(names) - 1)], each) for index, each in enumerate(args)]
    return [(name, id(each)) for name, each in (*positional, *kwargs.items())]


def _summary(error: BaseException) -> str:
    inner = getattr(error, "inner_exception", error)
    first = str(inner).strip().partition("\n")[0]
    if isinstance(inner, UnsupportedError):
        return first
    place = [frame for frame in getattr(error, "real_stack", None) or ()][-1:]
    where = "".join(f", at {each.filename}:{each.lineno}" for each in place)
    return f"Dynamo cannot trace it as one graph ({first.rstrip('.')}{where})"


@contextlib.contextmanager
def _tracing(is_whole: bool) -> Iterator[None]:
    # A function has no room for a number that changes, so each value gets a trace.
    numbers = {"specialize_float": is_whole, "allow_unspec_int_on_nn_module": not is_whole}
    config = torch._dynamo.config
    settings = {
        name: value for name, value in (_SETTINGS | numbers).items() if hasattr(config, name)
    }
    # An error comes back as a reason, so PyTorch need not log it as well.
    log = logging.getLogger(FakeTensorMode.__module__)
    was_disabled, log.disabled, _thread.is_tracing = log.disabled, True, True
    try:
        with config.patch(settings):
            yield
    finally:
        log.disabled, _thread.is_tracing = was_disabled, False


def _outside_modes(function: Callable[..., Any], module: Any, args: Any, kwargs: Any) -> Any:
    """Dynamo declines any call under a dispatch mode, so the modes hold only around the graph."""
    if not has_dispatch_mode():
        return function(module, args, kwargs)
    _thread.suspended = modes = dispatch_modes()
    suspend(modes)
    try:
        return function(module, args, kwargs)
    finally:
        _thread.suspended = ()
        resume(modes)


class _Backend:
    """Fuses the graph of one trace, and runs it. Dynamo keeps it, so it holds no module or tensor."""

    def __init__(self, fused: dict[object, Fused], is_whole: bool) -> None:
        self.fused, self.is_whole = fused, is_whole
        self.arguments: list[tuple[str, int]] = []
        """The name and the id of each argument of the call."""
        self.regions: list[Region] = []
        self.has_run = False

    def __call__(self, module: fx.GraphModule, inputs: Sequence[Any]) -> Callable[..., Any]:
        _refuse_subgraphs(module)
        positions = {key: (index, name) for index, (name, key) in enumerate(self.arguments)}
        for node in module.graph.find_nodes(op="placeholder"):
            if "grapharg" in node.meta and (key := id(node.meta["grapharg"].example)) in positions:
                node.meta["f8c_argument"] = positions[key]
        if (graph := _graph_key(module)) not in self.fused:
            self.fused[graph] = _fuse_copy(module, self.is_whole)
        forward, self.regions = self.fused[graph]
        self.fused = {}

        def run(*inputs: Any) -> Any:
            self.has_run = True
            if not (modes := _thread.suspended):
                return forward(*inputs)
            resume(modes)
            try:
                return forward(*inputs)
            finally:
                suspend(modes)

        return run


class Trace:
    def __init__(self, name: str, fused: dict[object, Fused], is_whole: bool) -> None:
        """Traces with one `name` share what Dynamo learns about which sizes and numbers change."""
        scope = {"__name__": __name__, "__builtins__": __builtins__, "torch": torch}
        self._function = types.FunctionType(_entry.__code__.replace(co_name=name), scope)
        self._look_up = torch._dynamo.run(self._function)
        self._backend = _Backend(fused, is_whole)

    @property
    def regions(self) -> list[Region]:
        return self._backend.regions

    @property
    def is_alive(self) -> bool:
        """False until it has been traced, and after `torch.compiler.reset()`."""
        return bool(torch._dynamo.eval_frame._debug_get_cache_entry_list(self._function.__code__))

    def __call__(self, module: Any, args: Any, kwargs: Any) -> Any:
        return _outside_modes(self._look_up, module, args, kwargs)

    def first_call(self, module: Any, args: Any, kwargs: Any) -> Any:
        """Traces the call and runs it. If it raises Declined, nothing has run."""
        backend = self._backend
        if backend.is_whole:
            backend.arguments = _name_arguments(module._f8c_original.forward, args, kwargs)
        try:
            with _tracing(backend.is_whole):
                compiled = torch.compile(self._function, backend=backend, fullgraph=True)
                result = _outside_modes(compiled, module, args, kwargs)
        except Exception as error:
            if backend.has_run:
                raise
            raise Declined(_summary(error)) from error
        if result is MISSED:
            raise Declined("Dynamo is turned off")
        return result
