"""Formats figures and Markdown tables."""

import math
import statistics


def number(value: float) -> str:
    """Three significant digits, or all the digits before the decimal point."""
    decimals = 2 - math.floor(math.log10(value)) if value > 0 else 0
    return f"{value:,.{max(decimals, 0)}f}"


def milliseconds(seconds: list[float]) -> str:
    """The median."""
    return f"{number(statistics.median(seconds) * 1e3)} ms"


def spread(middle: float, low: float, high: float) -> str:
    decimals = 2 if middle < 10 else 1
    return f"{middle:.{decimals}f} ({low:.{decimals}f} to {high:.{decimals}f})"


def seconds_with_range(seconds: list[float]) -> str:
    low, high = number(min(seconds)), number(max(seconds))
    return f"{number(statistics.median(seconds))} s ({low} to {high})"


def ratio_with_range(over: list[float], under: list[float]) -> str:
    """The median of the rounds' ratios, with the least and the greatest."""
    ratios = [a / b for a, b in zip(over, under, strict=True)]
    return spread(statistics.median(ratios), min(ratios), max(ratios))


def ratio_with_quartiles(over: list[float], under: list[float]) -> str:
    """Needs at least two rounds."""
    ratios = [a / b for a, b in zip(over, under, strict=True)]
    low, middle, high = statistics.quantiles(ratios, method="inclusive")
    return spread(middle, low, high)


def side_name(side: str) -> str:
    """Turns a benchmark's "torchao tensorwise compiled" into "torchao, `tensorwise`, compiled"."""
    library, *rest = side.split()
    if library == "bf16":
        return f"PyTorch bf16, {'compiled' if rest else 'eager'}"
    return ", ".join([library, f"`{rest[0]}`", *rest[1:]])


def table(headings: list[str], rows: list[list[str]]) -> str:
    lines = [f"| {' | '.join(cells)} |" for cells in (headings, *rows)]
    return "\n".join([lines[0], "|---" * len(headings) + "|", *lines[1:]])
