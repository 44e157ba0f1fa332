"""A converted model behaves like any module."""

import copy
import gc
import weakref
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from support import (
    DEVICE,
    HIDDEN,
    PRESETS,
    WIDTH,
    Formula,
    Mlp,
    assert_near,
    assert_same,
    batch,
    converted,
    only_in_full,
    stack,
    step,
    train,
)
from torch import nn
from torch.autograd import forward_ad
from torch.utils.checkpoint import checkpoint

import f8c


def saved_bytes(model, x):
    """Of what autograd keeps, less the parameters."""
    sizes = []

    def pack(tensor):
        sizes.append(0 if isinstance(tensor, nn.Parameter) else tensor.nbytes)
        return tensor

    with torch.autograd.graph.saved_tensors_hooks(pack, lambda tensor: tensor):
        model(x.requires_grad_())
    return sum(sizes)


@pytest.mark.parametrize("recipe", PRESETS)
def test_each_preset_is_float8(recipe):
    plain = stack(1)
    got, want = step(converted(plain, recipe), batch()), step(plain, batch())
    assert_near(got, want, 0.15)
    with pytest.raises(AssertionError):
        assert_near(got, want, 0.01)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_autocast_gives_pytorchs_types(dtype):
    plain = stack(1)
    model, cast = converted(plain, "none"), torch.autocast(DEVICE.type, dtype)
    wide = step(model, batch())
    assert cast(model[0].mlp)(batch()).dtype == dtype
    bound = 2 * torch.finfo(dtype).eps
    assert_near(step(model, batch(), cast(model)), step(plain, batch(), cast(plain)), bound)
    assert_same(step(model, batch()), wide)


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_inference_gives_the_same_bits_and_keeps_nothing(mode):
    model = converted(stack())
    with mode():
        y = model(batch())
    assert not y.requires_grad
    assert_same(y, step(model, batch())["y"])


def test_eval_turns_dropout_off_and_train_on_again():
    model, without = converted(stack(dropout=0.5)), converted(stack())
    without.load_state_dict(model.state_dict())
    dropped = step(model, batch())
    assert not torch.equal(model(batch()), model(batch()))
    assert_same(step(model.eval(), batch()), step(without, batch()))
    assert_same(step(model.train(), batch()), dropped)


def test_frozen_tensors_get_no_gradient_and_may_thaw():
    model = converted(Mlp().to(DEVICE))
    whole = step(model, batch())
    model.up.requires_grad_(False)
    assert_same(step(model, batch()), whole | {"up.weight": None, "up.bias": None})
    assert model.mlir.count("{frozen}") == 2
    assert not model.requires_grad_(False)(batch()).requires_grad
    assert_same(step(model.requires_grad_(), batch()), whole)


def test_tied_weights_and_shared_modules_add_their_gradients():
    first, second = nn.Linear(WIDTH, WIDTH), nn.Linear(WIDTH, WIDTH)
    second.weight = first.weight
    plain = nn.Sequential(first, nn.Tanh(), second, nn.Tanh(), first).to(DEVICE)
    model = converted(plain, "none")
    assert isinstance(model, f8c.Compiled) and model[0].weight is model[2].weight
    assert_near(step(model, batch()), step(plain, batch()), 1e-6)


def test_gradients_accumulate_over_calls_that_are_alive_together():
    model, inputs = converted(stack()), [batch(0), batch(1, (3, 5, WIDTH))]
    parts = [step(model, x) for x in inputs]
    model.zero_grad()
    for y in [model(x.requires_grad_()) for x in inputs]:
        y.backward(batch(99, y.shape))
    for name, parameter in model.named_parameters():
        assert_same(parameter.grad, parts[0][name] + parts[1][name])


def test_a_retained_graph_gives_the_same_gradients_again():
    model, x = converted(stack()), batch(shape=(4, 64, WIDTH)).requires_grad_()
    loss, inputs = model(x).square().sum(), [x, *model.parameters()]
    first = torch.autograd.grad(loss, inputs, retain_graph=True)
    assert_same(torch.autograd.grad(loss, inputs), first)
    with pytest.raises(RuntimeError, match="second time"):
        loss.backward()


def test_what_autograd_cannot_have_is_an_error():
    model, x = converted(stack(1)), batch().requires_grad_()
    with pytest.raises(f8c.Error, match="no second derivatives"):
        torch.autograd.grad(model(x).sum(), x, create_graph=True)
    loss = model(x).sum()
    with torch.no_grad():
        model[0].mlp.up.weight.add_(1)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


@pytest.mark.parametrize("policy", ["none", "full"])
@pytest.mark.parametrize("target", ["weight", "input", "result"])
def test_a_change_in_place_before_backward_is_an_error_or_harmless(target, policy):
    model, x = converted(Mlp().to(DEVICE), checkpoint=policy), batch()
    want = torch.autograd.grad(model(x).sum(), model.up.weight)
    loss = (y := model(x)).sum()
    {"weight": model.down.weight, "input": x, "result": y}[target].detach().mul_(2)
    if target == "weight" or (target, policy) == ("input", "full"):
        with pytest.raises(RuntimeError, match="modified by an inplace operation"):
            loss.backward()
    else:
        assert_same(torch.autograd.grad(loss, model.up.weight), want)


def test_forward_mode_is_an_error_even_with_frozen_weights():
    model = converted(Mlp().to(DEVICE)).requires_grad_(False)
    with forward_ad.dual_level(), pytest.raises(f8c.UnsupportedError, match="forward-mode"):
        model(forward_ad.make_dual(batch(), batch(1)))


@pytest.mark.parametrize("compiles", [False, True])
@pytest.mark.parametrize(
    "other", [lambda m, h: h * m.gain, lambda m, h: (h * m.gain).relu().sqrt()], ids=["", "steep"]
)
def test_an_unused_result_adds_nothing_to_any_gradient(other, compiles):
    """Zeros for None would let weight decay move a weight, and 0 times an infinite slope is NaN."""
    plain = Formula(lambda m, x: (h := m.fc(x), other(m, h))).to(DEVICE)
    model = converted(plain, "none")

    def first(x):
        return model(x)[0]

    call = torch.compile(first, backend="aot_eager", fullgraph=True) if compiles else first
    want = step(plain, batch(), lambda x: plain(x)[0])
    assert want["gain"] is None
    assert_near(step(model, batch(), call), want, 1e-6)


def test_a_parameter_that_is_only_compared_gets_no_gradient():
    plain = Formula(lambda m, x: m.fc(x) * (x > m.gain)).to(DEVICE)
    assert_near(step(f8c.compile(plain, "none"), batch()), step(plain, batch()), 1e-6)


@pytest.mark.cpu
def test_scratch_memory_shrinks_with_the_calls_and_goes_with_the_last_model(monkeypatch):
    monkeypatch.setattr(f8c._runtime.memory, "_shared", weakref.WeakValueDictionary())
    monkeypatch.setattr(f8c._runtime.memory, "MAX_SMALL_CALLS", 3)
    model = converted(Mlp())
    step(model, batch(shape=(4096, WIDTH)).cpu())
    large = weakref.ref(f8c._runtime.memory.cpu_scratch().tensor)
    for _ in range(2):
        assert large() is not None
        step(model, batch().cpu())
    small = weakref.ref(f8c._runtime.memory.cpu_scratch().tensor)
    assert large() is None and small() is not None
    del model
    gc.collect()
    assert small() is None


@pytest.fixture(scope="module", params=["delayed", only_in_full("tensorwise")])
def without_checkpoints(request):
    """A recipe, a plain model, and the outcome and scaling state of three steps."""
    torch.manual_seed(0)
    plain = stack(dropout=0.25)
    model = converted(plain, request.param)
    return request.param, plain, train(model, range(3)), f8c.scaling_state(model)


@pytest.mark.parametrize("how", ["reentrant", "non-reentrant", "offloaded", "selective", "full"])
def test_no_kind_of_checkpoint_changes_a_bit(without_checkpoints, how):
    recipe, plain, outcome, state = without_checkpoints
    model = converted(plain, recipe, checkpoint=how if how in ("selective", "full") else "none")

    def call(x):
        if how == "offloaded":
            with torch.autograd.graph.saved_tensors_hooks(torch.clone, torch.clone):
                return model(x)
        for block in model:
            x = checkpoint(block, x, use_reentrant=how == "reentrant") if "ent" in how else block(x)
        return x

    assert_same(train(model, range(3), call), outcome)
    assert f8c.scaling_state(model) == state


def test_backward_keeps_float8_and_less_under_a_policy():
    plain = Mlp().to(DEVICE, torch.bfloat16)
    x = batch(shape=(1 << 14, WIDTH), dtype=torch.bfloat16)
    kept, least = (saved_bytes(f8c.compile(plain, checkpoint=c), x) for c in ("none", "full"))
    # The inputs of both layers in float8, and that of the activation in bf16.
    assert kept / len(x) == pytest.approx(WIDTH + 3 * HIDDEN, rel=0.02)
    assert least / len(x) == pytest.approx(2 * WIDTH, rel=0.01)


def test_any_shape_and_layout_gives_the_same_bits_and_compiles_nothing():
    model = converted(Mlp().to(DEVICE), "rowwise")
    x, functions = batch(shape=(6, 4, WIDTH)), f8c._runtime.program._function
    want, programs = model(x.requires_grad_()), functions.cache_info().currsize
    strided = torch.stack([x, x], -1)[..., 0]
    assert_same(model(strided), want)
    assert_same(model(x.transpose(0, 1)), want.transpose(0, 1))
    assert_same(model(x.view(2, 3, 4, WIDTH)), want.view(2, 3, 4, WIDTH))
    assert_same(model(x=x), want)
    torch.testing.assert_close(model(x[0, 0]), want[0, 0])
    empty = step(model, x[:0])
    assert empty["y"].shape == (0, 4, WIDTH) and not empty["up.weight"].any()
    assert functions.cache_info().currsize == programs


def test_a_result_may_be_changed_in_place_and_its_gradient_be_a_broadcast():
    model = converted(Mlp().to(DEVICE))
    gradients = [
        torch.autograd.grad(loss, model.up.weight)
        for loss in (
            model(batch()).add_(1).sum(),
            (model(batch()) * torch.ones_like(batch())).sum(),
        )
    ]
    assert_same(*gradients)


@pytest.mark.cpu
def test_tensors_at_odd_addresses_as_in_a_mapped_file():
    def misplaced(tensor):
        memory = bytearray(tensor.nbytes + 1)
        odd = torch.frombuffer(memory, dtype=tensor.dtype, offset=1).view_as(tensor)
        memory[1:] = tensor.detach().numpy().tobytes()
        return odd

    plain, x = Mlp(), batch().cpu()
    want = converted(plain)(x)
    plain.up.weight.data = misplaced(plain.up.weight)
    f8c.convert(plain)
    assert plain.up.weight.data_ptr() % 16 == 0
    assert_same(plain(misplaced(x)), want)


def test_no_tensor_is_copied_and_all_memory_is_pytorchs():
    model, x = converted(Mlp().to(DEVICE)), batch().requires_grad_()
    model(x).backward(x)
    model.zero_grad()
    x.grad = None
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
        model(x).backward(x)
    names = [event.name for event in profile.events()]
    assert names.count("f8c::forward up, down") == names.count("f8c::backward up, down") == 1
    assert not {"aten::copy_", "aten::clone", "aten::_to_copy"} & set(names)
    # The result, the tape and five gradients; and on a GPU, the scratch memory of each call.
    assert names.count("aten::empty") == (7 if DEVICE.type == "cpu" else 9)


def test_a_model_may_change_its_type():
    model = converted(stack(1))
    model(batch())
    x, want = batch(dtype=torch.bfloat16), converted(copy.deepcopy(model).bfloat16())
    assert_same(step(model.bfloat16(), x), step(want, x))


def test_threads_may_share_a_model():
    model, inputs = converted(stack()), [batch(seed, (seed + 1, 9, WIDTH)) for seed in range(12)]
    with ThreadPoolExecutor(4) as threads:
        got = list(threads.map(model, inputs))
    assert_same(got, [model(x) for x in inputs])


def test_a_deleted_model_is_freed_at_once_and_its_backward_still_runs():
    model = converted(stack(1), "delayed")
    x = batch().requires_grad_()
    model(x)
    gc.collect()
    gc.disable()
    try:
        y, module, weight = model(x), weakref.ref(model[0].mlp), weakref.ref(model[0].mlp.up.weight)
        del model
        assert module() is None
        y.sum().backward()
        del y
        assert weight() is None
    finally:
        gc.enable()
