"""Two places where Hugging Face's models need more than any other `nn.Module` does."""

import functools
import inspect
import sys
from collections.abc import Callable, Iterator
from typing import Any

from torch import nn

from f8c import _checkpoints, _stored

_Setter = Callable[[Any], None]


def _forward_of_class(layer: nn.Module, *args: Any, **kwargs: Any) -> Any:
    return type(layer).forward(layer, *args, **kwargs)


def _is_of_transformers(value: object) -> bool:
    owner = value if inspect.isfunction(value) else type(value)
    return str(owner.__module__).startswith("transformers.") and not isinstance(value, nn.Module)


def _wrapped_forwards(layer: nn.Module, wrapper: Any, depth: int = 4) -> Iterator[_Setter]:
    """Finds where a wrapper of transformers' tensor or expert parallelism keeps the usual forward.

    That is in the wrapper's closure, or in objects which the closure leads to.
    """
    if depth == 0 or not _is_of_transformers(wrapper):
        return
    places: list[tuple[Any, str]]
    if inspect.isfunction(wrapper):
        places = [(each, "cell_contents") for each in wrapper.__closure__ or ()]
    else:
        places = [(wrapper, name) for name in getattr(wrapper, "__dict__", ())]
    for place, name in places:
        inner = getattr(place, name)
        is_usual = inspect.ismethod(inner) and inner.__func__ is type(layer).forward
        is_usual = is_usual and inner.__self__ is layer
        if is_usual or (type(inner) is functools.partial and inner.func is _forward_of_class):
            yield functools.partial(setattr, place, name)
        else:
            yield from _wrapped_forwards(layer, inner, depth - 1)


def has_parallel_forward(layer: nn.Module) -> bool:
    return any(_wrapped_forwards(layer, vars(layer).get("forward")))


def follow_class(layer: nn.Module) -> None:
    """Makes transformers' parallel wrapper call the forward of the layer's current class."""
    for replace in _wrapped_forwards(layer, vars(layer).get("forward")):
        replace(functools.partial(_forward_of_class, layer))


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
