"""Runs a function on several gloo ranks, each in a process of its own, and counts their traffic."""

import collections
import contextlib
import datetime
import multiprocessing
import os
import tempfile
import traceback
import warnings

import torch
import torch.distributed as dist
from support import DEVICE
from torch.distributed.tensor import DTensor

_processes = multiprocessing.get_context("forkserver")
_processes.set_forkserver_preload(["f8c", "torch._dynamo", "torch.distributed.fsdp", "pytest"])


def _run_rank(folder, rank, count, function, arguments):
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    torch.set_num_threads(1)
    torch.manual_seed(0)
    warnings.filterwarnings("error", message="f8c ")
    backend, timeout = "nccl" if DEVICE.type == "cuda" else "gloo", datetime.timedelta(seconds=300)
    dist.init_process_group(backend, f"file://{folder}/store", timeout, count, rank)
    try:
        function(*arguments)
        dist.barrier()
    except BaseException:
        with open(f"{folder}/{rank}", "w") as file:
            file.write(traceback.format_exc())
        os._exit(1)
    os._exit(0)


def outcomes_of_ranks(count, function, *arguments):
    """For each rank, its exit status and the traceback of any error."""
    with tempfile.TemporaryDirectory() as folder:
        ranks = [
            _processes.Process(target=_run_rank, args=(folder, rank, count, function, arguments))
            for rank in range(count)
        ]
        try:
            for each in ranks:
                each.start()
            for each in ranks:
                each.join(600)
        finally:
            for each in filter(multiprocessing.Process.is_alive, ranks):
                each.kill()
        errors = collections.defaultdict(str)
        for name in filter(str.isdigit, os.listdir(folder)):
            with open(f"{folder}/{name}") as file:
                errors[int(name)] = file.read()
        return [(each.exitcode, errors[rank]) for rank, each in enumerate(ranks)]


def run_ranks(count, function, *arguments):
    outcomes = outcomes_of_ranks(count, function, *arguments)
    assert all(status == 0 for status, _ in outcomes), "\n".join(f"{s}: {e}" for s, e in outcomes)


def whole(tensor):
    return tensor.full_tensor() if isinstance(tensor, DTensor) else tensor


class Traffic:
    """The bytes that this rank has given to each kind of collective, and how many there were."""

    def __init__(self):
        self.bytes, self.calls = collections.Counter(), collections.Counter()

    def add(self, kind, tensor):
        self.bytes[kind] += tensor.nbytes
        self.calls[kind] += 1


_COLLECTIVES = {
    "c10d::_allgather_base_": ("all_gather", 1),
    "c10d::allgather_": ("all_gather", 1),
    "c10d::allgather_into_tensor_coalesced_": ("all_gather", 1),
    "c10d::allreduce_": ("all_reduce", 0),
    "c10d::_reduce_scatter_base_": ("reduce_scatter", 1),
    "c10d::reduce_scatter_tensor_coalesced_": ("reduce_scatter", 1),
}
"""The ops through which every collective reaches its backend, and the position of their input."""


@contextlib.contextmanager
def counting_traffic():
    """Steps in front of the backend's own kernels, so that no capture or mode is disturbed."""
    traffic = Traffic()
    with torch.library._scoped_library("c10d", "IMPL") as library:
        for name, (kind, position) in _COLLECTIVES.items():
            op = getattr(torch.ops.c10d, name.removeprefix("c10d::")).default

            def count(keys, *arguments, op=op, kind=kind, position=position):
                given = arguments[position]
                for tensor in given if isinstance(given, list) else [given]:
                    traffic.add(kind, tensor)
                return op.redispatch(keys.remove(torch._C.DispatchKey.BackendSelect), *arguments)

            library.impl(op, count, "BackendSelect", with_keyset=True)
        yield traffic
