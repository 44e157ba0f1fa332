"""Checks that the shared libraries export what include/f8c declares, and nothing else.

usage: check_exports.py HEADER_FOLDER SHARED_LIBRARY... STATIC_LIBRARY...
"""

import re
import subprocess
import sys
from pathlib import Path


def symbols(files: list[str], kinds: str, *flags: str) -> dict[str, str]:
    """Returns the version of each symbol whose kind, in nm's letters, matches the pattern."""
    if not files:
        return {}
    listing = subprocess.check_output(["nm", "--demangle", *flags, *files], text=True)
    found = re.findall(rf"^.{{16}} {kinds} ([^@\n]+)@*(.*)$", listing, re.MULTILINE)
    return {name.replace("[abi:cxx11]", ""): version for name, version in found}


class Api:
    """The names in the headers. Formatted code has those of the namespace at the margin."""

    def __init__(self, folder: Path):
        text = "".join(header.read_text() for header in folder.glob("*.h"))
        self.classes = set(re.findall(r"^(?:class|struct) (\w+)[^;\n]*\{", text, re.MULTILINE))
        self.words = set(re.findall(r"\w+", re.sub(r"//.*", "", text)))
        self.functions = set(re.findall(r"^(?!inline|using)\w[^(\n]* (\w+)\(", text, re.MULTILINE))

    def has_member(self, symbol: str) -> bool:
        match = re.match(r"f8c::(\w+)::(?:~|(?=operator)|(?=\w+(?:\(|$)))(\w+)", symbol)
        return match is not None and match[1] in self.classes and match[2] in self.words

    def has(self, symbol: str) -> bool:
        if match := re.fullmatch(r"typeinfo for f8c::(\w+)", symbol):
            return match[1] in self.classes
        if match := re.match(r"f8c::(\w+)\(", symbol):
            return match[1] in self.functions
        return self.has_member(symbol)


def find_faults(api: Api, shared: list[str], static: list[str]) -> dict[str, set[str]]:
    mpi = [library for library in shared if "libf8c_mpi" in library]
    others = [library for library in shared if library not in mpi]
    exported = symbols(shared, "[^AUwv]", "--dynamic")
    private = {name for name, version in exported.items() if "PRIVATE" in version}
    public = exported.keys() - private
    needed = {name for name in symbols(shared, "U", "--dynamic") if "f8c::" in name}
    defined = symbols(static, "T").keys()
    # The linker would copy these out of the static runtime, with a second set of its globals.
    mpi_parts = [library for library in static if "libf8c_mpi" in library]
    borrowed = (symbols(mpi_parts, "U").keys() & defined) - symbols(mpi_parts, "T").keys()

    def functions(names: set[str]) -> set[str]:
        # The insides have overloads of some public functions.
        return {name.split("(")[0] for name in names if api.has(name)}

    return {
        "is exported, but not public": {name for name in public if not api.has(name)},
        "is public, but not exported": {name for name in defined - public if api.has_member(name)}
        | (functions(set(defined)) - functions(public)),
        "is needed, but not exported": (needed | borrowed) - exported.keys(),
        "is for libf8c_mpi alone": private & symbols(others, "U", "--dynamic").keys(),
        "is for libf8c_mpi, which does not need it": private - needed if mpi else set(),
    }


def main() -> None:
    folder, *libraries = sys.argv[1:]
    static = [library for library in libraries if library.endswith(".a")]
    shared = [library for library in libraries if library not in static]
    faults = find_faults(Api(Path(folder)), shared, static)
    lines = [f"{name} {fault}" for fault, names in faults.items() for name in sorted(names)]
    if lines:
        sys.exit("\n".join([*lines[:50], "The lists of exports are in cmake/exports."]))


if __name__ == "__main__":
    main()
