"""Edges, special values, rounding points, long sums, and patterns that could be matched loosely."""

import math

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from harness import EXACT, sample

INF, NAN = math.inf, math.nan


# Math at the edges.


def test_tiny_huge_and_denormal_arguments(front_end, device):
    names = "exp expm1 log log1p sqrt rsqrt sin cos tanh erf sigmoid reciprocal".split()  # noqa: SIM905
    sizes = [1e-45, 1e-40, 1.2e-38, 1e-20, 1e-7, 0.5, 20, 87, 88.7, 89, 103, 1e5, 1e9, 1e20, 3.4e38]
    x = torch.tensor([sizes, [-each for each in sizes]], device=device)
    fast = front_end(lambda x: {name: getattr(torch, name)(x) for name in names})
    for name, actual in fast.warm(x).items():
        truth, eagers = getattr(torch, name)(x.double()).float(), getattr(torch, name)(x)
        ulp = truth.abs().nextafter(x.new_tensor(INF)) - truth.abs()
        is_close = (actual - truth).abs() <= 3 * ulp
        is_eagers = (actual == eagers) | (actual.isnan() & eagers.isnan())
        assert x[~(is_close | is_eagers)].tolist() == [], name


def test_denormals_are_not_flushed(front_end, device):
    fast = front_end(lambda x: (x + x, x * 0.5, x / 3, x > 0, x.double(), x.bfloat16(), x.sum()))
    fast.check(torch.tensor([1e-45, -1e-40, 1.2e-38], device=device), **EXACT)


# Float division.


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=["f32", "f64"])
def test_quotients_and_remainders_near_a_multiple(dtype, front_end, device):
    def function(x, y):
        return x // 0.1, x // y, x % 0.1, x % y, x % -y, x.fmod(y), x.div(y, rounding_mode="trunc")

    y = torch.full((1,), 0.1, dtype=dtype, device=device)
    multiples = torch.tensor([10, 3, -7, 1000, 0], device=device) * y
    x = torch.stack([multiples, multiples.nextafter(y * INF), multiples.nextafter(y * -INF)])
    fast = front_end(function)
    fast.check(x, y, **EXACT)
    assert x[0, 0] == 1 and fast.served(x, y)[1][0, 0] == 9


def test_remainders_of_any_two_floats(front_end, device):
    bits = torch.randint(-(2**31), 2**31, (20000,)).int().view(torch.float32)
    special = torch.tensor([0.0, -0.0, 1e-45, 3.0, -3e38, INF, -INF, float("nan")])
    multiples = bits * torch.exp2(torch.rand(20000) * 32).round()
    x = torch.cat([bits.flip(0), multiples, special.repeat(8)])
    y = torch.cat([bits, bits, special.repeat_interleave(8)])
    with np.errstate(invalid="ignore"):  # Eager's own gives NaN where x / y overflows.
        expected = torch.from_numpy(np.fmod(x.numpy(), y.numpy()))
    actual = front_end(lambda x, y: x.fmod(y)).warm(x.to(device), y.to(device)).cpu()
    torch.testing.assert_close(actual, expected, equal_nan=True, **EXACT)
    assert torch.equal(actual.nan_to_num().signbit(), expected.nan_to_num().signbit())


# NaN, infinity and -0.


def test_extremes_of_nan_and_ties(front_end, device):
    def function(x):
        return {
            "reduced": [x.max(), x.amin(1), *x.max(0), x.argmax(1), x.argmin(1)],
            "transposed": [x.t().argmax(), x[1:].t().argmax(), x[1:].t().argmax(0)],
            "pointwise": [x.relu(), x.clamp(1.5, 4), x.maximum(x[1]), x[1].clamp(min=x[0])],
        }

    rows = [[1.0, NAN, 3.0, NAN], [2.0, 5.0, 5.0, 2.0], [5.0, -INF, 0.0, 5.0]]
    front_end(function).check(torch.tensor(rows, device=device), **EXACT)


def test_identities_that_floats_do_not_have(front_end, device):
    fast = front_end(lambda x: (x + 0, x - 0, 0 - x, x * 0, x - x, x / x, x == x, -(x - 1), 1 / x))
    fast.check(torch.tensor([0.0, -0.0, INF, -INF, NAN, 1.0, -2.0], device=device), **EXACT)


def test_rows_of_minus_infinity(front_end, device):
    def function(x, q):
        attend = F.scaled_dot_product_attention
        return x.softmax(-1), x.log_softmax(-1), attend(q, q, q, x), attend(q, q, q, x > -INF)

    x = sample(8, 8, device=device)
    x[0] = x[1, :5] = x[2, 3:] = -INF
    front_end(function).check(x, sample(1, 2, 8, 16, device=device))


# Rounding points.


def test_results_round_where_eagers_do(front_end, device):
    def function(x, b, c):
        quotient = x.bfloat16() / b.bfloat16()
        return {
            "there and back": [x.half().float(), x.half().float() - x, x.bfloat16().double()],
            "own maximum": quotient == quotient.amax(-1, keepdim=True),
            "cancels": [x * c + -x * c, x * c + b * c, x * c - x * c],
            "a third": [x * (1 / 3), x.half() * (1 / 3), x.bfloat16() + 1 / 3, x / 3, x == 1 / 3],
            "chained": (x.half() + 1000) - 1000,
        }

    x, c = (sample(6, 37, device=device) for _ in range(2))
    x[0, 0] = 1 / 3
    front_end(function).check(x, -x + sample(6, 37, device=device) * 1e-2, c, **EXACT)


# Long or offset sums.


def assert_as_accurate(ours, eagers, truth):
    ulps = 2 * torch.finfo(ours.dtype).eps * truth.abs().max()
    assert (ours - truth).abs().max() <= 2 * (eagers - truth).abs().max() + ulps


@pytest.mark.parametrize(("dtype", "offset"), [(torch.float32, 1e5), (torch.bfloat16, 0)])
def test_moments_against_f64(dtype, offset, front_end, device):
    def function(x):
        norms = F.layer_norm(x, x.shape[-1:]), F.group_norm(x, 1), x.log_softmax(-1)
        return x.var(-1), x.mean(), *norms, F.batch_norm(x.t(), None, None, training=True)

    x = sample(4, 5000, dtype=dtype, device=device) + offset
    for each in zip(front_end(function).warm(x), function(x), function(x.double()), strict=True):
        assert_as_accurate(*each)


def test_the_mean_of_a_billion_values(front_end, device):
    fast, row = front_end(lambda x: x.mean(), dynamic=True), torch.rand(10_000, device=device)
    for rows in (2, 3):
        fast.check(row.expand(rows, -1))
    x = row.expand(100_000, -1)
    assert_as_accurate(fast.served(x), x.mean(), row.double().mean())


# Patterns matched loosely.


def test_attention_that_is_written_by_hand(front_end, device):
    def function(q, k, v):
        scores = q @ k.mT
        probabilities = (scores / 4).softmax(-1)
        return {
            "an unusual scale": (scores * -0.37).softmax(-1) @ v,
            "a scale for each head": (scores * q[:, :, :1, :1]).softmax(-1) @ v,
            "with its probabilities": (probabilities @ v, probabilities),
            "over the other axis": (scores / 4).softmax(-2) @ v,
            "masked with a number": (scores / 4).masked_fill(scores > 0, -2).softmax(-1) @ v,
            "wholly masked": (scores - INF).softmax(-1) @ v,
        }

    front_end(function).check(*(sample(2, 3, 16, 16, device=device) for _ in range(3)))


def test_near_misses_of_norms_and_activations(front_end, device):
    def function(x):
        centred = x - x.mean(-1, keepdim=True)
        return {
            "unbiased layer norm": centred / (x.var(-1, keepdim=True) + 1e-5).sqrt(),
            "epsilon outside": centred / (x.std(-1, correction=0, keepdim=True) + 0.1),
            "another gelu": 0.5 * x * (1 + (x * 0.6).erf()),
            "softmax that overflows": (x * 100).exp() / (x * 100).exp().sum(-1, keepdim=True),
        }

    front_end(function).check(sample(4, 9, device=device))
