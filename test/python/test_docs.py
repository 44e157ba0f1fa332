"""Runs the manual's blocks of Python."""

import re
from pathlib import Path

import pytest
import torch
import transformers
from torchao.float8 import Float8LinearConfig

import f8c

ROOT = Path(__file__).parents[2]


def run_blocks(text):
    """Runs a page's blocks in order on a small GPT-2, and returns it and the names they leave."""
    config = transformers.GPT2Config(vocab_size=64, n_embd=16, n_layer=6, n_head=2, use_cache=False)
    model = transformers.GPT2LMHeadModel(config)
    names = {"torch": torch, "Path": Path, "Float8LinearConfig": Float8LinearConfig, "model": model}
    names |= {"weights": model.state_dict(), "wanted": lambda module, name: True}
    names["tokens"] = torch.ones(2, 4, dtype=torch.long)
    for block in re.findall(r"```python\n(.*?)```", text, re.DOTALL):
        exec(block, names)
    return model, names


def test_the_readmes_program_needs_nothing_else_and_learns(capsys):
    [program] = re.findall(r"```python\n(.*?)```", (ROOT / "README.md").read_text(), re.DOTALL)
    names = {}
    exec(program, names)
    losses = [float(each) for each in re.findall(r"loss (\S+)", capsys.readouterr().out)]
    assert losses[-1] < losses[0] / 5
    assert list(names["report"].taken) == ["1", "3"]


@pytest.mark.cpu
def test_each_block_runs_and_prints_what_the_page_shows(tmp_path, monkeypatch, capsys):
    text = (ROOT / "docs/pytorch.md").read_text()
    monkeypatch.chdir(tmp_path)
    model, _ = run_blocks(text)
    assert isinstance(model.transformer.h[0].mlp, f8c.Compiled)
    assert capsys.readouterr().out == "".join(re.findall(r"```text\n(.*?)```", text, re.DOTALL))


@pytest.mark.cpu
def test_the_procedure_for_choosing_a_recipe_works(capsys):
    """The page shows another model's report, so only the columns are compared."""
    text = (ROOT / "docs/recipes.md").read_text()
    model, names = run_blocks(text)
    [shown], [printed] = (re.findall(r"(?m)^layer  .*", e) for e in (text, capsys.readouterr().out))
    assert printed.split() == shown.split()
    assert f8c.Report(model).left.keys() == names["skipped"]
