"""Observes, guards and replays Python's state, with eager kernels in place of a program."""

import dataclasses
import enum

import pytest
import torch
from torch import nn

from sirocco.capturing.state import NotReplayable, Snapshot, observe

X = torch.arange(4.0)


def is_tensor(item):
    return isinstance(item, torch.Tensor)


class Recorded:
    """The front's steps. The first run takes the place of earlier calls."""

    def __init__(self, function, /, *args, **kwargs):
        with observe() as known:
            function(*args, **kwargs)
        start = Snapshot(known, function, args, kwargs)
        self.paths = start.paths
        try:
            with observe(within=known) as usage:
                result = function(*args, **kwargs)
            self.guard, self.effects, self.leaves = start.conclude(usage, result, is_tensor)
        finally:
            start.restore()

    def miss(self, *args, **kwargs):
        return self.guard.explain_miss(args, kwargs)

    def settle(self, *args, **kwargs):
        """Later checks rely on the watcher, and on the words of sleeping objects."""
        for _ in range(5):
            assert self.miss(*args, **kwargs) is None
        return self

    def replay(self, *args, **kwargs):
        assert self.miss(*args, **kwargs) is None
        leaves = [each.clone() for each in self.leaves]
        return self.effects.apply(self.guard.check(args, kwargs), leaves)


def refusal(function, *args):
    with pytest.raises(NotReplayable) as caught:
        Recorded(function, *args)
    return caught.value.refusal


class Box:
    def __init__(self, **attributes):
        vars(self).update(attributes)


class Scaled(nn.Module):
    offset = 1

    def __init__(self):
        super().__init__()
        self.fc = nn.Linear(4, 4)
        self.drop = nn.Dropout(0.0)
        self.scale = 2

    def forward(self, x):
        return self.drop(self.fc(x)) * self.scale + self.offset


def hook(module, args):
    return None


class Slotted:
    __slots__ = ("factor",)


class Mode(enum.Enum):
    ONE = 1
    TWO = 2


@dataclasses.dataclass
class Pair:
    first: object
    second: object = None
