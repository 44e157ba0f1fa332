"""Results and gradients beside torchao's, for each recipe that both have."""

import copy
import dataclasses
from types import SimpleNamespace

import pytest
import torch
from support import (
    DEVICE,
    HIDDEN,
    WIDTH,
    assert_near,
    assert_same,
    batch,
    converted,
    only_in_full,
    step,
    train,
)
from support import relative_error as error
from torch import nn
from torchao.float8 import CastConfig, Float8LinearConfig, convert_to_float8_training
from torchao.float8.config import ScalingType
from transformers.models.llama.modeling_llama import LlamaConfig, LlamaMLP
from transformers.pytorch_utils import Conv1D

import f8c

PRESETS = ("tensorwise", "rowwise", "rowwise_with_gw_hp")


def wide():
    return CastConfig(scaling_type=ScalingType.DISABLED)


CONFIGS = {name: Float8LinearConfig.from_recipe_name(name) for name in PRESETS} | {
    "tensorwise_pow2": Float8LinearConfig(round_scales_to_power_of_2=True),
    "all_e4m3": Float8LinearConfig(
        cast_config_grad_output=CastConfig(target_dtype=torch.float8_e4m3fn)
    ),
    "wide_grad_weight": Float8LinearConfig(
        cast_config_input_for_grad_weight=wide(), cast_config_grad_output_for_grad_weight=wide()
    ),
}
# The casts are the same bits, so a CPU differs only in the order of its sums. Tensor cores keep
# fewer digits. Float8 itself is 30,000 times further off than the first.
SUM_ERROR = 1e-6 if DEVICE.type == "cpu" else 2e-3


def with_torchao(model, name):
    """Its GEMMs are emulated in f32: on a GPU its own would round row-scaled results to bf16."""
    config = dataclasses.replace(CONFIGS[name], emulate=True)
    return convert_to_float8_training(copy.deepcopy(model), config=config)


def narrowing(model):
    """torchao heeds only a GPU's autocast, under which its layers do this."""
    for module in model.modules():
        if isinstance(module, nn.Linear):
            module.register_forward_pre_hook(lambda _, inputs: inputs[0].bfloat16())
    return model


def uneven(seed, shape, dtype=torch.float32):
    """Rows and columns differ in size, so that a scale along the wrong axis shows."""
    rows, columns = batch(seed + 1, (*shape[:-1], 1)), batch(seed + 2, shape[-1:])
    return (batch(seed, shape) * rows.exp() * columns.exp()).to(dtype)


def llama_mlp():
    config = LlamaConfig(hidden_size=WIDTH, intermediate_size=HIDDEN, num_attention_heads=2)
    return LlamaMLP(config).to(DEVICE)


@pytest.mark.parametrize("seed", [0, only_in_full(1), only_in_full(2)])
@pytest.mark.parametrize("name", CONFIGS)
def test_a_linear_layer_has_torchaos_results_and_gradients(name, seed):
    linear = nn.Linear(WIDTH, HIDDEN, device=DEVICE)
    linear.weight.data = uneven(10 + seed, (HIDDEN, WIDTH))
    x = uneven(seed, (2, 16 + 8 * seed, WIDTH))
    want = step(with_torchao(linear, name), x)
    assert_near(step(converted(linear, CONFIGS[name]), x), want, SUM_ERROR)
    assert error(step(linear, x)["x"], want["x"]) > 0.02


@pytest.mark.parametrize("name", [*PRESETS, "tensorwise_pow2"])
def test_a_config_is_the_preset_of_its_name(name):
    linear, x = nn.Linear(WIDTH, HIDDEN, device=DEVICE), uneven(0, (32, WIDTH))
    assert_same(step(converted(linear, CONFIGS[name]), x), step(converted(linear, name), x))


@pytest.mark.parametrize("name", PRESETS)
def test_conv1d_is_a_linear_layer_with_its_weight_transposed(name):
    linear, conv = nn.Linear(WIDTH, HIDDEN, device=DEVICE), Conv1D(HIDDEN, WIDTH).to(DEVICE)
    linear.weight.data = uneven(5, (HIDDEN, WIDTH))
    conv.load_state_dict({"weight": linear.weight.t(), "bias": linear.bias})
    x = uneven(0, (2, 16, WIDTH))
    got = step(converted(conv, name), x)
    assert got["weight"].is_contiguous()
    assert_near(got | {"weight": got["weight"].t()}, step(with_torchao(linear, name), x), SUM_ERROR)


@pytest.mark.parametrize("mode", ["bf16", "autocast"])
@pytest.mark.parametrize("name", PRESETS)
def test_a_llama_mlp_is_one_function_and_follows_torchao(name, mode):
    dtype = torch.bfloat16 if mode == "bf16" else torch.float32
    mlp, x = llama_mlp().to(dtype), batch(0, (2, 32, WIDTH), dtype)
    ours = copy.deepcopy(mlp)
    assert len(f8c.convert(ours, name).taken) == 3

    def outcome(model):
        return step(model, x, torch.autocast(DEVICE.type, torch.bfloat16, mode != "bf16")(model))

    got, want, wide = outcome(ours), outcome(narrowing(with_torchao(mlp, name))), outcome(mlp)
    assert (ours.mlir.count("func.func"), ours.mlir.count("f8.linear")) == (1, 3)
    assert ours.mlir.count("arith.truncf") == (mode == "autocast")
    # A last bit of bf16 can tip a later cast, so this is a share of float8's own error.
    for key in want:
        assert got[key].dtype == want[key].dtype
        assert error(got[key], want[key]) < 0.25 * error(wide[key], want[key]), key


def test_a_filter_is_asked_what_torchaos_is():
    model, asked = nn.Sequential(llama_mlp(), nn.Linear(WIDTH, 16)), ([], [])
    for convert, calls in zip((convert_to_float8_training, f8c.convert), asked, strict=True):
        keyword = "filter" if convert is f8c.convert else "module_filter_fn"
        convert(model, **{keyword: lambda m, name, calls=calls: calls.append((m, name))})
    assert asked[0] == asked[1]
    assert len(asked[0]) == 4


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("name", ["tensorwise", "rowwise", "rowwise_with_gw_hp"])
def test_only_a_key_that_the_user_wrote_warns_of_having_no_effect(name):
    f8c.convert(llama_mlp(), Float8LinearConfig.from_recipe_name(name))
    with pytest.warns(UserWarning, match="'history' has no effect on input") as caught:
        f8c.convert(llama_mlp(), name + ", input = <history = 4>")
    assert [warning.filename for warning in caught] == [__file__]


def test_an_older_torchaos_delayed_scaling_checks_its_history():
    """Recent releases have dropped delayed scaling, so the config is put together by hand."""
    config = SimpleNamespace(**vars(Float8LinearConfig()))
    config.delayed_scaling_config = SimpleNamespace(history_len=3)
    for name, cast in vars(config).items():
        if name.startswith("cast_config"):
            delayed = {"scaling_type": SimpleNamespace(name="DELAYED")}
            setattr(config, name, SimpleNamespace(**vars(cast) | delayed))
    linear = nn.Linear(WIDTH, HIDDEN, device=DEVICE)
    recipe = "delayed, input = <history = 3>, weight = <history = 3>, grad_output = <history = 3>"
    got, want = converted(linear, config), converted(linear, recipe)
    assert_same(train(got, range(3)), train(want, range(3)))
    assert f8c.scaling_state(got) == f8c.scaling_state(want)
