"""A graph being recorded, in Sirocco's own ops. Nothing here promotes a dtype."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch

from sirocco import _native, runtime
from sirocco.errors import Error

type Size = int | _native.Size
type Shape = tuple[Size, ...]
type Number = bool | float | Size

CPU = torch.device("cpu")
HALF_DTYPES = (torch.float16, torch.bfloat16)
DTYPES = frozenset(
    {torch.bool, torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64}
    | {*HALF_DTYPES, torch.float32, torch.float64}
)
MAX_RANK = 16


def compute_dtype(dtype: torch.dtype) -> torch.dtype:
    return torch.float32 if dtype in HALF_DTYPES else dtype


class Spec(NamedTuple):
    """What a tensor must look like."""

    dtype: torch.dtype
    device: torch.device
    shape: Shape
    strides: Shape


class Origin(NamedTuple):
    """Where a call came from."""

    op: str
    layer: str = ""
    file: str = ""
    line: int = 0

    def __str__(self) -> str:
        place = f" at {self.file}:{self.line}" if self.file else ""
        return f"{self.op}{place}" + (f" ({self.layer})" if self.layer else "")


class Value:
    """A tensor of a graph. Its operators record ops."""

    __slots__ = ("device", "dtype", "graph", "id", "offset", "root", "shape", "strides")

    def __init__(self, graph: Graph, info: _native.TensorInfo) -> None:
        self.graph = graph
        self.dtype, self.device, self.shape, self.strides, self.id, self.root, self.offset = info

    @property
    def rank(self) -> int:
        return len(self.shape)

    def __add__(self, other: Value | Number) -> Value:
        return self.graph("add", self, other)

    def __sub__(self, other: Value | Number) -> Value:
        return self.graph("sub", self, other)

    def __mul__(self, other: Value | Number) -> Value:
        return self.graph("mul", self, other)

    def __truediv__(self, other: Value | Number) -> Value:
        return self.graph("div", self, other)

    def cast(self, dtype: torch.dtype) -> Value:
        return self if dtype == self.dtype else self.graph("cast", self, dtype)

    def to(self, device: torch.device) -> Value:
        if device == self.device:
            return self
        # A copy would wait for the GPU, and could not be part of the caller's CUDA graph.
        if self.id in self.graph.literals:
            return self.graph("full", (), self.graph.literals[self.id], self.dtype, device)
        return self.graph("to_device", self, device)

    def restride(self, shape: Sequence[Size], strides: Sequence[Size], skip: Size = 0) -> Value:
        """Another layout, which starts `skip` elements after this one."""
        return self.graph("as_strided", self, shape, strides, self.offset + skip)

    def permute(self, axes: Sequence[int]) -> Value:
        return self if list(axes) == sorted(axes) else self.graph("permute", self, axes)

    def unsqueeze(self, axis: int) -> Value:
        return self.graph("unsqueeze", self, axis)

    def with_rank(self, rank: int) -> Value:
        """Adds or drops leading axes of size 1."""
        value = self
        while value.rank < rank:
            value = value.unsqueeze(0)
        while value.rank > rank and value.shape[0] == 1:
            value = self.graph("select", value, 0, 0)
        return value

    def reshape(self, shape: Sequence[Size]) -> Value:
        try:
            return self.graph("view", self, shape)
        except Error:
            strides = dense_strides(self.shape, range(self.rank))
            copy = self.graph("cast", self, self.dtype, result_strides=strides)
            return self.graph("view", copy, shape)


def dense_strides(shape: Shape, order: Sequence[int]) -> Shape:
    """No gaps, with the axes nested as in `order`, outermost first."""
    strides: list[Size] = [0] * len(shape)
    step: Size = 1
    for axis in reversed(order):
        strides[axis] = step
        step = step * (shape[axis] or 1)
    return tuple(strides)


def same_addresses(shape: Shape, a: Shape, b: Shape) -> bool:
    """Whether two sets of strides agree wherever that matters."""
    if a == b or 0 in shape:
        return True
    return all(size == 1 or x == y for size, x, y in zip(shape, a, b, strict=True))


def extent(shape: Sequence[Size], strides: Sequence[Size]) -> Size:
    """One past the greatest address, for a layout that has elements."""
    end: Size = 1
    for size, stride in zip(shape, strides, strict=True):
        end = end + (size - 1) * stride
    return end


class Graph:
    def __init__(self, name: str, fast_math: bool) -> None:
        self.builder = _native.Builder(runtime.core, name, fast_math)
        self.hint = self.builder.hint
        self.newest = -1  # The id of the last tensor made.
        self.literals: dict[int, Number] = {}  # The tensors of rank 0 that are known, by id.
        self.has_convolutions = False

    def adopt(self, infos: Sequence[_native.TensorInfo]) -> list[Value]:
        values = [Value(self, info) for info in infos]
        if values:
            self.newest = values[-1].id
        return values

    def call(self, op: str, *arguments: Any, **keywords: Any) -> list[Value]:
        return self.adopt(self.builder.call(op, arguments, keywords))

    def __call__(self, op: str, *arguments: Any, **keywords: Any) -> Value:
        """Records an op and gives its first result."""
        return self.adopt(self.builder.call(op, arguments, keywords))[0]

    def positions(self, size: Size, axis: int, rank: int, device: torch.device) -> Value:
        """The numbers below `size`, along one axis of a tensor of rank `rank`."""
        shape = [size if each == axis else 1 for each in range(rank)]
        return self("view", self("iota", size, device), shape)

    def dense_like(self, spec: Spec) -> Spec:
        """`spec` with no gaps or overlaps, and its axes in the same order."""
        order = sorted(range(len(spec.shape)), key=lambda axis: -self.hint(spec.strides[axis]))
        return spec._replace(strides=dense_strides(spec.shape, order))
