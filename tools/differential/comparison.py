"""Compares all that a caller can see after a call with what it sees after eager's."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import torch
from torch import Tensor

from differential.program import APPROXIMATE

# Sirocco's functions are within 3 ulp of the truth, and eager's within 1.
_ULPS = 4
_INTEGERS = {1: torch.int8, 2: torch.int16, 4: torch.int32, 8: torch.int64}  # By their bytes.


class Difference(NamedTuple):
    kind: str
    detail: str


def compare(ours: dict[str, Any], eager: dict[str, Any]) -> Difference | None:
    """Takes nests of tensors and plain values."""
    actual, expected = dict(_leaves("", ours)), dict(_leaves("", eager))
    if list(actual) != list(expected):
        return Difference("structure", f"{list(actual)}, and eager has {list(expected)}")
    for path, want in expected.items():
        for kind, got, right in _properties(actual[path], want, APPROXIMATE in path):
            if got != right:
                return Difference(kind, f"{path} has {got}, and eager's has {right}")
    for (path, got), right in zip(
        _aliases(actual).items(), _aliases(expected).values(), strict=True
    ):
        if got != right:
            return Difference("aliasing", f"{path} is {got}, and eager's is {right}")
    return None


def _leaves(path: str, value: Any) -> Iterator[tuple[str, Any]]:
    if isinstance(value, dict | list | tuple):
        yield path, type(value)
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _leaves(f"{path}.{key}".lstrip("."), item)
    else:
        yield path, value


def _properties(got: Any, want: Any, approximate: bool) -> Iterator[tuple[str, object, object]]:
    """Each may rely on those before it being equal."""
    yield "type", type(got), type(want)
    if not isinstance(want, Tensor):
        yield "python value", repr(got), repr(want)
        return
    yield "dtype", got.dtype, want.dtype
    yield "shape", got.shape, want.shape
    yield "strides", _strides(got), _strides(want)
    if _has_same_bits(got, want):
        return
    wrong = ~_agrees(got, want, approximate)
    if wrong.any():
        place = tuple(wrong.nonzero()[0].tolist())
        yield "values", f"{got[place].item()} at {place}", str(want[place].item())


def _strides(x: Tensor) -> list[int | None]:
    """Those that address something."""
    pairs = zip(x.shape, x.stride(), strict=True)
    return [stride if size > 1 and x.numel() else None for size, stride in pairs]


def _has_same_bits(got: Tensor, want: Tensor) -> bool:
    """A quick answer for the usual case."""
    bits = _INTEGERS[want.itemsize]
    return torch.equal(got.view(bits), want.view(bits))


def _agrees(got: Tensor, want: Tensor, approximate: bool) -> Tensor:
    if not want.is_floating_point():
        return got == want
    same = ((got == want) & (got.signbit() == want.signbit())) | (got.isnan() & want.isnan())
    if approximate:
        size = want.abs()
        ulp = size.nextafter(torch.full_like(size, torch.inf)) - size
        same |= (got != want) & got.isfinite() & ((got - want).abs() <= _ULPS * ulp)
    return same


def _aliases(leaves: dict[str, Any]) -> dict[str, str]:
    """For each tensor, the first one that it is, or shares memory with."""
    objects: dict[int, str] = {}
    storages: dict[torch.UntypedStorage, tuple[str, Tensor]] = {}
    found = {}
    for path, x in leaves.items():
        if not isinstance(x, Tensor):
            continue
        owner, first = storages.setdefault(x.untyped_storage(), (path, x))
        if objects.setdefault(id(x), path) != path:
            found[path] = f"the same object as {objects[id(x)]}"
        elif owner == path or not x.numel() or not first.numel():
            found[path] = "apart"
        else:
            found[path] = f"{x.data_ptr() - first.data_ptr()} bytes from {owner}"
    return found
