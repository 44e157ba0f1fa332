"""Float8 training for PyTorch models, with the casts fused into the ops around them."""

# PyTorch comes first, so that f8c finds its OpenMP and its CUDA libraries already loaded.
import torch  # noqa: F401

from f8c._convert import compile, convert, revert, store_frozen
from f8c._errors import UnsupportedError
from f8c._explain import Explanation, explain
from f8c._loss import linear_cross_entropy
from f8c._module import Compiled
from f8c._native import Error, __version__
from f8c._numerics import Numerics, numerics
from f8c._report import Report
from f8c._runtime.budget import BudgetError
from f8c._steps import end_step, load_scaling_state, scaling_state

__all__ = [
    "BudgetError",
    "Compiled",
    "Error",
    "Explanation",
    "Numerics",
    "Report",
    "UnsupportedError",
    "__version__",
    "compile",
    "convert",
    "end_step",
    "explain",
    "linear_cross_entropy",
    "load_scaling_state",
    "numerics",
    "revert",
    "scaling_state",
    "store_frozen",
]
