"""`f8c.linear_cross_entropy`, by itself and under a Hugging Face model."""

import copy
import io

import pytest
import torch
import torch.nn.functional as F
import transformers
from ranks import run_ranks, whole
from support import (
    DEVICE,
    WIDTH,
    Formula,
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
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor.parallel import ColwiseParallel, parallelize_module
from torch.utils.checkpoint import checkpoint
from torch.utils.flop_counter import FlopCounterMode

import f8c

VOCABULARY = 50


def labels_for(shape, ignored=-100):
    generator = torch.Generator().manual_seed(3)
    labels = torch.randint(VOCABULARY, shape, generator=generator)
    return labels.masked_fill(torch.rand(shape, generator=generator) < 0.25, ignored).to(DEVICE)


def reference(x, weight, labels, recipe=None, soft_cap=None, **options):
    logits = F.linear(x, weight).float()
    logits = soft_cap * torch.tanh(logits / soft_cap) if soft_cap else logits
    return F.cross_entropy(logits.view(-1, len(weight)), labels.long().flatten(), **options)


def outcome(loss_of, labels, trains=(True, True), **options):
    x = batch(0, (*labels.shape, WIDTH)).requires_grad_(trains[0])
    weight = batch(1, (VOCABULARY, WIDTH), spread=0.25).requires_grad_(trains[1])
    loss = loss_of(x, weight, labels, **options)
    (3 * loss).backward()
    return {"loss": loss.detach(), "x": x.grad, "weight": weight.grad}


@pytest.mark.parametrize(
    ("shape", "trains", "options"),
    [
        ((2, 9), (True, True), {}),
        ((2100,), (False, True), {"reduction": "sum", "ignore_index": 7, "soft_cap": 2.0}),
        ((), (True, False), {}),
    ],
)
def test_it_is_pytorchs_loss(shape, trains, options):
    labels = labels_for(shape, options.get("ignore_index", -100)).clamp(min=-100 * bool(shape))
    labels = labels.int() if options else labels
    got = outcome(f8c.linear_cross_entropy, labels, trains, recipe="none", **options)
    assert_near(got, outcome(reference, labels, trains, **options), 1e-5)


def test_float8_is_near_and_delayed_scaling_measures_each_call():
    labels = labels_for((4, 16))
    got, want = outcome(f8c.linear_cross_entropy, labels), outcome(reference, labels)
    assert_near(got, want, 0.1)
    assert relative_error(got["x"], want["x"]) > 0.01
    for _ in range(2):
        assert_same(outcome(f8c.linear_cross_entropy, labels, recipe="delayed"), got)
        torch.optim.SGD([nn.Parameter(batch())]).step()


def test_it_takes_strided_labels_no_grad_a_checkpoint_and_a_second_backward_pass():
    labels = labels_for((2, 18))[:, ::2]
    want = outcome(f8c.linear_cross_entropy, labels.contiguous())

    def twice(*tensors):
        loss = checkpoint(f8c.linear_cross_entropy, *tensors, use_reentrant=False)
        torch.autograd.grad(loss, tensors[:2], retain_graph=True)
        with torch.no_grad():
            assert_same(f8c.linear_cross_entropy(*tensors), loss.detach())
        return loss

    assert_same(outcome(twice, labels), want)


def test_autocast_narrows_x_and_leaves_the_gradients_f32():
    labels = labels_for((2, 9))
    with torch.autocast(DEVICE.type, torch.bfloat16):
        got = outcome(f8c.linear_cross_entropy, labels, recipe="none")
    want = outcome(reference, labels)
    assert_near(got, want, 2**-6)
    assert relative_error(got["x"], want["x"]) > 2**-12


@pytest.mark.parametrize("trains", [(True, True), (True, False)])
def test_a_step_has_the_flops_of_the_plain_head(trains):
    def flops(loss_of):
        with FlopCounterMode(display=False) as counter:
            outcome(loss_of, labels_for((2, 9)), trains)
        return counter.get_total_flops()

    assert flops(f8c.linear_cross_entropy) == flops(reference) > 0


@pytest.mark.parametrize("backend", ["aot_eager", only_in_full("inductor")])
def test_torch_compile_has_one_graph_and_the_same_bits(backend):
    compiled = torch.compile(f8c.linear_cross_entropy, backend=backend, fullgraph=True)
    for shape in ((2, 9), (3, 5), (4, 7)):
        got, want = (
            outcome(each, labels_for(shape), recipe="delayed")
            for each in (compiled, f8c.linear_cross_entropy)
        )
        assert_same(got, want)


def test_a_captured_block_may_call_it_with_a_tied_weight():
    def formula(m, x, loss_of):
        return loss_of(m.fc(x).relu(), m.fc.weight, labels, recipe="none")

    module, labels = Formula(formula).to(DEVICE), labels_for((2, 8)).clamp(max=WIDTH - 1)
    report = f8c.convert(model := copy.deepcopy(module), "none")
    got = step(model, batch(), lambda x: model(x, f8c.linear_cross_entropy))
    assert_near(got, step(module, batch(), lambda x: module(x, reference)), 1e-5)
    assert report.regions and not report.unfused


@pytest.mark.parametrize("label", [VOCABULARY, -1])
def test_a_label_outside_the_vocabulary_gives_nan(label):
    labels = labels_for((2, 9))
    labels[1, 2] = label
    assert outcome(f8c.linear_cross_entropy, labels)["loss"].isnan()


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        (
            {"labels": labels_for((2, 7))},
            ValueError,
            r"labels of the shape \[2, 8\], but got \[2, 7",
        ),
        ({"labels": batch(shape=(2, 8))}, TypeError, "int32, but got torch.float32"),
        ({"labels": [1]}, TypeError, "labels to be a tensor, but got list"),
        ({"weight": batch(shape=(WIDTH, 9))}, ValueError, r"got \[2, 8, 32\] and \[32, 9\]"),
        ({"x": batch().half()}, TypeError, "one type outside autocast"),
        ({"x": batch().double()}, f8c.UnsupportedError, "input has the type torch.float64"),
        ({"x": batch().to("meta")}, ValueError, "weight on meta"),
        ({"reduction": "none"}, ValueError, "'mean' or 'sum', but got 'none'"),
        ({"soft_cap": -1}, ValueError, "positive number or None, but got -1"),
        ({"ignore_index": None}, TypeError, "an int, but got None"),
        ({"recipe": "fastest"}, f8c.Error, "fastest"),
    ],
)
def test_bad_arguments_are_named(change, error, message):
    good = {"x": batch(), "weight": batch(shape=(VOCABULARY, WIDTH)), "labels": labels_for((2, 8))}
    with pytest.raises(error, match=message):
        f8c.linear_cross_entropy(**good | change)


def causal(family="Llama", layers=1, **options):
    options = {"num_hidden_layers": layers, "initializer_range": 0.3, "use_cache": False} | options
    return tiny_model(family, transformers.AutoModelForCausalLM, **options)


def tokens_for(seed=0):
    return torch.randint(1, 64, (2, 8), generator=torch.Generator().manual_seed(seed)).to(DEVICE)


def trained(model, call=None, seed=0, **options):
    model.zero_grad()
    tokens = tokens_for(seed)
    call = model if call is None else call
    output = call(tokens, labels=tokens.masked_fill(tokens < 9, -100), **options)
    output[0].backward()
    gradients = {name: whole(each.grad) for name, each in model.named_parameters()}
    return {"loss": output[0].detach()} | gradients


@pytest.mark.parametrize(
    ("family", "options"),
    [
        only_in_full("Llama", {"layers": 0}),  # The model itself is then a captured block.
        ("Gemma2", {"final_logit_softcapping": 1.5, "tie_word_embeddings": True}),
        ("Cohere", {"logit_scale": 0.3}),
        only_in_full("Granite", {"logits_scaling": 3.0}),
        only_in_full("GPT2", {"resid_pdrop": 0, "embd_pdrop": 0, "attn_pdrop": 0}),
        only_in_full("Mixtral", {"output_router_logits": True}),
    ],
)
def test_a_model_has_its_own_loss_and_no_logits(family, options):
    plain = causal(family, **options)
    model, tokens = converted(plain, "none", fuse_loss=True), tokens_for()
    count = torch.tensor(40, device=DEVICE)
    for call in ({}, {"num_items_in_batch": count, "shift_labels": tokens.flip(1)}):
        assert_near(trained(model, **call), trained(plain, **call), 1e-5)
    assert model(tokens, labels=tokens).logits is None
    as_tuples = [each(tokens, labels=tokens, return_dict=False) for each in (model, plain)]
    assert len(as_tuples[0]) == len(as_tuples[1]) - 1
    assert_near(*({"logits": each(tokens).logits} for each in (model, plain)), 1e-5)
    assert f8c.Report(model).taken["lm_head"] == "Linear, none, with the loss"


def test_a_copy_a_pickle_and_a_state_dict_resume_with_the_same_bits():
    def make():
        f8c.convert(model := causal(), "none")
        f8c.convert(model, "delayed", filter=lambda _, name: name == "lm_head", fuse_loss=True)
        return model

    trained(model := make())
    f8c.end_step(model)
    torch.save(model, file := io.BytesIO())
    fresh = make()
    fresh.load_state_dict(model.state_dict())
    others = (
        torch.load(io.BytesIO(file.getvalue()), weights_only=False),
        copy.deepcopy(model),
        fresh,
    )
    want = trained(model, seed=1)
    for each in others:
        assert_same(trained(each, seed=1), want)
        assert f8c.scaling_state(each) == f8c.scaling_state(model)
        assert each(tokens_for(), labels=tokens_for()).logits is None


@pytest.mark.full
@pytest.mark.parametrize("option", ["keep_casts", "fuse_accumulation"])
def test_micro_batches_add_up_in_a_tied_head(option):
    plain, tokens = causal(tie_word_embeddings=True), tokens_for()
    models = [converted(plain, fuse_loss=True, **each) for each in ({option: True}, {})]
    for model in models * 2:
        model(tokens, labels=tokens).loss.backward()
    assert_near(*({k: v.grad for k, v in each.named_parameters()} for each in models), 1e-6)


def test_a_new_head_is_fused_and_revert_or_another_conversion_ends_that():
    model, tokens = converted(causal(), "none", fuse_loss=True), tokens_for()
    model.lm_head = nn.Linear(WIDTH, 64, bias=False, device=DEVICE)
    assert model(tokens, labels=tokens).logits is None
    f8c.convert(again := copy.deepcopy(model), "none")
    f8c.revert(model)
    assert type(model.lm_head) is nn.Linear
    assert_near(*({"logits": e(tokens, labels=tokens).logits} for e in (again, model)), 1e-5)


def test_torch_compile_takes_the_model_as_one_graph():
    model = converted(causal("Gemma2", 0, final_logit_softcapping=1.5), "none", fuse_loss=True)
    compiled = torch.compile(model, backend="aot_eager", fullgraph=True)
    assert_same(trained(model, compiled), trained(model))
    assert compiled(tokens_for(), labels=tokens_for()).logits is None


@pytest.mark.full
def test_a_graph_break_inside_the_model_changes_nothing():
    model = converted(causal(), "none", fuse_loss=True)
    want, compiled = trained(model), torch.compile(model, backend="eager")
    model.model.norm.register_forward_hook(lambda *_: torch._dynamo.graph_break())
    assert_near(trained(model, compiled), want, 1e-5)
    assert compiled(tokens_for(), labels=tokens_for()).logits is None


@pytest.mark.full
def test_the_trainer_gets_its_own_losses_over_micro_batches(tmp_path):
    pytest.importorskip("accelerate")  # A machine that runs the GPU pack need not have it.
    from f8c.trainers.transformers import Float8Callback

    rows = [tokens_for(seed)[0].cpu() for seed in range(8)]
    data = [{"input_ids": each, "labels": each.masked_fill(each < 20, -100)} for each in rows]
    sizes = {"max_steps": 2, "per_device_train_batch_size": 2, "gradient_accumulation_steps": 2}
    args = transformers.TrainingArguments(tmp_path, use_cpu=DEVICE.type == "cpu", **sizes)
    plain, losses = causal(), []
    for callbacks in ([Float8Callback("none", fuse_loss=True)], []):
        options = {"train_dataset": data, "eval_dataset": data, "callbacks": callbacks}
        trainer = transformers.Trainer(copy.deepcopy(plain), args, **options)
        losses.append((trainer.train().training_loss, trainer.evaluate()["eval_loss"]))
    assert losses[0] == pytest.approx(losses[1], rel=1e-5)


def test_the_reports_show_the_head():
    model = converted(causal(layers=0), fuse_loss=True)
    found = f8c.numerics(model, lambda: model(tokens_for(), labels=tokens_for()).loss)
    assert [(each.name, len(each.gemms)) for each in found.layers] == [("lm_head", 3)]
    assert 0.01 < found.gradient_error < 0.2
    (region,) = f8c.explain(model, tokens=64).regions
    assert sum(each.flops for each in region.steps if each.kind == "gemm") == 6 * 64 * WIDTH * 64
    assert "f8.linear_cross_entropy" in model.mlir


@pytest.mark.parametrize(
    ("make", "options", "reason"),
    [
        (lambda: causal("Phi"), {}, "its head has a bias"),
        (lambda: causal().model, {}, "LlamaModel has no Hugging Face model with a head"),
        (causal, {"filter": lambda _, name: name != "lm_head"}, "the filter refuses it"),
    ],
)
def test_convert_refuses_a_head_that_does_not_fit_and_changes_nothing(make, options, reason):
    with pytest.raises(f8c.UnsupportedError, match=f"cannot fuse the model's loss, .*{reason}"):
        f8c.convert(model := make(), fuse_loss=True, **options)
    assert not any(isinstance(each, f8c.Compiled) for each in model.modules())


def flat(logits, labels, **options):
    return F.cross_entropy(logits.view(-1, 64), labels.flatten(), **options)


REFUSED_LOSSES = [
    (lambda z, y: flat(z, y, label_smoothing=0.1), "the argument 'label_smoothing'"),
    (lambda z, y: flat(z, y, reduction="none").mean(), "no mean or sum"),
    (lambda z, y: flat(z, y) + z.logsumexp(-1).mean(), "for 'logsumexp'"),
    (lambda z, y: flat(z + 1, y), "for 'a sum'"),
    (lambda z, y: flat(torch.ones_like(y[..., None]) * z, y), "for '.*mul"),
    (lambda z, y: flat(z[..., :32], y), "no slice of their tokens"),
    (lambda z, y: None, "computes no loss"),
]


def test_a_loss_that_needs_the_logits_is_refused():
    model, tokens = converted(causal(), "none", fuse_loss=True), tokens_for()
    for loss, reason in REFUSED_LOSSES:
        model.loss_function = lambda logits, labels, loss=loss, **_: loss(logits, labels)
        with pytest.raises(f8c.UnsupportedError, match=reason):
            model(tokens, labels=tokens)
    assert model(tokens).logits.shape == (2, 8, 64)


def test_a_loss_may_shift_the_logits_but_no_hook_may_want_them():
    plain = causal()
    plain.loss_function = lambda logits, labels, **_: flat(
        logits[..., :-1, :].contiguous(), labels[..., 1:]
    )
    model = converted(plain, "none", fuse_loss=True)
    assert_near(trained(model), trained(plain), 1e-5)
    model.lm_head.register_forward_hook(lambda *_: None)
    with pytest.raises(f8c.UnsupportedError, match="a hook on its head must see the logits"):
        trained(model)


def check_ranks():
    """Both ranks have one batch, so that averaging changes no gradient."""
    plain, mesh = causal("Qwen3"), init_device_mesh("cpu", (2,))
    want = trained(converted(plain, fuse_loss=True))
    for units in (lambda m: [m.lm_head], lambda m: [[m.model.norm, m.lm_head]], lambda m: []):
        report = f8c.convert(model := copy.deepcopy(plain), fuse_loss=True, float8_all_gather=True)
        for part in (*model.model.layers, *units(model)):
            fully_shard(part, mesh=mesh)
        fully_shard(model, mesh=mesh)
        for part in filter(lambda each: hasattr(each, "unshard"), model.modules()):
            part.set_force_sum_reduction_for_comms(True)  # PyTorch 2.8's gloo does not average.
        assert_same(trained(model), want)
        assert [*report.gathered_wide] == ["lm_head"] and "f8.concat" in model.mlir
    model = converted(plain, fuse_loss=True)
    parallelize_module(model.lm_head, mesh, ColwiseParallel())
    with pytest.raises(f8c.UnsupportedError, match="tensor parallelism"):
        trained(model)


@pytest.mark.cpu
@pytest.mark.full
def test_fsdp2_changes_no_bit_and_a_parallel_head_is_refused():
    run_ranks(2, check_ranks)
