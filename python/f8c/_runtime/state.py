"""The scaling state of each float8 layer, and when its steps end."""

import functools
import itertools
import operator
import weakref
from collections.abc import Callable, Sequence

import torch
from torch import Tensor
from torch.optim.optimizer import Optimizer, register_optimizer_step_post_hook
from torch.utils.dlpack import to_dlpack  # type: ignore[attr-defined]

from f8c import _native
from f8c._runtime.budget import Budget
from f8c._runtime.casts import KeptCasts, WeightSource, version_of
from f8c._runtime.memory import cpu_scratch, is_capturing, stream_of
from f8c._runtime.recompute import Recomputation
from f8c._runtime.usage import Usage

HANDLE = "_f8c_handle"
"""The attribute in which a module keeps the handle of its state."""
Rename = Callable[[str], str | None]

_own_state = operator.attrgetter("state")
_serials = itertools.count()
_by_serial: "weakref.WeakValueDictionary[int, State]" = weakref.WeakValueDictionary()
_by_address: "weakref.WeakValueDictionary[tuple[torch.device, int], State]" = (
    weakref.WeakValueDictionary()
)
_captured: dict[int, object] = {}
"""The memory of each state that a CUDA graph has used, if PyTorch cannot tie it to the graph.

It must outlive the graph even if its model does not, since a captured optimizer step may refer to
the state of any model, and torch.compile tells its graphs apart by the addresses of the handles.
"""
EMPTY = _native.State().save(0)


class State:
    """The histories of the weights that one module owns, named by weight and cast."""

    def __init__(self, owner: torch.nn.Module, name: str = "") -> None:
        self.owner = weakref.ref(owner)
        self.usage = Usage(name or type(owner).__name__)
        self._leaders: dict[str, tuple[State, str]] = {}
        """For each weight whose input another layer casts for it: that layer, and its weight."""
        self.inherited: list[tuple[State, Rename]] = []
        """Histories that were saved with an enclosing module, which is being loaded."""
        self.kept = KeptCasts()
        self.source: WeightSource | None = None
        """Of the module's weight, if that is gathered or stored in float8."""
        self.budget: Budget | None = None
        self._serial = next(_serials)
        self._serial_on: dict[torch.device, Tensor] = {}
        """The memory of its handles."""
        self._native = _native.State()
        self._device = torch.device("cpu")
        self.has_trained = False
        """Whether its backward pass may have run since its last step."""
        self._is_replayed = False
        """A CUDA graph may run its backward pass at any time, unseen."""
        self._recomputation = Recomputation()
        self._scratch = cpu_scratch()
        """Held so that the scratch memory lives as long as any converted module does."""
        _by_serial[self._serial] = self

    def new_handle(self, device: torch.device) -> Tensor:
        """A tensor that stands for the state, and keeps it alive.

        To torch.compile a tensor is an input, so that like blocks share one graph and not one
        state. It belongs on the device of the calls, since Inductor keeps an op with a CPU tensor
        among its inputs out of CUDA graphs.
        """
        with torch.inference_mode(False):
            if device not in self._serial_on:
                self._serial_on[device] = torch.full((), self._serial, device=device)
                _by_address[device, self._serial_on[device].data_ptr()] = self
            handle = self._serial_on[device].detach()
        vars(handle)["state"] = self
        # A CUDA graph then takes the handle itself, and not a copy of it.
        torch._dynamo.mark_static_address(handle, guard=False)
        return handle

    def histories_on(self, device: torch.device) -> _native.State:
        """For work on its weight outside any call."""
        State._use([self], device)
        return self._native

    @staticmethod
    def for_forward(
        states: Sequence["State"], device: torch.device, is_training: bool, is_compiled: bool
    ) -> list[_native.State]:
        """Returns the histories that a forward call on `device` is to use."""
        is_captured, natives = State._use(states, device), [each._native for each in states]
        trackers = [each._recomputation for each in states]
        earlier = Recomputation.forward(trackers, is_training=is_training, is_compiled=is_compiled)
        if earlier is None or is_captured:
            return natives
        return [old or own for old, own in zip(earlier, natives, strict=True)]

    @staticmethod
    def for_backward(states: Sequence["State"], device: torch.device) -> list[_native.State]:
        is_captured = State._use(states, device)
        for each in states:
            each.has_trained = True
            each._is_replayed |= is_captured
        Recomputation.backward([each._recomputation for each in states])
        watch_optimizers()
        return [each._native for each in states]

    @staticmethod
    def _use(states: Sequence["State"], device: torch.device) -> bool:
        """Returns whether the device's current stream is being captured."""
        is_captured = is_capturing(device)
        for each in states:
            each._device = device
            if is_captured:
                each._outlive_capture()
        return is_captured

    def _outlive_capture(self) -> None:
        memory = self._native, self._serial_on
        if hasattr(torch.cuda.CUDAGraph, "retain_object"):
            torch.cuda.CUDAGraph.get_currently_capturing_graph().retain_object(memory)
        else:
            _captured[self._serial] = memory

    def _histories(self) -> bytes | None:
        """None if there are none, or if a capture forbids reading them."""
        return None if is_capturing(self._device) or (saved := self.save()) == EMPTY else saved

    def weight_version(self) -> int:
        """That of the module's parameter, whose changes a DTensor's local part does not show."""
        weight = getattr(self.owner(), "_parameters", {}).get("weight")
        return 0 if weight is None else version_of(weight)

    def drop_casts(self) -> None:
        self.kept.drop()
        if self.source:
            self.source.outdate()

    def end_step(self, discard_if: Tensor | None = None) -> None:
        self.drop_casts()
        self.has_trained = self._is_replayed
        if is_capturing(self._device):
            self._outlive_capture()
        self._recomputation.end_step(self._histories)
        flag = None if discard_if is None else discard_if.to(self._device, torch.float32)
        self._native.end_step(stream_of(self._device), None if flag is None else to_dlpack(flag))

    def follow(self, weight: str, leader: "tuple[State, str] | None") -> None:
        """Says whose cast of the input `weight` is multiplied with. None means its own.

        Only the leader records that cast, so its history is copied when the two part or are saved.
        """
        if self._leaders.get(weight) != leader:
            if not is_capturing(self._device):
                self._catch_up()
            self._leaders.pop(weight, None)
            self._leaders.update({weight: leader} if leader else {})

    def _catch_up(self) -> None:
        for weight, (state, other) in self._leaders.items():
            self.copy_from(state, _renaming(f"{other}.input", f"{weight}.input"))

    def copy_from(self, other: "State", rename: Rename) -> None:
        """Replaces each history for which `rename` gives one of the other's a name."""
        self._native.copy_from(other._native, rename, stream_of(other._device))

    def save(self) -> bytes:
        self._catch_up()
        return self._native.save(stream_of(self._device))

    def load(self, saved: bytes | None) -> None:
        """None empties it."""
        if not isinstance(saved, bytes | None):
            raise TypeError(f"expected scaling state as bytes, but got {type(saved).__name__}")
        self._recomputation.end_step(self._histories)
        self._native.load(EMPTY if saved is None else saved, stream_of(self._device))
        self.drop_casts()
        self._leaders.clear()
        self.usage.latest = None


def _renaming(old: str, new: str) -> Rename:
    return lambda name: new + name[len(old) :] if name.startswith(old) else None


def is_taken(module: torch.nn.Module) -> bool:
    return HANDLE in vars(module)


def state_in(module: torch.nn.Module) -> State:
    return state_of(vars(module)[HANDLE])


def state_of(handle: Tensor) -> State:
    """For a handle, an alias of one, or a copy. Only a copy is read, which waits for its device."""
    return (
        vars(handle).get("state")
        or _by_address.get((handle.device, handle.data_ptr()))
        or _by_serial[int(handle)]
    )


def states_of(handles: Sequence[Tensor]) -> list[State]:
    try:
        return [*map(_own_state, handles)]
    except AttributeError:
        return [*map(state_of, handles)]


@functools.cache
def watch_optimizers() -> None:
    # Which parameters an optimizer holds says little: they may be shards, master copies, or the
    # adapters beside a frozen layer.
    @torch.compiler.disable
    def end_steps(optimizer: Optimizer, *_: object) -> None:
        found_inf = getattr(optimizer, "found_inf", None)
        if torch.cuda.is_initialized() and torch.cuda.is_current_stream_capturing():
            KeptCasts.is_allowed = False
        for state in filter(None, (reference() for reference in _by_serial.valuerefs())):
            state.drop_casts()
            if state.has_trained:
                state.end_step(found_inf)

    register_optimizer_step_post_hook(end_steps)
