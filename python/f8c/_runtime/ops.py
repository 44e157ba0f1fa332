"""Programs as differentiable PyTorch calls.

An ordinary call goes straight to the extension. Under torch.compile or a dispatch mode it passes
through two ops instead, so that they can trace, count or cache it.

A tape is an ordinary tensor, which checkpoints may drop and hooks may offload. Backward works in it
without telling PyTorch, which would copy it. That is sound while each tape has one reader, so the
forward calls in a compiled graph have a `number` each, which keeps equal ones from being merged.
"""

import functools
import itertools
import math
import operator
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.fx.experimental.proxy_tensor import get_proxy_mode
from torch.utils.flop_counter import register_flop_formula

from f8c._native import Error
from f8c._runtime.memory import empty_bytes
from f8c._runtime.program import Program, load
from f8c._runtime.region import MASK_DTYPE, decode
from f8c._runtime.selective import treat_as_matmul
from f8c._torch_state import has_dispatch_mode

library = torch.library.Library("f8c_ops", "DEF")
"""The profiler's names that start with `f8c::` are left to the calls, which name their layers."""
_call_numbers = itertools.count(1)


@functools.cache
def _program(encoded: str, device: torch.device) -> Program:
    return load(decode(encoded), device)


def _forward(
    region: str,
    tensors: Sequence[Tensor],
    handles: Sequence[Tensor],
    is_training: bool,
    number: int,
) -> list[Tensor]:
    return _program(region, tensors[0].device).forward(tensors, handles, is_training, number != 0)


def _fake_forward(
    region: str,
    tensors: Sequence[Tensor],
    handles: Sequence[Tensor],
    is_training: bool,
    number: int,
) -> list[Tensor]:
    first, leading = tensors[0], tensors[0].shape[:-1]
    new = [first.new_empty((*leading, *r.shape), dtype=r.dtype) for r in decode(region).results]
    if is_training:
        fixed, per_token = _program(region, first.device).tape_size
        new.append(empty_bytes(fixed + math.prod(leading) * per_token, first.device))
    return new


def _backward(
    region: str,
    tape: Tensor,
    tensors: Sequence[Tensor | None],
    incoming: Sequence[Tensor | None],
    wanted: Sequence[bool],
    handles: Sequence[Tensor],
) -> list[Tensor]:
    gradients = _program(region, tape.device).backward(tensors, tape, incoming, wanted, handles)
    return [each for each in gradients if each is not None]


def _fake_backward(
    region: str,
    tape: Tensor,
    tensors: Sequence[Tensor | None],
    incoming: Sequence[Tensor | None],
    wanted: Sequence[bool],
    handles: Sequence[Tensor],
) -> list[Tensor]:
    leading = next(each for each in incoming if each is not None).shape[:-1]
    ports = [((*leading, *each.shape), each.dtype) for each in decode(region).arguments]
    ports += [(each.shape, each.dtype) for each in decode(region).parameters]
    return [
        tape.new_empty(shape, dtype=dtype) for shape, dtype in itertools.compress(ports, wanted)
    ]


# Inductor takes an op's device from its first tensor. The handles come last, because they stay on
# the CPU if the weights were moved without Module.to.
for _schema, _real, _fake in (
    (
        "forward(str region, Tensor[] tensors, Tensor[] handles, bool is_training, int number) "
        "-> Tensor[]",
        _forward,
        _fake_forward,
    ),
    (
        "backward(str region, Tensor tape, Tensor?[] tensors, Tensor?[] incoming, bool[] wanted, "
        "Tensor[] handles) -> Tensor[]",
        _backward,
        _fake_backward,
    ),
):
    _name = library.define(_schema)
    library.impl(_name, _real, "CompositeExplicitAutograd")
    torch.library.register_fake(f"f8c_ops::{_name}", _fake, lib=library)
FORWARD, BACKWARD = torch.ops.f8c_ops.forward.default, torch.ops.f8c_ops.backward.default


@register_flop_formula(torch.ops.f8c_ops.forward)
def _forward_flops(region: str, shapes: Sequence[torch.Size], *_: object, **__: object) -> int:
    return math.prod(shapes[0][:-1]) * decode(region).flops_per_token[0]


@register_flop_formula(torch.ops.f8c_ops.backward)
def _backward_flops(region: str, *shapes: Any, **_: object) -> int:
    tokens = math.prod(next(each for each in shapes[2] if each is not None)[:-1])
    return int(tokens * decode(region).flops_per_token[1])


def _run_forward(
    program: Program, tensors: Sequence[Tensor], handles: Sequence[Tensor], is_training: bool
) -> list[Tensor]:
    if not has_dispatch_mode():
        return program.forward(tensors, handles, is_training, False)
    treat_as_matmul(FORWARD)
    number = next(_call_numbers) if is_training and get_proxy_mode() else 0
    results: list[Tensor] = FORWARD(program.encoded, tensors, handles, is_training, number)
    return results


class Float8(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, call: tuple[Program, Sequence[Tensor]], *tensors: Tensor) -> Any:
        program, handles = ctx.call = call
        *results, tape = _run_forward(program, tensors, handles, True)
        # As with F.linear, backward sees a weight as it is now, even if a hook replaces its `data`.
        saved = zip(tensors, program.saves, strict=True)
        ctx.save_for_backward(tape, *[each.detach() if saves else None for each, saves in saved])
        ctx.set_materialize_grads(False)
        if program.frozen_results:
            ctx.mark_non_differentiable(*[results[index] for index in program.frozen_results])
        return tuple(results)

    @staticmethod
    def backward(ctx: Any, *incoming: Tensor | None) -> Any:
        if torch.is_grad_enabled():
            raise Error("f8c has no second derivatives, so it cannot serve create_graph")
        (program, handles), (tape, *tensors) = ctx.call, ctx.saved_tensors
        region = program.region
        # As in PyTorch, a tensor that only feeds unused results gets None, which optimizers skip.
        used = [row for row, each in zip(region.reaches, incoming, strict=True) if each is not None]
        is_reached = map(any, zip(*used, strict=True))
        wanted = [*map(operator.and_, ctx.needs_input_grad[1:], is_reached)]
        if not any(wanted):
            return (None,) * len(ctx.needs_input_grad)
        if program.can_rerun and len(used) < sum(each.has_gradient for each in region.results):
            unused = (
                i for i, each in enumerate(incoming) if each is None and any(region.reaches[i])
            )
            program = load(region.without_gradients(frozenset(unused)), program.device)
            tape = _run_forward(program, tensors, handles, True)[-1]
        if not has_dispatch_mode():
            return None, *program.backward(tensors, tape, incoming, wanted, handles)
        gradients = iter(BACKWARD(program.encoded, tape, tensors, incoming, wanted, handles))
        return None, *[next(gradients) if each else None for each in wanted]


def run(program: Program, tensors: Sequence[Tensor], handles: Sequence[Tensor]) -> Sequence[Tensor]:
    """`tensors` lack the dropout masks, which it draws."""
    if rates := program.region.keep_rates:
        first, count = tensors[0], len(program.region.arguments) - len(rates)
        masks = [
            first.new_empty((*first.shape[:-1], *port.shape), dtype=MASK_DTYPE).bernoulli_(rate)
            for port, rate in zip(program.region.arguments[count:], rates, strict=True)
        ]
        tensors = [*tensors[:count], *masks, *tensors[count:]]
    if program.trains:
        results: Sequence[Tensor] = Float8.apply((program, handles), *tensors)
        return results
    if has_dispatch_mode():
        tensors = [each.detach() for each in tensors]
    return _run_forward(program, tensors, handles, False)


def _region(region: str, tensors: Sequence[Tensor], handles: Sequence[Tensor]) -> list[Tensor]:
    return list(run(_program(region, tensors[0].device), tensors, handles))


library.define("region(str region, Tensor[] tensors, Tensor[] handles) -> Tensor[]")
library.impl("region", _region, "CompositeImplicitAutograd")
REGION = torch.ops.f8c_ops.region.default
"""`run`, for a graph that Inductor is to trace and cache."""
