"""The forward pass of converted experts, eagerly and as Dynamo traces it.

Hugging Face's experts run here as f8c's ops around the module's own activation. So a region fuses
whatever of that activation it can lower, and PyTorch runs the rest.
"""

import functools
from typing import Any

import torch
from torch import Tensor
from torch.distributed._functional_collectives import AsyncCollectiveTensor

from f8c._bare import is_sharded
from f8c._capture import review
from f8c._linear import LINEAR, autocast_dtype, why_unreadable, why_unsupported
from f8c._options import decode_options
from f8c._parallel.tensor import waited
from f8c._routing import COMBINE, DISPATCH, DISPATCH_SCORES, INDEX_TYPES, MAX_CHOICES, MAX_EXPERTS
from f8c._runtime.state import state_of

_ARGUMENTS = "hidden_states", "top_k_index", "top_k_weights"
"""Their names in Hugging Face's interface. A class's own forward may have others."""


@functools.cache
def _encode_options(of_module: str, weight: str, is_transposed: bool) -> str:
    return decode_options(of_module).of_product(weight, is_transposed).encode()


@torch.compiler.assume_constant_result
def _options_of(of_module: str, weight: str, is_transposed: bool) -> str:
    return _encode_options(of_module, weight, is_transposed)


def multiply_groups(
    module: Any,
    name: str,
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    groups: Tensor,
    is_transposed: bool = False,
) -> Tensor:
    """A float8 product with the module's stack of weights `name`. `groups` is as for `LINEAR`."""
    options = _options_of(module._f8c_options, name, is_transposed)
    operands = x, weight, bias, module._f8c_handle, options, is_sharded(module)
    result: Tensor = LINEAR(*operands, None, groups)
    return result


def _in_order(module: Any, args: Any, kwargs: Any) -> list[Any] | None:
    """The three arguments of a call, or None if it has others."""
    for names in (_ARGUMENTS[len(args) :], module._f8c_argument_names[len(args) :]):
        if len(args) + len(kwargs) == 3 and all(each in names for each in kwargs):
            return [*args, *[kwargs[each] for each in names if each in kwargs]]
    return None


def _why_unusable(x: Tensor, choices: Tensor, scores: Tensor, experts: int) -> str:
    if not (x.dim() == 2 == choices.dim() and choices.shape[0] == x.shape[0]):
        return "its tokens and their choices are not matrices with a row for each token"
    if choices.dtype not in INDEX_TYPES or scores.shape != choices.shape:
        return "its choices are not integers with a weight for each"
    if experts > MAX_EXPERTS or not 0 < choices.shape[1] <= MAX_CHOICES:
        return f"f8c takes up to {MAX_EXPERTS} experts, and 1 to {MAX_CHOICES} for each token"
    if x.device.type not in ("cpu", "cuda"):
        return "f8c runs on CPUs and NVIDIA GPUs"
    return why_unreadable(scores, "router's weight")


def _projections(module: Any) -> list[tuple[str, Tensor, Tensor | None]]:
    """The name, weight and bias of the projection up, and of the one down."""
    return [
        (name, getattr(module, name), getattr(module, f"{name}_bias") if module.has_bias else None)
        for name in ("gate_up_proj" if module.has_gate else "up_proj", "down_proj")
    ]


def _fall_back(module: Any, reason: str, args: Any, kwargs: Any) -> Any:
    if torch.compiler.is_dynamo_compiling():
        review.note_fallback(module._f8c_handle, reason, "down_proj")
        return module._f8c_plain_forward(*args, **kwargs)
    result = module._f8c_plain_forward(*args, **kwargs)
    state_of(module._f8c_handle).usage.fall_back("down_proj", reason)
    return result


def run_experts(module: Any, args: Any, kwargs: Any) -> Any:
    """Does what `grouped_mm_experts_forward` of `transformers.integrations.moe` does."""
    given = _in_order(module, args, kwargs)
    if given is None or not all(isinstance(each, Tensor) for each in given):
        return _fall_back(module, "its call has other than the usual three tensors", args, kwargs)
    x, choices, scores = [waited(e) if isinstance(e, AsyncCollectiveTensor) else e for e in given]
    if x.device.type == "meta":
        return module._f8c_plain_forward(*args, **kwargs)
    (up_name, up, up_bias), (down_name, down, down_bias) = _projections(module)
    experts, is_transposed = up.shape[0], module.is_transposed
    reason = why_unsupported(x, up, up_bias) or why_unsupported(x, down, down_bias)
    if reason := reason or _why_unusable(x, choices, scores, experts):
        return _fall_back(module, reason, args, kwargs)

    dtype, has_norm = autocast_dtype(x) or up.dtype, getattr(module, "has_post_expert_norm", False)
    if has_norm:  # A norm need not keep a row of zeros at zero.
        scores = scores.masked_fill(choices == experts, 0)
    rows = DISPATCH(x, choices, experts).to(dtype)
    rows = multiply_groups(module, up_name, rows, up, up_bias, choices, is_transposed)
    rows = module._apply_gate(rows) if module.has_gate else module.act_fn(rows)
    # Where the rest is linear, the router's weights go into the kernel between the GEMMs.
    is_linear = down_bias is None and not has_norm
    if is_linear:
        rows = rows * DISPATCH_SCORES(scores, choices, experts)
    rows = multiply_groups(
        module, down_name, rows.to(dtype), down, down_bias, choices, is_transposed
    )
    if has_norm:
        chosen = choices.flatten().sort().values
        rows = module._apply_post_expert_norm(rows, chosen.clamp(max=experts - 1))
    if not is_linear:
        rows = rows * DISPATCH_SCORES(scores, choices, experts)
    return COMBINE(rows.to(x.dtype), choices, experts)
