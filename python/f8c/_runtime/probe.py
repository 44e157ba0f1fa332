"""The switch with which `f8c.numerics` has every call observed."""

import contextlib
from collections.abc import Iterator, Sequence

from f8c import _native
from f8c._runtime.region import Region
from f8c._runtime.state import State


class Probe:
    active: "Probe | None" = None
    """For all threads, since a GPU's backward pass has one of its own."""
    gathers_wide = False
    """Whether FSDP2 is to gather wide weights, which an observed or a wide step reads."""

    def __init__(self) -> None:
        self.recorder = _native.Recorder()
        self._labels: dict[tuple[tuple[str, State], ...], int] = {}

    def observe(
        self, device: _native.Device, region: Region, states: Sequence[State]
    ) -> _native.Observer:
        scopes = tuple(zip(region.scopes, states, strict=True))
        return self.recorder.observe(
            device, str(self._labels.setdefault(scopes, len(self._labels)))
        )

    def scopes_of(self, label: str) -> Sequence[tuple[str, State]]:
        """For a layer's name in the recorder's report: how its weights' names start, and whose."""
        return list(self._labels)[int(label)]


@contextlib.contextmanager
def probing(probe: Probe | None) -> Iterator[None]:
    Probe.active, Probe.gathers_wide = probe, True
    try:
        yield
    finally:
        Probe.active, Probe.gathers_wide = None, False
