"""What a rule works with: the expected results, and eager's ways of promoting operands."""

import math
from dataclasses import dataclass
from typing import Any

import torch

from sirocco import _native
from sirocco.graph import CPU, HALF_DTYPES, Graph, Number, Spec, Value, compute_dtype
from sirocco.layouts import Layouts
from sirocco.sizes import Real

type Operand = Value | Number | Real


class NoRule(Exception):
    """The table does not cover this call, so torch must run it."""


@dataclass(frozen=True)
class Call:
    graph: Graph
    layouts: Layouts
    results: dict[int, Spec]  # Dense, and only those that are used.

    @property
    def result(self) -> Spec:
        if not self.results:
            raise NoRule("none of its results is used")
        return next(iter(self.results.values()))

    def operand(self, x: Operand, dtype: torch.dtype | None = None, *, exact: bool = False) -> Any:
        """`x` as eager's kernel sees it: rounded to `dtype` unless `exact`, in its compute type.

        `dtype` is the result's by default. A number may stay a number.
        """
        dtype = dtype or self.result.dtype
        wide = compute_dtype(dtype)
        if not isinstance(x, Value | Real) and (exact or dtype not in HALF_DTYPES):
            return x
        return self.tensor(x, wide if exact else dtype).cast(wide)

    def wide(self, x: Operand, dtype: torch.dtype | None = None) -> Value:
        """As `operand`, but always a tensor."""
        dtype = dtype or self.result.dtype
        return self.tensor(x, dtype).cast(compute_dtype(dtype))

    def tensor(self, x: Operand, dtype: torch.dtype | None = None) -> Value:
        """`x` in `dtype`, on the result's device."""
        dtype = dtype or self.result.dtype
        device = self.result.device
        if isinstance(x, Real):
            return x.on(device).cast(dtype)
        if not isinstance(x, Value):
            return self.graph("full", (), x, dtype, device)
        if x.device != device and not is_cpu_scalar(x):
            raise NoRule(f"its operands are on {x.device} and {device}")
        return x.cast(dtype).to(device)

    def copy(self, x: Value) -> Value:
        """A copy that is laid out as the result, for a rule to write into."""
        return self.graph("cast", x, x.dtype, result_strides=self.result.strides)


def is_cpu_scalar(x: Operand) -> bool:
    return not isinstance(x, Value) or (x.rank == 0 and x.device == CPU)


def fits(number: Operand | None, dtype: torch.dtype) -> bool:
    """Whether a number is within the range of `dtype`. One that varies is taken to be an int32."""
    if not isinstance(number, int | float | _native.Size) or dtype == torch.bool:
        return True
    if isinstance(number, _native.Size):
        return fits(torch.iinfo(torch.int32).max, dtype)
    if dtype.is_floating_point:
        return not torch.finfo(dtype).max < abs(number) < math.inf
    return torch.iinfo(dtype).min <= number <= torch.iinfo(dtype).max


def common_dtype(a: Operand, b: Operand) -> torch.dtype:
    """A number, and less so a tensor of rank 0, counts only if it is of a higher kind."""
    (weak_rank, weak), (strong_rank, strong) = sorted(map(_standing, (a, b)), key=lambda x: x[0])
    if weak_rank < strong_rank and _kind(weak) <= _kind(strong):
        return strong
    return torch.promote_types(weak, strong)


def _standing(x: Operand) -> tuple[int, torch.dtype]:
    if isinstance(x, Value):
        return (2 if x.rank else 1), x.dtype
    if isinstance(x, float) or (isinstance(x, Real) and not x.is_integer):
        return 0, torch.get_default_dtype()
    return 0, (torch.bool if isinstance(x, bool) else torch.int64)


def _kind(dtype: torch.dtype) -> int:
    return 2 if dtype.is_floating_point else int(dtype != torch.bool)


def axis_of(x: Value, dim: int) -> int:
    if x.rank == 0:
        raise NoRule("its operand has rank 0")
    return dim % x.rank
