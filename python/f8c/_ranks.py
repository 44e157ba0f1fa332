"""Keeps each rank's scaling state its own on the way through a checkpoint.

torch.distributed.checkpoint (DCP) assumes that a value which is not a sharded tensor is the same on
all ranks, and writes one rank's copy. A key for each rank would avoid that, but DCP could then not
load the checkpoint on more ranks. Gathering in `scaling_state` would hang a program that calls it
on one rank. So the ranks exchange their states only when DCP plans a save.
"""

import codecs
import json
from typing import Any, SupportsIndex

import torch
import torch.distributed as dist

_RANK_KEY = "f8c.rank"
_LENGTH_BYTES = 8
"""A safetensors file starts with the length of its JSON header."""


def _rank() -> int:
    return dist.get_rank() if dist.is_available() and dist.is_initialized() else 0


def _split(saved: bytes) -> tuple[Any, bytes]:
    """Returns the header and the data of a safetensors file."""
    end = _LENGTH_BYTES + int.from_bytes(saved[:_LENGTH_BYTES], "little")
    return json.loads(saved[_LENGTH_BYTES:end]), saved[end:]


class _RankState(bytes):
    """One rank's state. It is pickled as plain bytes, or by DCP as a list of every rank's."""

    _store: Any = None

    def __create_write_items__(self, key: str, _: object) -> list[object]:
        """DCP calls this on every rank that has `key`, before any rank pickles the value."""
        from torch.distributed.checkpoint.planner_helpers import _create_write_items

        store = dist.distributed_c10d._get_default_store()
        self._store = torch._C._distributed_c10d.PrefixStore(f"f8c/{key}", store)
        self._store.set(str(_rank()), bytes(self))
        return list(_create_write_items(key, bytes(self)))

    def __reduce_ex__(self, protocol: SupportsIndex) -> tuple[Any, ...]:
        if self._store is None or not dist.is_initialized():
            # This is how pickle itself writes bytes, so torch.load accepts it under weights_only.
            return codecs.encode, (self.decode("latin1"), "latin1")
        others = [str(rank) for rank in range(dist.get_world_size()) if rank != _rank()]
        states = [self._store.get(rank) for rank in others if self._store.check([rank])]
        return list, ([bytes(self), *states],)

    def __deepcopy__(self, memo: object) -> "_RankState":
        return _RankState(self)


def mark_rank(saved: bytes) -> bytes:
    """Writes this process's rank into the metadata of a state, if there are several ranks."""
    if not (dist.is_available() and dist.is_initialized() and dist.get_world_size() > 1):
        return saved
    header, data = _split(saved)
    header["__metadata__"][_RANK_KEY] = str(_rank())
    text = json.dumps(header, separators=(",", ":")).encode()
    text += b" " * (-len(text) % _LENGTH_BYTES)
    return _RankState(len(text).to_bytes(_LENGTH_BYTES, "little") + text + data)


def own_state(states: list[bytes]) -> bytes | None:
    """Picks this rank's from valid states. One that was saved without a rank serves every rank."""
    for each in states:
        if _split(each)[0].get("__metadata__", {}).get(_RANK_KEY) in (None, str(_rank())):
            return bytes(each)
    return None
