"""Random chains of views, slices, joins and broadcasts after a product equal eager PyTorch."""

import contextlib
import random

import pytest
import torch
import torch.nn.functional as F
from support import DEVICE, WIDTH, Formula, batch, converted, only_in_full, step

SHAPES = [(3, 5), (1, 4), (2, 1), (6,), (1, 1), (2, 2)]


def random_op(rng, y):
    """The text of an expression of `y`, `z`, `x` and the module `m`. It need not be valid."""
    dim, other = (-rng.choice([1, 1, 2, 2, 3, 3, 4]) for _ in range(2))
    count, before = rng.choice([2, 2, 4]), ", :" * (-dim - 1)
    table = tuple(1 if rng.random() < 0.4 else size for size in y.shape[rng.randrange(2) :])
    return rng.choice(
        [
            f"y.unflatten(-1, ({count}, -1))",
            f"y.unflatten(-1, (-1, {count}))",
            f"y.unflatten(-1, ({count}, -1)).transpose(-2, -3)",
            f"y.transpose({dim - 1}, {other - 1})",
            f"y.transpose({dim}, {other})",
            f"y.flatten({dim - 1}, {dim})",
            f"y.unsqueeze({dim})",
            "y.contiguous().tanh()",
            "y.view(-1, y.shape[-1])",
            f"y[..., {rng.randrange(2)}::2{before}]",
            f"y[..., 1:{before}]",
            f"y.select({dim}, -1)",
            f"torch.mul(*y.chunk(2, {dim}))",
            f"torch.sub(*y.unbind({dim})[-2:])",
            f"torch.cat([y, -y, y], {dim})",
            f"torch.stack([y.sin(), y], {dim})",
            f"torch.cat([z, y], {dim})",
            "y * z",
            "y + x.view(y.shape)",
            f"y * y[..., :1{before}]",
            f"y * m.gain.repeat(64)[:{torch.Size(table).numel()}].view({table})",
            f"y + x.flatten().repeat(64)[:{torch.Size(table).numel()}].view({table})",
            "F.rms_norm(y, y.shape[-1:], eps=0.1)",
            "F.layer_norm(y, y.shape[-1:], m.gain[:y.shape[-1]], eps=0.1)",
            "y.masked_fill(y > 0.1, 2.0)",
            "F.dropout(y, 0.25)",
            "(y * 2).add_(1)",
            "y.cumsum(-1)",
            "F.linear(y, m.fc.weight[:16, :y.shape[-1]])",
        ]
    )


def random_formula(seed):
    """Returns its source, and its input."""
    rng, module = random.Random(seed), Formula(None).to(DEVICE)
    x = batch(seed, (*rng.choice(SHAPES), WIDTH))
    names = {"torch": torch, "F": F, "m": module, "x": x, "y": module.fc(x), "z": x}
    lines = ["def formula(m, x):", "y, z = m.fc(x), x"]
    while len(lines) < 10:
        text = random_op(rng, names["y"])
        with contextlib.suppress(RuntimeError, IndexError, TypeError):
            result = eval(text, names)
            if 1 < result.numel() < 4096 and result.dim() < 7:
                names["y"], names["z"] = result, names["y"]
                lines.append(f"y, z = {text}, y")
    return "\n    ".join([*lines, "return y * 2, z.cumsum(0)"]), x


def check(seed):
    (source, x), names = random_formula(seed), {"torch": torch, "F": F}
    exec(source, names)
    module = Formula(names["formula"]).to(DEVICE)
    model, strides = converted(module, "none"), []

    def joined(model, x):
        y, z = model(x)
        strides.append(
            [stride for stride, size in zip(y.stride(), y.shape, strict=True) if size > 1]
        )
        return torch.cat([y.flatten(), z.flatten()])

    got, want = (step(each, x, lambda x, each=each: joined(each, x)) for each in (model, module))
    torch.testing.assert_close(got, want, rtol=1e-4, atol=1e-4, msg=lambda e: f"{e}\n{source}")
    assert strides[0] == strides[1] and not model._f8c_capture.why_unfused, source


@pytest.mark.parametrize("seeds", [range(4), only_in_full(range(4, 100))], ids=str)
def test_random_views_equal_eager_pytorch(seeds):
    for seed in seeds:
        check(seed)
