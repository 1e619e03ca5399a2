"""Writes to arguments around guards, errors and empty views."""

import pytest
import torch
from harness import assert_same, captured, counting

import sirocco

pytestmark = pytest.mark.usefixtures("no_grad")


def test_a_failed_guard_leaves_a_written_argument_alone(device):
    def f(x):
        gram = x.mT @ x
        x.zero_()
        return gram if gram[0, 1] > 0 else -gram

    fast = sirocco.capture(f, strict=True)
    for sign in (1.0, 1.0, -1.0, -1.0, 1.0):
        x = torch.tensor([[1.0, 2 * sign]] * 7, device=device)
        assert_same(fast(x), f(torch.tensor([[1.0, 2 * sign]] * 7, device=device)))
        assert not x.any()


def test_a_write_to_an_empty_part_of_a_broadcast_writes_nothing(device):
    def f(row):
        row.expand(3, -1)[3:].fill_(2)
        return row.sum()

    row = torch.full((1, 5), 7.0, device=device)
    assert captured(f)(row).item() == 35
    assert row.tolist() == [[7.0] * 5]


def test_a_result_shares_memory_with_its_view_as_another_dtype(device):
    def f(x):
        y = x + 1
        return y, y.view(torch.uint8)

    fast = sirocco.capture(f)
    for _ in range(3):
        signed, unsigned = fast(torch.zeros(3, dtype=torch.int8, device=device))
        signed.fill_(-1)
        assert unsigned.tolist() == [255] * 3


def test_a_write_before_an_error_raises_the_version():
    def f(x, index):
        return x.add_(1)[index]

    fast, x = sirocco.capture(f, strict=True), torch.zeros(3)
    fast(x, torch.tensor([0]))
    version = x._version
    with pytest.raises(sirocco.errors.IndexOutOfRange):
        fast(x, torch.tensor([3]))
    assert x.tolist() == [2.0] * 3
    assert x._version > version


def indexes(x, index, state):
    state["before"] = x * 2
    y = x[index]
    state["after"] = y
    return y


def writes_first(x, index, state):
    state["before"] = x * 2
    x.mul_(3)[0] = x[1]
    state["after"] = x[index]


def writes_before_a_guard(x, index, state):
    y = x.add_(1)[index]
    return y if y.sum() > 0 else -y


def fills_a_cache(x, index, state):
    x[:2] = index
    state["before"] = x * 2
    state["after"] = x[index]


def accumulates(x, index, state):
    state["before"] = index + 1
    x.index_put_((index * 0,), x.new_ones(()), accumulate=True)
    state["after"] = torch.ones(3)[index]


def draws_first(x, index, state):
    state["before"] = torch.rand(3)
    state["after"] = x[index]


def divides(x, index, state):
    state["before"] = x.add_(1) * 2
    state["after"] = 6 // (index - 3)


def fails_in_a_host_call(x, index, state):
    state["before"] = x.add_(1) * 2
    state["after"] = torch.linalg.cholesky(torch.diag(3.0 - index))


@pytest.mark.parametrize(
    "function",
    [
        *(indexes, writes_first, writes_before_a_guard, fills_a_cache, accumulates),
        *(draws_first, divides, fails_in_a_host_call),
    ],
)
def test_a_replay_that_raises_leaves_what_eager_leaves(function):
    def outcome(call, last):
        torch.manual_seed(1)
        x, state, error = torch.arange(3.0), {}, None
        try:
            call(x, torch.tensor([0, last]), state)
        except (IndexError, RuntimeError) as raised:
            error = type(raised)
        return error, (x, state, torch.rand(1))

    fast = sirocco.capture(function)
    outcome(fast, 1)
    for last in (2, 3, 2):
        with counting() as counts:
            error, left = outcome(fast, last)
        assert counts["graphs_compiled"] == 0 and counts["kernel_launches"] > 0
        assert error is outcome(function, last)[0] and (error is None) == (last == 2)
        assert_same(left, outcome(function, last)[1])


def test_a_cache_that_is_only_overwritten_is_not_copied_for_that():
    fast = sirocco.capture(fills_a_cache, strict=True)
    fast(torch.zeros(3), torch.tensor([0, 1]), {})
    assert not fast.variants[0].recovery.saves
