"""The size rules of ops on batches of signals or images."""

import functools
import math
from collections.abc import Sequence
from typing import Any

import torch

from sirocco.aten.table import SIZE_RULES, size_rule
from sirocco.forms import Form, Shape, per_axis, same_size


def _window_counts(
    image: Shape, window: Any, stride: Any, padding: Any, dilation: Any, ceil_mode: bool = False
) -> Shape:
    steps = (per_axis(each, len(image)) for each in (window, stride, padding, dilation))
    counts = []
    for size, taps, step, border, gap in zip(image, *steps, strict=True):
        room = size + 2 * border - gap * (taps - 1) - 1
        count = room // step + 1
        if ceil_mode:
            # The last window must start before the padding on the right.
            count = torch.sym_min((room + step - 1) // step, (size + border - 1) // step) + 1
        counts.append(count)
    return tuple(counts)


@size_rule("convolution", "_convolution")
def _convolution(
    x: Form,
    weight: Form,
    bias: Form | None,
    stride: Sequence[int],
    padding: Sequence[int],
    dilation: Sequence[int],
    transposed: bool,
    output_padding: Sequence[int],
    groups: int,
    *library_settings: bool,
) -> Shape:
    outer, inner, *window = weight.shape
    same_size(x.shape[1], outer if transposed else inner * groups)
    channels = inner * groups if transposed else outer
    if bias is not None:
        same_size(bias.shape[0], channels)
    if not transposed:
        return x.shape[0], channels, *_window_counts(x.shape[2:], window, stride, padding, dilation)
    steps = (per_axis(each, len(window)) for each in (stride, padding, dilation, output_padding))
    image = [
        (size - 1) * step - 2 * border + gap * (taps - 1) + extra + 1
        for size, taps, step, border, gap, extra in zip(x.shape[2:], window, *steps, strict=True)
    ]
    return x.shape[0], channels, *image


def _max_pool(
    rank: int,
    x: Form,
    kernel_size: Any,
    stride: Any = (),
    padding: Any = 0,
    dilation: Any = 1,
    ceil_mode: bool = False,
) -> Shape:
    steps = kernel_size, stride or kernel_size, padding, dilation
    return *x.shape[:-rank], *_window_counts(x.shape[-rank:], *steps, ceil_mode)


def _avg_pool(
    rank: int,
    x: Form,
    kernel_size: Any,
    stride: Any = (),
    padding: Any = 0,
    ceil_mode: bool = False,
    *divisors: Any,
) -> Shape:
    return _max_pool(rank, x, kernel_size, stride, padding, 1, ceil_mode)


def _resized(x: Form, output_size: Sequence[int], *args: Any) -> Shape:
    return *x.shape[: -len(output_size)], *output_size


def _padded(x: Form, pad: Sequence[int], value: Any = 0) -> Shape:
    shape = list(x.shape)
    for position, amount in enumerate(pad):
        shape[-1 - position // 2] += amount
    return tuple(shape)


def _reflected(x: Form, padding: Sequence[int]) -> Shape:
    if any(amount >= x.shape[-1 - position // 2] for position, amount in enumerate(padding)):
        raise ValueError("the padding is as wide as the image")
    return _padded(x, padding)


SIZE_RULES["constant_pad_nd"] = _padded
for _rank in (1, 2, 3):
    SIZE_RULES[f"max_pool{_rank}d_with_indices"] = functools.partial(_max_pool, _rank)
    SIZE_RULES[f"avg_pool{_rank}d"] = functools.partial(_avg_pool, _rank)
    SIZE_RULES[f"reflection_pad{_rank}d"] = _reflected
    SIZE_RULES[f"replication_pad{_rank}d"] = _padded
    for _name in [
        "_adaptive_avg_pool",
        "adaptive_max_pool",
        "upsample_nearest",
        "_upsample_nearest_exact",
    ]:
        SIZE_RULES[f"{_name}{_rank}d.default"] = _resized
for _name in ("linear1d", "bilinear2d", "trilinear3d", "bicubic2d"):
    SIZE_RULES[f"upsample_{_name}.default"] = _resized


@size_rule("pixel_shuffle")
def _pixel_shuffle(x: Form, factor: int) -> Shape:
    *batch, channels, height, width = x.shape
    same_size(channels % (factor * factor), 0)
    return *batch, channels // (factor * factor), height * factor, width * factor


@size_rule("pixel_unshuffle")
def _pixel_unshuffle(x: Form, factor: int) -> Shape:
    *batch, channels, height, width = x.shape
    same_size(height % factor + width % factor, 0)
    return *batch, channels * factor * factor, height // factor, width // factor


@size_rule("im2col")
def _im2col(x: Form, kernel_size: Any, dilation: Any, padding: Any, stride: Any) -> Shape | None:
    counts = _window_counts(x.shape[-2:], kernel_size, stride, padding, dilation)
    if not all(count > 0 for count in counts):
        return None
    return *x.shape[:-3], x.shape[-3] * math.prod(kernel_size), math.prod(counts)


@size_rule("col2im")
def _col2im(
    x: Form, output_size: Shape, kernel_size: Any, dilation: Any, padding: Any, stride: Any
) -> Shape | None:
    counts = _window_counts(output_size, kernel_size, stride, padding, dilation)
    if not all(count > 0 for count in counts):
        return None
    same_size(x.shape[-1], math.prod(counts))
    return *x.shape[:-2], int(x.shape[-2]) // math.prod(kernel_size), *output_size


def _require_channels(x: Form, parameters: Sequence[Any]) -> None:
    for each in parameters:
        if isinstance(each, Form):
            same_size(each.count, x.shape[1])


@size_rule("native_batch_norm", "cudnn_batch_norm", "_native_batch_norm_legit_no_training")
def _batch_norm(x: Form, *args: Any) -> list[Shape]:
    _require_channels(x, args)
    int(x.shape[1])  # Which fixes the other results.
    return [x.shape]


@size_rule("native_group_norm")
def _group_norm(x: Form, weight: Any, bias: Any, *sizes: Any) -> list[Shape]:
    _require_channels(x, (weight, bias))
    groups = sizes[3]
    same_size(x.shape[1] % groups, 0)
    return [x.shape, (x.shape[0], groups), (x.shape[0], groups)]
