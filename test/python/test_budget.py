"""A memory budget across a model."""

import gc

import pytest
import torch
from support import DEVICE, WIDTH, assert_same, batch, converted, stack, step
from torch.utils.checkpoint import checkpoint

import f8c

SHAPE = (4, 256, WIDTH)
# A budget also covers cuBLASLt's workspace, which dwarfs these models.
WORKSPACE = 0
if DEVICE.type == "cuda":
    WORKSPACE = (32 if torch.cuda.get_device_capability() >= (9, 0) else 4) << 20


def kept_bytes(model, x):
    """Of the tensors other than parameters that f8c's nodes in the autograd graph have saved."""
    y = model(x.detach().requires_grad_())
    own = {each.untyped_storage() for each in model.parameters()}
    waiting, nodes = [y.grad_fn], set()
    while waiting:
        if (node := waiting.pop()) is not None and node not in nodes:
            nodes.add(node)
            waiting += [each for each, _ in node.next_functions]
    saved = [e for node in nodes if node.name() == "Float8Backward" for e in node.saved_tensors]
    total = sum(e.nbytes() for e in {e.untyped_storage() for e in saved if e is not None} - own)
    y.sum().backward()
    return total


@pytest.fixture(scope="module")
def plain():
    torch.manual_seed(0)
    return stack(depth=6)


def test_a_budget_holds_from_the_first_step_and_is_used_up_with_the_same_bits(plain):
    x, usual = batch(0, SHAPE), converted(plain, "delayed")
    most, least = (
        kept_bytes(usual, x),
        kept_bytes(converted(plain, "delayed", checkpoint="full"), x),
    )
    want, sizes = step(usual, x), []
    for share in (0.4, 0.7, 10):
        budget = least + int(share * (most - least)) + 700_000
        model = converted(plain, "delayed", memory_budget=budget + WORKSPACE)
        first, second = kept_bytes(model, x), kept_bytes(model, x)
        assert first <= least < second <= budget
        assert_same(step(model, x), want)
        sizes.append(second)
    assert sizes[0] < sizes[1] < sizes[2] == most


def test_each_token_count_gets_a_plan_of_its_own(plain):
    budget = kept_bytes(converted(plain), batch(0, SHAPE))
    model = converted(plain, memory_budget=budget + WORKSPACE)
    for rows in (1, 1, 5, 3, 6, 1):
        x = batch(0, (rows, *SHAPE[1:]))
        assert (kept := kept_bytes(model, x)) <= budget
    assert kept == kept_bytes(converted(plain), x)


def test_a_longer_pass_than_the_last_is_planned_for_next_time(plain):
    x = batch(0, SHAPE)
    budget = int(1.3 * kept_bytes(converted(plain), x))
    model = converted(plain, memory_budget=budget + WORKSPACE)
    twice = torch.nn.Sequential(model, model)
    kept_bytes(model, x)
    with pytest.warns(UserWarning, match="passes its memory budget"):
        kept_bytes(twice, x)
    assert kept_bytes(twice, x) <= budget >= kept_bytes(model, x)
    assert kept_bytes(twice, x) <= budget


@pytest.mark.parametrize("is_reentrant", [False, True])
def test_a_checkpoint_inside_a_budget_changes_no_bit(plain, is_reentrant):
    model, x = converted(plain, memory_budget=10**9), batch(0, SHAPE)
    want = step(converted(plain), x)

    def call(x):
        return model[3:](checkpoint(model[:3], x, use_reentrant=is_reentrant))

    for _ in range(2):
        assert_same(step(model, x, call), want)


def test_a_budget_that_nothing_fits_is_an_error_after_which_smaller_calls_work(plain):
    model = converted(plain, memory_budget=300_000)
    with pytest.raises(f8c.BudgetError, match="nothing fits a memory budget of 300,000 bytes"):
        step(model, batch(0, SHAPE))
    gc.collect()
    assert_same(step(model, batch()), step(converted(plain), batch()))


@pytest.mark.parametrize("budget", [-1, "2 GiB", True, float("nan")])
def test_a_budget_is_a_number_of_bytes(plain, budget):
    with pytest.raises(ValueError, match="memory_budget to be a number of bytes"):
        converted(plain, memory_budget=budget)
