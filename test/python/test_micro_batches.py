"""Kept casts, and gradients that are added inside their GEMMs."""

import copy

import pytest
import torch
from support import (
    DEVICE,
    PRESETS,
    WIDTH,
    Formula,
    assert_near,
    assert_same,
    batch,
    converted,
    counting_casts,
    only_in_full,
    relative_error,
    stack,
    step,
)
from torch import nn
from torch.utils.checkpoint import checkpoint

import f8c

LAYERS = 4


def accumulate(model, count, first=0, call=None):
    dtype = next(model.parameters()).dtype
    for index in range(first, first + count):
        x = batch(index, dtype=dtype, spread=2.0 ** (index % 3))
        (call or model)(x).float().square().mean().backward()
    return {name: each.grad.clone() for name, each in model.named_parameters()}


def train(model, steps=3, call=None):
    optimizer = torch.optim.AdamW(model.parameters(), lr=0.05, fused=True)
    for number in range(steps):
        optimizer.zero_grad()
        gradients = accumulate(model, 8, 8 * number, call)
        optimizer.step()
    return gradients, model.state_dict()


QUICK = "delayed", "rowwise", "blockwise"


@pytest.mark.parametrize("recipe", [e if e in QUICK else only_in_full(e) for e in PRESETS])
def test_each_weight_is_cast_once_a_step_and_no_bit_changes(recipe):
    plain = stack()
    kept, usual = converted(plain, recipe, keep_casts=True), converted(plain, recipe)
    with counting_casts() as casts:
        got = train(kept)
    assert casts.call_count == 3 * LAYERS
    assert_same(got, train(usual))
    assert f8c.scaling_state(kept) == f8c.scaling_state(usual)


@pytest.mark.parametrize(
    "how", ["checkpoint", "policy", "layer by layer", only_in_full("compiled")]
)
def test_casts_are_kept_however_the_model_is_called(how):
    def run(**options):
        model = converted(
            plain, "delayed", checkpoint="full" if how == "policy" else "none", **options
        )
        call = {
            "checkpoint": lambda x: checkpoint(model, x, use_reentrant=False),
            "layer by layer": lambda x: model[1].mlp.down(
                model[0].mlp.up(model[0].mlp.down(model[1].mlp.up(x)))
            ),
            "compiled": torch.compile(model, backend="aot_eager", fullgraph=True),
        }
        return train(model, 2, call.get(how))

    plain = stack()
    with counting_casts() as casts:
        got = run(keep_casts=True)
    assert casts.call_count == 2 * LAYERS
    assert_same(got, run())


def double_unseen(model):
    for each in model.parameters():
        each.data.mul_(2)


def assign(model):
    for each in model.parameters():
        each.data = each.data * 2


CHANGES = {
    "in place": lambda model: [each.detach().mul_(2) for each in model.parameters()],
    "assigned": assign,
    "loaded": lambda model: model.load_state_dict(
        {k: v * 2 for k, v in model.state_dict().items()}
    ),
    "before end_step": lambda model: (double_unseen(model), f8c.end_step(model)),
    "before another's step": lambda model: (
        double_unseen(model),
        torch.optim.SGD([torch.ones(1, requires_grad=True)]).step(),
    ),
    "moved": lambda model: model.bfloat16().float(),
}


@pytest.mark.parametrize("change", CHANGES)
def test_a_change_of_the_weights_drops_their_casts(change):
    plain = stack()
    kept, usual = converted(plain, keep_casts=True), converted(plain)
    for model in (kept, usual):
        step(model, batch())
        CHANGES[change](model)
    assert_same(step(kept, batch()), step(usual, batch()))


def test_a_cast_from_an_evaluation_still_records_its_amax_in_training():
    plain = stack()
    kept, usual = converted(plain, "delayed", keep_casts=True), converted(plain, "delayed")
    for model in (kept, usual):
        with torch.no_grad():
            model(batch())
        step(model, batch())
        f8c.end_step(model)
    assert f8c.scaling_state(kept) == f8c.scaling_state(usual)


def test_a_weight_that_is_also_read_in_other_ways_gives_the_same_bits():
    plain = Formula(lambda m, x: m.fc(x) * m.fc.weight[0] * m.gain + x @ (2 * m.fc.weight)).to(
        DEVICE
    )
    assert_same(train(converted(plain, keep_casts=True), 2), train(converted(plain), 2))


def test_the_options_survive_a_copy():
    model = copy.deepcopy(converted(stack(), keep_casts=True))
    with counting_casts() as casts:
        accumulate(model, 3)
    assert casts.call_count == LAYERS


def test_a_fused_sum_is_in_place_and_no_less_accurate():
    plain = stack().bfloat16()
    fused, usual = converted(plain, fuse_accumulation=True), converted(plain)
    terms = [(usual.zero_grad(), accumulate(usual, 1, index))[1] for index in range(16)]
    exact = sum(each["0.mlp.up.weight"].double() for each in terms)
    usual.zero_grad()
    accumulate(fused, 1)
    with torch.profiler.profile(record_shapes=True) as profile:
        got = accumulate(fused, 15, 1)
    want = accumulate(usual, 16)
    added = [each.input_shapes[0] for each in profile.events() if each.name == "aten::add_"]
    assert added and not any(len(shape) == 2 for shape in added)
    assert_near(got, want, 0.02)
    errors = [relative_error(each["0.mlp.up.weight"], exact) for each in (got, want)]
    assert errors[0] <= 1.1 * errors[1]


def test_nothing_that_watches_a_gradient_can_tell_that_sums_are_fused():
    plain = nn.Sequential(stack(), nn.Linear(WIDTH, WIDTH), nn.Linear(WIDTH, WIDTH)).to(DEVICE)
    plain[2].weight = plain[1].weight

    def run(model):
        seen, first, second = [], model[0][0].mlp.up.weight, model[0][1].mlp.up.weight
        accumulate(model, 1)
        first.register_hook(lambda gradient: seen.append(gradient.clone()))
        second.register_post_accumulate_grad_hook(lambda each: seen.append(each.grad.clone()))
        accumulate(model, 2, 1)
        seen += torch.autograd.grad(model(batch()).sum(), list(model.parameters()))
        model(x := batch().requires_grad_()).sum().backward(inputs=[x, model[1].bias])
        return seen, [each.grad for each in model.parameters()]

    got, want = run(converted(plain, fuse_accumulation=True)), run(converted(plain))
    torch.testing.assert_close(got, want, rtol=1e-5, atol=1e-5)


@pytest.mark.skipif(not hasattr(torch.Tensor, "grad_dtype"), reason="PyTorch lacks grad_dtype")
def test_an_f32_gradient_of_a_narrow_weight_is_never_rounded():
    model = converted(stack().bfloat16(), fuse_accumulation=True)
    for each in model.parameters():
        each.grad_dtype = torch.float32
    terms = [(model.zero_grad(), accumulate(model, 1, index))[1] for index in range(4)]
    model.zero_grad()
    assert_near(accumulate(model, 4), {k: sum(each[k] for each in terms) for k in terms[0]}, 1e-6)
    first = terms[0]["0.mlp.up.weight"]
    assert not torch.equal(first, first.bfloat16().float())
