"""Rewrites a page's generated blocks, and the plots beside it.

A block lies between `<!-- generated NAME -->` and `<!-- end -->`. NAME is a section, or `machine`.
"""

import re
import textwrap
from pathlib import Path

from reporting.results import Result, write_atomically
from reporting.runner import ReportError
from reporting.sections import SECTIONS

BLOCK = re.compile(r"(<!-- generated ([\w-]+) -->\n)(.*?)(<!-- end -->)", re.DOTALL)
MACHINE = "machine"


def check_one_machine(path: Path, machines: dict[str, str]) -> None:
    """Raises unless one machine measured the new results, and the blocks that they do not replace.

    `machines` has the machine of each section that has new results.
    """
    blocks = {match[2]: " ".join(match[3].split()) for match in BLOCK.finditer(path.read_text())}
    if missing := [name for name in (MACHINE, *machines) if name not in blocks]:
        raise ReportError(f"{path} has no block '<!-- generated {missing[0]} -->'")
    kept = {name: blocks[MACHINE] for name in SECTIONS if blocks.get(name)}
    groups: dict[str, list[str]] = {}
    for name, machine in (kept | machines).items():
        groups.setdefault(" ".join(machine.split()), []).append(name)
    if len(groups) > 1:
        lines = "".join(f"\n  {' '.join(names)}: {machine}" for machine, names in groups.items())
        raise ReportError(f"{path} would mix machines; run every section on one of them:{lines}")


def _wrap(part: str) -> str:
    if part.startswith(("|", "![")):
        return part
    return textwrap.fill(part, 100, break_long_words=False, break_on_hyphens=False)


def rewrite(path: Path, results: dict[str, Result]) -> None:
    """Keeps the blocks of sections that have no results. Call `check_one_machine` first."""
    parts = {name: SECTIONS[name].render(each.data) for name, each in results.items()}
    parts[MACHINE] = [next(iter(results.values())).machine]

    def replace(block: re.Match[str]) -> str:
        if block[2] not in parts:
            return block[0]
        return "\n\n".join([block[1].rstrip(), *map(_wrap, parts[block[2]]), block[4]])

    for result in results.values():
        for name, svg in result.plots.items():
            write_atomically(path.with_name(name), svg)
    write_atomically(path, BLOCK.sub(replace, path.read_text()))
