"""Keeps a tensor-parallel block's collectives the same on all of its ranks.

A fused block may have fewer collectives than DTensor would run, or float8 ones. Whether a call is
fused is each rank's own decision, which a hook on one rank can change. So a rank compares its
choice with the others' whenever it differs from that of the block's last call.
"""

import contextlib
import threading
from collections.abc import Iterator

from torch import nn

from f8c._parallel.agreement import agree, parallel_weight
from f8c._runtime.state import state_in


class _Current(threading.local):
    watch: "ExchangeWatch | None" = None


_current = _Current()


class ExchangeWatch:
    def __init__(self, block: nn.Module) -> None:
        self._name = state_in(block).usage.name
        self._group = parallel_weight(block).device_mesh.get_all_groups()[-1]
        self._latest: str | None = None

    @contextlib.contextmanager
    def watching(self) -> Iterator[None]:
        earlier, _current.watch = _current.watch, self
        try:
            yield
        finally:
            _current.watch = earlier

    def note(self, changes: str) -> None:
        if changes != self._latest:
            how = f"fused, {changes}" if changes else "with DTensor's own collectives"
            claim = f"runs '{self._name}' {how}; hooks and modes must be alike on all ranks"
            agree([claim], f"run '{self._name}' {how}", self._group)
            self._latest = changes


def note_exchanges(changes: str) -> None:
    """Call it before a graph's first collective. `changes` says how fusion has changed those."""
    if watch := _current.watch:
        _current.watch = None  # The graphs of the block's parts are not the block's own.
        watch.note(changes)
