"""Ops that read or write at indices held in tensors."""

from collections.abc import Sequence
from typing import Any

import torch

from sirocco.aten.call import Call, NoRule, Operand, axis_of
from sirocco.aten.table import rule
from sirocco.graph import CPU, Size, Value


class _Indexing:
    """Eager's `x[indices]` in terms of gather, which indexes the leading axes."""

    def __init__(self, x: Value, indices: Sequence[Value | None]) -> None:
        axes = [axis for axis, index in enumerate(indices) if index is not None]
        self.indices = [index for index in indices if index is not None]
        if any(index.dtype not in (torch.int32, torch.int64) for index in self.indices):
            raise NoRule("an index is not of int32 or int64")
        self.source = x.permute(axes + [axis for axis in range(x.rank) if axis not in axes])
        count = max(index.rank for index in self.indices)
        self.rank = count + x.rank - len(axes)
        # The indices' own axes take the place of those that they index, if these are adjacent.
        skipped = axes[0] if axes[-1] - axes[0] == len(axes) - 1 else 0
        self.order = [
            *range(count, count + skipped),
            *range(count),
            *range(count + skipped, self.rank),
        ]

    def read(self, wrap: bool = False) -> Value:
        return self.source.graph("gather", self.source, self.indices, wrap).permute(self.order)

    def write(self, values: Value, accumulate: bool = False, wrap: bool = False) -> None:
        values = values.with_rank(self.rank).permute([*map(self.order.index, range(self.rank))])
        self.source.graph.call("scatter_", self.source, self.indices, values, accumulate, wrap)


def _along(x: Value, dim: int, index: Value) -> _Indexing:
    if index.rank > 1:
        raise NoRule("its index is not a vector")
    return _Indexing(x, [*[None] * axis_of(x, dim), index.with_rank(1)])


def _advanced(x: Value, indices: Sequence[Value | None]) -> _Indexing:
    """These indices may be on the CPU whatever the device of `x`."""
    return _Indexing(x, [i.to(x.device) if i and i.device == CPU else i for i in indices])


def _elementwise(x: Value, dim: int, index: Value) -> _Indexing:
    """Each element of `index` replaces one coordinate of its own position."""
    axis = axis_of(x, dim)
    if index.rank != x.rank:
        raise NoRule("its index has another rank than its operand")
    return _Indexing(
        x,
        [
            index if each == axis else x.graph.positions(size, each, x.rank, x.device)
            for each, size in enumerate(index.shape)
        ],
    )


@rule("embedding")
def _embedding(call: Call, weight: Value, indices: Value, *gradient_options: Any) -> Value:
    return _Indexing(weight, [indices]).read()


@rule("index_select")
def _index_select(call: Call, x: Value, dim: int, index: Value) -> Value:
    return _along(x, dim, index).read()


@rule("index.Tensor", "_unsafe_index.Tensor")
def _index(call: Call, x: Value, indices: Sequence[Value | None]) -> Value:
    return _advanced(x, indices).read(wrap=True)


@rule("gather")
def _gather(call: Call, x: Value, dim: int, index: Value, *, sparse_grad: bool = False) -> Value:
    return _elementwise(x, dim, index).read()


@rule("flip")
def _flip(call: Call, x: Value, dims: Sequence[int]) -> Value:
    for dim in dims:
        size: Size = x.shape[axis_of(x, dim)]
        x = _along(x, dim, call.graph("sub", size - 1, call.graph("iota", size, x.device))).read()
    return x


@rule("index_put", "_unsafe_index_put")
def _index_put(
    call: Call, x: Value, indices: Sequence[Value | None], values: Value, accumulate: bool = False
) -> Value:
    if values.dtype != x.dtype:
        raise NoRule("its values have another dtype than its operand")
    mask = indices[0]
    if len(indices) == 1 and mask and mask.dtype == torch.bool and values.rank == 0:
        if accumulate or mask.shape != x.shape[: mask.rank]:
            raise NoRule("it adds under a mask, or the mask has another shape")
        while mask.rank < x.rank:
            mask = mask.unsqueeze(mask.rank)
        return call.graph("where", mask, call.tensor(values), x)
    result = call.copy(x)
    _advanced(result, indices).write(call.tensor(values), accumulate, wrap=True)
    return result


def _require_int64(index: Value) -> None:
    if index.dtype != torch.int64:
        raise NoRule("its index is not of int64")


def _require_slices(x: Value, dim: int, index: Value, source: Value) -> None:
    """The write would broadcast a source that eager refuses."""
    axis = axis_of(x, dim)
    if source.shape != (*x.shape[:axis], *index.with_rank(1).shape, *x.shape[axis + 1 :]):
        raise NoRule("its source is not one slice for each index")


@rule("index_copy")
def _index_copy(call: Call, x: Value, dim: int, index: Value, source: Value) -> Value:
    _require_int64(index)
    _require_slices(x, dim, index, source)
    result = call.copy(x)
    _along(result, dim, index).write(source)
    return result


@rule("index_fill")
def _index_fill(call: Call, x: Value, dim: int, index: Value, value: Operand) -> Value:
    _require_int64(index)
    result = call.copy(x)
    _along(result, dim, index).write(call.tensor(value), wrap=True)
    return result


@rule("index_add")
def _index_add(
    call: Call, x: Value, dim: int, index: Value, source: Value, *, alpha: Operand = 1
) -> Value:
    _require_slices(x, dim, index, source)
    result = call.copy(x)
    values = source if alpha == 1 else source * call.tensor(alpha)
    _along(result, dim, index).write(values, accumulate=True)
    return result


@rule("scatter.src", "scatter.value")
def _scatter(
    call: Call, x: Value, dim: int, index: Value, src: Operand, accumulate: bool = False
) -> Value:
    result = call.copy(x)
    indexing = _elementwise(result, dim, index)
    values = src.restride(index.shape, src.strides) if isinstance(src, Value) else call.tensor(src)
    indexing.write(values, accumulate)
    return result


@rule("scatter_add")
def _scatter_add(call: Call, x: Value, dim: int, index: Value, src: Value) -> Any:
    return _scatter(call, x, dim, index, src, accumulate=True)
