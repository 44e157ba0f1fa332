"""Finds what a trace read beyond its signature: globals, closures and the insides of objects.

Every name in the user's functions that ran is looked up in every object that those names reach.
That finds more than was really read, which can only cost a needless trace.
"""

import contextlib
import dis
import functools
import gc
import inspect
import random
import sys
from collections.abc import Iterator, MutableMapping, MutableSequence
from contextvars import ContextVar
from types import BuiltinMethodType, CodeType, FrameType, FunctionType, MethodType, ModuleType
from typing import Any, NamedTuple

from torch import Tensor, nn

from f8c._errors import UnsupportedError
from f8c._signature import attribute_names, objects_in

MAX_VALUES = 4096
"""How many values a trace may depend on, since every call checks them all."""
_LIBRARIES = {"f8c", "mpmath", "numpy", "sympy", "torch"}
_WRAPPERS = (MethodType, BuiltinMethodType, property, staticmethod, classmethod, functools.partial)
_MISSING = object()


def _is_same(now: Any, then: Any) -> bool:
    return now is then or (type(now) is type(then) in (int, float, str) and now == then)


def _members(container: Any) -> list[object]:
    is_mapping = isinstance(container, MutableMapping)
    return [*container.keys(), *container.values()] if is_mapping else list(container)


class Read(NamedTuple):
    """A place, and the value that the trace found there."""

    kind: str
    """An "attribute", a "global", a "context" variable, the "members" of a container, or an
    attribute of a "part" of the module, whose path is then the owner."""
    owner: Any
    name: str
    value: Any

    def holds(self, module: nn.Module) -> bool:
        if self.kind == "members":
            now = _members(self.owner)
            return len(now) == len(self.value) and all(map(_is_same, now, self.value))
        if self.kind == "context":
            return _is_same(self.owner.get(_MISSING), self.value)
        if self.kind == "global":
            return _is_same(self.owner.get(self.name, _MISSING), self.value)
        owner = module.get_submodule(self.owner) if self.kind == "part" else self.owner
        return _is_same(getattr(owner, self.name, _MISSING), self.value)

    def restore(self) -> None:
        """Undoes what the traced code wrote to the place."""
        owner, value = self.owner, self.value
        if self.kind == "members":
            half = len(value) // 2
            is_mapping = isinstance(owner, MutableMapping)
            owner.clear()
            refill = owner.extend if isinstance(owner, MutableSequence) else owner.update
            refill(zip(value[:half], value[half:], strict=True) if is_mapping else value)
        elif self.kind == "global":
            owner.pop(self.name) if value is _MISSING else owner.update({self.name: value})
        elif self.kind == "attribute":
            delattr(owner, self.name) if value is _MISSING else setattr(owner, self.name, value)


def _package(names: dict[str, Any]) -> str:
    return str(names.get("__name__")).partition(".")[0]


def _serves_a_library(frame: FrameType | None) -> bool:
    """Whether it runs for an import, a log message or the tracer, and so is no part of a model."""
    while frame is not None:
        is_logging = _package(frame.f_globals) in ("logging", "warnings")
        if is_logging or frame.f_code.co_name in ("<module>", "__torch_dispatch__"):
            return True
        frame = frame.f_back
    return False


class _Search:
    def __init__(self, module: nn.Module) -> None:
        self.reads: dict[tuple[object, str], Read] = {}
        self.problem = ""
        self._parts = dict(module.named_modules())
        self._codes: set[CodeType] = set()
        self._objects: dict[int, tuple[Any, set[str]]] = {}
        """Each with the names that have been looked up in it."""
        self._names = {"forward", "__call__", "__wrapped__"}
        self._optional_names: set[str] = set()
        """Those that code sets, or may give to getattr, so that their absence matters too."""

    def on_call(self, frame: FrameType, event: str, argument: object) -> None:
        """Runs before each Python function, and so before the function can change anything."""
        package = _package(frame.f_globals)
        if package in _LIBRARIES or package in sys.stdlib_module_names:
            return
        if self.problem or frame.f_code in self._codes or _serves_a_library(frame):
            return
        try:
            self._add_code(frame.f_code, frame.f_globals)
            self._search()
        except UnsupportedError as error:
            self.problem = str(error)
        except Exception as error:
            self.problem = f"f8c cannot watch what it reads: {error}"

    def _add_code(self, code: CodeType, scope: dict[str, Any]) -> None:
        self._codes.add(code)
        asks = not {"getattr", "hasattr", "setattr"}.isdisjoint(code.co_names)
        for step in dis.get_instructions(code):
            op, name = step.opname, step.argval
            if op == "STORE_GLOBAL" or (op == "LOAD_GLOBAL" and name in scope):
                self._add_read("global", scope, name, scope.get(name, _MISSING))
            elif op == "STORE_ATTR" or (op == "LOAD_CONST" and asks and isinstance(name, str)):
                self._optional_names.add(name)
            elif op == "IMPORT_NAME":
                self._add_object(sys.modules.get(name))
        for _, names_tried in self._objects.values():
            names_tried -= self._optional_names
        self._names |= {*code.co_names, *self._optional_names}

    def _add_read(self, kind: str, owner: Any, name: str, value: Any) -> None:
        key = owner if kind == "part" else id(owner), name
        if key in self.reads:
            return
        # A bound method is a new object at each lookup.
        if not isinstance(value, ModuleType | MethodType | BuiltinMethodType):
            self.reads[key] = Read(kind, owner, name, value)
        self._add_object(tuple(value) if kind == "members" else value)

    def _add_object(self, value: Any) -> None:
        if isinstance(value, str):
            self._names.add(value)
        elif type(value) is tuple:
            for each in value:
                self._add_object(each)
        elif not (isinstance(value, int | float | Tensor | None) or value is _MISSING):
            self._objects.setdefault(id(value), (value, set()))

    def _search(self) -> None:
        count = (-1, -1)
        while count != (count := (len(self._objects), len(self._names))):
            if count[0] > MAX_VALUES:
                raise ValueError(f"it reaches over {MAX_VALUES} objects")
            for path, part in self._parts.items():
                self._search_part(path, part)
            for each, names_tried in list(self._objects.values()):
                self._refuse_hidden_state(each)
                if not (isinstance(each, ModuleType) and _package(vars(each)) in _LIBRARIES):
                    self._search_contents(each)
                    for name in self._names - names_tried:
                        names_tried.add(name)
                        self._search_attribute(each, name)

    def _search_part(self, path: str, part: nn.Module) -> None:
        """Its signature has the constants, and like modules hold the same objects."""
        self._add_object(inspect.getmro(type(part))[: -len(nn.Module.__mro__)])
        for name in self._names.intersection(attribute_names(part)):
            value = getattr(part, name)
            if any(each is value for each in objects_in(value)):
                self._add_read("part", path, name, value)
            elif isinstance(value, tuple | list | set | dict):
                self._add_object((*_members(value), *objects_in(value)))
            else:
                self._add_object(value)
        for name in self._optional_names:
            if not hasattr(part, name):
                self._add_read("part", path, name, _MISSING)

    def _refuse_hidden_state(self, value: Any) -> None:
        """Some objects change in ways that no attribute shows."""
        is_module = isinstance(value, ModuleType)
        origin = value.__name__ if is_module else str(type(value).__module__)
        if (
            isinstance(value, random.Random)
            or origin.startswith("numpy.random")
            or (origin == "numpy" and is_module and "random" in self._names)
        ):
            raise UnsupportedError("it draws random numbers outside PyTorch")
        is_array = origin == "numpy" and type(value).__name__ == "ndarray"
        if is_array or origin in ("time", "datetime") or isinstance(value, Iterator):
            raise UnsupportedError("it reads an array, a clock or an iterator")

    def _search_contents(self, value: Any) -> None:
        if isinstance(value, _WRAPPERS):
            self._add_object(tuple(gc.get_referents(value)))
        elif isinstance(value, ContextVar):
            self._add_read("context", value, "", value.get(_MISSING))
        elif isinstance(value, MutableSequence | MutableMapping | set):
            if len(value) > MAX_VALUES:
                raise ValueError(f"it reaches a container of over {MAX_VALUES} items")
            self._add_read("members", value, "", _members(value))
        elif isinstance(value, FunctionType) and value.__code__ in self._codes:
            self._add_object((value.__defaults__, value.__kwdefaults__))
            for cell in value.__closure__ or ():
                name = "cell_contents"
                self._add_read("attribute", cell, name, getattr(cell, name))

    def _search_attribute(self, value: Any, name: str) -> None:
        found = inspect.getattr_static(value, name, _MISSING)
        if name in vars(nn.Module) and found is vars(nn.Module)[name]:
            return  # PyTorch's tracer patches some of these while it runs.
        if inspect.ismethoddescriptor(found) or isinstance(found, property):
            self._add_object(found)
        elif found is not _MISSING or (
            name in self._optional_names and hasattr(value, "__dict__") and not callable(value)
        ):
            self._add_read("attribute", value, name, getattr(value, name, _MISSING))


@contextlib.contextmanager
def watch_reads(module: nn.Module, reads: list[Read]) -> Iterator[None]:
    """Adds to `reads` what the body reads. If the body writes there, undoes that and refuses it."""
    search, earlier = _Search(module), sys.gettrace()
    sys.settrace(search.on_call)
    try:
        yield
    finally:
        sys.settrace(earlier)
        changed = [each for each in search.reads.values() if not each.holds(module)]
        for each in changed:
            each.restore()
    if changed or search.problem:
        raise UnsupportedError(search.problem or "its forward changes an object or a global")
    reads += search.reads.values()
