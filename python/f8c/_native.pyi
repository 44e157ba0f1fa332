"""The C++ API under Python's names. include/f8c has the contracts."""

import enum
from collections.abc import Callable, Sequence
from typing import TypeAlias

import torch
from torch import Tensor

_Capsule: TypeAlias = object
"""Of DLPack. It stays the owner of its memory, and None stands for an absent tensor."""

_Choice: TypeAlias = tuple[bool, bool]
"""Whether it has the forward cast, and the backward one."""
_Lend: TypeAlias = Callable[[int], Tensor]

__version__: str

class Error(RuntimeError): ...

def run_command(words: Sequence[bytes], /) -> int: ...
def check_recipe(recipe: str, /) -> list[str]: ...

class DType(enum.Enum):
    float32 = 0
    float16 = 1
    bfloat16 = 2
    float8_e4m3fn = 3
    float8_e5m2 = 4
    int32 = 5
    int64 = 6

class CastInfo:
    text: str
    dtype: DType
    block_rows: int
    block_columns: int
    power_of_two: bool

def cast_of(recipe: str, use: str, /) -> CastInfo | None: ...

class Checkpoint(enum.Enum):
    none = 0
    selective = 1
    amax = 2
    full = 3

class WeightCasts(enum.Enum):
    keep = 0
    recompute = 1

class Device:
    @staticmethod
    def cpu() -> Device: ...
    @staticmethod
    def cuda(index: int, /) -> Device: ...
    @property
    def fallbacks(self) -> list[str]: ...
    @property
    def fallback_count(self) -> int: ...
    @property
    def target(self) -> str: ...

class Step:
    @property
    def phase(self) -> str: ...
    @property
    def kind(self) -> str: ...
    @property
    def name(self) -> str: ...
    @property
    def bytes(self) -> int: ...
    @property
    def flops(self) -> int: ...
    @property
    def ops(self) -> list[str]: ...

def explain(text: str, target: str, tokens: int) -> list[Step]: ...

class Value: ...

class Builder:
    def __init__(self, function: str, /) -> None: ...
    def argument(self, name: str, dtype: DType, shape: Sequence[int], frozen: bool, /) -> Value: ...
    def parameter(
        self, name: str, dtype: DType, shape: Sequence[int], frozen: bool, /
    ) -> Value: ...
    def result(self, name: str, value: Value, frozen: bool = False) -> None: ...
    def linear(
        self, x: Value, weight: Value, bias: Value | None, recipe: str, transposed: bool, /
    ) -> Value: ...
    def grouped_linear(
        self,
        x: Value,
        weight: Value,
        ends: Value,
        bias: Value | None,
        recipe: str,
        transposed: bool,
        /,
    ) -> Value: ...
    def linear_cross_entropy(
        self,
        x: Value,
        weight: Value,
        labels: Value,
        recipe: str,
        ignore_index: int,
        is_mean: bool,
        soft_cap: float,
        /,
    ) -> Value:
        """A `soft_cap` of 0 means none."""
    def reshape(self, x: Value, shape: Sequence[int], /) -> Value: ...
    def concat(self, pieces: Sequence[Value], /) -> Value: ...
    def route(self, choices: Value, experts: int, /) -> tuple[Value, Value]:
        """Returns the ends and the order. A choice that equals `experts` means none."""
    def dispatch(self, x: Value, order: Value, /) -> Value: ...
    def combine(self, rows: Value, order: Value, /) -> Value: ...
    def rms_norm(self, x: Value, eps: float, gain: Value | None, /) -> Value: ...
    def layer_norm(
        self, x: Value, eps: float, gain: Value | None, shift: Value | None, /
    ) -> Value: ...
    def gelu(self, x: Value, tanh: bool, /) -> Value: ...
    def elementwise(self, op: str, operands: Sequence[Value], /) -> Value: ...
    def compare(self, predicate: str, a: Value, b: Value, /) -> Value: ...
    def convert(self, x: Value, dtype: DType, /) -> Value: ...
    def broadcast(self, x: Value, like: Value, /) -> Value: ...
    def constant(self, value: float, like: Value, /) -> Value: ...
    def split(self, x: Value, widths: Sequence[int], /) -> list[Value]: ...
    def quantize(
        self, x: Value, cast: str, amax: Value | None, name: str, /
    ) -> tuple[Value, Value]: ...
    def dequantize(self, q: Value, scale: Value, dtype: DType, power_of_two: bool, /) -> Value: ...
    def text(self) -> str: ...

class State:
    def end_step(self, stream: int, discard_if: _Capsule, /) -> None: ...
    def copy_from(
        self, other: State, rename: Callable[[str], str | None], stream: int, /
    ) -> None: ...
    def save(self, stream: int, /) -> bytes: ...
    def load(self, saved: bytes, stream: int, /) -> None: ...

class Module:
    def __init__(
        self, device: Device, text: str, has_f32_gradients: bool, is_for_reports: bool, /
    ) -> None: ...

class Function:
    def __init__(
        self,
        device: Device,
        module: Module,
        policy: Checkpoint,
        weight_casts: WeightCasts,
        cast_parameters: Sequence[int],
        is_for_reports: bool,
        /,
    ) -> None: ...
    def is_same(self, other: Function, /) -> bool: ...
    @property
    def fixed_bytes(self) -> int: ...
    @property
    def bytes_per_token(self) -> int: ...
    @property
    def has_state(self) -> bool: ...
    @property
    def history_names(self) -> list[str]: ...
    def scratch_bytes(self, tokens: int, /) -> int: ...
    def needs_argument(self, index: int, /) -> bool: ...
    def needs_parameter(self, index: int, /) -> bool: ...
    def takes_casts(self, index: int, /) -> bool: ...
    def casts_in_backward(self, index: int, /) -> _Choice: ...

class ExpectedCalls:
    def __init__(self, function: Function, tokens: int, count: int, /) -> None: ...

class BudgetFit:
    functions: list[Function]
    bytes: int

def fit_budget(calls: Sequence[ExpectedCalls], budget: int, /) -> BudgetFit: ...

class CastViews:
    def __or__(self, other: CastViews, /) -> CastViews:
        """Has each cast that either has."""

class WeightCaster:
    """Of the first parameter of `layer`, as is a `ShardCaster`. `lend` is as for a `Launcher`."""

    def __init__(self, on: Device, layer: Module, device: torch.device, lend: _Lend, /) -> None: ...
    @staticmethod
    def can_cast(layer: Module, /) -> bool: ...
    def cast_bytes(self, choice: _Choice, /) -> int: ...
    def cast(
        self,
        weight: Tensor,
        choice: _Choice,
        records: bool,
        to: Tensor,
        states: Sequence[State],
        stream: int,
        /,
    ) -> CastViews: ...

class ShardSizes:
    piece_bytes: int
    sent_bytes: int
    cast_bytes: int

class ShardCaster:
    why_wide: str
    amax_count: int

    def __init__(
        self, on: Device, layer: Module, device: torch.device, lend: _Lend, rank: int, ranks: int, /
    ) -> None: ...
    def sizes(self, choice: _Choice, /) -> ShardSizes: ...
    def measure(self, shard: Tensor, amaxes: Tensor, stream: int, /) -> None: ...
    def record(self, amaxes: Tensor, states: Sequence[State], stream: int, /) -> None: ...
    def cast(
        self,
        shard: Tensor,
        amaxes: Tensor,
        choice: _Choice,
        piece: Tensor,
        states: Sequence[State],
        stream: int,
        /,
    ) -> None: ...
    def assemble(
        self, gathered: Tensor, piece: Tensor, choice: _Choice, to: Tensor, stream: int, /
    ) -> CastViews: ...

class CastReport:
    name: str
    amax: float
    clipped_share: float
    flushed_share: float
    sqnr: float

class GemmReport:
    name: str
    sqnr: float

class Report:
    casts: list[CastReport]
    gemms: list[GemmReport]
    first_nan: str
    first_infinity: str

class Observer: ...

class Recorder:
    def observe(self, device: Device, layer: str, /) -> Observer: ...
    def report(self) -> Report: ...

class GroupEnds: ...

class Extras:
    def __init__(
        self, casts: Sequence[CastViews], observer: Observer | None, ends: GroupEnds | None = None
    ) -> None: ...

class Launcher:
    """Calls a function on tensors of any strides, and allocates what it returns.

    Each argument and result is `[?, width]` in the model, and `(*leading, width)` here. Given as
    `(-1, *sizes)`, it is `[?, *sizes]` there and `(*leading, prod(sizes))` here. Other sizes are
    fixed, and such an argument of integers may be on the CPU. Each has a type, and then that of its
    gradient.

    `tables` are the positions of arguments with leading sizes of their own, whose rows repeat until
    each token has one. They are `[1, ?, width]` in the model, and all others start with `[?, ?]`.
    A backward call needs every table, and some other argument if its results have no tokens.

    `tensors` are the arguments and then the parameters. `states` has one for each of `scopes`, or
    none if the function has no state. A tape gets `tape[0] + tokens * tape[1]` bytes, and `lend`
    gives a call its scratch memory, as a uint8 vector of at least the size that it is asked for.
    """

    def __init__(
        self,
        function: Function,
        device: torch.device,
        arguments: Sequence[tuple[int | Sequence[int], torch.dtype, torch.dtype]],
        parameters: Sequence[tuple[Sequence[int], torch.dtype, torch.dtype]],
        results: Sequence[tuple[int | Sequence[int], torch.dtype, torch.dtype]],
        scopes: Sequence[str],
        tape: tuple[int, int],
        lend: _Lend,
        tables: Sequence[int] = (),
    ) -> None: ...
    def forward(
        self,
        tensors: Sequence[Tensor | None],
        is_training: bool,
        states: Sequence[State],
        stream: int,
        extras: Extras | None = None,
    ) -> list[Tensor]:
        """Returns the results, and then the tape if `is_training`."""
    def backward(
        self,
        tensors: Sequence[Tensor | None],
        tape: Tensor,
        incoming: Sequence[Tensor | None],
        wanted: Sequence[bool | Tensor],
        states: Sequence[State],
        stream: int,
        extras: Extras | None = None,
    ) -> list[Tensor | None]:
        """Returns a gradient for each wanted tensor, and overwrites the tape.

        A tensor that backward does not read may be None, and so may all but one of `incoming`.
        A tensor in `wanted` has the gradient of that parameter added to it.
        """
