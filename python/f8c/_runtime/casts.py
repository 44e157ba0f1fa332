"""A weight's casts, made apart from the calls that read them."""

import functools
from typing import Any, NamedTuple, Protocol

import torch
from torch import Tensor

from f8c import _native
from f8c._options import dtype_name
from f8c._runtime.memory import empty_bytes, is_capturing, lend, native_device, stream_of


class Choice(NamedTuple):
    """Some of a weight's two casts: for the forward GEMM, and for the input's gradient."""

    forward: bool
    backward: bool

    def __or__(self, other: "Choice") -> "Choice":
        return Choice(self.forward or other.forward, self.backward or other.backward)

    def covers(self, other: "Choice") -> bool:
        return self | other == self


NEITHER, FORWARD = Choice(False, False), Choice(True, False)
BACKWARD, BOTH = Choice(False, True), Choice(True, True)


class Casts(NamedTuple):
    views: _native.CastViews
    choice: Choice
    memory: tuple[Tensor, ...]
    """What the views point into."""

    def joined(self, other: "Casts") -> "Casts":
        return Casts(
            self.views | other.views, self.choice | other.choice, self.memory + other.memory
        )


class Request(NamedTuple):
    """What one call asks of a weight."""

    choice: Choice
    later: Choice
    """What the call's backward pass will ask for."""
    states: list[_native.State]
    """The layer's histories, if the recipe has any."""
    records: bool
    """Whether it is a forward call in training, for which a delayed cast records its amax."""


class WeightKind(NamedTuple):
    """All that a weight's casts depend on, besides its values."""

    shape: tuple[int, ...]
    dtype: torch.dtype
    device: torch.device
    recipe: str
    is_transposed: bool

    @functools.cache  # noqa: B019
    def module(self) -> _native.Module:
        """A linear layer with such a weight, whose histories have the names of any layer's."""
        builder, dtype = _native.Builder("casts"), _native.DType[dtype_name(self.dtype)]
        x = builder.argument("input", dtype, (-1, self.shape[not self.is_transposed]), False)
        weight = builder.parameter("weight", dtype, self.shape, True)
        builder.result("y", builder.linear(x, weight, None, self.recipe, self.is_transposed))
        return _native.Module(native_device(self.device), builder.text(), False, False)

    def _caster_arguments(self) -> tuple[_native.Device, _native.Module, torch.device, Any]:
        device = self.device
        return native_device(device), self.module(), device, functools.partial(lend, device)

    @functools.cache  # noqa: B019
    def caster(self) -> _native.WeightCaster:
        return _native.WeightCaster(*self._caster_arguments())

    @functools.cache  # noqa: B019
    def shard_caster(self, rank: int, ranks: int) -> _native.ShardCaster:
        return _native.ShardCaster(*self._caster_arguments(), rank, ranks)


def cast_whole(weight: Tensor, kind: WeightKind, request: Request) -> Casts:
    caster, (choice, _, states, records) = kind.caster(), request
    memory = empty_bytes(caster.cast_bytes(choice), kind.device)
    views = caster.cast(weight, choice, records, memory, states, stream_of(kind.device))
    return Casts(views, choice, (memory,))


class WeightSource(Protocol):
    """Supplies a weight whose wide values are not in memory."""

    def whole(self) -> Tensor:
        """Returns the wide values, in a tensor that nothing else refers to."""

    def casts(self, request: Request) -> Casts | None:
        """Returns None if the call must cast the wide values itself."""

    def outdate(self) -> None:
        """Is called when the weight or its histories may have changed."""


def version_of(tensor: Tensor) -> int:
    return 0 if tensor.is_inference() else tensor._version


class KeptCasts:
    """One weight's casts, until the weight shows a change or `drop` is called."""

    is_allowed = True
    """Turned off for good once a CUDA graph has an optimizer's step, which it can replay unseen."""

    def __init__(self) -> None:
        self.drop()

    def drop(self) -> None:
        self._casts: Casts | None = None
        self._key: object = None
        self._storage: object = None
        """Held so that no other storage takes its identity."""
        self._has_recorded = False

    def get(self, weight: Tensor, version: int, kind: WeightKind, request: Request) -> Casts:
        """`version` is that of the parameter, of which `weight` may be a DTensor's local part."""
        if not KeptCasts.is_allowed or is_capturing(kind.device):
            return cast_whole(weight, kind, request)
        # FSDP2 gathers into the same storage each time, but at another address.
        storage = weight.untyped_storage()
        place = storage._cdata, weight.storage_offset(), weight.stride()
        if (key := (*place, version_of(weight), version, kind)) != self._key:
            self.drop()
        held = self._casts.choice if self._casts else NEITHER
        if (
            not (self._casts and held.covers(request.choice))
            or request.records > self._has_recorded
        ):
            self.drop()
            wanted = request._replace(choice=held | request.choice | request.later)
            self._casts = cast_whole(weight, kind, wanted)
            self._key, self._storage, self._has_recorded = key, storage, request.records
        return self._casts
