"""What the tests of the hooks in f8c.trainers share."""

import os
import re
import subprocess
import sys
from pathlib import Path

import safetensors.torch
import torch
import torch.distributed as dist
from support import DEVICE, HIDDEN, WIDTH, Block, assert_same, batch
from torch import nn

import f8c

IS_CPU = DEVICE.type == "cpu"
SAVED, STEPS, MICRO_BATCHES = 2, 4, 2
"""A run saves after SAVED of its STEPS."""
MANUAL = Path(__file__).parents[2] / "docs/trainers.md"


def is_not_head(layer, name):
    return name != "lm_head"


def rank():
    return dist.get_rank() if dist.is_initialized() else 0


def edit_once(edit):
    """Changes a checkpoint while no rank writes or reads it."""
    wait = dist.barrier if dist.is_initialized() else lambda: None
    wait()
    if rank() == 0:
        edit()
    wait()


def outcome(model):
    weights = {name: each.detach() for name, each in model.named_parameters()}
    return {k: getattr(v, "full_tensor", v.clone)() for k, v in weights.items()}


def has_histories(model):
    states = map(safetensors.torch.load, f8c.scaling_state(model).values())
    return any(amaxes.any() for state in states for amaxes in state.values())


def check_resumes(run, drop_state):
    """`run(resumes)` trains a new model. `drop_state()` takes f8c's part from the checkpoint."""
    whole = run(resumes=False)
    resumed = run(resumes=True)
    assert_same(outcome(resumed), want := outcome(whole))
    assert f8c.scaling_state(resumed) == f8c.scaling_state(whole)
    edit_once(drop_state)
    got = outcome(run(resumes=True))
    assert any(not torch.equal(got[name], want[name]) for name in want)
    torch.testing.assert_close(got, want, rtol=0, atol=0.02)


def network(is_resumed=False):
    """A resumed run starts from other weights, as it does in a new process."""
    torch.manual_seed(is_resumed)
    return nn.Sequential(Block(), Block()).to(DEVICE)


def samples():
    """Their size falls, so a history holds larger amaxes than a later step has by itself."""
    return [batch(n, (8, WIDTH), spread=0.8**n) for n in range(2 * STEPS * MICRO_BATCHES)]


def micro_batches(number):
    first = 2 * MICRO_BATCHES * number + rank()
    return samples()[first : first + 2 * MICRO_BATCHES : 2]


def loss_of(model, x):
    return model(x).float().square().mean()


def optimizer_of(model):
    return torch.optim.SGD(model.parameters(), lr=0.05, momentum=0.5)


def with_histories(**options):
    model = nn.Sequential(nn.Linear(WIDTH, HIDDEN), nn.Linear(HIDDEN, WIDTH)).to(DEVICE)
    f8c.convert(model, "delayed", **options)
    loss_of(model, samples()[0]).backward()
    f8c.end_step(model)
    assert has_histories(model)
    return model


def run_example(module, **names):
    """Runs the manual's block that imports from a module of f8c.trainers, and returns its names."""
    blocks = re.findall(r"```python\n(.*?)```", MANUAL.read_text(), re.DOTALL)
    [block] = [each for each in blocks if f"f8c.trainers.{module}" in each]
    exec(block, names)
    return names


def run_two_ranks(program, *arguments):
    """Starts them as a launcher would. They meet through a file, and talk over loopback."""
    shared = {"F8C_TEST_DEVICE": "cpu", "GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1"}
    shared |= {"WORLD_SIZE": "2", "LOCAL_WORLD_SIZE": "2", "MASTER_ADDR": "127.0.0.1"}
    shared |= {"MASTER_PORT": "0"}
    command = [sys.executable, "-W", "error:f8c ", program, *arguments]
    ranks = [
        subprocess.Popen(command, env=os.environ | shared | {"RANK": each, "LOCAL_RANK": each})
        for each in "01"
    ]
    try:
        assert [each.wait(timeout=900) for each in ranks] == [0, 0]
    finally:
        for each in ranks:
            each.kill()


def join_ranks(folder):
    own = int(os.environ["RANK"])
    dist.init_process_group("gloo", f"file://{folder}/store", rank=own, world_size=2)


def run_as_rank(checks):
    """Runs the check that the command line names, as one process of `run_two_ranks`."""
    name, folder = sys.argv[1:]
    join_ranks(folder)
    checks[name](Path(folder, "run"))
    dist.destroy_process_group()
