"""What PyTorch's tools, and `f8c.explain`, show of a converted model."""

import functools

import pytest
import torch
from support import (
    DEVICE,
    HIDDEN,
    WIDTH,
    Mlp,
    assert_near,
    assert_same,
    batch,
    converted,
    stack,
    step,
)
from torch.utils.checkpoint import checkpoint, create_selective_checkpoint_contexts
from torch.utils.flop_counter import FlopCounterMode

import f8c


def profiled(work):
    activities = [torch.profiler.ProfilerActivity.CPU]
    with torch.profiler.profile(activities=activities, record_shapes=True) as profile:
        work()
    return [each for each in profile.events() if each.name.startswith("f8c::")]


def test_the_profiler_names_the_layers_of_each_call_with_their_shapes():
    model = converted(stack())
    step(model, batch())
    events = profiled(lambda: step(model, batch()))
    assert [each.name for each in events] == [
        "f8c::forward 0.mlp.up, 0.mlp.down",
        "f8c::forward 1.mlp.up, 1.mlp.down",
        "f8c::backward 1.mlp.up, 1.mlp.down",
        "f8c::backward 0.mlp.up, 0.mlp.down",
    ]
    assert [2, 8, WIDTH] in events[0].input_shapes and [HIDDEN, WIDTH] in events[0].input_shapes


@pytest.mark.parametrize("is_frozen", [False, True])
def test_flops_are_those_of_the_plain_model_and_it_stays_float8(is_frozen):
    def counted(model):
        with FlopCounterMode(display=False) as counter:
            return step(model, batch()), counter.get_total_flops()

    plain = stack()
    plain[0].mlp.up.requires_grad_(not is_frozen)
    model = converted(plain)
    outcome, flops = counted(model)
    assert flops == counted(plain)[1] > 0
    assert_near(outcome, step(model, batch()), 3e-4)


@pytest.mark.parametrize(("saved", "forward_calls"), [("mm", 1), ("addmm", 1), ("relu", 2)])
def test_a_selective_checkpoint_that_keeps_matmuls_keeps_regions(saved, forward_calls):
    model = converted(stack(1))
    policy = [getattr(torch.ops.aten, saved).default]
    contexts = functools.partial(create_selective_checkpoint_contexts, policy)

    def call(x):
        return checkpoint(lambda x: model(x).sin(), x, use_reentrant=False, context_fn=contexts)

    assert_same(step(model, batch(), call), step(model, batch(), lambda x: model(x).sin()))
    events = profiled(lambda: step(model, batch(), call))
    assert sum("forward" in each.name for each in events) == forward_calls


def test_printing_a_model_shows_each_layers_recipe():
    model = converted(Mlp(), "rowwise", filter=lambda _, name: name == "up")
    assert repr(model).splitlines()[:3] == [
        "Mlp(",
        "  (up): f8c.Linear(in_features=32, out_features=48, bias=True, recipe='rowwise')",
        "  (down): Linear(in_features=48, out_features=32, bias=True)",
    ]


def test_explain_lists_the_kernels_and_bytes_of_each_region():
    model = converted(stack())
    assert str(f8c.explain(model)) == "f8c has run no region of this model; call it first."
    step(model, batch())
    small, large = (f8c.explain(model, tokens=n, target="sm_90") for n in (256, 1024))
    assert [each.layers for each in small.regions] == [
        ["0.mlp.up", "0.mlp.down"],
        ["1.mlp.up", "1.mlp.down"],
    ]
    region = small.regions[0]
    gemms = [each for each in region.steps if each.kind == "gemm"]
    assert [each.flops for each in gemms] == [2 * 256 * WIDTH * HIDDEN] * 6
    growth = large.regions[0].kernel_bytes - region.kernel_bytes
    assert growth / 768 == pytest.approx(region.bytes_per_token, rel=0.02)
    assert "*.mlp.up, *.mlp.down (2):" in str(small) and region.steps[0].name in str(small)


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [({"tokens": 0}, ValueError, "at least 1 token"), ({"target": "h100"}, f8c.Error, "h100")],
)
def test_explain_refuses_bad_options(options, error, message):
    model = converted(Mlp().to(DEVICE))
    model(batch())
    with pytest.raises(error, match=message):
        f8c.explain(model, **options)
