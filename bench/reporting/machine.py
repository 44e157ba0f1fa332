"""Describes the CPU and the libraries. Results with equal descriptions count as one machine's."""

import os
import re
import subprocess
from importlib import metadata
from pathlib import Path

from reporting.runner import ReportError

TOY_SIZES = "**Toy sizes: these figures mean nothing.**"
PACKAGES = {"PyTorch": "torch", "torchao": "torchao", "Transformers": "transformers"}
AMD_FAMILIES = {"25": "Zen 3 or 4", "26": "Zen 5"}


def _cpu() -> str:
    lines = Path("/proc/cpuinfo").read_text().split("\n\n")[0].splitlines()
    fields = {key.strip(): value.strip() for key, _, value in (e.partition(":") for e in lines)}
    features = fields["flags"].split()
    # A virtual machine's model name may not tell generations apart.
    details = [f"family {fields['cpu family']}, model {fields['model']}"]
    if fields["vendor_id"] == "AuthenticAMD" and fields["cpu family"] in AMD_FAMILIES:
        details.insert(0, AMD_FAMILIES[fields["cpu family"]])
    vectors = "AVX-512" if "avx512f" in features else "AVX2"
    details.append(f"{vectors} {'with' if 'avx512_bf16' in features else 'without'} bf16")
    kind = "virtual cores" if "hypervisor" in features else "logical cores"
    cores = len(os.sched_getaffinity(0))
    return f"{cores} {kind} of an {fields['model name']} ({'; '.join(details)})"


def _version(package: str) -> str:
    try:
        return metadata.version(package)
    except metadata.PackageNotFoundError:
        return "not installed"


def describe(programs: Path, is_quick: bool) -> str:
    devices = subprocess.check_output([programs / "f8c", "devices"], text=True)
    onednn, threads = re.search(r"oneDNN \d[\d.]*", devices), re.search(r"threads +(\d+)", devices)
    if not (onednn and threads):
        raise ReportError(f"expected threads and oneDNN's version from f8c devices:\n{devices}")
    versions = ", ".join(f"{name} {_version(package)}" for name, package in PACKAGES.items())
    text = f"**Machine:** {_cpu()}, running {threads[1]} threads. "
    text += f"**Software:** f8c with {onednn[0]}, {versions}."
    return f"{text} {TOY_SIZES}" if is_quick else text
