"""The modes that PyTorch keeps for each thread."""

import contextlib
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import torch
from torch.utils._python_dispatch import TorchDispatchMode

_DEVICE_TYPES = ("cpu", "cuda")
AUTOCAST_SWITCHES = torch.amp.autocast_mode._enter_autocast, torch.amp.autocast_mode._exit_autocast
MODE_SWITCHES = torch._C._set_grad_enabled, *AUTOCAST_SWITCHES
"""What `no_grad` and `autocast` become in a captured graph."""


def _autocast_depth() -> int:
    torch.autocast_increment_nesting()
    return torch.autocast_decrement_nesting()


class ModeState(NamedTuple):
    """The grad mode and autocast."""

    is_grad_enabled: bool
    autocast: tuple[tuple[bool, torch.dtype], ...]
    autocast_depth: int

    @staticmethod
    def current() -> "ModeState":
        autocast = (
            (torch.is_autocast_enabled(d), torch.get_autocast_dtype(d)) for d in _DEVICE_TYPES
        )
        return ModeState(torch.is_grad_enabled(), tuple(autocast), _autocast_depth())

    def _set(self) -> None:
        torch._C._set_grad_enabled(self.is_grad_enabled)
        for device, (is_enabled, dtype) in zip(_DEVICE_TYPES, self.autocast, strict=True):
            torch.set_autocast_enabled(device, is_enabled)
            torch.set_autocast_dtype(device, dtype)

    def restore(self) -> None:
        """Also leaves each `autocast` block that was entered since, and not left."""
        self._set()
        while _autocast_depth() > self.autocast_depth:
            if torch.autocast_decrement_nesting() == 0:
                torch.clear_autocast_cache()

    @contextlib.contextmanager
    def entered(self) -> Iterator[None]:
        earlier = ModeState.current()
        self._set()
        try:
            yield
        finally:
            earlier.restore()


@torch.compiler.assume_constant_result
def is_exporting() -> bool:
    """Dynamo calls this for its answer. In PyTorch 2.8 it would take PyTorch's own to be true."""
    return torch.compiler.is_exporting()


has_dispatch_mode = torch._C._len_torch_dispatch_stack


def may_save_elsewhere() -> bool:
    """Whether a hook takes what autograd saves, or a reentrant checkpoint is repeating a call."""
    has_hooks = torch._C._autograd._top_saved_tensors_default_hooks(False) is not None
    return has_hooks or is_in_backward()


def is_in_backward() -> bool:
    return torch._C._current_graph_task_id() != -1


def dispatch_modes() -> list[Any]:
    """From the outermost."""
    count = torch._C._len_torch_dispatch_stack()
    return [torch._C._get_dispatch_stack_at(index) for index in range(count)]


# These two bypass a mode's own __enter__ and __exit__, which may reset what it has counted.
def suspend(modes: Sequence[TorchDispatchMode]) -> None:
    for each in reversed(modes):
        TorchDispatchMode.__exit__(each, None, None, None)


def resume(modes: Sequence[TorchDispatchMode]) -> None:
    for each in modes:
        TorchDispatchMode.__enter__(each)


def has_global_hooks() -> bool:
    hooks = torch.nn.modules.module
    return bool(
        hooks._global_forward_pre_hooks
        or hooks._global_forward_hooks
        or hooks._global_backward_pre_hooks
        or hooks._global_backward_hooks
    )
