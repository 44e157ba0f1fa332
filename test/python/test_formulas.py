"""A region means what its ops do in PyTorch. `compile` refuses the rest, with the reason."""

import copy
import subprocess

import pytest
import torch
import torch.nn.functional as F
from support import DEVICE, WIDTH, Formula, Mlp, assert_near, assert_same, batch, converted, step
from torch import nn
from transformers.activations import ACT2FN
from transformers.models.llama.modeling_llama import LlamaRMSNorm

import f8c

HALF = WIDTH // 2


def gated(m, x):
    gate, up = m.fc(x).chunk(2, dim=-1)
    return F.silu(gate) * up


def in_place(m, x):
    y = m.fc(x)
    y[..., :].mul_(2)
    y += x
    return y.relu_()


def flattened(m, x):
    batches, tokens, width = x.shape
    return m.fc(x.view(batches * tokens, width)).reshape(batches, tokens, -1).contiguous()


def unrecorded(m, x):
    with torch.no_grad():
        y = x * 2
    return m.fc(x) * y


def narrowed(m, x):
    with torch.autocast(DEVICE.type, torch.bfloat16):
        y = m.fc(x)
    return y + x


def summed(*terms):
    return sum(term * (index + 1) for index, term in enumerate(terms))


TAKEN = {
    "chunk": gated,
    "split": lambda m, x: torch.mul(*m.fc(x).split([HALF - 3, 6, HALF - 3], -1)[::2]),
    "slices": lambda m, x: m.fc(x[:, :])[..., 3:9] - x[..., -6:] * x[..., :6],
    "in_place": in_place,
    "flattened": flattened,
    "matmul": lambda m, x: x @ m.fc.weight + x @ m.fc.weight.T + x @ m.fc.weight.transpose(1, 0),
    "rounded_weight": lambda m, x: F.linear(x, m.fc.weight.half().float()),
    "weight_formula": lambda m, x: F.linear(x, m.fc.weight * m.gain),
    "broadcasts": lambda m, x: m.gain.view(1, 1, -1) * m.fc(x) / (2 + x[..., :1].sigmoid()),
    "numbers": lambda m, x: summed(1 - x, torch.add(x, m.fc(x), alpha=0.3), 0.1 / m.gain * -x),
    "powers": lambda m, x: summed(x.square(), x**3, (x.abs() + 1) ** -0.5, 2**x),
    "functions": lambda m, x: summed(x.tanh(), x.erf(), x.exp().log1p().sqrt(), x.sin(), x.cos()),
    "choices": lambda m, x: summed(
        torch.where(x > 0.3, x, 0.0), x * (x <= m.gain), x.maximum(m.gain), F.leaky_relu(x, 0.2)
    ),
    "bounds": lambda m, x: summed(
        x.clamp(-1, 0.5), x.clamp(max=1), x.clamp_max(0.5), x.clamp_min(0), F.relu6(x * 6)
    ),
    "norms": lambda m, x: summed(
        F.rms_norm(x, [WIDTH], m.gain),
        F.layer_norm(x, [WIDTH], m.gain, m.fc.bias),
        F.layer_norm(x, [WIDTH], eps=0.5),
        x / torch.sqrt((x * x).mean(-1, keepdim=True) + 0.25),
    ),
    "types": lambda m, x: m.fc(x).bfloat16().float() + x.half(),
    "dropouts": lambda m, x: F.dropout(m.fc(F.dropout(x, 0.3)), 0.5) + F.dropout(x, 0.9, False),
    "smooth": lambda m, x: summed(
        F.softplus(x * 30), F.softplus(x, 2, 1), F.elu(x * 90, 0.5), F.celu(x, 2), F.mish(x * 30)
    ),
    "hard": lambda m, x: summed(F.hardswish(x * 6), F.hardsigmoid(x * 6), F.selu(x)),
    "masks": lambda m, x: summed(
        m.fc(x).masked_fill((x > 0) & ~(x > 1), 2.0), x * ((x < -1) | (x > m.gain) ^ (x == 0))
    ),
    "blends": lambda m, x: summed(
        torch.addcmul(x, m.fc(x), m.gain, value=0.5), x.lerp(x * x, 0.7), x.lerp(-x, m.gain)
    ),
    "detaches": lambda m, x: m.fc(x) * summed(x.detach(), torch.detach(x * 2), x.data, x),
    "copies": lambda m, x: m.fc(x) * summed(x.new_tensor(x), torch.tensor(x), x),
    "squeeze": lambda m, x: m.fc(x).unsqueeze(1).squeeze(1).flatten(0, 1),
    "token_count": lambda m, x: m.fc(x) / x.shape[1] if x.shape[1] < 4096 else x,
    "autocast": narrowed,
}


BOUNDS = {"types": 1e-3, "autocast": 2**-7}


@pytest.mark.filterwarnings("ignore:To copy construct")
@pytest.mark.parametrize("name", TAKEN)
def test_a_formula_has_pytorchs_results_and_gradients(name):
    module = Formula(TAKEN[name]).to(DEVICE)
    # Halves put some values on the kinks.
    x = torch.cat([batch(0), (batch(1) * 2).round() / 2])
    assert_near(step(f8c.compile(module, "none"), x), step(module, x), BOUNDS.get(name, 2e-6))


def test_a_gradient_reaches_an_op_of_pytorchs_that_has_several_results():
    def formula(m, x):
        return m.fc(x.sort(-1)[0]) * x.max(-1, keepdim=True)[0] + m.fc(x.chunk(2, 0)[0]).sum()

    module = Formula(formula).to(DEVICE)
    f8c.convert(model := copy.deepcopy(module), "none")
    assert_near(step(model, batch()), step(module, batch()), 2e-6)


@pytest.mark.parametrize("name", ["gelu_new", "gelu_fast", "gelu_pytorch_tanh", "gelu_python"])
def test_gelu_is_found_however_it_is_spelled(name):
    module = nn.Sequential(nn.Linear(WIDTH, WIDTH), ACT2FN[name]).to(DEVICE)
    compiled = f8c.compile(module, "none")
    assert_near(step(compiled, batch()), step(module, batch()), 2e-6)
    assert ('approximate = "tanh"' in compiled.mlir) == (name != "gelu_python")


def test_a_formula_that_is_nearly_gelu_stays_as_it_is():
    def nearly(m, x):
        return 0.5 * x * (1 + torch.tanh(0.7978845608 * (m.fc(x) + 0.044715 * x.pow(3))))

    compiled = f8c.compile(Formula(nearly).to(DEVICE))
    assert "f8.gelu" not in compiled.mlir


def test_a_number_is_not_rounded_to_bf16_before_it_multiplies():
    module, x = Formula(lambda m, x: x * 1.0038).to(DEVICE), batch(dtype=torch.bfloat16)
    assert_same(step(f8c.compile(module), x), step(module, x))
    assert not torch.equal(module(x), x * torch.tensor(1.0038).bfloat16())


def test_llamas_norm_joins_its_mlp():
    module = nn.Sequential(LlamaRMSNorm(WIDTH), Mlp()).to(DEVICE, torch.bfloat16)
    compiled, x = f8c.compile(module, "none"), batch(dtype=torch.bfloat16)
    assert_near(step(compiled, x), step(module, x), 2**-7)
    assert compiled.mlir.count("f8.rms_norm") == 1


@pytest.mark.parametrize("shape", [(2, 8), (2, 1), (1, 8), (1, 1), (1,), ()])
def test_a_branch_on_a_size_of_one_a_rank_or_the_grad_mode_is_followed(shape):
    def formula(m, x):
        kind = x.dim() + sum(4 << axis for axis, size in enumerate(x.shape) if size == 1)
        return m.gain * m.fc(x) * (kind if torch.is_grad_enabled() else -kind)

    module, x = Formula(formula).to(DEVICE), batch(shape=(*shape, WIDTH))
    compiled = f8c.compile(module, "none")
    compiled(batch())
    assert_near(step(compiled, x), step(module, x), 1e-6)
    with torch.no_grad():
        assert_near({"y": compiled(x)}, {"y": module(x)}, 1e-6)


def test_several_arguments_and_results():
    def formula(m, x, frozen, *, residual, twice):
        return m.fc(x) * (2 if twice else 1) + residual, frozen.exp()

    module = Formula(formula).to(DEVICE)
    compiled, outcomes = f8c.compile(module, "none"), []
    for each in (compiled, module):
        for twice in (False, True):
            x, residual = batch(0).requires_grad_(), batch(1).requires_grad_()
            y, other = each(x, batch(2), residual=residual, twice=twice)
            assert not other.requires_grad
            y.square().sum().backward()
            outcomes.append({"y": y.detach(), "other": other, "x": x.grad, "r": residual.grad})
    assert_near(outcomes[0], outcomes[2], 1e-6)
    assert_near(outcomes[1], outcomes[3], 1e-6)


class Reversed(torch.autograd.Function):
    forward = staticmethod(lambda ctx, x: x)
    backward = staticmethod(lambda ctx, gradient: -gradient)


def averaging(m, x):
    m.total.add_(1)
    return m.fc(x) * m.total


def hooking(m, x):
    y = m.fc(x)
    y.register_hook(lambda gradient: gradient * 2)
    return y


def aliased(m, x):
    y = m.fc(x)
    y[..., :HALF].mul_(2)
    return y


REFUSED = [
    (lambda m, x: m.fc(x).softmax(-1), "no op for aten._softmax"),
    (lambda m, x: x * torch.rsqrt(x.pow(2).mean(1, keepdim=True) + 1), "no op for aten.mean"),
    (lambda m, x: m.fc(x).view(x.shape[0], -1).view_as(x), "reshapes or transposes across tokens"),
    (lambda m, x: m.fc(x).transpose(0, 1).transpose(0, 1), "transposes across tokens"),
    (lambda m, x: m.fc(x).unsqueeze(1) + x.unsqueeze(2), "some of its leading dimensions"),
    (lambda m, x: m.fc(x) if x.sum() > 0 else x, "Dynamo cannot trace it .* in `.*x.sum"),
    (lambda m, x: F.linear(x, m.fc.weight @ m.fc.weight), "no op for aten.mm"),
    (lambda m, x: torch.div(m.fc(x), 3, rounding_mode="floor"), "no op for aten.div"),
    (lambda m, x: m.fc(x).double().float(), "computes in torch.float64"),
    (lambda m, x: m.fc(x) + torch.rand_like(x), "no op for aten.rand_like"),
    (lambda m, x: m.fc(x)[..., 5:5] * 2, "empty slice"),
    (lambda m, x: m.fc(Reversed.apply(x)), "autograd.Function"),
    (lambda m, x: m.fc(x.mul_(2)), "in-place|changes an argument"),
    (lambda m, x: F.linear(x, (m.fc.weight * 20).to(torch.int8).float()), "computes in torch.int8"),
    (lambda m, x: F.linear(x, m.fc.weight.to(torch.float8_e5m2).float()), "float8_e5m2"),
    (unrecorded, "no_grad"),
    (averaging, "changes an argument, a buffer"),
    (aliased, "has another view"),
    (hooking, "hook"),
]


@pytest.mark.parametrize(("formula", "reason"), REFUSED, ids=range(len(REFUSED)))
def test_compile_refuses_what_one_function_cannot_do_and_convert_runs_it(formula, reason):
    module = Formula(formula).to(DEVICE)
    module.register_buffer("total", torch.zeros((), device=DEVICE))
    with pytest.raises(f8c.UnsupportedError, match=f"cannot compile Formula: .*({reason})"):
        f8c.compile(module)(batch().requires_grad_() + 0)
    assert module.total.item() == 0
    models = converted(module, "none"), module
    got, want = (step(each, batch(), lambda x, each=each: each(x + 0)) for each in models)
    torch.testing.assert_close(got, want, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize(
    ("arguments", "reason"),
    [
        (lambda: (batch(), batch(shape=(2, 1, WIDTH))), "some of its leading dimensions"),
        (lambda: (batch().to_sparse(), 1), "[Ss]parse"),
        (lambda: (batch(shape=(2, 5)), 1), "same reduction dim|cannot be multiplied"),
        (lambda: (batch().to("meta"), 1), "device|meta"),
        (lambda: (batch().double(), 1), "float64|Double"),
    ],
)
def test_a_call_that_does_not_fit_is_refused(arguments, reason):
    compiled = f8c.compile(Formula(lambda m, x, y: m.fc(x) * y).to(DEVICE))
    with pytest.raises(f8c.UnsupportedError, match=reason):
        compiled(*arguments())


def test_the_text_needs_a_call_only_if_the_input_cannot_be_guessed():
    calls = []
    compiled = f8c.compile(Formula(lambda m, x: calls.append(x) or m.fc(x).relu()).to(DEVICE))
    assert "f8.relu" in compiled.mlir and not calls
    with pytest.raises(f8c.UnsupportedError, match="call Formula before you read its .mlir"):
        _ = f8c.compile(Formula(lambda m, x, y: m.fc(x) * y).to(DEVICE)).mlir


@pytest.mark.cpu
def test_the_text_runs_outside_python_with_a_state_dict(tmp_path):
    from safetensors.torch import load_file, save_file

    module = nn.Sequential()
    module.add_module('a "quoted\\ naïve\n', Mlp())
    compiled, x = f8c.compile(module, "rowwise"), batch(shape=(16, WIDTH)).cpu()
    (tmp_path / "model.mlir").write_text(compiled.mlir, encoding="utf-8")
    y = compiled(x)
    y.backward(x)
    save_file(compiled.state_dict() | {"input": x, "y.grad": x.clone()}, tmp_path / "in")
    command = "f8c run model.mlir --device cpu --inputs in --output out"
    subprocess.run(command.split(), cwd=tmp_path, check=True)
    out = load_file(tmp_path / "out")
    assert_same(out["y"], y)
    for name, parameter in module.named_parameters():
        assert_same(out[f"{name}.grad"], parameter.grad)


@pytest.mark.parametrize(
    ("norm", "activation"),
    [(nn.RMSNorm, "gelu_new"), (nn.LayerNorm, "gelu"), (LlamaRMSNorm, "silu")],
)
def test_a_gpus_autocast_is_fused_with_no_gpu(norm, activation, monkeypatch):
    """It runs norms and powers in f32, which that of a CPU does not. The GPU's tensors are fake."""
    module = nn.Sequential(norm(WIDTH), nn.Linear(WIDTH, 8), ACT2FN[activation], nn.Linear(8, 8))
    module.requires_grad_(False)  # Autograd would ask for the driver.
    fusion, regions = f8c._fusion, []

    def record(region, device):
        regions.append(region)
        raise f8c.UnsupportedError(f"there is no {device}")

    monkeypatch.setattr(fusion.fuse, "load", record)
    monkeypatch.setattr(fusion.expand, "fresh_fake", lambda t: torch.empty_like(t, device="cuda"))
    autocast = f8c._torch_state.ModeState(True, ((False, torch.half), (True, torch.bfloat16)), 0)
    with autocast.entered(), pytest.raises(f8c.UnsupportedError, match="there is no cuda"):
        f8c.compile(module)(batch().cpu())
    assert regions[0].results[0].dtype == torch.bfloat16
    assert "_norm" in regions[0].text and "math." not in regions[0].text
