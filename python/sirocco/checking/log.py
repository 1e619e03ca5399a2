"""Keeps the ATen calls that a graph was made of."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch

from sirocco import _native, runtime
from sirocco.graph import Graph, Origin, Spec, Value
from sirocco.host_calls import Path


@dataclass
class Checkpoint:
    """A tensor as one call left it."""

    value: Value
    kept: Value  # Still so when the graph ends: `value`, or a copy made before a later write.


@dataclass
class Call:
    origin: Origin
    function: Callable[..., Any]
    args: Sequence[Any]
    kwargs: dict[str, Any] = field(default_factory=dict)
    results: dict[Path, Value] = field(default_factory=dict)
    checkpoints: list[Checkpoint] = field(default_factory=list)
    host_id: int | None = None


def _itself(x: Any) -> Any:
    return x


def _number(x: bool | int | float) -> torch.Tensor:
    return torch.tensor(x, dtype=torch.float64 if isinstance(x, float) else torch.int64)


# What front ends record with no ATen op: the function, and which of the arguments it takes.
_PLUMBING: dict[str, tuple[Callable[..., Any], slice]] = {
    "cast": (_itself, slice(1)),
    "to_device": (_itself, slice(1)),
    "full": (_number, slice(1, 2)),
    "copy_": (torch.Tensor.copy_, slice(2)),
}


class Log(_native.Builder):
    """A builder that notes what passes through it."""

    def __init__(self, graph: Graph, name: str, fast_math: bool) -> None:
        super().__init__(runtime.core, name, fast_math)
        self.name = name
        self.calls: list[Call] = []
        self.roots: dict[int, Value] = {}  # Those of the inputs, and of the calls' results.
        self.written: set[int] = set()  # Among them.
        self._graph = graph
        self._origin = Origin("")
        self._latest: dict[int, Checkpoint] = {}  # By root.
        self._writes: list[int] | None = None  # Of the call under way.

    @contextlib.contextmanager
    def logging(
        self, function: Callable[..., Any], args: Sequence[Any], kwargs: dict[str, Any]
    ) -> Iterator[Call]:
        """`function` does all that is recorded in the block, which fills in the results."""
        call = Call(self._origin, function, args, kwargs)
        writes = self._writes = []
        try:
            yield call
        finally:
            self._writes = None
        fresh = [each for each in call.results.values() if each.root not in self.roots]
        self.roots.update({each.root: each for each in fresh})
        for value in (*fresh, *(self.roots[root] for root in dict.fromkeys(writes))):
            call.checkpoints.append(Checkpoint(value, value))
            self._latest[value.root] = call.checkpoints[-1]
        self.calls.append(call)

    def close(self) -> None:
        """Nothing is logged from now on."""
        self._writes = []

    def set_origin(self, op: str, layer: str, file: str, line: int, /) -> None:
        self._origin = Origin(op, layer, file, line)
        super().set_origin(op, layer, file, line)

    def call(self, op: str, arguments: tuple[Any, ...], keywords: dict[str, Any], /) -> list[Any]:
        if self._writes is None and op in _PLUMBING:
            function, taken = _PLUMBING[op]
            with self.logging(function, arguments[taken], {}) as call:
                infos = self.call(op, arguments, keywords)
                if op != "copy_":
                    call.results[()] = Value(self._graph, infos[0])
            return infos
        if op in ("copy_", "scatter_") and arguments[0].root in self.roots:
            self._before_write(arguments[0].root)
        return super().call(op, arguments, keywords)

    def host_call(
        self, id: int, name: str, operands: Sequence[Any], specs: Sequence[Spec], /
    ) -> list[Any]:
        with self.logging(_itself, operands, {}) as call:
            infos = super().host_call(id, name, operands, specs)
            call.host_id = id
            call.results = {(i,): Value(self._graph, info) for i, info in enumerate(infos)}
        return infos

    def _before_write(self, root: int) -> None:
        """The copy is dead code, except in a program that gives it as an output."""
        self.written.add(root)
        if self._writes is not None:
            self._writes.append(root)
        if checkpoint := self._latest.pop(root, None):
            value = checkpoint.value
            checkpoint.kept = Value(self._graph, super().call("cast", (value, value.dtype), {})[0])
