"""Works out the bytes and the time of a sharded training step from `f8c explain`.

The times are a model, from the rates below. Nothing is run on a GPU.
"""

import argparse
import json
import subprocess
import tempfile
from pathlib import Path
from typing import Any

from llama_blocks import model_text

# An H100, as lib/target/TargetInfo.cpp takes it, in bytes and FLOPs a second.
MEMORY_RATE, WIDE_RATE, FLOAT8_RATE, LAUNCH_TIME = 3e12, 700e12, 1350e12, 3e-6
GPUS_IN_MACHINE = 8


def explain(f8c: Path, model: Path, flags: list[str]) -> list[dict[str, Any]]:
    command = [str(f8c), "explain", str(model), "--target", "sm_90", "--json", "--fsdp", *flags]
    steps: list[dict[str, Any]] = json.loads(subprocess.check_output(command))["steps"]
    return steps


def device_time(step: dict[str, Any]) -> float:
    time: float = step["bytes"] / MEMORY_RATE
    if step["kind"] == "gemm":
        rate = WIDE_RATE if step["scale_mode"] == "none" else FLOAT8_RATE
        time = max(time, step["flops"] / rate)
    return LAUNCH_TIME + time


def layer_time(steps: list[dict[str, Any]], ranks: int, options: argparse.Namespace) -> float:
    """In each pass, one layer's collectives run beside its neighbour's work."""
    rate = 1e9 * (options.link_rate if ranks <= GPUS_IN_MACHINE else options.network_rate)
    total = 0.0
    for phase in ("forward", "backward"):
        own = [step for step in steps if step["phase"] == phase]
        sent = [step for step in own if step["kind"] == "collective"]
        # The all-reduce comes once for all layers. The others go in a group of each kind.
        groups = {step["name"].split()[0] for step in sent} - {"all_reduce"}
        network = sum(step["sent_bytes"] for step in sent) / rate
        network += len(groups) * (ranks - 1) * options.hop_time * 1e-6
        total += max(network, sum(device_time(step) for step in own if step not in sent))
    return total


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--f8c", type=Path, default=Path("build/bin/f8c"))
    parser.add_argument("--width", type=int, default=4096)
    parser.add_argument("--layers", type=int, default=32)
    parser.add_argument("--tokens", type=int, default=4096, help="on each GPU")
    parser.add_argument("--recipe", default="tensorwise")
    parser.add_argument("--ranks", type=int, nargs="+", default=[8, 32, 128, 512])
    parser.add_argument("--link-rate", type=float, default=360, help="GB/s in one machine")
    parser.add_argument("--network-rate", type=float, default=320, help="GB/s between machines")
    parser.add_argument("--hop-time", type=float, default=1, help="microseconds in a ring")
    options = parser.parse_args()

    print("| GPUs | Weights | Gradients | Gathered | Reduced | Modelled time |")
    print("|---|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as folder:
        model = Path(folder) / "block.mlir"
        model.write_text(model_text(1, options.width))
        for ranks in options.ranks:
            for recipe, sums in [
                ("none", "f32"),
                (options.recipe, "f32"),
                (options.recipe, "bf16"),
            ]:
                flags = [f"--ranks={ranks}", f"--tokens={options.tokens}", f"--recipe={recipe}"]
                steps = explain(options.f8c, model, [*flags, f"--reduce-type={sums}"])
                gathered, reduced = (
                    sum(step["sent_bytes"] for step in steps if step["name"].startswith(kind))
                    * options.layers
                    / 1e9
                    for kind in ("all_gather", "reduce_scatter")
                )
                time = layer_time(steps, ranks, options) * options.layers * 1e3
                weights = "bf16" if recipe == "none" else "float8"
                print(
                    f"| {ranks} | {weights} | {sums} | {gathered:.1f} GB | {reduced:.1f} GB "
                    f"| {time:.0f} ms |"
                )


if __name__ == "__main__":
    main()
