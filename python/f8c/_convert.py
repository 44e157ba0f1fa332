"""Chooses the pieces of a model that f8c takes."""

import copy
import re
from collections.abc import Callable
from dataclasses import dataclass

from torch import nn

from f8c._errors import UnsupportedError
from f8c._model import Model
from f8c._module import Compiled, release, take
from f8c._native import Checkpoint
from f8c._recipe import recipe_text
from f8c._settings import Settings, is_linear

Filter = Callable[[nn.Module, str], bool]


@dataclass(frozen=True)
class Report:
    """What `convert` did. Print it to see like layers on one line."""

    taken: dict[str, str]
    """The largest pieces, by their names in the model, and what each is."""
    left: dict[str, str]
    """Each other module that holds a linear layer or a matrix of weights, and why it stays."""

    def __str__(self) -> str:
        lines = []
        for title, entries in (("f8c took", self.taken), ("PyTorch keeps", self.left)):
            groups: dict[tuple[str, str], list[str]] = {}
            for name, text in entries.items():
                pattern = re.sub(r"\b\d+\b", "*", name), re.sub(r"\b\d+(?=[.'])", "*", text)
                groups.setdefault(pattern, []).append(name)
            lines.append(f"{title}:" if entries else f"{title} nothing.")
            for (names_like, _), names in groups.items():
                label = f"{names_like} ({len(names)})" if len(names) > 1 else names[0]
                lines.append(f"  {label or 'the model'}: {entries[names[0]]}")
        return "\n".join(lines)


def _settings(module: object, recipe: object, checkpoint: str, is_strict: bool) -> Settings:
    if not isinstance(module, nn.Module):
        raise TypeError(f"expected a torch.nn.Module, but got {type(module).__name__}")
    if checkpoint not in Checkpoint.__members__:
        policies = ", ".join(map(repr, Checkpoint.__members__))
        raise ValueError(f"expected checkpoint to be one of {policies}, but got {checkpoint!r}")
    return Settings.restore(
        {"recipe": recipe_text(recipe), "checkpoint": checkpoint, "strict": is_strict}
    )


def _has_other_matrices(module: nn.Module) -> bool:
    """As the experts of a mixture may, which users would expect to hear of."""
    return not isinstance(module, nn.Embedding | nn.Linear) and any(
        not nn.parameter.is_lazy(each) and each.dim() > 1 for each in module.parameters(False)
    )


class _Choice:
    """Decides from the leaves up, and changes nothing."""

    def __init__(self, settings: Settings, wants: Filter | None) -> None:
        self.settings, self.wants = settings, wants
        self.models: dict[nn.Module, Model] = {}
        """Those inside a larger piece too, which serve a call that it cannot take."""
        self.reasons: dict[nn.Module, str] = {}

    def visit(self, module: nn.Module, name: str) -> str | None:
        """Returns what PyTorch keeps of it: its path from there, or "" for itself, or None."""
        if module not in self.models and module not in self.reasons:
            inner = {
                key: self.visit(child, f"{name}.{key}".lstrip("."))
                for key, child in module.named_children()
                if not isinstance(module, nn.MultiheadAttention)
                and any(map(is_linear, child.modules()))
            }
            kept = [f"{key}.{path}".rstrip(".") for key, path in inner.items() if path is not None]
            if type(module).forward is nn.Module.forward:
                return kept[0] if kept else None
            try:
                if kept:
                    raise UnsupportedError(f"it holds '{kept[0]}'")
                self.models[module] = self._model_of(module, name)
            except UnsupportedError as error:
                self.reasons[module] = str(error)
        return "" if module in self.reasons else None

    def _model_of(self, module: nn.Module, name: str) -> Model:
        if isinstance(module, nn.MultiheadAttention):
            raise UnsupportedError("f8c has no attention, and it never calls its linear layer")
        if is_linear(module) and self.wants and not self.wants(module, name):
            raise UnsupportedError("the filter refuses it")
        parts = module.modules()
        if self.wants and any(_has_other_matrices(m) and not is_linear(m) for m in parts):
            raise UnsupportedError("it has weights outside linear layers, which no filter allows")
        if "forward" in vars(module):
            raise UnsupportedError("its forward has been replaced")
        if nn.utils.parametrize.is_parametrized(module):
            raise UnsupportedError("it is parametrized")
        if type(module).__name__.endswith("Attention"):
            # A trace would only say so less clearly, and later.
            raise UnsupportedError("f8c has no attention")
        model = self.settings.guess_model(module)
        if model.linears == 0:
            raise UnsupportedError("it runs no linear layer")
        return model

    def report(self, root: nn.Module) -> Report:
        taken: dict[str, str] = {}
        left: dict[str, str] = {}
        inside: set[nn.Module] = set()
        for name, module in root.named_modules():
            if module in self.reasons:
                left[name] = f"{type(module).__name__}: {self.reasons[module]}"
            elif module in self.models and module not in inside:
                inside.update(module.modules())
                fused = f", with {self.models[module].linears} linear layers"
                taken[name] = type(module).__name__ + fused * (self.models[module].linears > 1)
            elif module not in inside and _has_other_matrices(module):
                left[name] = f"{type(module).__name__}: its weights are not in linear layers"
        return Report(taken, left)


def convert(
    model: nn.Module,
    recipe: object = "tensorwise",
    *,
    filter: Filter | None = None,
    checkpoint: str = "none",
) -> Report:
    """Has f8c run the largest pieces of `model` that it can fuse, in place.

    Args:
        recipe: A preset and any overrides, as inside `#f8.recipe<...>`, or a torchao
            `Float8LinearConfig`.
        filter: Is given each linear layer and its name, as torchao's `module_filter_fn` is. One
            for which it is false stays as it is.
        checkpoint: What backward keeps of each piece: "none", "selective", "amax" or "full".
    """
    choice = _Choice(_settings(model, recipe, checkpoint, is_strict=False), filter)
    if any(map(is_linear, model.modules())):
        choice.visit(model, "")
    # A piece from an earlier call would hide a part that now has other settings.
    for module in choice.reasons:
        if not is_linear(module) and not choice.models.keys().isdisjoint(module.modules()):
            release(module)
    for module, traced in choice.models.items():
        take(module, choice.settings, traced)
    return choice.report(model)


def _twin_of(module: nn.Module, twins: dict[nn.Module, nn.Module]) -> nn.Module:
    """A copy of its tree, with the same tables of parameters and buffers."""
    if module not in twins:
        twin = twins[module] = object.__new__(type(module))
        for name, value in vars(module).items():
            is_own = isinstance(value, dict | set) and name not in ("_parameters", "_buffers")
            vars(twin)[name] = copy.copy(value) if is_own else value
        vars(twin).pop("_compiled_call_impl", None)
        twin._modules = {
            k: v if v is None else _twin_of(v, twins) for k, v in twin._modules.items()
        }
        release(twin)
    return twins[module]


def compile(
    module: nn.Module, recipe: object = "tensorwise", *, checkpoint: str = "none"
) -> Compiled:
    """Returns a module that runs all of `module` as one f8c function, and shares its parameters.

    Its arguments are as for `convert`. A call that f8c cannot take raises UnsupportedError.
    """
    settings = _settings(module, recipe, checkpoint, is_strict=True)
    if "forward" in vars(module):
        name = type(module).__name__
        raise UnsupportedError(f"f8c cannot compile {name}: its forward has been replaced")
    return take(_twin_of(module, {}), settings, None)


def revert(model: nn.Module) -> None:
    """Gives every piece of `model` back to PyTorch, in place, and drops their scaling state."""
    for module in model.modules():
        release(module)
