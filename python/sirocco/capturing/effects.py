"""What eager code does besides computing, and how a program does the same."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch

from sirocco import _torch
from sirocco.aten.eager import Traits
from sirocco.capturing.trace import Handle, transform
from sirocco.errors import Unsupported
from sirocco.graph import Value


def overlap_groups(values: Sequence[Any]) -> dict[int, int]:
    """For each tensor whose storage overlaps another's, by position: a number that they share."""
    spans = []
    for place, value in enumerate(values):
        if isinstance(value, torch.Tensor) and _torch.is_plain(value):
            storage = value.untyped_storage()
            if storage.nbytes():
                spans.append((storage.data_ptr(), storage.nbytes(), place))
    groups: dict[int, int] = {}
    first = end = 0
    for start, length, place in sorted(spans):
        if start < end:
            groups[first] = groups[place] = first
        else:
            first = place
        end = max(end, start + length)
    return groups


def require_apart(
    targets: Sequence[Handle], operands: Sequence[Handle], groups: Mapping[int, int], traits: Traits
) -> None:
    """A write to a copy would not show in another operand. ATen's own ops never rely on that."""

    def memory(handle: Handle) -> Any:
        return groups.get(handle.owner.given, handle.owner)  # type: ignore[arg-type]

    others = [memory(each) for each in operands]
    is_shared = any(others.count(memory(each)) > 1 for each in targets)
    if is_shared and (traits.is_custom or len(targets) > 1):
        raise Unsupported("it writes to an operand that shares memory with another")


@dataclass(frozen=True)
class OnCopies:
    """A host call may not write its operands. This gives changed copies, and the op's result."""

    op: Any
    traits: Traits

    def __call__(self, *args: Any, **kwargs: Any) -> tuple[list[torch.Tensor], Any]:
        positional = list(args)
        for position, name in self.traits.written:
            if position < len(args):
                positional[position] = transform(args[position], _copy)
            elif name in kwargs:
                kwargs[name] = transform(kwargs[name], _copy)
        return self.traits.targets(positional, kwargs), self.op(*positional, **kwargs)


def _copy(x: torch.Tensor | None) -> torch.Tensor | None:
    """It keeps any gaps, since random ops draw in another way when there are none."""
    return None if x is None else x.new_empty_strided(x.shape, x.stride()).copy_(x)


@dataclass(frozen=True)
class Gives:
    """Whether an op still gives what it gave."""

    op: Any
    value: Any

    def __call__(self, *args: Any, **kwargs: Any) -> torch.Tensor:
        return torch.tensor(self.op(*args, **kwargs) == self.value, device="cpu")


def is_same_number(x: Value, number: float) -> Value:
    graph = x.graph
    if isinstance(number, float) and math.isnan(number):
        return graph("isnan", x)
    if isinstance(number, float) and number == 0:
        inverse = graph("div", 1.0, x.cast(torch.float64))
        is_zero = graph("eq", x, 0.0)
        return graph("and", is_zero, graph("eq", inverse, math.copysign(math.inf, number)))
    return graph("eq", x, number)


@dataclass(frozen=True)
class SavedGenerator:
    generator: torch.Generator
    state: torch.Tensor


def save_generator(generator: torch.Generator | None, device: torch.device) -> SavedGenerator:
    if generator is None and device.type == "cuda":
        generator = torch.cuda.default_generators[device.index]
    generator = generator or torch.default_generator
    return SavedGenerator(generator, generator.get_state())


def rewind_unless(holds: torch.Tensor, *saved: SavedGenerator) -> torch.Tensor:
    """Takes back the draws of a call that a guard is about to end."""
    if not holds:
        for each in reversed(saved):
            each.generator.set_state(each.state)
    return holds
