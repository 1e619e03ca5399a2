"""Runs ops on made-up data, to learn what the tape cannot say."""

from collections.abc import Sequence
from typing import Any

import torch

from sirocco.aten.eager import Traits
from sirocco.capturing.numbers import current
from sirocco.capturing.tape import Entry, entry_for
from sirocco.capturing.trace import Handle, transform
from sirocco.graph import extent

_META = torch.device("meta")


def with_zeros(handle: Handle, device: torch.device | None = None) -> torch.Tensor:
    shape, strides, start = handle.now()
    length: Any = start + (0 if 0 in shape else extent(shape, strides))
    storage = torch.zeros(length, dtype=handle.dtype, device=device or handle.device)
    return storage.as_strided(shape, strides, start)


def without_data(handle: Handle) -> torch.Tensor:
    return with_zeros(handle, _META)


def _concrete(args: Sequence[Any], kwargs: dict[str, Any], make: Any) -> tuple[Any, Any]:
    def convert(item: Any) -> Any:
        return make(item) if type(item) is Handle else current(item)

    return transform(args, convert), {key: transform(each, convert) for key, each in kwargs.items()}


def run_without_data(op: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    args, kwargs = _concrete(args, kwargs, without_data)
    return op(*args, **kwargs)


class Probes:
    def __init__(self) -> None:
        self._entries: dict[Any, Entry] = {}
        self._dtypes: dict[Any, torch.dtype] = {}

    def entry(
        self, op: Any, traits: Traits, args: Sequence[Any], kwargs: dict[str, Any], operands: Any
    ) -> Entry:
        """For an op inside a decomposition, which the real call never ran."""
        devices = transform(args, lambda each: each.device if type(each) is Handle else None)
        key = op, operands, tuple(kwargs), str(devices)
        if key not in self._entries:
            args, kwargs = _concrete(args, kwargs, with_zeros)
            result = op(*args, **kwargs)
            self._entries[key] = entry_for(op, operands, result, traits.targets(args, kwargs))
        return self._entries[key]

    def dtype(self, op: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> torch.dtype:
        """That of a pointwise op's result."""

        def kind(item: Any) -> Any:
            if type(item) is Handle:
                return item.dtype, item.rank > 0
            return item if isinstance(item, str | None) else type(current(item))

        def one(handle: Handle) -> torch.Tensor:
            return torch.ones([1] * min(handle.rank, 1), dtype=handle.dtype)

        key = op, *map(kind, args), *kwargs, *map(kind, kwargs.values())
        if key not in self._dtypes:
            args, kwargs = _concrete(args, kwargs, one)
            self._dtypes[key] = op(*args, **kwargs).dtype
        return self._dtypes[key]
