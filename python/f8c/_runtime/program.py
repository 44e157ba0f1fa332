"""A region compiled for a device, and its calls on real tensors."""

import functools
import threading
import warnings
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch import Tensor

from f8c import _native
from f8c._runtime.memory import lend, stream_of
from f8c._runtime.recompute import keeps_graph
from f8c._runtime.region import Region
from f8c._runtime.state import State, states_of

_lock = threading.Lock()
_is_profiling = torch._C._autograd._profiler_enabled
_Launch = Callable[..., Any]


@functools.cache
def native_device(device: torch.device) -> _native.Device:
    return _native.Device.cuda(device.index) if device.type == "cuda" else _native.Device.cpu()


@functools.cache
def _warn_of_slower_routes(device: torch.device, version: int) -> None:
    for cause in native_device(device).fallbacks:
        _warn_once(device, cause)


@functools.cache
def _warn_once(device: torch.device, cause: str) -> None:
    warnings.warn(f"On {device}, f8c's GEMMs take a slower route because {cause}", stacklevel=1)


@functools.cache
def _function(
    text: str, checkpoint: str, is_sharded: bool, device: torch.device
) -> _native.Function:
    casts = _native.WeightCasts.recompute if is_sharded else _native.WeightCasts.keep
    return _native.Function(native_device(device), text, _native.Checkpoint[checkpoint], casts)


def _needed_by_backward(function: _native.Function, region: Region) -> Iterator[bool]:
    """A weight counts even if its cast is on the tape, so a change is PyTorch's usual error."""
    yield from map(function.needs_argument, range(len(region.arguments)))
    for index, port in enumerate(region.parameters):
        yield function.needs_parameter(index) or len(port.shape) > 1


class Program:
    """A call takes the region's arguments, then its parameters, and a handle for each scope."""

    def __init__(self, region: Region, device: torch.device) -> None:
        function = _function(region.text, region.checkpoint, region.is_sharded, device)
        self.region, self.device, self.encoded = region, device, region.encode()
        self.tape_size = function.fixed_bytes, function.bytes_per_token
        self.trains = any(each.has_gradient for each in region.results)
        self.frozen_results = [i for i, each in enumerate(region.results) if not each.has_gradient]
        self.can_rerun = region.is_steep and sum(each.has_gradient for each in region.results) > 1
        """Whether a result that turns out to be unused needs a second forward call without it."""
        self.saves = [self.can_rerun or each for each in _needed_by_backward(function, region)]
        """Whether autograd keeps each tensor, and so refuses a change to it before backward."""
        self._has_state = function.has_state
        self._native_device = native_device(device)
        # The empty scope gets the histories of any weight that the function computes.
        self._launcher = _native.Launcher(
            function,
            device,
            [(each.shape[0], each.dtype) for each in region.arguments],
            [(each.shape, each.dtype) for each in region.parameters],
            [(each.shape[0], each.dtype) for each in region.results],
            region.scopes if "" in region.scopes else (*region.scopes, ""),
            self.tape_size,
            functools.partial(lend, device),
        )

    def _record(self, states: Sequence[State], is_training: bool) -> None:
        products = self.region.products
        for scope, state in enumerate(states):
            state.usage.latest = self
            state.usage.record_region(self.region, scope, is_training)
        for each in reversed(products) if self._has_state else ():
            first = products[each.cast_by]
            is_own = (first.scope, first.weight) == (each.scope, each.weight)
            states[each.scope].follow(
                each.weight, None if is_own else (states[first.scope], first.weight)
            )

    def _padded(self, natives: list[_native.State]) -> list[_native.State]:
        """One state for each of the launcher's scopes. An added empty scope uses the first."""
        return natives if "" in self.region.scopes else natives + natives[:1]

    @staticmethod
    def _profiled(
        phase: str, states: Sequence[State], shown: Sequence[Tensor | None], launch: _Launch
    ) -> _Launch:
        """Shows the launch in PyTorch's profiler."""

        def named(*arguments: Any) -> Any:
            name = f"f8c::{phase} {', '.join(each.usage.name for each in states)}"
            with torch._C._profiler._RecordFunctionFast(name, [e for e in shown if e is not None]):
                return launch(*arguments)

        return named

    def forward(
        self,
        tensors: Sequence[Tensor],
        handles: Sequence[Tensor],
        is_training: bool,
        is_compiled: bool,
    ) -> list[Tensor]:
        """Returns the results and, in training, the tape."""
        states, device, natives = states_of(handles), self.device, []
        for each in states:
            if each.usage.latest is not self:
                self._record(states, is_training)
                break
        if self._has_state:
            natives = self._padded(State.for_forward(states, device, is_training, is_compiled))
        launch: _Launch = self._launcher.forward
        if _is_profiling():
            launch = self._profiled("forward", states, tensors, launch)
        results: list[Tensor] = launch(tensors, is_training, natives, stream_of(device))
        if version := self._native_device.fallback_count:
            _warn_of_slower_routes(device, version)
        return results

    def backward(
        self,
        tensors: Sequence[Tensor | None],
        tape: Tensor,
        incoming: Sequence[Tensor | None],
        wanted: Sequence[bool],
        handles: Sequence[Tensor],
    ) -> list[Tensor | None]:
        device, natives = self.device, []
        if self._has_state:
            natives = self._padded(State.for_backward(states_of(handles), device))
        # Backward works in the tape, so under retain_graph it gets a copy.
        if keeps_graph():
            tape = tape.clone()
        launch: _Launch = self._launcher.backward
        if _is_profiling():
            launch = self._profiled("backward", states_of(handles), incoming, launch)
        gradients: list[Tensor | None]
        gradients = launch(tensors, tape, incoming, wanted, natives, stream_of(device))
        return gradients


_load = functools.cache(Program)


def load(region: Region, device: torch.device) -> Program:
    """Compiles each text once, however many modules have it."""
    with _lock:
        # A fake tensor may be on "cpu:0", and here only a GPU has an index.
        return _load(region, device if device.type == "cuda" else torch.device("cpu"))
