"""Times an epoch of the quick start, idle and beside busy processes, under two OpenMP policies."""

import argparse
import os
import re
import statistics
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager

POLICIES = {"default": {}, "passive": {"OMP_WAIT_POLICY": "passive"}}


@contextmanager
def busy_processes(count: int) -> Iterator[None]:
    processes = [subprocess.Popen([sys.executable, "-c", "while True: pass"]) for _ in range(count)]
    try:
        yield
    finally:
        for process in processes:
            process.kill()
            process.wait()


def run(trainer: str, policy: str) -> tuple[float, str]:
    """Returns the seconds of a whole run, and what it printed, less its own timings."""
    inherited = {name: value for name, value in os.environ.items() if name != "OMP_WAIT_POLICY"}
    start = time.perf_counter()
    output = subprocess.check_output(
        [trainer, "--epochs", "1"], env=inherited | POLICIES[policy], text=True
    )
    return time.perf_counter() - start, re.sub(r" +[\d.]+ s$", "", output, flags=re.M)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("trainers", nargs="*", default=["build/bin/train-mlp"])
    parser.add_argument("--busy", type=int, nargs="+", default=[0, 2], help="counts of processes")
    parser.add_argument("--samples", type=int, default=5)
    args = parser.parse_args()

    # The first run also fills the cache of compiled code.
    expected = {trainer: run(trainer, "passive")[1] for trainer in args.trainers}
    for count in args.busy:
        seconds: dict[tuple[str, str], list[float]] = {}
        with busy_processes(count):
            for _ in range(args.samples):
                for trainer in args.trainers:
                    for policy in POLICIES:
                        taken, output = run(trainer, policy)
                        if output != expected[trainer]:
                            sys.exit(f"{trainer} did not repeat its results:\n{output}")
                        seconds.setdefault((trainer, policy), []).append(taken)
        for trainer in args.trainers:
            default, passive = (seconds[trainer, policy] for policy in POLICIES)
            ratios = sorted(a / b for a, b in zip(default, passive, strict=True))
            print(
                f"{trainer} beside {count}: default {statistics.median(default):.2f} s, "
                f"passive {statistics.median(passive):.2f} s, "
                f"ratio {statistics.median(ratios):.2f} ({ratios[0]:.2f} to {ratios[-1]:.2f})"
            )


if __name__ == "__main__":
    main()
