"""Llama layers under FSDP2 and with micro-batches: bytes on the wire, and time beside torchao's.

Run it under torchrun for the first table, and by itself for the second.
"""

import argparse
import collections
import os
import statistics
import time
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import torch
import torch.distributed as dist
import transformers
from llama_sides import make_model, parse_with_sizes, print_heading, print_table, random_tokens
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import MixedPrecisionPolicy, fully_shard
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves
from torchao.float8 import (
    Float8LinearConfig,
    convert_to_float8_training,
    precompute_float8_dynamic_scale_for_fsdp,
)

import f8c

RECIPES = "tensorwise", "delayed", "rowwise", "blockwise"
Step = Callable[[], None]


class Traffic(TorchDispatchMode):
    """Counts the all-reduces, and the bytes that a rank gives to all-gathers."""

    def __init__(self) -> None:
        super().__init__()
        self.counts: collections.Counter[str] = collections.Counter()

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if any(each is dist.tensor.DTensor for each in types):
            return NotImplemented
        if func.namespace == "c10d" and "allgather" in func.name():
            self.counts["gathered"] += sum(each.nbytes for each in tree_leaves(args[1]))
        self.counts["all-reduces"] += "allreduce" in func.name() or "all_reduce" in func.name()
        return func(*args, **(kwargs or {}))


def step_of(model: transformers.LlamaModel, tokens: int, micro_batches: int = 1) -> Step:
    x, gradient = random_tokens(model, tokens).bfloat16(), random_tokens(model, tokens).bfloat16()
    optimizer = torch.optim.SGD(model.parameters(), lr=0)

    def step() -> None:
        for _ in range(micro_batches):
            model(inputs_embeds=x.detach().requires_grad_()).last_hidden_state.backward(gradient)
        optimizer.step()
        optimizer.zero_grad()

    return step


def median_seconds(steps: dict[str, Step], args: argparse.Namespace) -> dict[str, float]:
    """The sides take turns, after a first round that is not timed."""
    seconds = collections.defaultdict(list)
    for _ in range(args.rounds + 1):
        for name, step in steps.items():
            start = time.perf_counter()
            step()
            if args.device == "cuda":
                torch.cuda.synchronize()
            seconds[name].append(time.perf_counter() - start)
    return {name: statistics.median(each[1:]) for name, each in seconds.items()}


def sharded_step(args: argparse.Namespace, library: str, recipe: str, gathers: bool) -> Step:
    """The shards are f32, and are gathered as bf16 or float8."""
    model = make_model(args, args.layers).float()
    if library == "f8c":
        f8c.convert(model, recipe, float8_all_gather=gathers)
    else:
        config = replace(Float8LinearConfig(), emulate=args.device == "cpu")
        convert_to_float8_training(
            model, config=replace(config, enable_fsdp_float8_all_gather=gathers)
        )
    mesh = init_device_mesh(args.device, (dist.get_world_size(),))
    policy = MixedPrecisionPolicy(param_dtype=torch.bfloat16, reduce_dtype=torch.float32)
    for part in [*model.layers, model]:
        fully_shard(part, mesh=mesh, mp_policy=policy)
    step = step_of(model, args.tokens)

    def with_scales() -> None:
        step()
        precompute_float8_dynamic_scale_for_fsdp(model)

    return with_scales if library == "torchao" and gathers else step


def compare_gathers(args: argparse.Namespace) -> list[list[str]]:
    rows = [["", "gathered, over bf16", "all-reduces", "step, over wide gathers'", "step"]]
    for library, recipe in [("torchao", "tensorwise"), *(("f8c", each) for each in RECIPES)]:
        steps = {str(each): sharded_step(args, library, recipe, each) for each in (False, True)}
        seconds, counts = median_seconds(steps, args), []
        for step in steps.values():
            with Traffic() as traffic:
                step()
            counts.append(traffic.counts)
        wide, narrow = counts
        share = f"{narrow['gathered'] / wide['gathered']:.3f}" if wide["gathered"] else "none"
        times = f"{seconds['True'] / seconds['False']:.2f}", f"{1000 * seconds['True']:.0f} ms"
        rows.append([f"{library} {recipe}", share, str(narrow["all-reduces"]), *times])
    return rows


def compare_micro_batches(args: argparse.Namespace) -> list[list[str]]:
    choices: dict[str, dict[str, Any]] = {"neither": {}, "keep_casts": {"keep_casts": True}}
    choices["fuse_accumulation"] = {"fuse_accumulation": True}
    choices["both"] = choices["keep_casts"] | choices["fuse_accumulation"]
    rows = [["8 micro-batches, over the time with neither", *list(choices)[1:], "neither"]]
    for recipe in RECIPES:
        steps = {}
        for name, options in choices.items():
            f8c.convert(model := make_model(args, args.layers), recipe, **options)
            steps[name] = step_of(model, args.tokens, micro_batches=8)
        usual, *others = median_seconds(steps, args).values()
        rows.append([recipe, *(f"{each / usual:.2f}" for each in others), f"{1000 * usual:.0f} ms"])
    return rows


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    args = parse_with_sizes(parser, width=1024, hidden=2816, heads=8, layers=2, tokens=32, rounds=7)
    if "RANK" not in os.environ:
        print_heading("Llama layers", args)
        return print_table(compare_micro_batches(args))
    if args.device == "cuda":
        torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
    dist.init_process_group("nccl" if args.device == "cuda" else "gloo")
    rows = compare_gathers(args)
    if dist.get_rank() == 0:
        print_heading(f"Llama layers on {dist.get_world_size()} ranks", args)
        print_table(rows)
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
