"""FSDP2's all-gather in float8. On a GPU, every check runs on one rank."""

import copy
import io
import os
from unittest import mock

import pytest
import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
from ranks import counting_traffic, outcomes_of_ranks, run_ranks, whole
from support import (
    DEVICE,
    PRESETS,
    WORKSPACE,
    assert_same,
    batch,
    converted,
    counting_casts,
    only_in_full,
)
from torch import nn
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import MixedPrecisionPolicy, fully_shard
from torch.distributed.tensor import Shard
from torch.utils.checkpoint import checkpoint

import f8c
from f8c._parallel.gather import input_wrapper
from f8c._product import multiply

WIDTH, HIDDEN = 200, 328
"""Neither is a multiple of 3, nor half of either a multiple of a block."""
RECIPES = "tensorwise", "delayed", "rowwise", "blockwise"
MIXED = MixedPrecisionPolicy(param_dtype=torch.bfloat16, reduce_dtype=torch.float32)
IS_RECENT = input_wrapper() is not None
"""PyTorch 2.8 neither gathers a stack as bytes, nor shards a parameter of integers."""


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.up, self.down = nn.Linear(WIDTH, HIDDEN), nn.Linear(HIDDEN, WIDTH, bias=False)

    def forward(self, x):
        return x + self.down(self.up(x).relu())


class Model(nn.Module):
    def __init__(self, block=Block):
        super().__init__()
        self.blocks = nn.ModuleList([block(), block()])
        self.order, self.recomputes = [0, 1], False

    def forward(self, x):
        for block in (self.blocks[each] for each in self.order):
            x = checkpoint(block, x, use_reentrant=False) if self.recomputes else block(x)
        return self.head(x) if hasattr(self, "head") else x


def shard(model, mesh=None, **options):
    mesh = mesh or init_device_mesh(DEVICE.type, (dist.get_world_size(),))
    for part in [*model.blocks, model]:
        fully_shard(part, mesh=mesh, **{"mp_policy": MIXED} | options)
        part.set_force_sum_reduction_for_comms(True)  # PyTorch 2.8's gloo does not average.
    return model


def loss_of(model, seed):
    x = batch(seed * 8 + dist.get_rank(), (2, 5, WIDTH), spread=2.0 ** (seed % 3))
    return model(x).float().square().mean()


def train(model, steps=3, micro_batches=1, optimizer=None, between=None):
    """Returns every loss and gradient with the final parameters, and the traffic."""
    optimizer = optimizer or torch.optim.AdamW(model.parameters(), lr=0.01, fused=True)
    seen = []
    with counting_traffic() as traffic:
        for step in range(steps):
            optimizer.zero_grad()
            for index in range(micro_batches):
                seen.append(loss := loss_of(model, step * micro_batches + index))
                loss.backward()
            seen += [each.grad.clone() for each in model.parameters() if each.grad is not None]
            optimizer.step()
            between and between(model)
    return [whole(each.detach()) for each in (*seen, *model.parameters())], traffic


def compare(plain, recipe, prepare=shard, options=None, **training):
    """Holds a run with float8 gathers to the bits of one with wide gathers.

    Returns the first's model, its traffic, and its share of the second's bytes.
    """
    options = options or {}
    wide = prepare(converted(plain, recipe, **options))
    narrow = prepare(converted(plain, recipe, float8_all_gather=True, **options))
    (want, of_wide), (got, traffic) = train(wide, **training), train(narrow, **training)
    assert_same(got, want)
    assert f8c.scaling_state(narrow) == f8c.scaling_state(wide)
    sent = [each.bytes["all_gather"] + 2 * each.bytes["all_reduce"] for each in (traffic, of_wide)]
    return narrow, traffic, sent[0] / sent[1] if dist.get_world_size() > 1 else 0


def check_bytes_and_bits(recipes):
    plain, is_group = Model().to(DEVICE), dist.get_world_size() > 1
    for recipe in recipes:
        model, traffic, share = compare(plain, recipe)
        assert share <= 0.55, (recipe, share)
        assert traffic.calls["all_reduce"] == 3 * is_group, recipe
        report = f8c.Report(model)
        assert report.regions["blocks.1"] == [["blocks.1.up", "blocks.1.down"]]
        assert not report.gathered_wide


def check_one_gather_for_both_passes(recipes):
    plain = Model().to(DEVICE)
    for recipe in recipes:
        limit = 0.55 if recipe in ("tensorwise", "delayed", "blockwise") else 1.01
        kept = compare(plain, recipe, lambda model: shard(model, reshard_after_forward=False))
        plain.recomputes = True
        repeated = compare(plain, recipe)
        plain.recomputes = False
        inside = compare(plain, recipe, options={"checkpoint": "full"})
        assert max(kept[2], repeated[2], inside[2]) <= limit, (recipe, kept[2], repeated[2])


def check_ordinary_tensors(folder):
    """The model is sharded on the meta device, and converted last."""
    plain = Model().to(DEVICE)
    first = shard(converted(plain, "delayed", float8_all_gather=True))
    optimizer = torch.optim.AdamW(first.parameters())
    train(first, 2, optimizer=optimizer)
    moments = [each["exp_avg"] for each in optimizer.state.values()]
    for each in (*first.parameters(), *first.state_dict().values(), *moments):
        assert type(each.to_local()) is torch.Tensor
    first.zero_grad()  # PyTorch 2.11 cannot copy the gradients of any sharded model.
    torch.save(copy.deepcopy([*first.parameters()]), io.BytesIO())
    dcp.save(
        {"model": first.state_dict(), "scales": f8c.scaling_state(first)}, checkpoint_id=folder
    )

    second = shard(copy.deepcopy(plain).to("meta")).to_empty(device=DEVICE)
    f8c.convert(second, "delayed", float8_all_gather=True)
    state = {"model": second.state_dict(), "scales": f8c.scaling_state(second)}
    dcp.load(state, checkpoint_id=folder)
    second.load_state_dict(state["model"])
    f8c.load_scaling_state(second, state["scales"])
    assert_same(train(second, 1)[0], train(first, 1)[0])

    f8c.revert(second)
    wide = shard(copy.deepcopy(plain))
    wide.load_state_dict(second.state_dict())
    assert_same(train(second, 1)[0], train(wide, 1)[0])


def assert_unchanged_by_float8_gathers(run, plain=None, prepare=shard, recipe="tensorwise", **more):
    plain = (plain or Model()).to(DEVICE)
    models = (converted(plain, recipe, float8_all_gather=each, **more) for each in (True, False))
    assert_same(*(run(prepare(each)) for each in models))


def check_unseen_changes():
    """No version counter shows them, and no optimizer announces them."""

    def between_micro_batches(model):
        losses, optimizer = [], torch.optim.SGD(model.parameters(), lr=0.01)
        for step in range(4):
            losses.append(loss := loss_of(model, step))
            loss.backward()
            with torch.no_grad():
                losses.append(loss_of(model, 7))
            for each in model.parameters():
                each.data.to_local().mul_(1.5)
            if step % 2 == 0:
                optimizer.step()
        return losses

    @torch.no_grad()
    def between_branches(model):
        losses = []
        for model.order in ([0], [1]):
            losses.append(loss_of(model, 0))
            for each in model.parameters():
                each.data.to_local().mul_(4)
        return losses

    assert_unchanged_by_float8_gathers(between_micro_batches)
    assert_unchanged_by_float8_gathers(between_branches)


def check_unusual_loops():
    def calling(action):
        def run(model):
            action(model)
            return train(model, 2, between=action)[0]

        return run

    assert_unchanged_by_float8_gathers(calling(lambda model: model.blocks[0].unshard()))
    assert_unchanged_by_float8_gathers(calling(lambda m: m.blocks[1].unshard(async_op=True)))

    twice = Model()
    twice.order = [0, 0, 1, 1]
    assert_unchanged_by_float8_gathers(calling(id), twice, recipe="delayed")

    def uneven_batches(model):
        """The budget has only the rank with many tokens recompute."""
        for seed in range(3):
            model(batch(seed, (1, 8 if dist.get_rank() else 256, WIDTH))).sum().backward()
            f8c.end_step(model)
        return [whole(each.grad) for each in model.parameters()]

    assert_unchanged_by_float8_gathers(
        uneven_batches, twice, recipe="rowwise", memory_budget=WORKSPACE + 1_800_000
    )


class Reading(Block):
    def forward(self, x):
        return super().forward(x) * self.up.weight.float().square().mean().to(x.dtype)


class Short(Block):
    """On 3 ranks, the last shards of `few` are short and empty."""

    def __init__(self):
        super().__init__()
        self.few, self.more = nn.Linear(WIDTH, 2), nn.Linear(WIDTH, 4)
        self.twin = nn.Linear(WIDTH, HIDDEN)
        self.twin.weight = self.up.weight

    def forward(self, x):
        gate = self.few(x).sum(-1, keepdim=True) + self.more(x).mean(-1, keepdim=True)
        return super().forward(x) * gate.tanh() + self.twin(x)[..., :WIDTH]


class Stack(nn.Linear):
    _f8c_multiplies_itself = True

    def __init__(self):
        super().__init__(WIDTH, 2 * 216, bias=False)
        self.weight = nn.Parameter(self.weight.detach().view(2, 216, WIDTH))

    def forward(self, x):
        return multiply(self, x, self.weight, self.bias).unflatten(-1, (2, -1))


class Stacked(nn.Module):
    def __init__(self):
        super().__init__()
        self.both = Stack()

    def forward(self, x):
        return x + self.both(x).prod(-2)[..., :WIDTH]


def check_unusual_weights(recipes):
    for recipe in recipes:
        model, *_ = compare(Model(Short).to(DEVICE), recipe, options={"insist": True})
        assert f8c.Report(model).gathered_wide["blocks.0.up"] == "another module shares it"
        has_two_casts = recipe in ("rowwise", "mxfp8")  # With their scales, they outweigh 4 rows.
        assert "blocks.0.more" not in f8c.Report(model).gathered_wide or has_two_casts

        by_rows = lambda model: shard(model, shard_placement_fn=lambda _: Shard(1))  # noqa: E731
        share = compare(Model(Stacked).to(DEVICE), recipe, by_rows)[2]
        # MX adds an f32 scale for 32 values, and a scale and an amax for each block that is cut.
        limit = 0.65 if recipe == "mxfp8" else 0.55
        assert share <= (limit if IS_RECENT else 1), (recipe, share)

    model, *_ = compare(Model(Reading).to(DEVICE), recipes[0])
    assert f8c.Report(model).gathered_wide.keys() == {"blocks.0.up", "blocks.1.up"}


def check_kept_casts(recipes):
    plain = Model().to(DEVICE)
    for recipe in recipes:
        want, _ = train(shard(converted(plain, recipe)), 2, 8)
        for gathers in (False, True):
            model = shard(converted(plain, recipe, keep_casts=True, float8_all_gather=gathers))
            with counting_casts() as casts:
                got, traffic = train(model, 2, 8)
            assert_same(got, want)
            # A shard's two casts are made apart, each when its pass first needs it.
            assert casts.call_count == 2 * 4 * (2 if gathers and recipe == "rowwise" else 1)
            assert traffic.calls["all_reduce"] == 2 * gathers * (dist.get_world_size() > 1)


def check_accumulation():
    plain = Model().to(DEVICE)
    _, traffic, _ = compare(plain, "delayed", steps=2, micro_batches=2)
    assert traffic.calls["all_reduce"] == 4 * (dist.get_world_size() > 1)

    def gradients(**options):
        model = shard(converted(plain, float8_all_gather=True, **options))
        for index in range(3):
            model.set_requires_gradient_sync(index == 2)
            loss_of(model, index).backward()
        return [whole(each.grad) for each in model.parameters()]

    torch.testing.assert_close(gradients(fuse_accumulation=True), gradients(), rtol=0.01, atol=1e-3)


def check_stored_weights():
    """The model is f32, and only FSDP2 makes it bf16."""
    plain = Model().to(DEVICE, torch.bfloat16).float()
    for block in plain.blocks:
        block.down.requires_grad_(False)
    model = converted(plain, "blockwise", float8_all_gather=True)
    assert f8c.store_frozen(model) == ["blocks.0.down", "blocks.1.down"]
    wide = shard(converted(plain, "blockwise"))
    (got, traffic), (want, of_wide) = train(shard(model), 2), train(wide, 2)
    assert_same(got[:10], want[:10])
    assert traffic.bytes["all_gather"] <= 0.55 * of_wide.bytes["all_gather"]
    saved = model.state_dict()
    assert saved["blocks.0.down.weight"].dtype == torch.float8_e4m3fn
    before = loss_of(model, 0)
    model.load_state_dict(saved)
    assert_same(loss_of(model, 0), before)


def check_numerics():
    plain = Model().to(DEVICE)
    plain.head = nn.Linear(WIDTH, WIDTH, device=DEVICE)
    models = [shard(converted(plain, float8_all_gather=each)) for each in (False, True)]
    with torch.no_grad():
        loss_of(models[1], 0)  # It leaves the root's own parameters gathered.
    wide, narrow = (f8c.numerics(each, lambda each=each: loss_of(each, 0)) for each in models)
    assert 0.01 < narrow.gradient_error == wide.gradient_error < 0.2
    assert not f8c.Report(models[1]).gathered_wide


def check_compiled():
    def compiled(model):
        for block in model.blocks:
            block.compile(backend="aot_eager", fullgraph=True)
        return shard(model)

    assert compare(Model().to(DEVICE), "rowwise", compiled)[2] <= 0.55


def check_torchaos_flag():
    from torchao.float8 import Float8LinearConfig

    plain = Model().to(DEVICE)
    configs = (Float8LinearConfig(enable_fsdp_float8_all_gather=each) for each in (True, False))
    (got, narrow), (want, wide) = (train(shard(converted(plain, each)), 1) for each in configs)
    assert_same(got, want)
    assert narrow.bytes["all_gather"] <= 0.55 * wide.bytes["all_gather"]


def check_two_ranks(folder):
    check_bytes_and_bits(RECIPES)
    check_one_gather_for_both_passes(["rowwise"])
    check_ordinary_tensors(folder)
    check_unseen_changes()
    check_kept_casts(["delayed"])
    if IS_RECENT:
        check_stored_weights()


def check_three_ranks(recipes):
    check_bytes_and_bits(recipes)
    check_unusual_weights(["blockwise"])


def check_everything_else():
    others = [each for each in PRESETS if each not in RECIPES]
    for recipe in others:
        compare(Model().to(DEVICE), recipe)
    check_one_gather_for_both_passes([*RECIPES, "mxfp8"])
    check_unusual_weights(["delayed", "rowwise", "mxfp8"])
    check_kept_casts(["tensorwise", "rowwise", "blockwise", "tensorwise_pow2"])
    check_unusual_loops()
    check_accumulation()
    check_numerics()
    check_compiled()
    check_torchaos_flag()


def ranks(count):
    return 1 if DEVICE.type == "cuda" else count


def test_two_ranks_gather_half_the_bytes_and_get_the_same_bits(tmp_path):
    run_ranks(ranks(2), check_two_ranks, tmp_path)


@pytest.mark.parametrize("recipes", [("blockwise",), only_in_full(RECIPES)], ids=len)
def test_so_do_three_ranks_with_short_and_empty_shards(recipes):
    run_ranks(ranks(3), check_three_ranks, recipes)


@pytest.mark.full
@pytest.mark.parametrize("count", [1, 2, 3])
def test_so_do_other_recipes_and_compiled_blocks(count):
    run_ranks(ranks(count), check_everything_else)


def convert_differently(how):
    model, is_odd = Model(), dist.get_rank() == 1
    recipe = "rowwise" if is_odd and how == "recipe" else "tensorwise"
    wants = lambda _, name: not (is_odd and how == "filter" and name == "blocks.1.up")  # noqa: E731
    if not (is_odd and how == "not at all"):
        f8c.convert(model, recipe, filter=wants, float8_all_gather=not (is_odd and how == "gather"))
    with mock.patch("f8c._parallel.agreement.PATIENCE_SECONDS", 2.0 if how == "not at all" else 60):
        train(shard(model), between=lambda _: is_odd and how == "dies" and os._exit(9))


@pytest.mark.cpu
@pytest.mark.parametrize(
    ("how", "message"),
    [
        ("recipe", "but rank 1 converts 'blocks.0.up.weight' with recipe='rowwise'"),
        ("gather", "checkpoint='none', float8_all_gather=False"),
        ("filter", "but rank 1 leaves 'blocks.1.up.weight' wide"),
        ("not at all", "with the ranks [1], which have not come that far or do not do the same"),
        ("dies", "cannot all-reduce the amaxes of the weights, because another rank has died"),
    ],
)
def test_a_rank_that_differs_or_dies_ends_the_job_with_the_cause(how, message):
    (status, error), (other, _) = outcomes_of_ranks(2, convert_differently, how)
    assert status == 1 and other != 0
    assert message in error
