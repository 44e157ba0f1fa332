"""Runs the manual's blocks of Python."""

import re
from pathlib import Path

import pytest
import torch
import transformers
from torchao.float8 import Float8LinearConfig

import f8c

ROOT = Path(__file__).parents[2]


@pytest.mark.cpu
@pytest.mark.parametrize("page", ["README.md", "docs/pytorch.md"])
def test_each_block_runs_and_prints_what_the_page_shows(page, tmp_path, monkeypatch, capsys):
    text = (ROOT / page).read_text()
    monkeypatch.chdir(tmp_path)
    config = transformers.GPT2Config(vocab_size=64, n_embd=16, n_layer=6, n_head=2, use_cache=False)
    model = transformers.GPT2LMHeadModel(config)
    names = {"torch": torch, "Path": Path, "Float8LinearConfig": Float8LinearConfig, "model": model}
    names |= {"weights": model.state_dict(), "wanted": lambda module, name: True}
    names["tokens"] = torch.ones(2, 4, dtype=torch.long)
    for block in re.findall(r"```python\n(.*?)```", text, re.DOTALL):
        exec(block, names)
    assert isinstance(model.transformer.h[0].mlp, f8c.Compiled)
    assert capsys.readouterr().out == "".join(re.findall(r"```text\n(.*?)```", text, re.DOTALL))
