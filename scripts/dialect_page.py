"""Rewrites the parts of docs/dialect.md that come from dialects/F8/*.td.

Each lies between `<!-- ODS NAME -->` and `<!-- end -->`. NAME is a record, which gives its
description, or a class of ops, which gives a section for each in the order of the source.
"""

import argparse
import json
import re
import subprocess
import textwrap
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parents[1]


def read_records(llvm: Path) -> dict[str, Any]:
    command = [f"{llvm}/bin/llvm-tblgen", "--dump-json", f"-I{llvm}/include", "-I."]
    return dict(json.loads(subprocess.check_output([*command, "dialects/F8/F8.td"], cwd=ROOT)))


def description(record: dict[str, Any]) -> str:
    return textwrap.dedent(record["description"]).strip()


def op_section(op: dict[str, Any]) -> str:
    summary = op["summary"][0].upper() + op["summary"][1:]
    return f"### `f8.{op['opName']}`\n\n{summary}.\n\n{description(op)}".strip()


def render(records: dict[str, Any], name: str) -> str:
    if name in records:
        return description(records[name])
    ops = [records[op] for op in records["!instanceof"][name]]
    ops.sort(key=lambda op: int(op["!locs"][0].rpartition(":")[2]))
    return "\n\n".join(map(op_section, ops))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--llvm", type=Path, default=Path("/usr/lib/llvm-22"))
    parser.add_argument("--page", type=Path, default=ROOT / "docs/dialect.md")
    parser.add_argument("--check", action="store_true", help="only fail if the page is stale")
    options = parser.parse_args()

    records = read_records(options.llvm)
    old = options.page.read_text()
    new = re.sub(
        r"(<!-- ODS (\w+) -->\n).*?(<!-- end -->)",
        lambda part: f"{part[1]}\n{render(records, part[2])}\n\n{part[3]}",
        old,
        flags=re.DOTALL,
    )
    if not options.check:
        options.page.write_text(new)
    elif new != old:
        raise SystemExit(f"{options.page} is stale; run python3 scripts/dialect_page.py")


if __name__ == "__main__":
    main()
