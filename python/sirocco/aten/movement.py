"""Ops that make, copy, join and overwrite tensors."""

from collections.abc import Sequence
from typing import Any

import torch

from sirocco.aten.call import Call, NoRule, Operand, axis_of, fits
from sirocco.aten.table import RULES, Rule, rule
from sirocco.forms import replaced
from sirocco.graph import CPU, HALF_DTYPES, Number, Shape, Size, Spec, Value, compute_dtype
from sirocco.sizes import Real

# Making tensors. The result's example says all about the shape and the options.


def _refuse_pinned(options: dict[str, Any]) -> None:
    if options.get("pin_memory"):
        raise NoRule("its result is in pinned memory")


def _filled(call: Call, value: Operand, options: dict[str, Any]) -> Value:
    _refuse_pinned(options)
    if isinstance(value, Value | Real):
        return call.tensor(value)
    dtype, device, shape, strides = call.result
    return call.graph("full", shape, value, dtype, device, result_strides=strides)


def _constant(value: Number) -> Rule:
    return lambda call, *args, **options: _filled(call, value, options)


_ZEROS = "empty empty_like empty_permuted empty_strided new_empty new_empty_strided"
_ZEROS += " new_zeros zero zeros zeros_like"
RULES.update(dict.fromkeys(_ZEROS.split(), _constant(0)))
RULES.update(dict.fromkeys(("new_ones", "ones", "ones_like"), _constant(1)))


@rule("fill", "full", "full_like", "new_full")
def _full(call: Call, *args: Any, **options: Any) -> Value:
    return _filled(call, args[-1], options)


@rule("scalar_tensor")
def _scalar_tensor(call: Call, number: Operand, **options: Any) -> Value:
    """A float overflows here, as in `where(mask, half, -1e9)`."""
    if not (call.result.dtype in HALF_DTYPES or fits(number, call.result.dtype)):
        raise NoRule("its value may not fit in its dtype")
    return _filled(call, number, options)


@rule("arange")
def _arange(call: Call, *bounds: Any, **options: Any) -> Value:
    _refuse_pinned(options)
    start = bounds[0] if len(bounds) > 1 else 0
    return _sequence(call, start, bounds[2] if len(bounds) > 2 else 1)


@rule("prims.iota")
def _iota(call: Call, length: Size, *, start: Size, step: Size, **options: Any) -> Value:
    return _sequence(call, start, step)


def _sequence(call: Call, start: Number, step: Number) -> Value:
    dtype, device, (length,), _ = call.result
    numbers = call.graph("iota", length, device)
    if isinstance(start, float) or isinstance(step, float):
        if not dtype.is_floating_point:
            raise NoRule("it counts in floats and gives integers")
        numbers = numbers.cast(torch.float64 if device == CPU else compute_dtype(dtype))
    if step != 1:
        return numbers * step + start  # Even a start of 0 counts: it turns -0.0 into 0.0.
    return numbers if start == 0 else numbers + start


@rule("eye")
def _eye(call: Call, *sizes: Size, **options: Any) -> Value:
    _refuse_pinned(options)
    _, device, shape, _ = call.result
    return call.graph("eq", *(call.graph.positions(shape[i], i, 2, device) for i in range(2)))


def _evenly_spaced(call: Call, start: Operand, end: Operand, steps: Size) -> Value:
    """In f64. Each half counts from its own end, so that both ends are exact."""
    graph, wide = call.graph, torch.float64
    first, last = call.tensor(start, wide), call.tensor(end, wide)
    step = (last - first) / graph.builder.max(steps - 1, 1)
    counts = graph("iota", steps, call.result.device)
    is_early = graph("lt", counts, graph.builder.max(graph.builder.floor_div(steps, 2), 1))
    distance = graph("where", is_early, counts, counts - (steps - 1)).cast(wide)
    return graph("fma", distance, step, graph("where", is_early, first, last))


@rule("linspace")
def _linspace(call: Call, start: Operand, end: Operand, steps: Size, **options: Any) -> Value:
    _refuse_pinned(options)
    if call.result.dtype == torch.bool:
        raise NoRule("eager refuses its dtype")
    if not call.result.dtype.is_floating_point:
        start, end = call.tensor(start), call.tensor(end)
    return _evenly_spaced(call, start, end, steps)


@rule("logspace")
def _logspace(
    call: Call, start: Operand, end: Operand, steps: Size, base: float = 10.0, **options: Any
) -> Value:
    _refuse_pinned(options)
    if not call.result.dtype.is_floating_point:
        raise NoRule("its powers are cut to integers")
    return call.graph("pow", float(base), _evenly_spaced(call, start, end, steps))


# Copies.


@rule("_to_copy", "clone", "lift_fresh_copy", "prims.convert_element_type")
def _to_copy(call: Call, x: Value, *args: Any, **options: Any) -> Value:
    _refuse_pinned(options)
    return x


@rule("view_copy.default")
def _view_copy(call: Call, x: Value, size: Shape) -> Value:
    return x.reshape(call.result.shape)


@rule("copy")
def _copy(call: Call, x: Value, src: Value, non_blocking: bool = False) -> Value:
    return src.with_rank(x.rank)


@rule("_foreach_copy")
def _copy_each(
    call: Call, xs: list[Value], sources: list[Value], non_blocking: bool = False
) -> Any:
    return sources


@rule("copy_")
def _copy_in_place(call: Call, x: Value, src: Value, non_blocking: bool = False) -> Value:
    call.graph.call("copy_", x, src.cast(x.dtype).to(x.device))
    return x


# Joining.


def _concat(call: Call, tensors: Sequence[Value], axis: int) -> Value:
    if any(each.device != call.result.device for each in tensors):
        raise NoRule("its operands are on several devices")
    pieces = [each.cast(call.result.dtype) for each in tensors]
    return call.graph("concat", pieces, axis, result_strides=call.result.strides)


@rule("cat")
def _cat(call: Call, tensors: Sequence[Value], dim: int = 0) -> Value:
    # An empty vector joins a tensor of any rank.
    pieces = [each for each in tensors if each.shape != (0,)]
    return _concat(call, pieces, dim) if pieces else call.tensor(0)


@rule("stack")
def _stack(call: Call, tensors: Sequence[Value], dim: int = 0) -> Value:
    axis = dim % len(call.result.shape)
    return _concat(call, [each.unsqueeze(axis) for each in tensors], axis)


@rule("repeat")
def _repeat(call: Call, x: Value, repeats: Sequence[Size]) -> Value:
    x = x.with_rank(len(repeats))
    shape: list[Size] = []
    strides: list[Size] = []
    for count, size, stride in zip(repeats, x.shape, x.strides, strict=True):
        shape += [size] if count == 1 else [count, size]
        strides += [stride] if count == 1 else [0, stride]
    return x.restride(shape, strides).reshape(call.result.shape)


def narrowed(x: Value, axis: int, start: Size, length: Size) -> Value:
    return x.restride(replaced(x.shape, axis, length), x.strides, start * x.strides[axis])


def strides_like(x: Value, shape: Shape | None = None) -> Shape:
    """Dense, for its own shape or another, with the axes in the order that they have in `x`."""
    return x.graph.dense_like(Spec(x.dtype, x.device, shape or x.shape, x.strides)).strides


def join_like(x: Value, pieces: Sequence[Value], axis: int) -> Value:
    shape = replaced(x.shape, axis, sum(piece.shape[axis] for piece in pieces))
    return x.graph("concat", pieces, axis, result_strides=strides_like(x, shape))


def pad_with_constant(x: Value, pad: Sequence[Size], value: Number) -> Value:
    """`pad` has the amounts before and after each axis, from the last one on."""
    graph = x.graph
    for pair in range(len(pad) // 2):
        axis = x.rank - 1 - pair
        amounts = pad[2 * pair : 2 * pair + 2]
        # A negative amount crops, and nothing guards the sign of one that varies.
        before, after = (graph.builder.min(each, 0) for each in amounts)
        shape = replaced(x.shape, axis, x.shape[axis] + before + after)
        pieces = [narrowed(x, axis, 0 - before, shape[axis])]
        for place, amount in zip((0, 2), amounts, strict=True):
            if (width := graph.builder.max(amount, 0)) != 0:
                border = graph("full", replaced(shape, axis, width), value, x.dtype, x.device)
                pieces.insert(place, border)
        x = join_like(x, pieces, axis) if len(pieces) > 1 else pieces[0]
    return x


@rule("constant_pad_nd")
def _pad(call: Call, x: Value, pad: Sequence[Size], value: Number = 0) -> Value:
    x = pad_with_constant(x, pad, value)
    return x if x.shape == call.result.shape else x.restride(call.result.shape, x.strides)


def _triangle(keep: str) -> Rule:
    def apply(call: Call, x: Value, diagonal: Size = 0) -> Value:
        graph = call.graph
        rows, columns = (graph.positions(x.shape[i - 2], i, 2, x.device) for i in range(2))
        return graph("where", graph(keep, columns - rows, diagonal), x, call.tensor(0))

    return apply


RULES.update({"tril": _triangle("le"), "triu": _triangle("ge")})


# What is left of a write through a view, once mutation is removed.


def _from_front(call: Call, index: Size, size: Size) -> Size:
    """Nothing guards the sign of an index that varies."""
    builder = call.graph.builder
    is_negative = builder.min(builder.max(0 - index, 0), 1)
    return builder.max(index + is_negative * size, 0)


@rule("slice_scatter")
def _slice_scatter(
    call: Call,
    x: Value,
    src: Value,
    dim: int = 0,
    start: Size | None = None,
    end: Size | None = None,
    step: Size = 1,
) -> Value:
    if 0 in src.shape:
        return x
    axis = axis_of(x, dim)
    result = call.copy(x)
    stride = result.strides[axis]
    skip = _from_front(call, start or 0, x.shape[axis]) * stride
    window = result.restride(src.shape, replaced(result.strides, axis, stride * step), skip)
    call.graph.call("copy_", window, call.tensor(src))
    return result


@rule("select_scatter")
def _select_scatter(call: Call, x: Value, src: Value, dim: int, index: Size) -> Value:
    axis = axis_of(x, dim)
    result = call.copy(x)
    window = call.graph("select", result, axis, _from_front(call, index, x.shape[axis]))
    call.graph.call("copy_", window, call.tensor(src))
    return result


@rule("select_backward")
def _select_backward(call: Call, gradient: Value, sizes: Shape, dim: int, index: Size) -> Value:
    """A choice, so that the gradients of a tensor's slices add up in one kernel."""
    graph, shape = call.graph, call.result.shape
    axis = dim % len(shape)
    positions = graph.positions(shape[axis], axis, len(shape), gradient.device)
    is_chosen = graph("eq", positions, _from_front(call, index, shape[axis]))
    return graph("where", is_chosen, gradient.unsqueeze(axis), call.tensor(0))


@rule("diagonal_scatter")
def _diagonal_scatter(
    call: Call, x: Value, src: Value, offset: int = 0, dim1: int = 0, dim2: int = 1
) -> Value:
    if 0 in src.shape:
        return x
    result = call.copy(x)
    rows, columns = axis_of(x, dim1), axis_of(x, dim2)
    strides = [each for axis, each in enumerate(result.strides) if axis not in (rows, columns)]
    strides.append(result.strides[rows] + result.strides[columns])
    skip = result.strides[columns if offset > 0 else rows] * abs(offset)
    call.graph.call("copy_", result.restride(src.shape, strides, skip), call.tensor(src))
    return result


@rule("as_strided", "prims.as_strided")
def _as_strided(
    call: Call, x: Value, size: Shape, stride: Shape, storage_offset: Size | None = None
) -> None:
    call.layouts.check_window(x, size, stride, storage_offset)


@rule("as_strided_scatter")
def _as_strided_scatter(
    call: Call, x: Value, src: Value, size: Shape, stride: Shape, storage_offset: Size | None = None
) -> Value:
    if call.layouts.is_view(x):
        raise NoRule("its operand is a view")
    call.layouts.check_window(x, size, stride, storage_offset)
    result = call.copy(x)
    call.graph.call("copy_", result.restride(size, stride, storage_offset or 0), call.tensor(src))
    return result
