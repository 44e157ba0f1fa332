"""The sections that train a model in float8 and in bf16, and compare the results."""

import argparse
import re
import runpy
from dataclasses import asdict

from reporting.cells import table
from reporting.runner import ROOT, Data, ReportError, Runner, Section, flags

RECIPES = "tensorwise", "delayed", "rowwise", "rowwise_with_gw_hp", "blockwise", "mxfp8"


def train_classifier(runner: Runner) -> Data:
    options = runner.sizes(epochs=(5, 1), batch=(256, 256))
    seeds = range(runner.sizes(seeds=(3, 1))["seeds"])
    accuracies: dict[str, dict[str, float]] = {"bf16": {}}
    for recipe in RECIPES[:2] if runner.is_quick else RECIPES:
        for seed in seeds:
            command = [*runner.program("train-mlp"), f"--recipe={recipe}", f"--seed={seed}"]
            text = runner.output(*command, *flags(options), f"--model={ROOT / 'examples/mlp.mlir'}")
            if not (line := re.search(r"test accuracy: float8 (\S+) %, bf16 (\S+) %", text)):
                raise ReportError(f"expected a test accuracy from train-mlp, but got:\n{text}")
            print(f"{recipe}, seed {seed}: {line[0]}", flush=True)
            accuracies.setdefault(recipe, {})[str(seed)] = float(line[1])
            # The bf16 run of a seed is the same beside every recipe.
            accuracies["bf16"][str(seed)] = float(line[2])
    return {"options": options, "results": accuracies}


def render_classifier(data: Data) -> list[str]:
    options, accuracies = data["options"], data["results"]
    rows = [
        [name if name == "bf16" else f"`{name}`", *(f"{each:.2f}" for each in by_seed.values())]
        for name, by_seed in accuracies.items()
    ]
    return [
        f"After {options['epochs']} epochs with batches of {options['batch']}:",
        table(["Test accuracy (%)", *(f"Seed {seed}" for seed in accuracies["bf16"])], rows),
    ]


def fine_tune(runner: Runner) -> Data:
    example = runpy.run_path(str(ROOT / "examples/finetune_gpt2.py"))
    options: Data = {"model": "distilbert/distilgpt2", "recipe": "tensorwise", "rate": 1e-4}
    options |= runner.sizes(steps=(30, 3), batch=(4, 1), length=(128, 32), held_out=(8, 1))
    args = argparse.Namespace(**options, text=example["DEVILS_DICTIONARY"], device="cpu", seed=0)
    rows = example["read_rows"](args)
    runs = {side: example["fine_tune"](side, rows, args) for side in example["SIDES"]}
    example["plot"](runs, runner.scratch / "finetune.svg")
    return {"options": options, "results": {side: asdict(run) for side, run in runs.items()}}


def render_fine_tuning(data: Data) -> list[str]:
    options = data["options"]
    rows = [
        [side, *(f"{run[key]:.4f}" for key in ("held_out_before", "held_out_loss"))]
        for side, run in data["results"].items()
    ]
    return [
        f"{options['steps']} steps of {options['batch']} x {options['length']} tokens, with "
        f"{options['held_out']} batches held out:",
        table(["Run", "Held-out loss before", "Held-out loss after"], rows),
        "![The training loss of each run, and its difference from bf16's](finetune.svg)",
    ]


FASHION_MNIST = Section(train_classifier, render_classifier, programs=("train-mlp",))
FINE_TUNING = Section(
    fine_tune, render_fine_tuning, modules=("f8c", "matplotlib", "torchao", "transformers")
)
