"""The size rules of views. Each gives a layout over its operand's storage, or a list of them."""

import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

from sirocco.aten.table import size_rule
from sirocco.forms import (
    Form,
    Layout,
    Shape,
    agree,
    current,
    dense_strides,
    is_one,
    replaced,
    same_size,
)

_FAR = 2**62  # Eager says "to the end" with the greatest integer.


def _keeping(x: Form, axes: Sequence[int]) -> Layout:
    return Layout(tuple(x.shape[i] for i in axes), tuple(x.strides[i] for i in axes), x.start)


@size_rule("alias", "detach")
def _alias(x: Form) -> Layout:
    return Layout(x.shape, x.strides, x.start)


@size_rule("permute")
def _permute(x: Form, dims: Sequence[int]) -> Layout:
    return _keeping(x, dims)


@size_rule("t")
def _t(x: Form) -> Layout:
    return _keeping(x, range(x.rank)[::-1])


@size_rule("transpose")
def _transpose(x: Form, dim0: int, dim1: int) -> Layout:
    axes = list(range(x.rank))
    if axes:
        axes[dim0], axes[dim1] = axes[dim1], axes[dim0]
    return _keeping(x, axes)


@size_rule("squeeze")
def _squeeze(x: Form, dim: int | Sequence[int] | None = None) -> Layout:
    dims = range(x.rank) if dim is None else [dim] if isinstance(dim, int) else dim
    axes = {each % (x.rank or 1) for each in dims}
    return _keeping(x, [i for i in range(x.rank) if i not in axes or x.shape[i] != 1])


@size_rule("unsqueeze")
def _unsqueeze(x: Form, dim: int) -> Layout:
    axis = dim % (x.rank + 1)
    stride = x.shape[axis] * x.strides[axis] if axis < x.rank else 1
    shape, strides = x.shape, x.strides
    return Layout(
        (*shape[:axis], 1, *shape[axis:]), (*strides[:axis], stride, *strides[axis:]), x.start
    )


@size_rule("expand")
def _expand(x: Form, size: Sequence[int], *, implicit: bool = False) -> Layout:
    shape, strides = list(size), [0] * len(size)
    for axis in range(-x.rank, 0):
        old = x.shape[axis]
        if current(shape[axis]) == -1:
            same_size(shape[axis], -1)
            shape[axis], strides[axis] = old, x.strides[axis]
        elif shape[axis] is old or (not is_one(old) and current(old) == current(shape[axis])):
            shape[axis], strides[axis] = same_size(old, shape[axis]), x.strides[axis]
        else:
            same_size(old, 1)
    return Layout(tuple(shape), tuple(strides), x.start)


def _part(x: Form, dim: int, first: int, length: int, step: int = 1) -> Layout:
    stride = x.strides[dim]
    strides = replaced(x.strides, dim, stride * step)
    return Layout(replaced(x.shape, dim, length), strides, x.start + first * stride)


@size_rule("select")
def _select(x: Form, dim: int, index: int) -> Layout:
    size = x.shape[dim]
    position = index + size if index < 0 else index
    if not 0 <= position < size:
        raise IndexError("the index is out of range")
    start = x.start + position * x.strides[dim]
    return Layout(replaced(x.shape, dim), replaced(x.strides, dim), start)


@size_rule("slice")
def _slice(
    x: Form, dim: int = 0, start: int | None = None, end: int | None = None, step: int = 1
) -> Layout:
    size = x.shape[dim]

    def clamp(position: int, least: int) -> int:
        if current(position) >= _FAR:
            return size
        if position < 0:
            position = position + size if current(position) > -_FAR else 0
        return least if position < least else size if position > size else position

    first = 0 if start is None else clamp(start, 0)
    last = size if end is None else clamp(end, first)
    return _part(x, dim, first, (last - first + step - 1) // step, step)


@size_rule("split_with_sizes", "unsafe_split_with_sizes")
def _split_with_sizes(x: Form, split_sizes: Sequence[int], dim: int = 0) -> list[Layout]:
    parts, first = [], 0
    for length in split_sizes:
        parts.append(_part(x, dim, first, length))
        first = first + length
    same_size(first, x.shape[dim])
    return parts


@size_rule("split", "unsafe_split")
def _split(x: Form, split_size: int, dim: int = 0) -> Any:
    size = x.shape[dim]
    whole = max(current(size) - 1, 0) // (current(split_size) or 1)
    rest = size - whole * split_size
    if rest > split_size:
        raise ValueError("the last part is too long")
    return _split_with_sizes(x, [*[split_size] * whole, rest], dim)


@size_rule("unbind")
def _unbind(x: Form, dim: int = 0) -> list[Layout]:
    return [_select(x, dim, index) for index in range(x.shape[dim])]


@size_rule("unfold")
def _unfold(x: Form, dimension: int, size: int, step: int) -> Layout:
    if x.rank == 0:
        return Layout((size,), (1,), x.start)
    windows = _part(x, dimension, 0, (x.shape[dimension] - size) // step + 1, step)
    return Layout((*windows.shape, size), (*windows.strides, x.strides[dimension]), x.start)


@size_rule("diagonal")
def _diagonal(x: Form, offset: int = 0, dim1: int = 0, dim2: int = 1) -> Layout:
    rows, columns = (dim1 % x.rank, dim2 % x.rank)[:: 1 if offset >= 0 else -1]
    length = max(min(x.shape[rows], x.shape[columns] - abs(offset)), 0)
    rest = _keeping(x, [axis for axis in range(x.rank) if axis not in (rows, columns)])
    strides = (*rest.strides, x.strides[rows] + x.strides[columns])
    skip = abs(offset) * x.strides[columns] if length else 0
    return Layout((*rest.shape, length), strides, x.start + skip)


@size_rule("view_as_complex")
def _view_as_complex(x: Form) -> Layout:
    same_size(x.shape[-1], 2)
    return Layout(x.shape[:-1], tuple(stride // 2 for stride in x.strides[:-1]), x.start // 2)


@size_rule("view_as_real")
def _view_as_real(x: Form) -> Layout:
    return Layout((*x.shape, 2), (*(stride * 2 for stride in x.strides), 1), x.start * 2)


@size_rule("as_strided", "_reshape_alias")
def _as_strided(
    x: Form, size: Sequence[int], stride: Sequence[int], storage_offset: int | None = None
) -> Layout:
    return Layout(tuple(size), tuple(stride), x.start if storage_offset is None else storage_offset)


@size_rule("view.default", "_unsafe_view", "reshape")
def _view(x: Form, size: Sequence[int]) -> Layout | None:
    """None if it needs a copy."""
    shape = _completed(size, x.count)
    if current(x.count) == 0:
        return Layout(shape, dense_strides(shape, range(len(shape))), x.start)
    strides = _regroup(x.shape, x.strides, shape, agree)
    if strides is not None:
        return Layout(shape, strides, x.start)
    # Axes at either end that stay as they are make no difference, so they need no guards.
    lead = _common_prefix(x.shape, shape)
    trail = _common_prefix(x.shape[lead:][::-1], shape[lead:][::-1])
    old, new = slice(lead, x.rank - trail), slice(lead, len(shape) - trail)
    strides = _regroup(x.shape[old], x.strides[old], shape[new], operator.eq)
    if strides is None:
        return None
    return Layout(shape, (*x.strides[:lead], *strides, *x.strides[old.stop :]), x.start)


def _completed(size: Sequence[int], count: int) -> Shape:
    shape = tuple(size)
    for axis, each in enumerate(size):
        if each < 0:
            same_size(each, -1)
            shape = replaced(shape, axis, count // math.prod(replaced(shape, axis)))
    same_size(math.prod(shape), count)
    return shape


def _common_prefix(a: Shape, b: Shape) -> int:
    pairs = list(zip(a, b, strict=False))
    return next((i for i, pair in enumerate(pairs) if not agree(*pair)), len(pairs))


def _regroup(
    shape: Shape, strides: Shape, target: Shape, equal: Callable[[int, int], bool]
) -> Shape | None:
    runs: list[list[int]] = []  # The size and stride of each stretch of evenly spaced axes.
    for size, stride in zip(reversed(shape), reversed(strides), strict=True):
        if is_one(size):
            continue
        if runs and equal(stride, runs[-1][0] * runs[-1][1]):
            runs[-1][0] *= size
        elif not equal(size, 1):
            runs.append([size, stride])
    runs = runs[::-1] or [[1, 1]]
    result, covered = [], 1
    for size in reversed(target):
        if len(runs) > 1 and not is_one(size) and equal(covered, runs[-1][0]):
            runs.pop()
            covered = 1
        result.append(runs[-1][1] * covered)
        covered = covered * size
    return tuple(reversed(result)) if len(runs) == 1 else None
