"""Counts what the sm_90 code of f8c's kernels asks of an H100. It needs no GPU, and times nothing.

Registers and shared memory are read from the cubin. For the rest, sass.py follows the eight warps
of one block, and NVIDIA's rules for sectors and banks are applied to their addresses.

  Blocks     How many fit a multiprocessor: 64 Ki registers, 228 KiB of shared memory, 64 warps.
  In flight  The most KiB that each warp asks for before it waits, over all of those blocks.
  Waits      How often a warp waits for memory that it has not loaded before.
  Moved      The distinct KiB that the block loads, and those that it stores.
  Sectors    The share in use of the 32-byte sectors that a warp loads, which the L1 cache fetches
             once, and of those that each of its stores touches, which nothing joins.
  Banks      Passes through shared memory, over the fewest that those accesses could take.
  Issue      Instructions of a thread for each byte moved, and that as a share of what an H100 SXM
             can issue at 90 % of a copy's bandwidth.
  ALU        That share for the pipe of logic, integer sums and packing, which has half the rate.
"""

import argparse
import re
import subprocess
import tempfile
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

import sass

RECIPES = {
    "tensorwise": "tensorwise",
    "delayed": "delayed",
    "rowwise": "rowwise",
    "blockwise": "blockwise",
    "128x128": "blockwise, input = <granularity = block128x128>, "
    "weight = <granularity = block1x128>",
    "mxfp8": "mxfp8",
}
# The weight is f32, so only the kernels for x read bf16 in rows of 8192.
CAST = """
func.func @cast(%x: tensor<?x8192xbf16> {f8.frozen}) -> tensor<?x16xbf16> {
  %w = f8.param "w" : tensor<16x8192xf32>
  %y = f8.linear %x, %w {recipe = #f8.recipe<RECIPE>}
      : (tensor<?x8192xbf16>, tensor<16x8192xf32>) -> tensor<?x16xbf16>
  return %y : tensor<?x16xbf16>
}"""
ROWS, BAND, BLOCK, WARPS, SECTOR = 8192, 32, 9, 8, 32
# An H100 SXM has 132 multiprocessors, each of which issues for 128 threads a cycle at 1.755 GHz. A
# copy is taken to reach 90 % of its 3.35 TB/s.
BUDGET = 132 * 128 * 1.755e9 / (3.35e12 * 0.9 * 0.9)
ALU = re.compile(r"P?LOP3|SHF|LEA|V?IADD3?|\w+SETP|F?SEL|\w+MNMX\d?|PRMT|MOV|F2FP")
COLUMNS = ("Registers", "Blocks", "In flight", "Waits", "Moved", "Sectors", "Banks", "Issue", "ALU")


class Traffic:
    """In one direction."""

    def __init__(self) -> None:
        self.distinct: set[int] = set()
        self.used = self.touched = 0

    def add(self, addresses: set[int]) -> None:
        self.distinct |= addresses
        self.used += len(addresses)
        self.touched += SECTOR * len({address // SECTOR for address in addresses})

    def sector_use(self) -> str:
        return f"{self.used / self.touched:.0%}" if len(self.distinct) > SECTOR else "-"


class Audit:
    def __init__(self, kernel: sass.Kernel, arguments: list[int]) -> None:
        self.kernel = kernel
        self.loads, self.stores = Traffic(), Traffic()
        self.issued: Counter[str] = Counter()
        self.passes = self.fewest_passes = self.in_flight = self.waits = 0
        for warp in range(WARPS):
            self.add_warp(sass.follow(kernel, arguments, BLOCK, warp))

    def add_warp(self, steps: Iterator[sass.Step]) -> None:
        awaited: set[str] = set()
        loaded: set[int] = set()
        sectors: set[int] = set()
        waits = most = arrived = 0
        for op, addresses in steps:
            self.issued[op.name] += 1
            if awaited.intersection(re.findall(r"\bR\d+", " ".join(op.sources))):
                waits += len(sectors) > arrived
                awaited, arrived = set(), len(sectors)
            if any(address % op.width for address in addresses.values()):
                raise ValueError(f"misaligned addresses, which were not followed rightly: {op}")
            touched = {address + i for address in addresses.values() for i in range(op.width)}
            if op.name in ("LDS", "STS"):
                self.add_shared(addresses, op.width)
            elif op.name in ("STG", "REDG"):
                self.stores.add(touched)
            elif addresses:
                sectors |= {address // SECTOR for address in addresses.values()}
                most = max(most, SECTOR * (len(sectors) - arrived))
                if op.name == "LDG":
                    loaded |= touched
                    awaited.update(op.written())
        self.loads.add(loaded)
        self.in_flight += most
        self.waits = max(self.waits, waits)

    def add_shared(self, addresses: dict[int, int], width: int) -> None:
        """A pass serves as many lanes as could ask for 128 bytes, and one word of each bank."""
        lanes = 128 // max(width, 4)
        for group in {lane // lanes for lane in addresses}:
            words = {
                (address + i) // 4
                for lane, address in addresses.items()
                for i in range(0, width, 4)
                if lane // lanes == group
            }
            self.passes += max(Counter(word % 32 for word in words).values())
            self.fewest_passes += 1

    def cells(self) -> list[str]:
        # Each quarter of a multiprocessor gives a warp registers in eights for each thread.
        warps = min(16384 // (32 * -(-self.kernel.registers // 8) * 8) * 4, 64)
        blocks = min(warps // WARPS, 228 * 1024 // max(self.kernel.shared_bytes, 1024))
        loaded, stored = len(self.loads.distinct), len(self.stores.distinct)
        if loaded + stored == 0:  # The block that is followed lies outside a narrow matrix.
            return [str(self.kernel.registers), str(blocks), *["-"] * (len(COLUMNS) - 2)]
        per_byte = 32 * self.issued.total() / (loaded + stored)
        in_alu = sum(n for name, n in self.issued.items() if ALU.fullmatch(name))
        return [
            str(self.kernel.registers),
            str(blocks),
            f"{blocks * self.in_flight / 1024:.0f}",
            str(self.waits),
            f"{loaded / 1024:.1f} + {stored / 1024:.1f}",
            f"{self.loads.sector_use()}, {self.stores.sector_use()}",
            f"{self.passes / self.fewest_passes:.2f}" if self.passes else "-",
            f"{per_byte:.1f} ({per_byte / BUDGET:.0%})",
            f"{2 * 32 * in_alu / (loaded + stored) / BUDGET:.0%}",
        ]


def arguments_for(source: str, layouts: int) -> list[int]:
    """With one layout, null pointers switch off each transpose, its scales and its amaxes."""
    names = re.findall(r"(\w+)[,)]", source[source.index("void ") : source.index("{")])
    values = {name: i + 1 << 40 for i, name in enumerate(names)} | {"accumulate": 0}
    # The kernel that finishes a column sum has a row for each band.
    values |= {n: ROWS // BAND if "Span::Strip" in source else ROWS for n in names if "rows" in n}
    if layouts == 1:
        for kind, name in re.findall(r"(storeTransposed|ColumnAmaxes)\S+tile, (\w+)", source):
            values[name] = 0
            if kind == "storeTransposed" and "out" in (scales := names[names.index(name) + 1]):
                values[scales] = 0
    return list(values.values())


def kernels_of(args: argparse.Namespace, model: Path) -> Iterator[tuple[str, str, sass.Kernel]]:
    """Names, sources and code, but for the kernels that exit at once if a guess was right."""
    command = [args.f8c, "compile", model, "--target", "sm_90"]
    source = subprocess.check_output([*command, "--emit", "cuda"], text=True)
    with tempfile.NamedTemporaryFile() as artifact, tempfile.NamedTemporaryFile() as cubin:
        subprocess.run([*command, "-o", artifact.name], check=True)
        contents = Path(artifact.name).read_bytes()
        Path(cubin.name).write_bytes(contents[contents.index(b"\x7fELF") :])
        kernels = sass.parse(subprocess.check_output([args.nvdisasm, cubin.name], text=True))
    for found in re.finditer(r"^extern .*? void (f8c_(\w+))\(.*?^}", source, re.M | re.S):
        if "recast" not in found[2]:
            yield found[2], found[0], kernels[found[1]]


def print_row(*cells: str) -> None:
    print("|", " | ".join(cells), "|", flush=True)


def print_head(*names: str) -> None:
    print()
    print_row(*names, *COLUMNS)
    print("|---" * (len(names) + len(COLUMNS)) + "|")


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("models", nargs="*", type=Path, help="to audit after the bare casts")
    parser.add_argument("--recipes", nargs="*", choices=RECIPES, default=list(RECIPES))
    parser.add_argument("--f8c", default="build/bin/f8c")
    parser.add_argument("--nvdisasm", default="nvdisasm", help="from the CUDA toolkit")
    args = parser.parse_args()

    print(f"Counted, not timed. An H100 SXM can issue {BUDGET:.1f} instructions a byte.")
    if args.recipes:
        print_head("Recipe", "Kernel", "Layouts")
    for recipe in args.recipes:
        with tempfile.NamedTemporaryFile(suffix=".mlir") as file:
            model = Path(file.name)
            model.write_text(CAST.replace("RECIPE", RECIPES[recipe]))
            for name, source, kernel in kernels_of(args, model):
                if "const BF16" not in source or "Tile<8192" not in source:
                    continue
                one, both = (arguments_for(source, layouts) for layouts in (1, 2))
                cases = {"1, 2": both} if one == both else {"1": one, "2": both}
                for layouts, arguments in cases.items():
                    print_row(recipe, name, layouts, *Audit(kernel, arguments).cells())
    for model in args.models:
        print_head(model.name)
        for name, source, kernel in kernels_of(args, model):
            print_row(name, *Audit(kernel, arguments_for(source, 2)).cells())


if __name__ == "__main__":
    main()
