"""A memory budget across a model."""

import gc

import pytest
import torch
from support import WIDTH, WORKSPACE, assert_same, batch, converted, stack, step
from torch.utils.checkpoint import checkpoint

import f8c

SHAPE = (4, 256, WIDTH)


def bytes_of(model, x):
    """What a budget covers: the tensors other than parameters that f8c's nodes in the autograd
    graph have saved, and the most scratch memory that one call asks for."""
    y = model(x.detach().requires_grad_())
    own = {each.untyped_storage() for each in model.parameters()}
    waiting, nodes = [y.grad_fn], set()
    while waiting:
        if (node := waiting.pop()) is not None and node not in nodes:
            nodes.add(node)
            waiting += [each for each, _ in node.next_functions]
    calls = [node for node in nodes if node.name() == "Float8Backward"]
    saved = [each for node in calls for each in node.saved_tensors]
    total = sum(e.nbytes() for e in {e.untyped_storage() for e in saved if e is not None} - own)
    total += max(node.call[0].function.scratch_bytes(x.shape[:-1].numel()) for node in calls)
    y.sum().backward()
    return total


@pytest.fixture(scope="module")
def plain():
    torch.manual_seed(0)
    return stack(depth=6)


def test_a_budget_holds_from_the_first_step_and_is_used_up_with_the_same_bits(plain):
    x, usual = batch(0, SHAPE), converted(plain, "delayed")
    most, least = bytes_of(usual, x), bytes_of(converted(plain, "delayed", checkpoint="full"), x)
    want, sizes = step(usual, x), []
    for share in (0.4, 0.7, 10):
        budget = least + int(share * (most - least))
        model = converted(plain, "delayed", memory_budget=budget)
        first, second = bytes_of(model, x), bytes_of(model, x)
        assert first <= least < second <= budget
        assert_same(step(model, x), want)
        sizes.append(second)
    assert sizes[0] < sizes[1] < sizes[2] == most


def test_each_token_count_gets_a_plan_of_its_own(plain):
    budget = bytes_of(converted(plain), batch(0, SHAPE))
    model = converted(plain, memory_budget=budget)
    for rows in (1, 1, 5, 3, 6, 1):
        x = batch(0, (rows, *SHAPE[1:]))
        assert (used := bytes_of(model, x)) <= budget
    assert used == bytes_of(converted(plain), x)


def test_a_longer_pass_than_the_last_is_planned_for_next_time(plain):
    x = batch(0, SHAPE)
    budget = WORKSPACE + int(1.3 * (bytes_of(converted(plain), x) - WORKSPACE))
    model = converted(plain, memory_budget=budget)
    twice = torch.nn.Sequential(model, model)
    bytes_of(model, x)
    with pytest.warns(UserWarning, match="passes its memory budget"):
        bytes_of(twice, x)
    assert bytes_of(twice, x) <= budget >= bytes_of(model, x)
    assert bytes_of(twice, x) <= budget


@pytest.mark.parametrize("is_reentrant", [False, True])
def test_a_checkpoint_inside_a_budget_changes_no_bit(plain, is_reentrant):
    model, x = converted(plain, memory_budget=10**9), batch(0, SHAPE)
    want = step(converted(plain), x)

    def call(x):
        return model[3:](checkpoint(model[:3], x, use_reentrant=is_reentrant))

    for _ in range(2):
        assert_same(step(model, x, call), want)


def test_a_budget_that_nothing_fits_is_an_error_after_which_smaller_calls_work(plain):
    model = converted(plain, memory_budget=(budget := WORKSPACE + 300_000))
    with pytest.raises(f8c.BudgetError, match=f"nothing fits a memory budget of {budget:,} bytes"):
        step(model, batch(0, SHAPE))
    gc.collect()
    assert_same(step(model, batch()), step(converted(plain), batch()))


def test_a_budget_with_no_room_for_scratch_memory_is_an_error():
    plain, x = stack(depth=1), batch(0, SHAPE)
    inputs = 2 * x.nbytes
    assert bytes_of(converted(plain, checkpoint="full"), x) > 2 * inputs
    with pytest.raises(f8c.BudgetError, match="nothing fits"):
        step(converted(plain, memory_budget=int(1.1 * inputs)), x)


@pytest.mark.parametrize("budget", [-1, "2 GiB", True, float("nan")])
def test_a_budget_is_a_number_of_bytes(plain, budget):
    with pytest.raises(ValueError, match="memory_budget to be a number of bytes"):
        converted(plain, memory_budget=budget)
