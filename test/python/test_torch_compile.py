"""Inside torch.compile, with no graph break.

Inductor gets the bits of fused regions, and any other backend those of the layers one by one.
"""

import copy

import pytest
import torch
from support import (
    DEVICE,
    WIDTH,
    Formula,
    Mlp,
    assert_same,
    batch,
    converted,
    only_in_full,
    stack,
    step,
    tiny_model,
    train,
)
from torch._dynamo.testing import CompileCounterWithBackend
from torch._inductor.graph import GraphLowering
from torch._inductor.ir import FallbackKernel
from torch._inductor.virtualized import V
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.fx.experimental.proxy_tensor import make_fx
from torch.fx.experimental.symbolic_shapes import ShapeEnv
from torch.utils.checkpoint import checkpoint

import f8c


def compiled(function, backend="aot_eager", **options):
    return torch.compile(function, fullgraph=True, backend=backend, **options)


def unfused(model):
    """A global hook keeps every block from being captured."""

    def call(x):
        with torch.nn.modules.module.register_module_forward_pre_hook(lambda *_: None):
            return model(x)

    return call


# Between blocks Inductor has kernels of its own, which take the C++ compiler half a minute.
@pytest.mark.parametrize("make", [Mlp, only_in_full(stack)])
@torch._inductor.config.patch({"cpp.vec_isa_ok": True})  # Its own check compiles several programs.
def test_inductor_runs_a_delayed_model_at_changing_sizes(make):
    plain = make().to(DEVICE)
    model, want = converted(plain, "delayed"), converted(plain, "delayed")
    call = compiled(model, "inductor", dynamic=True)
    assert_same(train(model, range(3), call), train(want, range(3)))
    x = batch(shape=(3, 200, WIDTH))
    assert_same(step(model, x, call), step(want, x))
    assert f8c.scaling_state(model) == f8c.scaling_state(want)


def test_like_blocks_share_a_graph_and_not_their_state():
    plain, counter = stack(3, dropout=0.25), CompileCounterWithBackend("aot_eager")
    want = converted(plain, "delayed")
    model = copy.deepcopy(want)
    for block in model:
        block.compile(fullgraph=True, backend=counter)
    assert_same(train(model, range(3)), train(want, range(3), unfused(want)))
    assert f8c.scaling_state(model) == f8c.scaling_state(want)
    assert counter.frame_count == 1


def test_blocks_with_other_recipes_do_not():
    plain = stack(1)
    for recipe in ("tensorwise", "rowwise"):
        model = converted(plain, recipe)
        assert_same(step(model, batch(), compiled(model)), step(model, batch(), unfused(model)))


def test_changes_of_mode_are_seen():
    model = converted(stack(1, dropout=0.25))
    call = compiled(model)

    def change_rate():
        model[0].mlp.drop.p = 0.5

    for change in (
        model.train,
        change_rate,
        model.eval,
        lambda: model[0].mlp.up.requires_grad_(False),
    ):
        change()
        assert_same(step(model, batch(), call), step(model, batch(), unfused(model)))
    with torch.no_grad(), torch.autocast(DEVICE.type, torch.bfloat16):
        assert_same(call(batch()), unfused(model)(batch()))


def test_a_checkpoint_and_a_graph_break_inside():
    model = converted(stack())

    def call(x):
        x = checkpoint(model[0], x, use_reentrant=False)
        torch._dynamo.graph_break()
        return model[1](x)

    got = step(model, batch(), torch.compile(call, backend="aot_eager"))
    assert_same(got, step(model, batch(), unfused(model)))


def test_two_equal_calls_in_one_graph_keep_a_tape_each():
    plain = torch.nn.Sequential(torch.nn.RMSNorm(WIDTH), Mlp()).to(DEVICE)
    model, x = converted(plain), batch(shape=(4, 64, WIDTH))

    def twice(x):
        return model(x).sin() + model(x).square()

    assert_same(step(model, x, compiled(twice)), step(model, x, unfused(twice)))


def test_the_result_of_f8c_compile_compiles_too():
    module = f8c.compile(plain := Mlp().to(DEVICE))
    want = converted(plain)
    assert_same(step(module, batch(), compiled(module)), step(want, batch(), unfused(want)))


@pytest.mark.parametrize("backend", ["eager", only_in_full("aot_eager"), only_in_full("inductor")])
def test_bare_products_are_float8_and_routers_are_not(backend):
    model = Formula(lambda m, x: (x @ m.matrix, m.fc(x).topk(2).values)).to(DEVICE)
    model.matrix = torch.nn.Parameter(batch(shape=(WIDTH, WIDTH)))
    got, want = compiled(converted(model), backend)(batch()), converted(model)(batch())
    assert_same(got, want)
    assert not torch.equal(got[0], model(batch())[0]) and torch.equal(got[1], model(batch())[1])


@pytest.mark.full
@pytest.mark.parametrize("how", ["whole", "dynamic", "each layer"])
def test_inductor_fuses_a_decoder_layer_into_two_calls(how):
    model = tiny_model("Llama", use_cache=False)
    report, call = f8c.convert(model), model
    if how == "each layer":
        for layer in model.layers:
            layer.compile(fullgraph=True)
    else:
        call = compiled(model, "inductor", dynamic=how == "dynamic")
    call(torch.ones(2, 8, dtype=torch.long, device=DEVICE))[0].sum().backward()
    assert [[len(each) for each in own] for own in report.regions.values()] == [[3, 4]] * 2
    assert model.mlir.count("f8.rms_norm") == 4


@pytest.mark.full
def test_inductor_fuses_inside_a_checkpoint():
    model = converted(stack(), "delayed")

    def call(x):
        for block in model:
            x = checkpoint(block, x, use_reentrant=False)
        return x

    got = step(model, batch(), compiled(call, "inductor"))
    assert model.mlir.count("func.func") == 2
    assert_same(got, step(model, batch()))


def test_a_compiled_optimizer_ends_the_step():
    plain = stack(1)
    model, want = converted(plain, "delayed"), converted(plain, "delayed")
    optimizer = torch.optim.SGD(model.parameters(), lr=1e-3)
    optimizer.step = torch.compile(optimizer.step, backend="eager")
    assert_same(train(model, range(3), optimizer=optimizer), train(want, range(3)))


def region_of(module):
    """The region of a training call of an Mlp, its handles and its tensors."""
    module(x := batch().requires_grad_())
    region = f8c._runtime.state.state_in(module.up).usage.latest.encoded
    tensors = [each.detach() for each in (x, *module.parameters())]
    return region, [module.up._f8c_handle, module.down._f8c_handle], tensors


@pytest.mark.parametrize("recipe", ["delayed", "blockwise"])
def test_the_ops_keep_pytorchs_rules(recipe):
    region, handles, tensors = region_of(f8c.compile(Mlp().to(DEVICE), recipe))
    arguments = region, tensors, handles, True, 0
    checks = ("test_schema", "test_faketensor")
    outcome = torch.library.opcheck(torch.ops.f8c_ops.forward.default, arguments, test_utils=checks)
    assert set(outcome.values()) == {"SUCCESS"}


needs_fake_gpu = pytest.mark.skipif(
    not hasattr(V, "set_extern_kernel_nodes"), reason="PyTorch 2.8 cannot fake the GPU here"
)


@needs_fake_gpu
@pytest.mark.parametrize("handle_device", ["cuda", "cpu"])
def test_inductor_takes_both_ops_for_a_gpus(handle_device, monkeypatch):
    """It keeps the ops of any other device out of CUDA graphs. The tensors here are fake."""
    region, _, tensors = region_of(f8c.compile(Mlp().to(DEVICE), "delayed"))
    program = f8c._runtime.ops._program(region, tensors[0].device)
    monkeypatch.setattr(f8c._runtime.ops, "_program", lambda *_: program)

    def both(handle, *tensors):
        y, tape = torch.ops.f8c_ops.forward(region, tensors, [handle] * 2, True, 0)
        return torch.ops.f8c_ops.backward(region, tape, tensors, [y], [True] * 5, [handle] * 2)

    with FakeTensorMode(shape_env=ShapeEnv()) as mode:
        fakes = [torch.empty((), dtype=torch.int64, device=handle_device)]
        fakes += [torch.empty(each.shape, device="cuda") for each in tensors]
        lowering = GraphLowering(make_fx(both)(*fakes), shape_env=mode.shape_env)
        with V.set_fake_mode(mode), V.set_graph_handler(lowering), V.set_extern_kernel_nodes([]):
            lowering.run(*fakes)
    ops = [each for each in lowering.operations if isinstance(each, FallbackKernel)]
    assert [each.get_device().type for each in ops] == ["cuda", "cuda"]


@needs_fake_gpu
@pytest.mark.filterwarnings("ignore:Accessing the data pointer of FakeTensor")
def test_a_states_handle_follows_the_weights_to_a_gpu():
    """In recent PyTorch, any CPU input keeps an op out of CUDA graphs. The GPU is fake."""
    model = converted(Mlp(), "delayed").requires_grad_(False)
    state = f8c._runtime.state.state_of(model.up._f8c_handle)
    with FakeTensorMode(allow_non_fake_inputs=True):
        model._apply(lambda each: torch.empty(each.shape, device="cuda"))
    assert model.up._f8c_handle.device == model.up.weight.device == torch.device("cuda", 0)
    assert f8c._runtime.state.state_of(model.up._f8c_handle) is state


def test_an_alias_of_a_handle_is_found_without_reading_it():
    """A read would wait for the GPU, which a capture forbids."""
    handles = [converted(Mlp().to(DEVICE), "delayed").up._f8c_handle for _ in range(2)]
    for handle in handles:
        state = f8c._runtime.state.state_of(handle)
        assert f8c._runtime.state.state_of(handle.clone()) is state
        assert f8c._runtime.state.state_of(handle.detach().fill_(-1)) is state
