"""Ops that read or write at indices held in tensors."""

import functools
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch

from sirocco.aten.call import Call, NoRule, Operand, axis_of, common_dtype
from sirocco.aten.channels import channels_last, wants_channels_last
from sirocco.aten.movement import join_like, narrowed, strides_like
from sirocco.aten.table import rule, size_rule
from sirocco.forms import Form
from sirocco.graph import CPU, Number, Size, Value, compute_dtype


class Indexing:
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

    def write(self, values: Value, combine: str | None = None, wrap: bool = False) -> None:
        """`combine` is "add", "mul", "min" or "max". Without it, the values replace the old."""
        if self.source.device != CPU and torch.are_deterministic_algorithms_enabled():
            raise NoRule("torch is set to deterministic algorithms, and a GPU's scatter is not one")
        values = values.with_rank(self.rank).permute([*map(self.order.index, range(self.rank))])
        operands = self.source, self.indices, values
        self.source.graph.call("scatter_", *operands, combine is not None, wrap, combine or "add")


def _lifted(x: Value) -> Value:
    """These ops take a tensor of rank 0 as a vector."""
    return x.with_rank(x.rank or 1)


def along(x: Value, dim: int, index: Value) -> Indexing:
    if index.rank > 1:
        raise NoRule("its index is not a vector")
    x = _lifted(x)
    return Indexing(x, [*[None] * axis_of(x, dim), _lifted(index)])


def on_grid(x: Value, positions: Mapping[int, Value]) -> Value:
    """Reads at a vector of positions for each of some axes. The axes keep their order in memory."""
    graph, axes = x.graph, sorted(positions)
    grid = [
        positions[axis].reshape([*positions[axis].shape, *[1] * (len(axes) - 1 - i)])
        for i, axis in enumerate(axes)
    ]
    order = axes + [axis for axis in range(x.rank) if axis not in axes]
    source = x.permute(order)
    shape = *(each.shape[0] for each in grid), *source.shape[len(axes) :]
    picked = graph("gather", source, grid, result_strides=strides_like(source, shape))
    return picked.permute([*map(order.index, range(x.rank))])


def _advanced(x: Value, indices: Sequence[Value | None]) -> Indexing:
    """These indices may be on the CPU whatever the device of `x`."""
    return Indexing(x, [i.to(x.device) if i and i.device == CPU else i for i in indices])


def elementwise(x: Value, dim: int, index: Value) -> Indexing:
    """Each element of `index` replaces one coordinate of its own position."""
    x, index = _lifted(x), _lifted(index)
    axis = axis_of(x, dim)
    if index.rank != x.rank:
        raise NoRule("its index has another rank than its operand")
    others = [each for each in range(x.rank) if each != axis]
    # A vector that was expanded, as in a graph network, names whole slices.
    if all(index.strides[each] == 0 and index.shape[each] == x.shape[each] for each in others):
        return along(x, axis, index.restride([index.shape[axis]], [index.strides[axis]]))
    return Indexing(
        x,
        [
            index if each == axis else x.graph.positions(size, each, x.rank, x.device)
            for each, size in enumerate(index.shape)
        ],
    )


@rule("embedding")
def _embedding(call: Call, weight: Value, indices: Value, *gradient_options: Any) -> Value:
    return Indexing(weight, [indices]).read()


@rule("one_hot")
def _one_hot(call: Call, x: Value, num_classes: Size) -> Value:
    """Only capture sees this whole. Its parts would read the least and greatest class."""
    classes = call.graph("iota", num_classes, x.device)
    checked = Indexing(classes, [x]).read()
    return call.graph("eq", checked.unsqueeze(x.rank), classes)


@size_rule("one_hot")
def _one_hot_size(x: Form, num_classes: int) -> tuple[int, ...]:
    return *x.shape, num_classes


@rule("index_select")
def _index_select(call: Call, x: Value, dim: int, index: Value) -> Value:
    return along(x, dim, index).read().with_rank(x.rank)


@rule("index.Tensor", "_unsafe_index.Tensor")
def _index(call: Call, x: Value, indices: Sequence[Value | None]) -> Value:
    return _advanced(x, indices).read(wrap=True)


@rule("gather")
def _gather(call: Call, x: Value, dim: int, index: Value, *, sparse_grad: bool = False) -> Value:
    return (
        elementwise(x, dim, index).read().with_rank(index.rank)
        if 0 not in index.shape
        else call.tensor(0)
    )


@rule("flip")
def _flip(call: Call, x: Value, dims: Sequence[int]) -> Value:
    if not x.rank or not dims:
        return x
    sizes = {axis_of(x, dim): x.shape[dim] for dim in dims}
    graph = call.graph
    return on_grid(
        x, {axis: graph("sub", n - 1, graph("iota", n, x.device)) for axis, n in sizes.items()}
    )


def _rotated(x: Value, axis: int, shift: Size) -> Value:
    size = x.shape[axis]
    wrapped = x.graph.builder.mod(shift, size)
    pieces = [narrowed(x, axis, size - wrapped, wrapped), narrowed(x, axis, 0, size - wrapped)]
    return join_like(x, pieces, axis)


@rule("roll")
def _roll(call: Call, x: Value, shifts: Sequence[Size], dims: Sequence[int] = ()) -> Value:
    shape = x.shape
    if 0 in shape or not shape:
        return x
    if not dims:
        x, dims = x.reshape([-1]), [0]
    positions: dict[int, Value] = {}
    for shift, dim in zip(shifts, dims, strict=True):
        axis, size = axis_of(x, dim), x.shape[dim]
        if x.device == CPU and x.strides[axis] == 1:  # Two copies beat a gather of each element.
            x = _rotated(x, axis, shift)
            continue
        before = positions.get(axis) or call.graph("iota", size, x.device)
        positions[axis] = call.graph("mod", before - shift, size)
    return (on_grid(x, positions) if positions else x).reshape(shape)


def _spreads_images(x: Value, indices: Sequence[Value | None], values: Value) -> bool:
    """Whether it is a resampling's gradient, which can add all of a pixel's channels at once."""
    return (
        x.device == CPU
        and values.rank == x.rank == len(indices) == 4
        and [index is None for index in indices] == [True, True, False, False]
        and values.shape[:2] == x.shape[:2]
        and (values.strides[1] == 1 or wants_channels_last(values))
    )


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
    if accumulate and _spreads_images(x, indices, values):
        values = channels_last(values)
        result = call.graph("cast", x, x.dtype, result_strides=strides_like(values, x.shape))
    else:
        result = call.copy(x)
    _advanced(result, indices).write(call.tensor(values), "add" if accumulate else None, wrap=True)
    return result


def _require_int64(index: Value) -> None:
    if index.dtype != torch.int64:
        raise NoRule("its index is not of int64")


def _require_slices(x: Value, dim: int, index: Value, source: Value) -> None:
    """The write would broadcast a source that eager refuses."""
    x = _lifted(x)
    axis = axis_of(x, dim)
    if _lifted(source).shape != (*x.shape[:axis], *index.with_rank(1).shape, *x.shape[axis + 1 :]):
        raise NoRule("its source is not one slice for each index")


@rule("index_copy")
def _index_copy(call: Call, x: Value, dim: int, index: Value, source: Value) -> Value:
    _require_int64(index)
    _require_slices(x, dim, index, source)
    result = call.copy(x)
    along(result, dim, index).write(source)
    return result


@rule("index_fill")
def _index_fill(call: Call, x: Value, dim: int, index: Value, value: Operand) -> Value:
    _require_int64(index)
    result = call.copy(x)
    along(result, dim, index).write(call.tensor(value), wrap=True)
    return result


@rule("index_add")
def _index_add(
    call: Call, x: Value, dim: int, index: Value, source: Value, *, alpha: Operand = 1
) -> Value:
    _require_slices(x, dim, index, source)
    result = call.copy(x)
    times = "and" if x.dtype == torch.bool else "mul"
    values = source if alpha == 1 else call.graph(times, source, call.tensor(alpha))
    along(result, dim, index).write(values, "add")
    return result


def _values_for(call: Call, index: Value, src: Operand) -> Value:
    """A scatter reads as much of its source as it has indices."""
    if not isinstance(src, Value):
        return call.tensor(src)
    src, index = _lifted(src), _lifted(index)
    if src.rank != index.rank or src.dtype != call.result.dtype:
        raise NoRule(
            "its source has another rank than its index, or another dtype than its operand"
        )
    return src.restride(index.shape, src.strides)


@rule("scatter")
def _scatter(
    call: Call, x: Value, dim: int, index: Value, src: Operand, *, reduce: str | None = None
) -> Value:
    if 0 in index.shape:
        return x
    result = call.copy(x)
    combine = {None: None, "add": "add", "multiply": "mul"}[reduce]
    elementwise(result, dim, index).write(_values_for(call, index, src), combine)
    return result


@rule("scatter_add")
def _scatter_add(call: Call, x: Value, dim: int, index: Value, src: Value) -> Any:
    return _scatter(call, x, dim, index, src, reduce="add")


_COMBINATIONS = {"sum": "add", "mean": "add", "prod": "mul", "amin": "min", "amax": "max"}


def _identity(combine: str, dtype: torch.dtype) -> Number:
    if combine in ("add", "mul"):
        return int(combine == "mul")
    if dtype == torch.bool:
        return combine == "min"
    if dtype.is_floating_point:
        return math.inf if combine == "min" else -math.inf
    return torch.iinfo(dtype).max if combine == "min" else torch.iinfo(dtype).min


def _reduce_into(
    call: Call,
    x: Value,
    select: Callable[[Value], Indexing],
    values: Value,
    reduce: str,
    include_self: bool,
) -> Value:
    """`select` gives the elements to combine with, of any tensor that is shaped like `x`."""
    if reduce not in _COMBINATIONS or (reduce == "mean" and x.dtype == torch.bool):
        raise NoRule("eager refuses its reduction")
    graph, combine, dtype = call.graph, _COMBINATIONS[reduce], compute_dtype(x.dtype)
    result = graph("cast", x, dtype, result_strides=call.result.strides)
    if not include_self:
        select(result).write(call.tensor(_identity(combine, dtype), dtype))
    select(result).write(values.cast(dtype), combine)
    if reduce != "mean":
        return result
    counts = graph("full", x.shape, int(include_self), dtype, x.device)
    select(counts).write(call.tensor(1, dtype), "add")
    return graph("div" if dtype.is_floating_point else "floor_div", result, graph("max", counts, 1))


@rule("scatter_reduce")
def _scatter_reduce(
    call: Call,
    x: Value,
    dim: int,
    index: Value,
    src: Value,
    reduce: str,
    *,
    include_self: bool = True,
) -> Value:
    if 0 in index.shape:
        return x
    select = functools.partial(elementwise, dim=dim, index=index)
    return _reduce_into(call, x, select, _values_for(call, index, src), reduce, include_self)


@rule("index_reduce")
def _index_reduce(
    call: Call,
    x: Value,
    dim: int,
    index: Value,
    source: Value,
    reduce: str,
    *,
    include_self: bool = True,
) -> Value:
    _require_slices(x, dim, index, source)
    if reduce == "sum" or source.dtype != x.dtype:
        raise NoRule("eager refuses its reduction, or the dtype of its source")
    select = functools.partial(along, dim=dim, index=index)
    return _reduce_into(call, x, select, source, reduce, include_self)


@rule("take")
def _take(call: Call, x: Value, index: Value) -> Value:
    _require_int64(index)
    return Indexing(x.reshape([-1]), [index]).read(wrap=True)


@rule("put")
def _put(call: Call, x: Value, index: Value, source: Value, accumulate: bool = False) -> Value:
    _require_int64(index)
    places, values = index.reshape([-1]), source.reshape([-1])
    if places.shape != values.shape:
        raise NoRule("its source is not one element for each index")
    result = call.graph("cast", x.reshape([-1]), x.dtype)
    Indexing(result, [places]).write(values, "add" if accumulate else None, wrap=True)
    return result.reshape(x.shape)


@rule("masked_scatter")
def _masked_scatter(call: Call, x: Value, mask: Value, source: Value) -> Value:
    graph, shape = call.graph, call.result.shape
    if 0 in source.shape:
        raise NoRule("its source is empty")
    chosen = graph("expand", mask, shape).reshape([-1])
    places = graph("where", chosen, graph("cumsum", chosen.cast(torch.int64), 0) - 1, 0)
    values = Indexing(source.reshape([-1]), [places]).read()
    return graph("where", mask, values.reshape(shape), x)


_SUM, _MEAN = range(2)  # The modes of a bag.


@rule("_embedding_bag", "_embedding_bag_forward_only")
def _embedding_bag(
    call: Call,
    weight: Value,
    indices: Value,
    offsets: Value,
    scale_grad_by_freq: bool = False,
    mode: int = _SUM,
    sparse: bool = False,
    per_sample_weights: Value | None = None,
    include_last_offset: bool = False,
    padding_idx: int = -1,
) -> Value:
    if mode not in (_SUM, _MEAN) or set(call.results) != {0} or 0 in offsets.shape:
        raise NoRule("it takes maxima, has no bags, or a backward pass needs its other results")
    graph, device, (count,), (spare,) = call.graph, weight.device, indices.shape, offsets.shape
    # An index is in the last bag that starts at or before it. Padding goes to a spare one.
    starts = graph("full", [count + 1], 0, torch.int64, device)
    Indexing(starts, [offsets]).write(call.tensor(1, torch.int64), "add")
    bags = graph("cumsum", starts.restride([count], [1]), 0) - 1
    if padding_idx >= 0:
        bags = graph("where", graph("eq", indices, padding_idx), spare, bags)
    rows = call.wide(Indexing(weight, [indices]).read())
    if per_sample_weights is not None:
        rows = rows * call.wide(per_sample_weights).unsqueeze(1)

    def total(values: Value, width: Size) -> Value:
        sums = graph("full", [spare + 1, width], 0, rows.dtype, device)
        Indexing(sums, [bags]).write(values, "add")
        return sums.restride([call.result.shape[0], width], sums.strides)

    sums = total(rows, weight.shape[1])
    return call.copy(sums) if mode == _SUM else sums / graph("max", total(call.wide(1), 1), 1)


@rule("searchsorted")
def _searchsorted(
    call: Call,
    sequence: Value,
    x: Operand,
    *,
    out_int32: bool = False,
    right: bool = False,
    side: str | None = None,
    sorter: Value | None = None,
) -> Value:
    """Eager's own binary search, so that NaNs and an unsorted sequence give what it gives."""
    graph, dtype = call.graph, common_dtype(sequence, x)
    length = sequence.shape[-1] if sequence.rank else None
    if not isinstance(length, int) or dtype == torch.bool or (side == "left" and right):
        raise NoRule("its sequence varies in length, or eager refuses its arguments")
    if sorter is not None:
        sequence = elementwise(sequence, -1, sorter).read()
    wanted = call.tensor(x, dtype)
    low, high = (
        graph("full", wanted.shape, end, torch.int64, wanted.device) for end in (0, length)
    )
    for _ in range(length.bit_length()):
        middle = graph("shift_right", low + high, 1)
        place = graph("min", middle, length - 1)
        found = (
            Indexing(sequence, [place]) if sequence.rank == 1 else elementwise(sequence, -1, place)
        )
        is_past = graph(
            "gt" if right or side == "right" else "ge", found.read().cast(dtype), wanted
        )
        low = graph("where", is_past, low, graph("min", middle + 1, high))
        high = graph("where", is_past, middle, high)
    return low


@rule("bucketize")
def _bucketize(call: Call, x: Operand, boundaries: Value, **options: Any) -> Any:
    if boundaries.rank != 1:
        raise NoRule("its boundaries are not a vector")
    return _searchsorted(call, boundaries, x, **options)
