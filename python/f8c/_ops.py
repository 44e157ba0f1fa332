"""Compiled models as two PyTorch ops, f8c::forward and f8c::backward, joined by autograd.

A tape is an ordinary tensor, which checkpoints may drop and hooks may offload. Backward works in it
without telling PyTorch, which would copy it. That is sound while each tape has one reader, so the
forward calls in a compiled graph have a `number` each, which keeps equal ones from being merged.
"""

import functools
import hashlib
import math
import threading
import warnings
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from f8c import _native
from f8c._lower import MASK_DTYPE
from f8c._memory import capsule, capsules, empty_bytes, lend, matrices, stream_of
from f8c._model import Model
from f8c._state import state_of


class Program(NamedTuple):
    """A model on a device, as constants that torch.compile can put in a graph."""

    key: str
    """A digest of all the rest, which therefore means the same in PyTorch's caches on disk."""
    model: Model
    saves: tuple[bool, ...]
    """Whether backward reads each argument."""
    has_state: bool
    fixed_bytes: int
    bytes_per_token: int


class TapePolicy(NamedTuple):
    """What a tape keeps for backward."""

    checkpoint: _native.Checkpoint
    weight_casts: _native.WeightCasts


_lock = threading.Lock()
_programs: dict[str, tuple[Program, _native.Function]] = {}


@functools.cache
def _device(device: torch.device) -> _native.Device:
    return _native.Device.cuda(device.index) if device.type == "cuda" else _native.Device.cpu()


@functools.cache
def _warn_once(device: torch.device, cause: str) -> None:
    warnings.warn(f"On {device}, f8c's GEMMs take a slower route because {cause}", stacklevel=1)


@functools.cache
def _function(text: str, policy: TapePolicy, device: torch.device) -> _native.Function:
    return _native.Function(_device(device), text, *policy)


@functools.cache
def _load(model: Model, policy: TapePolicy, device: torch.device) -> Program:
    function = _function(model.text, policy, device)
    saves = tuple(map(function.needs_argument, range(len(model.arguments))))
    facts = model, saves, function.has_state, function.fixed_bytes, function.bytes_per_token
    digest = hashlib.sha256(repr((facts, policy, device)).encode()).hexdigest()
    program = Program(digest[:32], *facts)
    _programs[program.key] = program, function
    return program


def load(model: Model, policy: TapePolicy, device: torch.device) -> Program:
    """Compiles each model once, however many modules trace to it."""
    with _lock:
        return _load(model, policy, device)


def _new_results(
    key: str,
    arguments: Sequence[Tensor],
    parameters: Sequence[Tensor],
    handle: Tensor | None,
    is_training: bool,
    number: int,
) -> list[Tensor]:
    """In training, the last is the tape."""
    program, first = _programs[key][0], arguments[0]
    leading = first.shape[:-1]
    new = [first.new_empty((*leading, r.width), dtype=r.dtype) for r in program.model.results]
    if is_training:
        count = program.fixed_bytes + math.prod(leading) * program.bytes_per_token
        new.append(empty_bytes(count, first.device))
    return new


def _forward(
    key: str,
    arguments: Sequence[Tensor],
    parameters: Sequence[Tensor],
    handle: Tensor | None,
    is_training: bool,
    number: int,
) -> list[Tensor]:
    (program, function), device = _programs[key], arguments[0].device
    new = _new_results(key, arguments, parameters, handle, is_training, number)
    state = None
    if handle is not None:
        state = state_of(handle).for_forward(
            device, is_training=is_training, is_compiled=number != 0
        )
    function.forward(
        matrices(arguments),
        capsules(parameters),
        matrices(new[: len(program.model.results)]),
        capsule(new[-1] if is_training else None),
        stream_of(device),
        state,
        functools.partial(lend, device),
    )
    for cause in _device(device).fallbacks:
        _warn_once(device, cause)
    return new


def _new_gradients(
    key: str,
    saved: Sequence[Tensor],
    parameters: Sequence[Tensor],
    tape: Tensor,
    incoming: Sequence[Tensor],
    handle: Tensor | None,
) -> list[Tensor]:
    """For each argument, and then each parameter, that has one."""
    model, leading = _programs[key][0].model, incoming[0].shape[:-1]
    ports = [port for port in model.arguments if port.has_gradient]
    return [tape.new_empty((*leading, port.width), dtype=port.dtype) for port in ports] + [
        each.new_empty(each.shape)
        for each, is_trained in zip(parameters, model.trained, strict=True)
        if is_trained
    ]


def _scatter(present: Sequence[Tensor], where: Sequence[bool]) -> list[Tensor | None]:
    items = iter(present)
    return [next(items) if is_present else None for is_present in where]


def _has_gradient(model: Model) -> list[bool]:
    return [*(port.has_gradient for port in model.arguments), *model.trained]


def _backward(
    key: str,
    saved: Sequence[Tensor],
    parameters: Sequence[Tensor],
    tape: Tensor,
    incoming: Sequence[Tensor],
    handle: Tensor | None,
) -> list[Tensor]:
    (program, function), device = _programs[key], tape.device
    new = _new_gradients(key, saved, parameters, tape, incoming, handle)
    gradients, count = _scatter(new, _has_gradient(program.model)), len(program.saves)
    # f8c works in the tape, so under retain_graph it gets a copy.
    if torch._C._autograd._get_current_graph_task_keep_graph():
        tape = tape.clone()
    function.backward(
        matrices(_scatter(saved, program.saves)),
        capsules(parameters),
        capsule(tape),
        matrices(incoming),
        matrices(gradients[:count]),
        capsules(gradients[count:]),
        stream_of(device),
        None if handle is None else state_of(handle).for_backward(device),
        functools.partial(lend, device),
    )
    return new


# Inductor takes an op's device from its first tensor. The handle comes last, because it stays on
# the CPU if the weights were moved without Module.to.
_library = torch.library.Library("f8c", "DEF")
for _schema, _real, _fake in (
    (
        "forward(str key, Tensor[] arguments, Tensor[] parameters, Tensor? handle, "
        "bool is_training, int number) -> Tensor[]",
        _forward,
        _new_results,
    ),
    (
        "backward(str key, Tensor[] saved, Tensor[] parameters, Tensor tape, Tensor[] incoming, "
        "Tensor? handle) -> Tensor[]",
        _backward,
        _new_gradients,
    ),
):
    _name = _library.define(_schema)
    _library.impl(_name, _real, "CompositeExplicitAutograd")
    torch.library.register_fake(f"f8c::{_name}", _fake, lib=_library)


class _Call(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, program: Program, handle: Tensor | None, number: int, *tensors: Tensor
    ) -> Any:
        count = len(program.saves)
        arguments, parameters = tensors[:count], tensors[count:]
        *results, tape = torch.ops.f8c.forward.default(
            program.key, arguments, parameters, handle, True, number
        )
        saved = [each for each, saves in zip(arguments, program.saves, strict=True) if saves]
        ctx.save_for_backward(tape, *parameters, *saved)
        ctx.program, ctx.handle = program, handle
        ctx.leading = results[0].shape[:-1]
        if len(results) > 1:
            ctx.set_materialize_grads(False)
        ports = zip(results, program.model.results, strict=True)
        ctx.mark_non_differentiable(*[each for each, port in ports if not port.has_gradient])
        return tuple(results)

    @staticmethod
    def backward(ctx: Any, *incoming: Tensor | None) -> Any:
        if torch.is_grad_enabled():
            raise _native.Error("f8c has no second derivatives, so it cannot serve create_graph")
        program, (tape, *rest) = ctx.program, ctx.saved_tensors
        model, count = program.model, len(program.model.trained)
        dense = [
            tape.new_zeros((*ctx.leading, port.width), dtype=port.dtype) if each is None else each
            for each, port in zip(incoming, model.results, strict=True)
        ]
        gradients = torch.ops.f8c.backward.default(
            program.key, rest[count:], rest[:count], tape, dense, ctx.handle
        )
        # As in PyTorch, a tensor that only feeds unused results gets None, which optimizers skip.
        used = [model.reaches[index] for index, each in enumerate(incoming) if each is not None]
        return (
            None,
            None,
            None,
            *[
                each if any(reaches[index] for reaches in used) else None
                for index, each in enumerate(_scatter(gradients, _has_gradient(model)))
            ],
        )


def run(program: Program, handle: Tensor, number: int, tensors: Sequence[Tensor]) -> object:
    """`tensors` are those of `describe_call`. Returns what the module's own forward would."""
    model = program.model
    arguments = [tensors[index] for index in model.argument_sources]
    parameters = [tensors[index] for index in model.parameter_sources]
    for port, rate in zip(model.arguments[len(arguments) :], model.keep_rates, strict=True):
        shape = (*tensors[0].shape[:-1], port.width)
        arguments.append(tensors[0].new_empty(shape, dtype=MASK_DTYPE).bernoulli_(rate))
    state = handle if program.has_state else None
    if any(port.has_gradient for port in model.results):
        results = _Call.apply(program, state, number, *arguments, *parameters)
    else:
        results = torch.ops.f8c.forward.default(program.key, arguments, parameters, state, False, 0)
    return tuple(results) if model.returns_tuple else results[0]
