"""Hugging Face's mixtures of experts, as users convert them."""

import copy
import gzip
import statistics
from pathlib import Path

import pytest
import torch
from expert_models import FAMILIES, tiny_moe
from support import DEVICE, assert_near, converted, only_in_full, relative_error
from torch.utils.flop_counter import FlopCounterMode

import f8c

TEXT = Path("/usr/share/dictd/devil.dict.dz")
TOKENS = torch.arange(32).mul(37).remainder(64).view(2, 16).to(DEVICE)


def is_not_head(_, name):
    return name != "lm_head"


def gradients(model):
    model.zero_grad()
    (loss := model(TOKENS, labels=TOKENS).loss).backward()
    own = {name: each.grad for name, each in model.named_parameters()}
    return own | {"loss": loss.detach()}


def fix_routing(model, inputs):
    """Feeds each router the input that `inputs` has recorded for its layer, or else records it.

    Otherwise rounding could flip a near tie between experts, and so move a token's gradient to
    another row of the router's weight.
    """
    for index, layer in enumerate(model.model.layers):

        def fixed(_, given, index=index):
            x = given[0]
            return inputs.setdefault(index, x.detach()) + (x - x.detach())

        router = layer.mlp.router if hasattr(layer.mlp, "router") else layer.mlp.gate
        router.register_forward_pre_hook(fixed)


@pytest.mark.parametrize("family", [only_in_full(e) if e != "GptOss" else e for e in FAMILIES])
def test_a_model_means_the_same_and_its_blocks_are_captured(family):
    plain = tiny_moe(family, num_hidden_layers=1)
    report = f8c.convert(model := copy.deepcopy(plain), "none")
    assert list(model.state_dict()) == list(plain.state_dict())
    assert_near(gradients(model), gradients(plain), 1e-4)
    assert not report.unfused
    calls = sum("model.layers.0.mlp.experts" in each for each in report.regions["model.layers.0"])
    assert calls == 1


@pytest.mark.parametrize("family", [only_in_full(e) if e != "DeepseekV3" else e for e in FAMILIES])
@pytest.mark.parametrize("wanted", [only_in_full(is_not_head), None])
def test_all_linear_flops_but_the_routers_are_float8_with_gradients_at_its_noise(family, wanted):
    plain, inputs = tiny_moe(family, num_hidden_layers=1), {}
    report = f8c.convert(model := copy.deepcopy(plain), filter=wanted)
    fix_routing(plain, inputs)
    fix_routing(model, inputs)
    want, got = gradients(plain), gradients(model)
    # The layer's seven or more products each add 3 % or 6 % to a gradient that passes them.
    matrices = [name for name, each in want.items() if each.dim() > 1]
    assert_near(*({name: each[name] for name in matrices} for each in (got, want)), 0.2)
    assert relative_error(*(e["model.layers.0.mlp.experts.down_proj"] for e in (got, want))) > 0.02

    router = "model.layers.0.mlp." + ("router" if family == "GptOss" else "gate")
    assert {each.removesuffix(".weight") for each in report.left} - {"lm_head"} == {router}
    weights = [model.get_submodule(router).weight, *([model.lm_head.weight] if wanted else [])]
    with FlopCounterMode(display=False) as counter:
        gradients(model)
    flops = {str(op): count for op, count in counter.get_flop_counts()["Global"].items()}
    # Attention's own products are batched.
    wide = sum(
        count
        for op, count in flops.items()
        if op.startswith("aten") and "bmm" not in op and "attention" not in op
    )
    assert wide == 6 * TOKENS.numel() * sum(each.numel() for each in weights)
    explained = [
        step for each in f8c.explain(model, tokens=TOKENS.numel()).regions for step in each.steps
    ]
    assert flops["f8c_ops.forward"] + flops["f8c_ops.backward"] == sum(
        e.flops for e in explained if e.kind == "gemm"
    )


@pytest.mark.full
def test_generation_gives_the_same_tokens():
    plain, options = (
        tiny_moe("Mixtral", use_cache=True).eval(),
        {"max_new_tokens": 4, "do_sample": False},
    )
    got, want = (each.generate(TOKENS[:1], **options) for each in (converted(plain, "none"), plain))
    assert got.equal(want)


@pytest.mark.full
def test_lora_on_the_experts_weights_trains():
    peft = pytest.importorskip("peft")  # A machine that runs the GPU pack need not have it.
    config = peft.LoraConfig(
        r=4, target_modules=[], target_parameters=["experts.down_proj"], init_lora_weights=False
    )
    plain = peft.get_peft_model(tiny_moe("Qwen3Moe", num_hidden_layers=1), config)
    report = f8c.convert(model := copy.deepcopy(plain), "none")
    for _ in range(2):
        assert_near(gradients(model), gradients(plain), 1e-4)
    assert any(name.endswith("experts.base_layer") for name in report.taken)


def losses_on_text(model, steps=200):
    """With f32 weights under bf16 autocast, on bytes."""
    with gzip.open(TEXT) as file:
        text = torch.tensor([*b" ".join(file.read().split())]).clamp(max=127)
    rows = text[: len(text) // 64 * 64].view(-1, 64)
    rows = rows[torch.randperm(len(rows), generator=torch.Generator().manual_seed(0))].to(DEVICE)
    optimizer, losses = torch.optim.AdamW(model.parameters(), lr=2e-3), []
    schedule = torch.optim.lr_scheduler.LambdaLR(optimizer, lambda n: min(n / 20, 1 - n / steps))
    for tokens in rows.split(16)[:steps]:
        with torch.autocast(DEVICE.type, torch.bfloat16):
            loss = model(tokens, labels=tokens).loss
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        schedule.step()
        losses.append(loss.item())
    return losses


@pytest.mark.full
@pytest.mark.skipif(not TEXT.exists(), reason="it needs Debian's dict-devil")
def test_a_small_model_follows_bf16_on_real_text_for_200_steps():
    sizes = {"vocab_size": 128, "hidden_size": 64, "moe_intermediate_size": 64, "num_experts": 8}
    # Hugging Face's grouped_mm ignores autocast, and would multiply in f32.
    plain = tiny_moe("Qwen3Moe", **sizes, experts_implementation="eager")
    models = {
        e: converted(plain, e, filter=is_not_head) for e in ("tensorwise", "delayed", "rowwise")
    }
    want = losses_on_text(plain)
    assert (last := statistics.mean(want[-20:])) < 0.6 * want[0]
    for recipe, model in models.items():
        got = statistics.mean(losses_on_text(model)[-20:])
        print(f"bf16 {want[0]:.4f} to {last:.4f}, {recipe} to {got:.4f}: {got / last - 1:+.2%}")
        assert 0 < abs(got / last - 1) < 0.01
