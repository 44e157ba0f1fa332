"""The scaling state of each module that f8c has taken, and when its steps end."""

import functools
import itertools
import weakref

import torch
from torch import Tensor
from torch.optim.optimizer import Optimizer, register_optimizer_step_post_hook

from f8c import _native
from f8c._memory import capsule, stream_of

_serials = itertools.count()
_states: "weakref.WeakValueDictionary[int, State]" = weakref.WeakValueDictionary()
_trained: "weakref.WeakSet[State]" = weakref.WeakSet()
"""Those whose backward pass has run since their last step."""


class State:
    def __init__(self, owner: torch.nn.Module) -> None:
        self.owner = weakref.ref(owner)
        self._native = _native.State()
        self._device = torch.device("cpu")
        self._is_replayed = False
        """A CUDA graph may run its backward pass at any time, unseen."""

    def on(self, device: torch.device, *, in_backward: bool) -> _native.State:
        """For a call on that device."""
        self._device = device
        if in_backward:
            _watch_optimizers()
            _trained.add(self)
            self._is_replayed |= device.type == "cuda" and torch.cuda.is_current_stream_capturing()
        return self._native

    def end_step(self, discard_if: Tensor | None = None) -> None:
        if not self._is_replayed:
            _trained.discard(self)
        flag = None if discard_if is None else discard_if.to(self._device, torch.float32)
        self._native.end_step(stream_of(self._device), capsule(flag))

    def save(self) -> bytes:
        return self._native.save(stream_of(self._device))

    def load(self, saved: bytes | None) -> None:
        """None empties it."""
        if not isinstance(saved, bytes | None):
            raise TypeError(f"expected scaling state as bytes, but got {type(saved).__name__}")
        self._native.load(
            _native.State().save(0) if saved is None else saved, stream_of(self._device)
        )


def new_handle(owner: torch.nn.Module) -> Tensor:
    """A tensor that stands for a new state, and keeps it alive.

    To torch.compile a tensor is an input, so that like blocks share one graph and not one state.
    """
    serial = next(_serials)
    with torch.inference_mode(False):
        handle = torch.tensor(serial, device="cpu")
    _states[serial] = vars(handle)["state"] = State(owner)
    return handle


def state_of(handle: Tensor) -> State:
    return vars(handle).get("state") or _states[int(handle)]


@functools.cache
def _watch_optimizers() -> None:
    # Which parameters an optimizer holds says little: they may be shards, master copies, or the
    # adapters beside a frozen layer.
    @torch.compiler.disable
    def end_steps(optimizer: Optimizer, *_: object) -> None:
        for state in list(_trained):
            state.end_step(getattr(optimizer, "found_inf", None))

    register_optimizer_step_post_hook(end_steps)
