"""Copies the libraries that wheels link into them, with their notices, and gives them their tag.

conda-forge's oneDNN calls a few functions that the libstdc++ of a manylinux_2_28 system lacks. With
--backport, its copy gets those from a small library that is linked from the toolchain's static
libstdc++, much as programs built with Red Hat's toolsets do.
"""

import argparse
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import lief

PLATFORM = "manylinux_2_28_x86_64"
NEWEST_VERSIONS = {"GLIBCXX": (3, 4, 24), "CXXABI": (1, 3, 11)}
"""The newest versions of libstdc++'s symbols that the platform has."""
BACKPORTS = "libstdc++_backports.so"
OPENMP = "libgomp.so.1"
"""auditwheel would rename this library. Under its own name, the loader takes PyTorch's copy in
place of the wheel's, so that the two share one pool of threads."""


def is_too_new(version: str) -> bool:
    family, _, number = version.partition("_")
    return (
        family in NEWEST_VERSIONS and tuple(map(int, number.split("."))) > NEWEST_VERSIONS[family]
    )


def link_backports(symbols: list[str], folder: Path) -> None:
    exports = folder / "backports.map"
    exports.write_text("{ global: " + "; ".join(symbols) + "; local: *; };")
    flags = ["-shared", "-s", "-static-libstdc++", f"-Wl,-soname,{BACKPORTS},--gc-sections"]
    flags += [f"-Wl,--version-script={exports}", *(f"-Wl,--require-defined={s}" for s in symbols)]
    subprocess.run(["c++", *flags, "-xc++", os.devnull, "-o", folder / BACKPORTS], check=True)


def backport(library: Path, folder: Path) -> None:
    """Writes a copy of the library that needs no new libstdc++, and what it needs instead."""
    binary = lief.ELF.parse(library)
    assert binary is not None
    symbols = []
    for symbol in binary.imported_symbols:
        needed = symbol.symbol_version and symbol.symbol_version.symbol_version_auxiliary
        if needed and is_too_new(str(needed.name)):
            symbols.append(str(symbol.name))
            symbol.symbol_version.as_global()
    for needs in binary.symbols_version_requirement:
        for name in [str(each.name) for each in needs.get_auxiliary_symbols()]:
            if is_too_new(name):
                needs.remove_aux_requirement(name)
    link_backports(symbols, folder)
    binary.add_library(BACKPORTS)
    binary.write(folder / library.name)


def run_module(*arguments: str | Path) -> None:
    subprocess.run([sys.executable, "-m", *arguments], check=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("wheels", type=Path, nargs="+")
    parser.add_argument(
        "--backport", type=Path, help=f"a library, by its soname. Requires {PLATFORM}"
    )
    parser.add_argument("--notices", type=Path, required=True, help="a file to add to each")
    parser.add_argument("--output", type=Path, required=True, help="a folder")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        flags = ["--exclude", OPENMP]
        if options.backport:
            backport(options.backport, folder)
            flags += ["--plat", PLATFORM, "--only-plat"]
        for wheel in options.wheels:
            run_module("wheel", "unpack", wheel, "--dest", folder / wheel.stem)
            (information,) = folder.glob(f"{wheel.stem}/*/*.dist-info")
            (information / "licenses").mkdir(exist_ok=True)
            shutil.copy(options.notices, information / "licenses")
            (libraries := information.parent / "f8c.libs").mkdir()
            openmp = subprocess.check_output(["c++", f"-print-file-name={OPENMP}"], text=True)
            shutil.copy(openmp.strip(), libraries)
            if options.backport:
                # auditwheel looks in the extension's own search path first.
                (extension,) = information.parent.glob("f8c/_native*.so")
                path = f"{scratch}:{options.backport.parent}"
                subprocess.run(["patchelf", "--set-rpath", path, extension], check=True)
            run_module("wheel", "pack", information.parent, "--dest-dir", folder)
            run_module("auditwheel", "repair", *flags, "-w", options.output, folder / wheel.name)


if __name__ == "__main__":
    main()
