"""Serializes a rank's scaling state to one byte string, for a trainer's checkpoint."""

import io
import warnings
import zlib
from collections.abc import Callable, Sequence

import torch
import torch.distributed as dist
from torch import nn

import f8c

KEY = "f8c_scaling_state"
"""The name of the state in a checkpoint."""


def _is_distributed() -> bool:
    return dist.is_available() and dist.is_initialized()


def own_rank() -> int:
    return dist.get_rank() if _is_distributed() else 0


def pack(models: Sequence[nn.Module]) -> bytes:
    """Serializes this rank's amax histories. The call is not collective."""
    states = [{k: bytes(v) for k, v in f8c.scaling_state(each).items()} for each in models]
    torch.save(states, buffer := io.BytesIO())
    return zlib.compress(buffer.getvalue())


def gather(models: Sequence[nn.Module]) -> list[bytes]:
    """Returns every rank's `pack`, for trainers that save on one rank. The call is collective."""
    if not _is_distributed():
        return [pack(models)]
    by_rank = [b""] * dist.get_world_size()
    dist.all_gather_object(by_rank, pack(models))
    return by_rank


def restore(models: Sequence[nn.Module], saved_by: Callable[[int], bytes | None]) -> None:
    """Loads this rank's amax histories, or clears them if the checkpoint has none that match.

    `saved_by` maps a rank to its `pack`, or to None. A missing rank falls back to the state of rank
    0, which `load_scaling_state` accepts only if a single process saved it.
    """
    for model in models:
        f8c.load_scaling_state(model, {name: [] for name in f8c.scaling_state(model)})
    if not (packed := saved_by(own_rank()) or saved_by(0)):
        return
    states = torch.load(io.BytesIO(zlib.decompress(packed)), weights_only=True)
    for model, state in zip(models, states, strict=False):
        try:
            f8c.load_scaling_state(model, state)
        except f8c.Error as error:
            # Histories only decide the last bits, so a change of filter must not stop a resume.
            warnings.warn(f"f8c resumes with empty histories: {error}", stacklevel=2)


def scatter(models: Sequence[nn.Module], by_rank: Sequence[bytes]) -> None:
    """Restores the result of `gather`, on any number of ranks. The call is not collective."""
    restore(models, dict(enumerate(by_rank)).get)
