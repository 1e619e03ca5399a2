"""Turns torch's symbolic numbers into the graph's."""

import functools
import math
import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch

from sirocco import _torch
from sirocco.errors import Unsupported
from sirocco.graph import Graph, Size, Spec, Value

type Integer = Size | torch.SymInt

_LOWEST, _HIGHEST = -(2**63), 2**63 - 1
_HINT_IF_UNKNOWN = 64
_EXACT_SCALE = 1024  # Times any size that memory can hold, this is exact in f64.

# From the names of sympy's functions to those of ops on f64.
_REAL_OPS = {
    "Add": "add",
    "Mul": "mul",
    "Pow": "pow",
    "FloatPow": "libm_pow",
    "FloatTrueDiv": "div",
    "IntTrueDiv": "div",
    "Min": "min",
    "Max": "max",
    "sqrt": "sqrt",
    "log2": "libm_log2",
}


@dataclass(slots=True)
class Example:
    """Serves as an example in place of a tensor, with sizes that are already the graph's."""

    spec: Spec
    start: Size = 0
    is_strided: bool = True

    @property
    def dtype(self) -> torch.dtype:
        return self.spec.dtype

    def storage_offset(self) -> Size:
        return self.start


class Sizes:
    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        builder = graph.builder
        self._known: dict[Any, Size] = {}
        self._folds: dict[str, Callable[[Any, Any], Size]] = {
            "Add": operator.add,
            "Mul": operator.mul,
            "FloorDiv": builder.floor_div,
            "CleanDiv": builder.floor_div,
            "Mod": builder.mod,
            "PythonMod": builder.mod,
            "Min": builder.min,
            "Max": builder.max,
        }

    def declare(self, given: Sequence[int | torch.SymInt]) -> None:
        """Makes the symbols, from every size, stride and integer of the inputs."""
        symbolic = {_torch.expression(each): each for each in given if not isinstance(each, int)}
        for expr, value in symbolic.items():
            if expr.is_Symbol:
                self._known[expr] = self._symbol(value)
        # A call can read only a symbol that stands alone, so the rest get one of their own.
        for expr, value in symbolic.items():
            try:
                self._integer(expr)
            except Unsupported:
                self._known[expr] = self._symbol(value)

    def integer(self, value: Integer) -> Size:
        return self._integer(_torch.expression(value)) if isinstance(value, torch.SymInt) else value

    def difference(self, a: Any, b: Any) -> Size:
        """`a - b`, which may be known though neither is."""
        if isinstance(a, torch.SymInt) or isinstance(b, torch.SymInt):
            return self._integer(_torch.expression(a) - _torch.expression(b))
        result: Size = a - b
        return result

    def spec(self, example: torch.Tensor | Example) -> Spec:
        if isinstance(example, Example):
            return example.spec
        shape = tuple(map(self._length, example.shape))
        return Spec(
            example.dtype, example.device, shape, tuple(map(self.integer, example.stride()))
        )

    def real(self, expr: Any, device: torch.device) -> Value:
        """Computes a float that depends on sizes, as a tensor of rank 0."""
        graph = self._graph
        name = _torch.function_name(expr)
        if name == "ToFloat":
            return self.real(expr.args[0], device)
        if expr.is_Number or expr.is_integer:
            number = float(expr) if expr.is_Number else self._integer(expr)
            return graph("full", (), number, torch.float64, device)
        if name not in _REAL_OPS:
            raise Unsupported(f"the number {expr} cannot be computed from the inputs' sizes")
        operands = [self.real(each, device) for each in expr.args]
        if len(operands) == 1:
            return graph(_REAL_OPS[name], *operands)
        return functools.reduce(lambda a, b: graph(_REAL_OPS[name], a, b), operands)

    def _length(self, value: int | torch.SymInt) -> Size:
        size = self.integer(value)
        # Only the constant 1 broadcasts. The comparison has Dynamo guard it.
        if not isinstance(value, int) and _torch.hint(value) == 1 and bool(value == 1):
            return 1
        return size

    def _symbol(self, value: torch.SymInt) -> Size:
        lower, upper = _torch.bounds(value)
        hint = _torch.hint(value)
        return self._graph.builder.symbol(
            _LOWEST if lower is None else max(lower, _LOWEST),
            _HIGHEST if upper is None else min(upper, _HIGHEST),
            _HINT_IF_UNKNOWN if hint is None else hint,
        )

    def _integer(self, expr: Any) -> Size:
        size = self._known.get(expr)
        if size is None:
            size = self._known[expr] = self._convert(expr)
        return size

    def _convert(self, expr: Any) -> Size:
        if expr.is_Integer:
            return int(expr)
        name = _torch.function_name(expr)
        if name in self._folds:
            return functools.reduce(self._folds[name], map(self._integer, expr.args))
        if name in ("Pow", "PowByNatural") and expr.args[1].is_Integer and expr.args[1] >= 0:
            factors: list[Any] = [self._integer(expr.args[0])] * int(expr.args[1])
            power: Size = math.prod(factors)
            return power
        if name == "Abs":
            size = self._integer(expr.args[0])
            return self._graph.builder.max(size, 0 - size)
        if expr.args and (fraction := _fraction(expr.args[0])):
            a, b = (each if isinstance(each, int) else self._integer(each) for each in fraction)
            if name == "CeilToInt":
                return self._graph.builder.floor_div(a + b - 1, b)
            if name == "FloorToInt" or (name == "TruncToInt" and fraction[0].is_positive):
                return self._graph.builder.floor_div(a, b)
        raise Unsupported(f"the size {expr} cannot be computed from the inputs' sizes")


def _fraction(expr: Any) -> tuple[Any, Any] | None:
    """A float as a ratio of integers: a quotient, or a size times a scale that rounds nothing."""
    if _torch.function_name(expr) == "IntTrueDiv":
        return expr.args[0], expr.args[1]
    scale, size = expr.as_coeff_Mul()
    if _torch.function_name(size) != "ToFloat":
        return None
    above, below = float(scale).as_integer_ratio()
    if max(abs(above), below) > _EXACT_SCALE:
        return None
    return size.args[0] * above, below


@dataclass(frozen=True)
class Real:
    """A Python float that varies, or an integer that is known only while the graph runs."""

    on: Callable[[torch.device], Value]  # Computes it as an f64 or i64 tensor of rank 0.
    is_integer: bool = False
