"""Convolutions, pools and their gradients."""

import functools
import math
import operator
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch

from sirocco.aten.call import Call, NoRule
from sirocco.aten.table import RULES, Rule, rule
from sirocco.forms import per_axis
from sirocco.graph import CPU, Size, Spec, Value, compute_dtype

type Sizes = Sequence[Size]


def _convolve(
    op: str, a: Value, b: Value, result: Spec, steps: Sequence[Sizes], groups: Size, **more: Any
) -> Value:
    """`steps` are the stride, padding and dilation."""
    stride, padding, dilation = (per_axis(each, a.rank - 2) for each in steps)
    a.graph.has_convolutions = True
    return a.graph(
        op,
        a,
        b,
        stride=stride,
        padding=padding,
        dilation=dilation,
        groups=groups,
        size=result.shape[2:],
        tf32=a.device != CPU and a.dtype == torch.float32 and _allows_tf32(),
        result_strides=result.strides,
        **more,
    )


def _allows_tf32() -> bool:
    settings: Any = torch.backends.cudnn
    return bool(settings.conv.fp32_precision == "tf32")


@rule("convolution.default", "_convolution.default")
def _convolution(
    call: Call,
    x: Value,
    weight: Value,
    bias: Value | None,
    stride: Sizes,
    padding: Sizes,
    dilation: Sizes,
    transposed: bool,
    output_padding: Sizes,
    groups: Size,
    *library_settings: bool,
) -> Value:
    if bias is not None and bias.dtype != x.dtype:
        raise NoRule("its bias has another dtype than its input")
    op = "transposed_convolution" if transposed else "convolution"
    return _convolve(op, x, weight, call.result, (stride, padding, dilation), groups, bias=bias)


@rule("convolution_backward.default")
def _convolution_backward(
    call: Call,
    gradient: Value,
    x: Value,
    weight: Value,
    bias_sizes: Sizes | None,
    stride: Sizes,
    padding: Sizes,
    dilation: Sizes,
    transposed: bool,
    output_padding: Sizes,
    groups: Size,
    output_mask: Sequence[bool],
) -> list[Value | None]:
    steps = stride, padding, dilation
    made: list[Value | None] = [None] * 3
    if 0 in call.results:
        op = "convolution" if transposed else "transposed_convolution"
        made[0] = _convolve(op, gradient, weight, call.results[0], steps, groups)
    if 1 in call.results:
        image, response = (gradient, x) if transposed else (x, gradient)
        op = "convolution_weight_gradient"
        made[1] = _convolve(op, image, response, call.results[1], steps, groups)
    if 2 in call.results:
        wide = gradient.cast(compute_dtype(gradient.dtype))
        made[2] = call.graph("sum", wide, [0, *range(2, x.rank)])
    return made


class _Windows(NamedTuple):
    """As the pool ops take them. Adaptive ones leave all of this empty."""

    window: Sizes = ()
    stride: Sizes = ()
    padding: Sizes = ()
    dilation: Sizes = ()


def _windows(rank: int, window: Sizes, stride: Sizes, padding: Sizes, dilation: Sizes) -> _Windows:
    if isinstance(stride, Sequence) and not stride:
        stride = window
    return _Windows(*(per_axis(each, rank) for each in (window, stride, padding, dilation)))


def _pool(call: Call, op: str, rank: int, x: Value, windows: _Windows, *more: Value) -> list[Value]:
    result = call.result
    size = result.shape[-rank:]
    return call.graph.call(op, x, *windows, size, *more, result_strides=result.strides)


def _floats(x: Value) -> Value:
    if not x.dtype.is_floating_point:
        raise NoRule("it averages integers")
    return x.cast(compute_dtype(x.dtype))


def _max_pool(
    rank: int,
    call: Call,
    x: Value,
    kernel_size: Sizes,
    stride: Sizes = (),
    padding: Sizes = (0,),
    dilation: Sizes = (1,),
    ceil_mode: bool = False,
) -> list[Value]:
    return _pool(call, "max_pool", rank, x, _windows(rank, kernel_size, stride, padding, dilation))


def _max_pool_backward(
    rank: int,
    call: Call,
    gradient: Value,
    x: Value,
    kernel_size: Sizes,
    stride: Sizes,
    padding: Sizes,
    dilation: Sizes,
    ceil_mode: bool,
    indices: Value,
) -> list[Value]:
    windows = _windows(rank, kernel_size, stride, padding, dilation)
    return _pool(call, "unpool", rank, gradient, windows, indices)


def _adaptive_max_pool(rank: int, call: Call, x: Value, output_size: Sizes) -> list[Value]:
    if not x.dtype.is_floating_point:
        raise NoRule("eager has it for floats only")
    return _pool(call, "max_pool", rank, x, _Windows())


def _adaptive_max_pool_backward(
    rank: int, call: Call, gradient: Value, x: Value, indices: Value
) -> list[Value]:
    return _pool(call, "unpool", rank, gradient, _Windows(), indices)


def _divide(x: Value, lengths: Sequence[Value | Size]) -> Value:
    """By the product of the windows' lengths along each axis."""
    tensors = [each for each in lengths if isinstance(each, Value)]
    number: Any = math.prod(each for each in lengths if not isinstance(each, Value))
    if tensors:
        number = (functools.reduce(operator.mul, tensors) * number).cast(x.dtype)
    return x.graph("div", x, number)


def _numbers(x: Value, axis: int) -> Value:
    """Of the windows along one axis of the pooled `x`, counted from the back."""
    return x.graph.positions(x.shape[axis], 0, -axis, x.device)


def _average(
    sums: Value,
    image: Sizes,
    windows: _Windows,
    ceil_mode: bool,
    count_include_pad: bool,
    divisor: Size | None,
) -> Value:
    if divisor is not None:
        return sums / divisor
    graph = sums.graph
    lengths: list[Value | Size] = []
    for axis in range(-len(windows.window), 0):
        taps, stride, padding, _ = (each[axis] for each in windows)
        if not ceil_mode and (count_include_pad or padding == 0):
            lengths.append(taps)
            continue
        counted = padding if count_include_pad else 0
        start = _numbers(sums, axis) * stride - padding
        end = graph("min", start + taps, image[axis] + counted)
        lengths.append(end - graph("max", start, 0 - counted))
    return _divide(sums, lengths)


def _avg_pool(
    rank: int,
    call: Call,
    x: Value,
    kernel_size: Sizes,
    stride: Sizes = (),
    padding: Sizes = (0,),
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: Size | None = None,
) -> Value:
    windows = _windows(rank, kernel_size, stride, padding, (1,))
    (sums,) = _pool(call, "sum_pool", rank, _floats(x), windows)
    return _average(sums, x.shape, windows, ceil_mode, count_include_pad, divisor_override)


def _avg_pool_backward(
    rank: int,
    call: Call,
    gradient: Value,
    x: Value,
    kernel_size: Sizes,
    stride: Sizes,
    padding: Sizes,
    ceil_mode: bool,
    count_include_pad: bool,
    divisor_override: Size | None,
) -> list[Value]:
    windows = _windows(rank, kernel_size, stride, padding, (1,))
    settings = ceil_mode, count_include_pad, divisor_override
    shares = _average(_floats(gradient), x.shape, windows, *settings)
    return _pool(call, "unpool", rank, shares, windows)


def _adaptive_average(rank: int, sums: Value, image: Sizes) -> Value:
    graph = sums.graph
    lengths: list[Value | Size] = []
    for axis in range(-rank, 0):
        size, count = image[axis], sums.shape[axis]
        each = graph.builder.floor_div(size, count)
        if each * count == size:
            lengths.append(each)
            continue
        start = _numbers(sums, axis) * size
        end = graph("floor_div", start + (size + count - 1), count)
        lengths.append(end - graph("floor_div", start, count))
    return _divide(sums, lengths)


def _adaptive_avg_pool(rank: int, call: Call, x: Value, output_size: Sizes) -> Value:
    (sums,) = _pool(call, "sum_pool", rank, _floats(x), _Windows())
    return _adaptive_average(rank, sums, x.shape)


def _adaptive_avg_pool_backward(rank: int, call: Call, gradient: Value, x: Value) -> list[Value]:
    shares = _adaptive_average(rank, _floats(gradient), x.shape)
    if x.device == CPU and call.result.strides[-1] == 1:
        # Widening the few rows first leaves whole vectors to spread.
        (shares,) = call.graph.call("unpool", shares, *_Windows(), x.shape[-1:])
    return _pool(call, "unpool", rank, shares, _Windows())


_POOLS: dict[str, Rule] = {
    "max_pool{}d_with_indices": _max_pool,
    "max_pool{}d_with_indices_backward": _max_pool_backward,
    "adaptive_max_pool{}d": _adaptive_max_pool,
    "adaptive_max_pool{}d_backward": _adaptive_max_pool_backward,
    "avg_pool{}d": _avg_pool,
    "avg_pool{}d_backward": _avg_pool_backward,
    "_adaptive_avg_pool{}d": _adaptive_avg_pool,
    "_adaptive_avg_pool{}d_backward": _adaptive_avg_pool_backward,
}
RULES.update(
    (f"{name.format(rank)}.default", functools.partial(function, rank))
    for name, function in _POOLS.items()
    for rank in (2, 3)
)
