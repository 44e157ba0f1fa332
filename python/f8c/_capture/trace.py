"""One graph of a block's call, which Dynamo traces and guards, with its regions fused.

Each trace has a code object of its own, which Dynamo compiles once and whole, and from then on only
looks up. So f8c meets none of Dynamo's limits on recompiling, and leaves nothing in the caches of
the model's own functions, where the user's torch.compile would find it.
"""

import contextlib
import inspect
import logging
import threading
import types
from collections.abc import Iterator
from typing import Any

import torch
from torch._subclasses.fake_tensor import FakeTensorMode

from f8c._capture.backend import Backend, FusedGraph, call_outside_modes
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


class Declined(Exception):
    """A call cannot be captured, for the reason that the message gives."""


class _Thread(threading.local):
    is_tracing = False


_thread = _Thread()


def is_own() -> bool:
    """Whether Dynamo is tracing for f8c, and not for the user."""
    return _thread.is_tracing


def _entry(module: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    if torch.compiler.is_dynamo_compiling():
        return module._f8c_forward_in_graph(args, kwargs)
    return NotImplemented


def _name_arguments(forward: Any, args: Any, kwargs: Any) -> list[tuple[str, int]]:
    names = [*inspect.signature(forward).parameters][1:] or ["x"]
    positional = [(names[min(index, len(names) - 1)], each) for index, each in enumerate(args)]
    return [(name, id(each)) for name, each in (*positional, *kwargs.items())]


def _summary(error: BaseException) -> str:
    inner = getattr(error, "inner_exception", error)
    first = str(inner).strip().partition("\n")[0]
    if isinstance(inner, UnsupportedError):
        return first
    place = [frame for frame in getattr(error, "real_stack", None) or ()][-1:]
    where = "".join(f", in `{each.line}` at {each.filename}:{each.lineno}" for each in place)
    return f"Dynamo cannot trace it as one graph ({first.rstrip('.')}{where})"


@contextlib.contextmanager
def _tracing(is_whole: bool) -> Iterator[None]:
    # A function has no room for a number that changes, so each value gets a trace.
    numbers = {"specialize_float": is_whole, "allow_unspec_int_on_nn_module": not is_whole}
    config = torch._dynamo.config
    settings = {key: value for key, value in (_SETTINGS | numbers).items() if hasattr(config, key)}
    # An error comes back as a reason, so PyTorch need not log it as well.
    log = logging.getLogger(FakeTensorMode.__module__)
    was_disabled, log.disabled, _thread.is_tracing = log.disabled, True, True
    try:
        with config.patch(settings):
            yield
    finally:
        log.disabled, _thread.is_tracing = was_disabled, False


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

    def first_call(self, module: Any, args: Any, kwargs: Any) -> Any:
        """Traces the call and runs it. If it raises Declined, nothing has run."""
        backend = self._backend
        if backend.is_whole:
            backend.arguments = _name_arguments(module._f8c_original.forward, args, kwargs)
        try:
            with _tracing(backend.is_whole):
                compiled = torch.compile(self._function, backend=backend, fullgraph=True)
                result = call_outside_modes(compiled, module, args, kwargs)
        except Exception as error:
            if backend.has_run:
                raise
            raise Declined(_summary(error)) from error
        if result is MISSED:
            raise Declined("Dynamo is turned off")
        return result
