"""Delayed state advances with the optimizer, and is saved with the model."""

import copy
import io
from pathlib import Path

import pytest
import safetensors.torch
import torch
from support import (
    DEVICE,
    WIDTH,
    Formula,
    Mlp,
    assert_near,
    assert_same,
    batch,
    converted,
    stack,
    step,
    train,
)

import f8c

DATA = Path(__file__).parents[1] / "data"


def histories(model, name="up"):
    return safetensors.torch.load(f8c.scaling_state(model)[name])


def through_a_file(value, **options):
    file = io.BytesIO()
    torch.save(value, file)
    file.seek(0)
    return torch.load(file, **options)


def test_a_step_appends_the_largest_amax_of_its_micro_batches():
    model = converted(Mlp().to(DEVICE), "delayed")
    optimizer = torch.optim.AdamW(model.parameters())
    for amaxes in ((100, 1), (2, 5)):
        for amax in amaxes:
            model(torch.full_like(batch(), amax)).sum().backward()
        with torch.no_grad():
            model(torch.full_like(batch(), 999))
        optimizer.step()
    optimizer.step()
    assert histories(model)["weight.input"][:3].tolist() == [5, 100, 0]


def test_end_step_serves_an_update_of_ones_own():
    model = converted(Mlp().to(DEVICE), "delayed")
    model(torch.full_like(batch(), 3)).sum().backward()
    assert histories(model)["weight.input"][0] == 0
    f8c.end_step(model)
    assert histories(model)["weight.input"][0] == 3


def test_eval_uses_the_scales_of_training():
    model = converted(stack(1, dropout=0.5), "delayed_saturating")
    train(model, [0])
    fresh = copy.deepcopy(model)
    fresh.load_state_dict(dict(model.state_dict()))
    x = batch(spread=50)
    with torch.no_grad():
        clipped, dynamic = (each.eval()[0].mlp(x) for each in (model, fresh))
    assert clipped.norm() < 0.2 * dynamic.norm()


def test_another_models_step_leaves_a_live_graph_alone():
    generator, critic = (converted(stack(1), "delayed", checkpoint="full") for _ in range(2))
    train(generator, [0])
    want = step(copy.deepcopy(generator), batch(1, spread=9))

    def call(x):
        y = generator(x)
        train(critic, [0])
        return y

    assert_same(step(generator, batch(1, spread=9), call), want)


@pytest.mark.parametrize("fused", [False, True])
def test_a_loss_scaler_sees_an_overflow_and_the_history_does_not(fused):
    model = converted(Mlp().to(DEVICE), "delayed")
    optimizer = torch.optim.AdamW(model.parameters(), fused=fused)
    scaler, before = torch.amp.GradScaler(DEVICE.type, 2.0**20), copy.deepcopy(model.state_dict())
    with torch.autocast(DEVICE.type, torch.float16):
        loss = model(batch()).float().sum()
    scaler.scale(loss).backward()
    scaler.step(optimizer)
    scaler.update()
    assert scaler.get_scale() == 2.0**19
    assert_same(model.state_dict(), before)
    assert not histories(model)["weight.input"].any()


def fresh_model():
    return converted(stack(), "delayed")


def used_model():
    model = fresh_model()
    train(model, [5])
    return model


def by_state_dict(model, other):
    other.load_state_dict(through_a_file(model.state_dict(), weights_only=True))
    return other


def by_safetensors(model, other):
    other.load_state_dict(safetensors.torch.load(safetensors.torch.save(model.state_dict())))
    f8c.load_scaling_state(other, through_a_file(f8c.scaling_state(model), weights_only=True))
    return other


RESUMES = {
    "state_dict": lambda model: by_state_dict(model, fresh_model()),
    "state_dict into a used model": lambda model: by_state_dict(model, used_model()),
    "safetensors": lambda model: by_safetensors(model, fresh_model()),
    "safetensors into a used model": lambda model: by_safetensors(model, used_model()),
    "deepcopy": copy.deepcopy,
    "pickle": lambda model: through_a_file(model, weights_only=False),
}


def test_a_run_resumes_bit_for_bit():
    model, forgetful = fresh_model(), fresh_model()
    train(model, range(2))
    resumed = {name: resume(model) for name, resume in RESUMES.items()}
    forgetful.load_state_dict(dict(model.state_dict()))
    want = train(model, range(2, 4))
    got = {name: train(each, range(2, 4)) for name, each in resumed.items()}
    assert_same(got, dict.fromkeys(RESUMES, want))
    assert not torch.equal(train(forgetful, range(2, 4))["y"], want["y"])


def test_checkpoints_pass_between_plain_and_converted_models():
    plain, model = stack(), converted(stack(), "delayed")
    train(model, range(2))
    plain.load_state_dict(model.state_dict())
    model.load_state_dict(plain.state_dict())
    assert not any(each.any() for each in histories(model, "0.mlp.up").values())


def test_a_partial_load_leaves_the_other_layers_alone():
    model = converted(stack(), "delayed")
    train(model, [0])
    before = f8c.scaling_state(model)
    model.load_state_dict({"1.mlp.up.bias": model[1].mlp.up.bias}, strict=False)
    after = f8c.scaling_state(model)
    assert [name for name in before if before[name] != after[name]] == ["1.mlp.up"]


def test_a_pickle_of_a_later_version_is_refused():
    rebuild, arguments, state = converted(Mlp()).__reduce_ex__(2)
    with pytest.raises(f8c.Error, match="has version 3, but this f8c reads up to version 2"):
        rebuild(*arguments).__setstate__(state | {"version": 3})


def test_a_state_that_does_not_fit_changes_nothing():
    model = converted(stack(), "delayed")
    empty = f8c.scaling_state(model)
    train(model, [0])
    before = f8c.scaling_state(model)
    for saved, error, message in (
        (empty | {"2.mlp": b""}, f8c.Error, "only the saved state has the module '2.mlp'"),
        ({}, f8c.Error, "only the model has"),
        (empty | {"1.mlp.up": before["1.mlp.up"][:-1]}, f8c.Error, "cannot load scaling state"),
        (empty | {"1.mlp.up": "text"}, TypeError, "as bytes"),
    ):
        with pytest.raises(error, match=message):
            f8c.load_scaling_state(model, saved)
    assert f8c.scaling_state(model) == before


def test_histories_survive_another_partition():
    """With the hook, each layer casts the input itself. Without it they share one cast."""
    plain = Formula(lambda m, x: m.fc(x) * m.other(x)).to(DEVICE)
    plain.other = torch.nn.Linear(WIDTH, WIDTH, device=DEVICE)
    model, amaxes = converted(plain, "delayed"), [2.0, 3.0, 5.0]
    for amax in amaxes:
        hook = model.other.register_full_backward_hook(lambda *_: None)
        if amax != 3:
            hook.remove()
        step(model, torch.full_like(batch(), amax))
        f8c.end_step(model)
        hook.remove()
    for name in ("fc", "other"):
        assert histories(model, name)["weight.input"][:4].tolist() == [5, 3, 2, 0]


def test_a_model_that_the_first_release_pickled_opens_whole():
    """It holds a linear layer under `delayed`, after one step on inputs of 3."""
    model = torch.load(DATA / "module-v1.pt", weights_only=False)
    assert isinstance(model, f8c.Compiled) and "recipe<delayed>" in model.mlir
    assert histories(model, "")["weight.input"][:2].tolist() == [3, 0]
    assert model.state_dict()._metadata[""]["f8c_scaling_state"] == f8c.scaling_state(model)[""]


def all_histories(saved):
    """By their full names, which are the same in every version."""
    return {
        f"{module}.{name}".lstrip("."): history
        for module, state in saved.items()
        for name, history in safetensors.torch.load(state).items()
    }


@pytest.mark.cpu
@pytest.mark.parametrize("kind", ["converted", "compiled"])
@pytest.mark.parametrize("version", [1, 2])
def test_what_each_version_saved_opens_whole(version, kind):
    """Each model has taken two steps under `delayed`, and then given `y` for `x`."""
    saved = torch.load(DATA / f"models-v{version}.pt", weights_only=False)[kind]
    want, plain = all_histories(saved["scaling_state"]), copy.deepcopy(saved["model"])
    assert len(want) >= 6 and all(each[:2].all() for each in want.values())
    f8c.revert(plain)
    recipe = "delayed, input = <history = 4>"
    make = converted if kind == "converted" else lambda model, _: f8c.compile(model, recipe)
    loaded, restored = make(plain, "delayed"), make(plain, "delayed")
    loaded.load_state_dict(saved["state_dict"])
    f8c.load_scaling_state(restored, saved["scaling_state"])
    for model in (saved["model"], loaded, restored):
        assert_same(all_histories(f8c.scaling_state(model)), want)
        with torch.no_grad():
            assert_near({"y": model(saved["x"])}, {"y": saved["y"]}, 1e-5)
