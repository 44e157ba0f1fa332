"""What the stages need to know of the pack, and of the machine that it is on."""

import os
import re
import runpy
import subprocess
import sysconfig
import zipfile
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from importlib.util import find_spec
from pathlib import Path

from gpu_check.runner import Skip

RECIPES = (
    "tensorwise",
    "tensorwise_pow2",
    "delayed",
    "rowwise",
    "rowwise_with_gw_hp",
    "blockwise",
    "mxfp8",
)
CORES = len(os.sched_getaffinity(0))
DEVICES_SECONDS = 30
"""For the first `f8c devices`, which comes before any stage and tries each GEMM route."""


def _prepended(variable: str, *folders: Path) -> str:
    return os.pathsep.join(filter(None, [*map(str, folders), os.environ.get(variable)]))


@dataclass
class Machine:
    pack: Path
    scratch: Path
    record: Path
    """Where the hardware's answers go."""
    cpu_build: Path | None
    """A build tree with the CPU device, on which the Python stages then run at small sizes."""

    def program(self, name: str) -> Path:
        return self.pack / "bin" / name

    @cached_property
    def _first_gpu(self) -> re.Match[str] | None:
        """Its lines in the output of `f8c devices`, if f8c can use it."""
        with suppress(subprocess.TimeoutExpired):
            command = [str(self.program("f8c")), "devices"]
            done = subprocess.run(command, capture_output=True, text=True, timeout=DEVICES_SECONDS)
            return re.search(r"^cuda:0 \((?P<name>.*)\).*(\n .*)*", done.stdout, re.M)
        return None

    @property
    def gpu(self) -> str | None:
        """The name and architecture of the first GPU."""
        return self._first_gpu["name"] if self._first_gpu else None

    def jobs_that_fit(self, gibibytes_each: float) -> int:
        """In the memory of both the host and the GPU; at least 1."""
        room = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") / 2**30
        if self._first_gpu and (free := re.search(r"([\d.]+) GiB free", self._first_gpu[0])):
            room = min(room, float(free[1]))
        return max(int(room / gibibytes_each), 1)

    @property
    def is_stand_in(self) -> bool:
        return (self.gpu or "").startswith("Stand-in")

    @cached_property
    def block(self) -> Path:
        """The model of a Llama 3 8B feed-forward block; of a tiny one on the stand-ins."""
        model_text = runpy.run_path(str(self.pack / "bench/llama_blocks.py"))["model_text"]
        path = self.scratch / "block.mlir"
        path.write_text(model_text(1, 32, 64) if self.is_stand_in else model_text(1, 4096, 14336))
        return path

    @property
    def tokens(self) -> int:
        """For a step of `block`."""
        return 32 if self.is_stand_in else 8192

    def environment_to_load(self, program: Path) -> dict[str, str]:
        """For a program that links CUDA's libraries, and so cannot look in pip's packages."""

        def missing(environment: dict[str, str]) -> list[str]:
            command = ["ldd", str(program)]
            done = subprocess.run(
                command, env=os.environ | environment, capture_output=True, text=True
            )
            return [line.split()[0] for line in done.stdout.splitlines() if "not found" in line]

        if not missing({}):
            return {}
        nvidia = find_spec("nvidia")
        roots = (nvidia and nvidia.submodule_search_locations) or []
        folders = [folder for root in roots for folder in sorted(Path(root).glob("*/lib"))]
        folders.append(Path("/usr/local/cuda/lib64"))
        environment = {"LD_LIBRARY_PATH": _prepended("LD_LIBRARY_PATH", *folders)}
        if libraries := missing(environment):
            raise Skip(f"{program.name} links {', '.join(libraries)}, which this machine lacks")
        return environment

    @property
    def torch_device(self) -> str:
        return "cpu" if self.cpu_build else "cuda"

    @property
    def f8c_for_torch(self) -> Path:
        return (self.cpu_build or self.pack) / "bin/f8c"

    def python_environment(self, *modules: str) -> dict[str, str]:
        """For a job that imports f8c, torchao and `modules`."""
        if self.is_stand_in and not self.cpu_build:
            raise Skip("PyTorch needs a real GPU, or --cpu-build")
        extension = f"python/f8c/_native{sysconfig.get_config_var('EXT_SUFFIX')}"
        if not (self.pack / extension).exists():
            raise Skip(f"the pack is for another version of Python: it has no {extension}")
        if absent := [name for name in ("torch", *modules) if not find_spec(name)]:
            raise Skip(f"this Python has no {', '.join(absent)}")
        if not (site := self.scratch / "site").exists():
            for wheel in (self.pack / "wheels").iterdir():
                with zipfile.ZipFile(wheel) as archive:
                    archive.extractall(site)
        environment = {
            "F8C_TEST_DEVICE": self.torch_device,
            "HF_HUB_OFFLINE": "1",
            "PATH": _prepended("PATH", self.f8c_for_torch.parent),
            "PYTHONPATH": _prepended("PYTHONPATH", self.pack / "python", site, self.pack),
            "PYTHONUNBUFFERED": "1",
        }
        if self.cpu_build:
            # This also hides the stand-ins, with which PyTorch cannot load.
            environment["LD_LIBRARY_PATH"] = str(self.cpu_build / "lib")
        return environment
