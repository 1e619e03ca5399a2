"""Holds either front end to eager, and tells whether compiled code served a call."""

import math
from dataclasses import dataclass

import torch
from harness import EXACT, assert_same, compiled, counting
from torch.utils._pytree import tree_leaves

import sirocco


@dataclass(frozen=True)
class FrontEnd:
    name: str

    @property
    def is_capture(self):
        return self.name == "capture"

    def __call__(self, function, strict=True, **for_dynamo):
        if self.is_capture:
            return Fast(function, sirocco.capture(function, strict=strict))
        return Fast(function, compiled(function, strict, **for_dynamo))


class Fast:
    def __init__(self, eager, function):
        self.eager = eager
        self.function = function
        self.was_served = False  # Whether the last call ran kernels that were there before it.

    def __call__(self, *args):
        with counting() as counts:
            result = self.function(*args)
        self.was_served = counts["kernel_launches"] > 0 and counts["graphs_compiled"] == 0
        return result

    def warm(self, *args):
        """Calls it until compiled code serves it, and gives that result."""
        for _ in range(5):
            result = self(*args)
            if self.was_served:
                return result
        raise AssertionError("compiled code served no call")

    def served(self, *args):
        result = self(*args)
        assert self.was_served
        return result

    def check(self, *args, **options):
        """For a function that leaves its arguments alone."""
        self.check_fresh(lambda: args, **options)

    def check_fresh(self, make_args, served=True, **tolerance):
        """Compares every call with eager, up to one that compiled code serves.

        That covers the results, the arguments afterwards, and which of them share memory. With
        `served=None` it does not matter who serves the calls.
        """
        for _ in range(5 if served else 3):
            ours, theirs = make_args(), make_args()
            actual, expected = (self(*ours), ours), (self.eager(*theirs), theirs)
            assert_same(actual, expected, **tolerance)
            assert sharing(actual) == sharing(expected)
            if tolerance == EXACT:
                assert_same(negative_zeros(actual), negative_zeros(expected))
            if self.was_served:
                break
        assert served in (None, self.was_served)


def tensors_of(tree):
    return [each for each in tree_leaves(tree) if isinstance(each, torch.Tensor)]


def sharing(tree):
    """For each tensor, the first one that has its storage."""
    storages = [each.untyped_storage().data_ptr() for each in tensors_of(tree) if each.numel()]
    return [storages.index(each) for each in storages]


def negative_zeros(tree):
    floats = (each for each in tensors_of(tree) if each.is_floating_point())
    return [(each == 0) & each.signbit() for each in floats]


def ramp(device, *shape):
    return torch.arange(math.prod(shape), dtype=torch.float32, device=device).view(shape)
