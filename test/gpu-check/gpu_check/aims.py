"""Sets the benchmarks' figures beside the project's aims. A missed aim fails no stage."""

import csv
import statistics
from collections import defaultdict
from pathlib import Path

SHARE_OF_COPY, SPEEDUP_ON_BF16, SPEEDUP_ON_TORCHAO = 0.90, 1.80, 1.10


def _rows(table: Path) -> list[dict[str, str]]:
    return list(csv.DictReader(table.read_text().splitlines()))


def _against(figure: float, aim: float, what: str) -> str:
    return f"{figure:.3f} {what} ({'meets' if figure >= aim else 'MISSES'} {aim:.2f})"


def of_casts(table: Path, label: str) -> list[str]:
    """From the CSV of `f8c bench cast`."""
    return [
        f"{label} cast, {row['recipe']}, {'one layout' if row['layouts'] == '1' else 'both'}: "
        + _against(float(row["share_of_copy"]), SHARE_OF_COPY, "of a copy's bandwidth")
        for row in _rows(table)
    ]


def of_step(table: Path, recipe: str) -> list[str]:
    """From the CSV of `f8c bench model`, which lacks the rows of a step that did not fit."""
    seconds = {row["variant"]: float(row["time_s"]) for row in _rows(table)}
    fused, unfused = seconds.get("fused_outside_gemms"), seconds.get("unfused_outside_gemms")
    if not fused or not unfused:
        return []
    return [
        f"{recipe} block, outside the GEMMs: {fused * 1e3:.3f} ms fused, "
        f"{unfused * 1e3:.3f} ms unfused ({unfused / fused:.2f} times as long)"
    ]


def of_linear(table: Path) -> list[str]:
    """From the CSV of `peers.py linear`. The fastest of its bf16 sides counts."""
    seconds: dict[str, dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
    for row in _rows(table):
        seconds[row["case"]][row["side"]].append(float(row["time_s"]))
    lines = []
    for recipe, sides in seconds.items():
        medians = {side: statistics.median(times) for side, times in sides.items()}
        bf16 = min(time for side, time in medians.items() if "bf16" in side)
        ours, torchao = medians["f8c"], medians["torchao compiled"]
        lines.append(
            f"linear layer, {recipe}: {_against(bf16 / ours, SPEEDUP_ON_BF16, 'times bf16')}, "
            + _against(torchao / ours, SPEEDUP_ON_TORCHAO, "times compiled torchao")
        )
    return lines
