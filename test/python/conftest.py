import gc
import os
import sys
import warnings

import pytest
import torch
from support import DEVICE

import f8c

MARKS = {
    "cpu": "needs f8c's CPU device",
    "cuda": "needs a GPU, and F8C_TEST_DEVICE=cuda",
    "full": "is slow, so it needs F8C_TEST_FULL=1",
}


def pytest_configure(config):
    for name, meaning in MARKS.items():
        config.addinivalue_line("markers", f"{name}: the test {meaning}")


def has_cpu_device():
    try:
        f8c._native.Device.cpu()
    except f8c.Error:
        return False
    return True


def pytest_collection_modifyitems(items):
    is_met = {
        "cpu": has_cpu_device(),
        "cuda": DEVICE.type == "cuda",
        "full": os.environ.get("F8C_TEST_FULL") == "1",
    }
    for item in items:
        for name, meaning in MARKS.items():
            if item.get_closest_marker(name) and not is_met[name]:
                item.add_marker(pytest.mark.skip(reason=f"it {meaning}"))


def pytest_collection_finish():
    """Each full collection would otherwise walk all that PyTorch and transformers have imported."""
    gc.freeze()


def pytest_sessionfinish():
    gc.unfreeze()


@pytest.fixture(autouse=True)
def seeded_and_strict():
    """A call that falls back to PyTorch fails its test, unless that expects the warning."""
    torch.manual_seed(0)
    torch._dynamo.reset()
    with warnings.catch_warnings():
        warnings.filterwarnings("error", message="f8c ")
        yield


@pytest.fixture
def fresh_process_state():
    """Accelerate keeps its settings in singletons, and trainers set environment variables."""
    environment = dict(os.environ)
    yield
    os.environ.clear()
    os.environ.update(environment)
    if state := sys.modules.get("accelerate.state"):
        state.AcceleratorState._reset_state(reset_partial_state=True)
        state.GradientState._reset_state()
