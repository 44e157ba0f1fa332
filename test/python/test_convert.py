"""Which layers convert makes float8, and what it says."""

import copy
import functools
import re

import pytest
import safetensors.torch
import torch
import transformers
from support import (
    DEVICE,
    WIDTH,
    Block,
    Formula,
    Mlp,
    assert_near,
    assert_same,
    batch,
    converted,
    relative_error,
    stack,
    step,
    tiny_model,
)
from torch import nn
from transformers.models.gpt2.modeling_gpt2 import GPT2MLP

import f8c


def gpt2():
    return tiny_model("GPT2", transformers.AutoModelForCausalLM)


def is_float8(got, wide):
    return relative_error(got, wide) > 0.005


def test_the_report_lists_layers_at_once_and_regions_after_a_call():
    model = stack()
    model.append(nn.Linear(WIDTH, WIDTH, device=DEVICE))
    report = f8c.convert(model, filter=lambda module, name: name != "2")
    before = [
        "Float8:",
        "  *.mlp.up (2): Linear, tensorwise",
        "  *.mlp.down (2): Linear, tensorwise",
        "Not float8:",
        "  2: Linear: the filter refuses it",
    ]
    assert str(report).splitlines() == before and not report.regions
    model(batch())
    assert str(report).splitlines() == [*before, "Fused calls:", "  * (2): mlp.up, mlp.down"]
    assert report.regions["1"] == [["1.mlp.up", "1.mlp.down"]]
    assert model.mlir.count("func.func") == 2 and '"1.mlp.down.weight"' in model.mlir


def test_modules_keep_their_identity_class_and_parameters():
    model = gpt2()
    mlp, parameters = model.transformer.h[0].mlp, list(model.parameters())
    f8c.convert(model)
    assert model.transformer.h[0].mlp is mlp
    assert isinstance(mlp, GPT2MLP) and isinstance(mlp, f8c.Compiled)
    assert type(mlp).__name__ == "GPT2MLP"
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


def test_a_compiled_layer_has_the_names_of_its_state_dict():
    layer = f8c.compile(nn.Linear(WIDTH, WIDTH, device=DEVICE), "delayed")
    layer(batch()).sum().backward()
    f8c.end_step(layer)
    assert re.findall(r'f8.param "(.*?)"', layer.mlir) == ["weight", "bias"]
    assert safetensors.torch.load(f8c.scaling_state(layer)[""])["weight.input"].any()


def test_a_refused_linear_layer_stays_wide_and_its_sibling_does_not():
    model = Mlp().to(DEVICE)
    report = f8c.convert(model, filter=lambda module, name: name == "up")
    assert report.taken == {"up": "Linear, tensorwise"}
    assert report.left == {"down": "Linear: the filter refuses it"}
    assert type(model.down) is nn.Linear


def test_the_fast_path_of_an_encoder_layer_does_not_skip_float8():
    plain = nn.TransformerEncoderLayer(WIDTH, 2, 48, batch_first=True, device=DEVICE).eval()
    report = f8c.convert(model := copy.deepcopy(plain))
    with torch.no_grad():
        assert is_float8(model(batch()), plain(batch()))
    assert list(report.taken) == ["linear1", "linear2"]
    assert "never calls it" in report.left["self_attn.out_proj"]


@pytest.mark.cpu
@pytest.mark.filterwarnings("ignore:.*nested")
def test_an_encoder_that_packs_its_padded_batch_gives_the_same_results():
    layer = nn.TransformerEncoderLayer(WIDTH, 2, 48, batch_first=True, device=DEVICE)
    plain, padding = nn.TransformerEncoder(layer, 2).eval(), torch.zeros(2, 8, dtype=torch.bool)
    padding[0, 5:] = True
    with torch.no_grad(), pytest.warns(match="not float8: its input is sparse or nested"):
        got, want = (m(batch(), None, padding.to(DEVICE)) for m in (converted(plain), plain))
    torch.testing.assert_close(got, want)


def test_a_part_of_a_region_has_a_function_of_its_own():
    model = converted(gpt2(), "rowwise")
    model(torch.ones(2, 8, dtype=torch.long, device=DEVICE))
    block = model.transformer.h[0]
    for module, count in ((block, 2), (block.mlp, 1), (block.mlp.c_fc, 1), (block.attn, 2)):
        assert module.mlir.count("func.func") == count
        assert set(re.findall(r'f8.param "(.*?)"', module.mlir)) == module.state_dict().keys()


@pytest.mark.parametrize(
    "formula",
    [lambda m, x: torch.einsum("btd,ed->bte", x, m.fc.weight), lambda m, x: m.fc.weight @ x.mT],
)
def test_a_layer_whose_weight_is_used_in_an_unknown_form_is_reported(formula):
    model = nn.Sequential(Formula(formula), Formula(formula)).to(DEVICE)
    report = f8c.convert(model)
    with pytest.warns(match=r"layer '[01].fc' to PyTorch, so it is not float8: .* einsum"):
        assert all(torch.equal(each(batch()), formula(each, batch())) for each in model)
    assert not report.taken and repr(model).count("not float8") == 2


def test_a_model_with_nothing_to_take():
    assert str(f8c.convert(nn.ReLU())) == "Nothing is float8."
    assert f8c.convert(nn.LazyLinear(4)).left == {
        "": "LazyLinear: its parameters have no shapes yet"
    }


def test_a_second_recipe_for_a_part_takes_effect():
    model, want = converted(stack(1)), converted(stack(1), filter=lambda m, name: "up" in name)
    want.load_state_dict(model.state_dict())
    f8c.convert(model, "rowwise", filter=lambda module, name: "down" in name)
    f8c.convert(want[0].mlp.down, "rowwise")
    assert_same(step(model, batch()), step(want, batch()))
    assert "rowwise" in model.mlir and "tensorwise" in model.mlir


def test_the_filter_is_asked_about_layers_that_are_added_later():
    model, asked = stack(1), []
    report = f8c.convert(model, filter=lambda _, name: asked.append(name) or "down" not in name)
    model.append(Block().to(DEVICE))
    model[0].mlp.up = nn.Linear(WIDTH, 48, device=DEVICE)
    model.insert(0, Block().to(DEVICE))
    model(batch())
    assert asked[2:] == ["1.mlp.up", "1.mlp.down", "0.mlp.up", "0.mlp.up", "0.mlp.down"]
    assert list(report.taken) == ["0.mlp.up", "1.mlp.up", "2.mlp.up"]
    assert list(report.regions) == ["0", "1", "2"]


def test_a_resized_head_is_float8_too():
    model = gpt2()
    report = f8c.convert(model)
    model.resize_token_embeddings(80, mean_resizing=False)
    assert "lm_head" in report.taken and model.lm_head.out_features == 80


def routed(m, x):
    return m.choose(x).softmax(-1).topk(2).values


def widened(m, x):
    with torch.autocast(DEVICE.type, enabled=False):
        return m.choose(x.float())


def bare(m, x):
    return nn.functional.linear(x.float(), m.matrix.float())


def broken(formula):
    return lambda m, x: (formula(m, x), torch._dynamo.graph_break())[0]


WIDE_BY_DEFAULT = {
    "few outputs": ("choose", 8, lambda m, x: m.choose(x), "fewer than 16 outputs"),
    "named router": ("router", 16, lambda m, x: m.router(x), "is a router"),
    "ranked": ("choose", 16, routed, "is a router"),
    "ranked before a graph break": ("choose", 16, broken(routed), "is a router"),
    "widened": ("choose", 16, widened, "widens it to f32"),
    "widened bare": ("matrix", 16, bare, "widens it to f32"),
    "widened bare before a graph break": ("matrix", 16, broken(bare), "widens it to f32"),
}


@pytest.mark.parametrize("case", WIDE_BY_DEFAULT)
def test_some_products_stay_wide_unless_the_user_insists(case):
    name, outputs, formula, reason = WIDE_BY_DEFAULT[case]
    plain, layer = Formula(lambda m, x: (m.fc(x), formula(m, x))), nn.Linear(WIDTH, outputs)
    setattr(plain, name, layer.weight if name == "matrix" else layer)
    if name == "matrix":
        plain.bfloat16()
    for insists in (False, True):
        report = f8c.convert(model := copy.deepcopy(plain.to(DEVICE)), insist=insists)
        with torch.autocast(DEVICE.type, torch.bfloat16, enabled=case == "widened"):
            x = batch(dtype=plain.gain.dtype)
            got, want = model(x)[1], plain(x)[1]
        assert "fc" in report.taken
        if insists:
            assert is_float8(got, want) and name in report.taken
        else:
            assert torch.equal(got, want) and reason in report.left[name]


def test_insist_may_choose_layers():
    model = nn.Sequential(nn.Linear(WIDTH, 8), nn.Linear(8, 4))
    assert list(f8c.convert(model, insist=lambda _, name: name == "1").taken) == ["1"]


@pytest.mark.parametrize("has_filter", [False, True])
def test_a_product_with_a_bare_parameter_is_float8_only_without_a_filter(has_filter):
    model, x = Formula(lambda m, x: (m.fc(x), x @ m.matrix)).to(DEVICE), batch()
    model.matrix = nn.Parameter(batch(shape=(WIDTH, 16)))
    report = f8c.convert(model, filter=(lambda *_: True) if has_filter else None)
    assert is_float8(model(x)[1], x @ model.matrix) == ("matrix" in report.taken) != has_filter


@pytest.mark.parametrize(
    "formula",
    [
        lambda m, x: x @ m.matrix,
        lambda m, x: nn.functional.linear(x, m.matrix.T * 2, bias=m.gain),
        lambda m, x: nn.functional.linear(x, m.fc.weight.to(x.dtype)),
    ],
)
def test_a_graph_break_changes_no_bare_product(formula):
    plain = Formula(formula).to(DEVICE)
    plain.matrix = nn.Parameter(batch(shape=(WIDTH, WIDTH)))
    whole, parts = converted(plain), converted(plain)
    parts.formula = broken(formula)
    assert_near(step(parts, batch()), step(whole, batch()), 1e-5)
    assert is_float8(whole(batch()), plain(batch()))


def test_a_subclass_is_float8_if_its_product_can_be_found():
    class Custom(nn.Linear):
        pass

    report = f8c.convert(layer := Custom(WIDTH, WIDTH, device=DEVICE))
    before = layer(batch())
    Custom.forward = lambda m, x: nn.functional.linear(x, m.weight, bias=m.bias) * 2
    assert_same(layer(batch()), before * 2)
    Custom.forward = lambda m, x: (x[..., None, :] * m.weight).sum(-1)
    with pytest.warns(match="not float8: its forward has no product"):
        layer(batch())
    assert not report.taken


def test_the_filter_is_asked_about_a_copy_of_a_layer():
    model = Mlp()
    report = f8c.convert(model, filter=lambda _, name: name in ("up", "second"))
    model.first, model.second = copy.deepcopy(model.up), copy.deepcopy(model.down)
    assert list(report.taken) == ["up", "second"]


def test_a_wide_layer_of_a_narrow_model_is_float8_once_it_is_narrow_too():
    model = nn.Sequential(Mlp().bfloat16(), nn.Linear(WIDTH, 16)).to(DEVICE)
    report = f8c.convert(model)
    assert "widens it" in report.left["1"]
    model.bfloat16()(batch(dtype=torch.bfloat16))
    assert not report.left


def test_a_call_that_falls_back_names_the_layer_and_the_report_follows():
    model = stack(1)
    report = f8c.convert(model)
    with pytest.warns(match=r"layer '0.mlp.(up|down)' to PyTorch, so it is not float8: .*float64"):
        model.double()(batch(dtype=torch.float64))
    assert not report.taken and "float64" in report.left["0.mlp.up"]
    model.float()(batch())
    assert list(report.taken) == ["0.mlp.up", "0.mlp.down"] and not report.left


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


def test_a_slice_of_a_sequential_runs_its_parts():
    model = nn.Sequential(nn.Linear(WIDTH, 16), nn.ReLU(), nn.Linear(16, 16)).to(DEVICE)
    f8c.convert(model)
    assert_same(model[2](model[:2](batch())), model(batch()))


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
        ({"insist": "router"}, TypeError, "functions of a layer and its name"),
        ({"filter": lambda m, name: name == "up" or 1 / 0}, ZeroDivisionError, "zero"),
    ],
)
def test_bad_options_change_nothing(options, error, message):
    model = Mlp()
    with pytest.raises(error, match=message):
        f8c.convert(model, **options)
    assert not any(isinstance(each, f8c.Compiled) for each in model.modules())
