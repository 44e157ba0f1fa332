"""Tensor and sequence parallelism, alone and with FSDP2. On a GPU, every check runs on one rank."""

import copy
import re
from pathlib import Path
from unittest import mock

import pytest
import torch
import torch.distributed as dist
from ranks import counting_traffic, outcomes_of_ranks, run_ranks, whole
from support import DEVICE, assert_near, assert_same, batch, converted, relative_error, tiny_model
from torch import nn
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor import Replicate, Shard
from torch.distributed.tensor.parallel import (
    ColwiseParallel,
    PrepareModuleInput,
    RowwiseParallel,
    SequenceParallel,
    parallelize_module,
)
from torch.utils.checkpoint import checkpoint

import f8c

WIDTH, HIDDEN, TOKENS = 64, 160, 12
MLP = ["mlp.gate", "mlp.up", "mlp.down"]


class Norm(nn.Module):
    """As Llama writes it."""

    def __init__(self):
        super().__init__()
        self.weight = nn.Parameter(torch.rand(WIDTH) + 0.5)

    def forward(self, x):
        wide = x.to(torch.float32)
        wide = wide * torch.rsqrt(wide.pow(2).mean(-1, keepdim=True) + 1e-6)
        return self.weight * wide.to(x.dtype)


class Mlp(nn.Module):
    def __init__(self):
        super().__init__()
        self.gate, self.up = nn.Linear(WIDTH, HIDDEN, bias=False), nn.Linear(WIDTH, HIDDEN)
        self.down = nn.Linear(HIDDEN, WIDTH)

    def forward(self, x):
        return self.down(nn.functional.silu(self.gate(x)) * self.up(x))


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm, self.mlp = Norm(), Mlp()

    def forward(self, x):
        return x + self.mlp(self.norm(x))


def plan(style):
    """The inputs of a block are whole under "tensor", and otherwise divided by tokens."""
    if style == "tensor":
        return {
            "mlp.gate": ColwiseParallel(),
            "mlp.up": ColwiseParallel(),
            "mlp.down": RowwiseParallel(),
        }
    given = Shard(1) if style == "sequence, by layer" else Replicate()
    styles = {name: ColwiseParallel(input_layouts=given) for name in MLP[:2]}
    styles |= {"norm": SequenceParallel(), "mlp.down": RowwiseParallel(output_layouts=Shard(1))}
    if style == "sequence":
        styles["mlp"] = PrepareModuleInput(
            input_layouts=Shard(1), desired_input_layouts=Replicate()
        )
    return styles


def stack():
    return nn.Sequential(Block(), Block()).to(DEVICE)


def parallelize(model, style, mesh=None):
    mesh = mesh or init_device_mesh(DEVICE.type, (dist.get_world_size(),))
    for block in model:
        parallelize_module(block, mesh, plan(style))
    return model


def step(model, style="tensor", mesh=None, seed=0, call=None, tokens=TOKENS):
    """The whole result and gradients, for one batch that all ranks along `mesh` share."""
    group = mesh.get_group() if mesh else dist.group.WORLD
    count, rank = (1, 0) if style == "tensor" else (group.size(), group.rank())
    dtype = next(model.parameters()).dtype
    x, dy = (
        batch(seed + i, (2, tokens, WIDTH), dtype, 2.0**seed).chunk(count, 1)[rank] for i in (0, 9)
    )
    model.zero_grad()
    y = (call or model)(x := x.contiguous().requires_grad_())
    y.backward(dy.contiguous())
    found = {"y": y.detach() + 0, "x": x.grad + 0}
    for name, own in found.items() if count > 1 else ():
        dist.all_gather(parts := [torch.empty_like(own) for _ in range(count)], own, group)
        found[name] = torch.cat(parts, 1)
    return found | {name: whole(each.grad) for name, each in model.named_parameters()}


def assert_at_float8_noise(got, alone, exact):
    """Each tensor is about as far from the exact one as it is on one rank."""
    for name, want in exact.items():
        assert relative_error(got[name], want) <= 1.25 * relative_error(alone[name], want) + 1e-6, (
            name
        )


def check_agreement(recipes, styles):
    plain = stack()
    for style in styles:
        for recipe in recipes:
            before = parallelize(converted(plain, recipe), style)
            report = f8c.convert(after := parallelize(copy.deepcopy(plain), style), recipe)
            assert_same(got := step(before, style), step(after, style))
            assert_at_float8_noise(got, step(converted(plain, recipe)), step(plain))
            assert relative_error(got["y"], step(plain)["y"]) > 1e-3
            assert len(report.taken) == 6 and not report.left and not report.unfused, report
            assert report.regions["1"] == [[f"1.{name}" for name in MLP]], report
        assert_near(step(parallelize(converted(plain, "none"), style), style), step(plain), 1e-5)


def check_traffic():
    """An input's gradient takes one all-reduce, where DTensor alone has one for each layer."""
    plain = stack().bfloat16()
    model, wide = (
        parallelize(converted(plain), "tensor"),
        parallelize(copy.deepcopy(plain), "tensor"),
    )
    counts = []
    for each in (model, wide):
        x = batch(0, (2, TOKENS, WIDTH), torch.bfloat16).requires_grad_()
        each(x)
        with counting_traffic() as traffic:
            each(x).sum().backward()
        counts.append(traffic.calls["all_reduce"])
    assert counts == [4, 6] or dist.get_world_size() == 1


def check_float8_activations(recipes):
    """The gathered bytes are those that each layer would have cast itself from a wide gather."""
    plain, local = stack().bfloat16(), 2 * TOKENS * WIDTH // dist.get_world_size()
    for recipe in recipes:
        narrow, wide = (parallelize(converted(plain, recipe), "sequence") for _ in range(2))
        for seed in range(3):
            got = step(narrow, "sequence", seed=seed)
            with pytest.MonkeyPatch.context() as patch:
                patch.setattr("f8c._fusion.fuse.crossing_cast", lambda _: None)
                assert_same(got, step(wide, "sequence", seed=seed))
            f8c.end_step(narrow), f8c.end_step(wide)
        assert f8c.scaling_state(narrow) == f8c.scaling_state(wide)
        x = batch(0, (2, TOKENS // dist.get_world_size(), WIDTH), torch.bfloat16).requires_grad_()
        for model, size in (
            (narrow, 2 * local if recipe == "rowwise" else local + 4),
            (wide, 2 * local),
        ):
            with counting_traffic() as traffic:
                model(x)
            assert traffic.bytes["all_gather"] == 2 * size or dist.get_world_size() == 1


def check_other_calls():
    plain = stack()
    model = parallelize(converted(plain, "delayed"), "sequence")
    want = step(model, "sequence")
    repeated = lambda x: checkpoint(model, x, use_reentrant=False)  # noqa: E731
    assert_same(step(model, "sequence", call=repeated), want)
    for tokens in (4, 20, 8):
        got = step(model, "sequence", tokens=tokens)
        assert_at_float8_noise(
            {"y": got["y"]},
            step(converted(plain), tokens=tokens),
            {"y": step(plain, tokens=tokens)["y"]},
        )
        assert [f"1.{name}" for name in MLP] in sum(f8c.Report(model).regions.values(), [])
    with torch.compiler.set_stance("force_eager"):
        assert_at_float8_noise(step(model, "sequence"), step(converted(plain)), step(plain))
    kept = parallelize(converted(plain, "delayed", keep_casts=True), "sequence")
    assert_same(step(kept, "sequence"), want)
    with torch.no_grad():
        for each in (*kept.parameters(), *model.parameters()):
            each.mul_(0.5)
    assert_same(step(kept, "sequence"), step(model, "sequence"))


def check_compiled(backend):
    plain = stack()
    model = parallelize(converted(plain), "sequence")
    for block in model:
        block.compile(backend=backend, fullgraph=True)
    assert_at_float8_noise(step(model, "sequence"), step(converted(plain)), step(plain))
    assert len(f8c.explain(model).regions) == (2 if backend == "inductor" else 6)


def check_llama():
    """Hugging Face's layer, with attention between its regions. Each rank rotates its own heads."""
    plain = tiny_model("Llama", use_cache=False, num_attention_heads=8, num_key_value_heads=4)
    model = converted(plain)
    styles = {f"self_attn.{each}_proj": ColwiseParallel() for each in "qkv"}
    styles |= {"mlp.gate_proj": ColwiseParallel(), "mlp.up_proj": ColwiseParallel()}
    styles |= {"self_attn.o_proj": RowwiseParallel(), "mlp.down_proj": RowwiseParallel()}
    for layer in model.layers:
        parallelize_module(layer, init_device_mesh(DEVICE.type, (dist.get_world_size(),)), styles)
    tokens = torch.arange(24, device=DEVICE).view(2, 12)
    got, alone, exact = (
        {"y": e(tokens).last_hidden_state} for e in (model, converted(plain), plain)
    )
    assert_at_float8_noise(got, alone, exact)
    assert model.layers[1].mlir.count("f8.concat") == 2
    calls = [[name.rpartition(".")[2] for name in e] for e in f8c.Report(model).regions["layers.1"]]
    assert calls == [
        ["q_proj", "k_proj", "v_proj"],
        ["o_proj"],
        ["gate_proj", "up_proj", "down_proj"],
    ], f8c.Report(model)


def check_transformers_own_plan(folder):
    import transformers

    plain = tiny_model("Llama", transformers.AutoModelForCausalLM, use_cache=False)
    plain.save_pretrained(folder)
    dist.barrier()
    config = transformers.DistributedConfig(tp_size=dist.get_world_size())
    model = type(plain).from_pretrained(folder, distributed_config=config)
    report, tokens = f8c.convert(model), torch.arange(24, device=DEVICE).view(2, 12)

    def outcome(model):
        (result := model(tokens, labels=tokens)).loss.backward()
        with torch.no_grad():
            found = {"y": result.logits.detach(), "evaluated": model(tokens).logits}
        gradients = [whole(each.grad).flatten() for each in model.parameters()]
        model.zero_grad()
        return found | {"gradients": torch.cat(gradients)}

    got, exact = outcome(model), outcome(copy.deepcopy(plain))
    assert_at_float8_noise(got, outcome(converted(plain)), exact)
    assert not report.left and not report.unfused, report
    assert [len(each) for each in report.regions["model.layers.1"]] == [3, 1, 3], report
    assert relative_error(got["evaluated"], exact["y"]) > 1e-3
    f8c.convert(model, "none")
    assert_near(outcome(model), exact, 1e-5)
    f8c.revert(model)
    assert_near(outcome(model), exact, 1e-5)


class Writing(Mlp):
    def forward(self, x):
        hidden = self.up(x)
        hidden.mul_(3)
        nn.functional.relu(hidden, inplace=True)
        return self.down(hidden + self.gate(x))


def check_dtensors_between_layers():
    mesh = init_device_mesh(DEVICE.type, (dist.get_world_size(),))
    styles = {name: ColwiseParallel(use_local_output=False) for name in ("gate", "up")}
    for kind, calls in ((Mlp, 1), (Writing, 3)):
        model = converted(plain := nn.Sequential(kind()).to(DEVICE), "none")
        parallelize_module(model[0], mesh, styles | {"down": RowwiseParallel()})
        assert_near(step(model), step(plain), 1e-5)
        assert len(sum(f8c.Report(model).regions.values(), [])) == calls


def check_manual():
    mesh = init_device_mesh(DEVICE.type, (dist.get_world_size(),))
    page = (Path(__file__).parents[2] / "docs/distributed.md").read_text()
    for block in re.findall(r"```python\n(.*?)```", page, re.DOTALL):
        model = stack()
        vars(model)["layers"] = list(model)
        exec(block, {"f8c": f8c, "torch": torch, "model": model, "mesh": mesh})
        model(batch(0, (2, TOKENS, WIDTH))).sum().backward()
        report = f8c.Report(model)
        assert len(report.regions) == 2 and not report.gathered_wide, report


def check_two_ranks():
    check_agreement(["tensorwise"], ["tensor", "sequence"])
    check_traffic()
    check_float8_activations(["delayed"])
    check_dtensors_between_layers()
    check_manual()


def check_with_fsdp(recipes):
    """Both rows of the mesh have the same batch, so averaging changes no gradient."""
    side = round(dist.get_world_size() ** 0.5)
    mesh, plain = init_device_mesh(DEVICE.type, (side, side), mesh_dim_names=("dp", "tp")), stack()

    def shard(model, over):
        for part in [*model, model]:
            fully_shard(part, mesh=over)
            part.set_force_sum_reduction_for_comms(True)  # PyTorch 2.8's gloo does not average.
        return model

    for recipe in recipes:
        models = [converted(plain, recipe, float8_all_gather=each) for each in (True, False)]
        narrow, wide = (shard(parallelize(e, "sequence", mesh["tp"]), mesh["dp"]) for e in models)
        for seed in range(2):
            got = step(narrow, "sequence", mesh["tp"], seed)
            assert_same(got, step(wide, "sequence", mesh["tp"], seed))
            f8c.end_step(narrow), f8c.end_step(wide)
            if seed == 0:
                assert_at_float8_noise(got, step(converted(plain, recipe)), step(plain))
        report = f8c.Report(narrow)
        assert report.regions["1"] == [[f"1.{name}" for name in MLP]], report
        assert not report.gathered_wide, report

        hybrid = shard(converted(plain, recipe, float8_all_gather=True), mesh)
        with counting_traffic() as traffic:
            hybrid(batch(0, (2, WIDTH))).sum().backward()
        assert traffic.bytes["all_gather"] < sum(each.nbytes for each in plain.parameters()) / 2
        assert_same(step(hybrid), step(shard(converted(plain, recipe), mesh)))


def check_everything_else():
    check_agreement(["delayed", "rowwise", "blockwise"], ["tensor", "sequence"])
    check_agreement(["tensorwise"], ["sequence, by layer"])
    check_float8_activations(["tensorwise", "tensorwise_pow2", "delayed_saturating", "rowwise"])
    check_other_calls()
    check_llama()
    check_compiled("aot_eager")
    check_compiled("inductor")


def ranks(count):
    return 1 if DEVICE.type == "cuda" else count


def test_two_ranks_agree_with_one_and_an_mlp_is_one_call():
    run_ranks(ranks(2), check_two_ranks)


@pytest.mark.full
def test_so_do_two_by_two_with_fsdp2_and_hybrid_sharding():
    run_ranks(ranks(4), check_with_fsdp, ["delayed"])


@pytest.mark.full
def test_so_do_other_recipes_and_models():
    run_ranks(ranks(2), check_everything_else)
    run_ranks(ranks(4), check_with_fsdp, ["tensorwise", "rowwise", "blockwise"])


@pytest.mark.full
@pytest.mark.cpu
def test_so_does_transformers_own_tensor_parallelism(tmp_path):
    pytest.importorskip("accelerate")
    run_ranks(2, check_transformers_own_plan, tmp_path)


def convert_differently():
    model = parallelize(stack(), "sequence")
    f8c.convert(model, ["tensorwise", "rowwise"][dist.get_rank()])
    step(model, "sequence")


@pytest.mark.cpu
def test_ranks_that_convert_differently_get_an_error_that_says_how():
    for status, error in outcomes_of_ranks(2, convert_differently):
        assert status == 1
        assert "but rank 1 converts '0.mlp.gate' with recipe='rowwise'" in error


def hook_one_rank():
    step(model := parallelize(converted(stack()), "tensor"))
    if dist.get_rank() == 0:
        model[1].mlp.up.register_forward_hook(lambda _, inputs, output: print(output.max().item()))
    with mock.patch("f8c._parallel.agreement.PATIENCE_SECONDS", 1.0):
        step(model)


@pytest.mark.cpu
def test_a_rank_that_stops_fusing_alone_does_not_run_other_collectives():
    (status, error), (other, _) = outcomes_of_ranks(2, hook_one_rank)
    assert status == 1 and other != 0
    assert "waiting to run '1' with DTensor's own collectives with the ranks [1]" in error
