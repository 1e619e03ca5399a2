"""Pointwise ops. Each works in the compute type, so that its result is rounded once."""

import dataclasses
import math
from typing import Any

import torch

from sirocco.aten.call import Call, NoRule, Operand, axis_of, common_dtype, is_cpu_scalar
from sirocco.aten.table import RULES, Rule, rule
from sirocco.graph import CPU, Value


def _same_op(op: str) -> Rule:
    return lambda call, *operands: call.graph(op, *map(call.operand, operands))


_SAME_NAME = """
    abs acos acosh asin asinh atan atan2 atanh copysign cos cosh erf erfc exp exp2 expm1 fmod
    hypot lgamma log log10 log1p neg relu rsqrt sigmoid silu sin sinh sqrt tan tanh
"""
_RENAMED = {
    "bitwise_and": "and",
    "bitwise_or": "or",
    "bitwise_xor": "xor",
    "bitwise_not": "not",
    "bitwise_left_shift": "shift_left",
    "bitwise_right_shift": "shift_right",
    "__lshift__": "shift_left",
    "__rshift__": "shift_right",
    "clamp_max": "min",
    "clamp_min": "max",
    "maximum": "max",
    "minimum": "min",
    "prims.fma": "fma",
    "remainder": "mod",
}
RULES.update({name: _same_op(name) for name in _SAME_NAME.split()})
RULES.update({name: _same_op(op) for name, op in _RENAMED.items()})


# Arithmetic.


def _addend(call: Call, x: Operand) -> Any:
    """CUDA's kernels read a scalar in the compute type, where the CPU's round it first."""
    return call.operand(x, exact=call.result.device != CPU and is_cpu_scalar(x))


def _factor(call: Call, x: Operand) -> Any:
    """On the CPU too, a scalar that multiplies or divides is not rounded."""
    return call.operand(x, exact=is_cpu_scalar(x))


def _add_scaled(call: Call, a: Operand, b: Operand, alpha: Operand, op: str) -> Value:
    graph, dtype = call.graph, call.result.dtype
    x, y = _addend(call, a), _addend(call, b)
    if dtype == torch.bool:
        return graph("or", x, y if alpha == 1 else graph("and", y, call.tensor(alpha)))
    if alpha == 1:
        return graph(op, x, y)
    scale = _addend(call, alpha)
    if op == "sub":
        scale = graph("neg", scale) if isinstance(scale, Value) else scale * -1
    if dtype.is_floating_point:
        return graph("fma", y, scale, x)
    return graph("add", call.wide(b) * scale, x)


@rule("add")
def _add(call: Call, a: Operand, other: Operand, alpha: Operand = 1) -> Value:
    return _add_scaled(call, a, other, alpha, "add")


@rule("sub")
def _sub(call: Call, a: Operand, other: Operand, alpha: Operand = 1) -> Value:
    return _add_scaled(call, a, other, alpha, "sub")


@rule("rsub")
def _rsub(call: Call, a: Operand, other: Operand, alpha: Operand = 1) -> Value:
    return _add_scaled(call, other, a, alpha, "sub")


@rule("mul")
def _mul(call: Call, a: Operand, other: Operand) -> Value:
    op = "and" if call.result.dtype == torch.bool else "mul"
    return call.graph(op, _addend(call, a), _factor(call, other))


@rule("div", "true_divide")
def _div(call: Call, a: Operand, other: Operand, *, rounding_mode: str | None = None) -> Value:
    graph, result = call.graph, call.result
    if rounding_mode == "trunc" and result.dtype.is_floating_point:
        quotient = _div(call, a, other)
        return graph("trunc", quotient if is_cpu_scalar(other) else quotient.cast(result.dtype))
    x = _addend(call, a)
    if rounding_mode is not None:
        return graph(f"{rounding_mode}_div", x, _factor(call, other))
    if result.device == CPU or not is_cpu_scalar(other):
        return graph("div", x, _factor(call, other))
    # CUDA's kernel multiplies by the reciprocal of a scalar.
    if isinstance(other, int | float):
        return graph("mul", x, 1 / other if other else math.copysign(math.inf, other))
    inverse = graph("div", 1.0, call.tensor(other, torch.float64))
    return graph("mul", x, call.operand(inverse, exact=True))


@rule("floor_divide")
def _floor_divide(call: Call, a: Operand, other: Operand) -> Any:
    return _div(call, a, other, rounding_mode="floor")


@rule("reciprocal")
def _reciprocal(call: Call, x: Value) -> Value:
    return call.graph("div", 1.0, call.wide(x))


@rule("pow")
def _pow(call: Call, a: Operand, exponent: Operand) -> Value:
    graph = call.graph
    if isinstance(a, Value) and isinstance(exponent, int | float):
        # Eager has these cases of its own, which round at each step.
        x = call.tensor(a)
        match exponent:
            case 0:
                return call.tensor(1)
            case 1:
                return x
            case 2:
                return x * x
            case 3:
                return x * x * x
            case 0.5:
                return graph("sqrt", x)
            case -0.5:
                return graph("rsqrt", x)
            case -1 | -2:
                return graph("div", 1.0, x if exponent == -1 else x * x)
    return graph(_libm_for_a_number(call, "pow"), call.operand(a), call.operand(exponent))


@rule("log2")
def _log2(call: Call, x: Value) -> Value:
    return call.graph(_libm_for_a_number(call, "log2"), call.operand(x))


def _libm_for_a_number(call: Call, op: str) -> str:
    """Dynamo makes such tensors of Python's floats, whose functions are libm's."""
    return f"libm_{op}" if call.result.dtype == torch.float64 and not call.result.shape else op


@rule("addcmul")
def _addcmul(call: Call, x: Value, tensor1: Value, tensor2: Value, value: Operand = 1) -> Value:
    a, b, scale = call.wide(tensor1), call.wide(tensor2), call.operand(value, exact=True)
    term: Value = a * scale * b if call.result.device == CPU else a * b * scale
    return call.wide(x) + term


@rule("addcdiv")
def _addcdiv(call: Call, x: Value, tensor1: Value, tensor2: Value, value: Operand = 1) -> Value:
    a, b, scale = call.wide(tensor1), call.wide(tensor2), call.operand(value, exact=True)
    term: Value = a * scale / b if call.result.device == CPU else a / b * scale
    return call.wide(x) + term


@rule("lerp")
def _lerp(call: Call, start: Value, end: Value, weight: Operand) -> Value:
    graph = call.graph
    a, b = call.wide(start), call.wide(end)
    t = call.wide(weight, call.result.dtype if isinstance(weight, Value) else a.dtype)
    # Working from the nearer end makes both ends exact.
    near = graph("lt", graph("abs", t), 0.5)
    return graph("fma", graph("where", near, t, t - 1), b - a, graph("where", near, a, b))


def _rounding(op: str) -> Rule:
    return lambda call, x: call.graph(op, x) if x.dtype.is_floating_point else x


RULES.update({op: _rounding(op) for op in ("ceil", "floor", "trunc")})
RULES["round.default"] = _rounding("round")


@rule("round.decimals")
def _round_to_decimals(call: Call, x: Value, *, decimals: int) -> Value:
    if not x.dtype.is_floating_point:
        raise NoRule("it rounds integers")
    wide, scale = call.wide(x), 10.0 ** abs(decimals)
    if decimals < 0:
        return call.graph("round", wide / scale) * scale
    return call.graph("round", wide * scale) / scale


@rule("ldexp")
def _ldexp(call: Call, x: Value, other: Value) -> Value:
    wide = call.wide(x)
    if other.dtype.is_floating_point:
        return wide * call.graph("exp2", call.wide(other)).cast(call.result.dtype).cast(wide.dtype)
    limit = 1 << 20  # Past every exponent, and within int32.
    exponent = call.graph("max", call.graph("min", call.tensor(other, torch.int64), limit), -limit)
    return call.graph("ldexp", wide, exponent.cast(torch.int32))


@rule("frexp")
def _frexp(call: Call, x: Value) -> list[Value]:
    return call.graph.call("frexp", x)


def _extreme_of_numbers(op: str) -> Rule:
    def apply(call: Call, a: Value, other: Value) -> Value:
        graph, x, y = call.graph, call.tensor(a), call.tensor(other)
        if not x.dtype.is_floating_point:
            return graph(op, x, y)
        unless_nan = graph("where", graph("isnan", y), x, graph(op, x, y))
        return graph("where", graph("isnan", x), y, unless_nan)

    return apply


RULES.update({f"f{op}": _extreme_of_numbers(op) for op in ("min", "max")})


def _log_of_sum(power: str, scale: float) -> Rule:
    def apply(call: Call, a: Value, other: Value) -> Value:
        graph, x, y = call.graph, call.wide(a), call.wide(other)
        # Equal infinities have no difference.
        gap = graph("where", graph("eq", x, y), 0, graph("neg", graph("abs", x - y)))
        return graph("max", x, y) + graph("log1p", graph(power, gap)) * scale

    return apply


RULES["logaddexp"] = _log_of_sum("exp", 1.0)
RULES["logaddexp2"] = _log_of_sum("exp2", 1 / math.log(2))


@rule("nan_to_num")
def _nan_to_num(
    call: Call,
    x: Value,
    nan: float | None = None,
    posinf: float | None = None,
    neginf: float | None = None,
) -> Value:
    if not x.dtype.is_floating_point:
        return x
    graph, limits = call.graph, torch.finfo(x.dtype)
    result = graph("where", graph("isnan", x), 0 if nan is None else nan, x)
    result = graph("where", _isposinf(call, x), limits.max if posinf is None else posinf, result)
    return graph("where", _isneginf(call, x), limits.min if neginf is None else neginf, result)


@rule("angle")
def _angle(call: Call, x: Value) -> Value:
    graph, wide = call.graph, call.wide(x)
    return graph(
        "where", graph("isnan", wide), wide, graph("lt", wide, 0).cast(wide.dtype) * math.pi
    )


@rule("signbit")
def _signbit(call: Call, x: Value) -> Value:
    if x.dtype == torch.bool:
        return call.tensor(False)
    return call.graph("lt", call.graph("copysign", 1.0, x) if x.dtype.is_floating_point else x, 0)


@rule("sign", "sgn")
def _sign(call: Call, x: Value) -> Value:
    if x.dtype == torch.bool:
        return x
    return call.graph("gt", x, 0).cast(x.dtype) - call.graph("lt", x, 0).cast(x.dtype)


# Comparisons and logic.


def _comparison(op: str) -> Rule:
    def compare(call: Call, a: Operand, other: Operand) -> Value:
        dtype = common_dtype(a, other)
        return call.graph(op, call.operand(a, dtype), call.operand(other, dtype))

    return compare


def _logical(op: str) -> Rule:
    return lambda call, *operands: call.graph(op, *map(call.tensor, operands))


def _float_test(op: str) -> Rule:
    return lambda call, x: call.graph(op, x) if x.dtype.is_floating_point else call.tensor(False)


RULES.update({op: _comparison(op) for op in ("eq", "ne", "lt", "le", "gt", "ge")})
RULES.update({f"logical_{op}": _logical(op) for op in ("and", "or", "xor", "not")})
RULES.update({op: _float_test(op) for op in ("isnan", "isinf")})


@rule("isposinf")
def _isposinf(call: Call, x: Value) -> Value:
    return call.graph("eq", x, math.inf) if x.dtype.is_floating_point else call.tensor(False)


@rule("isneginf")
def _isneginf(call: Call, x: Value) -> Value:
    return call.graph("eq", x, -math.inf) if x.dtype.is_floating_point else call.tensor(False)


@rule("where.self")
def _where(call: Call, condition: Value, a: Value, other: Value) -> Value:
    return call.graph("where", call.tensor(condition, torch.bool), *map(call.tensor, (a, other)))


@rule("masked_fill")
def _masked_fill(call: Call, x: Value, mask: Value, value: Operand) -> Value:
    return call.graph("where", mask, call.tensor(value), x)


@rule("clamp")
def _clamp(call: Call, x: Value, min: Operand | None = None, max: Operand | None = None) -> Value:
    if call.result.dtype == torch.bool:
        raise NoRule("eager refuses its dtype")
    result = call.wide(x)
    if min is not None:
        result = call.graph("max", result, call.operand(min))
    if max is not None:
        result = call.graph("min", result, call.operand(max))
    return result


# Activations.


@rule("gelu")
def _gelu(call: Call, x: Value, *, approximate: str = "none") -> Value:
    return call.graph("gelu_tanh" if approximate == "tanh" else "gelu", x)


@rule("hardtanh")
def _hardtanh(call: Call, x: Value, min_val: Operand = -1, max_val: Operand = 1) -> Any:
    return _clamp(call, x, min_val, max_val)


def _ramp(call: Call, x: Value) -> Value:
    return call.graph("min", call.graph("max", call.wide(x) + 3, 0), 6)


@rule("hardsigmoid")
def _hardsigmoid(call: Call, x: Value) -> Value:
    return _ramp(call, x) / 6


@rule("hardswish")
def _hardswish(call: Call, x: Value) -> Value:
    return call.wide(x) * _ramp(call, x) / 6


@rule("leaky_relu")
def _leaky_relu(call: Call, x: Value, negative_slope: Operand = 0.01) -> Value:
    wide = call.wide(x)
    slope = call.operand(negative_slope, exact=True)
    return call.graph("where", call.graph("gt", wide, 0), wide, wide * slope)


@rule("_prelu_kernel")
def _prelu(call: Call, x: Value, weight: Value) -> Any:
    return _leaky_relu(call, x, weight)


@rule("elu")
def _elu(call: Call, x: Value, alpha: Any = 1, scale: Any = 1, input_scale: Any = 1) -> Value:
    graph, wide = call.graph, call.wide(x)
    alpha, scale, input_scale = (
        call.tensor(each, wide.dtype) for each in (alpha, scale, input_scale)
    )
    negative = graph("expm1", wide * input_scale) * (alpha * scale)
    return graph("where", graph("gt", wide, 0), wide * scale, negative)


@rule("celu")
def _celu(call: Call, x: Value, alpha: Any = 1.0) -> Any:
    if not (isinstance(alpha, int | float) and alpha):
        raise NoRule("its alpha is 0, or varies")
    return _elu(call, x, alpha, 1, 1 / alpha)


@rule("softplus")
def _softplus(call: Call, x: Value, beta: Operand = 1, threshold: Operand = 20) -> Value:
    graph, wide = call.graph, call.wide(x)
    scale = call.operand(beta, exact=True)
    is_linear = graph("gt", wide * scale, call.operand(threshold, exact=True))
    return graph("where", is_linear, wide, graph("log1p", graph("exp", wide * scale)) / scale)


@rule("mish")
def _mish(call: Call, x: Value) -> Value:
    graph, wide = call.graph, call.wide(x)
    return wide * graph("tanh", graph("log1p", graph("exp", wide)))


@rule("log_sigmoid_forward")
def _log_sigmoid(call: Call, x: Value) -> list[Value]:
    """The second result is for the backward op, and is empty on a GPU."""
    graph, wide = call.graph, call.wide(x)
    saved = graph("exp", graph("neg", graph("abs", wide)))
    result = graph("min", wide, 0) - graph("log1p", saved)
    return [result, saved if x.device == CPU else call.tensor(0)]


@rule("glu")
def _glu(call: Call, x: Value, dim: int = -1) -> Value:
    shape, axis = call.result.shape, axis_of(x, dim)
    values, gates = (
        x.restride(shape, x.strides, shape[axis] * x.strides[axis] * i) for i in (0, 1)
    )
    return call.wide(values) * call.graph("sigmoid", call.wide(gates))


@rule("hardshrink")
def _hardshrink(call: Call, x: Value, lambd: Operand = 0.5) -> Value:
    wide = call.wide(x)
    is_small = call.graph("le", call.graph("abs", wide), call.operand(lambd))
    return call.graph("where", is_small, 0, wide)


@rule("softshrink")
def _softshrink(call: Call, x: Value, lambd: Any = 0.5) -> Value:
    if not (isinstance(lambd, int | float) and 0 <= lambd <= torch.finfo(x.dtype).max):
        raise NoRule("its lambda is out of range, or varies")
    graph, wide, limit = call.graph, call.wide(x), call.operand(lambd)
    shrunk = wide - graph("copysign", limit, wide)
    return graph("where", graph("le", graph("abs", wide), limit), wide * 0, shrunk)


@rule("threshold")
def _threshold(call: Call, x: Value, threshold: Operand, value: Operand) -> Value:
    below = call.graph("le", call.wide(x), _factor(call, threshold))
    return call.graph("where", below, call.tensor(value), x)


# The optimizers' ops on lists of tensors.


def _for_each(single: Rule) -> Rule:
    def apply(call: Call, *args: Any, **kwargs: Any) -> dict[int, Value]:
        if any(isinstance(each, Value) and each.rank for each in args):
            raise NoRule("its scalars are in a tensor")
        return {
            index: single(
                dataclasses.replace(call, results={0: result}),
                *(each[index] if isinstance(each, list) else each for each in args),
                **kwargs,
            )
            for index, result in call.results.items()
        }

    return apply


_FOR_EACH = """
    abs acos add addcdiv addcmul asin atan ceil clamp_max clamp_min cos cosh div erf erfc exp expm1
    floor lerp log log10 log1p log2 maximum minimum mul neg pow reciprocal rsqrt sigmoid sign sin
    sinh sqrt sub tan tanh trunc
"""
RULES.update({f"_foreach_{name}": _for_each(RULES[name]) for name in _FOR_EACH.split()})
