"""Times f8c's dynamic casts beside torchao's under torch.compile, in alternation.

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
from torchao.float8.config import ScalingGranularity
from torchao.float8.float8_scaling_utils import hp_tensor_to_float8_dynamic
from torchao.float8.float8_training_tensor import LinearMMConfig
from torchao.prototype.blockwise_fp8_training.kernels import torch_blockwise_scale_act_quant_lhs
from torchao.prototype.mx_formats.config import ScaleCalculationMode
from torchao.prototype.mx_formats.mx_tensor import to_mx

Tensors = tuple[torch.Tensor, ...]
Cast = Callable[[torch.Tensor], Tensors]
Row = tuple[str, int]
"""A recipe, and a number of layouts."""


def tensorwise(x: torch.Tensor) -> Tensors:
    cast = hp_tensor_to_float8_dynamic(x, torch.float8_e4m3fn, LinearMMConfig())
    return cast._data, cast._scale


def tensorwise_both(x: torch.Tensor) -> Tensors:
    """Adds the transposed copy that torchao makes for the weight's gradient."""
    data, scale = tensorwise(x)
    return data, data.t().contiguous(), scale


def rowwise(x: torch.Tensor, axis: int = -1) -> Tensors:
    cast = hp_tensor_to_float8_dynamic(
        x,
        torch.float8_e4m3fn,
        LinearMMConfig(),
        scaling_granularity=ScalingGranularity.AXISWISE,
        axiswise_dim=axis,
        round_scales_to_power_of_2=True,
    )
    return cast._data, cast._scale


def rowwise_both(x: torch.Tensor) -> Tensors:
    data, scales = rowwise(x, axis=0)
    return *rowwise(x), data.t().contiguous(), scales


def mxfp8(x: torch.Tensor) -> Tensors:
    return tuple(to_mx(x, torch.float8_e4m3fn, 32, ScaleCalculationMode.RCEIL))


def both_ways(cast: Cast) -> Cast:
    return lambda x: (*cast(x), *cast(x.t().contiguous()))


PEERS: dict[Row, Cast] = {
    ("tensorwise", 1): tensorwise,
    ("tensorwise", 2): tensorwise_both,
    ("rowwise", 1): rowwise,
    ("rowwise", 2): rowwise_both,
    ("blockwise", 1): torch_blockwise_scale_act_quant_lhs,
    ("blockwise", 2): both_ways(torch_blockwise_scale_act_quant_lhs),
    ("mxfp8", 1): mxfp8,
    ("mxfp8", 2): both_ways(mxfp8),
}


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


def time_f8c(args: argparse.Namespace) -> dict[Row, tuple[float, float]]:
    """For each row, the seconds of the cast and of a copy."""
    with tempfile.TemporaryDirectory() as folder:
        table = Path(folder) / "cast.csv"
        flags = [f"--{name}={getattr(args, name)}" for name in ("device", "M", "K", "samples")]
        command = [args.f8c, "bench", "cast", *flags, "--out-filename", table]
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
        return {
            (row["recipe"], int(row["layouts"])): (float(row["time_s"]), float(row["copy_time_s"]))
            for row in csv.DictReader(table.read_text().splitlines())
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
    peers = {row: torch.compile(cast) for row, cast in PEERS.items()}
    for cast in peers.values():
        time_torchao(cast, x, samples=2)

    rounds: dict[Row, list[tuple[float, float, float]]] = {row: [] for row in peers}
    for _ in range(args.rounds):
        ours = time_f8c(args)
        for row, cast in peers.items():
            rounds[row].append((*ours[row], time_torchao(cast, x, args.samples)))

    print(f"{args.M} x {args.K} on {args.device}, {torch.get_num_threads()} threads, ", end="")
    print(f"torch {torch.__version__}, torchao {torchao.__version__}")
    print("recipe      layouts  f8c (ms)  copy (ms)  torchao (ms)  speedup  range over rounds")
    for (recipe, layouts), times in rounds.items():
        f8c, copy, peer = (statistics.median(column) * 1e3 for column in zip(*times, strict=True))
        speedups = [theirs / own for own, _, theirs in times]
        print(
            f"{recipe:10}  {layouts:7}  {f8c:8.2f}  {copy:9.2f}  {peer:12.2f}  "
            f"{statistics.median(speedups):7.1f}  {min(speedups):.1f} to {max(speedups):.1f}"
        )


if __name__ == "__main__":
    main()
