"""Repeats record.py's calls on a CUDA device, and compares each tensor with the CPU's.

It runs the extension without its package, and with a stand-in for PyTorch. All work goes on a
stream of its own, and the last training step is a CUDA graph.
"""

import collections
import contextlib
import functools
import math
import pickle
import sys
from pathlib import Path

import _native
import torch_stand_in as torch

MOST_ERROR = 0.027
"""In norm, which is the error of one cast to e4m3. The devices make the same casts, but their GEMMs
sum in other orders, which moves a few elements of a later cast to the next code."""


@functools.cache
def launcher_of(source, arguments, parameters, results, scopes, tables):
    text, policy, casts = source
    gpu, settings = _native.Device.cuda(0), (_native.Checkpoint[policy], _native.WeightCasts[casts])
    function = _native.Function(gpu, _native.Module(gpu, text, False, False), *settings, [], False)
    ports = (
        [(sizes, *map(torch.DTYPES.get, dtypes)) for sizes, *dtypes in each]
        for each in (arguments, parameters, results)
    )
    return _native.Launcher(
        function,
        torch.GPU,
        *ports,
        scopes,
        (function.fixed_bytes, function.bytes_per_token),
        lambda count: torch.empty((count,), dtype=torch.uint8, device=torch.GPU),
        tables,
    )


def uploaded(tensors):
    return [each and torch.upload(*each) for each in tensors]


def run_step(calls, states, is_graph):
    """Returns the outputs of each call."""
    inputs = [(uploaded(call["tensors"]), uploaded(call.get("incoming", ()))) for call in calls]
    outputs = []
    with torch.as_graph() if is_graph else contextlib.nullcontext():
        for call, (tensors, incoming) in zip(calls, inputs, strict=True):
            launcher, own = launcher_of(*call["launcher"]), [states[key] for key in call["states"]]
            if call["phase"] == "backward":
                tape, wanted = outputs[call["forward"]][-1], call["wanted"]
                results = launcher.backward(tensors, tape, incoming, wanted, own, torch.STREAM)
            else:
                results = launcher.forward(tensors, call["phase"] == "forward", own, torch.STREAM)
            outputs.append(results)
        for state in states.values():
            state.end_step(torch.STREAM, None)
    return outputs


def errors_of(call, outputs):
    assert len(outputs) == len(call["outputs"]) + (call["phase"] == "forward")
    for got, want in zip(outputs, call["outputs"], strict=False):
        assert (got and (got.dtype.name, got.shape)) == (want and want[:2])
        if want:
            expected = torch.values_of(*want)
            yield math.dist(got.values(), expected) / math.hypot(*expected)


def main():
    sys.modules["torch"] = torch
    for recipe, steps in pickle.loads(Path(sys.argv[1]).read_bytes()).items():
        states, errors = collections.defaultdict(_native.State), []
        for calls in steps:
            outputs = run_step(calls, states, is_graph=calls is steps[-2])
            for call, own in zip(calls, outputs, strict=True):
                errors += errors_of(call, own)
        assert errors and all(each <= MOST_ERROR for each in errors), (recipe, errors)
        print(
            f"{recipe}: {len(errors)} tensors of a Llama layer's {sum(map(len, steps))} calls are "
            f"within {max(errors):.2%} of the CPU's."
        )


if __name__ == "__main__":
    main()
