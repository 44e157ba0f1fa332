"""Adds the guards on aliasing that Dynamo leaves out, and drops those that f8c does not need.

A trace holds only while the Python objects in it are the same as, or distinct from, one another as
they were. If two lists that it appends to became one, replaying its effects would lose an item.
"""

import collections
import contextlib
import enum
import functools
import re
import types
from collections.abc import Iterator
from typing import Any
from unittest import mock

from torch import Tensor, nn
from torch._dynamo.guards import GuardBuilder, install_guard, make_dupe_guard
from torch._dynamo.symbolic_convert import InstructionTranslator
from torch._dynamo.variables import builder
from torch._guards import Guard

from f8c._runtime.state import HANDLE

_CODE = types.FunctionType, types.MethodType, types.ModuleType, type, enum.Enum
_MODULE_TABLE = re.compile(r"\b_(parameters|buffers|modules|\w*hooks\w*)('\])?$")


def _guard_as_same(source: Any, other: Any) -> Any:
    """Guards two paths as leading to one object. Dynamo omits that if only one is a global's."""
    guard = make_dupe_guard(source, other)
    if guard is None and other and other != source:
        return functools.partial(GuardBuilder.DUPLICATE_INPUT, source_b=other)
    return guard


def guarding_all_aliases() -> contextlib.AbstractContextManager[object]:
    """While it is open, Dynamo guards each object that it reaches in two ways as being one."""
    return mock.patch.object(builder, "make_dupe_guard", _guard_as_same)


def _is_structure(value: object, name: str) -> bool:
    """Whether it is code, a module with parameters, or one of a module's own dicts."""
    if isinstance(value, nn.Module):
        return any(True for _ in value.parameters())
    return isinstance(value, _CODE) or bool(_MODULE_TABLE.search(name))


def _confusable_groups(output: Any) -> Iterator[list[Guard]]:
    """Groups the objects that the trace read by type, as one of Dynamo's guards for each.

    Tensors are left out, since Dynamo guards their aliasing. A block reads dozens of functions,
    modules and modules' dicts, so those are included only if it changes an object of their type.
    """
    effects, guards = output.side_effects, {each.originating_source: each for each in output.guards}
    by_type: dict[type, dict[Guard, object]] = collections.defaultdict(dict)
    for value in effects.keepalive:
        guard = guards.get(getattr(effects.id_to_variable.get(id(value)), "source", None))
        if guard and not isinstance(value, Tensor | types.CellType):
            by_type[type(value)][guard] = value
    for values in by_type.values():
        is_changed = any(effects.is_modified(effects[each]) for each in values.values())
        group = [e for e in values if is_changed or not _is_structure(values[e], e.name)]
        if len(group) > 1:
            yield group


def _guard_as_distinct(names: list[str], checks: Any, _: Guard) -> None:
    ids = ", ".join(f"id({checks.arg_ref(each)})" for each in names)
    code = [f"len({{{ids}}}) == {len(names)}"]
    checks.add_python_lambda_leaf_guard_to_root(code, code)


def _is_needless(guard: Any) -> bool:
    """Whether it only checks one of f8c's handles, or that f8c's own code is unpatched.

    Such guards would be a tenth of a decoder layer's, which run in every call.
    """
    kind = getattr(guard.create_fn, "func", guard.create_fn).__name__
    keywords = getattr(guard.create_fn, "keywords", {})
    if kind == "TENSOR_MATCH":
        return bool(guard.name.endswith(HANDLE))
    if kind == "CLOSURE_MATCH":
        return bool(re.fullmatch(r"G\['__import_f8c_dot_\w+'\]\.(review\.)?\w+", guard.name))
    absent = keywords.get("attr") if kind == "NOT_PRESENT_IN_GENERIC_DICT" else None
    return str(absent).startswith("_f8c_")


def revise_guards() -> None:
    """Call it while Dynamo is compiling the graph."""
    output = InstructionTranslator.current_tx().output
    for guard in list(filter(_is_needless, output.guards)):
        output.guards.inner.discard(guard)
    for group in _confusable_groups(output):
        check = functools.partial(_guard_as_distinct, [each.name for each in group])
        install_guard(group[0].originating_source.make_guard(check))
