"""The numerics report of a whole model."""

import math

import pytest
import torch
from support import DEVICE, WIDTH, Formula, assert_same, batch, converted, stack, step, train

import f8c


def loss_of(model, x):
    return lambda: model(x).square().mean()


def flat_gradient(model, x):
    model.zero_grad()
    torch.manual_seed(0)
    loss_of(model, x)().backward()
    return torch.cat([each.grad.flatten() for each in model.parameters()]).double()


@pytest.mark.parametrize("options", [{}, {"keep_casts": True, "memory_budget": 10**9}])
def test_the_error_is_that_of_the_real_step_against_the_plain_model(options):
    plain, x = stack(dropout=0.25), batch()
    model = converted(plain, **options)
    got, want = flat_gradient(model, x), flat_gradient(plain, x)
    torch.manual_seed(0)
    report = f8c.numerics(model, loss_of(model, x))
    assert report.gradient_error == pytest.approx(
        float((got - want).norm() / want.norm()), rel=1e-5
    )
    assert report.gradient_cosine == pytest.approx(float(torch.cosine_similarity(got, want, 0)))
    assert {each.name for each in report.layers} == f8c.Report(model).taken.keys()
    assert all(20 < each.sqnr < 32 and 0 < each.gradient_error < 0.2 for each in report.layers)
    assert (report.first_nan, report.first_infinity) == ("", "")


def test_the_worst_layer_comes_first():
    """One huge weight sets the scale, and meets only zeros."""
    plain, x = stack(depth=6), batch()
    with torch.no_grad():
        plain[3].mlp.up.weight[0], plain[3].mlp.up.bias[0] = 0, 0
        plain[3].mlp.down.weight[0, 0] = 3e4
    report = f8c.numerics(model := converted(plain), loss_of(model, x))
    worst = report.layers[0]
    assert worst.name == "3.mlp.down" and worst.sqnr < 15 and worst.casts["weight"].flushed > 0.1
    assert [each.sqnr for each in report.layers] == sorted(each.sqnr for each in report.layers)
    lines = str(report).splitlines()
    assert len(lines) == 14 and lines[4].startswith("3.mlp.down  gemm_output")
    assert len(report.table().splitlines()) == 13


def test_a_report_leaves_training_as_it_was():
    plain = stack(dropout=0.25)
    watched, usual = converted(plain, "delayed"), converted(plain, "delayed")
    for model in (watched, usual):
        train(model, range(2))
        step(model, batch(5))
    seed = torch.get_rng_state()
    f8c.numerics(watched, lambda: watched(batch(spread=100)).sum().backward())
    assert_same(torch.get_rng_state(), seed)
    assert_same([e.grad for e in watched.parameters()], [e.grad for e in usual.parameters()])
    assert_same(train(watched, range(2, 4)), train(usual, range(2, 4)))
    assert f8c.scaling_state(watched) == f8c.scaling_state(usual)


def test_it_names_where_a_nan_first_shows_and_covers_bare_products():
    plain = Formula(lambda m, x: m.fc(x.log()) @ m.matrix).to(DEVICE)
    plain.matrix = torch.nn.Parameter(batch(1, (WIDTH, WIDTH)))
    report = f8c.numerics(model := converted(plain), loss_of(model, batch()))
    assert math.isnan(report.gradient_error)
    assert "math.log" in report.first_nan and "in the call of fc" in report.first_nan
    assert {each.name for each in report.layers} == {"fc", "matrix"}


def test_it_says_what_a_step_lacks():
    with pytest.raises(f8c.Error, match="convert it first"):
        f8c.numerics(stack(), lambda: None)
    with pytest.raises(f8c.Error, match="gave the model no gradient"):
        f8c.numerics(converted(stack()), lambda: None)


def test_a_step_that_fetches_its_own_batch_is_refused():
    model, batches = converted(stack()), map(batch, range(2))
    with pytest.raises(f8c.Error, match="another batch"):
        f8c.numerics(model, lambda: model(next(batches)).sum())
    assert not model._forward_pre_hooks
