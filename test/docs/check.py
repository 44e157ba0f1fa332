"""Runs the examples of Markdown pages against an installed f8c, and follows their links.

Each page gets a scratch folder that has the repository's sources and `build/bin`, as a reader's
would. Its blocks then take effect there, in order:

  any    If its first line is a comment with only a file's name, it is written to that file.
  sh     Each command must succeed. commands.py says which are shrunk, and which are left out.
  mlir   A model is compiled. Ops, and attributes in blocks or in the text, are verified.
  cpp    A program is compiled, unless it is a file, which the page builds. Anything else is
         compiled as statements, after Prelude.h.

The Python tests run the blocks of Python.
A block that follows `<!-- not run: why -->` is left out.
"""

import argparse
import os
import shutil
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

from commands import NAMED_FILE, NOT_RUN, commands_of, shrink
from pages import Page, Piece
from snippets import cpp_source, mlir_module

HERE = Path(__file__).resolve().parent
ROOT = HERE.parents[1]
COMPILE_CPP = (
    f"${{CXX:-c++}} -std=c++20 -fsyntax-only -Werror=unused-result -I'{HERE}' -I'{ROOT}/include' "
    "-DOMPI_SKIP_MPICXX $(mpicc --showme:compile) -xc++ -"
)
NOT_CODE = {"", "text", "json", "cmake", "python"}


def run(piece: Piece, command: str, folder: Path, stdin: str = "") -> Iterator[str]:
    """Logs all that the command prints, and repeats it on standard error if it fails."""
    print(f"{piece.page.name}:{piece.line}: {command}", flush=True)
    shell = ["bash", "-e", "-o", "pipefail", "-c", command]
    done = subprocess.run(shell, cwd=folder, input=stdin, text=True, capture_output=True)
    print(done.stdout + done.stderr, end="")
    if done.returncode != 0:
        print(done.stdout + done.stderr, end="", file=sys.stderr)
        yield piece.complaint(f"this failed: {command}")


def check_commands(block: Piece, folder: Path) -> Iterator[str]:
    for command in commands_of(block):
        if not NOT_RUN.match(command.text):
            yield from run(command, shrink(command.text), folder)
            continue
        for name in NAMED_FILE.findall(command.text):
            if not (folder / name).exists():
                yield command.complaint(f"there is no {name}")


def check_blocks(page: Page, folder: Path) -> Iterator[str]:
    for block in page.blocks:
        if name := block.file_name():
            (folder / name).write_text(block.text)
        if block.language == "sh":
            yield from check_commands(block, folder)
        elif block.language == "mlir" and "func.func" in block.text:
            compile_model = "f8c compile /dev/stdin --target cpu -o .example.f8c"
            yield from run(block, compile_model, folder, block.text)
        elif block.language == "mlir":
            yield from run(block, "f8c-opt -o /dev/null", folder, mlir_module(block.text))
        elif block.language == "cpp" and "int main(" in block.text and not name:
            yield from run(block, COMPILE_CPP, folder, block.text)
        elif block.language not in {"cpp", *NOT_CODE}:
            yield block.complaint(f"blocks of {block.language} cannot be checked")


def make_folder(folder: Path, build: Path, given: list[Path]) -> Path:
    shutil.rmtree(folder, ignore_errors=True)
    (folder / "build").mkdir(parents=True)
    (folder / "build/bin").symlink_to(build / "bin")
    for path in [ROOT / name for name in ("bench", "examples", "scripts", "test")] + given:
        (folder / path.name).symlink_to(path)
    return folder


def main() -> None:
    def absolute(text: str) -> Path:
        return Path(text).resolve()

    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("pages", type=absolute, nargs="+")
    parser.add_argument("--build", type=absolute, required=True, help="f8c's build tree")
    parser.add_argument("--prefix", type=absolute, help="where it is installed")
    parser.add_argument("--scratch", type=absolute, required=True)
    parser.add_argument("--given", type=absolute, nargs="*", default=[], help="a reader's files")
    options = parser.parse_args()
    os.environ.update(
        HOME=str(options.scratch),
        # CMake looks for packages beside the folders on the PATH.
        PATH=f"{options.prefix or options.build}/bin:{os.environ['PATH']}",
        OMPI_ALLOW_RUN_AS_ROOT="1",
        OMPI_ALLOW_RUN_AS_ROOT_CONFIRM="1",
        OMPI_MCA_rmaps_base_oversubscribe="1",
    )

    pages = [Page(path) for path in options.pages]
    errors: list[str] = []
    for page in pages:
        folder = make_folder(options.scratch / page.path.name, options.build, options.given)
        errors += [*page.check_links(), *check_blocks(page, folder)]

    cpp = [block for page in pages for block in page.blocks if block.language == "cpp"]
    fragments = [block for block in cpp if "int main(" not in block.text]
    if fragments and any(run(fragments[0], COMPILE_CPP, options.scratch, cpp_source(fragments))):
        errors.append("error: a C++ fragment does not compile; the compiler has named its line")
    sys.exit("\n".join(errors) or None)


if __name__ == "__main__":
    main()
