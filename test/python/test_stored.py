"""Frozen weights that are stored in float8, and float8 checkpoints."""

import copy
import io

import pytest
import safetensors.torch
import torch
from support import (
    DEVICE,
    assert_near,
    assert_same,
    batch,
    converted,
    only_in_full,
    relative_error,
    step,
    tiny_model,
)
from torch import nn

import f8c

IN, OUT, E4M3 = 200, 264, torch.float8_e4m3fn


class Adapted(nn.Module):
    def __init__(self):
        super().__init__()
        self.base = nn.Linear(IN, OUT).requires_grad_(False)
        self.a, self.b = nn.Linear(IN, 16, bias=False), nn.Linear(16, OUT, bias=False)

    def forward(self, x):
        return self.base(x) + self.b(self.a(x))


def adapted():
    return Adapted().to(DEVICE, torch.bfloat16)


def stored(plain, recipe="tensorwise"):
    model = converted(plain, recipe)
    assert f8c.store_frozen(model) == ["base"]
    return model


def outcome(model, call=None):
    dtype = model.a.weight.dtype
    found = step(model, batch(0, (2, 8, IN), dtype), call)
    return {name: each for name, each in found.items() if each is not None}


@pytest.mark.parametrize("recipe", ["tensorwise", "blockwise", only_in_full("delayed")])
def test_a_stored_weight_gives_the_bits_of_the_wide_one(recipe):
    model = stored(plain := adapted(), recipe)
    assert_same(outcome(model), outcome(converted(plain, recipe)))
    assert f8c.Report(model).regions[""] == [["base", "a", "b"]]
    assert f8c.Report(model).taken["base"] == f"Linear, {recipe}, stored in float8"
    assert_same(
        model.base(x := batch(0, (3, IN), torch.bfloat16)), converted(plain, recipe).base(x)
    )
    assert "f8.dequantize" in model.mlir


@pytest.mark.parametrize("recipe", ["rowwise", "mxfp8"])
def test_a_recipe_with_two_casts_keeps_one_and_loses_little(recipe):
    plain = adapted()
    got, usual, exact = (
        outcome(stored(plain, recipe)),
        outcome(converted(plain, recipe)),
        outcome(plain),
    )
    for name, want in exact.items():
        assert relative_error(got[name], want) < 1.2 * relative_error(usual[name], want), name


def test_it_takes_half_the_memory_between_the_passes_too():
    def bytes_of(model):
        saved = []
        with torch.autograd.graph.saved_tensors_hooks(lambda t: saved.append(t) or t, lambda t: t):
            model(batch(0, (1, IN), torch.bfloat16).requires_grad_())
        held = (*saved, *model.parameters(), *model.buffers())
        return sum(each.nbytes() for each in {each.untyped_storage() for each in held})

    plain = nn.Sequential(nn.Linear(IN, 4096), nn.Linear(4096, IN)).to(DEVICE, torch.bfloat16)
    f8c.store_frozen(model := converted(plain.requires_grad_(False), "rowwise"))
    assert bytes_of(model) < 0.52 * bytes_of(plain)


SCALES = {"tensorwise": [(), (1,), (OUT, 1)], "rowwise": [(OUT,)], "blockwise": [(3, 2), ()]}


@pytest.mark.parametrize(("recipe", "shape"), [(r, s) for r in SCALES for s in SCALES[r]])
def test_a_float8_checkpoint_is_used_as_it_is(recipe, shape, tmp_path):
    """Its codes are small and its scales no powers of two, so a cast would change them."""
    model, key = converted(adapted(), recipe), "base.weight_scale" + "_inv" * (shape == (3, 2))
    codes, scale = batch(1, (OUT, IN)).to(E4M3), torch.rand(shape, device=DEVICE) + 0.3
    safetensors.torch.save_file(
        model.state_dict() | {"base.weight": codes, key: scale}, tmp_path / "model.safetensors"
    )
    model.load_state_dict(safetensors.torch.load_file(tmp_path / "model.safetensors"))
    assert_same(model.state_dict()["base.weight"].view(torch.uint8), codes.view(torch.uint8))

    grid = scale.view(-1, 1) if scale.dim() < 2 else scale
    if shape == (3, 2):
        grid = grid.repeat_interleave(128, 0).repeat_interleave(128, 1)[:OUT, :IN]
    wide = codes.float() * grid
    assert_same(model.base.weight + 0, wide.bfloat16())
    model.float().base.bias.zero_()
    identity = torch.eye(IN, device=DEVICE).requires_grad_()
    torch.testing.assert_close(y := model.base(identity), wide.t(), rtol=2e-3, atol=0)
    y.backward(dy := batch(2, y.shape))
    assert relative_error(identity.grad, dy @ wide) < 0.07


def test_a_trained_weight_gets_a_checkpoints_wide_values_and_a_stored_one_casts_them():
    source = stored(plain := adapted())
    trained = converted(adapted().requires_grad_())
    trained.load_state_dict(source.state_dict())
    assert_same(trained.base.weight.detach(), source.base.weight + 0)
    other = stored(adapted())
    other.load_state_dict(plain.state_dict())
    assert_same(outcome(other), outcome(source))


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"base.weight_scale": None}, "expected one of the scales"),
        ({"base.weight_scale_inv": torch.ones(())}, "expected one of the scales"),
        ({"base.weight_scale": torch.ones(7, 2)}, r"but got the shape \(7, 2\)"),
        ({"base.weight_scale": torch.ones(IN)}, r"but got the shape \(200,\)"),
        ({"base.weight_scale": -torch.ones(())}, "finite and not negative"),
        ({"base.weight_scale": torch.ones(3, 2)}, "convert with the recipe 'blockwise'"),
        ({"base.weight": torch.ones(OUT, IN)}, "it has scales, so expected it to be float8"),
        ({"base.weight": torch.ones(3, 2).to(E4M3)}, r"expected the shape \(264, 200\)"),
    ],
)
def test_a_bad_checkpoint_is_refused_and_changes_nothing(changes, message):
    model = stored(adapted())
    before, saved = outcome(model), stored(adapted()).state_dict() | changes
    with pytest.raises(f8c.Error, match=f"cannot load 'base.weight': .*{message}"):
        model.load_state_dict({name: each for name, each in saved.items() if each is not None})
    assert_same(outcome(model), before)


def test_a_layer_that_stays_wide_gets_a_checkpoints_wide_values_too():
    source, model = stored(adapted()), converted(adapted(), filter=lambda _, name: name != "base")
    model.load_state_dict(saved := source.state_dict())
    assert_same(model.base.weight.detach(), source.base.weight + 0)
    del saved["base.weight_scale"]
    with pytest.raises(f8c.Error, match="'base.weight': expected one of the scales"):
        model.load_state_dict(saved, strict=False)


def test_a_recipe_that_cannot_take_the_scales_is_refused_at_once():
    model = stored(adapted(), "blockwise")
    with pytest.raises(f8c.Error, match="cannot convert 'base', .* blocks of 128 x 128"):
        f8c.convert(model, "rowwise")
    saved = model.state_dict() | {"base.weight_scale": torch.full((3, 2), 0.3)}
    with pytest.raises(f8c.Error, match="cannot load 'base.weight': mxfp8 needs .* powers of two"):
        converted(adapted(), "mxfp8").load_state_dict(saved)


def test_only_frozen_weights_are_stored_and_they_stay_frozen():
    with pytest.raises(f8c.Error, match="of 'base', for one, it is not frozen"):
        f8c.store_frozen(converted(adapted().requires_grad_()))
    with pytest.raises(f8c.Error, match="call f8c.revert first"):
        stored(adapted()).requires_grad_()


def test_transformers_loads_what_it_has_saved_and_so_does_the_model(tmp_path):
    model = converted(tiny_model("Llama").bfloat16().requires_grad_(False), "rowwise")
    f8c.store_frozen(model)
    saved = model.state_dict()
    model.load_state_dict({k: v * 1.1 if k.endswith("_scale") else v for k, v in saved.items()})
    model.save_pretrained(tmp_path)
    loaded = type(tiny_model("Llama")).from_pretrained(tmp_path).to(DEVICE)
    for name, weight in loaded.named_parameters():
        assert_same(weight.detach(), model.get_submodule(name.rpartition(".")[0]).weight + 0)
    scale = model.layers[0].mlp.up_proj.weight_scale.clone()
    model.load_state_dict(loaded.state_dict())
    assert_same(model.layers[0].mlp.up_proj.weight_scale, scale)


def test_it_survives_copies_pickles_changes_of_type_and_compilation():
    model = stored(adapted(), "blockwise")
    want, scale = outcome(model), model.base.weight_scale.clone()
    torch.save(model, file := io.BytesIO())
    file.seek(0)
    for twin in (copy.deepcopy(model), torch.load(file, weights_only=False)):
        assert_same(outcome(twin), want)
    assert_near(
        outcome(model, torch.compile(model, backend="aot_eager", fullgraph=True)), want, 0.02
    )
    assert model.float().base.weight.dtype == outcome(model)["y"].dtype == torch.float32
    assert_same(model.bfloat16().base.weight_scale, scale)
    assert_same(outcome(model), want)


def test_other_code_reads_the_right_values_and_cannot_change_them():
    model = stored(plain := adapted())
    assert relative_error(model.base.weight.float(), plain.base.weight) < 0.03
    for change in (
        lambda w: w.mul_(2),
        lambda w: w.data.add_(1),
        lambda w: w.data[:4].zero_(),
        lambda w: w.t().mul_(0),
        lambda w: w.__setitem__(0, 0.0),
        lambda w: setattr(w, "data", w + 1),
    ):
        with pytest.raises(f8c.Error, match="cannot change the weight of 'base' in place"):
            change(model.base.weight)
    want = model.base.weight + 0
    f8c.revert(model)
    assert model.state_dict().keys() == plain.state_dict().keys()
    assert_same(model.base.weight.detach(), want)


def test_a_module_that_shares_its_parameters_with_the_original_stores_none():
    with pytest.raises(f8c.Error, match="'base': f8c.compile shares it with the original"):
        f8c.store_frozen(f8c.compile(adapted()))


@pytest.mark.parametrize("family", ["Llama", only_in_full("GPT2")])
def test_lora_trains_on_a_stored_base_whose_tied_head_stays_wide(family):
    peft = pytest.importorskip("peft")  # A machine that runs the GPU pack need not have it.
    import transformers

    def with_lora(model):
        torch.manual_seed(0)
        config = peft.LoraConfig(r=16, init_lora_weights=False, fan_in_fan_out=family == "GPT2")
        return peft.get_peft_model(model, config).eval()

    task = transformers.AutoModelForCausalLM
    plain = tiny_model(family, task, tie_word_embeddings=True, use_cache=False).requires_grad_(
        False
    )
    model, tokens = converted(plain), torch.arange(16, device=DEVICE).view(2, 8)
    assert len(names := f8c.store_frozen(model)) == len(f8c.Report(model).taken) - 1
    assert "lm_head" not in names
    results = []
    for each in (with_lora(model), with_lora(converted(plain))):
        each(tokens, labels=tokens).loss.backward()
        results.append({k: v.grad for k, v in each.named_parameters() if v.requires_grad})
    assert_same(*results)
