"""The calls that convert a model, and that undo it."""

import copy
from typing import Any

from torch import nn

from f8c._conversion import Conversion, Filter, apply
from f8c._errors import UnsupportedError
from f8c._module import Compiled, release
from f8c._native import Checkpoint
from f8c._recipe import recipe_text
from f8c._report import Report


def _settings(module: object, recipe: object, checkpoint: str) -> dict[str, Any]:
    if not isinstance(module, nn.Module):
        raise TypeError(f"expected a torch.nn.Module, but got {type(module).__name__}")
    if checkpoint not in Checkpoint.__members__:
        policies = ", ".join(map(repr, Checkpoint.__members__))
        raise ValueError(f"expected checkpoint to be one of {policies}, but got {checkpoint!r}")
    return {"recipe": recipe_text(recipe), "checkpoint": checkpoint}


def convert(
    model: nn.Module,
    recipe: object = "tensorwise",
    *,
    filter: Filter | None = None,
    insist: Filter | bool = False,
    checkpoint: str = "none",
) -> Report:
    """Makes the linear layers of `model` float8, in place, and fuses the ops around them.

    Args:
        recipe: A preset and any overrides, as inside `#f8.recipe<...>`, or a torchao
            `Float8LinearConfig`.
        filter: Is given each linear layer and its name, as torchao's `module_filter_fn` is, now and
            when the model gets more. One for which it is false stays as it is.
        insist: Makes float8 even the layers that stay wide by default: routers, those with fewer
            than 16 outputs, and those that the model widens to f32. It is a function like `filter`,
            or True for all.
        checkpoint: What backward keeps of each region: "none", "selective", "amax" or "full".
    """
    settings = _settings(model, recipe, checkpoint)
    is_filter = filter is None or callable(filter)
    if not (is_filter and (isinstance(insist, bool) or callable(insist))):
        raise TypeError("expected filter and insist to be functions of a layer and its name")
    settings |= {"strict": False, "has_filter": filter is not None, "insists": insist is True}
    apply(model, Conversion(settings, filter, insist))
    return Report(model)


def _twin_of(module: nn.Module, twins: dict[nn.Module, nn.Module]) -> nn.Module:
    """A copy of its tree, with the same tables of parameters and buffers."""
    if module not in twins:
        twin = twins[module] = object.__new__(type(module))
        for name, value in vars(module).items():
            is_own = isinstance(value, dict | set) and name not in ("_parameters", "_buffers")
            vars(twin)[name] = copy.copy(value) if is_own else value
        vars(twin).pop("_compiled_call_impl", None)
        for name, child in module._modules.items():
            twin._modules[name] = None if child is None else _twin_of(child, twins)
        release(twin)
    return twins[module]


def compile(
    module: nn.Module, recipe: object = "tensorwise", *, checkpoint: str = "none"
) -> Compiled:
    """Returns a module that runs all of `module` as one f8c function, and shares its parameters.

    Its arguments are as for `convert`, but every product with a weight is float8. A call that f8c
    cannot take raises UnsupportedError.
    """
    settings = _settings(module, recipe, checkpoint) | {"strict": True}
    twin = None if "forward" in vars(module) else _twin_of(module, {})
    if twin is not None:
        apply(twin, Conversion(settings, None, True))
    if not isinstance(twin, Compiled):
        name = type(module).__name__
        raise UnsupportedError(f"f8c cannot compile {name}: its forward is replaced or wrapped")
    return twin


def revert(model: nn.Module) -> None:
    """Gives every part of `model` back to PyTorch, in place, and drops their scaling state."""
    for module in model.modules():
        release(module)
