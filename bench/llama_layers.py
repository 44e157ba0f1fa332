"""Times a training step of Hugging Face's Llama layers under bf16, torchao and f8c, in one process.

The default sizes are Llama 3 8B's, and everything is in bf16. A compiled side has torch.compile on
each layer. The other sides are still timed if one fails, and the exit status is then 1.
"""

import argparse
import copy
import statistics
import sys
import traceback
from dataclasses import dataclass, field

import llama_sides as sides
import torch
from llama_sides import BF16, COMPILED_BF16, Side, Trainer, compiled_torchao
from torch import Tensor

MOST_ERROR = 0.5
"""Of the input's gradient, in norm. Rounding to float8 stays well below it."""


def sides_for(recipes: list[str]) -> list[Side]:
    """The quick ones first, since a run may be cut short."""
    chosen = [BF16, *(Side("f8c", recipe) for recipe in recipes), COMPILED_BF16]
    for recipe in recipes:
        if recipe in sides.TORCHAO_RECIPES:
            chosen += [Side(library, recipe, is_compiled=True) for library in ("torchao", "f8c")]
    return chosen


@dataclass
class Run:
    trainer: Trainer
    error: float
    seconds: list[float] = field(default_factory=list)


def warm_up(plain: Trainer, side: Side, expected: Tensor) -> Run:
    model = copy.deepcopy(plain.model)
    sides.convert(model, side)
    trainer = Trainer(model, plain.x.shape[1])
    trainer.step()
    if side.library == "f8c":
        sides.check_fused(model)
    error = float((trainer.step().float() - expected).norm() / expected.norm())
    print(f"{side}: about {trainer.time(2) * 1e3:.2f} ms a step", file=sys.stderr, flush=True)
    return Run(trainer, error)


def report(runs: dict[Side, Run]) -> None:
    def speedup(run: Run, peer: Side) -> str:
        return sides.ratio_with_range(runs[peer].seconds, run.seconds) if peer in runs else ""

    table = [["", "step (ms)", "error", "on bf16", "on compiled bf16", "on compiled torchao"]]
    for side, run in runs.items():
        peers = BF16, COMPILED_BF16, compiled_torchao(side.recipe)
        figures = f"{statistics.median(run.seconds) * 1e3:.2f}", f"{run.error:.3f}"
        table.append([str(side), *figures, *(speedup(run, peer) for peer in peers)])
    sides.print_table(table)
    print("The error is that of the input's gradient against bf16's, in norm.")
    print("Each speedup has its range over the rounds. A recipe that torchao lacks is compared")
    print("with its tensorwise.")


def print_profile(side: Side, trainer: Trainer, steps: int) -> None:
    """Prints the GPU's time in each kernel, per step."""
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profiler:
        trainer.time(steps)
    kernels = [each for each in profiler.key_averages() if each.device_time_total > 0]
    kernels.sort(key=lambda each: -each.device_time_total)
    rows = [(each.key[:80], each.count, each.device_time_total) for each in kernels]
    rows.append(("All", sum(row[1] for row in rows), sum(row[2] for row in rows)))
    cells = [[name, f"{calls / steps:g}", f"{time / steps:.0f}"] for name, calls, time in rows]
    print()
    sides.print_table([[str(side), "launches", "microseconds"], *cells])


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--recipes", nargs="+", choices=sides.RECIPES, default=sides.RECIPES)
    parser.add_argument("--profile", action="store_true", help="also times each kernel, on a GPU")
    args = sides.parse_with_sizes(
        parser, layers=4, tokens=8192, **sides.LLAMA_8B, rounds=5, samples=3
    )
    plain = Trainer(sides.make_model(args, args.layers), args.tokens)
    expected = plain.step().float()

    chosen, runs = sides_for(args.recipes), {}
    for side in chosen:
        try:
            runs[side] = warm_up(plain, side, expected)
        except Exception:
            print(f"{side} failed:\n{traceback.format_exc()}", file=sys.stderr, flush=True)
    for index in range(args.rounds):
        for run in list(runs.values())[:: -1 if index % 2 else 1]:
            run.seconds.append(run.trainer.time(args.samples))

    sides.print_heading(f"{args.layers} Llama layers, {args.tokens} tokens", args)
    report(runs)
    if args.profile and args.device == "cuda":
        for side, run in runs.items():
            print_profile(side, run.trainer, args.samples)
    failed = [str(side) for side in chosen if not (side in runs and runs[side].error < MOST_ERROR)]
    if failed:
        print(f"These failed, or have an error above {MOST_ERROR}:", ", ".join(failed))
    return int(bool(failed))


if __name__ == "__main__":
    sys.exit(main())
