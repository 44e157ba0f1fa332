"""The little of PyTorch that a Launcher uses, on memory from the CUDA driver.

Each tensor has an allocation of its own, so the stand-in for the driver checks its bounds.
"""

import contextlib
import ctypes
import itertools
import math
import struct
from typing import NamedTuple

_driver = ctypes.CDLL("libcuda.so.1")
_NON_BLOCKING, _GLOBAL_CAPTURE, _RELAXED_CAPTURE = 1, 0, 2


def _call(name, *arguments):
    words = [ctypes.c_uint64(each) if isinstance(each, int) else each for each in arguments]
    if status := getattr(_driver, name)(*words):
        raise RuntimeError(f"{name} failed with status {status}")


def _create(name, *before, after=()):
    """Calls a function of the driver that writes a handle or an address."""
    result = ctypes.c_uint64()
    _call(name, *before, ctypes.byref(result), *after)
    return result.value


class DType(NamedTuple):
    name: str
    size: int

    def __str__(self):
        return self.name


class Device(NamedTuple):
    type: str
    index: int


uint8 = DType("torch.uint8", 1)
DTYPES = {each.name: each for each in (DType("torch.bfloat16", 2), DType("torch.float32", 4))}
GPU = Device("cuda", 0)

_call("cuInit", 0)
_call("cuCtxSetCurrent", _create("cuDevicePrimaryCtxRetain", after=[GPU.index]))
STREAM = _create("cuStreamCreate", after=[_NON_BLOCKING])
"""No other stream waits for it, so work that goes elsewhere is not done when a tensor is read."""


def _allocate(count):
    """As in PyTorch's allocator, the thread may allocate during a capture."""
    mode = ctypes.c_int(_RELAXED_CAPTURE)
    _call("cuThreadExchangeStreamCaptureMode", ctypes.byref(mode))
    address = _create("cuMemAlloc_v2", after=[count]) if count else 0
    _call("cuThreadExchangeStreamCaptureMode", ctypes.byref(mode))
    return address


def _packed_strides(shape):
    return tuple(math.prod(shape[axis + 1 :]) for axis in range(len(shape)))


class Tensor:
    device = GPU

    def __init__(self, dtype, shape, strides, offset, byte_count):
        self.dtype, self.shape, self._strides, self._offset = dtype, shape, strides, offset
        self._storage, self._byte_count = _allocate(byte_count), byte_count

    def data_ptr(self):
        return self._storage + self._offset * self.dtype.size

    def stride(self):
        return self._strides

    def is_contiguous(self):
        return self._strides == _packed_strides(self.shape)

    def values(self):
        """Waits for the stream."""
        data = ctypes.create_string_buffer(self._byte_count)
        _call("cuMemcpyDtoHAsync_v2", data, self._storage, self._byte_count, STREAM)
        _call("cuStreamSynchronize", STREAM)
        return values_of(self.dtype.name, self.shape, self._strides, self._offset, data.raw)


def empty(shape, *, dtype, device):
    assert device == GPU
    return Tensor(dtype, shape, _packed_strides(shape), 0, math.prod(shape) * dtype.size)


def upload(dtype, shape, strides, offset, data):
    tensor = Tensor(DTYPES[dtype], shape, strides, offset, len(data))
    _call("cuMemcpyHtoD_v2", tensor._storage, data, len(data))
    return tensor


def values_of(dtype, shape, strides, offset, data):
    """The elements in row-major order. A bf16 is the upper half of an f32."""
    size = DTYPES[dtype].size
    steps = ([i * stride for i in range(n)] for n, stride in zip(shape, strides, strict=True))
    starts = ((offset + sum(each)) * size for each in itertools.product(*steps))
    return [struct.unpack("<f", data[at : at + size].rjust(4, b"\0"))[0] for at in starts]


@contextlib.contextmanager
def as_graph():
    """Captures the stream's work, and then launches it as a CUDA graph."""
    _call("cuStreamBeginCapture_v2", STREAM, _GLOBAL_CAPTURE)
    yield
    graph = _create("cuStreamEndCapture", STREAM)
    _call("cuGraphLaunch", _create("cuGraphInstantiateWithFlags", after=[graph, 0]), STREAM)
