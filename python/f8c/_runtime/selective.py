"""Lets a selective checkpoint's policy keep f8c's calls without naming f8c's op."""

from collections.abc import Callable
from typing import Any

import torch
from torch.utils.checkpoint import (
    CheckpointPolicy,
    _CachedTorchDispatchMode,
    _CachingTorchDispatchMode,
)

from f8c._runtime.region import decode
from f8c._torch_state import dispatch_modes

aten = torch.ops.aten
_RECOMPUTES = (False, CheckpointPolicy.PREFER_RECOMPUTE)


class _Policy:
    """If the user's policy has no wish about f8c's op, this asks it about a matmul instead."""

    def __init__(self, policy: Callable[..., Any], op: object) -> None:
        self.policy, self.op = policy, op

    def __call__(self, context: object, op: object, *args: Any, **kwargs: Any) -> Any:
        answer = self.policy(context, op, *args, **kwargs)
        if op is not self.op or answer not in _RECOMPUTES or not decode(args[0]).products:
            return answer
        # Policies look at shapes, so these operands have the call's tokens and widths.
        region, tokens = decode(args[0]), args[1][0].shape[:-1].numel()
        width = (region.results[0].shape or region.parameters[0].shape)[0]
        x, weight, bias = (
            torch.empty(shape, dtype=args[1][0].dtype, device="meta")
            for shape in ((tokens, args[1][0].shape[-1]), (args[1][0].shape[-1], width), (width,))
        )
        for matmul, operands in (
            (aten.mm.default, (x, weight)),
            (aten.addmm.default, (bias, x, weight)),
            (aten._scaled_mm.default, (x, weight)),
        ):
            if (answer := self.policy(context, matmul, *operands)) not in _RECOMPUTES:
                break
        return answer


def treat_as_matmul(op: object) -> None:
    """Call it before `op` runs. It changes only the selective checkpoints that are under way."""
    for mode in dispatch_modes():
        is_selective = isinstance(mode, _CachingTorchDispatchMode | _CachedTorchDispatchMode)
        # In recent PyTorch, the mode that recomputes has no policy, and reads the other's choices.
        policy = getattr(mode, "policy_fn", None) if is_selective else None
        if policy is not None and not isinstance(policy, _Policy):
            mode.policy_fn = _Policy(policy, op)
