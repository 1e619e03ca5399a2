"""Ops that torch runs in the middle of a compiled call."""

import functools
import operator
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import torch
from torch.fx.node import map_aggregate

from sirocco import _torch
from sirocco.graph import Origin, Size, Value

type Path = tuple[int, ...]  # To one result, through an op's tuples and lists.


@dataclass(frozen=True)
class Opaque:
    """Something that the graph cannot hold, such as a complex tensor. It stays in the frame."""

    place: int


@dataclass(frozen=True)
class Operand:
    """One of the values that the graph passes to a host call."""

    index: int
    is_number: bool = False  # Passed as a tensor, and wanted as a Python float.


@dataclass
class HostCall:
    function: Callable[..., Any]
    origin: Origin
    args: Any
    kwargs: Any
    may_alias: bool  # Whether a result may share memory with anything at all.
    returned: list[Path] = field(default_factory=list)
    kept: list[tuple[Path, Opaque]] = field(default_factory=list)
    reason: str = ""  # Why it is not compiled.

    def __str__(self) -> str:
        return str(self.origin)

    def __call__(self, operands: list[Any], frame: list[Any]) -> list[torch.Tensor]:
        def fill(item: Any) -> Any:
            if isinstance(item, Operand):
                return operands[item.index].item() if item.is_number else operands[item.index]
            return frame[item.place] if isinstance(item, Opaque) else item

        args, kwargs = map_aggregate((self.args, self.kwargs), fill)
        try:
            result = self.function(*args, **kwargs)
        except Exception as error:
            error.add_note(f"Raised by {self.origin}")
            raise
        for path, opaque in self.kept:
            frame[opaque.place] = follow(result, path)
        tensors = [each for each in operands if isinstance(each, torch.Tensor)]
        first = len(tensors)
        for path in self.returned:
            tensor = follow(result, path)
            if self.may_alias or any(_torch.same_storage(tensor, other) for other in tensors):
                tensor = tensor.clone()
            tensors.append(tensor)
        return tensors[first:]


def follow(result: Any, path: Path) -> Any:
    return functools.reduce(operator.getitem, path, result)


@dataclass
class Wiring:
    """How a call's frame meets its graph. The frame is the arguments, the extras, the outputs."""

    argument_count: int
    extras: list[Any] = field(default_factory=list)
    inputs: list[int] = field(default_factory=list)
    outputs: list[Value | Size] = field(default_factory=list)
    views: list[bool] = field(default_factory=list)
    numbers: list[bool] = field(default_factory=list)  # May be empty if none is.
    written: list[int] = field(default_factory=list)
    axis_orders: list[tuple[int, list[int]]] = field(default_factory=list)  # By position in inputs.
    results: list[int] = field(default_factory=list)
    host_calls: list[HostCall] = field(default_factory=list)

    def add_extra(self, item: object = None) -> int:
        self.extras.append(item)
        return self.argument_count + len(self.extras) - 1
