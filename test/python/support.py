"""Small models, and ways to compare their steps."""

import contextlib
import copy
import os
from unittest import mock

import pytest
import torch
from torch import nn

import f8c

DEVICE = torch.device(os.environ.get("F8C_TEST_DEVICE", "cpu"))
WIDTH, HIDDEN = 32, 48
PRESETS = ["tensorwise", "tensorwise_pow2", "delayed", "delayed_saturating"]
PRESETS += ["rowwise", "rowwise_with_gw_hp", "blockwise", "mxfp8"]
WORKSPACE = 0
"""The bytes of cuBLASLt's workspace, which a memory budget covers and which dwarfs these models."""
if DEVICE.type == "cuda":
    WORKSPACE = (32 if torch.cuda.get_device_capability() >= (9, 0) else 4) << 20


def only_in_full(*values):
    """A case of `parametrize` that is slow, and repeats what another case covers."""
    return pytest.param(*values, marks=pytest.mark.full)


class Mlp(nn.Module):
    def __init__(self, dropout=0.0):
        super().__init__()
        self.up, self.down = nn.Linear(WIDTH, HIDDEN), nn.Linear(HIDDEN, WIDTH)
        self.drop = nn.Dropout(dropout)

    def forward(self, x):
        return self.down(self.drop(nn.functional.gelu(self.up(x))))


class Block(nn.Module):
    """It mixes tokens, which is left to PyTorch."""

    def __init__(self, dropout=0.0):
        super().__init__()
        self.mlp = Mlp(dropout)

    def forward(self, x):
        return x + self.mlp(x.flip(-2))


class Formula(nn.Module):
    """Calls `formula(self, *arguments)`, with a linear layer and a gain to use."""

    def __init__(self, formula):
        super().__init__()
        self.formula, self.fc = formula, nn.Linear(WIDTH, WIDTH)
        self.gain = nn.Parameter(torch.rand(WIDTH) + 0.5)

    def forward(self, x, *more, **options):
        return self.formula(self, x, *more, **options)


def stack(depth=2, dropout=0.0):
    return nn.Sequential(*(Block(dropout) for _ in range(depth))).to(DEVICE)


def tiny_model(family, task=None, **options):
    """One of Hugging Face's, with two layers. No head has the model's width."""
    import transformers

    sizes = {"vocab_size": 64, "num_hidden_layers": 2, "hidden_size": WIDTH}
    sizes |= {"num_attention_heads": 2, "num_key_value_heads": 2, "intermediate_size": HIDDEN}
    sizes |= {"pad_token_id": 0, "bos_token_id": 0, "eos_token_id": 0}
    sizes |= {"d_ff": HIDDEN, "d_kv": 16} if family == "T5" else {"head_dim": 16}
    sizes |= {"image_size": 8, "patch_size": 4} if family == "ViT" else {}
    config = getattr(transformers, f"{family}Config")(**sizes | options)
    return (task or transformers.AutoModel).from_config(config).to(DEVICE)


def converted(model, recipe="tensorwise", **options):
    model = copy.deepcopy(model)
    f8c.convert(model, recipe, **options)
    return model


def batch(seed=0, shape=(2, 8, WIDTH), dtype=torch.float32, spread=1.0):
    generator = torch.Generator().manual_seed(seed)
    return (torch.randn(shape, generator=generator) * spread).to(DEVICE, dtype)


def step(model, x, call=None):
    """The result and every gradient, by name. Dropout draws the same masks each time."""
    model.zero_grad()
    x = x.detach().requires_grad_()
    torch.manual_seed(1)
    y = (model if call is None else call)(x)
    y.backward(batch(99, y.shape, y.dtype))
    return {"y": y.detach(), "x": x.grad} | {k: v.grad for k, v in model.named_parameters()}


def train(model, steps, call=None, optimizer=None):
    """On inputs whose size jumps about, so that a delayed scale shows."""
    optimizer = optimizer or torch.optim.SGD(model.parameters(), lr=1e-3)
    for number in steps:
        outcome = step(model, batch(number, spread=3.0 ** (number % 3)), call)
        optimizer.step()
    return outcome


@contextlib.contextmanager
def counting_casts():
    """Gives a mock that is called for each cast of a weight or a shard outside a region's call."""
    counter = mock.Mock()
    with contextlib.ExitStack() as patches:
        for caster in (f8c._native.WeightCaster, f8c._native.ShardCaster):

            def cast(*arguments, original=caster.cast):
                counter()
                return original(*arguments)

            patches.enter_context(mock.patch.object(caster, "cast", cast))
        yield counter


def assert_same(got, want):
    torch.testing.assert_close(got, want, rtol=0, atol=0)


def relative_error(got, want):
    got, want = got.detach().double(), want.detach().double()
    return float((got - want).norm() / want.norm())


def assert_near(got, want, bound):
    """Each tensor has the same type and shape, and a relative error in norm below the bound."""
    assert got.keys() == want.keys()
    for name, expected in want.items():
        if expected is None:
            assert got[name] is None, name
            continue
        assert (got[name].dtype, got[name].shape) == (expected.dtype, expected.shape), name
        assert relative_error(got[name], expected) <= bound, name
