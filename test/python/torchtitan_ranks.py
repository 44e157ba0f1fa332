"""Each rank's program for the tests of torchtitan: its debug models, in a small loop.

Importing torchtitan patches PyTorch, so the process of the other tests must not import this file.
"""

import copy
import functools
import inspect
import json
import sys
import types
from dataclasses import dataclass, fields
from pathlib import Path
from unittest import mock

import torch
import torch.distributed as dist
from support import assert_same
from torch import nn
from torch.distributed.fsdp import FSDPModule
from torchtitan.components.checkpointer import CheckpointManager
from torchtitan.components.optim import AdamW, LRSchedulersContainer, OptimizersContainer
from torchtitan.config import TrainingConfig
from torchtitan.config.parallelism import ParallelismConfig
from torchtitan.distributed import parallelism_context
from torchtitan.distributed.activation_remat import (
    DefaultActivationRematConfig,
    FullActivationRematConfig,
)
from torchtitan.models.common.attention import InnerAttention
from torchtitan.models.llama3 import build_model_config
from torchtitan.models.qwen3 import flavors as qwen3
from trainers import (
    MICRO_BATCHES,
    SAVED,
    STEPS,
    check_resumes,
    is_not_head,
    join_ranks,
    outcome,
    rank,
    run_example,
)

import f8c
from f8c.trainers.torchtitan import Float8CheckpointManager, Float8Converter

TOKENS = 64
"""The length of a micro-batch."""
WORDS = 64
"""The number of different tokens in the data."""
REGIONS = [["attention.qkv_linear.wqkv"], ["attention.wo", "feed_forward.w13", "feed_forward.w2"]]
DEFAULT_REMAT = DefaultActivationRematConfig()


class CausalAttention(InnerAttention):
    """Over one document. Torchtitan's own kernels have no backward pass on a CPU."""

    @dataclass(kw_only=True, slots=True)
    class Config(InnerAttention.Config):
        pass

    def __init__(self, config):
        super().__init__()

    def forward(self, q_THK, k_THK, v_THV, *, attention_metadata, **options):
        heads = [each.transpose(0, 1)[None] for each in (q_THK, k_THK, v_THV)]
        mixed = nn.functional.scaled_dot_product_attention(*heads, is_causal=True, **options)
        return mixed[0].transpose(0, 1)


def llama_config(converters, parallelism, depth=None):
    config = build_model_config(
        "debugmodel", parallelism=parallelism, seq_len=TOKENS, converters=converters
    )
    return shortened(config, depth)


def moe_config(converters, parallelism, depth):
    """The debug Qwen3 with four small experts, two for each token."""
    small = {"num_experts": 4, "top_k": 2, "moe_hidden_dim": 32, "n_heads": 2, "n_kv_heads": 2}
    build = qwen3._build_qwen3_moe_layers
    with mock.patch.object(qwen3, build.__name__, lambda **given: build(**given | small)):
        config = qwen3.build_model_config(
            "debugmodel_moe", parallelism=parallelism, seq_len=TOKENS, converters=converters
        )
    for each in config.layers:
        each.feed_forward.router.aux_loss = None
    return shortened(config, depth)


def shortened(config, depth):
    config.layers = config.layers[:depth]
    for attention in (each.attention for each in config.layers):
        sharding = attention.inner_attention.sharding_config
        attention.inner_attention = CausalAttention.Config(sharding_config=sharding)
    return config


def text(seed):
    """A Markov chain in which each word has four successors, so the least loss is ln 4."""
    successors = torch.randint(WORDS, (WORDS, 4), generator=torch.Generator().manual_seed(0))
    choices = torch.randint(4, (TOKENS,), generator=torch.Generator().manual_seed(seed))
    words = [seed % WORDS]
    for choice in choices:
        words.append(int(successors[words[-1], choice]))
    return torch.tensor(words)


@functools.cache
def shared_context(expert_ranks):
    """FSDP2 over all ranks. DTensor's caches confuse equal meshes, so a process has only one."""
    parallelism_context.device_type = "cpu"
    topology = parallelism_context.DistributedTopology(dist.get_world_size())
    make = parallelism_context.ParallelismContext.from_config
    return make(ParallelismConfig(expert_parallel_degree=expert_ranks), topology, dump_folder="")


class Run:
    """The calls by which torchtitan's `TrainingEngine` sets up a model and takes a step."""

    def __init__(
        self, converter, steps, depth=None, remat=DEFAULT_REMAT, seed=0, compiles=(), expert_ranks=0
    ):
        """With `expert_ranks`, the model is a mixture whose experts so many ranks divide."""
        parallelism = ParallelismConfig(expert_parallel_degree=expert_ranks or 1)
        self.context = shared_context(expert_ranks or 1)
        config_of = moe_config if expert_ranks else llama_config
        config = config_of(converter and [converter], parallelism, depth)
        with self.context.activate_spmd(), torch.device("meta"):
            self.model = config.build()
        self.model.parallelize(
            parallelism_context=self.context,
            training=TrainingConfig(),
            parallelism=parallelism,
            local_compile_regions=[*compiles],
            activation_remat=remat,
            dump_folder="",
        )
        for each in self.model.modules():
            if isinstance(each, FSDPModule):
                each.set_force_sum_reduction_for_comms(True)  # Gloo has no scaled sum.
        torch.manual_seed(2 * seed + rank())
        with self.context.activate_spmd(), torch.no_grad():
            self.model.to_empty(device="cpu").init_weights(buffer_device=None)
        optimizers = OptimizersContainer.Config(optimizers=[AdamW.Config(pattern=".*")])
        self.optimizers = optimizers.build(model_parts=[self.model], enable_cuda_graph=False)
        self.schedulers = LRSchedulersContainer.Config(warmup_steps=2).build(
            optimizers=self.optimizers, training_steps=steps
        )

    def step(self, number, micro_batches=1):
        """Returns the mean loss of all ranks."""
        total, count = torch.zeros(()), 2 * micro_batches
        self.optimizers.zero_grad()
        for index in range(rank(), count, 2):
            words = text(count * number + index)
            with self.context.activate_spmd():
                logits = self.model(words[:-1], torch.arange(TOKENS))
                (loss := nn.functional.cross_entropy(logits.float(), words[1:]) / count).backward()
            total += loss.detach()
        self.optimizers.step()
        self.schedulers.step()
        dist.all_reduce(total)
        return total.item()

    def checkpointer(self, config, folder):
        return config.build(
            model_parts=[self.model],
            optimizers=self.optimizers,
            lr_schedulers=self.schedulers,
            ema=None,
            extra_states={},
            sd_adapter=None,
            base_folder=str(folder),
        )

    def assert_fused(self):
        report = f8c.Report(self.model)
        blocks = [f"layers.{each}" for each in self.model.layers]
        want = {e: [[f"{e}.{layer}" for layer in region] for region in REGIONS] for e in blocks}
        assert (report.regions, report.unfused, [*report.left]) == (want, {}, ["lm_head"]), report
        assert not report.gathered_wide


def float8(recipe, **options):
    return Float8Converter.Config(recipe=recipe, filter=is_not_head, **options)


def check_config():
    parameters = [*inspect.signature(f8c.convert).parameters.values()][1:]
    own = {each.name: each.default for each in fields(Float8Converter.Config)}
    # A fused loss is for Hugging Face's models alone.
    assert own == {each.name: each.default for each in parameters if each.name != "fuse_loss"}

    config = types.SimpleNamespace(parallelism=ParallelismConfig())
    run_example("torchtitan", config=config, build_model_config=build_model_config)
    with torch.device("meta"):
        assert len(f8c.Report(model := config.model.build()).taken) == 4 * len(model.layers)
    assert config.checkpointer._owner is Float8CheckpointManager

    head = Float8Converter.Config(recipe="rowwise", filter=lambda _, name: name == "lm_head")
    mixed = llama_config([float8("delayed"), head], ParallelismConfig(), depth=1)
    # Torchtitan copies a config to transform it, and logs it as JSON.
    assert "rowwise" in json.dumps(copy.deepcopy(mixed).to_dict()["float8"])
    with torch.device("meta"):
        recipes = [each.split(", ")[1] for each in f8c.Report(mixed.build()).taken.values()]
    assert recipes == ["delayed"] * 4 + ["rowwise"]


def check_checkpoints(folder, async_mode="disabled", **options):
    """The stock checkpointer saves beside f8c's, and gives the checkpoint without scaling state."""
    managers = {"float8": Float8CheckpointManager, "stock": CheckpointManager}

    def run(resumes):
        trial = Run(float8("delayed", **options), STEPS, depth=2, seed=resumes)
        settings = {"interval": SAVED, "keep_latest_k": 0, "async_mode": async_mode}
        checkpointers = [
            trial.checkpointer(manager.Config(folder=name, **settings), folder)
            for name, manager in managers.items()
        ]
        assert checkpointers[0].load() == resumes
        for number in range(SAVED * resumes, STEPS):
            trial.step(number, MICRO_BATCHES)
            for each in checkpointers if number + 1 == SAVED else ():
                assert each.save(SAVED)
                each.maybe_wait_for_saving()
        trial.assert_fused()
        return trial.model

    def drop_state():
        (folder / "float8").rename(folder / "unused")
        (folder / "stock").rename(folder / "float8")

    check_resumes(run, drop_state)


def check_resuming(folder):
    assert sys.modules.keys().isdisjoint({"accelerate", "lightning", "transformers"})
    check_config()
    check_checkpoints(folder, float8_all_gather=True)


def check_variants(folder):
    check_checkpoints(folder, async_mode="async")

    def trained(**options):
        """Returns the weights after two steps, and the number of forward calls in the second."""
        run = Run(float8("delayed"), STEPS, depth=2, **options)
        run.step(0)
        with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
            run.step(1)
        run.assert_fused()
        return outcome(run.model), sum(e.name.startswith("f8c::forward") for e in profile.events())

    want, calls = trained(remat=None)
    assert calls == 2 * len(REGIONS)
    assert_same(trained(remat=DEFAULT_REMAT), (want, calls))
    assert_same(trained(remat=FullActivationRematConfig()), (want, 2 * calls))
    assert_same(trained(compiles=["rope", "fused_binary_activation"])[1], calls)


def check_losses(folder, steps=50):
    """Float8 follows bf16 to within 1 % at every step."""

    def losses(run):
        return torch.tensor([run.step(number) for number in range(steps)])

    want = losses(Run(None, steps))
    assert want[-1] < want[0] / 2
    for recipe in ("tensorwise", "delayed"):
        got = losses(run := Run(float8(recipe, float8_all_gather=True), steps))
        run.assert_fused()
        gap = (got / want - 1).abs().max()
        if rank() == 0:
            print(f"bf16 {want[0]:.4f} to {want[-1]:.4f}, {recipe} to {got[-1]:.4f}, gap {gap:.2%}")
        assert 0 < gap < 0.01


def uneven_all_to_all(outputs, inputs, group):
    """Gloo's own `all_to_all` takes only pieces of one size."""
    received, counts = torch.cat(outputs), [len(each) for each in outputs]
    dist.all_to_all_single(received, torch.cat(inputs), counts, [*map(len, inputs)], group)
    for each, piece in zip(outputs, received.split(counts), strict=True):
        each.copy_(piece)


@mock.patch.object(dist, "all_to_all", uneven_all_to_all)
def check_experts(expert_ranks, folder, steps=5):
    def losses(run):
        return torch.tensor([run.step(number) for number in range(steps)])

    converters = None, float8("delayed", float8_all_gather=True)
    runs = [Run(each, steps, depth=2, expert_ranks=expert_ranks) for each in converters]
    want, got = map(losses, runs)
    assert want[-1] < want[0] and 0 < (got / want - 1).abs().max() < 0.01
    report = f8c.Report(model := runs[1].model)
    stacks = {
        f"layers.{e}.feed_forward.routed_experts.{w}" for e in model.layers for w in ("w13", "w2")
    }
    assert stacks <= report.taken.keys(), report
    assert {*report.left} == {
        "lm_head",
        *(f"layers.{e}.feed_forward.router.gate" for e in model.layers),
    }
    for name in stacks:
        assert b"weight.grad_output[1]" in f8c.scaling_state(model)[name]


if __name__ == "__main__":
    join_ranks(sys.argv[2])
    checks = {"resuming": check_resuming, "variants": check_variants, "losses": check_losses}
    checks["experts"] = functools.partial(check_experts, 1)
    checks["expert-parallelism"] = functools.partial(check_experts, 2)
    checks[sys.argv[1]](Path(sys.argv[2]))
    dist.destroy_process_group()
