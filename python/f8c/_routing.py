"""The ops that take tokens to their experts and back.

`choices` is `[tokens, k]`, with the index of each expert that a token goes to. The *sorted rows*
are the `tokens * k` pairs of a token and a choice, in a stable order by expert. An index that
equals `experts` means no expert, so its row comes last.

Each op here is written in PyTorch. A region takes it as a way to load or store instead.
"""

import torch
from torch import Tensor

MAX_EXPERTS, MAX_CHOICES = 4096, 64
"""The limits of `f8.route`."""
INDEX_TYPES = torch.int32, torch.int64


def _order(choices: Tensor) -> Tensor:
    return choices.flatten().argsort(stable=True)


def _dispatch(x: Tensor, choices: Tensor, experts: int) -> Tensor:
    """`[tokens, width]` to sorted rows. No gradient is scattered twice, so no atomic add races."""
    repeated = x.unsqueeze(1).expand(*choices.shape, x.shape[1])
    return repeated.flatten(0, 1).index_select(0, _order(choices))


def _dispatch_scores(scores: Tensor, choices: Tensor, experts: int) -> Tensor:
    """`[tokens, k]`, a number for each choice, to a sorted column."""
    return scores.flatten().index_select(0, _order(choices)).unsqueeze(1)


def _combine(rows: Tensor, choices: Tensor, experts: int) -> Tensor:
    """Sorted rows to `[tokens, width]`: each token's rows are added in f32, in order of choice."""
    by_token: Tensor = rows.index_select(0, _order(choices).argsort()).unflatten(0, choices.shape)
    first, *others = by_token.float().unbind(1)
    return sum(others, first).to(rows.dtype)


_library = torch.library.Library("f8c_ops", "FRAGMENT")
for _function in (_dispatch, _dispatch_scores, _combine):
    _name = _function.__name__.removeprefix("_")
    _library.define(f"{_name}(Tensor x, Tensor choices, int experts) -> Tensor")
    _library.impl(_name, _function, "CompositeImplicitAutograd")
DISPATCH = torch.ops.f8c_ops.dispatch.default
DISPATCH_SCORES = torch.ops.f8c_ops.dispatch_scores.default
COMBINE = torch.ops.f8c_ops.combine.default
ROUTING_OPS = DISPATCH, DISPATCH_SCORES, COMBINE
