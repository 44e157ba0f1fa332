"""Prints the licences of the libraries that a package of f8c holds.

The texts come from the packages that supplied the libraries, so they match the versions built with.
"""

import argparse
import importlib.metadata
import json
import shutil
import sys
from collections.abc import Iterator
from pathlib import Path

# Linked statically, or compiled at least in part from headers.
IN_THE_DEB = [
    "llvm-22-dev",
    "libmlir-22-dev",
    "liblld-22-dev",
    "libpolly-22-dev",
    "libcli11-dev",
    "libdnnl-dev",
    "libflatbuffers-dev",
    "libfmt-dev",
    "nlohmann-json3-dev",
    "libxxhash-dev",
]
# A wheel also has the shared libraries that auditwheel copies in.
IN_DEBIANS_WHEEL = [*IN_THE_DEB, "libdlpack-dev", "libgomp1", "libzstd1", "ocl-icd-libopencl1"]
IN_CONDAS_WHEEL = [
    "llvmdev",
    "mlir",
    "lld",
    "cli11",
    "dlpack",
    "flatbuffers",
    "fmt",
    "nlohmann_json",
    "onednn",
    "xxhash",
    "zstd",
]
# GCC's packages hold only their exception to the GPL.
HOLDS_THE_GPL = "binutils_impl_linux-64"

Notices = Iterator[tuple[str, list[str]]]
"""The name of each library, and the texts of its licence."""


def from_debian(names: list[str]) -> Notices:
    for name in names:
        yield name, [path.read_text() for path in Path("/usr/share/doc", name).glob("copyright")]


def conda_records(environment: Path) -> dict[str, dict[str, str]]:
    records = [json.loads(path.read_bytes()) for path in environment.glob("conda-meta/*.json")]
    return {record["name"]: record for record in records}


def keep_licences(environment: Path) -> None:
    """Copies the licences into the environment from conda's package cache, which users clear."""
    records = conda_records(environment)
    for name in [*IN_CONDAS_WHEEL, HOLDS_THE_GPL]:
        folder = Path(records[name]["extracted_package_dir"], "info/licenses")
        shutil.copytree(folder, environment / "share/licenses" / name, dirs_exist_ok=True)


def from_conda(environment: Path) -> Notices:
    records, folder = conda_records(environment), environment / "share/licenses"
    for name in IN_CONDAS_WHEEL:
        paths = sorted((folder / name).rglob("*"))
        yield f"{name} {records[name]['version']}", [p.read_text() for p in paths if p.is_file()]
    paths = [folder / "gcc-libs/RUNTIME.LIBRARY.EXCEPTION", folder / HOLDS_THE_GPL / "COPYING3"]
    gcc = f"libgomp, whose source is in GCC {records['libgomp']['version']}, and GCC's libstdc++"
    yield gcc, [path.read_text() for path in paths]


def from_nanobind() -> Notices:
    files = importlib.metadata.files("nanobind") or []
    yield "nanobind", [file.read_text() for file in files if "licenses" in file.parts]
    # nanobind's hash map has its licence only as the opening comment of each header.
    headers = [file.read_text() for file in files if file.name == "robin_map.h"]
    yield "robin-map", [header.partition("*/")[0] for header in headers]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "package", choices=["deb", "wheel", "keep"], help="keep prepares a new --conda"
    )
    parser.add_argument("--conda", type=Path, help="the environment that built the wheel, if any")
    options = parser.parse_args()
    if options.package == "keep":
        return keep_licences(options.conda)
    if options.package == "deb":
        notices = [*from_debian(IN_THE_DEB)]
    elif options.conda:
        notices = [*from_conda(options.conda), *from_nanobind()]
    else:
        # Debian's notices only point to this text.
        apache = "Apache-2.0", [Path("/usr/share/common-licenses/Apache-2.0").read_text()]
        notices = [*from_debian(IN_DEBIANS_WHEEL), apache, *from_nanobind()]
    print("This package of f8c holds code from the libraries below, under their own licences.")
    for name, texts in notices:
        if not texts:
            sys.exit(f"The licence of {name} is not on this machine. Install that package again.")
        print("", "=" * 80, name, "=" * 80, *texts, sep="\n")


if __name__ == "__main__":
    main()
