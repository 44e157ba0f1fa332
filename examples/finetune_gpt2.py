"""Fine-tunes distilgpt2 three ways: in bf16, with torchao, and with f8c.

Each run has the same batches and seeds, and f32 weights under bf16 autocast. Both float8 runs leave
the output layer in bf16. It needs transformers and torchao, and matplotlib for a plot.
"""

import argparse
import gzip
import statistics
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

import torch
from torch import Tensor, nn
from transformers import AutoModelForCausalLM, AutoTokenizer
from transformers.pytorch_utils import Conv1D

import f8c

DEVILS_DICTIONARY = Path("/usr/share/dictd/devil.dict.dz")
"""By Ambrose Bierce, 1911, in the public domain. Debian's and Ubuntu's dict-devil has it."""


def not_the_output(module: nn.Module, name: str) -> bool:
    return name != "lm_head"


def use_f8c(model: nn.Module, recipe: str) -> None:
    f8c.convert(model, recipe=recipe, filter=not_the_output)


def use_torchao(model: nn.Module, recipe: str) -> None:
    from torchao.float8 import Float8LinearConfig, convert_to_float8_training

    # torchao knows only nn.Linear.
    for name, conv in list(model.named_modules()):
        if isinstance(conv, Conv1D):
            linear = nn.Linear(conv.nx, conv.nf, device="meta")
            linear.weight, linear.bias = nn.Parameter(conv.weight.t().contiguous()), conv.bias
            model.set_submodule(name, linear)
    on_cpu = next(model.parameters()).is_cpu
    config = replace(Float8LinearConfig.from_recipe_name(recipe), emulate=on_cpu)
    convert_to_float8_training(model, config=config, module_filter_fn=not_the_output)
    # torchao follows only CUDA's autocast, under which its layers cast their inputs like this.
    for module in model.modules():
        if on_cpu and isinstance(module, nn.Linear):
            module.register_forward_pre_hook(lambda _, inputs: inputs[0].bfloat16())


SIDES: dict[str, Callable[[nn.Module, str], None]] = {
    "bf16": lambda model, recipe: None,
    "torchao": use_torchao,
    "f8c": use_f8c,
}


@dataclass
class Run:
    losses: list[float]
    seconds: list[float]
    held_out_before: float
    held_out_loss: float


def read_rows(args: argparse.Namespace) -> Tensor:
    """The text as shuffled rows of tokens."""
    if not args.text.is_file():
        sys.exit(f"There is no {args.text}. Install dict-devil with apt, or give --text FILE.")
    opener = gzip.open if args.text.suffix in (".dz", ".gz") else open
    try:
        with opener(args.text, "rt", encoding="utf-8-sig") as file:
            text = " ".join(file.read().split())
    except (OSError, EOFError, UnicodeError) as error:
        sys.exit(f"Cannot read {args.text} as UTF-8 text: {error}")
    tokens = torch.tensor(AutoTokenizer.from_pretrained(args.model)(text, verbose=False).input_ids)
    if len(tokens) < (least := 10 * args.batch * args.length):
        sys.exit(f"{args.text} has {len(tokens)} tokens, and these batches need {least}.")
    rows = tokens.unfold(0, args.length, args.length)
    return rows[torch.randperm(len(rows), generator=torch.Generator().manual_seed(args.seed))]


def fine_tune(side: str, rows: Tensor, args: argparse.Namespace) -> Run:
    model = AutoModelForCausalLM.from_pretrained(args.model).to(args.device)
    SIDES[side](model, args.recipe)
    optimizer = torch.optim.AdamW(model.parameters(), lr=args.rate, fused=True)
    schedule = torch.optim.lr_scheduler.LinearLR(optimizer, 1, 0, args.steps)
    batches = rows[: len(rows) - len(rows) % args.batch].to(args.device).split(args.batch)
    count = min(args.held_out, len(batches) // 10)
    held_out, training = batches[:count], batches[count:]

    def loss_of(batch: Tensor) -> Tensor:
        with torch.autocast(batch.device.type, torch.bfloat16):
            loss: Tensor = model(batch, labels=batch, use_cache=False).loss
        return loss

    def evaluate() -> float:
        model.eval()
        with torch.no_grad():
            return statistics.mean(loss_of(each).item() for each in held_out)

    before = evaluate()
    model.train()
    torch.manual_seed(args.seed)
    losses, seconds = [], []
    for step in range(args.steps):
        start = time.perf_counter()
        loss = loss_of(training[step % len(training)])
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        schedule.step()
        losses.append(loss.item())
        seconds.append(time.perf_counter() - start)
        if step == 0 and side == "f8c":
            print(f8c.Report(model))  # It shows the fused calls once the model has run.
        if (step + 1) % 10 == 0:
            print(f"{side}, step {step + 1}: loss {losses[-1]:.4f}", flush=True)
    return Run(losses, seconds, before, evaluate())


def plot(runs: dict[str, Run], path: Path) -> None:
    from matplotlib import pyplot

    pyplot.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "f8c"})
    figure, (curves, gaps) = pyplot.subplots(2, figsize=(7, 5), sharex=True, layout="constrained")
    # The curves nearly coincide, so the lower panel shows how each differs from the first.
    first_side, first = next(iter(runs.items()))
    steps = range(1, len(first.losses) + 1)
    for (side, run), style in zip(runs.items(), ("-", "--", ":"), strict=False):
        curves.plot(steps, run.losses, style, label=side)
        gaps.plot(steps, [a - b for a, b in zip(run.losses, first.losses, strict=True)], style)
    curves.set(ylabel="Training loss")
    gaps.set(xlabel="Step", ylabel=f"Difference from {first_side}")
    figure.legend(loc="outside upper center", ncols=len(runs), frameon=False)
    draft = path.with_name(f"partial-{path.name}")
    figure.savefig(draft, metadata={"Date": None, "Creator": None} if path.suffix == ".svg" else {})
    draft.replace(path)


def main() -> None:
    def positive(text: str) -> int:
        if int(text) < 1:
            raise argparse.ArgumentTypeError(f"expected at least 1, but got {text}")
        return int(text)

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sides", nargs="+", choices=SIDES, default=list(SIDES))
    parser.add_argument("--recipe", default="tensorwise", help="torchao has only three")
    parser.add_argument("--model", default="distilbert/distilgpt2", help="or a folder")
    parser.add_argument("--text", type=Path, default=DEVILS_DICTIONARY)
    parser.add_argument("--device", default="cuda" if torch.cuda.is_available() else "cpu")
    parser.add_argument("--steps", type=positive, default=100)
    parser.add_argument("--batch", type=positive, default=4)
    parser.add_argument("--length", type=positive, default=128)
    parser.add_argument("--held-out", type=positive, default=16, help="batches, at most a tenth")
    parser.add_argument("--rate", type=float, default=1e-4)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--plot", type=Path, help="a file for the curves, such as loss.svg")
    args = parser.parse_args()
    if "torchao" in args.sides and args.recipe not in (
        "tensorwise",
        "rowwise",
        "rowwise_with_gw_hp",
    ):
        parser.error(f"torchao has no recipe '{args.recipe}'; add --sides bf16 f8c")
    if args.plot and not args.plot.absolute().parent.is_dir():
        parser.error(f"there is no folder for {args.plot}")

    rows = read_rows(args)
    runs = {side: fine_tune(side, rows, args) for side in args.sides}
    print(f"\n{'':8}  last loss  held out: before   after  median step")
    for side, run in runs.items():
        print(
            f"{side:8}  {run.losses[-1]:9.4f}  {run.held_out_before:16.4f}  "
            f"{run.held_out_loss:6.4f}  {statistics.median(run.seconds):9.2f} s"
        )
    if args.plot:
        plot(runs, args.plot)


if __name__ == "__main__":
    main()
