"""A layer of experts: Hugging Face's interface, and `grouped_mm`."""

import copy
import inspect
import io
import pickle

import pytest
import torch
from expert_models import (
    CHOICES,
    EXPERTS,
    TOKENS,
    SortedExperts,
    experts,
    routed_step,
    routing,
    swiglu,
    use_experts_implementation,
)
from support import (
    DEVICE,
    HIDDEN,
    PRESETS,
    WIDTH,
    assert_near,
    assert_same,
    batch,
    converted,
    only_in_full,
    relative_error,
    step,
)
from torch import nn
from torch.utils.checkpoint import checkpoint
from torch.utils.flop_counter import FlopCounterMode

import f8c

NOISE = 0.15
"""A gradient passes three GEMMs, whose casts each add 3 % (E4M3) or 6 % (E5M2) in norm."""
FLOPS = 6 * TOKENS * CHOICES * 3 * WIDTH * HIDDEN


def calls_of(module):
    report = f8c.Report(module)
    assert not report.left and not report.unfused, report
    return len(report.regions[""])


def interleaved(self, gate_up):
    gate, up = gate_up[..., ::2].clamp(max=1), gate_up[..., 1::2].clamp(-1, 1)
    return (up + 1) * gate * torch.sigmoid(gate * 1.702)


def with_softmax(self, gate_up):
    return swiglu(self, gate_up).softmax(-1)


def with_atan(self, gate_up):
    return swiglu(self, gate_up).atan() + 1


@pytest.mark.parametrize(
    ("settings", "calls"),
    [
        ({}, 1),
        ({"gate": interleaved, "is_transposed": True, "has_bias": True}, 1),
        ({"gate": with_softmax}, 2),
        only_in_full({"gate": with_atan, "has_bias": True}, 2),
        only_in_full({"has_gate": False}, 1),
        only_in_full({"has_bias": True}, 1),
        only_in_full({"has_post_expert_norm": True}, 1),
    ],
)
def test_experts_mean_the_same_under_any_flags_and_gate_and_skip_the_sentinel(settings, calls):
    if not settings.keys() - {"gate"} <= {
        *inspect.signature(use_experts_implementation).parameters
    }:
        pytest.skip("this release of transformers lacks the flag")
    plain = experts(**settings)
    model = converted(plain, "none")
    assert list(model.state_dict()) == list(plain.state_dict())
    assert_near(*(routed_step(each, among=EXPERTS + 1) for each in (model, plain)), 1e-5)
    assert calls_of(model) == calls


@pytest.mark.parametrize("choices", [only_in_full(CHOICES), 1])
def test_any_number_of_tokens_runs_with_empty_experts(choices):
    plain = experts()
    model = converted(plain, "none")
    for tokens in (TOKENS, 7, 1):
        sizes = {"tokens": tokens, "choices": choices, "among": choices + 1}
        assert_near(routed_step(model, **sizes), routed_step(plain, **sizes), 1e-5)
        assert calls_of(model) == 1
    empty = routed_step(model, tokens=0, choices=choices)
    assert empty["y"].shape == empty["x"].shape == (0, WIDTH) and not empty["down_proj"].any()


@pytest.mark.parametrize("recipe", [PRESETS[0], *map(only_in_full, PRESETS[1:])])
def test_gradients_are_at_float8_noise_and_fusion_changes_only_roundings(recipe):
    plain = experts()
    want, got = routed_step(plain), routed_step(model := converted(plain, recipe))
    assert_near(got, want, NOISE)
    assert relative_error(got["y"], want["y"]) > 0.01
    with nn.modules.module.register_module_forward_hook(lambda *_: None):
        assert_near(routed_step(model), got, 1e-3)
    assert "" in f8c.Report(model).unfused


@pytest.mark.full
def test_two_routings_and_dense_layers_share_a_call_with_strided_choices():
    class Mixed(nn.Module):
        def __init__(self):
            super().__init__()
            self.a, self.b, self.fc = experts(), experts(has_bias=True), nn.Linear(WIDTH, WIDTH)

        def forward(self, x, choices, scores):
            first = choices[:, :1], scores[:, :1]
            return self.fc(self.a(x, choices, scores) + self.b(x, *first) + self.fc(x))

    model = converted(plain := Mixed().to(DEVICE), "none")
    assert_near(routed_step(model), routed_step(plain), 1e-5)
    assert calls_of(model) == 1


def test_a_second_backward_pass_gives_the_same_bits():
    model, x = converted(experts()), batch(shape=(TOKENS, WIDTH)).requires_grad_()
    choices, scores = routing()
    loss = model(x, choices, scores.requires_grad_()).sum()
    assert_same(*(torch.autograd.grad(loss, x, retain_graph=each) for each in (True, False)))


def test_a_gate_is_traced_again_when_its_settings_change():
    plain = experts(lambda self, gate_up: swiglu(self, gate_up).clamp(max=self.limit))
    model = converted(plain, "none")
    for plain.limit in (0.5, 0.1):
        model.limit = plain.limit
        assert_near(routed_step(model), routed_step(plain), 1e-5)


@pytest.mark.parametrize("index", [-1, EXPERTS + 1])
def test_an_index_out_of_range_is_a_named_error(index):
    model, (choices, scores) = converted(nn.ModuleDict({"moe": experts()}))["moe"], routing()
    choices[5, 1] = index
    with pytest.raises(f8c.Error, match=f"in 'moe': .* choice 1 of token 5 is {index}"):
        model(batch(shape=(TOKENS, WIDTH)), choices, scores)
    assert routed_step(model)["y"].isfinite().all()


def test_a_call_that_f8c_cannot_take_goes_to_pytorch_with_a_warning():
    plain = experts().double()
    report = f8c.convert(model := copy.deepcopy(plain))
    with pytest.warns(UserWarning, match="f8c leaves .* torch.float64"):
        assert_same(*(routed_step(each, dtype=torch.float64) for each in (model, plain)))
    assert "float64" in report.left[""] and "not float8" in repr(model)


def test_the_filter_decides_and_one_that_knows_only_linear_layers_leaves_experts_wide():
    def report(wanted):
        return f8c.convert(nn.ModuleDict({"experts": experts()}), "rowwise", filter=wanted)

    assert report(lambda _, name: name == "experts").taken == {"experts": "Experts, rowwise"}
    assert "refuses" in report(lambda layer, _: isinstance(layer, nn.Linear)).left["experts"]
    assert "fails" in report(lambda layer, _: layer.in_features % 16 == 0).left["experts"]
    assert "fails" in report(lambda _, name: name.split(".")[1] != "head").left["experts"]


def test_autocast_computes_in_its_type_and_f32_weights_get_f32_gradients():
    def call(*arguments):
        with torch.autocast(DEVICE.type, torch.bfloat16):
            return model(*arguments)

    model = converted(plain := experts())
    assert_near(routed_step(model, call=call), routed_step(plain), NOISE)
    assert calls_of(model) == 1 and f"x{2 * HIDDEN}xbf16>" in model.mlir


@pytest.mark.parametrize(
    "options",
    [
        {"checkpoint": "full", "keep_casts": True, "float8_all_gather": True},
        only_in_full({"checkpoint": "selective"}),
        only_in_full({"memory_budget": 10**9}),
        # Neither the schedule that keeps least nor the one that keeps most fits in this.
        pytest.param({"memory_budget": 70_000}, marks=pytest.mark.cpu),
    ],
)
def test_recomputation_changes_no_bit(options):
    plain = experts()
    model, want = converted(plain, **options), routed_step(converted(plain))
    for call in (None, None, lambda *given: checkpoint(model, *given, use_reentrant=False)):
        assert_same(routed_step(model, call=call), want)


@pytest.mark.full
def test_micro_batches_add_to_the_gradients_that_are_there():
    def summed(model):
        for seed in range(2):
            x = batch(seed, (TOKENS, WIDTH))
            model(x, *routing(seed, among=EXPERTS - seed)).square().sum().backward()
        return {name: each.grad for name, each in model.named_parameters()}

    plain = experts(has_bias=True)
    assert_near(summed(converted(plain, fuse_accumulation=True)), summed(converted(plain)), 1e-6)


def test_histories_come_along_in_copies_pickles_and_state_dicts():
    plain = experts()
    model = converted(plain, "delayed_saturating")
    for seed in range(2):
        routed_step(model, seed)
        f8c.end_step(model)
    assert b"down_proj.input[3]" in f8c.scaling_state(model)[""]
    torch.save(model.state_dict(), file := io.BytesIO())
    loaded, fresh = (converted(plain, "delayed_saturating") for _ in range(2))
    loaded.load_state_dict(torch.load(io.BytesIO(file.getvalue())))
    others = [loaded, copy.deepcopy(model), pickle.loads(pickle.dumps(model))]
    want = routed_step(model, 2)
    for each in others:
        assert_same(routed_step(each, 2), want)
    assert not routed_step(fresh, 2)["y"].equal(want["y"])
    f8c.revert(model)
    assert_same(routed_step(model), routed_step(plain))


def test_the_numerics_report_has_a_layer_for_each_expert_that_got_rows():
    model, x = converted(nn.ModuleDict({"moe": experts()})), batch(shape=(TOKENS, WIDTH))
    found = f8c.numerics(model, lambda: model.moe(x.requires_grad_(), *routing(among=3)).sum())
    names = {f"moe.{weight}_proj[{index}]" for weight in ("gate_up", "down") for index in range(3)}
    assert {each.name for each in found.layers} == names
    assert len({each.gradient_error for each in found.layers}) == len(names)
    for each in found.layers:
        assert len(each.gemms) == 3 and each.sqnr > 15 and 0 < each.gradient_error < NOISE


def test_explain_and_the_flop_counter_count_each_choice():
    routed_step(model := converted(experts()))
    (region,) = f8c.explain(model, tokens=TOKENS).regions
    assert sum(each.flops for each in region.steps if each.kind == "gemm") == FLOPS
    with FlopCounterMode(display=False) as counter:
        routed_step(model)
    assert counter.get_total_flops() == FLOPS


@pytest.mark.parametrize("backend", ["aot_eager", only_in_full("inductor")])
def test_torch_compile_has_no_graph_break(backend):
    model = converted(experts())
    compiled = torch.compile(model, backend=backend, fullgraph=True)
    for tokens in (TOKENS, 9):
        want = routed_step(model, tokens=tokens)
        got = routed_step(model, call=compiled, tokens=tokens)
        assert_near(got, want, 0 if backend == "inductor" else 1e-3)


@pytest.mark.full
def test_compile_makes_the_experts_one_function():
    plain = experts()
    assert_same(routed_step(f8c.compile(plain)), routed_step(converted(plain)))


def sorted_step(module, counts):
    given = torch.tensor(counts, device=DEVICE)
    return step(module, batch(shape=(sum(counts), WIDTH)), lambda x: module(x, given))


def test_grouped_mm_is_float8_and_fused_whether_or_not_there_is_a_filter():
    plain = SortedExperts().to(DEVICE)
    model = converted(plain, filter=lambda _, name: name != "lm_head")
    for counts in ([5, 0, 17, 2], [0, 0, 0, 9]):
        got, want = sorted_step(model, counts), sorted_step(plain, counts)
        assert_near(got, want, NOISE)
        assert relative_error(got["y"], want["y"]) > 0.02 and calls_of(model) == 1
    assert f8c.Report(model).taken.keys() == {"w1", "w2", "w3"}
    assert not sorted_step(model, [0, 0, 0, 0])["w1"].any()


def test_grouped_mm_is_float8_in_a_module_that_cannot_be_captured():
    class Printing(SortedExperts):
        def forward(self, x, counts):
            print(end="")
            return super().forward(x, counts)

    plain = Printing().to(DEVICE)
    report = f8c.convert(model := copy.deepcopy(plain))
    got, want = (sorted_step(each, [5, 0, 17, 2]) for each in (model, plain))
    assert_near(got, want, NOISE)
    assert relative_error(got["y"], want["y"]) > 0.02
    assert report.unfused and report.taken.keys() == {"w1", "w2", "w3"}


@pytest.mark.parametrize("counts", [[5, -2, 17, 4], [5, 0, 17, 3]])
def test_ends_that_fall_or_pass_the_rows_are_a_named_error(counts):
    model = converted(SortedExperts().to(DEVICE))
    with pytest.raises(
        f8c.Error, match="argument 'ends' to (start from 0|stay within the 24 rows)"
    ):
        model(batch(shape=(TOKENS, WIDTH)), torch.tensor(counts, device=DEVICE))
