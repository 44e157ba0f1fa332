"""Holds train-llama to transformers and torch.optim.AdamW, on small random checkpoints.

CTest sets F8C_BUILD to the build tree, and F8C_MPIRUN to mpirun if there is one.
"""

import array
import math
import os
import re
import subprocess
from functools import cache
from pathlib import Path

import pytest
import torch
import transformers

BUILD = Path(os.environ["F8C_BUILD"])
MPIRUN = os.environ.get("F8C_MPIRUN")
STEPS, SEQUENCES, LENGTH, RATE, DECAY, CLIP = 3, 6, 12, 1e-2, 0.5, 0.5
SIZES = {"vocab_size": 101, "hidden_size": 32, "intermediate_size": 48, "num_hidden_layers": 2}
SIZES |= {"num_attention_heads": 4, "head_dim": 64, "initializer_range": 0.2}
LLAMA3_ROPE = {"rope_type": "llama3", "rope_theta": 100.0, "factor": 8.0, "low_freq_factor": 1.0}
LLAMA3_ROPE |= {"high_freq_factor": 4.0, "original_max_position_embeddings": 16}
CONFIGS = {
    "llama": transformers.LlamaConfig(**SIZES, num_key_value_heads=1, rope_parameters=LLAMA3_ROPE),
    "qwen3": transformers.Qwen3Config(**SIZES, num_key_value_heads=2, tie_word_embeddings=True),
}
TOKENS = torch.randint(101, (400,), generator=torch.Generator().manual_seed(0))

# In f16 each of the trainer's roundings is within 2^-11 = 0.05 %, and a value passes about ten.
TOLERANCE = 5e-3
# Adam moves a weight by about the rate whatever its gradient's size, so it magnifies the errors of
# small gradients, and the checkpoint's bf16 has steps as large as a move. A tensor that was left
# out, or got another's gradient, would be off by its whole move.
MOVE_TOLERANCE = 0.25


def make_model(family):
    torch.manual_seed(0)
    model = transformers.AutoModelForCausalLM.from_config(CONFIGS[family])
    for parameter in model.parameters():
        if parameter.dim() == 1:
            torch.nn.init.uniform_(parameter, 0.5, 1.5)
    return model


def batch_of(step):
    """The sequences that Corpus::draw takes."""
    room = len(TOKENS) - len(TOKENS) // 10 - LENGTH
    numbers = range(step * SEQUENCES, (step + 1) * SEQUENCES)
    starts = [int(math.fmod(number * ((1 + 5**0.5) / 2), 1) * room) for number in numbers]
    return torch.stack([TOKENS[start : start + LENGTH + 1] for start in starts])


@cache
def train_in_pytorch(family):
    model, figures = make_model(family), []
    groups = [
        {"params": [p for p in model.parameters() if p.dim() == rank], "weight_decay": decay}
        for rank, decay in ((2, DECAY), (1, 0))
    ]
    optimizer = torch.optim.AdamW(groups, betas=(0.9, 0.99))
    for step in range(STEPS):
        batch = batch_of(step)
        loss = torch.nn.functional.cross_entropy(model(batch[:, :-1]).logits.mT, batch[:, 1:])
        optimizer.zero_grad()
        loss.backward()
        norm = torch.nn.utils.clip_grad_norm_(model.parameters(), CLIP)
        assert norm > CLIP
        for group in optimizer.param_groups:
            group["lr"] = RATE * (step + 1) / 10
        optimizer.step()
        figures += [loss.item(), norm.item()]
    return model, figures


def train(folder, *flags, ranks=1, device="cpu"):
    """Returns each step's loss and gradient norm."""
    command = [BUILD / "bin/train-llama", "--model", folder, "--recipe", "none", "--f16"]
    command += ["--loss-scale", 256, "--rate", RATE, "--weight-decay", DECAY, "--clip", CLIP]
    command += ["--length", LENGTH, "--sequences", 2, "--micro-batches", SEQUENCES // 2 // ranks]
    environment = os.environ | {"CUDA_VISIBLE_DEVICES": ""}
    if device == "cuda":
        if not (BUILD / "fake-cuda").is_dir():
            pytest.skip("the build has no stand-ins")
        environment |= {"CUDA_VISIBLE_DEVICES": "0", "LD_LIBRARY_PATH": str(BUILD / "fake-cuda")}
    if ranks > 1:
        if not MPIRUN:
            pytest.skip("the build has no MPI")
        environment |= {"OMP_NUM_THREADS": "1", "LSAN_OPTIONS": "detect_leaks=0"}
        command = [MPIRUN, "--allow-run-as-root", "--oversubscribe", "-n", ranks, *command]
    words = [str(word) for word in (*command, "--each-step", *flags)]
    output = subprocess.check_output(words, env=environment, text=True)
    assert f"device: {device}" in output
    lines = re.findall(r"loss (\S+) +gradient norm (\S+)", output)
    return [float(figure) for line in lines for figure in line]


def save_checkpoint(family, folder):
    make_model(family).save_pretrained(folder, max_shard_size="40KB")
    assert (folder / "model.safetensors.index.json").exists()
    (folder / "tokens.bin").write_bytes(array.array("i", TOKENS.tolist()))
    return folder


@pytest.mark.parametrize(
    ("family", "device", "ranks"),
    [("llama", "cpu", 1), ("llama", "cpu", 3), ("qwen3", "cpu", 1), ("qwen3", "cuda", 1)],
)
def test_it_trains_as_pytorch_does(family, device, ranks, tmp_path):
    folder, output = save_checkpoint(family, tmp_path / "model"), tmp_path / "output"
    figures = train(folder, "--steps", STEPS, "--output", output, ranks=ranks, device=device)
    expected, expected_figures = train_in_pytorch(family)
    assert figures == pytest.approx(expected_figures, rel=TOLERANCE)

    tuned, report = transformers.AutoModelForCausalLM.from_pretrained(
        output, dtype=torch.float32, output_loading_info=True
    )
    assert not any(report.values()), report
    before, after = make_model(family).state_dict(), expected.state_dict()
    for name, got in tuned.state_dict().items():
        want = after[name].bfloat16().float()
        move = want - before[name].bfloat16().float()
        assert (got - want).norm() < MOVE_TOLERANCE * move.norm(), name


def test_ranks_resume_bit_for_bit_and_one_rank_takes_their_state(tmp_path):
    folder = save_checkpoint("qwen3", tmp_path / "model")
    straight, resumed, moved = (tmp_path / name for name in ("straight", "resumed", "moved"))
    figures = train(folder, "--steps", STEPS, "--state", straight, ranks=3)
    assert figures == pytest.approx(train_in_pytorch("qwen3")[1], rel=TOLERANCE)
    train(folder, "--steps", 1, "--state", resumed, ranks=3)
    moved.write_bytes(resumed.read_bytes())
    train(folder, "--steps", STEPS, "--state", resumed, ranks=3)
    assert resumed.read_bytes() == straight.read_bytes()
    later = train(folder, "--steps", STEPS, "--state", moved)
    assert later == pytest.approx(figures[2:], rel=TOLERANCE)


def test_transformers_loads_the_writers_shards(tmp_path):
    folder = save_checkpoint("llama", tmp_path / "model")
    # The second time, the shards need other names.
    for first in ("model-00001-of-*", "model.1-00001-of-*"):
        subprocess.run([BUILD / "bin/reshard", folder, tmp_path / "output", "30000"], check=True)
        assert list((tmp_path / "output").glob(first))
        CONFIGS["llama"].save_pretrained(tmp_path / "output")
        got = transformers.AutoModelForCausalLM.from_pretrained(tmp_path / "output")
        want = make_model("llama").state_dict()
        torch.testing.assert_close(got.state_dict(), want, rtol=0, atol=0)
