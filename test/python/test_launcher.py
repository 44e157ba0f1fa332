"""The extension's own path from PyTorch's tensors to a compiled function."""

import gc
import weakref

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from f8c import _native

pytestmark = pytest.mark.cpu

WIDTH, OUT = 8, 12
F32, CPU = torch.float32, torch.device("cpu")


def lend(count):
    return torch.empty(count, dtype=torch.uint8)


def text_of(recipe):
    """Returns `y = (x * gate) w^T`, `x + gate`, and a frozen copy of `y`."""
    builder = _native.Builder("f")
    x, gate = (builder.argument(n, _native.DType.float32, [-1, WIDTH], False) for n in "xg")
    weight = builder.parameter("fc.weight", _native.DType.float32, [OUT, WIDTH], False)
    y = builder.linear(builder.elementwise("arith.mulf", [x, gate]), weight, None, recipe, False)
    builder.result("y", y)
    builder.result("sum", builder.elementwise("arith.addf", [x, gate]))
    builder.result("frozen", y, frozen=True)
    return builder.text()


def compiled(recipe):
    return compiled_text(text_of(recipe))


def compiled_text(text):
    cpu, policy, casts = _native.Device.cpu(), _native.Checkpoint.none, _native.WeightCasts.keep
    module = _native.Module(cpu, text, False, False)
    return _native.Function(cpu, module, policy, casts, [], False)


def launcher_of(function, lend=lend):
    return _native.Launcher(
        function,
        CPU,
        arguments=[(WIDTH, F32, F32)] * 2,
        parameters=[((OUT, WIDTH), F32, F32)],
        results=[(OUT, F32, F32), (WIDTH, F32, F32), (OUT, F32, F32)],
        scopes=["fc."],
        tape=(function.fixed_bytes, function.bytes_per_token),
        lend=lend,
    )


@pytest.fixture(scope="module")
def wide():
    return compiled("none")


def whole_numbers(*shape):
    """Their products and sums are exact, in whatever order."""
    return torch.randint(-4, 5, shape).float()


def at_an_odd_address(*shape):
    values = whole_numbers(*shape)
    moved = torch.frombuffer(bytearray(4 * values.numel() + 1), dtype=F32, offset=1)
    moved.numpy()[:] = values.flatten().numpy()
    return moved.view(shape)


LAYOUTS = {
    "packed": lambda width: whole_numbers(2, 3, width),
    "one token": whole_numbers,
    "no tokens": lambda width: whole_numbers(2, 0, width),
    "rank 10": lambda width: whole_numbers(2, *[1] * 7, 3, width),
    "expanded": lambda width: whole_numbers(1).expand(2, 3, width),
    "expanded batch": lambda width: whole_numbers(3, width).expand(2, 3, width),
    "sliced": lambda width: whole_numbers(2, 1, 3, 3 * width)[..., 1 : 2 * width + 1 : 2],
    "sliced tokens": lambda width: whole_numbers(2, 5, width)[:, :3],
    "sliced, with a last size of 1": lambda width: whole_numbers(3, 2, width)[:, :1],
    "transposed": lambda width: whole_numbers(width, 3).t(),
    "permuted": lambda width: whole_numbers(3, 2, width).transpose(0, 1),
    "odd address": lambda width: at_an_odd_address(2, 3, width),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_any_layout_gives_what_pytorch_does(wide, layout):
    make = LAYOUTS[layout]
    weight = (
        at_an_odd_address(OUT, WIDTH) if layout == "odd address" else whole_numbers(WIDTH, OUT).t()
    )
    tensors = [each.requires_grad_() for each in (make(WIDTH), make(WIDTH), weight)]
    incoming = [make(OUT), make(WIDTH)]
    y, total = (tensors[0] * tensors[1]) @ weight.t(), tensors[0] + tensors[1]
    expected = [y, total, y, *torch.autograd.grad([y, total], tensors, incoming)]

    launcher = launcher_of(wide)
    *results, tape = launcher.forward(tensors, True, [], 0)
    assert tape.shape == (wide.fixed_bytes + y.numel() // OUT * wide.bytes_per_token,)
    got = results + launcher.backward(tensors, tape, [*incoming, None], [True] * 3, [], 0)
    torch.testing.assert_close(got, expected, rtol=0, atol=0)
    assert all(each.is_contiguous() and each._base is None for each in got)
    torch.testing.assert_close(launcher.forward(tensors, False, [], 0), results, rtol=0, atol=0)


def test_absent_and_unwanted_gradients_cost_no_op(wide):
    class Recorder(TorchDispatchMode):
        def __torch_dispatch__(self, func, types, args=(), kwargs=None):
            ops.append(func)
            return func(*args, **(kwargs or {}))

    scratch, ops = lend(1 << 16), []
    launcher = launcher_of(wide, lambda _: scratch)
    tensors = [whole_numbers(5, WIDTH), whole_numbers(5, WIDTH), whole_numbers(OUT, WIDTH)]
    seed = whole_numbers(5, WIDTH)
    with Recorder():
        tape = launcher.forward(tensors, True, [], 0)[-1]
        got = launcher.backward(tensors, tape, [None, seed, None], [False, True, False], [], 0)
    assert ops == [torch.ops.aten.empty.memory_format] * 5
    assert got[0] is None and torch.equal(got[1], seed) and got[2] is None


def test_a_mismatch_is_an_error(wide):
    launcher = launcher_of(wide)
    x, w, dy = whole_numbers(2, 3, WIDTH), whole_numbers(OUT, WIDTH), whole_numbers(2, 3, OUT)
    for tensors, message in [
        ([x, x], "expected 3 arguments and parameters, but got 2"),
        ([x, 1.0, w], "argument 1 to be a tensor, but got float"),
        ([x, None, w], "a tensor for argument 'g'|argument 'g' to point at"),
        ([x[0, 0, 0], x, w], "argument 0 to have a rank of 1 or more"),
        ([x, x.double(), w], "argument 1 to be torch.float32, but got torch.float64"),
        ([x, x.view(3, 2, WIDTH), w], r"argument 1 to have the shape \(2, 3, 8\), but got \(3, 2"),
        ([x, x, w.t()], r"parameter 0 to have the shape \(12, 8\)"),
        ([x, x, w.to("meta")], "parameter 0 to be on cpu, but got one on meta"),
    ]:
        with pytest.raises(_native.Error, match=message):
            launcher.forward(tensors, True, [], 0)
    with pytest.raises(_native.Error, match="scratch tensor of at least"):
        launcher_of(wide, lambda count: lend(count - 1)).forward([x, x, w], True, [], 0)

    tape = launcher.forward([x, x, w], True, [], 0)[-1]
    for saved, incoming, message in [
        (tape, [None] * 3, "at least one result"),
        (tape, [dy, dy, None], "the gradient of result 1 to have the shape"),
        (tape, [dy, None, dy], "result 'frozen' takes no gradient"),
        (tape[:8], [dy, None, None], "a tape of at least"),
        (tape[:1].expand(len(tape)), [dy, None, None], "the tape to be a packed vector"),
    ]:
        with pytest.raises(_native.Error, match=message):
            launcher.backward([x, x, w], saved, incoming, [True] * 3, [], 0)


def test_a_table_of_any_strides_repeats_along_the_tokens_and_must_divide_them():
    builder, f32 = _native.Builder("f"), _native.DType.float32
    x = builder.argument("x", f32, [-1, -1, WIDTH], False)
    table = builder.broadcast(builder.argument("table", f32, [1, -1, WIDTH], False), x)
    builder.result("y", builder.elementwise("arith.mulf", [x, table]))
    function, port = compiled_text(builder.text()), (WIDTH, F32, F32)
    tape = function.fixed_bytes, function.bytes_per_token
    launcher = _native.Launcher(function, CPU, [port] * 2, [], [port], [""], tape, lend, [1])

    tensors = [whole_numbers(12, 2 * WIDTH)[:, ::2], whole_numbers(WIDTH, 4).t()]
    y, tape = launcher.forward(tensors, True, [], 0)
    assert torch.equal(y, tensors[0] * tensors[1].repeat(3, 1))
    gradient = launcher.backward(tensors, tape, [y], [False, True], [], 0)[1]
    assert torch.equal(gradient, (y * tensors[0]).view(3, 4, WIDTH).sum(0))
    with pytest.raises(_native.Error, match="divides the 12 tokens, but argument 1 has 5"):
        launcher.forward([tensors[0], whole_numbers(5, WIDTH)], True, [], 0)


def test_a_state_holds_its_scope_and_can_be_copied():
    function = compiled("delayed")
    assert "fc.weight.input" in function.history_names
    launcher, state, copy = launcher_of(function), _native.State(), _native.State()
    tensors = [whole_numbers(5, WIDTH), whole_numbers(5, WIDTH), whole_numbers(OUT, WIDTH)]
    for states, message in [([], "needs a FunctionState"), ([state] * 2, "each of 1 scopes")]:
        with pytest.raises(_native.Error, match=message):
            launcher.forward(tensors, True, states, 0)
    launcher.forward(tensors, True, [state], 0)
    state.end_step(0, None)

    names = []
    copy.copy_from(state, names.append, 0)
    assert names == ["weight.grad_output", "weight.input", "weight.weight"]
    with pytest.raises(KeyError):
        copy.copy_from(state, {"weight.grad_output": "other"}.__getitem__, 0)
    assert copy.save(0) == _native.State().save(0) != state.save(0)
    copy.copy_from(state, str, 0)
    assert copy.save(0) == state.save(0)


def test_a_cycle_through_a_launcher_is_collected(wide):
    class Owner:
        def lend(self, count):
            return lend(count)

    owner = Owner()
    owner.launcher = launcher_of(wide, owner.lend)
    alive = weakref.ref(owner)
    del owner
    gc.collect()
    assert alive() is None


def test_explain_lists_the_steps_for_a_device():
    steps = _native.explain(text_of("none"), _native.Device.cpu().target, 7)
    gemms = [(step.phase, step.flops, step.ops) for step in steps if step.kind == "gemm"]
    phases = ["forward", "backward", "backward"]
    assert gemms == [(phase, 2 * 7 * WIDTH * OUT, ["f8.linear"]) for phase in phases]
