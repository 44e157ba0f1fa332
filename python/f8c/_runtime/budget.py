"""A limit on what all of a model's calls keep for backward, plus one call's scratch memory.

PyTorch does not say which calls a forward pass will make. So each pass is planned for the calls of
the one before, and a call that was not foreseen keeps as little as it can. A pass starts when no
tape of the model's is alive.
"""

import collections
import functools
import warnings
import weakref
from typing import TYPE_CHECKING, NamedTuple

from torch import Tensor

from f8c import _native
from f8c._native import Error

if TYPE_CHECKING:
    from f8c._runtime.program import Program

_MAX_CALLS = 16384
"""Of one pass. Tapes that are never all freed would otherwise make it endless."""
_TYPICAL_TOKENS, _MANY_CALLS = 4096, 1024


class BudgetError(Error):
    """A forward pass does not fit in the memory budget, even with full recomputation."""

    __module__ = "f8c"


class _Call(NamedTuple):
    program: "Program"
    tokens: int


def _rounded_up(tokens: int) -> int:
    """By at most a sixteenth, so that nearby sizes share a plan."""
    step = 1 << max(tokens.bit_length() - 5, 0)
    return -(-tokens // step) * step


@functools.cache
def leanest(program: "Program") -> "Program":
    """The variant that keeps least. It is the same at every size, as a checkpoint's rerun needs."""
    calls = _native.ExpectedCalls(program.function, _TYPICAL_TOKENS, _MANY_CALLS)
    return program.variant(_native.fit_budget([calls], 0).functions[0])


@functools.lru_cache(maxsize=64)
def _plan(calls: tuple[_Call, ...], limit: int) -> list[_Call]:
    """For each call, its variant and the most tokens that it may have."""
    expected = [_native.ExpectedCalls(program.function, tokens, 1) for program, tokens in calls]
    fit = _native.fit_budget(expected, limit)
    chosen = zip(calls, fit.functions, strict=True)
    return [_Call(call.program.variant(function), call.tokens) for call, function in chosen]


@functools.lru_cache(maxsize=64)
def _smallest(program: "Program", tokens: int) -> "Program":
    """The variant of one call whose kept bytes and scratch memory have the least sum."""
    calls = _native.ExpectedCalls(program.function, tokens, 1)
    return program.variant(_native.fit_budget([calls], 0).functions[0])


class Budget:
    def __init__(self, limit: int) -> None:
        self.limit = limit
        self._live: collections.Counter[str] = collections.Counter()
        """Of the live tapes: their number, their bytes, and the fewest bytes that would do."""
        self._scratch = 0
        """The most scratch memory of any call in this pass."""
        self._earlier: list[_Call] = []
        self._calls: list[_Call] = []
        self._planned: list[_Call] = []
        self._has_warned = False

    def _start_pass(self, tokens: int) -> None:
        """The longer of two passes is kept, in case the shorter was cut off."""
        latest, self._calls, self._scratch = self._calls, [], 0
        if [e.program for e in latest] != [e.program for e in self._earlier[: len(latest)]]:
            self._earlier = latest
        first = max(self._earlier[0].tokens, 1) if self._earlier else 1
        scaled = (_Call(p, _rounded_up(-(-count * tokens // first))) for p, count in self._earlier)
        self._planned = _plan(tuple(scaled), self.limit) if self._earlier else []

    def _fits(self, kept: int, program: "Program", tokens: int) -> bool:
        """Whether a further call does, beside tapes of `kept` bytes."""
        scratch = max(self._scratch, program.function.scratch_bytes(tokens))
        return kept + program.kept_bytes(tokens) + scratch <= self.limit

    def choose(self, program: "Program", tokens: int) -> "Program":
        """Returns the variant that a training call is to run. Give its tape to `hold`."""
        if self._live["tapes"] == 0:
            self._start_pass(tokens)
        index, lean = len(self._calls), leanest(program)
        if not self._fits(self._live["least"], lean, tokens):
            # Recomputation takes scratch memory, so a call that keeps more may need less in all.
            lean = _smallest(program, tokens)
            own = lean.kept_bytes(tokens) + lean.function.scratch_bytes(tokens)
            if (least := self._live["least"] + own) > self.limit:
                raise BudgetError(
                    f"nothing fits a memory budget of {self.limit:,} bytes: the first {index + 1} "
                    f"calls of this forward pass need {least:,}, whatever they recompute"
                )
        if index < _MAX_CALLS:
            self._calls.append(_Call(program, tokens))
        is_foreseen = index < len(self._planned) and self._earlier[index].program is program
        if not is_foreseen or tokens > self._planned[index].tokens:
            return lean
        chosen = self._planned[index].program
        return chosen if self._fits(self._live["kept"], chosen, tokens) else lean

    def hold(self, chosen: "Program", tokens: int, tape: Tensor) -> None:
        """Counts a call's memory until its tape is freed."""
        least = leanest(chosen.base).kept_bytes(tokens)
        share = {"tapes": 1, "kept": chosen.kept_bytes(tokens), "least": least}
        self._live.update(share)
        weakref.finalize(tape.untyped_storage(), self._live.subtract, share)
        self._scratch = max(self._scratch, chosen.function.scratch_bytes(tokens))
        if self._live["kept"] + self._scratch > self.limit and not self._has_warned:
            self._has_warned = True
            warnings.warn(
                f"f8c passes its memory budget of {self.limit:,} bytes, because this forward pass "
                "has calls that the last one did not have. The next pass is planned for them",
                stacklevel=1,
            )
