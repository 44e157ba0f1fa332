"""The stages that check results. A function's docstring is its line of `--help`."""

import re
import sys
from importlib.util import find_spec

from gpu_check.gtest import shards
from gpu_check.jobs import Job
from gpu_check.machine import CORES, RECIPES, Machine
from gpu_check.outcome import Outcome
from gpu_check.runner import Skip

SHARDS = min(CORES, 16)
"""Compiling kernels takes most of a suite's time, and each process costs the GPU a context."""


def devices(machine: Machine) -> list[Job]:
    """f8c can use the GPU"""

    def verify(output: str) -> Outcome:
        is_usable = re.search(r"^cuda:0 \(", output, re.M)
        return Outcome(passed=1) if is_usable else Outcome(failed=["f8c cannot use the first GPU"])

    return [Job("f8c devices", [machine.program("f8c"), "devices"], verify=verify)]


def contract(machine: Machine) -> list[Job]:
    """CUDA does what the stand-ins do"""
    program = machine.program("cuda-contract-tests")
    environment = machine.environment_to_load(program)
    return shards(program, SHARDS, machine.scratch, environment=environment)


def record(machine: Machine) -> list[Job]:
    """Writes cuBLASLt's statuses, algorithms and bits to a file"""
    command = [machine.program("record-cublaslt"), machine.record]
    return [Job("record-cublaslt", command, is_quiet=machine.is_stand_in)]


def trainer(machine: Machine) -> list[Job]:
    """Both example trainers learn under every recipe"""
    return _classifiers(machine) + _llamas(machine)


def _classifiers(machine: Machine) -> list[Job]:
    def job(recipe: str) -> Job:
        # The loss starts at ln 10 = 2.3.
        def verify(output: str) -> Outcome:
            found = re.findall(r"^float8 on sm_\d+ +epoch .* loss (\S+)", output, re.M)
            losses = [float(loss) for loss in found]
            if len(losses) == 2 and losses[1] < min(losses[0], 0.6):
                return Outcome(passed=1, figures=[f"{recipe}: the loss is {', then '.join(found)}"])
            return Outcome(failed=[f"{recipe}: expected a fall to below 0.6, but got {losses}"])

        command = [machine.program("train-mlp"), "--model", "examples/mlp.mlir", "--data", "mnist"]
        return Job(recipe, [*command, "--recipe", recipe, "--epochs", 2], verify=verify)

    if not (machine.pack / "mnist").is_dir():
        return []  # scripts/check-gpu has said that the machine lacks the data set.
    return [job(recipe) for recipe in (["delayed"] if machine.is_stand_in else RECIPES)]


def _llamas(machine: Machine) -> list[Job]:
    # The stand-ins are slow, and get only this far.
    steps, most = (8, 4.0) if machine.is_stand_in else (200, 3.0)
    flags = ["--layers", "1", "--sequences", "1", "--length", "32", "--rate", "0.02"]

    def job(recipe: str) -> Job:
        name = f"Llama, {recipe}"

        # The loss starts at ln 256 = 5.5, and the bytes' frequencies alone leave it above 3.
        def verify(output: str) -> Outcome:
            if "device: cuda:" not in output:
                return Outcome(failed=[f"{name}: the trainer took no GPU"])
            last = re.search(rf"^step +{steps} +loss (\S+)", output, re.M)
            if last and float(last[1]) < most:
                return Outcome(passed=1, figures=[f"{name}: the loss is {last[1]}"])
            return Outcome(failed=[f"{name}: expected a loss below {most} at step {steps}"])

        command = [machine.program("train-llama"), "--text", "text.txt", "--recipe", recipe]
        command += flags if machine.is_stand_in else []
        return Job(name, [*command, "--steps", steps], verify=verify)

    return [job(recipe) for recipe in (["delayed"] if machine.is_stand_in else RECIPES)]


def runtime(machine: Machine) -> list[Job]:
    """Streams, graphs and failures"""
    return shards(machine.program("f8c-cuda-tests"), SHARDS, machine.scratch)


def golden(machine: Machine) -> list[Job]:
    """The reference cases, fused and unfused"""
    cases = sorted(path for path in machine.pack.glob("golden/*") if path.is_dir())
    if not cases:
        raise Skip("the pack has no reference cases")
    check = [sys.executable, "golden/check-golden", machine.program("f8c")]
    return [
        Job(" ".join([case.name, *flags]), [*check, case, "--", "--device", "cuda", *flags])
        for case in (cases[:2] if machine.is_stand_in else cases)
        for flags in ([], ["--no-fuse"])
    ]


def conformance(machine: Machine) -> list[Job]:
    """The suite that every device passes, and the CPU's bytes"""
    # More shards than processes even out their times.
    return shards(machine.program("f8c-conformance"), 3 * SHARDS, machine.scratch, "-Large/*")


def large(machine: Machine) -> list[Job]:
    """Every recipe's GEMMs and every tiling at real sizes"""
    environment = {} if machine.is_stand_in else {"F8C_TEST_LARGE": "1"}
    program = machine.program("f8c-conformance")
    return shards(program, 4 * SHARDS, machine.scratch, "Large/*", environment=environment)


def python(machine: Machine) -> list[Job]:
    """The tests of the PyTorch front end"""
    environment = machine.python_environment("pytest", "transformers")
    # The workers already fill the cores.
    environment |= {"OMP_NUM_THREADS": "1", "TORCHINDUCTOR_COMPILE_THREADS": "1"}
    environment["F8C_TEST_FULL"] = "1"
    junit = machine.scratch / "pytest.xml"
    command = [sys.executable, "-m", "pytest", "-v", "--tb=short", f"--junit-xml={junit}"]
    command += ["--show-capture=stderr", "-o", f"cache_dir={machine.scratch / 'pytest'}"]
    command += ["-p", "gpu_check.pytest_progress"]
    if find_spec("xdist"):
        command += ["-n", str(SHARDS), "--dist", "worksteal"]
    return [Job("pytest", command, environment, junit)]
