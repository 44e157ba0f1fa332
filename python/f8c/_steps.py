"""The scaling state of a whole model."""

import itertools
from collections.abc import Mapping
from typing import Any

from torch import nn

from f8c._native import Error
from f8c._ranks import mark_rank, own_state
from f8c._rules import check_module
from f8c._runtime.state import EMPTY, Rename, State, is_taken, state_in

_WRAPPERS = {"_checkpoint_wrapped_module", "_fsdp_wrapped_module", "_orig_mod"}
"""Parts of a path that depend on how the model is run."""


def _unwrapped(path: str) -> str:
    return ".".join(part for part in path.split(".") if part not in _WRAPPERS)


def modules_by_name(model: nn.Module) -> dict[str, nn.Module]:
    """By the names that they have without wrappers."""
    while isinstance(model, nn.parallel.DistributedDataParallel):
        model = model.module
    return {_unwrapped(name): each for name, each in model.named_modules()}


def has_state(module: Any) -> bool:
    """Whether it can have histories of its own."""
    return is_taken(module) and (module._f8c_is_stock or module._f8c_has_bare_matrices)


def restore_state(module: nn.Module, saved: bytes | None) -> None:
    """Call it for a module and then for each of its parts.

    Bytes that a module with parts was saved with, as in version 1, may hold histories of those
    parts. Each history goes to the innermost module on its path that has a state.
    """
    state, parts = state_in(module), {}
    if saved not in (None, EMPTY):
        parts = {f"{k}.": v for k, v in modules_by_name(module).items() if k and has_state(v)}

    def share_of(path: str) -> Rename:
        def rename(name: str) -> str | None:
            owner = max((each for each in parts if name.startswith(each)), key=len, default="")
            return name.removeprefix(path) if owner == path else None

        return rename

    state.load(None if parts else saved)
    if parts:
        whole = State(module)
        whole.load(saved)
        state.copy_from(whole, share_of(""))
        for path, part in parts.items():
            state_in(part).inherited.insert(0, (whole, share_of(path)))
    take_inherited(module)


def take_inherited(module: nn.Module) -> None:
    """The outermost module's histories come last and win, since its function was what ran."""
    state = state_in(module)
    while state.inherited:
        state.copy_from(*state.inherited.pop(0))


def _states(model: nn.Module) -> dict[str, State]:
    return {
        name: state_in(each) for name, each in modules_by_name(model).items() if has_state(each)
    }


def end_step(model: nn.Module) -> None:
    """Appends this step's amaxes to the amax histories, and clears the cached weight casts.

    Every `torch.optim` step does this automatically. Call this function after updating the weights
    in any other way.
    """
    check_module(model)
    for module in filter(is_taken, model.modules()):
        state_in(module).end_step()


def scaling_state(model: nn.Module) -> dict[str, bytes]:
    """Returns this rank's amax histories by layer name, for `load_scaling_state`.

    A `state_dict` holds the histories only in its metadata. Use this function with formats that
    drop the metadata, such as safetensors and `torch.distributed.checkpoint`.

    The call is not collective. `torch.distributed.checkpoint` stores the results of all ranks under
    one key.
    """
    return {name: mark_rank(state.save()) for name, state in _states(model).items()}


def load_scaling_state(model: nn.Module, saved: Mapping[str, bytes | list[bytes]]) -> None:
    """Restores the amax histories that `scaling_state` returned.

    Call this function after `load_state_dict`, because loading weights replaces the histories. A
    rank that is missing from `saved` starts with empty histories, unless a single process saved the
    state. If the call raises an error, the model is unchanged.
    """
    modules = modules_by_name(model)
    for name in sorted(saved.keys() - modules.keys()):
        raise Error(f"cannot load scaling state: only the saved state has the module '{name}'")
    for name, module in modules.items():
        parts = name.split(".")
        holders = (".".join(parts[:count]) for count in range(len(parts) + 1))
        if getattr(module, "_f8c_is_stock", False) and saved.keys().isdisjoint(holders):
            raise Error(f"cannot load scaling state: only the model has the float8 layer '{name}'")
    by_rank = {name: each if isinstance(each, list) else [each] for name, each in saved.items()}
    trial = State(model)
    for each in itertools.chain(*by_rank.values()):
        trial.load(each)
    for name, module in modules.items():
        if is_taken(module):
            restore_state(module, own_state(by_rank.get(name, [])))
