"""The scaling state of a whole model."""

import itertools
from collections.abc import Mapping
from typing import Any

from torch import nn

from f8c._module import is_taken
from f8c._native import Error
from f8c._ranks import mark_rank, own_state
from f8c._state import State, state_of

_WRAPPERS = {"_checkpoint_wrapped_module", "_orig_mod"}
"""Parts of a path that depend on how the model is run."""


def _unwrapped(path: str) -> str:
    return ".".join(part for part in path.split(".") if part not in _WRAPPERS)


def _states(model: nn.Module) -> dict[str, State]:
    while isinstance(model, nn.parallel.DistributedDataParallel):
        model = model.module
    pieces: dict[str, Any] = {k: v for k, v in model.named_modules() if is_taken(v)}
    return {_unwrapped(name): state_of(each._f8c_handle) for name, each in pieces.items()}


def end_step(model: nn.Module) -> None:
    """Appends this step's amaxes to their histories, as the step of any optimizer does."""
    for state in _states(model).values():
        state.end_step()


def scaling_state(model: nn.Module) -> dict[str, bytes]:
    """Returns this rank's histories by module, for formats that drop a state_dict's metadata.

    It is not collective. torch.distributed.checkpoint stores every rank's result under one key.
    """
    return {name: mark_rank(state.save()) for name, state in _states(model).items()}


def load_scaling_state(model: nn.Module, saved: Mapping[str, bytes | list[bytes]]) -> None:
    """Call it after `load_state_dict`. If it raises an error, nothing has changed.

    A module for which `saved` has only the histories of other ranks gets empty ones.
    """
    states = _states(model)
    for name in sorted(states.keys() ^ saved.keys()):
        where = "the model" if name in states else "the saved state"
        raise Error(f"cannot load scaling state: only {where} has the converted module '{name}'")
    by_rank = {name: each if isinstance(each, list) else [each] for name, each in saved.items()}
    trial = State(model)
    for each in itertools.chain(*by_rank.values()):
        trial.load(each)
    for name, state in states.items():
        state.load(own_state(by_rank[name]))
