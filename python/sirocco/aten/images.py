"""Ops that pad, resample and rearrange the last axes of a batch of signals or images."""

from collections.abc import Callable, Sequence
from typing import Any

import torch

from sirocco.aten.call import Call, NoRule
from sirocco.aten.channels import channels_last, wants_channels_last
from sirocco.aten.indexing import Indexing, elementwise, on_grid
from sirocco.aten.movement import narrowed, pad_with_constant, strides_like
from sirocco.aten.table import RULES, Rule, rule
from sirocco.graph import CPU, Size, Value, compute_dtype

_SHARPNESS = -0.75  # Of the cubic kernel.
_LONG_ROW = 24


def _laid_for_sampling(x: Value) -> Value:
    return channels_last(x) if wants_channels_last(x) else x


def _sample(x: Value, positions: Sequence[Value]) -> Value:
    """Reads the grid that has one vector of positions for each of the last axes."""
    return on_grid(_laid_for_sampling(x), dict(enumerate(positions, x.rank - len(positions))))


def _clamped(position: Value, size: Size) -> Value:
    return position.graph("min", position.graph("max", position, 0), size - 1)


def _reflected(position: Value, size: Size) -> Value:
    graph = position.graph
    return graph("sub", size - 1, graph("abs", graph("abs", position) - (size - 1)))


def _has_rows_to_copy(x: Value, borders: Sequence[Size]) -> bool:
    """Whether it pays to copy each row whole, and to gather only its borders."""
    return (
        x.device == CPU
        and x.strides[-1] == 1
        and x.graph.hint(x.shape[-1]) >= _LONG_ROW
        and not wants_channels_last(x)
        and all(isinstance(each, int) and each >= 0 for each in borders)
    )


def _padding(inside: Callable[[Value, Size], Value]) -> Rule:
    def apply(call: Call, x: Value, padding: Sequence[Size]) -> Value:
        starts = padding[-2::-2]
        count = len(starts)
        axes = zip(starts, x.shape[-count:], call.result.shape[-count:], strict=True)
        positions = [
            inside(call.graph("iota", length, x.device) - start, size)
            for start, size, length in axes
        ]
        if not _has_rows_to_copy(x, padding[:2]):
            return _sample(x, positions)
        *rows, columns = positions
        width, (before, after) = x.shape[-1], padding[:2]
        pieces = [on_grid(x, dict(enumerate(rows, x.rank - count))) if rows else x]
        for place, length, start in ((0, before, 0), (2, after, before + width)):
            if length != 0:
                pieces.insert(place, _sample(x, [*rows, narrowed(columns, 0, start, length)]))
        return call.graph("concat", pieces, x.rank - 1, result_strides=call.result.strides)

    return apply


def _padding_backward(reflects: bool) -> Rule:
    """Adds each border to where it came from, an axis at a time."""

    def apply(call: Call, gradient: Value, x: Value, padding: Sequence[Size]) -> Value:
        graph, most = call.graph, call.graph.builder.max
        total = pad_with_constant(call.wide(gradient), [most(0 - each, 0) for each in padding], 0)
        for pair in range(len(padding) // 2):
            axis = x.rank - 1 - pair
            size = x.shape[axis]
            before, after = (most(each, 0) for each in padding[2 * pair : 2 * pair + 2])
            inside = narrowed(total, axis, before, size)
            inside = graph("cast", inside, inside.dtype, result_strides=strides_like(inside))
            for is_after, length in enumerate((before, after)):
                if length == 0:
                    continue
                border = narrowed(total, axis, (before + size) * is_after, length)
                if reflects:
                    window = narrowed(inside, axis, size - 1 - after if is_after else 1, length)
                    border = graph("flip", border, [axis])
                else:
                    window = narrowed(inside, axis, (size - 1) * is_after, 1)
                    border = graph("sum", border, [axis], keepdim=True)
                graph.call("copy_", window, window + border)
            total = inside
        return total

    return apply


for _count in (1, 2, 3):
    RULES[f"reflection_pad{_count}d"] = _padding(_reflected)
    RULES[f"replication_pad{_count}d"] = _padding(_clamped)
    RULES[f"reflection_pad{_count}d_backward"] = _padding_backward(reflects=True)
    RULES[f"replication_pad{_count}d_backward"] = _padding_backward(reflects=False)


# Resampling. Positions are computed in the floats that eager uses, so that they round alike.


def _step(call: Call, size: Size, length: Size, scale: float | None, dtype: torch.dtype) -> Value:
    """How far apart, in the input, two neighbours of the result are."""
    if scale is not None and scale > 0:
        return call.tensor(1 / scale, dtype)
    return call.tensor(size, dtype) / length


def _doubled(call: Call, x: Value) -> Value:
    shape, strides = list(x.shape[:2]), list(x.strides[:2])
    for size, stride in zip(x.shape[2:], x.strides[2:], strict=True):
        shape += [size, 2]
        strides += [stride, 0]
    result = call.graph(
        "full", call.result.shape, 0, x.dtype, x.device, result_strides=call.result.strides
    )
    call.graph.call("copy_", call.graph("view", result, shape), x.restride(shape, strides))
    return result


def _nearest(offset: float) -> Rule:
    def apply(call: Call, x: Value, output_size: Any, *scales: float | None) -> Value:
        lengths = call.result.shape[2:]
        if set(scales) <= {None, 2} and lengths == tuple(size * 2 for size in x.shape[2:]):
            return _doubled(call, x)
        positions = []
        for axis, (size, length) in enumerate(zip(x.shape[2:], lengths, strict=True)):
            step = _step(call, size, length, _scale_of(axis, scales), torch.float32)
            centres = call.graph("iota", length, x.device).cast(torch.float32) + offset
            positions.append(call.graph("min", (centres * step).cast(torch.int64), size - 1))
        return _sample(x, positions)

    return apply


def _scale_of(axis: int, scales: Sequence[float | None]) -> float | None:
    return scales[axis] if axis < len(scales) else None


def _source_positions(
    call: Call, size: Size, length: Size, scale: float | None, align_corners: bool
) -> Value:
    dtype = compute_dtype(call.result.dtype)
    counts = call.graph("iota", length, call.result.device).cast(dtype)
    if align_corners:
        return counts * _step(call, size - 1, call.graph.builder.max(length - 1, 1), None, dtype)
    return call.graph("fma", counts + 0.5, _step(call, size, length, scale, dtype), -0.5)


def _linear_taps(position: Value) -> list[tuple[Value, Value]]:
    """The positions to read, each with its weight."""
    graph = position.graph
    position = graph("max", position, 0)
    left = graph("floor", position)
    fraction = position - left
    return [(left, graph("sub", 1, fraction)), (left + 1, fraction)]


def _cubic_taps(position: Value) -> list[tuple[Value, Value]]:
    def near(distance: Value) -> Value:
        return (distance * (_SHARPNESS + 2) - (_SHARPNESS + 3)) * distance * distance + 1

    def far(distance: Value) -> Value:
        return (((distance - 5) * distance + 8) * distance - 4) * _SHARPNESS

    left = position.graph("floor", position)
    before = position - left
    after = position.graph("sub", 1, before)
    weights = far(before + 1), near(before), near(after), far(after + 1)
    return [(left + (tap - 1), weight) for tap, weight in enumerate(weights)]


def _interpolation(taps_at: Callable[[Value], list[tuple[Value, Value]]]) -> Rule:
    def apply(call: Call, x: Value, output_size: Any, align_corners: bool, *scales: Any) -> Value:
        x = _laid_for_sampling(call.wide(x))
        for axis in reversed(range(2, x.rank)):
            size, length = x.shape[axis], call.result.shape[axis]
            scale = _scale_of(axis - 2, scales)
            if size == length and taps_at is _linear_taps:
                continue
            terms = [
                on_grid(x, {axis: _clamped(position.cast(torch.int64), size)})
                * weight.reshape([length, *[1] * (x.rank - 1 - axis)])
                for position, weight in taps_at(
                    _source_positions(call, size, length, scale, align_corners)
                )
            ]
            x = sum(terms[1:], terms[0])
        return x

    return apply


for _count in (1, 2, 3):
    RULES[f"upsample_nearest{_count}d.default"] = _nearest(0.0)
    RULES[f"_upsample_nearest_exact{_count}d.default"] = _nearest(0.5)
for _name in ("linear1d", "bilinear2d", "trilinear3d"):
    RULES[f"upsample_{_name}.default"] = _interpolation(_linear_taps)
RULES["upsample_bicubic2d.default"] = _interpolation(_cubic_taps)


# Rearranging.


def _rearranged(call: Call, x: Value, split: Sequence[Size], order: Sequence[int]) -> Value:
    """Splits the last three axes into five, and reorders those."""
    first = x.rank - 3
    pieces = x.reshape([*x.shape[:first], *split])
    return pieces.permute([*range(first), *(first + i for i in order)]).reshape(call.result.shape)


@rule("pixel_shuffle")
def _pixel_shuffle(call: Call, x: Value, factor: int) -> Value:
    split = call.result.shape[-3], factor, factor, *x.shape[-2:]
    return _rearranged(call, x, split, (0, 3, 1, 4, 2))


@rule("pixel_unshuffle")
def _pixel_unshuffle(call: Call, x: Value, factor: int) -> Value:
    height, width = call.result.shape[-2:]
    return _rearranged(call, x, (x.shape[-3], height, factor, width, factor), (0, 2, 4, 1, 3))


@rule("channel_shuffle")
def _channel_shuffle(call: Call, x: Value, groups: Size) -> Value:
    each = call.graph.builder.floor_div(x.shape[1], groups)
    split = x.reshape([x.shape[0], groups, each, *x.shape[2:]])
    return split.permute([0, 2, 1, *range(3, split.rank)]).reshape(x.shape)


def _windows(
    x: Value, kernel_size: Sequence[int], dilation: Sequence[int], stride: Sequence[int]
) -> Value:
    """A view of images that have their padding: the two axes of taps, then those of windows."""
    counts = [
        x.graph.builder.floor_div(size - gap * (width - 1) - 1, step) + 1
        for size, gap, width, step in zip(x.shape[-2:], dilation, kernel_size, stride, strict=True)
    ]
    steps = [x.strides[i - 2] * each[i] for each in (dilation, stride) for i in range(2)]
    return x.restride([*x.shape[:-2], *kernel_size, *counts], [*x.strides[:-2], *steps])


def _require_floats_or_bools(x: Value) -> None:
    if not (x.dtype.is_floating_point or x.dtype == torch.bool):
        raise NoRule("eager refuses its dtype")


@rule("im2col")
def _im2col(
    call: Call,
    x: Value,
    kernel_size: Sequence[int],
    dilation: Sequence[int],
    padding: Sequence[int],
    stride: Sequence[int],
) -> Value:
    _require_floats_or_bools(x)
    x = pad_with_constant(x, [padding[1], padding[1], padding[0], padding[0]], 0)
    return _windows(x, kernel_size, dilation, stride).reshape(call.result.shape)


@rule("col2im")
def _col2im(
    call: Call,
    x: Value,
    output_size: Sequence[Size],
    kernel_size: Sequence[int],
    dilation: Sequence[int],
    padding: Sequence[int],
    stride: Sequence[int],
) -> Value:
    _require_floats_or_bools(x)
    *leading, height, width = call.result.shape
    shape = *leading, height + 2 * padding[0], width + 2 * padding[1]
    sums = call.graph("full", shape, 0, x.dtype, x.device)
    windows = _windows(sums, kernel_size, dilation, stride)
    # Only a scatter may write to elements that overlap. Its one index names all the windows.
    whole = Indexing(windows.unsqueeze(0), [call.tensor(0, torch.int64)])
    whole.write(x.reshape(windows.shape), "add")
    corner = padding[0] * sums.strides[-2] + padding[1]
    return call.copy(sums.restride(call.result.shape, sums.strides, corner))


def _unpooling(count: int) -> Rule:
    def apply(call: Call, x: Value, indices: Value, *sizes: Any) -> Value:
        if indices.shape != x.shape or indices.dtype != torch.int64:
            raise NoRule("its indices are not one int64 for each element")
        result = call.graph("full", call.result.shape, 0, x.dtype, x.device)
        planes, values, places = (
            each.reshape([*x.shape[:-count], -1]) for each in (result, x, indices)
        )
        elementwise(planes, -1, places).write(values)
        return result

    return apply


RULES.update({f"max_unpool{count}d": _unpooling(count) for count in (2, 3)})
