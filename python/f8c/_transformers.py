"""Two places where Hugging Face's models need more than any other `nn.Module` does."""

import functools
import inspect
import sys
from types import CellType
from typing import Any

from torch import nn

from f8c import _checkpoints, _stored


def _forward_of_class(layer: nn.Module, *args: Any, **kwargs: Any) -> Any:
    return type(layer).forward(layer, *args, **kwargs)


def _wrapped_forward(layer: nn.Module) -> CellType | None:
    """Where transformers' own tensor parallelism keeps the usual forward, if it has wrapped it."""
    wrapper = vars(layer).get("forward")
    if not (inspect.isfunction(wrapper) and wrapper.__module__.startswith("transformers.")):
        return None
    cells = dict(zip(wrapper.__code__.co_freevars, wrapper.__closure__ or (), strict=True))
    inner = (cell := cells.get("original_forward")) and cell.cell_contents
    is_usual = getattr(inner, "__func__", None) is type(layer).forward
    return cell if is_usual or getattr(inner, "func", None) is _forward_of_class else None


def has_parallel_forward(layer: nn.Module) -> bool:
    return _wrapped_forward(layer) is not None


def follow_class(layer: nn.Module) -> None:
    """Makes transformers' tensor-parallel wrapper call the forward of the layer's current class."""
    if cell := _wrapped_forward(layer):
        cell.cell_contents = functools.partial(_forward_of_class, layer)


def watch_saves() -> None:
    """Has `save_pretrained` widen stored weights, whose scales `from_pretrained` would drop."""
    if module := sys.modules.get("transformers.modeling_utils"):
        _wrap_save(module.PreTrainedModel)


@functools.cache
def _wrap_save(cls: Any) -> None:
    save = cls.save_pretrained

    @functools.wraps(save)
    def save_wide(model: nn.Module, *args: Any, **kwargs: Any) -> Any:
        call = inspect.signature(save).bind(model, *args, **kwargs)
        # A model with PEFT adapters from `add_adapter` saves only those.
        has_adapters = getattr(model, "_hf_peft_config_loaded", False)
        if any(map(_stored.is_stored, model.modules())) and not has_adapters:
            given = call.arguments.get("state_dict")
            saved = model.state_dict() if given is None else given
            call.arguments["state_dict"] = _checkpoints.widen_stored(model, saved)
        return save(*call.args, **call.kwargs)

    cls.save_pretrained = save_wide
