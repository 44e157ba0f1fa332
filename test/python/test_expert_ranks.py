"""Experts under FSDP2 and expert parallelism, on two ranks."""

import copy
import importlib.util

import pytest
import torch
import torch.distributed as dist
from ranks import run_ranks, whole
from support import WIDTH, assert_near, assert_same, batch, converted, step
from torch import nn
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor import Shard, distribute_tensor

import f8c

pytestmark = pytest.mark.cpu


def wholes(outcome):
    return {name: whole(each) for name, each in outcome.items()}


def check_fsdp():
    from expert_models import TOKENS, experts, routed_step, routing

    plain = experts(has_bias=True)
    model, alone = (converted(plain, float8_all_gather=True, keep_casts=True) for _ in range(2))
    fully_shard(model, reshard_after_forward=True)
    for seed in range(2):
        assert_same(wholes(routed_step(model, seed)), routed_step(alone, seed))
    report = f8c.Report(model)
    assert report.regions == {"": [[""]]} and [*report.gathered_wide] == [""]
    # The ranks' tokens go to different experts.
    given = batch(shape=(TOKENS, WIDTH)), *routing(among=2 + dist.get_rank())
    assert len(f8c.numerics(model, lambda: model(*given).sum()).layers) == 4 + 2 * dist.get_rank()


def check_sharded_stacks():
    from expert_models import SortedExperts

    mesh, rank, alone = init_device_mesh("cpu", (2,)), dist.get_rank(), SortedExperts().bfloat16()
    model = copy.deepcopy(alone)
    for name, each in alone.named_parameters():
        setattr(model, name, nn.Parameter(distribute_tensor(each.detach(), mesh, [Shard(0)])))
    report = f8c.convert(model)
    f8c.convert(alone)
    counts = torch.tensor([[0, 0], [9, 4]])
    x, own = batch(shape=(13, WIDTH)), slice(0, 13 * rank)
    want = step(alone, x, lambda x: alone(x, counts.flatten()))
    want |= {"x": want["x"][own], "y": want["y"][own]}
    assert_same(wholes(step(model, x[own], lambda x: model(x, counts[rank]))), want)
    assert report.regions == {"": [[""]]} and not report.left, report
    with nn.modules.module.register_module_forward_hook(lambda *_: None):
        model.add_module("child", nn.Identity())
        assert_near(
            *(
                {"w": whole(e["w2"])}
                for e in (step(model, x[own], lambda x: model(x, counts[rank])), want)
            ),
            0.01,
        )
    assert report.unfused and not report.left


def check_transformers(converts_first):
    from expert_models import experts, routed_step
    from transformers.distributed.expert_parallel import apply_expert_parallelism

    mesh = init_device_mesh("cpu", (2,))
    model, alone = nn.ModuleDict({"moe": (plain := experts())}), copy.deepcopy(plain)
    plan = dict.fromkeys(("moe.gate_up_proj", "moe.down_proj"), "grouped_gemm")
    if converts_first:
        f8c.convert(model, "none")
    apply_expert_parallelism(model, mesh, mesh, plan | {"moe": "ep_dispatch_experts"})
    report = f8c.Report(model) if converts_first else f8c.convert(model, "none")
    # Among two experts, the second rank gets no rows.
    for among in (4, 2):
        assert_near(
            wholes(routed_step(model.moe, among=among)), routed_step(alone, among=among), 1e-5
        )
    assert report.regions == {"moe": [["moe"]]} and not report.left


def test_fsdp2_gathers_the_experts_wide_and_changes_no_bit():
    run_ranks(2, check_fsdp)


@pytest.mark.full
def test_each_rank_multiplies_by_its_own_experts_even_with_no_rows():
    run_ranks(2, check_sharded_stacks)


@pytest.mark.full
@pytest.mark.parametrize("converts_first", [False, True])
def test_experts_run_between_the_all_to_alls_of_transformers(converts_first):
    if not importlib.util.find_spec("transformers.distributed.expert_parallel"):
        pytest.skip("this release of transformers has no all-to-all for experts")
    run_ranks(2, check_transformers, converts_first)
