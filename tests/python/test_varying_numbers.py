"""Python numbers that vary give Python's own answers, or the program says that it does not fit."""

import math
import random

import pytest
import torch
from harness import EXACT, assert_same, sample
from rehearsing import Recorded

INTEGERS = [7, 0, 1, -1, 2, -5, 12, 1000, -(2**31) + 1]
FLOATS = [0.3, 0.0, -0.0, 1.0, -2.5, 1e-300, 1e300, 7.25, math.inf, math.nan]


def spelled(results):
    """Tells 1 from 1.0, and 0.0 from -0.0."""
    return [repr(each) for each in results]


def integer_arithmetic(n, m):
    quotients = n // 3, n % 3, n // -4, n % -4, n // m, n % m, *divmod(10, m), n / m
    return n + m, 3 - n, n * 5, -n, ~n, abs(n), n**1, n * 0.1, 2.5 - n, True + n, *quotients


def float_arithmetic(a, b):
    return a + b, 1 - a, a * b + 0.1, a / b, a // b, a % b, -a, abs(a), a * 3, 1 / b


def powers(a, n):
    return 1 - 0.9**n, a**0.5, a**3, a**-2, a**n, (n + 1) ** -0.5, n**2


def branches(a, n):
    return max(a, 0.5), min(n, 4), (a if n else 1.0), n == 2, a < n, 3 <= n < 13, bool(a)


@pytest.mark.parametrize(
    ("function", "firsts", "seconds"),
    [
        (integer_arithmetic, INTEGERS, INTEGERS),
        (float_arithmetic, FLOATS, FLOATS),
        (powers, [*FLOATS, *(random.Random(i).random() for i in range(30))], INTEGERS),
        (branches, FLOATS, INTEGERS),
    ],
)
def test_arithmetic_is_pythons(function, firsts, seconds):
    recorded = Recorded(function, firsts[0], seconds[0])
    assert not recorded.rehearsal.pins
    served = 0
    for a in firsts:
        for b in seconds:
            if not isinstance(results := recorded.attempt(a, b), str):
                assert spelled(results) == spelled(function(a, b)), (a, b)
                served += 1
    assert served >= 6


def test_an_integer_that_outgrows_its_type_does_not_fit():
    recorded = Recorded(lambda n: (n * n * n,), 5)
    assert recorded(2**17) == (2**51,)
    assert recorded.misses(2**30)
    assert recorded.misses(2**40)


def test_numbers_as_operands(device):
    def function(x, rate, step):
        x.mul_(1 - rate).add_(x.sign(), alpha=-rate / step)
        torch._foreach_add_([x], [x * step], alpha=rate)
        made = torch.full_like(x, rate), x.masked_fill(x > rate, step), x.where(x > 0, rate)
        return made, x.clamp(max=rate), x.long() + step, x.long() * rate, rate - x, x[step % 3 :]

    x = sample(5, device=device)
    recorded = Recorded(function, x.clone(), 0.1, 1)
    assert not recorded.rehearsal.pins
    for rate, step in ((0.37, 2), (-1.5, 9), (0.0, 1000)):
        assert_same(recorded(x.clone(), rate, step), function(x.clone(), rate, step))


@pytest.mark.parametrize(
    "use",
    [
        lambda a, n: len(range(n)),
        lambda a, n: math.cos(a),
        lambda a, n: int(a),
        lambda a, n: f"{a:.1f}",
        lambda a, n: {3: 1}.get(n),
        lambda a, n: 2**n,
        lambda a, n: n & 1,
        lambda a, n: torch.tensor(a),
    ],
)
def test_what_needs_the_plain_number_pins_it(use):
    def function(x, a, n):
        return x + 1, use(a, n)

    x = sample(3)
    recorded = Recorded(function, x, 1.5, 3)
    assert recorded.rehearsal.pins
    assert recorded(x, 1.5, 3)[1] == use(1.5, 3)
    assert recorded.misses(x, 2.5, 4)


def test_numbers_that_are_read_from_tensors(device):
    def function(x, step):
        step += 1
        count, total = (x > 0).sum().item(), x.sum().item()
        scaled = x / (1 - 0.9 ** step.item()) if count > 1 else x
        step *= 2
        return scaled * total, x.long() * count > count, count // 2 + x[0].item(), count - 1

    def arguments(*numbers):
        return torch.tensor(numbers[1:], device=device), torch.tensor(numbers[0], device=device)

    recorded = Recorded(function, *arguments(0.0, 1.0, 2.0, -1.0), reads_vary=True)
    assert not recorded.rehearsal.pins
    ours, theirs = (arguments(4.0, 0.5, 3.0, 1.25) for _ in range(2))
    actual, expected = recorded(*ours), function(*theirs)
    assert_same([actual[:2], ours], [expected[:2], theirs])
    assert spelled(actual[2:]) == spelled(expected[2:])
    ours = arguments(4.0, -1.0, -2.0, 1.0)
    assert recorded.misses(*ours)
    assert_same(ours[1].item(), 4.0, **EXACT)


def test_a_number_that_is_read_and_used_as_a_size_is_pinned(device):
    x = torch.tensor([2, 0, 1], device=device)
    recorded = Recorded(lambda x: x[: x[0].item()] + x[x[2]], x, reads_vary=True)
    assert recorded.rehearsal.pins
    assert recorded(x + x.eq(0)).tolist() == [3, 2]
    assert recorded.misses(x - x.eq(2).long())
