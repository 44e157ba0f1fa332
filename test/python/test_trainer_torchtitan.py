"""The hook for torchtitan. Its ranks run torchtitan_ranks.py."""

import importlib.util
from pathlib import Path

import pytest
from trainers import (
    run_two_ranks,
)


def run_torchtitan(check, folder):
    if not importlib.util.find_spec("torchtitan"):
        pytest.skip("torchtitan is not installed")
    run_two_ranks(Path(__file__).with_name("torchtitan_ranks.py"), check, folder)


@pytest.mark.cpu
def test_torchtitan_fuses_its_blocks_and_resumes_bit_for_bit(tmp_path):
    run_torchtitan("resuming", tmp_path)


@pytest.mark.cpu
@pytest.mark.full
def test_torchtitan_saves_asynchronously_and_recomputes_only_what_its_policy_says(tmp_path):
    run_torchtitan("variants", tmp_path)


@pytest.mark.cpu
@pytest.mark.full
def test_torchtitans_debug_llama_follows_its_bf16_loss_for_50_steps(tmp_path):
    run_torchtitan("losses", tmp_path)


@pytest.mark.cpu
@pytest.mark.full
@pytest.mark.parametrize("check", ["experts", "expert-parallelism"])
def test_torchtitans_experts_are_float8_and_follow_its_bf16_loss(check, tmp_path):
    run_torchtitan(check, tmp_path)
