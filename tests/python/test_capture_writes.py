"""Writes to arguments around guards, errors and empty views."""

import pytest
import torch
from harness import assert_same, captured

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


def test_a_result_shares_memory_with_its_view_as_another_dtype(device):
    def f(x):
        y = x + 1
        return y, y.view(torch.uint8)

    fast = sirocco.capture(f)
    for _ in range(3):
        signed, unsigned = fast(torch.zeros(3, dtype=torch.int8, device=device))
        signed.fill_(-1)
        assert unsigned.tolist() == [255] * 3
