"""The conformance run's judge must be able to fail."""

import math

import pytest
import torch

from conformance import judge


def eager(x):
    return x.t().clamp(min=0).sqrt()


def verdict(function, dtype=torch.float32):
    x = torch.tensor([[-1.0, 2.0, 3.0], [5.0, 7.0, math.nan]], dtype=dtype)
    return judge.difference(judge.run(function, x), eager, x)


def writes_its_input(x):
    result = eager(x)
    x[0, 0] = 0
    return result


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_the_bound_is_a_few_ulps(dtype):
    epsilon = torch.finfo(dtype).eps
    assert verdict(lambda x: eager(x) * (1 + epsilon), dtype) is None
    assert "is off by" in verdict(lambda x: eager(x) * (1 + 8 * epsilon), dtype)


@pytest.mark.parametrize(
    ("function", "words"),
    [
        (lambda x: eager(x).double(), "float64"),
        (lambda x: eager(x).contiguous(), "by [2, 1]"),
        (lambda x: eager(x).nan_to_num(), "NaNs"),
        (lambda x: eager(x).copysign(x.t()), "other sign"),
        (lambda x: (eager(x), 1), "3 parts"),
        (writes_its_input, "part 1"),
    ],
)
def test_what_is_not_eagers(function, words):
    assert words in verdict(function)


def test_aliases_and_integers_are_exact():
    x = torch.tensor([2**40, 1])
    assert judge.difference(judge.run(torch.clone, x), torch.detach, x) == "aliases other tensors"
    assert "other values" in judge.difference(judge.run(lambda x: x | 1, x), torch.clone, x)
