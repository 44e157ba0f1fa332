"""Plots the time of a training step against its memory, for a stack of Llama feed-forward blocks.

Needs matplotlib. It writes the model, and has `time-vs-memory` time it.
"""

import argparse
import csv
import subprocess
import tempfile
from pathlib import Path

from llama_blocks import model_text
from matplotlib import pyplot


def plot(rows: list[dict[str, str]], title: str, path: Path) -> None:
    pyplot.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "f8c"})
    figure, axes = pyplot.subplots(figsize=(7, 4), layout="constrained")
    for names, style, label in [
        (["none", "budget"], "o-", "budgets"),
        (["selective"], "s", "selective"),
        (["amax"], "^", "amax"),
        (["full"], "v", "full"),
    ]:
        chosen = [row for row in rows if row["schedule"] in names]
        ratios = [float(row["ratio"]) for row in chosen]
        axes.errorbar(
            [int(row["peak_bytes"]) / 2**20 for row in chosen],
            ratios,
            yerr=[
                [abs(float(row[key]) - float(row["ratio"])) for row in chosen]
                for key in ("lower_quartile", "upper_quartile")
            ],
            fmt=style,
            capsize=3,
            label=label,
        )
    axes.set(title=title, xlabel="Peak memory (MiB)", ylabel="Time, relative to no recomputation")
    axes.set_xlim(left=0)
    axes.grid(alpha=0.3)
    axes.legend()
    figure.savefig(path, metadata={"Date": None, "Creator": None})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--program", default="build/bin/time-vs-memory")
    parser.add_argument("--blocks", type=int, default=32)
    parser.add_argument("--width", type=int, default=256)
    parser.add_argument("--tokens", type=int, default=512)
    parser.add_argument("--search-only", metavar="TARGET", help="time only the search")
    parser.add_argument("--plot", type=Path, default=Path("time-vs-memory.svg"))
    options = parser.parse_args()

    with tempfile.TemporaryDirectory() as folder:
        model, table = Path(folder, "blocks.mlir"), Path(folder, "table.csv")
        model.write_text(model_text(options.blocks, options.width))
        command = [options.program, str(model), f"--tokens={options.tokens}"]
        if options.search_only:
            subprocess.run([*command, f"--search-only={options.search_only}"], check=True)
            return
        subprocess.run([*command, f"--out-filename={table}"], check=True)
        rows = list(csv.DictReader(table.read_text().splitlines()))
    title = f"{options.blocks} blocks of width {options.width}, {options.tokens} tokens"
    plot(rows, title, options.plot)


if __name__ == "__main__":
    main()
