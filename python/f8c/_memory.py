"""How f8c gets PyTorch's tensors, streams and memory."""

import threading
from collections.abc import Iterable

import torch
from torch import Tensor
from torch.utils.dlpack import to_dlpack  # type: ignore[attr-defined]

_of_thread = threading.local()


def capsule(tensor: Tensor | None) -> object:
    if tensor is None:
        return None
    # No kernel can read elements at odd addresses, as one in a mapped file may have.
    return to_dlpack(tensor.clone() if tensor.data_ptr() % tensor.element_size() else tensor)


def capsules(tensors: Iterable[Tensor | None]) -> list[object]:
    return list(map(capsule, tensors))


def align_parameters(module: torch.nn.Module) -> None:
    """Moves those that lie misaligned in a mapped file once, so that no call has to copy them."""
    for each in module.parameters():
        if type(each) is torch.nn.Parameter and each.untyped_storage().data_ptr() % 16:
            each.data = each.data.clone()


def matrices(tensors: Iterable[Tensor | None]) -> list[object]:
    """With a row for each token. That is a view, unless no strides can express it."""
    return capsules(t if t is None else t.reshape(-1, t.shape[-1]) for t in tensors)


def stream_of(device: torch.device) -> int:
    return int(torch.cuda.current_stream(device).cuda_stream) if device.type == "cuda" else 0


def empty_bytes(count: int, device: torch.device) -> Tensor:
    return torch.empty(count, dtype=torch.uint8, device=device)


def lend(device: torch.device, count: int) -> object:
    """Scratch memory for one call. PyTorch pools that of a GPU, in the order of its stream."""
    if device.type != "cpu":
        return to_dlpack(empty_bytes(count, device))
    # On the CPU it does not, and new pages would cost more than the casts do.
    if getattr(_of_thread, "count", -1) < count:
        _of_thread.scratch, _of_thread.count = None, -1
        _of_thread.scratch, _of_thread.count = empty_bytes(count, device), count
    return to_dlpack(_of_thread.scratch)
