"""Checks that the ranks of a group mean to do the same, before their collectives pair up."""

import collections
import contextlib
import hashlib
import itertools
import time
import warnings
from collections.abc import Iterator, Sequence
from typing import Any

import torch
import torch.distributed as dist
from torch.distributed.tensor import DTensor

from f8c import _rules
from f8c._native import Error
from f8c._options import decode_options

PATIENCE_SECONDS = 20.0
"""After this long, a rank says whom it is waiting for. The group's own timeout still applies."""
_counts: collections.Counter[str] = collections.Counter()


@contextlib.contextmanager
def naming_failures(action: str) -> Iterator[None]:
    """`action` completes "cannot"."""
    try:
        yield
    except Error:
        raise
    except RuntimeError as error:
        cause = str(error).partition("\n")[0]
        raise Error(
            f"rank {dist.get_rank()} cannot {action}, because another rank has died, has timed out "
            f"or is in another collective: {cause}"
        ) from error


def _absent_ranks(group: Any) -> list[int]:
    """Those that have not come here in time. It uses the store, which pairs up no collectives."""
    _counts[group.group_name] += 1
    store = dist.distributed_c10d._get_default_store()
    prefix = f"f8c/{group.group_name}/{_counts[group.group_name]}"
    store.set(f"{prefix}/{dist.get_rank()}", "")
    absent, deadline = dist.get_process_group_ranks(group), time.monotonic() + PATIENCE_SECONDS
    while absent and time.monotonic() < deadline:
        if store.check([f"{prefix}/{absent[0]}"]):
            del absent[0]
        else:
            time.sleep(0.005)
    return [rank for rank in absent if not store.check([f"{prefix}/{rank}"])]


def agree(claim: Sequence[str], action: str, group: Any, device: torch.device) -> None:
    """Raises an error on every rank unless all make the same claim.

    Each line of it completes a sentence that begins "rank 3", and `action` completes "cannot".
    """
    if group.size() == 1 or dist.get_backend(group) == "fake":
        return
    with naming_failures(action):
        absent = _absent_ranks(group)
    if absent:
        action += f" with the ranks {absent}, which have not come that far or do not use f8c there"
        warnings.warn(f"f8c is waiting to {action}", stacklevel=1)
    digest = hashlib.sha256("\n".join(claim).encode()).digest()[:7]
    own = torch.tensor([int.from_bytes(digest, "big")], device=device)
    digests = [torch.empty_like(own) for _ in range(group.size())]
    claims: list[Any] = [None] * group.size()
    with naming_failures(action):
        dist.all_gather(digests, own, group)
        if len({int(each) for each in digests}) == 1:
            return
        dist.all_gather_object(claims, list(claim), group)
    ranks = dist.get_process_group_ranks(group)
    rank, other = next((rank, e) for rank, e in zip(ranks, claims, strict=True) if e != claims[0])
    pairs = itertools.zip_longest(claims[0], other, fillvalue="has no further layer")
    first, second = next(pair for pair in pairs if pair[0] != pair[1])
    raise Error(f"the ranks differ: rank {ranks[0]} {first}, but rank {rank} {second}")


def describe(layer: torch.nn.Module, name: str) -> str:
    """A line of a claim, on how a linear layer is converted."""
    if not (encoded := vars(layer).get("_f8c_options")):
        return f"leaves '{name}' wide"
    options = decode_options(encoded)
    flags = {"float8_all_gather": options.gathers_float8, "keep_casts": options.keeps_casts}
    given = [f"recipe={options.recipe!r}", f"checkpoint={options.checkpoint!r}"]
    return f"converts '{name}' with {', '.join(given + [f'{k}={v}' for k, v in flags.items()])}"


def agree_on_layers(model: torch.nn.Module) -> None:
    """Compares a model's linear layers across the ranks that divide them by tensor parallelism."""
    layers = {name: each for name, each in model.named_modules() if _rules.is_linear(each)}
    hooked = (
        each for each in layers.values() if getattr(each, "_distribute_module_applied", False)
    )
    weight = next((each._parameters.get("weight") for each in hooked), None)
    if isinstance(weight, DTensor):
        claim = [describe(layer, name) for name, layer in layers.items()]
        group = weight.device_mesh.get_all_groups()[-1]
        agree(claim, "compare its float8 layers", group, weight.device)
