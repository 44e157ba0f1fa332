"""Decides how a page's shell commands are run."""

import re
from collections.abc import Iterator
from dataclasses import replace

from pages import Piece

# They change the machine, need the network or PyTorch, or build f8c itself. Other tests run the
# scripts. Only the files that such a command names are looked for.
NOT_RUN = re.compile(
    r"(sudo|apt|apt-get|cmake --install|cpack|git|pip|python3?|torchrun) |scripts/"
)
NAMED_FILE = re.compile(r"(?<!\S)(?:(?:scripts|bench|test)/\S+|\S+\.mlir)")

# Whatever takes long runs at the least size, in place of the page's. examples.test makes the data.
LEAST: dict[str, dict[str, int | str]] = {
    "f8c bench gemm": {"--M": 32, "--K": 32, "--N": 32, "--samples": 1},
    "f8c bench cast": {"--M": 32, "--K": 32, "--samples": 1},
    "f8c bench model": {"--tokens": 1, "--samples": 1},
    "f8c profile": {"--tokens": 1, "--samples": 1},
    "long-run": {"--tokens": 1, "--layers": 1, "--steps": 1, "--samples": 0},
    "loss-head": {"--tokens": 1, "--width": 16, "--vocabulary": 16, "--samples": 1},
    "sharded-step": {"--tokens": 1, "--layers": 1, "--samples": 1},
    "train-llama": {"--steps": 2},
    "train-mlp": {"--epochs": 1, "--data": "few-images"},
}


def commands_of(block: Piece) -> Iterator[Piece]:
    """Without their comments, and with continued lines joined."""
    for match in re.finditer(r"(?:\\\n|.)+", block.text):
        if text := re.sub(r"(^|\s+)#.*", "", match[0].replace("\\\n", " ")):
            line = block.line + block.text.count("\n", 0, match.start())
            yield replace(block, line=line, text=text)


def shrink(command: str) -> str:
    # Its weights alone take seconds to cast.
    command = command.replace("--model-type experts_small", "examples/experts.mlir")
    for program, flags in LEAST.items():
        if program in command and "--help" not in command:
            for flag, value in flags.items():
                command = re.sub(rf" {flag} \d+", "", command) + f" {flag} {value}"
    return command
