import warnings

import pytest
import torch


@pytest.fixture(autouse=True)
def seeded_and_strict():
    """A call that falls back to PyTorch fails its test, unless that expects the warning."""
    torch.manual_seed(0)
    torch._dynamo.reset()
    with warnings.catch_warnings():
        warnings.filterwarnings("error", message="f8c ")
        yield
