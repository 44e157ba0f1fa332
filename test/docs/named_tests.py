"""Checks that every test that a page's tables name, in their last column, is there."""

import re
import sys
from pathlib import Path

TESTS = Path(__file__).resolve().parents[1]


def main(page: str) -> str | None:
    sources = "".join(path.read_text() for path in TESTS.rglob("*Test.cpp"))
    cases = {".".join(pair) for pair in re.findall(r"^TEST\w*\((\w+), (\w+)\)", sources, re.M)}
    rows = [line for line in Path(page).read_text().splitlines() if line.startswith("| ")]
    faults = []
    for row in (row for row in rows if not row.endswith("| Tests |")):
        names = re.findall(r"`([^`]+)`", row.split("|")[-2])
        faults += [] if names else [f"no test is named in {row}"]
        faults += [
            f"there is no test {n}" for n in names if n not in cases and not (TESTS / n).is_file()
        ]
    return "\n".join(faults) or None


if __name__ == "__main__":
    sys.exit(main(sys.argv[1]))
