"""DDP and FSDP on two ranks. This file is also the program of each rank."""

import copy
import pickle
import subprocess
import sys

import pytest
import safetensors.torch
import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
from support import DEVICE, WIDTH, Block, assert_near, assert_same, batch, converted, step
from torch import nn
from torch.distributed.algorithms._checkpoint.checkpoint_wrapper import checkpoint_wrapper
from torch.distributed.checkpoint.state_dict import get_model_state_dict, set_model_state_dict
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import (
    FSDPModule,
    FullyShardedDataParallel,
    MixedPrecisionPolicy,
    fully_shard,
)
from torch.distributed.fsdp.wrap import ModuleWrapPolicy
from torch.distributed.tensor import DTensor

import f8c


def run(model, steps, dtype=torch.float32, averages=False):
    """Each rank has its own data. Returns the whole parameters."""
    optimizer = torch.optim.SGD(model.parameters(), lr=0.125)
    for number in steps:
        model.zero_grad()
        x = batch(2 * number + dist.get_rank(), (3, 5, WIDTH), spread=2.0**number).cpu().to(dtype)
        (model(x).float().square().mean() / 4**number).backward()
        for parameter in model.parameters() if averages else ():
            dist.all_reduce(parameter.grad.div_(2))
        optimizer.step()
    return [getattr(each, "full_tensor", each.detach)() for each in model.parameters()]


def shard(model, parts=lambda model: model, **options):
    mesh = init_device_mesh("cpu", (2,))
    for part in [*parts(model), model]:
        fully_shard(part, mesh=mesh, **options)
        part.set_force_sum_reduction_for_comms(True)  # PyTorch 2.8's gloo does not average.
    return model


def check_wrappers(plain, recipe):
    """Returns the parameters after three steps, and the scaling state."""
    want = run(converted(plain, recipe), range(3), averages=True)
    ddp = nn.parallel.DistributedDataParallel(
        converted(plain, recipe), gradient_as_bucket_view=True
    )
    assert_same(run(ddp, range(3)), want)
    assert_same(run(shard(converted(plain, recipe)), range(3)), want)
    return want, f8c.scaling_state(ddp)


def kept_bytes(model, x):
    """The memory that autograd holds once a forward pass has ended and FSDP2 has resharded."""
    saved = []
    with torch.autograd.graph.saved_tensors_hooks(lambda t: saved.append(t) or t, lambda t: t):
        y = model(x)
    storages = {each.untyped_storage() for each in saved}
    total = sum(each.nbytes() for each in storages)
    y.sum().backward()
    return total


def check_no_weight_is_kept(recipe="delayed", is_frozen=False, compiles=False, **options):
    """The first block is converted before it is sharded, and the second afterwards."""
    plain = nn.Sequential(Block(), Block())
    for block in plain:
        block.mlp.up, block.mlp.down = nn.Linear(WIDTH, 2048), nn.Linear(2048, WIDTH)
        block.mlp.requires_grad_(not is_frozen)
    model, dtype = copy.deepcopy(plain), torch.bfloat16 if options else torch.float32
    whole = converted(plain, recipe).to(dtype)
    f8c.convert(model[0], recipe)
    shard(model, reshard_after_forward=True, **options)
    f8c.convert(model[1], recipe)
    for block in (*model, *whole) if compiles else ():
        block.compile(backend="aot_eager")
    # Both ranks have the same input, so that averaging changes no gradient.
    x = batch(shape=(2, WIDTH), dtype=dtype).cpu().requires_grad_()
    for _ in range(2):
        got, want = step(model, x), step(whole, x)
        for name, value in got.items():
            value = value.full_tensor().to(dtype) if isinstance(value, DTensor) else value
            assert_same(value, want[name])
        f8c.end_step(model), f8c.end_step(whole)
    # A float8 copy of one weight for each of the two blocks would pass this limit.
    limit, parameters = 2 * WIDTH * 2048, sum(each.nbytes for each in whole.parameters())
    assert kept_bytes(model, x) < limit < kept_bytes(whole, x) - parameters


def histories(model):
    """Those that are not empty."""
    return {
        (module, cast): amaxes.tolist()
        for module, saved in f8c.scaling_state(model).items()
        for cast, amaxes in safetensors.torch.load(saved).items()
        if amaxes.any()
    }


class Checkpointed:
    """A model as PyTorch's tutorials wrap it for torch.distributed.checkpoint."""

    def __init__(self, model):
        self.model = model

    def state_dict(self):
        return {"model": get_model_state_dict(self.model), "f8c": f8c.scaling_state(self.model)}

    def load_state_dict(self, state):
        set_model_state_dict(self.model, state["model"])
        f8c.load_scaling_state(self.model, state["f8c"])


def load_histories(model, folder):
    state = {"f8c": f8c.scaling_state(model)}
    dcp.load(state, checkpoint_id=folder)
    f8c.load_scaling_state(model, state["f8c"])
    return histories(model)


def check_checkpoints(plain, folder, want):
    rank, first = dist.get_rank(), shard(converted(plain, "delayed"))
    run(first, range(2))
    own, everyones = histories(first), [None, None]
    dist.all_gather_object(everyones, own)
    assert everyones[0] != everyones[1]

    dcp.save({"app": Checkpointed(first)}, checkpoint_id=f"{folder}/app")
    second = shard(converted(plain, "delayed"))
    dcp.load({"app": Checkpointed(second)}, checkpoint_id=f"{folder}/app")
    assert_same(run(second, [2]), want)

    def through_a_checkpoint(name, state, model=second, save=dcp.save):
        save({"f8c": state}, checkpoint_id=f"{folder}/{name}")
        return load_histories(model, f"{folder}/{name}")

    def save_in_a_thread(*given, **options):
        dcp.async_save(*given, **options).result()

    assert through_a_checkpoint("two", f8c.scaling_state(first), save=save_in_a_thread) == own
    # A copy is plain bytes, of which the checkpoint keeps one rank's.
    copied = through_a_checkpoint("copied", pickle.loads(pickle.dumps(f8c.scaling_state(first))))
    assert 0 < len(copied) < len(own) and copied.items() <= own.items()

    # Pipeline stages, of which one has a layer that the other lacks, and both have a "0.mlp".
    stages = [converted(plain[rank:], "delayed") for _ in range(2)]
    run(stages[0], range(2))
    got = through_a_checkpoint("stages", f8c.scaling_state(stages[0]), stages[1])
    assert got == histories(stages[0]) != {}

    if rank == 0:
        torch.save(f8c.scaling_state(first), f"{folder}/scales.pt")
        torch.save(own, f"{folder}/histories.pt")
    dist.barrier()
    f8c.load_scaling_state(second, torch.load(f"{folder}/scales.pt", weights_only=True))
    assert histories(second) == (own if rank == 0 else {})
    assert load_histories(second, f"{folder}/one") == torch.load(f"{folder}/one.pt")


def check_variants(plain, folder):
    for recipe in ("rowwise", "delayed"):
        want, state = check_wrappers(plain, recipe)
        mlps = shard(converted(plain, recipe), lambda model: [block.mlp for block in model])
        assert_same(run(mlps, range(3)), want)
        late = shard(copy.deepcopy(plain))
        assert len(f8c.convert(late, recipe).taken) == 4
        assert_same(run(late, range(3)), want)
        assert f8c.scaling_state(late) == state

    f8c.revert(mlps)
    assert isinstance(mlps[0].mlp, FSDPModule) and not f8c.scaling_state(mlps)
    assert mlps(batch().cpu()).isfinite().all()

    def stacked():
        model = converted(plain, "delayed")
        for index, block in enumerate(model):
            model[index] = checkpoint_wrapper(block)
            model[index].compile(fullgraph=True, backend="aot_eager")
        return shard(model)

    first, second = stacked(), stacked()
    run(first, range(2))
    dcp.save({"app": Checkpointed(first)}, checkpoint_id=folder)
    dcp.load({"app": Checkpointed(second)}, checkpoint_id=folder)
    assert_same(run(second, [2]), run(first, [2]))

    policy = MixedPrecisionPolicy(param_dtype=torch.bfloat16, reduce_dtype=torch.float32)
    mixed, narrow = shard(converted(plain), mp_policy=policy), converted(plain).bfloat16()
    x = batch(dtype=torch.bfloat16).cpu()
    got, want = step(mixed, x), step(narrow, x)
    assert_same(got["0.mlp.up.weight"].full_tensor(), want["0.mlp.up.weight"].float())

    for uses_original in (False, True):
        report = f8c.convert(model := copy.deepcopy(plain))
        options = {"device_id": torch.device("cpu"), "use_orig_params": uses_original}
        flat = FullyShardedDataParallel(
            model, auto_wrap_policy=ModuleWrapPolicy([Block]), **options
        )
        got, want = step(flat, x.float()), step(converted(plain), x.float())
        assert_near(*({"y": each["y"], "x": each["x"]} for each in (got, want)), 3e-4)
        assert len(report.taken) == 4

    check_no_weight_is_kept("tensorwise", mp_policy=policy)
    check_no_weight_is_kept("tensorwise", compiles=True)
    for recipe in ("tensorwise_pow2", "rowwise", "blockwise"):
        check_no_weight_is_kept(recipe, is_frozen=recipe == "rowwise")


def run_two_ranks(extent, folder, monkeypatch):
    monkeypatch.setenv("F8C_TEST_DEVICE", "cpu")
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    command = [sys.executable, "-W", "error:f8c ", __file__, extent, folder]
    ranks = [subprocess.Popen([*command, rank]) for rank in "01"]
    try:
        assert [rank.wait(timeout=600) for rank in ranks] == [0, 0]
    finally:
        for rank in ranks:
            rank.kill()


@pytest.mark.cpu
@pytest.mark.filterwarnings("ignore:torch.distributed is")
def test_two_ranks_get_the_bits_of_averaging_by_hand_and_resume_with_them(tmp_path, monkeypatch):
    """This process has no group. The ranks load its checkpoint, and it loads theirs."""
    model = converted(nn.Sequential(Block(), Block()), "delayed")
    step(model, batch().cpu(), lambda x: model(x).to(DEVICE))
    f8c.end_step(model)
    dcp.save({"f8c": f8c.scaling_state(model)}, checkpoint_id=tmp_path / "one")
    torch.save(histories(model), tmp_path / "one.pt")
    run_two_ranks("wrappers", tmp_path, monkeypatch)
    assert load_histories(model, tmp_path / "two") == torch.load(tmp_path / "histories.pt")


@pytest.mark.cpu
@pytest.mark.full
def test_so_do_other_recipes_and_ways_to_wrap(tmp_path, monkeypatch):
    run_two_ranks("variants", tmp_path, monkeypatch)


if __name__ == "__main__":
    extent, folder, rank = sys.argv[1:]
    dist.init_process_group("gloo", f"file://{folder}/store", rank=int(rank), world_size=2)
    torch.manual_seed(0)
    blocks = nn.Sequential(Block(), Block())
    if extent == "wrappers":
        check_checkpoints(blocks, folder, check_wrappers(blocks, "delayed")[0])
        check_no_weight_is_kept()
    else:
        check_variants(blocks, f"{folder}/checkpoint")
    dist.destroy_process_group()
