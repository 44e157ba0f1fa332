"""Makes whole programs of the fragments in a page."""

import re

from pages import Piece


def mlir_module(fragment: str) -> str:
    """Puts an attribute on a module, or ops in a function whose arguments are what they read."""
    if fragment.startswith("#"):
        return f"module attributes {{docs.example = {fragment}}} {{}}"
    arguments: dict[str, str] = {}
    defined: set[str] = set()
    for op in re.split(r"\n(?=%)", fragment):
        results, _, rest = op.partition(" = ")
        operands = re.findall(r"%\w+", rest)
        types = rest.rpartition(" : ")[2].partition("->")[0].strip("() \n").split(", ")
        for index, name in enumerate(operands):
            if name not in defined:
                arguments[name] = types[index % len(types)]
        defined.update(results.split(", "))
    signature = ", ".join(f"{name}: {kind}" for name, kind in arguments.items())
    return f"func.func @example({signature}) {{ {fragment} return }}"


def cpp_source(blocks: list[Piece]) -> str:
    """One file, in which each block is a function's body. Errors name the page's own lines."""
    includes = re.compile(r"^#include.*", re.MULTILINE)
    lines = ['#include "Prelude.h"']
    for index, block in enumerate(blocks):
        lines += includes.findall(block.text)
        lines += [f"void example{index}() {{", f'#line {block.line} "{block.page}"']
        lines += [includes.sub("", block.text), "}"]
    return "\n".join(lines)
