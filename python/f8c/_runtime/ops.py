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
from torch.distributed._functional_collectives import AsyncCollectiveTensor
from torch.fx.experimental.proxy_tensor import get_proxy_mode
from torch.utils.flop_counter import register_flop_formula

from f8c._native import Error
from f8c._options import dtype_named
from f8c._runtime.accumulate import has_f32_gradient, running_gradients
from f8c._runtime.budget import leanest
from f8c._runtime.deferred import DeferredWeight
from f8c._runtime.memory import empty_bytes, native_device
from f8c._runtime.probe import Probe
from f8c._runtime.program import Build, Program, load
from f8c._runtime.region import MASK_DTYPE, Dropout, decode
from f8c._runtime.selective import treat_as_matmul
from f8c._runtime.state import states_of
from f8c._torch_state import has_dispatch_mode, may_save_elsewhere

library = torch.library.Library("f8c_ops", "FRAGMENT")
"""The profiler's names that start with `f8c::` are left to the calls, which name their layers."""
_call_numbers = itertools.count(1)


@functools.cache
def _program(encoded: str, device: torch.device) -> Program:
    """A tracer must know a tape's size in advance, so no budget can choose among variants."""
    program = load(decode(encoded), device)
    return leanest(program) if program.region.has_budget else program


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
    results = decode(region).results
    new = [first.new_empty(e.shape and (*leading, *e.shape), dtype=e.dtype) for e in results]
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
    given = [*zip(decode(region).arguments, tensors, strict=False)]
    labels = [each for port, each in given if port.is_label]
    leading = next(each for each in (*labels, *incoming) if each is not None).shape[:-1]
    ports = [
        (
            each.shape if port.is_table and each is not None else port.sizes(leading),
            port.gradient_dtype,
        )
        for port, each in given
    ]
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


def run_forward(
    program: Program, tensors: Sequence[Tensor], handles: Sequence[Tensor], is_training: bool
) -> list[Tensor]:
    if not has_dispatch_mode() or any(program.build):
        return program.forward(tensors, handles, is_training, False)
    treat_as_matmul(FORWARD)
    number = next(_call_numbers) if is_training and get_proxy_mode() else 0
    results: list[Tensor] = FORWARD(program.encoded, tensors, handles, is_training, number)
    return results


def _without_stand_ins(program: Program, tensors: Sequence[Tensor]) -> list[Tensor]:
    """Replaces each tensor that is only there to take a gradient.

    A deferred weight gives way to its handle, and a float8 argument's stand-in to the float8 tensor
    that follows the parameters.
    """
    count = len(program.saves)
    own = [each.handle if type(each) is DeferredWeight else each for each in tensors[:count]]
    for index, codes in zip(program.float8_arguments, tensors[count:], strict=True):
        own[index] = codes
    return own


def _gradients(ctx: Any, program: Program, *call: Any) -> list[Tensor | None]:
    """A gradient that has been added to its parameter's in place is None."""
    tape, tensors, incoming, wanted, handles = call
    if has_dispatch_mode() and program is _program(program.encoded, program.device):
        gradients = iter(BACKWARD(program.encoded, *call))
        return [next(gradients) if each else None for each in wanted]
    region = program.region
    if not region.fuses_accumulation:
        return program.backward(tensors, tape, incoming, wanted, handles)
    nodes = [node for node, _ in ctx.next_functions[len(region.arguments) : len(wanted)]]
    running = running_gradients(nodes, region.parameters, program.build.has_f32_gradients)
    targets = [*wanted]
    for index, grad in enumerate(running, len(region.arguments)):
        if wanted[index] and grad is not None:
            targets[index] = grad
            torch.autograd.graph.increment_version(grad)
    found = program.backward(tensors, tape, incoming, targets, handles)
    return [None if each is target else each for each, target in zip(found, targets, strict=True)]


class Float8(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, call: tuple[Program, Sequence[Tensor]], *tensors: Tensor) -> Any:
        program, handles = ctx.call = call
        own = _without_stand_ins(program, tensors) if program.has_stand_ins else tensors
        *results, tape = run_forward(program, own, handles, True)
        if program.region.has_budget and _is_budgeted():
            _budget_of(handles).hold(program, tensors[0].shape[:-1].numel(), tape)
        # As with F.linear, backward sees a weight as it is now, even if a hook replaces its `data`.
        saved = zip(own, program.saves, strict=True)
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
        if AsyncCollectiveTensor in map(type, incoming):
            incoming = tuple(
                e.trigger_wait() if type(e) is AsyncCollectiveTensor else e for e in incoming
            )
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
            build = Build(program.build.has_f32_gradients)
            program = load(region.without_gradients(frozenset(unused)), program.device, build)
            program = leanest(program) if region.has_budget else program
            tape = run_forward(program, tensors, handles, True)[-1]
        gradients = _gradients(ctx, program, tape, tensors, incoming, wanted, handles)
        return None, *gradients, *[None] * len(program.float8_arguments)


def _is_budgeted() -> bool:
    """Whether a call's tape stays in memory until backward, and no checkpoint repeats the call."""
    return not (has_dispatch_mode() or may_save_elsewhere() or Probe.active)


def _budget_of(handles: Sequence[Tensor]) -> Any:
    return next(each.budget for each in states_of(handles) if each.budget)


def _variant_for(program: Program, tensors: Sequence[Tensor], handles: Sequence[Tensor]) -> Program:
    """Returns the program that a training call runs."""
    region = program.region
    if region.fuses_accumulation and not has_dispatch_mode():
        parameters = tensors[len(region.arguments) : len(program.saves)]
        if any(each.dim() >= 2 and has_f32_gradient(each) for each in parameters):
            program = _with_f32_gradients(program)
    if Probe.active and handles and not has_dispatch_mode():
        device = native_device(program.device)
        return program.observed(Probe.active.observe(device, region, states_of(handles)))
    if not region.has_budget:
        return program
    if not _is_budgeted():
        return leanest(program)
    chosen: Program = _budget_of(handles).choose(program, tensors[0].shape[:-1].numel())
    return chosen


@functools.cache
def _with_f32_gradients(program: Program) -> Program:
    return load(program.region, program.device, Build(has_f32_gradients=True))


def _draw_mask(like: Tensor, shape: tuple[int, ...], dropout: Dropout) -> Tensor:
    """Returns the mask that eager PyTorch would draw. On a GPU it uses a fused kernel, which deals
    out random numbers in an order that depends on the type."""
    if not like.is_cuda:
        return like.new_empty(shape, dtype=MASK_DTYPE).bernoulli_(1 - dropout.rate)
    dropped = like.new_empty(shape, dtype=dtype_named(dropout.dtype_name))
    return torch.native_dropout(dropped, dropout.rate, True)[1].to(MASK_DTYPE)


def run(program: Program, tensors: Sequence[Tensor], handles: Sequence[Tensor]) -> Sequence[Tensor]:
    """`tensors` lack the dropout masks, which it draws."""
    if dropouts := program.region.dropouts:
        first, count = tensors[0], len(program.region.arguments) - len(dropouts)
        masks = [
            _draw_mask(first, (*first.shape[:-1], *port.shape), dropout)
            for port, dropout in zip(program.region.arguments[count:], dropouts, strict=True)
        ]
        tensors = [*tensors[:count], *masks, *tensors[count:]]
    if program.trains:
        if not program.is_plain or Probe.active:
            program = _variant_for(program, tensors, handles)
        results: Sequence[Tensor] = Float8.apply((program, handles), *tensors)
        return results
    if program.has_stand_ins:
        tensors = _without_stand_ins(program, tensors)
    if has_dispatch_mode():
        tensors = [each.detach() for each in tensors]
    return run_forward(program, tensors, handles, False)


def _region(region: str, tensors: Sequence[Tensor], handles: Sequence[Tensor]) -> list[Tensor]:
    return list(run(_program(region, tensors[0].device).base, tensors, handles))


library.define("region(str region, Tensor[] tensors, Tensor[] handles) -> Tensor[]")
library.impl("region", _region, "CompositeImplicitAutograd")
REGION = torch.ops.f8c_ops.region.default
"""`run`, for a graph that Inductor is to trace and cache."""
