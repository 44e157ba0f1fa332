"""Settings for lit, which supplies `config` and `lit_config`. CTest passes the parameters."""

# ruff: noqa: F821
import os
import sys

import lit.formats

params = lit_config.params
config.name = "f8c"
config.test_format = lit.formats.ShTest()
config.suffixes = [".mlir", ".test"]
config.excludes = ["data", "Inputs"]
config.test_source_root = os.path.dirname(__file__)
config.test_exec_root = os.path.join(params["build"], "test", "lit")
config.available_features.update(name for name in ("cpu", "cuda") if params[name] == "1")
if params["mpirun"]:
    config.available_features.add("mpi")
# The trainers' default inputs, which Debian and Ubuntu have.
if all(
    map(os.path.exists, ["/usr/share/datasets/fashion-mnist", "/usr/share/common-licenses/GPL-3"])
):
    config.available_features.add("example-data")
# Soaks require it, and `scripts/test --full` sets it.
if os.environ.get("F8C_TEST_FULL"):
    config.available_features.add("full")

# conda-forge keeps FileCheck and the other test utilities apart.
utilities = os.path.join(params["llvm_tools"], "..", "libexec", "llvm")
config.environment["PATH"] = os.pathsep.join(
    [os.path.join(params["build"], "bin"), params["llvm_tools"], utilities, os.environ["PATH"]]
)
for name in ("F8C_CACHE_DIR", "OMP_WAIT_POLICY"):
    config.environment[name] = os.environ.get(name, "")

# ranks/Suites.cmake says why leaks are not looked for.
mpirun_flags = (
    "--allow-run-as-root --oversubscribe -x OMP_NUM_THREADS=1 -x LSAN_OPTIONS=detect_leaks=0"
)
support = os.path.join(config.test_source_root, "support")
config.substitutions += [
    ("%fake-cuda", f"env LD_LIBRARY_PATH={params['build']}/fake-cuda"),
    ("%mpirun", f"{params['mpirun']} {mpirun_flags}"),
    ("%build", params["build"]),
    ("%llvm", os.path.dirname(params["llvm_tools"])),
    ("%cuda-stub", params["stub"]),
    ("%examples", os.path.join(config.test_source_root, "..", "examples")),
    ("%tensors", f"{sys.executable} {support}/tensors.py"),
    ("%exits", f"sh {support}/exits.sh"),
    ("%python", sys.executable),
]
