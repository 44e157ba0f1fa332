"""Hugging Face's models, as users convert them."""

import copy
import dataclasses
import math

import pytest
import torch
import transformers
from support import (
    DEVICE,
    WIDTH,
    assert_near,
    assert_same,
    converted,
    only_in_full,
    relative_error,
    tiny_model,
)
from torch.utils._python_dispatch import TorchDispatchMode
from torchao.float8 import Float8LinearConfig, convert_to_float8_training

import f8c

TOKENS = (2, 8)
DECODERS = ["Llama", only_in_full("Qwen3"), "Gemma2", only_in_full("Phi3")]
OTHERS = ["GPT2", *map(only_in_full, ("Olmo2", "GPTNeoX", "Bert", "ViT", "T5"))]
WITH_NN_LINEAR = "Qwen3", "Gemma2", "Phi3", "GPTNeoX", "Olmo2", "Bert", "ViT", "T5"
"""torchao does not convert GPT-2's Conv1D."""


def inputs_for(model, seed=0):
    generator = torch.Generator().manual_seed(seed)
    if "ViT" in type(model).__name__:
        return {"pixel_values": torch.randn(2, 3, 8, 8, generator=generator).to(DEVICE)}
    tokens = torch.randint(1, 64, TOKENS, generator=generator).to(DEVICE)
    is_pair = model.config.is_encoder_decoder
    return {"input_ids": tokens} | ({"decoder_input_ids": tokens} if is_pair else {})


def gradients(model, kind=torch.nn.Module, seed=0):
    """Of the parameters of the modules of one kind."""
    model.zero_grad()
    torch.manual_seed(1)
    y = model(**inputs_for(model, seed))[0]
    y.backward(torch.linspace(-9, 9, y.numel(), device=DEVICE).sin().view_as(y).to(y.dtype))
    owners = [each for each in model.modules() if isinstance(each, kind)]
    parameters = [each for owner in owners for each in owner.parameters(recurse=False)]
    found = [each.grad.flatten() for each in parameters if each.grad is not None]
    return {"y": y.detach(), "gradients": torch.cat(found)}


class Ops(TorchDispatchMode):
    """Lists the calls of f8c, and the ops of PyTorch that compute a tensor of the model's width."""

    def __init__(self):
        super().__init__()
        self.names = []

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        result, name = func(*args, **(kwargs or {})), func.overloadpacket.__name__
        is_wide = isinstance(result, torch.Tensor) and result.dim() > 1
        is_wide = is_wide and result.shape[-1] == WIDTH and not func.is_view
        # Attention copies its heads together, and dropout draws a mask.
        is_work = name not in ("clone", "_unsafe_view", "new_empty", "bernoulli_")
        is_work &= name != "_to_copy" or args[0].dtype != torch.bool
        if func.namespace != "aten" or (is_wide and is_work):
            self.names.append(name)
        return result


def ops_of_a_layer(model):
    """Those of forward and then backward, with the arguments that the model gives the layer."""
    lists = [each for each in model.modules() if isinstance(each, torch.nn.ModuleList)]
    layer, calls = lists[0][-1], []
    with layer.register_forward_pre_hook(lambda _, *call: calls.append(call), with_kwargs=True):
        model(**inputs_for(model), use_cache=False)
    args, kwargs = torch.utils._pytree.tree_map_only(
        torch.Tensor, lambda t: t.detach().requires_grad_(t.requires_grad), calls[0]
    )
    incoming = torch.ones_like(args[0])
    with Ops() as ops:
        y = layer(*args, **kwargs)
        (y[0] if isinstance(y, tuple) else y).backward(incoming)
    return ops.names


@pytest.mark.parametrize("family", DECODERS + OTHERS)
def test_a_model_means_the_same_and_pytorch_only_sums_gradients_on_its_residual_stream(family):
    plain = tiny_model(family)
    model = converted(plain, "none")
    assert list(model.state_dict()) == list(plain.state_dict())
    assert_near(gradients(model), gradients(plain), 1e-5)
    model.zero_grad()
    assert ops_of_a_layer(model) == ["forward", "forward", "backward", "backward", "add"]


@pytest.mark.parametrize("recipe", ["tensorwise", only_in_full("rowwise")])
@pytest.mark.parametrize("family", ["Llama", *map(only_in_full, WITH_NN_LINEAR)])
def test_gradients_are_within_half_a_decibel_of_torchaos(family, recipe):
    plain = tiny_model(family).eval()
    config = dataclasses.replace(Float8LinearConfig.from_recipe_name(recipe), emulate=True)
    peer = convert_to_float8_training(copy.deepcopy(plain), config=config)

    # One flipped rounding changes all later ones, so a single batch is too small a sample.
    def of_batches(model):
        return torch.cat([gradients(model, torch.nn.Linear, i)["gradients"] for i in range(8)])

    want = of_batches(plain)
    ours, theirs = (relative_error(of_batches(e), want) for e in (converted(plain, recipe), peer))
    assert theirs > 0.01 and abs(20 * math.log10(ours / theirs)) < 0.5


def test_layers_with_a_cache_share_their_kernels_at_any_token_count():
    """Each layer has a trace of its own, which is more than Dynamo's limit on recompiling."""
    model, functions = tiny_model("Llama", num_hidden_layers=3), f8c._runtime.program._function
    report = f8c.convert(model)
    with torch._dynamo.config.patch(recompile_limit=1):
        model(**inputs_for(model))
        count = functions.cache_info().currsize
        model(torch.ones(3, 5, dtype=torch.long, device=DEVICE))
    assert functions.cache_info().currsize == count and not report.unfused
    assert [len(each) for each in report.regions.values()] == [2, 2, 2]
    assert len({each.mlir for each in model.layers}) == 1


@pytest.mark.parametrize("family", ["Llama", only_in_full("GPT2")])
def test_generation_gives_the_same_tokens(family):
    plain = tiny_model(family, transformers.AutoModelForCausalLM).eval()
    model, options = converted(plain, "none"), {"max_new_tokens": 4, "do_sample": False}
    assert_same(*(each.generate(**inputs_for(plain), **options) for each in (model, plain)))


@pytest.mark.parametrize("is_reentrant", [False, only_in_full(True)])
def test_gradient_checkpointing_changes_no_bit(is_reentrant):
    model = converted(tiny_model("Llama", use_cache=False))
    want = gradients(model)
    model.gradient_checkpointing_enable({"use_reentrant": is_reentrant})
    assert_same(gradients(model), want)


@pytest.mark.full
def test_hidden_states_and_attentions_are_still_recorded():
    plain = tiny_model("Llama", attn_implementation="eager")
    model, options = converted(plain, "none"), {"output_hidden_states": True}
    for each in ({}, options, options | {"output_attentions": True}, {}):
        got, want = (dict(m(**inputs_for(m), use_cache=False, **each)) for m in (model, plain))
        torch.testing.assert_close(got, want)


@pytest.mark.parametrize("order", ["convert first", only_in_full("adapters first")])
def test_lora_trains_and_merges(order):
    peft = pytest.importorskip("peft")  # A machine that runs the GPU pack need not have it.

    def adapted(model):
        torch.manual_seed(2)
        targets = ["q_proj", "down_proj"]
        config = peft.LoraConfig(r=4, target_modules=targets, init_lora_weights=False)
        return peft.get_peft_model(model, config)

    plain = tiny_model("Llama", use_cache=False)
    model, plain = copy.deepcopy(plain), adapted(plain)
    if order == "convert first":
        report, model = f8c.convert(model, "none"), adapted(model)
    else:
        report = f8c.convert((model := adapted(model)).base_model.model, "none")
    assert_near(gradients(model), gradients(plain), 1e-5)
    assert "layers.0.mlp.down_proj.base_layer" in report.taken and not report.unfused
    assert "fewer than 16" in report.left["layers.0.mlp.down_proj.lora_A.default"]
    with model.disable_adapter(), plain.disable_adapter():
        assert_near(*({"y": m(**inputs_for(m))[0]} for m in (model, plain)), 1e-5)
    model, plain = model.merge_and_unload(), plain.merge_and_unload()
    assert_near(*({"y": m(**inputs_for(m))[0]} for m in (model, plain)), 1e-5)
    assert len(report.taken) == 14 and not report.left
