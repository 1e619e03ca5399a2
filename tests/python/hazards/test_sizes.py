"""Sizes 0 and 1, sizes that mislead, and numbers that change."""

import math

import pytest
import torch
import torch.nn.functional as F
from harness import EXACT, assert_same, sample
from torch import nn

from hazards.front_ends import ramp

# Sizes 0 and 1.


def test_no_broadcast_survives_a_size_of_1(front_end, device):
    fast = front_end(lambda x, y: ((x + y).sum(0), x * y, y.squeeze(0) + 1))
    for rows, other in ((1, 1), (3, 3), (0, 1), (5, 1), (4, 4), (1, 6)):
        fast.check(sample(rows, 3, device=device), sample(other, 3, device=device))
    with pytest.raises(RuntimeError, match=r"must match the size|broadcast"):
        fast(sample(4, 3, device=device), sample(5, 3, device=device))


def test_reductions_over_nothing(front_end, device):
    def function(x):
        flags = x > 0
        return x.sum(0), x.mean(0), x.prod(0), flags.all(0), flags.any(), x.t() @ x, x.softmax(0)

    fast = front_end(function)
    for rows in (2, 3, 0):
        fast.check(sample(rows, 4, device=device))


def test_the_greatest_of_nothing_is_an_error(front_end, device):
    fast = front_end(lambda x: x.amax(0))
    for rows in (2, 3):
        fast.check(sample(rows, 4, device=device))
    with pytest.raises((IndexError, RuntimeError), match=r"non-zero size|zero-size"):
        fast(sample(0, 4, device=device))


# Sizes that mislead.


def test_axes_that_are_equal_by_chance(front_end, device):
    fast = front_end(lambda x, y: (x.t().reshape(-1) * x.shape[1], x.sum(0), y + x.shape[0]))
    for rows, columns, other in ((3, 3, 3), (4, 4, 4), (4, 5, 4), (5, 4, 6)):
        fast.check(sample(rows, columns, device=device), sample(other, device=device))


@pytest.mark.usefixtures("no_grad")
def test_a_size_that_depends_on_data(front_end, device):
    layer = nn.Linear(4, 4).to(device)

    def function(x):
        y = layer(x)
        chosen = y[x[:, 0] > 0]
        return chosen * chosen.shape[0], x.nonzero()

    fast = front_end(function, strict=False)
    for count in (2, 5, 0):
        x = torch.zeros(6, 4, device=device)
        x[:count] = 1
        fast.check(x)


def test_a_size_that_is_read_from_a_tensor(front_end, device):
    fast = front_end(lambda x, count: (x + 1)[: count.item()] * 2, strict=False)
    for count in (2, 5, 2):
        fast.check(ramp(device, 8), torch.tensor(count, device=device))


def test_changes_to_an_inputs_shape(front_end, device):
    def function(x):
        x.t_().unsqueeze_(0)
        return x * 2

    fast = front_end(function, strict=not front_end.is_capture)
    fast.check_fresh(lambda: [ramp(device, 2, 3)], served=not front_end.is_capture)


def test_an_input_whose_shape_changes_between_calls(front_end, device):
    fast, x = front_end(lambda x: x.sum(0) * 2), ramp(device, 3, 3)
    for change in (lambda: None, x.t_, lambda: x.unsqueeze_(0)):
        change()
        fast.check(x)


# Numbers that change.


def test_numbers_that_change(front_end, device):
    def function(x, scale, count):
        return x * scale + count, x / math.sqrt(x.shape[0]), x[: x.shape[0] // 2] * count

    fast = front_end(function)
    for rows, scale, count in ((4, 0.5, 2), (6, 0.25, 3), (9, 0.1, -7), (11, 3.0, 2**33)):
        x = sample(rows, device=device)
        assert_same(fast(x, scale, count), function(x, scale, count))
        assert_same(fast.warm(x, scale, count), function(x, scale, count))


def test_numbers_that_change_sign(front_end, device):
    def function(x, n):
        padded = F.pad(x, (0, 5 - x.shape[1])), F.pad(x, (n, 1, -n, n), value=3)
        return padded, x.select_scatter(x[0] * 2, 0, n), (x > 0).add(x < 0, alpha=n), x * abs(n)

    fast = front_end(function, dynamic=True)
    for rows, columns, n in ((5, 7, 2), (6, 3, -2), (4, 5, 0), (7, 9, 3)):
        x = sample(rows, columns, device=device)
        assert_same(fast.warm(x, n), function(x, n), **EXACT)


def test_sizes_that_are_scaled(front_end, device):
    def function(x):
        return [F.interpolate(x, scale_factor=scale) for scale in (2, 1.5, 0.5)]

    fast = front_end(function, dynamic=True)
    for length in (7, 10, 5):
        fast.check(sample(2, 3, length, device=device), **EXACT)
