"""One weight that FSDP2 all-gathers as its casts.

This is FSDP2's all-gather extension. Its two hooks are set on the shard itself for the length of a
gather, so the shard stays a plain tensor. The gathered parameter is a `DeferredWeight`.
"""

import functools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
import torch.distributed as dist
from torch import Tensor

from f8c import _native
from f8c._options import LayerOptions
from f8c._parallel.agreement import agree, naming_failures
from f8c._parallel.amaxes import Amaxes
from f8c._runtime.casts import BACKWARD, BOTH, FORWARD, NEITHER, Casts, Choice, Request, WeightKind
from f8c._runtime.deferred import DeferredWeight
from f8c._runtime.memory import empty_bytes, stream_of
from f8c._runtime.probe import Probe
from f8c._runtime.recompute import is_in_checkpoint
from f8c._runtime.state import State
from f8c._torch_state import is_in_backward

_HOOKS = "fsdp_pre_all_gather", "fsdp_post_all_gather"


def input_wrapper() -> Any:
    """FSDP2's `AllGatherInput`, if it has that. It keeps a vector from being taken for a stack."""
    return getattr(torch.distributed.fsdp._fully_shard._fsdp_api, "AllGatherInput", None)


def shard_version(parameter: Any) -> object:
    """Changes when an `FSDPParam`'s shard is replaced, or is written as a DTensor or locally."""
    sharded = parameter.sharded_param
    return id(sharded), sharded._version, sharded._local_tensor._version


def _keep_for_current_stream(tensor: Tensor) -> None:
    """FSDP2's own stream has allocated it, and must not reuse it while this one may read it."""
    if tensor.is_cuda:
        tensor.record_stream(torch.cuda.current_stream(tensor.device))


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

    amaxes: Amaxes
    """Its unit sets it."""

    def __init__(
        self, parameter: Any, state: State, options: LayerOptions, device: torch.device
    ) -> None:
        self.parameter, self.state, self.options = parameter, state, options
        self.ranks = parameter.mesh_info.shard_process_group
        shape, dtype = parameter._orig_size, parameter.param_dtype or parameter.orig_dtype
        matrix = math.prod(shape[:-1]), shape[-1]
        self._kind = WeightKind(matrix, dtype, device, options.recipe, options.is_transposed)
        self._stack = math.prod(shape[: parameter.fsdp_placement.dim])
        self.why_wide = ""
        """Set once an op other than f8c's has read the weight."""
        self.is_between_steps = True
        self._is_repeated = False
        """Whether a checkpoint is to repeat a forward call of this step."""
        self._is_always_repeated = options.has_budget or options.checkpoint in ("amax", "full")
        """A budget's choice depends on a rank's own token count, so all ranks assume the worst."""
        self._own_amaxes = torch.empty(0)
        self._has_recorded = False
        self._kept: dict[Choice, list[Tensor]] = {}
        self._choice: Choice | None = None
        self._casts: Casts | None = None
        self._wide: Tensor | None = None
        self._freed_by_fsdp: list[Tensor] = []
        """FSDP2 keeps this very list from the first gather on, and frees its tensors to reshard."""

    @functools.cached_property
    def _casters(self) -> list[_native.ShardCaster]:
        """For each matrix of the stack."""
        rank, count, stack = self.ranks.rank(), self.ranks.size(), self._stack
        return [self._kind.shard_caster(i * count + rank, stack * count) for i in range(stack)]

    def in_backward(self) -> Choice:
        """The casts that its backward pass is expected to read."""
        return BOTH if self._is_repeated or self._is_always_repeated else BACKWARD

    def why_unfit(self) -> str:
        """Why its casts cannot travel, or would save nothing."""
        if not _native.WeightCaster.can_cast(self._kind.module()):
            return "its recipe reads it in high precision"
        return self._casters[0].why_wide

    def _shards(self) -> Sequence[Tensor]:
        shard: Tensor = self.parameter._sharded_local_tensor.detach()
        rows = shard.numel() // self._stack // self._kind.shape[1]
        return shard.view(self._stack, rows, self._kind.shape[1]).unbind()

    def version(self) -> object:
        return shard_version(self.parameter)

    @property
    def amax_count(self) -> int:
        return self._casters[0].amax_count

    def measure(self, amaxes: Tensor) -> None:
        self._own_amaxes, self._has_recorded, self._kept = amaxes, False, {}
        for caster, shard in zip(self._casters, self._shards(), strict=True):
            caster.measure(shard, amaxes, stream_of(shard.device))
        # The shard is rounded to FSDP2's `param_dtype` before its cast, which keeps the order.
        if self._kind.dtype != self.parameter.orig_dtype:
            amaxes.copy_(amaxes.to(self._kind.dtype))

    def outdate(self) -> None:
        self.amaxes.is_valid = False
        self._has_recorded, self._kept = False, {}
        self.is_between_steps, self._is_repeated = True, False

    def prepare(self, choice: Choice | None) -> None:
        """Sets FSDP2 up to gather these casts, or with None the wide weight."""
        caster, (rows, columns) = self._casters[0], self._kind.shape
        wide_bytes = (
            -(-rows // self._stack // self.ranks.size()) * columns * self._kind.dtype.itemsize
        )
        if choice and not self.options.keeps_casts:
            sent = sum(caster.sizes(each).sent_bytes for each in self._sent_for(choice))
            choice = choice if sent < wide_bytes else None
        self._choice = None if self.why_wide or Probe.gathers_wide else choice
        self.is_between_steps = False
        # FSDP2 would insist on the sizes of the first gather, and allocate its results again.
        self.parameter.all_gather_outputs = []
        self._freed_by_fsdp.clear()
        hooks = dict(zip(_HOOKS, (self._before_gather, self._after_gather), strict=True))
        vars(self.parameter._sharded_local_tensor).update(hooks)

    def remove_hooks(self) -> None:
        for name in _HOOKS:
            vars(self.parameter._sharded_local_tensor).pop(name, None)

    def _sent_for(self, choice: Choice) -> list[Choice]:
        """If one cast is the transpose of the other, the forward one travels for both."""
        sizes = self._casters[0].sizes
        if sizes(BOTH).sent_bytes == sizes(FORWARD).sent_bytes:
            return [FORWARD]
        return [each for each in (FORWARD, BACKWARD) if choice.covers(each)]

    def _pieces(self, sent: Choice) -> list[Tensor]:
        if sent in self._kept:
            return self._kept[sent]
        device, pieces = self._kind.device, []
        states = [self.state.histories_on(device)]
        for caster, shard in zip(self._casters, self._shards(), strict=True):
            pieces.append(piece := empty_bytes(caster.sizes(sent).piece_bytes, device))
            rounded = shard.to(self._kind.dtype)
            caster.cast(rounded, self._own_amaxes, sent, piece, states, stream_of(device))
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
        sizes = [self._casters[0].sizes(each).sent_bytes for each in sent]
        made = sent if len(sent) > 1 else [choice]  # One input may give both casts.
        parts = [*map(_Part, made, map(self._pieces, sent), sizes)]
        return [piece[: each.sent_bytes] for each in parts for piece in each.pieces], parts

    def _take(self, outputs: Sequence[Tensor], parts: Sequence[_Part]) -> list[Tensor]:
        """Makes the casts or the wide weight from what was gathered, and returns their memory."""
        if not parts:
            by_rank = outputs[0].view(self.ranks.size(), self._stack, -1).transpose(0, 1)
            self._wide = by_rank.flatten()[: math.prod(self._kind.shape)]
            return [self._wide]
        caster, device = self._casters[0], self._kind.device
        casts = self._casts if self._has_casts() else None
        for index, (choice, pieces, _) in enumerate(parts):
            own = outputs[index * self._stack : (index + 1) * self._stack]
            gathered = torch.cat([*own]) if own[1:] else own[0]
            memory = empty_bytes(caster.sizes(choice).cast_bytes, device)
            _keep_for_current_stream(pieces[0])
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
        self.remove_hooks()
        self._casts = self._wide = None
        self._freed_by_fsdp[:] = self._take(outputs, parts)
        if out is not None:
            return None
        handle = self.state.new_handle(self._kind.device)
        return DeferredWeight(handle, self.parameter._orig_size, dtype), self._freed_by_fsdp

    def _gather_now(self, choice: Choice | None) -> None:
        name, group = self.state.usage.name, self.ranks
        what = "all" if choice is None else "the forward cast" if choice.forward else "a cast"
        action = f"gather {what} of the weight of '{name}'"
        agree([f"needs {what} of the weight of '{name}'"], action, group)
        with torch.no_grad():
            inputs, parts = self._inputs(choice)
            outputs = [each.new_empty(self.ranks.size() * len(each)) for each in inputs]
            with naming_failures(action):
                for output, each in zip(outputs, inputs, strict=True):
                    dist.all_gather([*output.chunk(self.ranks.size())], each, group)
            self._freed_by_fsdp += self._take(outputs, parts)

    def whole(self) -> Tensor:
        if not self._has_wide():
            self._gather_now(None)
            self.why_wide = "more than its layer's own product reads it"
            self.state.usage.why_gathered_wide = self.why_wide
        assert self._wide is not None
        return self._wide.clone()  # Autograd may keep it after FSDP2 has freed the original.

    def casts(self, request: Request) -> Casts | None:
        self._is_repeated |= is_in_checkpoint(request.records)
        if self._has_wide():
            return None
        held = self._casts.choice if self._casts and self._has_casts() else NEITHER
        if not held.covers(request.choice):
            self._is_always_repeated |= is_in_backward() and request.choice.forward
            self._gather_now(request.choice)
        if request.records and request.states and not self._has_recorded:
            _keep_for_current_stream(self._own_amaxes)
            self._casters[0].record(self._own_amaxes, request.states, stream_of(self._kind.device))
            self._has_recorded = True
        return self._casts
