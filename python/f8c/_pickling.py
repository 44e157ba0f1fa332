"""What a pickle or a copy of a converted module holds. It has no code."""

from collections.abc import Callable
from typing import Any

from f8c import _heads, _rules, _stored
from f8c._conversion import CONVERSIONS, Conversion, apply, watch
from f8c._native import Error
from f8c._options import decode_options
from f8c._runtime.state import is_taken, state_in
from f8c._steps import restore_state, take_inherited

VERSION = 2
_KEPT_OPTIONS = ("insists", "takes_bare_products", "is_block", "is_transposed", "has_experts")


def pickled_state(module: Any, attributes: dict[str, Any]) -> dict[str, Any]:
    own = {name: value for name, value in attributes.items() if not name.startswith("_f8c")}
    if _stored.is_stored(module):
        del own["weight"]
    state: dict[str, Any] = {"version": VERSION, "attributes": own}
    if is_taken(module):
        options = decode_options(module._f8c_options)
        state |= {
            "settings": module._f8c_conversion,
            "options": {name: getattr(options, name) for name in _KEPT_OPTIONS},
            "name": state_in(module).usage.name,
            "demotions": state_in(module).usage.demotions,
            "conversions": vars(module).get(CONVERSIONS, []),
            "fuses_loss": _heads.LABELS in vars(module),
            "scaling_state": state_in(module).save(),
        }
    return state


def unpickle(module: Any, state: dict[str, Any], set_attributes: Callable[[Any], None]) -> None:
    if state["version"] > VERSION:
        raise Error(
            f"the pickled module has version {state['version']}, but this f8c reads up to "
            f"version {VERSION}"
        )
    set_attributes(state["attributes"])
    if "settings" not in state:
        return
    conversion = Conversion.restore(state["settings"])
    if state["version"] == 1:
        _migrate(module, conversion)
    else:
        options = conversion.options(insists=False)._replace(**state["options"])
        module._f8c_start(conversion, options, state["name"])
        for weight, reason in state["demotions"].items():
            state_in(module).usage.demote(weight, reason)
        if state.get("fuses_loss"):
            _heads.fuse(module)
        if state["conversions"]:
            watch(module, [Conversion.restore(each) for each in state["conversions"]])
    restore_state(module, state["scaling_state"])
    for part in filter(is_taken, module.modules()) if state["version"] == 1 else ():
        take_inherited(part)


def _migrate(module: Any, conversion: Conversion) -> None:
    """In version 1, every product of a converted module was float8, converted itself or not."""
    layers = {each for each in module.modules() if _rules.is_linear(each) and not is_taken(each)}
    apply(module, conversion, layers)
    if not is_taken(module):
        module._f8c_start(conversion, conversion.options(insists=True), "")
    for part in module.modules():
        if part is not module:
            vars(part).pop(CONVERSIONS, None)
            vars(part).pop("_f8c_before_call", None)
