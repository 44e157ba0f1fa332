"""A region compiled for a device, and its calls on real tensors."""

import copy
import functools
import itertools
import math
import threading
import warnings
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from f8c import _native
from f8c._runtime import casts
from f8c._runtime.deferred import whole_weight
from f8c._runtime.memory import lend, native_device, stream_of
from f8c._runtime.recompute import keeps_graph
from f8c._runtime.region import CastWeight, Port, Region
from f8c._runtime.state import State, state_of, states_of

_lock = threading.Lock()
_is_profiling = torch._C._autograd._profiler_enabled
_Launch = Callable[..., Any]
_ENDS = "_f8c_ends"
"""The attribute in which a tape has the host's copy of the ends of its call's groups.

Backward fetches the ends again if it gets a copy of the tape, as from a hook or `retain_graph`.
"""


@functools.cache
def _warn_of_slower_routes(device: torch.device, version: int) -> None:
    for cause in native_device(device).fallbacks:
        _warn_once(device, cause)


@functools.cache
def _warn_once(device: torch.device, cause: str) -> None:
    warnings.warn(f"On {device}, f8c's GEMMs take a slower route because {cause}", stacklevel=1)


class Build(NamedTuple):
    """How a region is compiled, where its text does not say."""

    has_f32_gradients: bool = False
    is_for_reports: bool = False


@functools.cache
def _module(text: str, device: torch.device, build: Build) -> _native.Module:
    return _native.Module(native_device(device), text, *build)


@functools.cache
def _function(
    module: _native.Module, device: torch.device, checkpoint: str, *settings: Any
) -> _native.Function:
    return _native.Function(
        native_device(device), module, _native.Checkpoint[checkpoint], *settings
    )


def _load_program(region: Region, device: torch.device, build: Build) -> "Program":
    policy = _native.WeightCasts.recompute if region.is_sharded else _native.WeightCasts.keep
    given = () if build.is_for_reports else tuple(each.position for each in region.cast_weights)
    module, settings = _module(region.text, device, build), (policy, given, build.is_for_reports)
    return Program(region, device, build, _function(module, device, region.checkpoint, *settings))


def _needed_by_backward(function: _native.Function, region: Region) -> Iterator[bool]:
    """A weight counts even if its cast is on the tape, so a change is PyTorch's usual error.

    Tables and labels give the sizes that no result's gradient has.
    """
    for index, port in enumerate(region.arguments):
        yield function.needs_argument(index) or port.is_table or port.is_label
    for index, port in enumerate(region.parameters):
        yield function.needs_parameter(index) or len(port.shape) > 1


def _sizes_of(port: Port) -> int | tuple[int, ...]:
    """As a `Launcher` takes them."""
    if port.choices or port.is_fixed or port.is_label:
        return port.declared_shape
    return port.shape[0] if port.shape else ()


class Program:
    """A call takes the region's arguments, then its parameters, and a handle for each scope."""

    def __init__(
        self, region: Region, device: torch.device, build: Build, function: _native.Function
    ) -> None:
        self.region, self.device, self.encoded = region, device, region.encode()
        self.build, self.function = build, function
        self.base, self._variants = self, [self]
        """`base` saves all that its policy allows, and its variants save what a budget chose."""
        self.is_plain = not (region.has_budget or region.fuses_accumulation)
        """Whether every training call runs this very program."""
        self.float8_arguments = [i for i, each in enumerate(region.arguments) if each.wide_name]
        self.has_stand_ins = bool(region.cast_weights or self.float8_arguments)
        self.observer: _native.Observer | None = None
        self.tape_size = function.fixed_bytes, function.bytes_per_token
        self.trains = any(each.has_gradient for each in region.results)
        self.frozen_results = [i for i, each in enumerate(region.results) if not each.has_gradient]
        self.can_rerun = region.is_steep and sum(each.has_gradient for each in region.results) > 1
        """Whether a result that turns out to be unused needs a second forward call without it."""
        self.saves = [self.can_rerun or each for each in _needed_by_backward(function, region)]
        """Whether autograd keeps each tensor, and so refuses a change to it before backward."""
        self._cast_weights = [(each, self._in_backward(each)) for each in region.cast_weights]
        self._has_state = function.has_state
        self._no_histories = _native.State()
        """For calls with no handle. It never ends a step, so its histories stay empty."""
        self._has_groups = any(each.experts for each in region.products)
        self._native_device = native_device(device)
        # The empty scope gets the histories of any weight that the function computes.
        self._launcher = _native.Launcher(
            function,
            device,
            [(_sizes_of(each), each.dtype, each.gradient_dtype) for each in region.arguments],
            [
                (each.shape, each.dtype, torch.float32 if build.has_f32_gradients else each.dtype)
                for each in region.parameters
            ],
            [(_sizes_of(each), each.dtype, each.dtype) for each in region.results],
            region.scopes if "" in region.scopes else (*region.scopes, ""),
            self.tape_size,
            functools.partial(lend, device),
            [index for index, each in enumerate(region.arguments) if each.is_table],
        )

    def variant(self, function: _native.Function) -> "Program":
        """For a function that a budget has derived from this one's."""
        for each in self._variants:
            if each.function.is_same(function):
                return each
        self._variants.append(made := Program(self.region, self.device, self.build, function))
        made.base = self
        return made

    def observed(self, observer: _native.Observer) -> "Program":
        """A copy for one forward call and its backward call, which the observer measures."""
        program = copy.copy(
            load(self.region, self.device, self.build._replace(is_for_reports=True))
        )
        program.observer = observer
        return program

    def kept_bytes(self, tokens: int) -> int:
        """A call's tape, and the arguments that its backward pass reads."""
        saved = itertools.compress(self.region.arguments, self.saves)
        held: int = sum(math.prod(port.sizes([tokens])) * port.dtype.itemsize for port in saved)
        return self.tape_size[0] + tokens * self.tape_size[1] + held

    def _in_backward(self, weight: CastWeight) -> casts.Choice | None:
        """The casts that backward reads, or None if the function reads the weight itself."""
        if not self.function.takes_casts(weight.position):
            return None
        return casts.Choice(*self.function.casts_in_backward(weight.position))

    def _supply_weights(
        self,
        tensors: list[Any],
        states: Sequence[State],
        natives: list[_native.State],
        is_training: bool | None,
    ) -> list[casts.Casts]:
        """Returns the casts that a call takes, and replaces their weights in `tensors` by None.

        A weight that is not in memory comes as its state's handle. In backward, `is_training` is
        None.
        """
        found = []
        for weight, in_backward in self._cast_weights:
            index = len(self.region.arguments) + weight.position
            state, tensor = states[weight.scope], tensors[index]
            port = self.region.parameters[weight.position]
            is_handle = not tensor.is_floating_point()
            if in_backward is None:
                tensors[index] = (
                    whole_weight(tensor, port.shape, port.dtype) if is_handle else tensor
                )
                continue
            request = casts.Request(
                choice=in_backward if is_training is None else casts.FORWARD,
                later=in_backward if is_training else casts.NEITHER,
                states=natives[weight.scope : weight.scope + 1],
                records=bool(is_training),
            )
            tensors[index], given = None, None
            if request.choice == casts.NEITHER:
                given = casts.Casts(_native.CastViews(), casts.NEITHER, ())
            elif is_handle and state.source and state_of(tensor) is state:
                given = state.source.casts(request)
            found.append(given or self._cast(weight, tensor, state, request))
        return found

    def _cast(
        self, weight: CastWeight, tensor: Tensor, state: State, request: casts.Request
    ) -> casts.Casts:
        port = self.region.parameters[weight.position]
        kind = casts.WeightKind(
            port.shape, port.dtype, self.device, weight.recipe, weight.is_transposed
        )
        if not tensor.is_floating_point():
            return casts.cast_whole(whole_weight(tensor, port.shape, port.dtype), kind, request)
        if not weight.is_kept:
            return casts.cast_whole(tensor, kind, request)
        return state.kept.get(tensor, state.weight_version(), kind, request)

    def _extras(
        self, given: Sequence[casts.Casts], ends: _native.GroupEnds | None
    ) -> _native.Extras:
        return _native.Extras([each.views for each in given], self.observer, ends)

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
        natives = natives or [self._no_histories]
        return natives if "" in self.region.scopes else natives + natives[:1]

    @staticmethod
    def _profiled(
        phase: str, states: Sequence[State], shown: Sequence[Tensor | None], launch: _Launch
    ) -> _Launch:
        """Shows the launch in PyTorch's profiler."""

        def named(*arguments: Any) -> Any:
            layers = ", ".join(each.usage.name for each in states) or "linear_cross_entropy"
            name = f"f8c::{phase} {layers}"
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
        for each in states if self.region.products else ():
            if each.usage.latest is not self:
                self._record(states, is_training)
                break
        if self._has_state:
            natives = self._padded(State.for_forward(states, device, is_training, is_compiled))
        launch: _Launch = self._launcher.forward
        if _is_profiling():
            launch = self._profiled("forward", states, tensors, launch)
        extras, ends = None, _native.GroupEnds() if self._has_groups and is_training else None
        if self._cast_weights or self.observer or ends:
            given = self._supply_weights(tensors := [*tensors], states, natives, is_training)
            extras = self._extras(given, ends)
        try:
            results: list[Tensor] = launch(tensors, is_training, natives, stream_of(device), extras)
        except _native.Error as error:
            if not self._has_groups:
                raise
            names = ", ".join(repr(each.usage.name) for each in states)
            raise _native.Error(f"in {names}: {error}") from None
        if ends:
            vars(results[-1])[_ENDS] = ends
        if version := self._native_device.fallback_count:
            _warn_of_slower_routes(device, version)
        return results

    def backward(
        self,
        tensors: Sequence[Tensor | None],
        tape: Tensor,
        incoming: Sequence[Tensor | None],
        wanted: Sequence[bool | Tensor],
        handles: Sequence[Tensor],
    ) -> list[Tensor | None]:
        """A parameter's entry in `wanted` may be a tensor, to which its gradient is added."""
        device, natives = self.device, []
        if self._has_state:
            natives = self._padded(State.for_backward(states_of(handles), device))
        ends = vars(tape).get(_ENDS) if self._has_groups else None
        # Backward works in the tape, so under retain_graph it gets a copy.
        if keeps_graph():
            tape = tape.clone()
        launch: _Launch = self._launcher.backward
        if _is_profiling():
            launch = self._profiled("backward", states_of(handles), incoming, launch)
        extras = None
        if self._cast_weights or self.observer or ends:
            given = self._supply_weights(tensors := [*tensors], states_of(handles), natives, None)
            extras = self._extras(given, ends)
        gradients: list[Tensor | None]
        gradients = launch(tensors, tape, incoming, wanted, natives, stream_of(device), extras)
        return gradients


_load = functools.cache(_load_program)
_USUAL = Build()


def load(region: Region, device: torch.device, build: Build = _USUAL) -> Program:
    """Compiles each text once, however many modules have it."""
    with _lock:
        # A fake tensor may be on "cpu:0", and here only a GPU has an index.
        return _load(region, device if device.type == "cuda" else torch.device("cpu"), build)
