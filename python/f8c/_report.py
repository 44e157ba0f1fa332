"""Says which layers of a model are float8, and which are fused."""

import weakref
from typing import Any, NamedTuple

from torch import nn

from f8c import _heads, _rules
from f8c._bare import is_sharded
from f8c._explain import regions_of
from f8c._module import is_float8_layer
from f8c._options import decode_options
from f8c._runtime.state import is_taken, state_in
from f8c._text import like_names


class _Contents(NamedTuple):
    taken: dict[str, str]
    left: dict[str, str]
    regions: dict[str, list[list[str]]]
    unfused: dict[str, str]
    gathered_wide: dict[str, str] = {}  # noqa: RUF012


def _join(path: str, name: str) -> str:
    return f"{path}.{name}" if path else name


def _list_within(block: str, layers: list[str]) -> str:
    return ", ".join("itself" if e == block else e.removeprefix(_join(block, "")) for e in layers)


def _add_weights(contents: _Contents, name: str, module: Any) -> None:
    """Adds a layer, and each other weight of the module that has been in a product."""
    recipe, why_wide = decode_options(module._f8c_options).recipe, state_in(module).usage.why_wide
    is_layer = _rules.is_linear(module)
    for weight, reason in ({"weight": ""} | why_wide if is_layer else why_wide).items():
        is_own = is_layer and weight == "weight"
        key = name if is_own else _join(name, weight)
        what = type(module).__name__ if is_own else "a bare product"
        if reason:
            contents.left[key] = f"{what}: {reason}"
        else:
            stored = ", stored in float8" if is_own and module._f8c_is_stored else ""
            loss = ", with the loss" if _heads.is_head(module) else ""
            contents.taken[key] = f"{what}, {recipe}{stored}{loss}"
    if reason := state_in(module).usage.why_gathered_wide:
        contents.gathered_wide[name] = reason


def _add_experts(contents: _Contents, name: str, module: Any) -> None:
    """Adds a module whose class is known to be experts, as one layer."""
    options, cls = decode_options(module._f8c_options), type(module).__name__
    if reason := max(state_in(module).usage.why_wide.values(), default=""):
        contents.left[name] = f"{cls}: {reason}"
    else:
        contents.taken[name] = f"{cls}, {options.recipe}"
    if options.gathers_float8 and is_sharded(module):
        contents.gathered_wide[name] = "the casts of experts are not gathered"


def _contents_of(model: nn.Module) -> _Contents:
    contents = _Contents({}, {}, {}, {}, {})
    for name, module in model.named_modules():
        cls = type(module).__name__
        is_experts = is_float8_layer(module) and _rules.is_known_experts(module)
        if is_taken(module):
            (_add_experts if is_experts else _add_weights)(contents, name, module)
            if (capture := vars(module)["_f8c_capture"]) and capture.why_unfused:
                contents.unfused[name] = f"{cls}: {capture.why_unfused}"
        elif _rules.is_linear(module):
            contents.left[name] = f"{cls}: {vars(module).get(_rules.LEFT, 'it is not converted')}"
        if _rules.has_other_matrices(module) and not isinstance(module, nn.Embedding):
            own = {_join(name, key) for key, _ in module.named_parameters(recurse=False)}
            is_listed = own & (contents.taken.keys() | contents.left.keys())
            if not (is_listed or is_experts or _rules.is_linear(module)):
                reason = vars(module).get(_rules.LEFT, "its weights are not in linear layers")
                contents.left[name] = f"{cls}: {reason}"
    blocks = {name for name, each in model.named_modules() if vars(each).get("_f8c_capture")}
    fused = blocks - contents.unfused.keys()
    for region, _, layers in regions_of(model):
        parts = layers[0].split(".")
        holders = (".".join(parts[:count]) for count in range(len(parts) + 1))
        block = next((each for each in holders if each in fused), None)
        if region.partition and block is not None:
            contents.regions.setdefault(block, []).append(layers)
    return contents


class Report:
    """Describes which layers of a model are float8, and which are fused.

    A report always reflects the model's latest calls. f8c decides some cases only during a call, so
    read the report after the first step. Printing it groups similar layers on one line.

    A block is a module that f8c traces as a whole, such as a transformer block. Each block runs as
    one or more fused calls, or regions.
    """

    __module__ = "f8c"

    def __init__(self, model: nn.Module) -> None:
        self._model, self._latest = weakref.ref(model), _contents_of(model)

    def _contents(self) -> _Contents:
        if (model := self._model()) is not None:
            self._latest = _contents_of(model)
        return self._latest

    @property
    def taken(self) -> dict[str, str]:
        """Maps the name of each float8 layer to its class and recipe."""
        return self._contents().taken

    @property
    def left(self) -> dict[str, str]:
        """Maps the name of each layer or weight that stays in high precision to the reason."""
        return self._contents().left

    @property
    def regions(self) -> dict[str, list[list[str]]]:
        """Maps the name of each block that has run to the layer names of each of its regions."""
        return self._contents().regions

    @property
    def unfused(self) -> dict[str, str]:
        """Maps the name of each block whose latest call could not be captured to the reason."""
        return self._contents().unfused

    @property
    def gathered_wide(self) -> dict[str, str]:
        """Under `float8_all_gather`, maps each layer gathered in high precision to the reason."""
        return self._contents().gathered_wide

    def __getstate__(self) -> _Contents:
        return self._contents()

    def __setstate__(self, contents: _Contents) -> None:
        self._model, self._latest = lambda: None, contents  # type: ignore[assignment]

    def __str__(self) -> str:
        taken, left, regions, unfused, gathered_wide = self._contents()
        calls = {
            block: " | ".join(_list_within(block, layers) for layers in own)
            for block, own in regions.items()
        }
        lines = []
        for title, entries in (
            ("Float8", taken),
            ("Not float8", left),
            ("Fused calls", calls),
            ("Not fused as a whole", unfused),
            ("Not gathered in float8", gathered_wide),
        ):
            lines += [f"{title}:"] * bool(entries)
            lines += [f"  {label}: {entries[name]}" for label, name in like_names(entries)]
        return "\n".join(lines if taken else ["Nothing is float8.", *lines])

    __repr__ = __str__
