"""Trains a converted Llama layer on the CPU, and saves each call of a Launcher for replay.py.

PyTorch cannot load beside the stand-ins for CUDA, so the two need a process each.
"""

import pickle
import sys
from pathlib import Path
from unittest import mock

import torch
from transformers import LlamaConfig, LlamaModel

import f8c
from f8c import _native

RECIPES = ["tensorwise", "delayed", "rowwise"]
TOKENS = [24, 7, 24]
"""Of each training step, in each of two sequences."""
Module, Function, Launcher = _native.Module, _native.Function, _native.Launcher


def saved(tensor):
    """Its type, sizes, strides and offset, and the bytes of its whole storage."""
    if tensor is None:
        return None
    storage = torch.empty(0, dtype=torch.uint8).set_(tensor.untyped_storage())
    layout = tuple(tensor.shape), tensor.stride(), tensor.storage_offset()
    return str(tensor.dtype), *layout, bytes(storage.tolist())


class Recorder:
    def __init__(self):
        self.calls, self._texts, self._functions, self._tapes = [], {}, {}, {}

    def module(self, device, text, *settings):
        module = Module(device, text, *settings)
        self._texts[module] = text
        return module

    def function(self, device, module, policy, weight_casts, *settings):
        function = Function(device, module, policy, weight_casts, *settings)
        self._functions[function] = self._texts[module], policy.name, weight_casts.name
        return function

    def launcher(self, *settings):
        real = Launcher(*settings)
        function, _, arguments, parameters, results, scopes, _, _, tables = settings
        ports = [
            tuple((sizes, *map(str, dtypes)) for sizes, *dtypes in each)
            for each in (arguments, parameters, results)
        ]
        kind = self._functions[function], *ports, tuple(scopes), tuple(tables)

        def add(phase, tensors, states, outputs, **more):
            call = {"launcher": kind, "phase": phase, "states": [*map(id, states)]}
            call |= {"tensors": [*map(saved, tensors)], "outputs": [*map(saved, outputs)]}
            self.calls.append(call | more)

        def forward(tensors, is_training, states, stream, extras):
            outputs = real.forward(tensors, is_training, states, stream, extras)
            if is_training:
                self._tapes[outputs[-1].data_ptr()] = len(self.calls)
            add("forward" if is_training else "inference", tensors, states, outputs[: len(results)])
            return outputs

        def backward(tensors, tape, incoming, wanted, states, stream, extras):
            outputs = real.backward(tensors, tape, incoming, wanted, states, stream, extras)
            more = {"incoming": [*map(saved, incoming)], "wanted": list(wanted)}
            add("backward", tensors, states, outputs, forward=self._tapes[tape.data_ptr()], **more)
            return outputs

        return mock.Mock(forward=forward, backward=backward)

    def take(self):
        calls, self.calls = self.calls, []
        return calls


def record(recorder, recipe):
    """Returns the calls of each training step, and then those of an evaluation."""
    torch.manual_seed(0)
    sizes = {"hidden_size": 32, "intermediate_size": 64, "num_attention_heads": 2}
    config = LlamaConfig(vocab_size=16, num_hidden_layers=1, num_key_value_heads=1, **sizes)
    model = LlamaModel(config).bfloat16()
    report, steps = f8c.convert(model, recipe), []
    for number, tokens in enumerate(TOKENS):
        # The input is a slice, so its rows are not packed. Its size jumps, so a stale scale shows.
        x = (torch.randn(2, tokens, 48) / 4**number).bfloat16().requires_grad_()[..., :32]
        y = model(inputs_embeds=x).last_hidden_state
        y.backward(torch.randn_like(y))
        f8c.end_step(model)
        steps.append(recorder.take())
    with torch.no_grad():
        model(inputs_embeds=x)
    assert len(report.regions["layers.0"]) == 2, report
    return [*steps, recorder.take()]


if __name__ == "__main__":
    recorder = Recorder()
    spies = {"Module": recorder.module, "Function": recorder.function}
    with mock.patch.multiple(_native, Launcher=recorder.launcher, **spies):
        runs = {recipe: record(recorder, recipe) for recipe in RECIPES}
    Path(sys.argv[1]).write_bytes(pickle.dumps(runs))
