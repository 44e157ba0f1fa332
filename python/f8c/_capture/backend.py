"""The backend that Dynamo gives each graph of a block to. It fuses the graph, and runs it."""

import threading
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor, fx

from f8c._capture.guards import revise_guards
from f8c._capture.refusals import refuse_unfaithful
from f8c._errors import UnsupportedError
from f8c._fusion.fuse import fuse
from f8c._fusion.nodes import example_of
from f8c._native import Error
from f8c._parallel.exchanges import note_exchanges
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


class Failed(Exception):
    """An op raised an error in a graph that had changed nothing, so the call may be run again.

    The block's own code can then handle the error, or have its effects up to it.
    """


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


def _fuse_copy(module: fx.GraphModule, is_whole: bool) -> FusedGraph:
    graph = fx.Graph()
    graph.output(graph.graph_copy(module.graph, {}))
    nodes = [node for node in graph.nodes if node.op not in ("placeholder", "output")]
    switches_modes = any(node.target in MODE_SWITCHES for node in nodes)
    regions, is_pure, exchanges = fuse(nodes, ModeState.current(), _emit, is_whole)
    for node in graph.nodes:
        node.meta.clear()
    forward = fx.GraphModule(module, graph).forward

    def handling(*inputs: Any) -> Any:
        """A graph has neither `finally` nor `except`."""
        note_exchanges(exchanges)
        modes = ModeState.current() if switches_modes else None
        try:
            return forward(*inputs)
        except BaseException as error:
            if modes:
                modes.restore()
            is_of_op = isinstance(error, RuntimeError | IndexError | ValueError)
            if is_of_op and is_pure and not is_whole and not isinstance(error, Error):
                raise Failed from None
            raise

    return FusedGraph(handling, regions)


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
    modes = ModeState.current(), torch.get_default_dtype()
    return str(module.graph), tuple(node.target for node in nodes), repr(kinds), modes


class Backend:
    """Serves one trace. Dynamo keeps it for good, so it holds no module or tensor."""

    def __init__(self, graphs: dict[object, FusedGraph], is_whole: bool) -> None:
        self.graphs, self.is_whole = graphs, is_whole
        self.arguments: list[tuple[str, int]] = []
        """The name and the id of each argument of the call."""
        self.regions: list[Region] = []
        self.may_run, self.has_run = True, False

    def __call__(self, module: fx.GraphModule, inputs: Sequence[Any]) -> Callable[..., Any]:
        refuse_unfaithful(module)
        revise_guards()
        positions = {key: (index, name) for index, (name, key) in enumerate(self.arguments)}
        for node in module.graph.find_nodes(op="placeholder"):
            if "grapharg" in node.meta and (key := id(node.meta["grapharg"].example)) in positions:
                node.meta["f8c_argument"] = positions[key]
        if (graph := _graph_key(module)) not in self.graphs:
            self.graphs[graph] = _fuse_copy(module, self.is_whole)
        forward, self.regions = self.graphs[graph]
        self.graphs = {}

        def run(*inputs: Any) -> Any:
            if not self.may_run:
                raise UnsupportedError("the call was only to be traced")
            self.has_run = True
            if not (modes := _suspended.modes):
                return forward(*inputs)
            resume(modes)
            try:
                return forward(*inputs)
            finally:
                suspend(modes)

        return run
