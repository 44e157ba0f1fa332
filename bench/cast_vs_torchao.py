"""Times f8c's dynamic tensorwise cast beside torchao's under torch.compile, in alternation.

Needs torch and torchao. Both sides cast the same size of random bf16 to e4m3, with as many threads
as OpenMP gives them.
"""

import argparse
import csv
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import torch
import torchao
from torchao.float8.float8_scaling_utils import hp_tensor_to_float8_dynamic
from torchao.float8.float8_training_tensor import LinearMMConfig

Cast = Callable[[torch.Tensor], tuple[torch.Tensor, ...]]


def one_layout(x: torch.Tensor) -> tuple[torch.Tensor, ...]:
    cast = hp_tensor_to_float8_dynamic(x, torch.float8_e4m3fn, LinearMMConfig())
    return cast._data, cast._scale


def both_layouts(x: torch.Tensor) -> tuple[torch.Tensor, ...]:
    """Adds the transposed copy that torchao makes for the weight's gradient."""
    data, scale = one_layout(x)
    return data, data.t().contiguous(), scale


def time_torchao(cast: Cast, x: torch.Tensor, samples: int) -> float:
    synchronize = torch.get_device_module(x.device).synchronize
    calls = 20 if x.is_cuda else 1
    seconds = []
    for _ in range(samples):
        start = time.perf_counter()
        for _ in range(calls):
            cast(x)
        synchronize()
        seconds.append((time.perf_counter() - start) / calls)
    return statistics.median(seconds)


def time_f8c(args: argparse.Namespace) -> dict[int, tuple[float, float]]:
    """For each number of layouts, the seconds of the cast and of a copy."""
    with tempfile.TemporaryDirectory() as folder:
        table = Path(folder) / "cast.csv"
        flags = [f"--{name}={getattr(args, name)}" for name in ("device", "M", "K", "samples")]
        command = [args.f8c, "bench", "cast", *flags, "--out-filename", table]
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
        return {
            int(row["layouts"]): (float(row["time_s"]), float(row["copy_time_s"]))
            for row in csv.DictReader(table.read_text().splitlines())
            if row["recipe"] == "tensorwise"
        }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--f8c", type=Path, default=Path(__file__).parents[1] / "build/bin/f8c")
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--M", type=int, default=8192)
    parser.add_argument("--K", type=int, default=4096)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--samples", type=int, default=9, help="timings of each cast in a round")
    args = parser.parse_args()

    x = torch.randn(args.M, args.K, dtype=torch.bfloat16, device=args.device)
    peers = {1: torch.compile(one_layout), 2: torch.compile(both_layouts)}
    for cast in peers.values():
        time_torchao(cast, x, samples=2)

    rounds: dict[int, list[tuple[float, float, float]]] = {layouts: [] for layouts in peers}
    for _ in range(args.rounds):
        ours = time_f8c(args)
        for layouts, cast in peers.items():
            rounds[layouts].append((*ours[layouts], time_torchao(cast, x, args.samples)))

    print(f"{args.M} x {args.K} on {args.device}, {torch.get_num_threads()} threads, ", end="")
    print(f"torch {torch.__version__}, torchao {torchao.__version__}")
    print("layouts  f8c (ms)  copy (ms)  torchao (ms)  speedup  range over rounds")
    for layouts, times in rounds.items():
        f8c, copy, peer = (statistics.median(column) * 1e3 for column in zip(*times, strict=True))
        speedups = [theirs / own for own, _, theirs in times]
        print(
            f"{layouts:7}  {f8c:8.2f}  {copy:9.2f}  {peer:12.2f}  "
            f"{statistics.median(speedups):7.1f}  {min(speedups):.1f} to {max(speedups):.1f}"
        )


if __name__ == "__main__":
    main()
