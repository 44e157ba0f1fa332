"""Fine-tunes a checkpoint with train-llama under several recipes, and has transformers judge it.

The folder comes from examples/llama/prepare.py. It fails unless the first loss under `none` is
within 0.5 % of transformers', and each recipe's held-out loss is within 2 % of that of `none`. A
plot needs matplotlib.
"""

import argparse
import array
import math
import re
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

import torch
from transformers import AutoModelForCausalLM

GOLDEN_RATIO = (1 + math.sqrt(5)) / 2


@dataclass
class Run:
    losses: list[float]
    held_out: float


def mean_loss(folder: Path, rows: torch.Tensor) -> float:
    """Transformers' loss in f32, on rows that have one more token than a sequence."""
    model = AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
    with torch.no_grad():
        losses = [
            torch.nn.functional.cross_entropy(model(row[None, :-1]).logits[0], row[1:])
            for row in rows
        ]
    return torch.stack(losses).mean().item()


def first_batch(training: torch.Tensor, args: argparse.Namespace) -> torch.Tensor:
    """The sequences that the trainer's Corpus::draw takes first."""
    room = len(training) - args.length
    starts = [int(math.fmod(n * GOLDEN_RATIO, 1) * room) for n in range(args.sequences)]
    return torch.stack([training[start : start + args.length + 1] for start in starts])


def fine_tune(recipe: str, held_out: torch.Tensor, args: argparse.Namespace) -> Run:
    with tempfile.TemporaryDirectory() as output:
        command = [args.program, "--model", args.folder, "--output", output, "--recipe", recipe]
        command += ["--steps", args.steps, "--every", args.steps, "--each-step"]
        command += ["--length", args.length, "--sequences", args.sequences, "--micro-batches", 1]
        log = subprocess.check_output([str(word) for word in command], text=True)
        losses = [float(loss) for loss in re.findall(r"^step +\d+ +loss (\S+)", log, re.M)]
        return Run(losses, mean_loss(Path(output), held_out))


def plot(runs: dict[str, Run], path: Path) -> None:
    from matplotlib import pyplot

    pyplot.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "f8c"})
    figure, (top, bottom) = pyplot.subplots(
        2, sharex=True, figsize=(7, 4.6), height_ratios=[2, 1], layout="constrained"
    )
    for recipe, run in runs.items():
        steps = range(1, len(run.losses) + 1)
        top.plot(steps, run.losses, label=f"{recipe}: held out {run.held_out:.3f}")
        pairs = zip(run.losses, runs["none"].losses, strict=True)
        bottom.plot(steps, [100 * (own / wide - 1) for own, wide in pairs])
    top.set(ylabel="Training loss")
    top.legend()
    bottom.set(xlabel="Step", ylabel="Above none (%)")
    for axes in (top, bottom):
        axes.grid(alpha=0.3)
    figure.savefig(path, metadata={"Date": None, "Creator": None} if path.suffix == ".svg" else {})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--program", default="build/bin/train-llama")
    parser.add_argument("--recipes", nargs="*", default=["delayed", "blockwise"])
    parser.add_argument("--steps", type=int, default=50)
    parser.add_argument("--sequences", type=int, default=2)
    parser.add_argument("--length", type=int, default=128)
    parser.add_argument("--held-out", type=int, default=32, help="sequences, at most")
    parser.add_argument("--plot", type=Path, help="a file for the curves, such as loss.svg")
    args = parser.parse_args()

    tokens = torch.tensor(array.array("i", (args.folder / "tokens.bin").read_bytes()))
    split = len(tokens) - len(tokens) // 10
    held_out = tokens[split:].unfold(0, args.length + 1, args.length)[: args.held_out]
    expected = mean_loss(args.folder, first_batch(tokens[:split], args))
    print(f"transformers: first loss {expected:.4f}", end=", ")
    print(f"held out {mean_loss(args.folder, held_out):.4f} on {len(held_out)} sequences")

    runs: dict[str, Run] = {}
    missed = []
    for recipe in ["none", *args.recipes]:
        run = runs[recipe] = fine_tune(recipe, held_out, args)
        first, last = run.losses[0] / expected - 1, run.held_out / runs["none"].held_out - 1
        print(f"{recipe}: first loss {run.losses[0]:.4f} ({first:+.3%})", end=", ")
        print(f"held out {run.held_out:.4f} ({last:+.2%})", flush=True)
        if not (abs(first) <= 0.005 if recipe == "none" else abs(last) <= 0.02):
            missed.append(recipe)
    if args.plot:
        plot(runs, args.plot)
    if missed:
        sys.exit(f"Outside the limits: {', '.join(missed)}")


if __name__ == "__main__":
    main()
