"""Times a training step of a Llama so small that it is all host time, under f8c and eager bf16.

The runs are interleaved on one thread. Each side's time in a round is that of its quickest step,
which other processes have disturbed least.
"""

import argparse
import statistics

import llama_sides as sides
import torch
from llama_sides import BF16, Side, Trainer

MOST_RATIO, AIM = 1.0, 0.85
"""Of f8c's step to eager bf16's."""
WARM_UP_STEPS = 5


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    recipes = ["tensorwise", "delayed", "rowwise"]
    parser.add_argument("--recipes", nargs="+", choices=sides.RECIPES, default=recipes)
    parser.add_argument("--no-cache", action="store_true", help="sets use_cache=False")
    sides.add_json_option(parser)
    args = sides.parse_with_sizes(parser, layers=8, tokens=4, **sides.TINY, rounds=21, samples=10)
    torch.set_num_threads(1)

    trainers = {}
    for side in (BF16, *(Side("f8c", recipe) for recipe in args.recipes)):
        model = sides.make_model(args, args.layers, use_cache=not args.no_cache)
        sides.convert(model, side)
        trainers[side] = Trainer(model, args.tokens)
        trainers[side].time(WARM_UP_STEPS)
        if side != BF16:
            sides.check_fused(model)

    seconds: dict[Side, list[float]] = {side: [] for side in trainers}
    for index in range(args.rounds):
        for side in list(trainers)[:: -1 if index % 2 else 1]:
            seconds[side].append(min(trainers[side].time(1) for _ in range(args.samples)))

    sides.save_json(args, {str(side): own for side, own in seconds.items()})
    sides.print_heading(f"{args.layers} Llama layers, {args.tokens} tokens", args)
    table = [["", "step (ms)", "over bf16's (range)", f"target {MOST_RATIO}", f"aim {AIM}"]]
    for side, own in seconds.items():
        ratios = sorted(a / b for a, b in zip(own, seconds[BF16], strict=True))
        ratio = statistics.median(ratios)
        cells = [f"{ratio:.2f} ({ratios[0]:.2f} to {ratios[-1]:.2f})"]
        cells += [sides.verdict(ratio <= bound) for bound in (MOST_RATIO, AIM)]
        step = f"{statistics.median(own) * 1e3:.2f}"
        table.append([str(side), step, *([""] * len(cells) if side == BF16 else cells)])
    sides.print_table(table)


if __name__ == "__main__":
    main()
