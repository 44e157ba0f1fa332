"""One weight that FSDP2 all-gathers as its casts.

This is FSDP2's all-gather extension. Its two hooks are set on the shard itself, so the shard stays
a plain tensor for optimizers and checkpoints. The gathered parameter is a `DeferredWeight`.
"""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
import torch.distributed as dist
from torch import Tensor

from f8c import _native
from f8c._options import LayerOptions
from f8c._parallel.agreement import agree, naming_failures
from f8c._runtime.casts import BACKWARD, BOTH, FORWARD, NEITHER, Casts, Choice, Request, WeightKind
from f8c._runtime.deferred import DeferredWeight
from f8c._runtime.memory import empty_bytes, is_capturing, stream_of
from f8c._runtime.probe import Probe
from f8c._runtime.recompute import may_be_repeated
from f8c._runtime.state import State
from f8c._torch_state import is_in_backward

HOOKS = "fsdp_pre_all_gather", "fsdp_post_all_gather"


def input_wrapper() -> Any:
    """FSDP2's `AllGatherInput`, if it has that. It keeps a vector from being taken for a stack."""
    return getattr(torch.distributed.fsdp._fully_shard._fsdp_api, "AllGatherInput", None)


class Amaxes:
    """The amaxes of all weights that one FSDP2 root gathers over one group, in one all-reduce."""

    def __init__(self, group: Any, device: torch.device) -> None:
        self.group, self.device = group, device
        self.weights: list[GatheredWeight] = []
        self.is_valid = False
        self.has_optimizer = False
        """Whether the steps of an optimizer have been seen to announce changes of the weights."""
        self.has_trained = False
        """Whether a backward pass has run since the latest forward pass began."""
        self._gathered: set[object] = set()
        self._versions: list[object] = []

    def note_forward_gather(self, unit: object) -> None:
        """A unit that is gathered for a second time starts a forward pass."""
        if unit in self._gathered or not self._gathered:
            versions: list[object] = [each.version() for each in self.weights]
            self.is_valid &= versions == self._versions and self._is_within_a_step()
            self._gathered, self._versions, self.has_trained = set(), versions, False
        self._gathered.add(unit)

    def _is_within_a_step(self) -> bool:
        """Version counters miss changes through `data`, so equal ones are not enough."""
        if is_capturing(self.device):
            return False
        if all(each.options.keeps_casts for each in self.weights):
            return True
        return self.has_trained and any(e.is_accumulating(self.has_optimizer) for e in self.weights)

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


class _Part(NamedTuple):
    """What one input of the all-gather gives."""

    choice: Choice
    pieces: list[Tensor]
    """This rank's, for each matrix of a stacked weight."""
    sent_bytes: int


class GatheredWeight:
    """A `WeightSource`. FSDP2 gathers what `prepare` chose, and a call gathers what it lacks.

    A stack of n matrices that is sharded by their rows counts as one matrix on n times the ranks.
    """

    def __init__(self, parameter: Any, state: State, options: LayerOptions, amaxes: Amaxes) -> None:
        self.parameter, self.state, self.options, self.amaxes = parameter, state, options, amaxes
        shape, dtype = parameter._orig_size, parameter.param_dtype or parameter.orig_dtype
        matrix = math.prod(shape[:-1]), shape[-1]
        self._kind = WeightKind(matrix, dtype, amaxes.device, options.recipe, options.is_transposed)
        self._stack = math.prod(shape[: parameter.fsdp_placement.dim])
        self._rank, self._ranks = amaxes.group.rank(), amaxes.group.size()
        self.why_wide = ""
        """Set once an op other than f8c's has read the weight."""
        self.is_between_steps = True
        self.predicted, self.learned = BACKWARD, NEITHER
        """What backward reads: by this step's forward calls, and by what it has ever lacked."""
        self._has_recorded, self._kept = False, dict[Choice, list[Tensor]]()
        self._choice: Choice | None = None
        self._casts: Casts | None = None
        self._wide: Tensor | None = None
        self._freed_by_fsdp: list[Tensor] = []

    def _casters(self) -> list[_native.ShardCaster]:
        ranks, count = self._ranks, self._stack
        return [
            self._kind.shard_caster(i * ranks + self._rank, count * ranks) for i in range(count)
        ]

    def why_unfit(self) -> str:
        """Why its casts cannot travel, or would save nothing."""
        if not _native.WeightCaster.can_cast(self._kind.module()):
            return "its recipe reads it in high precision"
        return self._casters()[0].why_wide

    def _shards(self) -> Sequence[Tensor]:
        shard: Tensor = self.parameter._sharded_local_tensor.detach()
        rows = shard.numel() // self._stack // self._kind.shape[1]
        return shard.view(self._stack, rows, self._kind.shape[1]).unbind()

    def version(self) -> tuple[int, int, int]:
        sharded = self.parameter.sharded_param
        return id(sharded), sharded._version, sharded._local_tensor._version

    def is_accumulating(self, has_optimizer: bool) -> bool:
        """Whether it has a gradient that no update can have used yet."""
        unsharded = getattr(self.parameter, "_unsharded_param", None)
        held = getattr(unsharded, "grad", None), self.parameter.unsharded_accumulated_grad
        is_pending = has_optimizer and self.parameter.sharded_param.grad is not None
        return is_pending or any(each is not None for each in held)

    @property
    def amax_count(self) -> int:
        return self._casters()[0].amax_count

    def measure(self, amaxes: Tensor) -> None:
        self._amaxes, self._has_recorded, self._kept = amaxes, False, {}
        for caster, shard in zip(self._casters(), self._shards(), strict=True):
            caster.measure(shard, amaxes, stream_of(shard.device))
        # The shard is rounded to FSDP2's `param_dtype` before its cast, which keeps the order.
        if self._kind.dtype != self.parameter.orig_dtype:
            amaxes.copy_(amaxes.to(self._kind.dtype))

    def outdate(self, is_optimizer_step: bool) -> None:
        self.amaxes.is_valid = False
        self.amaxes.has_optimizer |= is_optimizer_step
        self._has_recorded, self._kept = False, {}
        self.is_between_steps, self.predicted = True, BACKWARD

    def prepare(self, choice: Choice | None) -> None:
        """Sets FSDP2 up to gather these casts, or with None the wide weight."""
        caster, (rows, columns) = self._casters()[0], self._kind.shape
        wide_bytes = -(-rows // self._stack // self._ranks) * columns * self._kind.dtype.itemsize
        if choice and not self.options.keeps_casts:
            sent = sum(caster.sizes(each).sent_bytes for each in self._sent_for(choice))
            choice = choice if sent < wide_bytes else None
        self._choice = None if self.why_wide or Probe.gathers_wide else choice
        self.is_between_steps = False
        # FSDP2 would insist on the sizes of the first gather, and allocate its results again.
        self.parameter.all_gather_outputs = []
        self._freed_by_fsdp.clear()
        hooks = dict(zip(HOOKS, (self._before_gather, self._after_gather), strict=True))
        vars(self.parameter._sharded_local_tensor).update(hooks)

    def _sent_for(self, choice: Choice) -> list[Choice]:
        """If one cast is the transpose of the other, the forward one travels for both."""
        sizes = self._casters()[0].sizes
        if sizes(BOTH).sent_bytes == sizes(FORWARD).sent_bytes:
            return [FORWARD]
        return [each for each in (FORWARD, BACKWARD) if choice.covers(each)]

    def _pieces(self, sent: Choice) -> list[Tensor]:
        if sent in self._kept:
            return self._kept[sent]
        device, pieces = self._kind.device, []
        states = [self.state.histories_on(device)]
        for caster, shard in zip(self._casters(), self._shards(), strict=True):
            pieces.append(piece := empty_bytes(caster.sizes(sent).piece_bytes, device))
            rounded = shard.to(self._kind.dtype)
            caster.cast(rounded, self._amaxes, sent, piece, states, stream_of(device))
        if self.options.keeps_casts:
            self._kept[sent] = pieces
        return pieces

    def _inputs(self, choice: Choice | None) -> tuple[list[Tensor], list[_Part]]:
        if choice is None:
            shard = self.parameter._sharded_local_tensor.detach().to(self._kind.dtype).flatten()
            padding = self.parameter.padded_sharded_param_size.numel() - shard.numel()
            return [torch.nn.functional.pad(shard, (0, padding)) if padding else shard], []
        self.amaxes.update()
        sent = self._sent_for(choice)
        sizes = [self._casters()[0].sizes(each).sent_bytes for each in sent]
        parts = [*map(_Part, sent if sent[1:] else [choice], map(self._pieces, sent), sizes)]
        return [piece[: each.sent_bytes] for each in parts for piece in each.pieces], parts

    def _take(self, outputs: Sequence[Tensor], parts: Sequence[_Part]) -> list[Tensor]:
        """Makes the casts or the wide weight from what was gathered, and returns their memory."""
        if not parts:
            by_rank = outputs[0].view(self._ranks, self._stack, -1).transpose(0, 1)
            self._wide = by_rank.flatten()[: math.prod(self._kind.shape)]
            return [self._wide]
        caster, device = self._casters()[0], self._kind.device
        casts = self._casts if self._has_casts() else None
        for index, (choice, pieces, _) in enumerate(parts):
            own = outputs[index * self._stack : (index + 1) * self._stack]
            gathered = torch.cat([*own]) if own[1:] else own[0]
            memory = empty_bytes(caster.sizes(choice).cast_bytes, device)
            views = caster.assemble(gathered, pieces[0], choice, memory, stream_of(device))
            made = Casts(views, choice, (memory,))
            casts = casts.joined(made) if casts else made
        for each in outputs:
            each.untyped_storage().resize_(0)
        self._casts = casts
        return [*casts.memory] if casts else []

    def _has_casts(self) -> bool:
        return bool(self._casts and self._casts.memory[0].untyped_storage().nbytes())

    def _has_wide(self) -> bool:
        return self._wide is not None and bool(self._wide.untyped_storage().nbytes())

    def _before_gather(self, mesh: object) -> tuple[list[Tensor], list[_Part]]:
        """FSDP2 runs it on the stream of its own copies."""
        inputs, parts = self._inputs(self._choice)
        wrap = input_wrapper()
        return [wrap(each, dim=0) for each in inputs] if wrap else inputs, parts

    def _after_gather(
        self, outputs: Sequence[Tensor], parts: Any, dtype: torch.dtype, *, out: Any = None
    ) -> tuple[Tensor, list[Tensor]] | None:
        self._casts = self._wide = None
        self._freed_by_fsdp[:] = self._take(outputs, parts)
        if out is not None:
            return None
        handle = self.state.new_handle(self._kind.device)
        return DeferredWeight(handle, self.parameter._orig_size, dtype), self._freed_by_fsdp

    def _gather_now(self, choice: Choice | None) -> None:
        name, group = self.state.usage.name, self.amaxes.group
        what = "all" if choice is None else "the forward cast" if choice.forward else "a cast"
        action = f"gather {what} of the weight of '{name}'"
        agree([f"needs {what} of the weight of '{name}'"], action, group, self._kind.device)
        with torch.no_grad():
            inputs, parts = self._inputs(choice)
            outputs = [each.new_empty(self._ranks * len(each)) for each in inputs]
            with naming_failures(action):
                for output, each in zip(outputs, inputs, strict=True):
                    dist.all_gather([*output.chunk(self._ranks)], each, group)
            self._freed_by_fsdp += self._take(outputs, parts)

    def whole(self) -> Tensor:
        if not self._has_wide():
            self._gather_now(None)
            self.why_wide = "more than its layer's own product reads it"
            self.state.usage.why_gathered_wide = self.why_wide
        assert self._wide is not None
        return self._wide.clone()  # Autograd may keep it after FSDP2 has freed the original.

    def casts(self, request: Request) -> Casts | None:
        in_backward = is_in_backward()
        self.amaxes.has_trained |= in_backward
        if not in_backward:
            is_repeated = may_be_repeated(request.records, is_compiled=False)
            self.predicted |= BOTH if is_repeated else request.later
        if self._has_wide():
            return None
        held = self._casts.choice if self._casts and self._has_casts() else NEITHER
        if not held.covers(request.choice):
            self.learned |= request.choice if in_backward else NEITHER
            self._gather_now(request.choice)
        if request.records and request.states and not self._has_recorded:
            self._casters()[0].record(self._amaxes, request.states, stream_of(self._kind.device))
            self._has_recorded = True
        return self._casts
