"""How f8c gets PyTorch's tensors, streams and memory. A device with an index is a GPU."""

import functools
import threading
import weakref

import torch
from torch import Tensor

from f8c import _native

MAX_SMALL_CALLS = 1024
"""After this many calls in a row that use under half of a scratch tensor, it is given back."""


def align_parameters(module: torch.nn.Module) -> None:
    """Moves those that lie misaligned in a mapped file once, so that no call has to copy them."""
    for each in module.parameters(recurse=False):
        if type(each) is torch.nn.Parameter and each.untyped_storage().data_ptr() % 16:
            each.data = each.data.clone()


@functools.cache
def native_device(device: torch.device) -> _native.Device:
    return _native.Device.cuda(device.index) if device.type == "cuda" else _native.Device.cpu()


def stream_of(device: torch.device) -> int:
    """The current stream's handle. `torch.cuda.current_stream` is too slow for every call."""
    return 0 if device.index is None else torch._C._cuda_getCurrentRawStream(device.index)


def is_capturing(device: torch.device) -> bool:
    return device.index is not None and torch.cuda.is_current_stream_capturing()


def empty_bytes(count: int, device: torch.device) -> Tensor:
    return torch.empty(count, dtype=torch.uint8, device=device)


class _CpuScratch(threading.local):
    """Each thread's scratch tensor, which is kept because new pages cost more than the casts do."""

    tensor: Tensor | None = None
    size = 0
    small_calls = 0

    def take(self, count: int) -> Tensor:
        self.small_calls = self.small_calls + 1 if 2 * count < self.size else 0
        if self.tensor is None or self.size < count or self.small_calls > MAX_SMALL_CALLS:
            self.tensor = None  # The old one is freed first.
            self.tensor, self.size = empty_bytes(count, torch.device("cpu")), count
            self.small_calls = 0
        return self.tensor


_shared: "weakref.WeakValueDictionary[str, _CpuScratch]" = weakref.WeakValueDictionary()


def cpu_scratch() -> _CpuScratch:
    """All callers share one, whose tensors are freed when the last of them drops it."""
    return _shared.get("cpu") or _shared.setdefault("cpu", _CpuScratch())


def lend(device: torch.device, count: int) -> Tensor:
    """Scratch memory for one call. PyTorch pools that of a GPU, in the order of its stream."""
    return cpu_scratch().take(count) if device.index is None else empty_bytes(count, device)
