"""One graph of a block's call, which Dynamo traces and guards, with its regions fused.

Each trace has a code object of its own, which Dynamo compiles once and whole, and from then on only
looks up. So f8c meets none of Dynamo's limits on recompiling, and leaves nothing in the caches of
the model's own functions, where the user's torch.compile would find it.
"""

import contextlib
import inspect
import logging
import re
import types
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch
from torch._subclasses.fake_tensor import FakeTensorMode

from f8c._capture.backend import Backend, FusedGraph, call_outside_modes
from f8c._capture.guards import guarding_all_aliases
from f8c._capture.review import own_trace
from f8c._errors import UnsupportedError
from f8c._runtime.region import Region

MISSED = NotImplemented
"""What a trace returns, having done nothing, for a call that its guards do not allow."""

_SETTINGS = {
    # Dynamo's defaults leave out these guards for speed.
    "skip_nnmodule_hook_guards": False,
    "skip_tensor_guards_with_matching_dict_tags": False,
    "skip_fsdp_guards": False,
    "assume_dunder_attributes_remain_unchanged": False,
    # It would turn an AssertionError into another error, and on a GPU into a fatal one.
    "rewrite_assert_with_torch_assert": False,
    # It would run NumPy's functions, random ones too, as PyTorch's.
    "trace_numpy": False,
    # The user's choices for their own graphs must not split, drop or reorder anything here.
    "optimize_ddp": False,
    "suppress_errors": False,
    "replay_side_effects": True,
    "enable_compiler_collectives": False,
    "compiled_autograd": False,
    "reorderable_logging_functions": set(),
}
"""They hold only while f8c traces. Older releases of PyTorch lack some."""
_LIBRARIES = f"{Path(__file__).parents[1]}/", f"{Path(torch.__file__).parent}/"


class Declined(Exception):
    """A call cannot be captured, for the reason that the message gives."""


def _entry(module: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    if torch.compiler.is_dynamo_compiling():
        return module._f8c_forward_in_graph(args, kwargs)
    return NotImplemented


def _name_arguments(forward: Any, args: Any, kwargs: Any) -> list[tuple[str, int]]:
    names = [*inspect.signature(forward).parameters][1:] or ["x"]
    positional = [(names[min(index, len(names) - 1)], each) for index, each in enumerate(args)]
    return [(name, id(each)) for name, each in (*positional, *kwargs.items())]


def _summary(error: BaseException) -> str:
    """One line, in place of Dynamo's page."""
    inner = getattr(error, "inner_exception", error)
    for each in (inner, error.__cause__, error.__context__):
        if isinstance(each, UnsupportedError):
            return str(each).partition("\n")[0]
    of_op = re.search(r": got \w+\((.*)\)", str(inner))
    cause = of_op[1] if of_op else str(inner).strip().partition("\n")[0].rstrip(".")
    frames = getattr(error, "real_stack", None) or ()
    own = [each for each in frames if not each.filename.startswith(_LIBRARIES)]
    where = "".join(f", in `{each.line}` at {each.filename}:{each.lineno}" for each in own[-1:])
    return f"Dynamo cannot trace it as one graph ({cause}{where})"


@contextlib.contextmanager
def _tracing(fixes_floats: bool, fixes_ints: bool) -> Iterator[None]:
    numbers = {"specialize_float": fixes_floats, "allow_unspec_int_on_nn_module": not fixes_ints}
    config = torch._dynamo.config
    settings = {key: value for key, value in (_SETTINGS | numbers).items() if hasattr(config, key)}
    # An error comes back as a reason, so PyTorch need not log it as well.
    log = logging.getLogger(FakeTensorMode.__module__)
    was_disabled, log.disabled = log.disabled, True
    try:
        with config.patch(settings), guarding_all_aliases(), own_trace():
            yield
    finally:
        log.disabled = was_disabled


class Trace:
    def __init__(self, name: str, graphs: dict[object, FusedGraph], is_whole: bool) -> None:
        """Traces with one `name` share what Dynamo learns about which sizes and numbers change."""
        scope = {"__name__": __name__, "__builtins__": __builtins__, "torch": torch}
        self._function = types.FunctionType(_entry.__code__.replace(co_name=name), scope)
        self._look_up = torch._dynamo.run(self._function)
        self._backend = Backend(graphs, is_whole)

    @property
    def regions(self) -> list[Region]:
        return self._backend.regions

    @property
    def is_alive(self) -> bool:
        """False until it has been traced, and after `torch.compiler.reset()`."""
        return bool(torch._dynamo.eval_frame._debug_get_cache_entry_list(self._function.__code__))

    def __call__(self, module: Any, args: Any, kwargs: Any) -> Any:
        return call_outside_modes(self._look_up, module, args, kwargs)

    def preview(self, module: Any, *args: Any) -> list[Region]:
        """Traces a call without running it, and returns its regions."""
        self._backend.may_run = False
        try:
            self.first_call(module, args, {})
        except Declined:
            if not self.regions:
                raise
        return self.regions

    def first_call(self, module: Any, args: Any, kwargs: Any, fixes_floats: bool = True) -> Any:
        """Traces the call and runs it. If it raises Declined, nothing has run.

        Without `fixes_floats`, a float that has changed between traces becomes an input.
        """
        backend = self._backend
        if backend.is_whole:
            backend.arguments = _name_arguments(module._f8c_original.forward, args, kwargs)
        try:
            with _tracing(fixes_floats, fixes_ints=backend.is_whole):
                compiled = torch.compile(self._function, backend=backend, fullgraph=True)
                result = call_outside_modes(compiled, module, args, kwargs)
        except Exception as error:
            if backend.has_run:
                raise
            raise Declined(_summary(error)) from error
        if result is MISSED:
            raise Declined("Dynamo is turned off")
        return result
