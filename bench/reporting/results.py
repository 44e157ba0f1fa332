"""Keeps each section's raw results in a JSON file."""

import json
from collections.abc import Iterable
from dataclasses import asdict, dataclass
from pathlib import Path

from reporting.runner import Data, ReportError


@dataclass(frozen=True)
class Result:
    machine: str
    data: Data
    plots: dict[str, str]
    """The text of each SVG file, by its name."""


def write_atomically(path: Path, text: str) -> None:
    draft = path.with_name(f"{path.name}.partial")
    draft.write_text(text)
    draft.replace(path)


@dataclass(frozen=True)
class ResultFolder:
    path: Path

    def save(self, section: str, result: Result) -> None:
        write_atomically(self.path / f"{section}.json", json.dumps(asdict(result), indent=1))

    def load(self, sections: Iterable[str]) -> dict[str, Result]:
        """Leaves out the sections that have no saved results."""
        results = {}
        for section in sections:
            if (file := self.path / f"{section}.json").exists():
                try:
                    results[section] = Result(**json.loads(file.read_text()))
                except (TypeError, ValueError) as error:
                    raise ReportError(f"{file} is damaged, so remove it: {error}") from error
        return results
