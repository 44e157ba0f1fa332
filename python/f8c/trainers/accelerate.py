"""Float8 training with accelerate."""

import weakref
from collections.abc import Callable
from pathlib import Path
from typing import Any

from accelerate import Accelerator
from torch import nn

import f8c
from f8c.trainers._checkpoints import KEY, own_rank, pack, restore

__all__ = ["convert"]


def _path(folder: str, rank: int) -> Path:
    return Path(folder, f"{KEY}_{rank}.bin")


def _after_next_load(module: nn.Module, action: Callable[[], None]) -> None:
    def hook(*_: object) -> None:
        handle.remove()
        action()

    handle = module.register_load_state_dict_post_hook(hook)


class _Hooks:
    """Saves and loads the scaling state of one accelerator's models, with one file per rank."""

    def __init__(self, accelerator: Accelerator) -> None:
        self.models: weakref.WeakKeyDictionary[nn.Module, None] = weakref.WeakKeyDictionary()
        """An ordered set. It is weak so that `Accelerator.free_memory` still frees a model."""
        accelerator.register_save_state_pre_hook(self._save)
        accelerator.register_load_state_pre_hook(self._load)

    def _save(self, prepared: object, weights: object, folder: str) -> None:
        _path(folder, own_rank()).write_bytes(pack([*self.models]))

    def _load(self, unloaded: list[nn.Module], folder: str) -> None:
        def saved_by(rank: int) -> bytes | None:
            path = _path(folder, rank)
            return path.read_bytes() if path.exists() else None

        def restore_all() -> None:
            restore([*self.models], saved_by)

        # Loading weights empties the histories. Accelerate loads sharded models before it calls
        # this hook, and the models in `unloaded` afterwards.
        for each in unloaded:
            _after_next_load(each, restore_all)
        if not unloaded:
            restore_all()


_hooks: weakref.WeakKeyDictionary[Accelerator, _Hooks] = weakref.WeakKeyDictionary()


def convert(
    accelerator: Accelerator, model: nn.Module, recipe: object = "tensorwise", **options: Any
) -> f8c.Report:
    """Calls `f8c.convert`, and makes `save_state` and `load_state` include the amax histories.

    Call this function before `accelerator.prepare`. `recipe` and `options` are passed to
    `f8c.convert`. If you have several models, convert them in the same order in every run.
    """
    report = f8c.convert(model, recipe, **options)
    if accelerator not in _hooks:
        _hooks[accelerator] = _Hooks(accelerator)
    _hooks[accelerator].models[model] = None
    return report
