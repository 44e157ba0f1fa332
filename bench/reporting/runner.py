"""What a section of the page is, and how it starts the benchmark programs."""

import csv
import importlib.util
import json
import subprocess
import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parents[2]

Data = dict[str, Any]
"""A section's options and raw results, as JSON holds them."""
Sizes = dict[str, int]


class ReportError(Exception):
    """A failure whose message tells the user enough, with no traceback."""


def flags(sizes: Sizes) -> list[str]:
    return [f"--{name}={value}" for name, value in sizes.items()]


@dataclass(frozen=True)
class Runner:
    programs: Path
    scratch: Path
    """An empty folder for one section. Any SVG file left in it is one of the section's plots."""
    is_quick: bool

    def sizes(self, **choices: tuple[int, int]) -> Sizes:
        """Picks from pairs of a real size and a toy size."""
        return {name: toy if self.is_quick else real for name, (real, toy) in choices.items()}

    def program(self, name: str) -> list[object]:
        return [self.programs / name]

    def script(self, name: str) -> list[object]:
        return [sys.executable, ROOT / "bench" / name]

    def run(self, *command: object) -> None:
        subprocess.run([str(word) for word in command], check=True)

    def output(self, *command: object) -> str:
        return subprocess.check_output([str(word) for word in command], text=True)

    def csv_rows(self, *command: object) -> list[dict[str, str]]:
        """Runs a command that takes `--out-filename`."""
        path = self.scratch / "out.csv"
        self.run(*command, f"--out-filename={path}")
        return list(csv.DictReader(path.read_text().splitlines()))

    def json_object(self, *command: object) -> Data:
        """Runs a command that takes `--out-json`."""
        path = self.scratch / "out.json"
        self.run(*command, f"--out-json={path}")
        return dict(json.loads(path.read_text()))

    def peers(self, *words: object) -> dict[str, dict[str, list[float]]]:
        """Runs peers.py. Returns the seconds of every round, by case and then by side."""
        seconds: dict[str, dict[str, list[float]]] = {}
        for row in self.csv_rows(*self.script("peers.py"), "--f8c", *self.program("f8c"), *words):
            sides = seconds.setdefault(row["case"], {})
            sides.setdefault(row["side"], []).append(float(row["time_s"]))
        return seconds

    def plots(self) -> dict[str, str]:
        return {path.name: path.read_text() for path in sorted(self.scratch.glob("*.svg"))}


@dataclass(frozen=True)
class Section:
    measure: Callable[[Runner], Data]
    render: Callable[[Data], list[str]]
    """Returns the Markdown paragraphs and tables of the section's generated block."""
    programs: tuple[str, ...] = ()
    modules: tuple[str, ...] = ()


def check_needs(programs: Path, sections: list[Section]) -> None:
    """Raises if a program or a Python module is missing, before any time is spent."""
    paths = {programs / name for each in sections for name in ("f8c", *each.programs)}
    modules = {name for each in sections for name in each.modules}
    missing = [str(path) for path in paths if not path.is_file()]
    missing += [f"the Python module {e}" for e in modules if not importlib.util.find_spec(e)]
    if missing:
        raise ReportError(f"cannot find {', '.join(sorted(missing))}")
