"""Under the recipe `none`, random modules equal eager PyTorch in results, gradients and effects."""

import contextlib
import random
import re
import sys
import types
import warnings
from typing import NamedTuple

import pytest
import torch
from random_modules import write_program
from support import DEVICE, batch, only_in_full
from torch.utils._pytree import keystr, tree_flatten_with_path, tree_map_only

import f8c

EXPECTED_WARNINGS = [
    "To copy construct from a tensor",
    "Full backward hook is firing",
]
# A value passes through up to a hundred roundings, whose errors add up as in a random walk.
ROUNDINGS = 10


class Outcome(NamedTuple):
    observed: dict
    eps: float
    """Of the narrowest type so far, since buffers carry its errors into later calls."""
    is_fused: bool
    """Whether every block was captured whole, and ran several layers in one region."""


@contextlib.contextmanager
def imported(source, path):
    """A module with globals of its own. The file lets tracebacks show its lines."""
    path.write_text(source)
    program = sys.modules[path.stem] = types.ModuleType(path.stem)
    try:
        exec(compile(source, path, "exec"), vars(program))
        yield program
    finally:
        del sys.modules[path.stem]


def loss_of(program, results, uses):
    used = {"all": [*results, *program.losses], "first": results[:1], "last": results[-1:]}[uses]
    return sum((y * batch(200 + index, y.shape)).sum() for index, y in enumerate(used))


def observe_call(program, model, seed, shape, requires_grad, autocast, has_grad, uses, forwards):
    model.zero_grad()
    for each in (program.losses, program.events, program.gradients):
        each.clear()
    leaf = batch(seed, (*shape, program.WIDTH)).requires_grad_(requires_grad)
    mask, loss = batch(seed + 100, (*shape, 1)) > 0.5, 0
    for _ in range(forwards):
        x = leaf.clone()
        with (
            torch.set_grad_enabled(has_grad),
            torch.autocast(DEVICE.type, torch.bfloat16, autocast),
        ):
            results = model(x, mask)
        loss = loss + loss_of(program, results, uses)
    if loss.requires_grad:
        loss.backward()
    memory = [each.untyped_storage().data_ptr() for each in (x, *results)]
    observed = {
        "results": results,
        "aliases": [memory.index(each) for each in memory],
        "input": x,
        "gradients": {"x": leaf.grad} | {k: v.grad for k, v in model.named_parameters()},
        "effects": program.effects(model),
        "next random numbers": (torch.rand((), device=DEVICE).item(), random.random()),
    }
    return tree_map_only(torch.Tensor, lambda t: (t.detach().clone(), t.requires_grad), observed)


def is_fused(report):
    regions = [layers for block in report.regions.values() for layers in block]
    return not report.unfused and any(len(layers) > 1 for layers in regions)


def run(path, source, converts):
    torch.manual_seed(0)
    random.seed(0)
    outcomes, eps = [], torch.finfo(torch.float32).eps
    with imported(source, path) as program, contextlib.ExitStack() as hooks:
        model = program.build().to(DEVICE)
        report = f8c.convert(model, "none") if converts else None
        for seed, settings in enumerate(program.calls(model, hooks)):
            observed = observe_call(program, model, seed, **settings)
            eps = torch.finfo(torch.bfloat16).eps if settings["autocast"] else eps
            outcomes.append(Outcome(observed, eps, converts and is_fused(report)))
    return outcomes


def valid_program(seed, folder):
    """The seed's first program whose writes in place PyTorch allows, and its eager outcomes."""
    rng = random.Random(seed)
    for attempt in range(100):
        source = write_program(rng)
        try:
            return source, run(folder / f"eager_{seed}_{attempt}.py", source, converts=False)
        except RuntimeError as error:
            if not re.search("in-?place|single memory location", str(error)):
                raise
    raise AssertionError(f"seed {seed} gives no valid program")


def assert_equal(got, want, eps, call):
    """Values are of order 1, so errors are relative to at least that, even where terms cancel."""
    got, want = ({keystr(k): v for k, v in tree_flatten_with_path(e)[0]} for e in (got, want))
    assert got.keys() == want.keys(), f"call {call}"
    for key, expected in want.items():
        where = f"call {call}, {key}"
        if not isinstance(expected, torch.Tensor):
            assert got[key] == expected, where
            continue
        assert (got[key].dtype, got[key].shape) == (expected.dtype, expected.shape), where
        error = (got[key].double() - expected.double()).norm()
        size = max(expected.double().norm(), expected.numel() ** 0.5)
        assert error / size <= ROUNDINGS * eps, where


def check(seed, folder):
    """Returns whether each call was fused."""
    source, wanted = valid_program(seed, folder)
    try:
        outcomes = run(folder / f"converted_{seed}.py", source, converts=True)
        for call, (got, want) in enumerate(zip(outcomes, wanted, strict=True)):
            assert_equal(got.observed, want.observed, want.eps, call)
    except Exception:
        print(f"# The program of seed {seed}\n{source}")
        raise
    return [each.is_fused for each in outcomes]


# These seeds have late hooks, a global hook, a detach, side effects and unused results.
QUICK_SEEDS = range(6, 12)
FULL_SEEDS = [only_in_full(range(first, first + 20)) for first in range(20, 120, 20)]


@pytest.mark.parametrize("seeds", [QUICK_SEEDS, *FULL_SEEDS], ids=str)
def test_random_modules_equal_eager_pytorch(seeds, tmp_path):
    for message in EXPECTED_WARNINGS:
        warnings.filterwarnings("ignore", message)
    fused = [each for seed in seeds for each in check(seed, tmp_path)]
    assert sum(fused) >= len(fused) / 3, "a call that falls back proves little"
