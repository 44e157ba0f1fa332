"""Which pieces convert takes, and what it says."""

import copy
import functools
from contextlib import nullcontext
from types import SimpleNamespace

import pytest
import torch
import transformers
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
)
from torch import nn
from transformers.models.gpt2.modeling_gpt2 import GPT2MLP

import f8c

SIZES = {"vocab_size": 64, "num_hidden_layers": 2, "num_attention_heads": 2, "hidden_size": WIDTH}


def gpt2():
    config = transformers.GPT2Config(**SIZES, bos_token_id=0, eos_token_id=0)
    return transformers.GPT2LMHeadModel(config).to(DEVICE)


def llama():
    config = transformers.LlamaConfig(**SIZES, intermediate_size=48)
    return transformers.LlamaForCausalLM(config).to(DEVICE)


def test_the_report_says_what_was_taken_and_why_the_rest_was_not():
    report = f8c.convert(gpt2(), filter=lambda module, name: name != "lm_head")
    assert str(report).splitlines() == [
        "f8c took:",
        "  transformer.h.*.attn.c_attn (2): Conv1D",
        "  transformer.h.*.attn.c_proj (2): Conv1D",
        "  transformer.h.*.mlp (2): GPT2MLP, with 2 linear layers",
        "PyTorch keeps:",
        "  the model: GPT2LMHeadModel: it holds 'transformer'",
        "  transformer: GPT2Model: it holds 'h.0'",
        "  transformer.h.* (2): GPT2Block: it holds 'attn'",
        "  transformer.h.*.attn (2): GPT2Attention: f8c has no attention",
        "  lm_head: Linear: the filter refuses it",
    ]


@pytest.mark.parametrize("make", [gpt2, llama])
def test_a_whole_model_is_the_same_model(make):
    plain = make()
    model, tokens = converted(plain, "none"), torch.randint(64, (2, 9), device=DEVICE)
    assert list(model.state_dict()) == list(plain.state_dict())
    outcomes = []
    for each in (model.eval(), plain.eval()):
        each(tokens, labels=tokens).loss.backward()
        outcomes.append({name: value.grad for name, value in each.named_parameters()})
    assert_near(*outcomes, 1e-5)
    options = {"max_new_tokens": 3, "do_sample": False, "pad_token_id": 0}
    assert_same(model.generate(tokens, **options), plain.generate(tokens, **options))


def test_pieces_keep_their_identity_class_and_parameters():
    model = gpt2()
    mlp, parameters = model.transformer.h[0].mlp, list(model.parameters())
    f8c.convert(model)
    assert model.transformer.h[0].mlp is mlp
    assert isinstance(mlp, GPT2MLP) and isinstance(mlp, f8c.Compiled)
    assert type(mlp).__name__ == "GPT2MLP" and repr(mlp).startswith("f8c.GPT2MLP(")
    assert list(map(id, model.parameters())) == list(map(id, parameters))
    assert model.lm_head.weight is model.transformer.wte.weight


def test_compile_shares_parameters_and_leaves_the_module_alone():
    module, x = Mlp().to(DEVICE), batch()
    before = module(x)
    compiled = f8c.compile(module)
    compiled.register_forward_hook(lambda *_: 7)
    assert compiled(x) == 7
    assert compiled.eval() and module.drop.training
    assert list(compiled.state_dict()) == list(module.state_dict())
    assert compiled.up.weight is module.up.weight
    assert type(module) is Mlp and type(module.up) is nn.Linear
    assert_same(module(x), before)


def test_a_refused_linear_layer_stays_wide_and_its_sibling_does_not():
    model = Mlp().to(DEVICE)
    report = f8c.convert(model, filter=lambda module, name: name == "up")
    assert report.taken == {"up": "Linear"}
    assert report.left == {"": "Mlp: it holds 'down'", "down": "Linear: the filter refuses it"}
    assert type(model.down) is nn.Linear


def test_a_block_with_a_residual_argument_is_taken():
    config = transformers.BertConfig(**SIZES, intermediate_size=48)
    taken = f8c.convert(transformers.BertModel(config)).taken
    assert taken["encoder.layer.0.output"] == "BertOutput"


def test_a_linear_layer_that_is_never_called_is_not_claimed():
    report = f8c.convert(nn.TransformerEncoderLayer(WIDTH, 2, 48))
    assert list(report.taken) == ["linear1", "linear2"]
    assert "never calls its linear layer" in report.left["self_attn"]


def test_a_model_with_nothing_to_take():
    assert str(f8c.convert(nn.ReLU())) == "f8c took nothing.\nPyTorch keeps nothing."
    assert f8c.convert(nn.LazyLinear(4)).left == {
        "": "LazyLinear: its parameters have no shapes yet"
    }


def test_a_second_recipe_for_a_part_takes_effect():
    model, want = converted(stack(1)), converted(stack(1), filter=lambda m, name: "up" in name)
    want.load_state_dict(model.state_dict())
    f8c.convert(model, "rowwise", filter=lambda module, name: "down" in name)
    f8c.convert(want[0].mlp.down, "rowwise")
    assert_same(step(model, batch()), step(want, batch()))
    assert "rowwise" in model[0].mlp.down.mlir and "tensorwise" in model[0].mlp.up.mlir


def test_a_later_hook_on_a_part_is_called():
    model, seen = converted(stack(1)), []
    before = step(model, batch())
    hook = model[0].mlp.up.register_forward_hook(lambda m, x, y: seen.append(y.shape))
    with pytest.warns(match="leaves this call of Mlp .* 'up' has hooks"):
        hooked = step(model, batch())
    assert seen == [(2, 8, 48)]
    # Its linear layers are still float8, which is a hundred times further from f32 than this.
    assert_near(hooked, before, 3e-4)
    hook.remove()
    assert_same(step(model, batch()), before)


def test_later_changes_of_attributes_and_parts_are_seen():
    plain = Formula(lambda m, x: m.fc(x) * m.factor).to(DEVICE)
    plain.factor = 2.0
    model = converted(plain, "none")
    adapter = nn.Sequential(nn.Linear(WIDTH, 4), nn.Linear(4, WIDTH)).to(DEVICE)
    for name, value in (("factor", 3.0), ("formula", lambda m, x: -m.fc(x)), ("fc", adapter)):
        model(batch())
        for each in (plain, model):
            setattr(each, name, copy.deepcopy(value))
        assert_near(step(model, batch()), step(plain, batch()), 1e-6)


@pytest.mark.parametrize("compiles", [False, True])
def test_an_adapter_that_is_merged_later_is_not_applied_twice(compiles):
    plain = Formula(lambda m, x: m.fc(x) if m.merged else m.fc(x) + x * m.scaling["default"])
    plain.merged, plain.scaling = [], {"default": 2.0}
    model = converted(plain.to(DEVICE), "none")
    call = torch.compile(model, backend="eager", fullgraph=True) if compiles else model
    for change in (lambda m: m.scaling.update(default=3.0), lambda m: m.merged.append("default")):
        call(batch().requires_grad_())
        change(plain), change(model)
        assert_near(step(model, batch(), call), step(plain, batch()), 1e-6)


def test_like_modules_that_differ_in_an_object_are_traced_apart():
    model = nn.ModuleList(Formula(lambda m, x: m.fc(x) * m.config.k) for _ in range(2)).to(DEVICE)
    model[1].formula = model[0].formula
    model[0].config, model[1].config = SimpleNamespace(k=2.0), SimpleNamespace(k=4.0)
    f8c.convert(model)
    assert model[0].mlir != model[1].mlir
    before = model[0](batch())
    model[0].config = model[1].config
    assert_same(model[0](batch()), before * 2)


def test_a_part_that_is_patched_or_subclassed_later_does_what_it_is_told():
    def subclass(part):
        cls = type(part)
        part.__class__ = type("Twice", (cls,), {"forward": lambda m, x: cls.forward(m, x) * 2})

    def patch(part):
        part.forward = functools.partial(lambda inner, x: inner(x) * 2, part.forward)

    for change in (subclass, patch):
        model = converted(Mlp().to(DEVICE))
        before = model(batch())
        change(model.down)
        with pytest.warns(match="has been replaced") if change is patch else nullcontext():
            assert_near({"y": model(batch())}, {"y": before * 2}, 3e-4)


def test_a_parametrized_layer_is_left_so_that_it_can_be_undone():
    model = Mlp()
    nn.utils.parametrizations.weight_norm(model.up)
    assert f8c.convert(model).left["up"] == "ParametrizedLinear: it is parametrized"
    nn.utils.parametrize.remove_parametrizations(model.up, "weight")
    assert type(model.up) is nn.Linear


def test_weights_outside_linear_layers_are_reported():
    left = f8c.convert(nn.Sequential(nn.Embedding(4, 4), nn.Bilinear(4, 4, 4))).left
    assert left == {"1": "Bilinear: its weights are not in linear layers"}


def test_a_filter_keeps_a_product_with_a_bare_parameter_wide():
    model, x = Formula(lambda m, x: (m.fc(x), x @ m.router)).to(DEVICE), batch()
    model.router = nn.Parameter(batch(shape=(WIDTH, 4)))
    assert list(f8c.convert(model, filter=lambda module, name: True).taken) == ["fc"]
    assert_same(model(x)[1], x @ model.router)


def test_revert_gives_the_plain_model_back_for_export():
    plain = stack(1)
    model = converted(plain)
    with pytest.raises(f8c.UnsupportedError, match="call f8c.revert"):
        torch.export.export(model, (batch(),))
    f8c.revert(model)
    assert list(map(type, model.modules())) == list(map(type, plain.modules()))
    assert_same(torch.export.export(model, (batch(),)).module()(batch()), plain(batch()))


def test_data_parallel_is_refused_by_name():
    with pytest.raises(f8c.UnsupportedError, match="use DistributedDataParallel"):
        converted(Mlp())._replicate_for_data_parallel()


def test_an_attribute_that_never_settles_stops_being_traced(monkeypatch):
    monkeypatch.setattr(f8c._piece, "MAX_SIGNATURES", 2)
    model = converted(Mlp().to(DEVICE))
    with pytest.warns(match="has had 2 kinds of call"):
        for model.counter in range(4):
            model(batch())
    assert len(model._f8c_piece._programs) == 2


def test_a_slice_of_a_sequential_runs_its_parts():
    model = converted(nn.Sequential(nn.Linear(WIDTH, 8), nn.ReLU(), nn.Linear(8, 4)).to(DEVICE))
    assert_same(model[2](model[:2](batch())), model(batch()))


def test_a_model_may_be_converted_before_it_has_memory():
    want = converted(stack())
    with torch.device("meta"):
        model = nn.Sequential(*(type(block)() for block in want))
        f8c.convert(model)
    model.to_empty(device=DEVICE).load_state_dict(want.state_dict())
    assert_same(step(model, batch()), step(want, batch()))


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"recipe": "tensorwize"}, f8c.Error, "tensorwize"),
        ({"recipe": "delayed, input = <history = 0>"}, f8c.Error, "history"),
        ({"recipe": 'none>} "injected'}, f8c.Error, "trailing characters"),
        ({"recipe": None}, TypeError, "Float8LinearConfig, but got NoneType"),
        ({"checkpoint": True}, ValueError, "'none', 'selective', 'amax', 'full', but got True"),
        ({"filter": lambda m, name: name == "up" or 1 / 0}, ZeroDivisionError, "zero"),
    ],
)
def test_bad_options_change_nothing(options, error, message):
    model = Mlp()
    with pytest.raises(error, match=message):
        f8c.convert(model, **options)
    assert not any(isinstance(each, f8c.Compiled) for each in model.modules())
