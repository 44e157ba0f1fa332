"""The one all-reduce that gives the ranks the amaxes of their sharded weights."""

from typing import TYPE_CHECKING, Any

import torch
import torch.distributed as dist

from f8c._parallel.agreement import naming_failures
from f8c._runtime.memory import is_capturing

if TYPE_CHECKING:
    from f8c._parallel.gather import GatheredWeight


class Amaxes:
    """Of all weights that one FSDP2 root gathers over one process group."""

    def __init__(self, group: Any, device: torch.device) -> None:
        self.group, self.device = group, device
        self.weights: list[GatheredWeight] = []
        self.is_valid = False
        self._versions: list[object] = []
        self._forward_pass: int | None = None
        self._prefetched: set[object] = set()

    def _start_pass(self) -> None:
        """No counter shows a change through `data`. Only `keep_casts` rules such a change out."""
        versions: list[object] = [each.version() for each in self.weights]
        is_kept = all(each.options.keeps_casts for each in self.weights)
        self.is_valid &= is_kept and versions == self._versions and not is_capturing(self.device)
        self._versions, self._prefetched = versions, set()

    def note_forward_gather(self, forward_pass: int) -> None:
        """`forward_pass` counts the calls of the root."""
        if forward_pass != self._forward_pass:
            self._start_pass()
        self._forward_pass = forward_pass

    def note_prefetch(self, unit: object) -> None:
        """For a gather between the root's calls. A run of them shares the first one's amaxes."""
        is_unchanged = self._versions == [each.version() for each in self.weights]
        if not self._prefetched or unit in self._prefetched or not is_unchanged:
            self._start_pass()
        self._prefetched.add(unit)

    def update(self) -> None:
        if self.is_valid:
            return
        counts = [each.amax_count for each in self.weights]
        joined = torch.zeros(sum(counts), dtype=torch.float32, device=self.device)
        for each, own in zip(self.weights, joined.split(counts), strict=True):
            each.measure(own)
        if joined.numel() and self.group.size() > 1:
            with naming_failures("all-reduce the amaxes of the weights"):
                # As integers, amaxes compare as they do as numbers, and a NaN is the largest.
                dist.all_reduce(joined.view(torch.int32), dist.ReduceOp.MAX, self.group)
        self.is_valid = True
