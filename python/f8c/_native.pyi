"""The C++ API under Python's names. include/f8c has the contracts."""

import enum
from collections.abc import Callable, Sequence
from typing import TypeAlias

import torch
from torch import Tensor

_Capsule: TypeAlias = object
"""Of DLPack. It stays the owner of its memory, and None stands for an absent tensor."""

class Error(RuntimeError): ...

def check_recipe(recipe: str, /) -> list[str]: ...

class DType(enum.Enum):
    float32 = 0
    float16 = 1
    bfloat16 = 2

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
    def text(self) -> str: ...

class State:
    def end_step(self, stream: int, discard_if: _Capsule, /) -> None: ...
    def copy_from(
        self, other: State, rename: Callable[[str], str | None], stream: int, /
    ) -> None: ...
    def save(self, stream: int, /) -> bytes: ...
    def load(self, saved: bytes, stream: int, /) -> None: ...

class Function:
    def __init__(
        self, device: Device, text: str, policy: Checkpoint, weight_casts: WeightCasts, /
    ) -> None: ...
    @property
    def fixed_bytes(self) -> int: ...
    @property
    def bytes_per_token(self) -> int: ...
    @property
    def has_state(self) -> bool: ...
    @property
    def history_names(self) -> list[str]: ...
    def needs_argument(self, index: int, /) -> bool: ...
    def needs_parameter(self, index: int, /) -> bool: ...

class Launcher:
    """Calls a function on tensors of any strides, and allocates what it returns.

    Each argument and result is `[?, width]` in the model, and `(*leading, width)` here.
    `tensors` are the arguments and then the parameters. `states` has one for each of `scopes`, or
    none if the function has no state. A tape gets `tape[0] + tokens * tape[1]` bytes, and `lend`
    gives a call its scratch memory, as a uint8 vector of at least the size that it is asked for.
    """

    def __init__(
        self,
        function: Function,
        device: torch.device,
        arguments: Sequence[tuple[int, torch.dtype]],
        parameters: Sequence[tuple[Sequence[int], torch.dtype]],
        results: Sequence[tuple[int, torch.dtype]],
        scopes: Sequence[str],
        tape: tuple[int, int],
        lend: Callable[[int], Tensor],
    ) -> None: ...
    def forward(
        self, tensors: Sequence[Tensor], is_training: bool, states: Sequence[State], stream: int
    ) -> list[Tensor]:
        """Returns the results, and then the tape if `is_training`."""
    def backward(
        self,
        tensors: Sequence[Tensor | None],
        tape: Tensor,
        incoming: Sequence[Tensor | None],
        wanted: Sequence[bool],
        states: Sequence[State],
        stream: int,
    ) -> list[Tensor | None]:
        """Returns a gradient for each wanted tensor, and overwrites the tape.

        A tensor that backward does not read may be None, and so may all but one of `incoming`.
        """
