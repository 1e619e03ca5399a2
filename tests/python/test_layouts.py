"""The view ops beside NumPy's: shapes, strides, flags and the address of every element."""

import itertools
import math
import random

import numpy as np
import pytest
import torch

from sirocco.errors import Error
from sirocco.graph import Graph, Spec

BOUNDS = [None, -2, -1, 0, 1, 2]
STEPS = [-2, -1, 1, 2]
SLICES = [slice(*fields) for fields in itertools.product(BOUNDS, BOUNDS, STEPS)]


class Pair:
    """One array, in NumPy and in a graph. Each element holds its own address."""

    def __init__(self, shape, order="C"):
        self.storage = np.arange(math.prod(shape), dtype=np.int64)
        self.array = self.storage.reshape(shape, order=order)
        self.graph = Graph("layouts", fast_math=False)
        strides = tuple(stride // 8 for stride in self.array.strides)
        spec = Spec(torch.int64, torch.device("cpu"), shape, strides)
        (self.tensor,) = self.graph.adopt([self.graph.builder.add_input("x", spec)])

    def check(self, expected, op, *arguments):
        tensor = self.graph(op, self.tensor, *arguments)
        case = f"{op}{arguments} of {self.array.shape} with strides {self.array.strides}"
        assert tensor.shape == expected.shape, case
        flags = [self.graph("ravel", tensor, order).root == tensor.root for order in "CF"]
        assert flags == [expected.flags.c_contiguous, expected.flags.f_contiguous], case
        if expected.size == 0:
            return tensor
        in_bytes = [8 * stride for stride in tensor.strides]
        for size, got, wanted in zip(tensor.shape, in_bytes, expected.strides, strict=True):
            assert got == wanted or (size == 1 and op != "index"), case
        is_view = tensor.root == self.tensor.root
        assert is_view == np.may_share_memory(expected, self.storage), case
        if is_view:
            view = np.ndarray(tensor.shape, np.int64, self.storage, 8 * tensor.offset, in_bytes)
            assert view.tolist() == expected.tolist(), case
        return tensor

    def check_index(self, *indices):
        arguments = [[i.start, i.stop, i.step] if isinstance(i, slice) else i for i in indices]
        try:
            expected = self.array[*indices, ...]
        except IndexError:
            with pytest.raises(Error, match=r"out of range|indices for"):
                self.graph("index", self.tensor, arguments)
            return None
        return self.check(expected, "index", arguments)

    def index(self, *indices):
        self.tensor, self.array = self.check_index(*indices), self.array[*indices, ...]
        return self

    def permute(self, *axes):
        self.array = self.array.transpose(axes)
        self.tensor = self.check(self.array, "permute", axes)
        return self

    def expand(self, *shape):
        self.array = np.broadcast_to(self.array, shape)
        self.tensor = self.check(self.array, "expand", shape)
        return self


ALL = slice(None)
BACK = slice(None, None, -1)
SOURCES = {
    "C": lambda: Pair((2, 3, 4)),
    "F": lambda: Pair((2, 3, 4), "F"),
    "transposed": lambda: Pair((1, 2, 3)).permute(2, 0, 1),
    "permuted": lambda: Pair((2, 3, 4)).permute(1, 0, 2),
    "reversed": lambda: Pair((2, 3, 4)).index(BACK, BACK, BACK),
    "one axis reversed": lambda: Pair((2, 3, 4)).index(ALL, BACK),
    "every second row": lambda: Pair((4, 5)).index(slice(None, None, 2)),
    "every second element": lambda: Pair((3, 1, 8)).index(ALL, ALL, slice(1, None, 2)),
    "broadcast": lambda: Pair((3, 1)).expand(2, 3, 4),
    "one axis": lambda: Pair((12,)),
    "rank 0": lambda: Pair((2, 3)).index(1, 1),
    "empty": lambda: Pair((2, 3)).index(ALL, slice(0, 0)),
}
each_source = pytest.mark.parametrize("source", SOURCES.values(), ids=list(SOURCES))


@pytest.mark.parametrize("shape", [(1,), (2,), (5,), (3, 5)], ids=str)
def test_every_index_up_to_rank_2(shape):
    pair = Pair(shape)
    for indices in itertools.product([*SLICES, *BOUNDS[1:]], repeat=len(shape)):
        pair.check_index(*indices)


def test_every_bound_and_every_step_at_rank_3():
    pair = Pair((3, 4, 5))
    bounds = [slice(*ends) for ends in itertools.product(BOUNDS[1:], repeat=2)]
    for choices in bounds, [slice(None, None, step) for step in STEPS]:
        for indices in itertools.product(choices, repeat=3):
            pair.check_index(*indices)


@each_source
def test_indexing_a_view(source):
    pair, chance = source(), random.Random(0)
    for _ in range(1000):
        count = chance.choice([1, 2, 3, 3, 3, 4])
        pair.check_index(*chance.choices([*SLICES, *range(-4, 4)] + [ALL, BACK] * 40, k=count))


@each_source
@pytest.mark.parametrize("order", "CFA")
def test_reshape_and_ravel(source, order):
    pair = source()
    pair.check(pair.array.ravel(order), "ravel", order)
    sizes = [-1, 0, 1, 2, 3, 4, 5, 6, 12]
    for shape in (s for rank in range(4) for s in itertools.product(sizes, repeat=rank)):
        try:
            expected = pair.array.reshape(shape, order=order)
        except ValueError:
            with pytest.raises(Error, match=r"must hold|more than one -1"):
                pair.graph("reshape", pair.tensor, shape, order)
        else:
            pair.check(expected, "reshape", shape, order)


@pytest.mark.parametrize("axes", [None, (), (0,), (-2,), (2, -4)], ids=str)
def test_squeeze_and_flip(axes):
    pair = Pair((2, 3, 1, 4)).index(slice(1, 2), BACK)
    pair.check(pair.array.squeeze(axes), "squeeze", axes)
    pair.check(np.flip(pair.array, axes or (1, 3)), "flip", axes or (1, 3))
