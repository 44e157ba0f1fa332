"""Chooses the float8 layers of a model, when it is converted and when it gets more."""

import functools
import weakref
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Any, SupportsIndex

import torch
from torch import nn

from f8c import _heads, _rules, _stored, _transformers
from f8c._blocks import can_take, take_holders
from f8c._capture.block import Family
from f8c._module import is_float8_layer, release, take
from f8c._native import Error
from f8c._options import LayerOptions
from f8c._parallel.agreement import agree_on_layers
from f8c._parallel.fsdp import watch_gathers
from f8c._runtime.budget import Budget
from f8c._runtime.memory import align_parameters
from f8c._runtime.state import is_taken, state_in, watch_optimizers

Filter = Callable[[nn.Module, str], bool]
CONVERSIONS = "_f8c_conversions"
"""The attribute in which a model keeps the conversions that were applied to it."""

_models: "weakref.WeakSet[nn.Module]" = weakref.WeakSet()
"""The converted models, whose later layers are converted too."""
_members: "weakref.WeakSet[nn.Module]" = weakref.WeakSet()
"""All modules of those models."""


def _lost_filter(layer: nn.Module, name: str) -> bool:
    """Stands for a filter that a pickle left out."""
    return False


def _ask(question: Filter, layer: nn.Module, name: str) -> bool | None:
    """None if the layer is experts, and the filter was written for linear layers alone."""
    try:
        return bool(question(layer, name))
    except Exception:
        if _rules.is_linear(layer):
            raise
        return None


class Conversion:
    """The arguments of one `convert` or `compile`, and the traces that its blocks share."""

    _unpickled: "weakref.WeakValueDictionary[int, Conversion]" = weakref.WeakValueDictionary()

    def __init__(
        self, settings: dict[str, Any], wants: Filter | None, insists: Filter | bool
    ) -> None:
        self.settings = settings
        """What a pickle holds of it, which is plain data."""
        self.is_whole: bool = settings["strict"]
        """Whether a call must run as one function, or else be refused."""
        self.wants, self.insists = wants, insists
        self.families: dict[Hashable, Family] = {}
        limit = settings.get("memory_budget")
        self.budget = None if limit is None else Budget(limit)
        watch_gathers()
        if settings.get("keep_casts") or settings.get("float8_all_gather"):
            watch_optimizers()

    @classmethod
    def restore(cls, pickled: "dict[str, Any] | Conversion") -> "Conversion":
        """Modules that shared a conversion do so again when they are unpickled."""
        if isinstance(pickled, Conversion):
            return pickled
        wants = _lost_filter if pickled.get("has_filter") else None
        restored = cls(pickled, wants, pickled.get("insists", True))
        return cls._unpickled.setdefault(id(pickled), restored)

    def __reduce_ex__(self, protocol: SupportsIndex) -> tuple[Any, ...]:
        return dict, (self.settings,)

    def __deepcopy__(self, memo: object) -> "Conversion":
        return Conversion(self.settings, self.wants, self.insists)

    def options(self, *, insists: bool) -> LayerOptions:
        return LayerOptions(
            recipe=self.settings["recipe"],
            checkpoint=self.settings["checkpoint"],
            insists=insists,
            takes_bare_products=self.wants is None,
            gathers_float8=self.settings.get("float8_all_gather", False),
            keeps_casts=self.settings.get("keep_casts", False),
            fuses_accumulation=self.settings.get("fuse_accumulation", False),
            has_budget=self.budget is not None,
        )

    def decide(self, layer: Any, name: str, parent: nn.Module | None) -> LayerOptions | str:
        """Returns the layer's options, or the reason why it is not to be float8."""
        if self.wants is _lost_filter:
            return "the filter was not pickled, so it cannot be asked"
        if self.wants and not (is_wanted := _ask(self.wants, layer, name)):
            return "the filter refuses it" if is_wanted is False else "the filter fails on experts"
        if "forward" in vars(layer) and not _transformers.has_parallel_forward(layer):
            return "its forward has been replaced"
        if reason := _rules.why_impossible(layer, parent):
            return reason
        insists = bool(_ask(self.insists, layer, name) if callable(self.insists) else self.insists)
        if not _rules.is_linear(layer):
            options = self.options(insists=insists)._replace(has_experts=True)
            return options if can_take(layer) else "its class cannot be changed"
        if _stored.is_stored(layer):
            recipe, codes, scale = self.settings["recipe"], layer.weight_codes, layer.weight_scale
            if reason := _stored.why_unusable(recipe, codes.shape, scale):
                raise Error(f"cannot convert '{name}', which is stored in float8: {reason}")
        if not insists and (reason := _rules.why_wide_by_default(layer, name, parent)):
            return reason
        is_transposed = not isinstance(layer, nn.Linear)
        return self.options(insists=insists)._replace(is_transposed=is_transposed)


def _layers(model: nn.Module) -> Iterator[tuple[str, nn.Module, nn.Module | None]]:
    """Each linear layer and each module of experts once, with its name and its parent."""
    modules = dict(model.named_modules())
    for name, module in modules.items():
        if _rules.is_layer(module):
            yield name, module, modules[name.rpartition(".")[0]] if name else None


def why_not_float8(model: nn.Module, conversion: Conversion, layer: nn.Module) -> str:
    """Why a layer of the model will still be wide after the conversion, or nothing."""
    name, _, parent = next(each for each in _layers(model) if each[1] is layer)
    decision = conversion.decide(layer, name, parent)
    return decision if isinstance(decision, str) and not is_float8_layer(layer) else ""


def _take_layers(
    model: nn.Module, conversions: Sequence[Conversion], only: set[nn.Module] | None
) -> Conversion | None:
    """Gives each layer to the latest conversion that wants it, and returns one that got any.

    If a filter raises an error, nothing has changed.
    """
    decisions, taker = [], None
    for name, layer, parent in _layers(model):
        if only is None or layer in only:
            for conversion in reversed(conversions):
                decision = conversion.decide(layer, name, parent)
                if isinstance(decision, LayerOptions):
                    break
            decisions.append((name, layer, conversion, decision))
    is_narrow = _rules.is_mostly_narrow(model)
    for name, layer, conversion, decision in decisions:
        if isinstance(decision, LayerOptions):
            take(layer, taker := conversion, decision, name)
            # It turns float8 with the first call in 16 bits, as when the model is cast later.
            may_demote = is_narrow and not (decision.insists or decision.has_experts)
            if may_demote and _rules.is_f32(layer):
                state_in(layer).usage.demote("weight", _rules.WIDENED)
        elif not is_float8_layer(layer):
            vars(layer)[_rules.LEFT] = decision
    return taker


def apply(model: nn.Module, conversion: Conversion, only: set[nn.Module] | None = None) -> None:
    """Converts the layers of `model`, or those among `only`."""
    # A part of a converted model keeps the names that its modules have in the whole.
    is_part = is_taken(model) and model not in _models
    names = {e: state_in(e).usage.name for e in model.modules() if is_part and is_taken(e)}
    _take_layers(model, [conversion], only)
    take_holders(model, conversion, renews=only is None and conversion.wants is None)
    for module, name in names.items():
        state_in(module).usage.name = name
    for module in model.modules():
        align_parameters(module)
    earlier = vars(model).get(CONVERSIONS, []) if conversion.wants else []
    watch(model, [*earlier, conversion])


def watch(model: nn.Module, conversions: list[Conversion]) -> None:
    """Has the conversions decide about the layers that the model gets later."""
    vars(model).update({CONVERSIONS: conversions, "_f8c_before_call": _CatchUp(model)})
    _models.add(model)
    _stored.mark_ties(model)
    _members.update(model.modules())
    _watch_registrations()


def _decide_about_new(model: nn.Module, part: nn.Module) -> None:
    new = set()
    for layer in filter(_rules.is_layer, part.modules()):
        # A copy of a layer has the decision about its original, which stands only if it is stored.
        if layer not in _members and not _stored.is_stored(layer):
            release(layer)
        if not is_taken(layer) and vars(layer).get(_rules.LEFT) in (None, _rules.LAZY):
            new.add(layer)
    _members.update(new)
    if new and (conversion := _take_layers(model, vars(model)[CONVERSIONS], new)):
        take_holders(model, conversion, renews=False)
        for each in model.modules():
            if _heads.LABELS in vars(each):
                _heads.fuse(each)


class _CatchUp:
    """Finds layers that came past PyTorch's hook, as by `ModuleList.insert`, or were lazy."""

    def __init__(self, model: nn.Module) -> None:
        parents = [each for each in model.modules() if each._modules]
        self.children = [(weakref.ref(e), [*map(id, e._modules.values())]) for e in parents]
        self.has_lazy = any(vars(e).get(_rules.LEFT) == _rules.LAZY for e in model.modules())
        self.is_first = True

    @torch.compiler.disable
    def __call__(self, model: nn.Module) -> None:
        if self.is_first:
            self.is_first = False
            agree_on_layers(model)
        for reference, children in self.children:
            parent = reference()
            if self.has_lazy or parent is None or [*map(id, parent._modules.values())] != children:
                _decide_about_new(model, model)
                return watch(model, vars(model)[CONVERSIONS])


def _adopt(parent: nn.Module, name: str, child: nn.Module | None) -> None:
    """PyTorch calls this before any module of the process gets a child."""
    is_hashable = type(parent).__hash__ is object.__hash__
    if torch.compiler.is_dynamo_compiling() or child is None or not is_hashable:
        return
    if parent not in _members:
        return
    has_layers = any(map(_rules.is_layer, child.modules()))
    members = {e: set(e.modules()) for e in _models if has_layers and CONVERSIONS in vars(e)}
    # The filter needs the name that the child is about to have in the model.
    earlier = dict(parent._modules)
    parent._modules[name] = child
    try:
        for model in sorted(members, key=lambda each: len(members[each])):
            if parent in members[model]:
                _decide_about_new(model, child)
        _members.update(child.modules())
    finally:
        parent._modules.clear()
        parent._modules.update(earlier)


@functools.cache
def _watch_registrations() -> None:
    nn.modules.module.register_module_module_registration_hook(_adopt)
