"""Gives a forward call that activation checkpointing repeats the histories of its first run.

PyTorch repeats the call during backward, by which time a step may have ended or a state been
loaded. Autograd numbers its nodes in the order of their creation, so the number of the node whose
backward pass is running tells in which step the first run was.
"""

import collections
import threading
from collections.abc import Callable, Sequence
from typing import NamedTuple

import torch

from f8c import _native
from f8c._torch_state import is_in_backward

MAX_EARLIER_STEPS = 64
"""How many steps a state remembers, of those that ended while a call could still be repeated."""


class _EarlierStep(NamedTuple):
    nodes: range
    """The sequence numbers of the autograd nodes that were created in the step."""
    histories: bytes


keeps_graph = torch._C._autograd._get_current_graph_task_keep_graph
"""Whether the backward pass under way has `retain_graph`."""


def _may_be_repeated(is_training: bool, is_compiled: bool) -> bool:
    """Whether the current forward call may be inside a checkpoint."""
    if is_training:
        return is_compiled or torch._C._autograd._top_saved_tensors_default_hooks(False) is not None
    # A reentrant checkpoint's first run is in an autograd.Function, which turns off both AD modes.
    return not (torch._C._is_fwd_grad_enabled() or torch.is_inference_mode_enabled())


def is_in_checkpoint(is_training: bool) -> bool:
    """Whether `torch.utils.checkpoint` is known to be around the current forward call."""
    if not is_training:
        return not is_in_backward() and _may_be_repeated(is_training, is_compiled=False)
    hooks = torch._C._autograd._top_saved_tensors_default_hooks(False)
    return hooks is not None and getattr(hooks[0], "__module__", "") == "torch.utils.checkpoint"


class Recomputation:
    """Tracks the calls of one state, and copies its histories only if a step ends too early."""

    def __init__(self) -> None:
        self._earlier: collections.deque[_EarlierStep] = collections.deque(maxlen=MAX_EARLIER_STEPS)
        self._unrepeated = 0
        """This step's calls that may be in a checkpoint, and may yet be repeated."""
        self._unfinished = 0
        """This step's calls whose last backward pass has not run."""
        self._has_repeats = False
        self._first_node = 0
        self._thread = 0

    def _histories_at(self, node: int) -> _native.State | None:
        """A copy of those of the step that made the autograd node, unless that step is current."""
        self._has_repeats = True
        for step in self._earlier:
            if node in step.nodes:
                state = _native.State()
                state.load(step.histories, 0)
                return state
        self._unrepeated -= not keeps_graph()
        return None

    @staticmethod
    def forward(
        trackers: Sequence["Recomputation"], *, is_training: bool, is_compiled: bool
    ) -> list[_native.State | None] | None:
        """Notes a call on several states. For a repeat, returns any earlier histories of each."""
        if (node := torch._C._current_autograd_node()) is not None:
            return [each._histories_at(node._sequence_nr()) for each in trackers]
        is_repeatable, thread = _may_be_repeated(is_training, is_compiled), threading.get_ident()
        for each in trackers:
            each._unrepeated += is_repeatable
            each._unfinished += is_repeatable or is_training
            each._thread = thread
        return None

    @staticmethod
    def backward(trackers: Sequence["Recomputation"]) -> None:
        for each in () if keeps_graph() else trackers:
            each._unfinished -= 1

    def end_step(self, save: Callable[[], bytes | None]) -> None:
        """Call it before the histories change. `save` returns them, or None if there are none."""
        # Each thread numbers its nodes separately.
        if threading.get_ident() == self._thread:
            first, self._first_node = self._first_node, torch._C._autograd._get_sequence_nr()
            # Offloading and torch.compile look like checkpoints, but never repeat a call.
            may_repeat = self._unrepeated > 0 and (self._has_repeats or self._unfinished > 0)
            if may_repeat and (histories := save()):
                self._earlier.append(_EarlierStep(range(first, self._first_node), histories))
        self._unrepeated, self._unfinished, self._has_repeats = 0, 0, False
