"""Checks that the ranks of a group mean to do the same, before their collectives pair up.

Collectives that do not match may hang or give garbage. So the ranks compare *claims* through the
process group's store. Each line of a claim completes a sentence that begins "rank 3".
"""

import collections
import contextlib
import hashlib
import itertools
import json
import time
import warnings
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
import torch.distributed as dist
from torch.distributed.tensor import DTensor

from f8c import _rules
from f8c._native import Error
from f8c._options import decode_options

PATIENCE_SECONDS = 20.0
"""After this long, a rank says whom it is waiting for. It then waits until the store times out."""
_counts: collections.Counter[str] = collections.Counter()


@contextlib.contextmanager
def naming_failures(action: str) -> Iterator[None]:
    """Says what a failed collective was for. `action` completes "cannot"."""
    try:
        yield
    except RuntimeError as error:
        cause = str(error).partition("\n")[0]
        # Gloo and the file store raise plain errors.
        is_of_group = isinstance(error, dist.DistError) or "gloo" in cause or "timeout" in cause
        if isinstance(error, Error) or not is_of_group:
            raise
        raise Error(
            f"rank {dist.get_rank()} cannot {action}, because another rank has died, has timed out "
            f"or is in another collective: {cause}"
        ) from error


def agree(
    claim: Sequence[str], action: str, group: Any, meet: Callable[[], object] = lambda: None
) -> None:
    """Raises an error on every rank unless all make the same claim.

    Args:
        action: What the ranks are about to do. It completes "cannot".
        meet: Is called on every rank, once all have come or this one has lost its patience.
    """
    if group.size() == 1 or dist.get_backend(group) == "fake":
        return
    _counts[group.group_name] += 1
    store, ranks = dist.distributed_c10d._get_default_store(), dist.get_process_group_ranks(group)
    prefix, text = f"f8c/{group.group_name}/{_counts[group.group_name]}", json.dumps(claim)
    keys, deadline = [f"{prefix}/{rank}" for rank in ranks], time.monotonic() + PATIENCE_SECONDS
    with naming_failures(action):
        digest = hashlib.sha256(text.encode()).hexdigest()[:16]
        store.set(f"f8c/claims/{digest}", text)
        store.set(f"{prefix}/{dist.get_rank()}", digest)
        while not store.check(keys) and time.monotonic() < deadline:
            time.sleep(0.005)
        absent = (
            [] if store.check(keys) else [r for r in ranks if not store.check([f"{prefix}/{r}"])]
        )
    if absent:
        action += f" with the ranks {absent}, which have not come that far or do not do the same"
        warnings.warn(f"f8c is waiting to {action}", stacklevel=1)
    with naming_failures(action):
        meet()
        digests = [each.decode() for each in store.multi_get(keys)]
    for rank, other in zip(ranks, digests, strict=True):
        if other != digests[0]:
            claims = (json.loads(store.get(f"f8c/claims/{each}")) for each in (digests[0], other))
            pairs = itertools.zip_longest(*claims, fillvalue="has no further layer")
            first, second = next(pair for pair in pairs if pair[0] != pair[1])
            raise Error(f"the ranks differ: rank {ranks[0]} {first}, but rank {rank} {second}")


def agree_to_start(claim: Sequence[str], group: Any, device: torch.device) -> None:
    """Over gloo a collective follows, which fails at once if a rank has died or has gone ahead."""

    def meet() -> None:
        if device.type == "cpu":
            own = torch.zeros(1, dtype=torch.uint8)
            dist.all_gather([torch.empty_like(own) for _ in range(group.size())], own, group)

    agree(claim, "compare its float8 layers", group, meet)


def describe(layer: torch.nn.Module, name: str) -> str:
    """A line of a claim, on how a linear layer is converted."""
    if not (encoded := vars(layer).get("_f8c_options")):
        return f"leaves '{name}' wide"
    options = decode_options(encoded)
    return (
        f"converts '{name}' with recipe={options.recipe!r}, checkpoint={options.checkpoint!r}, "
        f"float8_all_gather={options.gathers_float8}, keep_casts={options.keeps_casts} and "
        f"{'a' if options.has_budget else 'no'} memory budget"
    )


def parallel_weight(module: torch.nn.Module) -> Any:
    """The weight of its first linear layer under a tensor-parallel style, or None."""
    for layer in filter(_rules.is_linear, module.modules()):
        weight = layer._parameters.get("weight")
        has_style = getattr(layer, "_distribute_module_applied", False) or "forward" in vars(layer)
        if has_style and isinstance(weight, DTensor):
            return weight
    return None


def agree_on_layers(model: torch.nn.Module) -> None:
    """Compares a model's linear layers across the ranks that divide them by tensor parallelism."""
    if (weight := parallel_weight(model)) is not None:
        layers = [(each, name) for name, each in model.named_modules() if _rules.is_linear(each)]
        group = weight.device_mesh.get_all_groups()[-1]
        agree_to_start([*itertools.starmap(describe, layers)], group, weight.device)
