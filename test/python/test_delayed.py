"""A delayed cast checks its history, and a backward pass uses the scales of its forward pass."""

import copy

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
    only_in_full,
    relative_error,
    stack,
    step,
    train,
)
from torch import nn
from torch.utils.checkpoint import checkpoint

import f8c


def errors_beside_dynamic(model, plain, x, call=lambda model: model):
    """The error of each tensor of a step, over that of dynamic scaling."""
    dynamic = converted(plain)
    got, best, want = (step(each, x, call(each)) for each in (model, dynamic, plain))
    lossy = [name for name in want if relative_error(best[name], want[name]) > 1e-3]
    return [relative_error(got[k], want[k]) / relative_error(best[k], want[k]) for k in lossy]


def scale_weights(factor):
    def change(model):
        for each in model.parameters():
            each.data.mul_(factor)
        return batch(1)

    return change


CHANGES = {
    "larger weights": scale_weights(30),
    "smaller weights": scale_weights(1e-6),
    "larger input": lambda model: batch(1, spread=1e3),
    "smaller input": lambda model: batch(1, spread=1e-6),
}
THREE_DECIBELS = 2**0.5


@pytest.mark.parametrize("change", CHANGES)
@pytest.mark.parametrize("recipe", ["delayed", "delayed_saturating"])
def test_only_the_saturating_form_trusts_a_history_that_does_not_fit(recipe, change):
    plain = nn.Linear(WIDTH, HIDDEN, bias=False, device=DEVICE)
    model = converted(plain, recipe)
    step(model, batch())
    f8c.end_step(model)
    CHANGES[change](plain)
    x = CHANGES[change](model)
    with torch.inference_mode():
        inferred = model(x)
    assert_same(inferred, model(x))
    is_accurate = max(errors_beside_dynamic(model, plain, x)) < THREE_DECIBELS
    assert is_accurate == (recipe == "delayed")


@pytest.mark.parametrize("factor", [1e-12, 1e6])
def test_a_gradient_that_jumps_is_cast_again(factor):
    plain = Mlp().to(DEVICE)
    model = converted(plain, "delayed")
    step(model, batch())
    f8c.end_step(model)
    errors = errors_beside_dynamic(model, plain, batch(1), lambda m: lambda x: m(x) * factor)
    assert max(errors) < THREE_DECIBELS


def test_an_adapter_that_starts_at_zero_has_its_full_size():
    adapter = nn.Sequential(nn.Linear(WIDTH, 8, bias=False), nn.Linear(8, WIDTH, bias=False))
    nn.init.zeros_(adapter[1].weight)
    model = converted(adapter.to(DEVICE), "delayed")
    optimizer = torch.optim.Adam(model.parameters(), lr=1e-4)
    for _ in range(4):
        step(model, batch())
        optimizer.step()
        adapter.load_state_dict(model.state_dict())
        with torch.no_grad():
            assert relative_error(model(batch()), adapter(batch())) < 0.08


def test_the_saturating_form_takes_its_scales_from_the_largest_earlier_amax():
    """The rule is that of float8_experimental and Transformer Engine, with a history of two."""
    layer = nn.Linear(WIDTH, WIDTH, bias=False, device=DEVICE)
    nn.init.eye_(layer.weight)
    f8c.convert(layer, "delayed_saturating, input = <history = 2>")
    amaxes = []
    for number, spread in enumerate((1, 50, 1e-4, 1e-4, 1e-4, 3)):
        x = batch(number, spread=spread)
        scale = (448 / max(amaxes[-2:], default=x.abs().max()).double()).float()
        want = (x * scale).clamp(-448, 448).to(torch.float8_e4m3fn).float() / scale
        torch.testing.assert_close(step(layer, x)["y"], want, rtol=1e-3, atol=0)
        f8c.end_step(layer)
        amaxes.append(x.abs().max())


def test_a_step_that_a_loss_scaler_skips_spoils_no_later_one():
    plain = Mlp().to(DEVICE)
    model = converted(plain, "delayed")
    optimizer, scaler = torch.optim.SGD(model.parameters(), 0.0), torch.amp.GradScaler(DEVICE.type)
    train(model, [0], optimizer=optimizer)
    scaler.scale(model(batch(spread=1e6)).sum() * 1e36).backward()
    scaler.step(optimizer)
    scaler.update()
    assert scaler.get_scale() == 2.0**15
    for seed in range(2):
        assert max(errors_beside_dynamic(model, plain, batch(seed))) < THREE_DECIBELS
        optimizer.step()


def retained(model, call):
    y = call(batch(1, spread=1.04).requires_grad_())
    y.backward(batch(2), retain_graph=True)
    f8c.end_step(model)
    model.zero_grad()
    y.backward(batch(3))


def pipelined(model, call):
    """Each backward pass comes two steps after its forward pass."""
    waiting = []
    for number in range(4):
        waiting.append(call(batch(number, spread=1 + number / 30).requires_grad_()))
        if number >= 2:
            waiting.pop(0).backward(batch(9))
        # A step of other data, so that the histories do not depend on when `call` records.
        model(batch(number, spread=2 + number / 10)).backward(batch(9))
        f8c.end_step(model)


def reloaded(model, call):
    other = copy.deepcopy(model)
    step(other, batch(spread=1.7))
    f8c.end_step(other)
    y = call(batch(1).requires_grad_())
    f8c.load_scaling_state(model, f8c.scaling_state(other))
    y.backward(batch(2))


def checkpointed(how, model):
    def call(x):
        for block in model:
            x = checkpoint(block, x, use_reentrant=how == "reentrant")
        return x

    return torch.compile(call, backend="aot_eager", fullgraph=True) if how == "compiled" else call


POLICIES = ["selective", "amax", "full"]


@pytest.mark.parametrize("schedule", [retained, pipelined, reloaded])
@pytest.mark.parametrize("how", [*POLICIES, "reentrant", "non-reentrant", only_in_full("compiled")])
def test_recomputation_keeps_its_bits_when_the_histories_change_first(how, schedule):
    plain, gradients = stack(), []
    for each in ("none", how):
        model = converted(plain, "delayed", checkpoint=each if each in POLICIES else "none")
        step(model, batch(1))
        f8c.end_step(model)
        # Under aot_eager each layer is a call by itself, which sums in another order.
        call = torch.compile(model, backend="aot_eager") if how == "compiled" else model
        schedule(model, call if each in ("none", *POLICIES) else checkpointed(each, model))
        gradients.append({name: value.grad for name, value in model.named_parameters()})
    assert_same(*gradients)


@pytest.mark.parametrize("how", ["reentrant", "non-reentrant"])
def test_an_ordinary_checkpointed_step_does_not_read_the_histories(how, monkeypatch):
    """Reading them would wait for the GPU."""
    plain = stack()
    model, want = converted(plain, "delayed"), converted(plain, "delayed")
    monkeypatch.delattr(f8c._runtime.state.State, "save")
    assert_near(train(model, range(3), checkpointed(how, model)), train(want, range(3)), 0)
