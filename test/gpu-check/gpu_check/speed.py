"""The stages that measure time. A function's docstring is its line of `--help`."""

import sys
from dataclasses import replace

from gpu_check import aims
from gpu_check.jobs import Job
from gpu_check.machine import RECIPES, Machine
from gpu_check.outcome import Outcome


def _count_rows_left_out(output: str) -> Outcome:
    skipped = [line for line in output.splitlines() if ": skipped, because" in line]
    return Outcome(skipped=skipped) if skipped else Outcome(passed=1)


def _f8c(machine: Machine, name: str, *words: object, is_timed: bool = True) -> Job:
    """A stand-in's timings mean nothing, and are left out."""
    is_quiet = machine.is_stand_in or not is_timed
    command = [machine.program("f8c"), *words, "--device", "cuda"]
    command += ["--samples", 1] if is_quiet else []
    return Job(name, command, verify=_count_rows_left_out, is_quiet=is_quiet)


def _recipes(machine: Machine) -> tuple[str, ...]:
    return ("rowwise",) if machine.is_stand_in else RECIPES


def _cast(machine: Machine, rows: int) -> list[object]:
    sizes = (32, 32) if machine.is_stand_in else (rows, 8192)
    return ["bench", "cast", "--M", sizes[0], "--K", sizes[1]]


def _step(machine: Machine, recipe: str, tokens: int) -> list[object]:
    return ["bench", "model", machine.block, "--recipe", recipe, "--tokens", tokens]


def _tuning(machine: Machine, recipe: str, tokens: int) -> list[object]:
    words: list[object] = ["profile", machine.scratch / recipe, "--model", machine.block]
    return [*words, "--recipe", recipe, "--tokens", tokens, "--dtype-filter=float8", "--autotune"]


def _script(machine: Machine, name: str, script: str, *words: object) -> Job:
    command = [sys.executable, f"bench/{script}", *words, "--device", machine.torch_device]
    command += ["--rounds", 1, "--samples", 1] if machine.cpu_build else ["--rounds", 3]
    environment = machine.python_environment("transformers")
    return Job(name, command, environment, is_quiet=machine.cpu_build is not None)


def _peers(machine: Machine, what: str, sizes: tuple[int, int, int], *more: object) -> Job:
    m, k, n = (128, 128, 128) if machine.cpu_build else sizes
    recipes = ["tensorwise"] if machine.cpu_build else ["tensorwise", "delayed", "rowwise"]
    words = ["--f8c", machine.f8c_for_torch, "--M", m, "--K", k, "--N", n, "--recipes", *recipes]
    return _script(machine, what, "peers.py", what, *words, *more)


def kernels(machine: Machine) -> list[Job]:
    """Fills the kernel cache on all cores, for the stages that follow"""
    commands = {"casts": [*_cast(machine, 32), *([] if machine.is_stand_in else ["--autotune"])]}
    for recipe in _recipes(machine):
        commands[f"{recipe} block"] = _step(machine, recipe, 32)
        commands[f"{recipe} tilings"] = _tuning(machine, recipe, 32)
    return [_f8c(machine, name, *words, is_timed=False) for name, words in commands.items()]


def casts(machine: Machine) -> list[Job]:
    """Every recipe's casts beside a copy, and then each of their tilings"""

    def job(name: str, *flags: str) -> Job:
        table = machine.scratch / f"{name}-casts.csv"

        def verify(output: str) -> Outcome:
            return _count_rows_left_out(output) + Outcome(figures=aims.of_casts(table, name))

        words = [*_cast(machine, 16384), "--out-filename", table, *flags]
        return replace(_f8c(machine, name, *words), verify=verify)

    # Each tiling of each cast would cost the stand-ins minutes of compiling.
    return [job("default")] if machine.is_stand_in else [job("default"), job("tuned", "--autotune")]


def gemms(machine: Machine) -> list[Job]:
    """Every recipe's three GEMMs of a Llama 8B weight, beside bf16"""
    m, k, n = (32, 32, 64) if machine.is_stand_in else (8192, 4096, 14336)
    words = ["bench", "gemm", "--M", m, "--K", k, "--N", n]
    return [_f8c(machine, recipe, *words, "--recipe", recipe) for recipe in RECIPES]


def blocks(machine: Machine) -> list[Job]:
    """Every recipe's Llama 8B block: fused, unfused, in bf16 and as bare GEMMs"""

    def job(recipe: str) -> Job:
        table = machine.scratch / f"{recipe}-block.csv"

        def verify(output: str) -> Outcome:
            return _count_rows_left_out(output) + Outcome(figures=aims.of_step(table, recipe))

        words = [*_step(machine, recipe, machine.tokens), "--out-filename", table]
        return replace(_f8c(machine, recipe, *words), verify=verify)

    return [job(recipe) for recipe in _recipes(machine)]


def linear(machine: Machine) -> list[Job]:
    """A linear layer of 16384, 8192, 7168 beside bf16 and torchao"""
    table = machine.scratch / "linear.csv"
    job = _peers(machine, "linear", (16384, 8192, 7168), "--out-filename", table)
    return [replace(job, verify=lambda _: Outcome(passed=1, figures=aims.of_linear(table)))]


def layers(machine: Machine) -> list[Job]:
    """Hugging Face's whole Llama 8B layers under bf16, torchao and f8c"""
    small = "--layers 2 --width 64 --hidden 128 --heads 4 --tokens 32 --recipes tensorwise"
    words = small.split() if machine.cpu_build else []
    return [_script(machine, "llama_layers.py", "llama_layers.py", "--profile", *words)]


def experts(machine: Machine) -> list[Job]:
    """Qwen3-30B-A3B's layer of experts beside its bare GEMMs, bf16 and torchao's prototype"""
    model = ["examples/experts.mlir", "--tokens", 8] if machine.is_stand_in else []
    step = ["bench", "model", *(model or ["--model-type", "experts"]), "--recipe", "rowwise"]
    small = "--experts 4 --choices 2 --width 64 --hidden 32 --tokens 32 --recipes tensorwise"
    words = small if machine.cpu_build else "--recipes tensorwise delayed rowwise"
    return [
        _f8c(machine, "step", *step),
        _script(machine, "expert_layer.py", "expert_layer.py", *words.split()),
    ]


def heads(machine: Machine) -> list[Job]:
    """RoPE with a norm for each head, and Llama 3's loss, beside bf16 and their bare GEMMs"""
    # The stand-ins get one head, and a vocabulary of 80.
    small = {"128256": "80", "4096": "128", "x32x": "x1x"}
    jobs = []
    for name in ("attention", "head"):
        model = machine.scratch / f"{name}.mlir"
        text = (machine.pack / "examples" / model.name).read_text()
        for size, shrunk in small.items() if machine.is_stand_in else ():
            text = text.replace(size, shrunk)
        model.write_text(text)
        for recipe in ("delayed", "rowwise"):
            words = ["bench", "model", model, "--recipe", recipe, "--tokens", machine.tokens]
            jobs.append(_f8c(machine, f"{name}, {recipe}", *words))
    return jobs


def host(machine: Machine) -> list[Job]:
    """The host time of a converted Llama's step, beside eager bf16's"""
    words = ["--layers", 2, "--recipes", "delayed"] if machine.cpu_build else []
    return [_script(machine, "llama_host_time.py", "llama_host_time.py", *words)]


def large_runs(machine: Machine) -> list[Job]:
    """Micro-batches with kept casts and fused sums, and FSDP2's float8 gathers on one rank"""
    small = "--width 64 --hidden 128 --heads 4 --layers 1 --rounds 1"
    sizes = small if machine.cpu_build else "--width 4096 --hidden 14336 --heads 32 --tokens 2048"
    script = ["bench/large_runs.py", *sizes.split(), "--device", machine.torch_device]
    one_rank = ["-m", "torch.distributed.run", "--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0"]
    environment, is_quiet = machine.python_environment("transformers"), bool(machine.cpu_build)
    return [
        Job(name, [sys.executable, *launcher, *script], environment, is_quiet=is_quiet)
        for name, launcher in (("micro-batches", []), ("FSDP2", one_rank))
    ]


def tuning(machine: Machine) -> list[Job]:
    """Each tiling of that block's kernels, and a profile of the winners"""
    runs = [(recipe, machine.tokens) for recipe in _recipes(machine)]
    # Few tokens show whether the kernels fill the GPU.
    runs += [] if machine.is_stand_in else [("delayed", 2048), ("rowwise", 2048)]
    return [
        _f8c(machine, f"{recipe}, {tokens} tokens", *_tuning(machine, recipe, tokens))
        for recipe, tokens in runs
    ]


def torchao(machine: Machine) -> list[Job]:
    """Casts and the Llama 8B block beside torchao's"""
    sizes = {"llama": (8192, 4096, 14336), "cast": (16384, 8192, 0)}
    return [_peers(machine, what, own) for what, own in sizes.items()]
