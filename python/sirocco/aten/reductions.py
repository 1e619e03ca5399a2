"""Reductions and scans."""

import math
from collections.abc import Sequence
from typing import Any

import torch

from sirocco.aten.call import Call, NoRule, common_dtype
from sirocco.aten.table import RULES, Rule, rule
from sirocco.graph import CPU, HALF_DTYPES, Value, compute_dtype

type Dims = int | Sequence[int] | None


def _axes(x: Value, dim: Dims) -> list[int]:
    axes = [dim] if isinstance(dim, int) else dim or range(x.rank)
    return sorted(axis % x.rank for axis in axes)


def _reduce(op: str, x: Value, dim: Dims, keepdim: bool, *extra: Any) -> Value:
    if x.rank == 0:
        x, keepdim = x.unsqueeze(0), False
    return x.graph(op, x, _axes(x, dim), *extra, keepdim=keepdim)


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


@rule("aminmax")
def _aminmax(call: Call, x: Value, *, dim: int | None = None, keepdim: bool = False) -> list[Value]:
    return [_reduce(op, x, dim, keepdim) for op in ("amin", "amax")]


@rule("count_nonzero")
def _count_nonzero(call: Call, x: Value, dim: Dims = None) -> Value:
    return _reduce("sum", x.cast(torch.bool).cast(torch.int64), dim, keepdim=False)


@rule("nansum")
def _nansum(
    call: Call, x: Value, dim: Dims = None, keepdim: bool = False, *, dtype: object = None
) -> Value:
    if x.dtype.is_floating_point:
        x = call.graph("where", call.graph("isnan", x), 0, x)
    return _reduce("sum", call.tensor(x), dim, keepdim)


@rule("logsumexp")
def _logsumexp(call: Call, x: Value, dim: Dims, keepdim: bool = False) -> Value:
    graph, x = call.graph, call.wide(x)
    if 0 in x.shape:
        return call.tensor(-math.inf)
    peak = _reduce("amax", x, dim, keepdim=True)
    peak = graph("where", graph("isinf", peak), 0, peak)
    total = _reduce("sum", graph("exp", x - peak), dim, keepdim=True)
    return (graph("log", total) + peak).reshape(call.result.shape)


def _vector_norm(x: Value, order: Any, dim: Dims, keepdim: bool) -> Value:
    graph = x.graph
    if not isinstance(order, int | float):
        raise NoRule("its order depends on sizes")
    if order == 0:
        return _reduce("sum", graph("ne", x, 0).cast(x.dtype), dim, keepdim)
    # One element is its own norm, even where its power overflows.
    is_single = x.rank == 0 or all(x.shape[axis] == 1 for axis in _axes(x, dim))
    if order == 1 or is_single:
        return _reduce("sum", graph("abs", x), dim, keepdim)
    if math.isinf(order):
        return _reduce("amax" if order > 0 else "amin", graph("abs", x), dim, keepdim)
    if order == 2:
        return graph("sqrt", _reduce("sum", x * x, dim, keepdim))
    # The root multiplies the error of its exponent by the logarithm of the total.
    total = _reduce("sum", graph("pow", graph("abs", x), float(order)), dim, keepdim)
    return graph("pow", _as_total(total), 1 / order)


@rule("linalg_vector_norm", "norm")
def _norm(
    call: Call,
    x: Value,
    ord: Any = 2,
    dim: Dims = None,
    keepdim: bool = False,
    *,
    dtype: object = None,
) -> Value:
    return _vector_norm(call.wide(x), 2 if ord is None else ord, dim, keepdim)


@rule("_foreach_norm")
def _norms(call: Call, xs: list[Value], ord: Any = 2, dtype: object = None) -> dict[int, Value]:
    return {
        index: _vector_norm(xs[index].cast(compute_dtype(result.dtype)), ord, None, keepdim=False)
        for index, result in call.results.items()
    }


@rule("_cdist_forward")
def _distances(call: Call, a: Value, b: Value, p: float, compute_mode: int | None) -> Value:
    if a.dtype != b.dtype or a.dtype in HALF_DTYPES:
        raise NoRule("eager refuses its dtypes")
    if 0 in a.shape:
        return call.tensor(0)
    return _vector_norm(a.unsqueeze(a.rank - 1) - b.unsqueeze(b.rank - 2), p, -1, keepdim=False)
