"""Finds or makes the trace for each call of a block."""

import collections
import contextlib
import itertools
import threading
from collections.abc import Hashable
from typing import Any

import torch
from torch import Tensor, nn
from torch.distributed._functional_collectives import AsyncCollectiveTensor
from torch.distributed.tensor import DTensor

from f8c import _rules
from f8c._capture.backend import Failed, FusedGraph
from f8c._capture.trace import MISSED, Declined, Trace
from f8c._errors import UnsupportedError
from f8c._linear import why_unreadable
from f8c._parallel.agreement import parallel_weight
from f8c._parallel.exchanges import ExchangeWatch, note_exchanges
from f8c._parallel.tensor import waited
from f8c._runtime.state import is_taken, state_in
from f8c._torch_state import ModeState, dispatch_modes, has_dispatch_mode, has_global_hooks

MAX_TRACES = 32
"""Of one block, counting those that failed. Later kinds of call run its parts."""
MAX_WHOLE_TRACES = 256
"""Of a module from `f8c.compile`, for which each new value of a number is a trace."""
_TRACES_WITH_FIXED_FLOATS = 4
_MAX_GAPS = 64
_HOOKS = ("_forward_pre_hooks", "_forward_hooks", "_backward_pre_hooks", "_backward_hooks")
_FLAG_TYPES = bool, int, type(None)
_DECODING = "it decodes one token at a time, where the weights are nearly all of the work"

_lock = threading.RLock()
_serials = itertools.count()
_next_node = torch._C._autograd._get_sequence_nr


class Family:
    """The traces of blocks with one structure. Their guards say which blocks each one serves."""

    def __init__(self) -> None:
        self.name = f"block_{next(_serials)}"
        self.traces: list[Trace] = []
        self.graphs: dict[object, FusedGraph] = {}


def _structure(module: nn.Module) -> Hashable:
    parts = tuple((name, type(each)) for name, each in module.named_modules())
    weights = [each for each in module.parameters() if not nn.parameter.is_lazy(each)]
    return parts, tuple(each.shape for each in weights)


def _situation(module: nn.Module, args: Any, kwargs: Any) -> Hashable:
    """What most often decides whether a call can be traced. A failure is remembered under it."""

    def of_part(part: nn.Module) -> Hashable:
        flags = [bool(each) for each in vars(part).values() if type(each) in _FLAG_TYPES]
        weights = [(type(each), getattr(each, "dtype", None)) for each in part._parameters.values()]
        return type(part), *(tuple(vars(part)[name]) for name in _HOOKS), *flags, *weights

    def of_argument(key: object, value: object) -> Hashable:
        return key, type(value), value if type(value) is bool else getattr(value, "dtype", None)

    arguments = itertools.starmap(of_argument, (*enumerate(args), *kwargs.items()))
    modes = *ModeState.current()[:2], torch._dynamo.eval_frame._stance.stance
    return *map(of_part, module.modules()), *arguments, *modes


def _is_decoding(args: Any, kwargs: Any) -> bool:
    first: Any = args[0] if args else next(iter(kwargs.values()), None)
    is_batch = isinstance(first, Tensor) and first.dim() > 2 and not first.is_nested
    return is_batch and first.shape[-2] == 1


class _Gaps:
    """The stretches of autograd's sequence numbers in which a block's calls ran part by part.

    A checkpoint needs a repeated call to save the same tensors as the first, so a call that was not
    captured must not be captured when backward repeats it.
    """

    def __init__(self) -> None:
        self.is_open = False
        self._changes: collections.deque[int] = collections.deque(maxlen=2 * _MAX_GAPS)

    def set_open(self, is_open: bool, first_node: int) -> None:
        if is_open != self.is_open and torch._C._current_autograd_node() is None:
            self.is_open = is_open
            self._changes.append(first_node)

    def holds_repeated_call(self) -> bool:
        if not self._changes or (node := torch._C._current_autograd_node()) is None:
            return False
        later = sum(start > node._sequence_nr() for start in self._changes)
        has_hooks = torch._C._autograd._top_saved_tensors_default_hooks(False) is not None
        return has_hooks and self.is_open != bool(later % 2)


class Capture:
    """Runs one block's calls: fused where they can be captured, and otherwise part by part."""

    def __init__(self, families: dict[Hashable, Family], is_whole: bool) -> None:
        self.why_unfused = ""
        """Of the latest call."""
        self._families, self._is_whole = families, is_whole
        self._traces: list[Trace] = []
        """Oldest first, so that a checkpoint's second run gets the trace of its first."""
        self._failures: dict[Hashable, str] = {}
        self._gaps = _Gaps()
        self._watch: ExchangeWatch | None = None
        self._has_run = False

    def __call__(self, module: Any, args: Any, kwargs: Any) -> Any:
        if not self._has_run:
            self._has_run = True
            self._watch = None if parallel_weight(module) is None else ExchangeWatch(module)
        if self._watch is None:
            return self._call(module, args, kwargs)
        with self._watch.watching():
            return self._call(module, args, kwargs)

    def _call(self, module: Any, args: Any, kwargs: Any) -> Any:
        if reason := self._why_not(module, args, kwargs):
            return self._run_parts(module, args, kwargs, reason)
        if args and type(args[0]) is AsyncCollectiveTensor:
            args = waited(args[0]), *args[1:]
        situation, first_node = None, _next_node()
        try:
            for trace in self._traces:
                if (result := trace(module, args, kwargs)) is not MISSED:
                    self._served(module, trace, first_node)
                    return result
            situation = _situation(module, args, kwargs)
            if not (reason := self._failures.get(situation, "")):
                with _lock:
                    trace, result = self._run_another(module, args, kwargs)
                self._served(module, trace, first_node)
                return result
        except Failed:
            situation, reason = None, "an op in it raised an error"
        except Declined as error:
            if self._is_whole:
                name = type(module).__name__
                raise UnsupportedError(f"f8c cannot compile {name}: {error}") from error.__cause__
            reason = str(error)
        # A call that PyTorch refuses too says nothing about later ones.
        result = self._run_parts(module, args, kwargs, reason)
        if situation is not None:
            self._failures[situation] = reason
        return result

    def _why_not(self, module: Any, args: Any, kwargs: Any) -> str:
        if self._gaps.holds_repeated_call():
            return self.why_unfused or "a checkpoint repeats a call that was not captured"
        if has_global_hooks() and module._modules:
            return "a global module hook must see each of its parts"
        if "parametrizations" in module._modules:
            return "it is parametrized"
        if has_dispatch_mode() and any(each.is_infra_mode() for each in dispatch_modes()):
            return "it runs on fake tensors, or under another tracer"
        if torch._C._is_tracing() or (args and type(args[0]) is torch.fx.Proxy):
            return "it runs under another tracer"
        # Each step of decoding would be a new trace for every layer that indexes a cache.
        may_skip = not (torch.is_grad_enabled() or self._is_whole or module._f8c_has_bare_matrices)
        return _DECODING if may_skip and _is_decoding(args, kwargs) else ""

    def _run_another(self, module: Any, args: Any, kwargs: Any) -> tuple[Trace, Any]:
        """Tries the traces of like blocks, and then makes one."""
        family = self._families.setdefault(_structure(module), Family())
        family.traces = [each for each in family.traces if each.is_alive]
        self._traces = [each for each in self._traces if each.is_alive]
        limit = MAX_WHOLE_TRACES if self._is_whole else MAX_TRACES
        if len(self._traces) + len(self._failures) >= limit:
            raise Declined(f"it has had {limit} kinds of call; keep a changing number in a buffer")
        for trace in reversed(family.traces):
            if (result := trace(module, args, kwargs)) is not MISSED:
                return trace, result
        return self._trace(family, module, args, kwargs)

    def _trace(self, family: Family, module: Any, args: Any, kwargs: Any) -> tuple[Trace, Any]:
        """Floats are constants, which fuse best, until many traces suggest one that changes."""

        def attempt(fixes_floats: bool) -> tuple[Trace, Any]:
            family.traces.append(trace := Trace(family.name, family.graphs, self._is_whole))
            return trace, trace.first_call(module, args, kwargs, fixes_floats)

        for layer in filter(is_taken, filter(_rules.is_linear, module.modules())):
            weight = layer._parameters.get("weight")
            own = weight._local_tensor if isinstance(weight, DTensor) else weight
            if reason := why_unreadable(own, "weight"):
                raise Declined(f"'{state_in(layer).usage.name}' is not float8, since {reason}")
        if len(self._traces) >= _TRACES_WITH_FIXED_FLOATS and not self._is_whole:
            with contextlib.suppress(Declined):
                return attempt(fixes_floats=False)
        return attempt(fixes_floats=True)

    def _served(self, module: Any, trace: Trace, first_node: int) -> None:
        if self.why_unfused or self._gaps.is_open:
            self._gaps.set_open(False, first_node)
            for part in module.modules():
                if capture := vars(part).get("_f8c_capture"):
                    capture.why_unfused = ""
        if trace not in self._traces:
            self._traces = [*self._traces, trace]
        # A function with no product has no layer to record it.
        for region in trace.regions if self._is_whole else ():
            if not region.products:
                state_in(module).usage.record_region(region, None, torch.is_grad_enabled())

    def _run_parts(self, module: Any, args: Any, kwargs: Any, reason: str) -> Any:
        if self._watch:
            note_exchanges("")
        if reason is not _DECODING:
            self.why_unfused = reason
            self._gaps.set_open(True, _next_node())
        # PyTorch's attention takes nested tensors only while no function mode is watching.
        is_nested = any(isinstance(each, Tensor) and each.is_nested for each in args)
        finds_products = reason is not _DECODING and not is_nested
        return module._f8c_run_parts(args, kwargs, finds_products)
