"""The backend that Dynamo gives each graph of a block to. It fuses the graph, and runs it."""

import threading
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor, fx

from f8c._errors import UnsupportedError
from f8c._fusion.expand import example_of
from f8c._fusion.fuse import fuse
from f8c._runtime import ops
from f8c._runtime.program import Program
from f8c._runtime.region import Region
from f8c._torch_state import (
    MODE_SWITCHES,
    ModeState,
    dispatch_modes,
    has_dispatch_mode,
    resume,
    suspend,
)


class FusedGraph(NamedTuple):
    forward: Callable[..., Any]
    regions: list[Region]


class _Suspended(threading.local):
    modes: Sequence[Any] = ()
    """The dispatch modes of the call under way."""


_suspended = _Suspended()


def call_outside_modes(function: Callable[..., Any], *args: Any) -> Any:
    """Dynamo declines any call under a dispatch mode, so the modes hold only around the graph."""
    if not has_dispatch_mode():
        return function(*args)
    _suspended.modes = modes = dispatch_modes()
    suspend(modes)
    try:
        return function(*args)
    finally:
        _suspended.modes = ()
        resume(modes)


def _emit(program: Program) -> tuple[Callable[..., Any], tuple[Any, ...]]:
    def region(tensors: Sequence[Tensor], handles: Sequence[Tensor]) -> Sequence[Tensor]:
        return ops.run(program, tensors, handles)

    return region, ()


def _calls_kernel(module: fx.GraphModule) -> bool:
    """Whether the graph calls an op of another library, or a Triton kernel."""
    targets = [node.target for node in module.graph.nodes]
    spaces = {getattr(each, "namespace", "aten") for each in targets}
    spaces |= {getattr(each, "_qualified_op_name", "aten").split(":")[0] for each in targets}
    return bool(spaces - {"aten", "prims", "f8c_ops"})


def _refuse_subgraphs(module: fx.GraphModule) -> None:
    """A checkpoint or an autograd.Function in a graph is only Dynamo's approximation of it.

    Functions that wrap a library's kernel, as FlashAttention's do, are written to allow that.
    """
    for node in module.graph.nodes:
        names = [str(each.target) for each in node.all_input_nodes if each.op == "get_attr"]
        attributes = [getattr(module, each) for each in names]
        if bodies := [each for each in attributes if isinstance(each, fx.GraphModule)]:
            if (name := getattr(node.target, "__name__", "")) != "autograd_function_apply":
                raise UnsupportedError(f"it calls {name}")
            if not any(map(_calls_kernel, bodies)):
                raise UnsupportedError("it calls an autograd.Function")


def _fuse_copy(module: fx.GraphModule, is_whole: bool) -> FusedGraph:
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

    return FusedGraph(restoring if switches_modes else forward, regions)


def _graph_key(module: fx.GraphModule) -> object:
    """Equal for graphs that fuse alike, as for layers that differ only in their slot of a cache."""
    nodes = list(module.graph.nodes)
    if any(node.op == "get_attr" for node in nodes):
        return module

    def kind_of(given: Any) -> object:
        if not isinstance(given, Tensor) or given.layout != torch.strided:
            return given
        layout = given.shape, given.stride(), given.dtype, given.device
        return type(given), layout, given.requires_grad

    kinds = [kind_of(example_of(node)) for node in nodes if node.op == "placeholder"]
    return str(module.graph), tuple(node.target for node in nodes), repr(kinds), ModeState.current()


class Backend:
    """Serves one trace. Dynamo keeps it for good, so it holds no module or tensor."""

    def __init__(self, graphs: dict[object, FusedGraph], is_whole: bool) -> None:
        self.graphs, self.is_whole = graphs, is_whole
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
        if (graph := _graph_key(module)) not in self.graphs:
            self.graphs[graph] = _fuse_copy(module, self.is_whole)
        forward, self.regions = self.graphs[graph]
        self.graphs = {}

        def run(*inputs: Any) -> Any:
            self.has_run = True
            if not (modes := _suspended.modes):
                return forward(*inputs)
            resume(modes)
            try:
                return forward(*inputs)
            finally:
                suspend(modes)

        return run
