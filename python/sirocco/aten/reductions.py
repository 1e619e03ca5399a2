"""Reductions, scans and normalisations."""

import math
from collections.abc import Sequence
from typing import Any

import torch

from sirocco.aten.call import Call, NoRule, common_dtype
from sirocco.aten.table import RULES, Rule, rule
from sirocco.graph import CPU, Size, Value, compute_dtype

type Dims = int | Sequence[int] | None


def _reduce(op: str, x: Value, dim: Dims, keepdim: bool, *extra: Any) -> Value:
    if x.rank == 0:
        x, keepdim = x.unsqueeze(0), False
    axes = [dim] if isinstance(dim, int) else list(dim or range(x.rank))
    return x.graph(op, x, sorted(axis % x.rank for axis in axes), *extra, keepdim=keepdim)


def _reduction(op: str) -> Rule:
    def apply(
        call: Call, x: Value, dim: Dims = None, keepdim: bool = False, *, dtype: object = None
    ) -> Value:
        return _reduce(op, call.tensor(x), dim, keepdim)

    return apply


RULES.update({op: _reduction(op) for op in ("sum", "prod", "mean", "amin", "amax")})
RULES.update({"min.default": RULES["amin"], "max.default": RULES["amax"]})


def _truth(op: str) -> Rule:
    def apply(call: Call, x: Value, dim: Dims = None, keepdim: bool = False) -> Value:
        x = x.cast(torch.bool)
        if dim == []:
            return x
        # The least or greatest of no elements would be an error.
        return call.tensor(op == "amin") if 0 in x.shape else _reduce(op, x, dim, keepdim)

    return apply


RULES.update({"all": _truth("amin"), "any": _truth("amax")})


def _position(op: str) -> Rule:
    def apply(call: Call, x: Value, dim: int | None = None, keepdim: bool = False) -> Value:
        if dim is None or x.rank == 0:
            sizes: Any = x.shape
            return call.graph(op, x.reshape([math.prod(sizes)]), 0)
        return call.graph(op, x, dim, keepdim)

    return apply


def _extreme(op: str) -> Rule:
    def apply(call: Call, x: Value, dim: int, keepdim: bool = False) -> list[Value]:
        return [_reduce(f"a{op}", x, dim, keepdim), RULES[f"arg{op}"](call, x, dim, keepdim)]

    return apply


RULES.update({op: _position(op) for op in ("argmin", "argmax")})
RULES.update({f"{op}.dim": _extreme(op) for op in ("min", "max")})


def _as_total(x: Value) -> Value:
    """On the CPU, eager's scans and moments keep their totals of f32 in f64."""
    return x.cast(torch.float64) if x.dtype == torch.float32 and x.device == CPU else x


def _moments(root: bool) -> Rule:
    def apply(
        call: Call,
        x: Value,
        dim: Dims = None,
        *,
        correction: Any = None,
        keepdim: bool = False,
    ) -> list[Value]:
        if not isinstance(correction, int | float | None):
            raise NoRule("its correction depends on sizes")
        x = call.wide(x)
        spread = _reduce(
            "variance", x, dim, keepdim, 1.0 if correction is None else float(correction)
        )
        results = [call.graph("sqrt", spread) if root else spread]
        if 1 in call.results:
            # Batch and group norms divide this mean's error by the deviation.
            results.append(_reduce("mean", _as_total(x), dim, keepdim))
        return results

    return apply


RULES.update(dict.fromkeys(("var.correction", "var_mean.correction"), _moments(root=False)))
RULES.update(dict.fromkeys(("std.correction", "std_mean.correction"), _moments(root=True)))


def _scan(op: str) -> Rule:
    def apply(call: Call, x: Value, dim: int, *, dtype: object = None) -> Value:
        x = _as_total(call.tensor(x))
        return call.graph(op, x, dim) if x.rank else x

    return apply


RULES.update({op: _scan(op) for op in ("cumsum", "cumprod")})


@rule("isin.Tensor_Tensor")
def _isin(
    call: Call, x: Value, tests: Value, *, assume_unique: bool = False, invert: bool = False
) -> Value:
    few = 64  # Past this, eager's sort beats comparing every pair.
    if tests.rank > 1 or not all(0 < call.graph.hint(size) <= few for size in tests.shape):
        raise NoRule("it tests against many elements, or none")
    dtype = common_dtype(x, tests)
    pairs = x.cast(dtype).unsqueeze(x.rank), tests.cast(dtype)
    found = _reduce("amax", call.graph("eq", *pairs), -1, keepdim=False)
    return call.graph("not", found) if invert else found


# Normalisations.


@rule("_softmax")
def _softmax(call: Call, x: Value, dim: int, half_to_float: bool) -> Value:
    return call.graph("softmax", call.tensor(x).with_rank(x.rank or 1), dim).with_rank(x.rank)


@rule("_safe_softmax")
def _safe_softmax(call: Call, x: Value, dim: int, dtype: object = None) -> Value:
    return call.graph("softmax", call.tensor(x), dim, safe=True)


@rule("_log_softmax")
def _log_softmax(call: Call, x: Value, dim: int, half_to_float: bool) -> Value:
    return call.graph("log_softmax", call.tensor(x), dim)


def _last_axes(x: Value, shape: Sequence[Size], *parameters: Value | None) -> list[int]:
    dtypes = {each.dtype for each in parameters if each is not None}
    mixed = x.device == CPU and dtypes == {compute_dtype(x.dtype)}
    if not (mixed or dtypes <= {x.dtype}):
        raise NoRule("its weight or bias has another dtype than its input")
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
    return call.graph.call("layer_norm", x, axes, float(eps), weight, bias)


@rule("_fused_rms_norm")
def _rms_norm(
    call: Call, x: Value, normalized_shape: Sequence[Size], weight: Value | None, eps: float | None
) -> list[Value]:
    eps = torch.finfo(compute_dtype(x.dtype)).eps if eps is None else float(eps)
    return call.graph.call("rms_norm", x, _last_axes(x, normalized_shape, weight), eps, weight)
