"""Type promotion, integer width and integer division."""

import numpy as np
import pytest
import torch
from harness import EXACT, sample

# Type promotion.


def test_numbers_that_compare_equal(front_end, device):
    fast = front_end(lambda p, i, number: (p + number, i * number))
    p, i = (sample(5, dtype=dtype, device=device) for dtype in (torch.bool, torch.int8))
    for number in (1, 1.0, True, 1):
        fast.check(p, i, number, **EXACT)


def test_tensors_of_rank_0_against_scalars(front_end, device):
    fast = front_end(lambda h, i, other: (h * other, i + other))
    h, i = (sample(5, dtype=dtype, device=device) for dtype in (torch.float16, torch.int8))
    wide = torch.tensor(3, dtype=torch.float64, device=device)
    for other in (3, wide, wide[None], wide.long(), wide.long()[None]):
        fast.check(h, i, other, **EXACT)


# Integer width.


def test_wide_products_wrap_around_and_long_shifts(front_end, device):
    def function(big, small, by):
        steps = torch.arange(4, device=big.device)
        return {
            "wide": [big * 3, small.long() * small, steps * 2**31 * 5, small.sum(), big + 2**40],
            "wrapped": [big * big, small + small, small * small, small.byte() + 200, -small],
            "compared after wrapping": [small + 1 > small, small.abs() >= 0, small * 2 // 2],
            "shifted": [big << 64, big >> 70, big << by, big >> by, small << by.int(), small >> 40],
        }

    big = torch.tensor([2**33 + 1, -(2**62) - 5, 2**63 - 1, 5], device=device)
    small = torch.tensor([2**31 - 1, -(2**31), 70_000, -3], dtype=torch.int32, device=device)
    front_end(function).check(big, small, torch.tensor([63, 64, 200, 32], device=device), **EXACT)


def test_more_than_2_to_the_31_elements(front_end, device):
    """It is compiled for small sizes, whose indices fit 32 bits."""

    def function(x, index):
        return x.sum(), x[index], x[-3:] * 2

    def make(size):
        # Memory that is only read takes no room.
        x = torch.from_numpy(np.zeros(size, "uint8")).to(device)
        x[-1], x[-3] = 7, 9
        return x, torch.tensor([size - 1, -3, 0], device=device)

    fast = front_end(function, dynamic=True)
    for size in (100, 200):
        fast.check_fresh(lambda size=size: make(size))
    x, index = make(2**31 + 67)
    results = [each.tolist() for each in fast.served(x, index)]
    assert results == [16, [7, 9, 0], [18, 0, 14]]

    bump = front_end(lambda ends: ends.add_(1))
    bump.warm(make(len(x))[0][:: len(x) - 1])
    bump.served(x[:: len(x) - 1])
    assert (x[0], x[-1]) == (1, 8)


# Integer division.

DIVISIONS = {
    "floor": torch.floor_divide,
    "trunc": lambda x, y: x.div(y, rounding_mode="trunc"),
    "remainder": torch.remainder,
    "fmod": torch.fmod,
}


@pytest.mark.parametrize("division", DIVISIONS)
def test_division_by_zero(division, front_end):
    """On a GPU it is no error, and eager leaves its result undefined."""
    fast = front_end(lambda x, y: DIVISIONS[division](x, y))
    # The lanes past the 19th, which a vector's tail leaves out, hold zeros.
    x, y = sample(19, dtype=torch.int32), torch.zeros(32, dtype=torch.int32)[:19].fill_(3)
    fast.check(x, y, **EXACT)
    for place in (0, 18):
        with pytest.raises(RuntimeError, match=r"ZeroDivisionError|by zero"):
            fast(x, y.index_fill(0, torch.tensor(place), 0))
    fast.check(x, y, **EXACT)


def test_negative_operands(front_end, device):
    def function(x, y):
        return [each(x, y) for each in DIVISIONS.values()], x // -4, x % -4, x // 4, x % 4

    x = torch.arange(-9, 10, device=device)[:, None]
    front_end(function).check(x, torch.tensor([-4, -3, -1, 1, 3, 4], device=device), **EXACT)


def test_the_lowest_value_by_minus_1(front_end, device):
    """Some of these are a signal in eager, so the tensors come only once it is compiled."""
    dtypes = torch.int8, torch.int32, torch.int64

    def function(lows, y):
        return [[x // -1, x // y, x % y, x.fmod(y), DIVISIONS["trunc"](x, y)] for x in lows]

    def make(lowest):
        return [torch.full((3,), lowest(each), dtype=each, device=device) for each in dtypes]

    fast, y = front_end(function), torch.full((3,), -1, dtype=torch.int8, device=device)
    fast.check(make(lambda dtype: 5), y)
    lows = make(lambda dtype: torch.iinfo(dtype).min)
    for x, results in zip(lows, fast.served(lows, y), strict=True):
        low = x.tolist()
        assert [each.tolist() for each in results] == [low, low, [0] * 3, [0] * 3, low]
