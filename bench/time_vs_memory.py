"""Plots the time of a training step against its memory, for a stack of Llama feed-forward blocks.

Needs matplotlib. It writes the model, and runs the program `time-vs-memory` on it.
"""

import argparse
import csv
import subprocess
import tempfile
from pathlib import Path

from llama_blocks import model_text
from matplotlib import pyplot

SERIES = [
    (["none", "budget"], "o-", "float8, under memory budgets"),
    (["selective"], "s", "float8, policy selective"),
    (["amax"], "^", "float8, policy amax"),
    (["full"], "v", "float8, policy full"),
    (["bf16"], "D", "bf16, no recomputation"),
]
"""The schedules that each series draws, its marker and its label."""


def plot(rows: list[dict[str, str]], title: str, path: Path) -> None:
    pyplot.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "f8c"})
    figure, axes = pyplot.subplots(figsize=(7.5, 4.8), layout="constrained")
    handles = []
    for names, style, label in SERIES:
        peaks, ratios, lows, highs = (
            [float(row[key]) for row in rows if row["schedule"] in names]
            for key in ("peak_bytes", "ratio", "lower_quartile", "upper_quartile")
        )
        mebibytes = [peak / 2**20 for peak in peaks]
        below = [ratio - low for ratio, low in zip(ratios, lows, strict=True)]
        above = [high - ratio for ratio, high in zip(ratios, highs, strict=True)]
        whiskers = axes.errorbar(
            mebibytes, ratios, [below, above], fmt="none", color="gray", linewidth=1, capsize=3
        )
        handles += axes.plot(mebibytes, ratios, style, label=label, zorder=3)
    whiskers.set_label("lower to upper quartile")
    baseline = axes.axhline(
        1, color="#c44", linewidth=1, label="baseline: float8, no recomputation"
    )
    axes.set(title=title, xlabel="Peak memory (MiB)", ylabel="Median step time, over the baseline")
    axes.set_xlim(left=0)
    axes.grid(alpha=0.3)
    # Below the axes, where no data can cross it.
    figure.legend(
        handles=[*handles, baseline, whiskers], loc="outside lower center", ncols=2, frameon=False
    )
    figure.savefig(path, metadata={"Date": None, "Creator": None})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--program", default="build/bin/time-vs-memory")
    parser.add_argument("--blocks", type=int, default=32)
    parser.add_argument("--width", type=int, default=256)
    parser.add_argument("--tokens", type=int, default=512)
    parser.add_argument("--samples", type=int, default=15)
    parser.add_argument("--budgets", type=int, default=8, help="how many to time")
    parser.add_argument("--search-only", metavar="TARGET", help="time only the search")
    parser.add_argument("--plot", type=Path, default=Path("time-vs-memory.svg"))
    parser.add_argument("--out-filename", type=Path, help="CSV of the plotted points")
    options = parser.parse_args()

    with tempfile.TemporaryDirectory() as folder:
        model = Path(folder, "blocks.mlir")
        table = options.out_filename or Path(folder, "table.csv")
        model.write_text(model_text(options.blocks, options.width))
        command = [options.program, str(model), f"--tokens={options.tokens}"]
        command += [f"--samples={options.samples}", f"--budgets={options.budgets}"]
        if options.search_only:
            subprocess.run([*command, f"--search-only={options.search_only}"], check=True)
            return
        subprocess.run([*command, f"--out-filename={table}"], check=True)
        rows = list(csv.DictReader(table.read_text().splitlines()))
    title = f"{options.blocks} blocks of width {options.width}, {options.tokens} tokens"
    plot(rows, title, options.plot)


if __name__ == "__main__":
    main()
