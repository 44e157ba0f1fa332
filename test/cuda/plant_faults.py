"""Puts each of a list of faults into a copy of the tree, and shows which test catches it.

It takes about a quarter of an hour, so CI only checks that each fault can still be planted.
"""

import argparse
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).resolve().parents[2]
COPY = ROOT / "build/planted"
TILE = "compiler/codegen/cuda/device/Tile.cuh"
EXCHANGE = "compiler/codegen/cuda/device/Exchange.cuh"
ROW_TOTALS = "compiler/codegen/cuda/device/RowTotals.cuh"
SCALES = "compiler/codegen/cuda/device/Scales.cuh"
CASTS = "compiler/quantize/Casts.cpp"
NUMERICS = "lib/cuda/device/Numerics.cuh"
MATMUL = "runtime/hal/cuda/Matmul.cpp"


class Fault(NamedTuple):
    name: str
    file: str
    right: str
    wrong: str = ""
    occurrence: int = 0

    def plant(self, text: str) -> str:
        places = [match.start() for match in re.finditer(re.escape(self.right), text)]
        if self.occurrence >= len(places):
            sys.exit(f"{self.name}: {self.file} no longer has `{self.right}`")
        start = places[self.occurrence]
        return text[:start] + self.wrong + text[start + len(self.right) :]


FAULTS = [
    *(
        Fault(f"dropped barrier {i + 1} of {Path(file).name}", file, "__syncthreads();", "", i)
        for file in (EXCHANGE, ROW_TOTALS, SCALES, NUMERICS)
        for i in range((ROOT / file).read_text().count("__syncthreads();"))
    ),
    Fault("a write to a block that may not have started", ROW_TOTALS, "meetCluster();"),
    Fault("a cluster's totals reused too soon", ROW_TOTALS, "syncCluster();", "{}"),
    Fault("a cluster's barrier with no fence", ROW_TOTALS, "syncCluster();", "meetCluster();", 1),
    Fault(
        "the wrong GEMM operand",
        "runtime/hal/StepRunner.cpp",
        "at(gemm.lhs.matrix)",
        "at(gemm.rhs.matrix)",
    ),
    Fault(
        "a scale in place of its inverse",
        "compiler/fusion/CastLowering.cpp",
        "arith::DivFOp::create(uniform, constant(1), scale)",
        "scale",
    ),
    Fault(
        "a misaligned scale pointer",
        "runtime/schedule/Schedule.cpp",
        "std::exchange(fixed, fixed + bytes)",
        "std::exchange(fixed, fixed + bytes) + (bytes == alignment ? 4 : 0)",
    ),
    Fault("dirty padding of rows", TILE, "packed = clip(packed, r);", "{}"),
    Fault("dirty padding of a transpose", EXCHANGE, "tile.clip(patch.rows[r], r)", "patch.rows[r]"),
    Fault(
        "padding left unwritten",
        TILE,
        "i * L::perPiece, L::reach))\n        store",
        "i * L::perPiece + 15, Columns))\n        store",
    ),
    Fault(
        "an amax not reset",
        "runtime/exec/Executable.cpp",
        "zero(amaxes, bytes,",
        "zero(amaxes, bytes * 0,",
    ),
    Fault(
        "a step's amax not reset",
        "runtime/hal/cuda/AppendAmaxes.cuh",
        "history.record = History::nothing;",
    ),
    Fault("a read past the last row", TILE, "if (row(r) < rows &&", "if (row(r) <= rows &&"),
    Fault("a read past the last column", TILE, "rows && fits(i * L::perPiece, L::reach)", "rows"),
    Fault(
        "an allocation under capture",
        "runtime/alloc/Pool.cpp",
        "if (submission.capture)\n      return nullptr;",
    ),
    Fault(
        "planning under capture", "runtime/hal/cuda/Matmul.h", "gpu.stepOutsideCapture()", "nullptr"
    ),
    Fault(
        "a host read before the stream has finished",
        "runtime/hal/cuda/CudaBackend.cpp",
        "onDevice(from), bytes, stream);\n    synchronize(stream);",
        "onDevice(from), bytes, stream);",
    ),
    Fault("a GEMM on the default stream", MATMUL, "static_cast<cudaStream_t>(stream)", "nullptr"),
    Fault(
        "memory shared by streams",
        "runtime/alloc/Pool.cpp",
        "block.lastSubmission.stream == submission.stream",
        "true",
    ),
    Fault("MX tiles left dirty", SCALES, "first[i] = 0;", "{}"),
    Fault("vectors of scales with k contiguous", CASTS, "!isSquare, false", "false, false"),
    Fault("squares of scales not in fours", CASTS, "isSquare ? 4 :", "isSquare ? 1 :"),
    Fault(
        "a fallback that forgets the scales",
        "runtime/hal/cuda/GemmPasses.cpp",
        "Inverses{job.lhsInverse,",
        "Inverses{nullptr,",
    ),
    Fault(
        "a defective algorithm taken", MATMUL, " && !context.defects.affect(candidate.algo, call)"
    ),
]


def first_failure() -> str | None:
    """Builds the copy, and runs its suites on the stand-ins until a test fails."""
    suites = ["f8c-cuda-tests", "f8c-conformance"]
    build = "source scripts/common.sh && configure -DF8C_TESTS=ON && build " + " ".join(suites)
    log = subprocess.run(
        ["bash", "-c", build, "scripts/test"], cwd=COPY, capture_output=True, text=True
    )
    if log.returncode != 0:
        sys.exit(log.stdout + log.stderr)
    environment = os.environ | {
        "LD_LIBRARY_PATH": str(COPY / "build/fake-cuda"),
        "F8C_CACHE_DIR": str(COPY / "build/cache"),
        "F8C_TEST_DEVICE": "cuda",
        "F8C_TEST_GRAPHS": "4",
    }
    for suite in suites:
        run = subprocess.run(
            [COPY / "build/bin" / suite, "--gtest_fail_fast", "--gtest_filter=-*TwoToThe31"],
            cwd=COPY / "test",
            env=environment,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
        if run.returncode != 0:
            # What ran up to the first failure, or up to a crash.
            ran = run.stdout.partition("[  FAILED  ]")[0]
            name, _, output = ran.rpartition("[ RUN      ] ")[2].partition("\n")
            return " - ".join([name, *re.findall(r"fake-cuda: (.*)", output)[:1]])
    return None


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pattern", nargs="?", default="", help="a part of the faults' names")
    parser.add_argument("--dry-run", action="store_true", help="only check that each applies")
    args = parser.parse_args()
    faults = [fault for fault in FAULTS if args.pattern in fault.name]
    planted = {fault: fault.plant((ROOT / fault.file).read_text()) for fault in faults}
    if args.dry_run:
        return

    for name in subprocess.check_output(["git", "ls-files"], cwd=ROOT, text=True).splitlines():
        if not (COPY / name).exists() or (COPY / name).read_bytes() != (ROOT / name).read_bytes():
            (COPY / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, COPY / name)
    if failure := first_failure():
        sys.exit(f"a test fails with no fault: {failure}")

    missed = False
    for fault, text in planted.items():
        original = (COPY / fault.file).read_text()
        (COPY / fault.file).write_text(text)
        failure = first_failure()
        (COPY / fault.file).write_text(original)
        print(f"{fault.name}: {failure or 'NOT CAUGHT'}", flush=True)
        missed |= failure is None
    sys.exit(1 if missed else 0)


if __name__ == "__main__":
    main()
