"""Softmax, and the norms of layers, groups, batches and weights."""

import math
from collections.abc import Sequence
from typing import Any

import torch

from sirocco.aten.call import Call, NoRule
from sirocco.aten.channels import wants_channels_last
from sirocco.aten.table import rule
from sirocco.forms import replaced
from sirocco.graph import CPU, Size, Value, compute_dtype

_LONG_GROUP = 64  # Channels that fill enough vectors at each pixel.


@rule("_softmax")
def _softmax(call: Call, x: Value, dim: int, half_to_float: bool) -> Value:
    return call.graph("softmax", call.tensor(x).with_rank(x.rank or 1), dim).with_rank(x.rank)


@rule("_safe_softmax")
def _safe_softmax(call: Call, x: Value, dim: int, dtype: object = None) -> Value:
    rows = call.tensor(x).with_rank(x.rank or 1)
    return call.graph("softmax", rows, dim, safe=True).with_rank(x.rank)


@rule("_log_softmax")
def _log_softmax(call: Call, x: Value, dim: int, half_to_float: bool) -> Value:
    return call.graph("log_softmax", call.tensor(x).with_rank(x.rank or 1), dim).with_rank(x.rank)


def _check_parameters(x: Value, *parameters: Value | None, may_be_wide: bool) -> None:
    dtypes = {each.dtype for each in parameters if each is not None}
    if not (dtypes <= {x.dtype} or (may_be_wide and dtypes == {compute_dtype(x.dtype)})):
        raise NoRule("its weight or bias has another dtype than its input")


def _last_axes(x: Value, shape: Sequence[Size], *parameters: Value | None) -> list[int]:
    _check_parameters(x, *parameters, may_be_wide=x.device == CPU)
    return list(range(x.rank - len(shape), x.rank))


@rule("native_layer_norm")
def _layer_norm(
    call: Call,
    x: Value,
    normalized_shape: Sequence[Size],
    weight: Value | None,
    bias: Value | None,
    eps: float,
) -> list[Value]:
    axes = _last_axes(x, normalized_shape, weight, bias)
    if weight is not None and bias is None and x.device == CPU:
        bias = call.tensor(0, weight.dtype)  # Eager adds it, which turns -0 into 0.
    return call.graph.call("layer_norm", x, axes, float(eps), weight, bias)


@rule("_fused_rms_norm")
def _rms_norm(
    call: Call, x: Value, normalized_shape: Sequence[Size], weight: Value | None, eps: float | None
) -> list[Value]:
    eps = torch.finfo(compute_dtype(x.dtype)).eps if eps is None else float(eps)
    return call.graph.call("rms_norm", x, _last_axes(x, normalized_shape, weight), eps, weight)


def _by_channel(parameter: Value, x: Value) -> Value:
    """A vector, so that it broadcasts along axis 1 of `x`."""
    if parameter.shape != x.shape[1:2]:
        raise NoRule("a parameter is not one number for each channel")
    return parameter.reshape([*parameter.shape, *[1] * (x.rank - 2)])


def _has_short_groups(x: Value, channels: Size, area: Size) -> bool:
    """Whether an image's channels come last, in groups too short for a row of their own."""
    hint = x.graph.hint
    if x.device != CPU or not 1 < hint(channels) <= min(_LONG_GROUP, hint(area)):
        return False
    return x.strides[1] == 1 or wants_channels_last(x)


def _norm_by_channel(x: Value, eps: float, weight: Value | None, bias: Value | None) -> list[Value]:
    """As `layer_norm` from axis 2 on, but it sums each channel first."""
    graph, wide, channels = x.graph, compute_dtype(x.dtype), x.shape[2]

    def group_mean(values: Value) -> Value:
        """Each channel gets its own copy, so that no kernel has to tell the groups apart."""
        means = graph("mean", values, list(range(3, x.rank)), keepdim=True).unsqueeze(2)
        return graph("mean", graph("expand", means, replaced(means.shape, 2, channels)), [3])

    mean = group_mean(x.cast(wide))
    offsets = x.cast(wide) - mean
    inverse = graph("rsqrt", group_mean(offsets * offsets) + eps)
    result = (x.cast(wide) - mean) * inverse  # Anew, or the offsets would be stored.
    if weight is not None:
        result = result * weight.cast(wide)
    if bias is not None:
        result = result + bias.cast(wide)
    return [result.cast(x.dtype), *(graph("select", each, 2, 0) for each in (mean, inverse))]


@rule("native_group_norm")
def _group_norm(
    call: Call,
    x: Value,
    weight: Value | None,
    bias: Value | None,
    batch: Size,
    channels: Size,
    area: Size,
    groups: int,
    eps: float,
) -> list[Value]:
    _check_parameters(x, weight, bias, may_be_wide=x.device == CPU)
    split = [groups, call.graph.builder.floor_div(channels, groups)]
    grouped = x.reshape([x.shape[0], *split, *x.shape[2:]])
    parameters = [
        each and _by_channel(each, x).reshape([*split, *[1] * (x.rank - 2)])
        for each in (weight, bias)
    ]
    if _has_short_groups(x, split[1], area):
        result, *statistics = _norm_by_channel(grouped, float(eps), *parameters)
    else:
        axes = list(range(2, grouped.rank))
        result, *statistics = call.graph.call("layer_norm", grouped, axes, float(eps), *parameters)
    return [result.reshape(x.shape), *(each.reshape([x.shape[0], groups]) for each in statistics)]


class _BatchNorm:
    """Gives the result, the mean and 1 / deviation, then any new running statistics."""

    def __init__(self, call: Call, x: Value, *parameters: Value | None) -> None:
        _check_parameters(x, *parameters, may_be_wide=True)
        self._call = call
        self._x = x
        self._weight, self._bias, self._mean, self._variance = (
            each and _by_channel(each, x).cast(compute_dtype(x.dtype)) for each in parameters
        )

    def infer(self, eps: float) -> list[Value]:
        graph, x = self._call.graph, self._x
        if self._mean is None or self._variance is None:
            raise NoRule("it has no running statistics")
        inverse = graph("rsqrt", self._variance + eps)
        scale = inverse * self._weight if self._weight else inverse
        shift = graph("fma", graph("neg", self._mean), scale, self._bias or 0)
        result = graph("fma", x.cast(scale.dtype), scale, shift)
        return [result, *self._saved(self._mean, inverse)]

    def train(self, momentum: float, eps: float) -> list[Value]:
        graph, x = self._call.graph, self._x
        axes = [0, *range(2, x.rank)]
        result, mean, inverse = graph.call(
            "layer_norm", x, axes, float(eps), self._weight, self._bias
        )
        results = [result, *self._saved(mean, inverse)]
        if self._mean is None or self._variance is None:
            return results
        sizes: list[Any] = [x.shape[axis] for axis in axes]
        offsets = x.cast(mean.dtype) - mean
        variance = graph("sum", offsets * offsets, axes, keepdim=True) / (math.prod(sizes) - 1)
        return results + [
            (new * momentum + old * (1 - momentum)).reshape(x.shape[1:2])
            for old, new in ((self._mean, mean), (self._variance, variance))
        ]

    def _saved(self, *statistics: Value) -> list[Value]:
        """Inference on the CPU gives empty ones."""
        wanted = [spec for index, spec in self._call.results.items() if index in (1, 2)]
        if wanted and wanted[0].shape == (0,):
            return [self._call.tensor(0)] * 2
        return [each.reshape(self._x.shape[1:2]) for each in statistics]


@rule("_native_batch_norm_legit_functional")
def _functional_batch_norm(call: Call, x: Value, *args: Any) -> list[Value]:
    *parameters, training, momentum, eps = args
    norm = _BatchNorm(call, x, *parameters)
    return norm.train(momentum, eps) if training else [*norm.infer(eps), *parameters[2:]]


@rule("native_batch_norm", "cudnn_batch_norm")
def _batch_norm(call: Call, x: Value, *args: Any) -> list[Value]:
    """A fourth result is scratch space for the backward pass."""
    results = _functional_batch_norm(call, x, *args)
    for running, new in zip(args[2:4], results[3:], strict=False):
        if new is not running:
            call.graph.call("copy_", running, new.cast(running.dtype))
    return [*results[:3], call.tensor(0)]


@rule("_native_batch_norm_legit.no_stats")
def _batch_norm_without_statistics(
    call: Call, x: Value, weight: Value | None, bias: Value | None, *options: Any
) -> Any:
    return _batch_norm(call, x, weight, bias, None, None, *options)


@rule("_native_batch_norm_legit_no_training", "_batch_norm_no_update")
def _inference_batch_norm(call: Call, x: Value, *args: Any) -> Any:
    return _batch_norm(call, x, *args[:4], False, *args[4:])


@rule("_weight_norm_interface")
def _weight_norm(call: Call, direction: Value, length: Value, dim: int = 0) -> list[Value]:
    _check_parameters(direction, length, may_be_wide=False)
    graph, wide = call.graph, call.wide(direction, direction.dtype)
    axes = [axis for axis in range(wide.rank) if axis != dim]
    norms = graph("sqrt", graph("sum", wide * wide, axes, keepdim=True))
    scales = length.cast(wide.dtype).reshape(norms.shape) / norms
    return [wide * scales, norms.reshape(length.shape)]
