"""Heads, transposes, slices, concatenations and tables: RoPE and the norm of each head."""

import copy

import pytest
import torch
import torch.nn.functional as F
import transformers
from support import (
    DEVICE,
    WIDTH,
    Formula,
    assert_near,
    assert_same,
    batch,
    converted,
    only_in_full,
    step,
    tiny_model,
)
from torch import nn
from torch.utils._python_dispatch import TorchDispatchMode

import f8c

SIZE = 16
HEADS = WIDTH // SIZE


def heads(m, x):
    return m.fc(x).unflatten(-1, (HEADS, SIZE)).transpose(1, 2)


def by_halves(q):
    return torch.cat([-q[..., q.shape[-1] // 2 :], q[..., : q.shape[-1] // 2]], -1)


def by_pairs(q):
    return torch.stack([-q[..., 1::2], q[..., ::2]], -1).flatten(-2)


def rope(q, table, rotate=by_halves):
    return q * table + rotate(q) * table


def partial(m, x, table):
    turned, kept = heads(m, x).split([6, SIZE - 6], -1)
    return torch.cat([rope(turned, table[..., :6], by_pairs), kept], -1)


def as_complex(m, x, table):
    real, imaginary = heads(m, x).float().reshape(*x.shape[:1], HEADS, -1, SIZE // 2, 2).unbind(-1)
    cos, sin = table.chunk(2, -1)
    return torch.stack([real * cos - imaginary * sin, imaginary * cos + real * sin], -1).flatten(3)


def packed(m, x, table):
    q, v = m.fc(x).view(*x.shape[:2], 2, HEADS, SIZE // 2).permute(2, 0, 3, 1, 4).unbind(0)
    return torch.cat([rope(q, table[..., ::2]), v], -1)


def gated(m, x, table):
    q = heads(m, x)
    return F.dropout((q * q[:, :1, :, :1].sigmoid()).transpose(1, 2).flatten(2), 0.5)


FUSED = {
    "halves": lambda m, x, table: rope(F.rms_norm(heads(m, x), [SIZE], m.gain[:SIZE]), table),
    "partial pairs": partial,
    "complex": as_complex,
    "packed": packed,
    "gated": gated,
    "masked": lambda m, x, t: heads(m, x).masked_fill(
        (x > 0).view(*x.shape[:2], -1, SIZE).transpose(1, 2), 0.5
    )
    + t,
    "product of heads": lambda m, x, t: F.linear(
        torch.cat([heads(m, x)] * 2, -1).transpose(1, 2).relu(), m.fc.weight
    ),
}


def with_table(model, x, shape):
    """The step, with the table's gradient too."""
    table = batch(5, shape).requires_grad_()
    return step(model, x, lambda x: model(x, table)) | {"table": table.grad}


@pytest.mark.parametrize("name", FUSED)
def test_one_function_has_pytorchs_results_gradients_and_strides(name):
    module = Formula(FUSED[name]).to(DEVICE)
    got, want = (
        with_table(each, batch(shape=(3, 5, WIDTH)), (1, 1, 5, SIZE))
        for each in (f8c.compile(module, "none"), module)
    )
    assert_near(got, want, 2e-6)
    assert got["y"].stride() == want["y"].stride()


def test_one_function_serves_a_table_for_all_sequences_or_for_each():
    module = Formula(FUSED["halves"]).to(DEVICE)
    model, texts = converted(module, "none"), set()
    for count, length, tables in ((3, 5, 1), (3, 5, 3), (1, 7, 1), (4, 70, 1), (2, 1, 2)):
        x, shape = batch(shape=(count, length, WIDTH)), (tables, 1, length, SIZE)
        assert_near(with_table(model, x, shape), with_table(module, x, shape), 2e-6)
        texts.add(model.mlir)
    assert len(texts) == 1 and "f8.concat" in texts.pop()


def test_slices_that_do_not_overlap_are_one_split():
    def formula(m, x):
        y = m.fc(x)
        return y[..., :8] * y[..., 8:16] + y[..., 24:]

    assert f8c.compile(Formula(formula).to(DEVICE)).mlir.count("f8.split") == 1


def beside_an_input(m, x, table):
    return heads(m, x) * x.view(x.shape[0], HEADS, -1, SIZE)


def viewed_later(m, x, table):
    return by_halves(heads(m, x)).view(-1, SIZE).cumsum(0)


def with_two_periods(m, x, table):
    return heads(m, x) * table + x.detach()[:, None, :, :SIZE].cumsum(0)


def written_later(m, x, table):
    whole = m.fc(x)
    q, v = whole[..., :SIZE], whole[..., SIZE:]
    y = q * 2
    v.mul_(3)
    return y + v.cumsum(1)


@pytest.mark.parametrize(
    "formula",
    [
        beside_an_input,
        viewed_later,
        with_two_periods,
        written_later,
        lambda m, x, table: heads(m, x) * x[:, None, :1, :SIZE] + table.exp(),
        lambda m, x, table: torch.cat([heads(m, x) * table, heads(m, x)[:, :, 1:]], 2),
        lambda m, x, table: F.dropout(heads(m, x) * table, 0.5).reshape(3, -1, WIDTH) * x,
    ],
    ids=range(7),
)
def test_what_mixes_tokens_or_layouts_still_means_the_same(formula):
    module, x = Formula(formula).to(DEVICE), batch(shape=(3, 5, WIDTH))
    got, want = (with_table(e, x, (1, 1, 5, SIZE)) for e in (converted(module, "none"), module))
    assert_near(got, want, 2e-6)


class Work(TorchDispatchMode):
    """Lists every op but views and allocations."""

    def __init__(self):
        super().__init__()
        self.names = []

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        name = func.overloadpacket.__name__
        if not (func.is_view or name in ("_unsafe_view", "empty")):
            self.names.append("attention" if "scaled_dot_product" in name else name)
        return func(*args, **(kwargs or {}))


def step_of_layer(model, shape):
    """The ops of the first layer's two passes, and its result and gradients."""
    layer, dtype = model.layers[0], model.dtype
    x = batch(0, (*shape, model.config.hidden_size), dtype).requires_grad_()
    angles = model.rotary_emb(x, torch.arange(shape[1], device=DEVICE)[None])
    incoming = batch(1, x.shape, dtype)
    with Work() as work:
        y = layer(x, position_embeddings=angles)
        gradients = torch.autograd.grad(y, [x, *layer.parameters()], incoming)
    return work.names, dict(enumerate([y.detach(), *gradients]))


ONLY_ATTENTION = ["forward", "attention", "forward", "backward", "attention", "backward", "add"]


@pytest.mark.parametrize(
    ("family", "options"),
    [
        ("Qwen3", {"num_attention_heads": 4}),
        ("GPTNeoX", {}),
        only_in_full("Llama", {"num_key_value_heads": 1}),
        only_in_full("Cohere", {"use_qk_norm": True}),
        only_in_full("Phi3", {}),
        only_in_full("Olmo2", {}),
    ],
)
def test_a_layer_leaves_pytorch_attention_and_one_sum_of_gradients(family, options):
    plain = tiny_model(family, num_hidden_layers=1, **options)
    names, got = step_of_layer(converted(plain, "none"), (2, 8))
    assert_near(got, step_of_layer(plain, (2, 8))[1], 1e-5)
    if DEVICE.type == "cuda" and family in ("Qwen3", "Llama"):
        # These have grouped-query attention, which on a GPU is one op only in 16 bits.
        with torch.autocast(DEVICE.type, torch.bfloat16):
            names, _ = step_of_layer(converted(plain, "none"), (2, 8))
    assert names == ONLY_ATTENTION


@pytest.mark.parametrize("family", ["Glm", only_in_full("GPTJ"), only_in_full("Gemma3Text")])
def test_other_spellings_of_rope_are_fused(family):
    plain = tiny_model(family, num_hidden_layers=1, use_cache=False, rotary_dim=8)
    model, tokens = converted(plain, "none"), torch.arange(1, 15, device=DEVICE).view(2, 7)
    got, want = (step(each, batch(), lambda _, m=each: m(tokens)[0]) for each in (model, plain))
    assert_near(got, want, 1e-5)
    assert model.mlir.count("f8.concat") >= 2 and model.mlir.count("func.func") == 2


def test_a_cache_that_grows_gives_the_same_states():
    plain = tiny_model("Qwen3", num_hidden_layers=1)
    model, tokens = converted(plain, "none"), torch.arange(1, 19, device=DEVICE).view(2, 9)

    def in_pieces(model):
        cache = transformers.DynamicCache(config=model.config)
        pieces = tokens.split([5, 3, 1], 1)
        return {"y": torch.cat([model(each, None, None, cache)[0] for each in pieces], 1)}

    assert_near(in_pieces(model), in_pieces(plain), 1e-5)
    assert not f8c.Report(model).unfused


def test_under_autocast_rope_also_rounds_q_and_k_for_attention():
    plain = tiny_model("Qwen3", num_hidden_layers=1)
    with torch.autocast(DEVICE.type, torch.bfloat16):
        (names, got), (_, want) = (
            step_of_layer(e, (2, 8)) for e in (converted(plain, "none"), plain)
        )
    assert_near(got, want, 2**-5)
    assert names == ONLY_ATTENTION


@torch._inductor.config.patch({"cpp.vec_isa_ok": True})  # Its own check compiles several programs.
def test_inductor_gets_the_same_function_at_changing_sizes():
    model = converted(Formula(FUSED["halves"]).to(DEVICE), "delayed")
    twin = copy.deepcopy(model)
    twin.compile(fullgraph=True, dynamic=True)
    for count, length in ((3, 5), (4, 9)):
        x, shape = batch(shape=(count, length, WIDTH)), (1, 1, length, SIZE)
        assert_same(with_table(twin, x, shape), with_table(model, x, shape))
    assert twin.mlir == model.mlir


def floor_of(config, recipe, has_head_norms):
    """The least bytes for each token, as test/unit/FloorTest.cpp counts them."""
    passes = 1 if recipe == "delayed" else 2

    def casting(inputs, casts=1):
        return 2 * inputs + (passes - 1) * min(2 * inputs, 4 * casts) + 2 * casts

    def storing(inputs):
        return 2 * inputs + 2

    def casting_and_storing(inputs):
        return 2 * inputs + casting(1)

    d, h, size = config.hidden_size, config.intermediate_size, config.head_dim
    q, k = config.num_attention_heads * size, config.num_key_value_heads * size
    # The first norm's backward pass reads x and three gradients, and a head's norm its own input.
    before = (casting(1) + storing(4)) * d + casting(1) * k
    rope = (storing(1) + casting(1 + has_head_norms)) * (q + k) + (1 + passes) * 2 * 2 * size
    # The residual joins the second norm, whose backward pass reads it, dy and two gradients.
    after = (casting_and_storing(2) + storing(2) + casting(1) + casting_and_storing(4)) * d
    return before + rope + casting(1) * q + after + (casting(2) + casting(3, 2)) * h


@pytest.mark.parametrize(
    ("family", "recipe"),
    [
        ("Qwen3", "tensorwise"),
        only_in_full("Qwen3", "delayed"),
        only_in_full("Llama", "tensorwise"),
        only_in_full("Llama", "delayed"),
    ],
)
def test_a_layers_kernels_move_at_most_5_percent_more_than_the_floor(family, recipe):
    """The sizes are a quarter of Llama 3 8B's, with its heads of 128."""
    sizes = {"hidden_size": 1024, "intermediate_size": 3584, "head_dim": 128}
    model = tiny_model(family, num_hidden_layers=1, num_attention_heads=8, **sizes).bfloat16()
    f8c.convert(model, recipe)
    assert step_of_layer(model, (2, 2))[0] == ONLY_ATTENTION
    regions = f8c.explain(model, tokens=8192, target="sm_90").regions
    per_token = sum(each.bytes_per_token for each in regions)
    fixed = sum(each.kernel_bytes for each in regions) - 8192 * per_token
    weights = sum(e.weight.numel() for e in model.modules() if isinstance(e, nn.Linear))
    floor = floor_of(model.config, recipe, family == "Qwen3")
    print(f"{per_token:,.0f} bytes for each token are {per_token / floor:.3f} of {floor:,}")
    assert 1 <= per_token / floor <= 1.05
    assert 1 <= fixed / (weights * (4 if recipe == "delayed" else 6)) <= 1.05
