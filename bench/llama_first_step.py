"""Times the wait for a deep Llama's first step under f8c, compiled torchao and eager bf16.

Each run is a new process with empty compiler caches, and its clock starts before the conversion but
after the imports. The model has Hugging Face's default configuration, whose key-value cache gives
each layer a graph of its own, and then `use_cache=False`. f8c's runs go on to steps at other token
counts, which must compile nothing.
"""

import argparse
import multiprocessing
import os
import statistics
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import NamedTuple

import llama_sides as sides
from llama_sides import BF16, Side, Trainer, compiled_torchao

import f8c

LEAST_SPEEDUP = 4
OTHER_TOKEN_COUNTS = (48, 37, 1000)


class Start(NamedTuple):
    seconds: float
    account: str = ""
    """What f8c compiled."""
    compiles_again: bool = False
    later_seconds: tuple[float, ...] = ()
    """Of f8c's first step at each of `OTHER_TOKEN_COUNTS`."""


def start(side: Side, use_cache: bool, args: argparse.Namespace, folder: Path) -> Start:
    os.environ["F8C_CACHE_DIR"] = str(folder / "f8c")
    os.environ["TORCHINDUCTOR_CACHE_DIR"] = str(folder / "inductor")
    model = sides.make_model(args, args.layers, use_cache)
    trainer = Trainer(model, args.tokens)
    began = time.perf_counter()
    sides.convert(model, side)
    trainer.time(1)
    seconds = time.perf_counter() - began
    if side.library != "f8c":
        return Start(seconds)

    def cache_entries() -> set[Path]:
        return set((folder / "f8c").rglob("*.f8c-cache"))

    sides.check_fused(model)
    first, later = cache_entries(), []
    for tokens in OTHER_TOKEN_COUNTS:
        later.append(Trainer(model, tokens).time(1))
        sides.check_fused(model)
    added = cache_entries() - first
    regions = f8c.explain(model).regions
    distinct = {tuple(region.steps) for region in regions}
    kernels = sum(step.kind == "kernel" for steps in distinct for step in steps)
    waits = (f"{n} tokens {s:.2f} s" for n, s in zip(OTHER_TOKEN_COUNTS, later, strict=True))
    account = (
        f"all {args.layers} layers are fused, into {len(regions)} calls of {len(distinct)} "
        f"functions with {kernels} kernels.\n"
        f"  The first step wrote {len(first)} entries to f8c's cache, and steps at new token "
        f"counts wrote {len(added)}.\n  Those steps took: {', '.join(waits)}."
    )
    return Start(seconds, account, bool(added), tuple(later))


def start_anew(side: Side, use_cache: bool, args: argparse.Namespace) -> Start:
    with (
        tempfile.TemporaryDirectory() as folder,
        ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process,
    ):
        result = process.submit(start, side, use_cache, args, Path(folder)).result()
    print(f"{side}, use_cache={use_cache}: {result.seconds:.1f} s", file=sys.stderr, flush=True)
    return result


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--recipe", choices=sides.RECIPES, default="tensorwise")
    sides.add_json_option(parser)
    args = sides.parse_with_sizes(parser, layers=32, tokens=16, **sides.TINY, rounds=3)
    ours, peer = Side("f8c", args.recipe), compiled_torchao(args.recipe)
    chosen = ours, peer, BF16

    table = [["", *(f"{side} (s)" for side in chosen), "sooner than torchao (range)"]]
    table[0].append(f"target {LEAST_SPEEDUP}")
    accounts, results, compiles_again = [], {}, False
    for use_cache in (True, False):
        rounds = [
            [start_anew(side, use_cache, args) for side in chosen] for _ in range(args.rounds)
        ]
        by_side = dict(zip(map(str, chosen), zip(*rounds, strict=True), strict=True))
        results[f"use_cache={use_cache}"] = {
            side: [each._asdict() for each in starts] for side, starts in by_side.items()
        }
        ratios = sorted(theirs.seconds / own.seconds for own, theirs, _ in rounds)
        ratio = statistics.median(ratios)
        medians = (statistics.median(each.seconds for each in own) for own in by_side.values())
        cells = [f"{each:.1f}" for each in medians]
        cells += [f"{ratio:.1f} ({ratios[0]:.1f} to {ratios[-1]:.1f})"]
        table.append([f"use_cache={use_cache}", *cells, sides.verdict(ratio >= LEAST_SPEEDUP)])
        accounts.append(f"With use_cache={use_cache}, {rounds[0][0].account}")
        compiles_again |= any(own.compiles_again for own, _, _ in rounds)
    sides.save_json(args, results)
    sides.print_heading(f"{args.layers} Llama layers, {args.tokens} tokens", args)
    sides.print_table(table)
    print(*accounts, sep="\n")
    return int(compiles_again)


if __name__ == "__main__":
    sys.exit(main())
