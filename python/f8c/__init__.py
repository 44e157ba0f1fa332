"""Float8 training for PyTorch models, with the casts fused into the ops around them."""

# PyTorch comes first, so that f8c finds its OpenMP and its CUDA libraries already loaded.
import torch  # noqa: F401

from f8c._convert import Report, compile, convert, revert
from f8c._errors import UnsupportedError
from f8c._module import Compiled
from f8c._native import Error
from f8c._steps import end_step, load_scaling_state, scaling_state

__all__ = [
    "Compiled",
    "Error",
    "Report",
    "UnsupportedError",
    "compile",
    "convert",
    "end_step",
    "load_scaling_state",
    "revert",
    "scaling_state",
]
