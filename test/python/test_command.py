"""The `f8c` command, as `python -m f8c` runs it."""

import os
import re
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest

import f8c
from f8c import _native

pytestmark = pytest.mark.skipif(
    not hasattr(_native, "run_command"), reason="F8C_PYTHON_SHARED leaves the command out"
)
MODEL = Path(__file__).parents[2] / "examples/linear.mlir"
COMMAND = [sys.executable, "-m", "f8c"]


def test_the_version_is_the_commands(capfd):
    assert re.fullmatch(r"\d+\.\d+\.\d+", f8c.__version__)
    assert _native.run_command([b"--version"]) == 0
    assert capfd.readouterr().out == f"f8c {f8c.__version__}\n"


def test_failures_have_their_message_and_status(capfd):
    assert _native.run_command([b"explain", b"missing.mlir", b"--target", b"sm_90"]) == 1
    assert "missing.mlir" in capfd.readouterr().err
    assert _native.run_command([b"explian"]) == 2
    assert "expected a subcommand, but got 'explian'" in capfd.readouterr().err


@pytest.mark.cpu
def test_a_files_name_need_not_be_utf8(tmp_path):
    model = tmp_path / os.fsdecode(b"caf\xe9.mlir")
    shutil.copy(MODEL, model)
    subprocess.run([*COMMAND, "compile", model, "--target", "cpu"], check=True, cwd=tmp_path)
    assert model.with_suffix(".f8c").stat().st_size > 0


def test_an_interrupt_ends_a_command_at_once(tmp_path):
    os.mkfifo(pipe := tmp_path / "model.mlir")
    # The pipe opens once the command reads it, and the command then waits for its text.
    command = [*COMMAND, "explain", pipe, "--target", "sm_90"]
    with subprocess.Popen(command, stderr=subprocess.PIPE) as process, open(pipe, "w"):
        process.send_signal(signal.SIGINT)
        assert process.wait(60) == -signal.SIGINT
        assert process.stderr.read() == b""
