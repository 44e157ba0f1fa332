"""Prints the licences of the libraries that a package of f8c holds.

The texts come from the packages that supplied the libraries, so they match the versions built with.
"""

import argparse
import importlib.metadata
import json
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

Notices = Iterator[tuple[str, list[str]]]
"""The name of each library, and the texts of its licence."""


def from_debian(names: list[str]) -> Notices:
    for name in names:
        yield name, [path.read_text() for path in Path("/usr/share/doc", name).glob("copyright")]


def from_conda(names: list[str], environment: Path) -> Notices:
    records = [json.loads(path.read_bytes()) for path in environment.glob("conda-meta/*.json")]
    by_name = {record["name"]: record for record in records}

    def folder_of(name: str) -> Path:
        return Path(by_name[name]["extracted_package_dir"], "info/licenses")

    for name in names:
        paths = sorted(folder_of(name).rglob("*"))
        yield f"{name} {by_name[name]['version']}", [p.read_text() for p in paths if p.is_file()]
    # GCC's packages hold only their exception to the GPL, and binutils has the GPL itself.
    paths = [
        environment / "share/licenses/gcc-libs/RUNTIME.LIBRARY.EXCEPTION",
        folder_of("binutils_impl_linux-64") / "COPYING3",
    ]
    gcc = f"libgomp, whose source is in GCC {by_name['libgomp']['version']}, and GCC's libstdc++"
    yield gcc, [path.read_text() for path in paths]


def from_nanobind() -> Notices:
    files = importlib.metadata.files("nanobind") or []
    yield "nanobind", [file.read_text() for file in files if "licenses" in file.parts]
    # nanobind's hash map has its licence only as the opening comment of each header.
    headers = [file.read_text() for file in files if file.name == "robin_map.h"]
    yield "robin-map", [header.partition("*/")[0] for header in headers]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("package", choices=["deb", "wheel"])
    parser.add_argument("--conda", type=Path, help="the environment that built the wheel, if any")
    options = parser.parse_args()
    if options.package == "deb":
        notices = [*from_debian(IN_THE_DEB)]
    elif options.conda:
        notices = [*from_conda(IN_CONDAS_WHEEL, options.conda), *from_nanobind()]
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
