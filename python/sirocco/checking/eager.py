"""Runs a log's calls in eager PyTorch, over memory that is laid out as the graph's is."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import torch
from torch.fx.node import map_aggregate

from sirocco import _native
from sirocco.checking.log import Call
from sirocco.graph import Value, extent
from sirocco.host_calls import follow
from sirocco.sizes import Real


def items_in(nest: Any) -> Iterator[Any]:
    if isinstance(nest, list | tuple | dict):
        for item in nest.values() if isinstance(nest, dict) else nest:
            yield from items_in(item)
    else:
        yield nest


class Eager:
    def __init__(
        self,
        inputs: dict[int, torch.Tensor],
        given: Mapping[Any, Any],
        host_results: Mapping[int, Sequence[torch.Tensor]],
    ) -> None:
        """`inputs` go by root. `given` has what no ATen op computes, with tensors by id."""
        self._memory = inputs
        self._given = given
        self._host_results = host_results

    def can_run(self, call: Call) -> bool:
        """A host call that the compiler found dead has left no results."""
        if call.host_id is not None and call.host_id not in self._host_results:
            return False
        values = (each for each in items_in([call.args, call.kwargs]) if isinstance(each, Value))
        return all(each.root in self._memory or each.id in self._given for each in values)

    def run(self, call: Call) -> None:
        """A host call is not made again: it may draw random numbers, or have another effect."""
        if call.host_id is not None:
            result = self._host_results[call.host_id]
        else:
            args, kwargs = self.load((call.args, call.kwargs))
            try:
                result = call.function(*args, **kwargs)
            except Exception as error:
                error.add_note(f"Raised by {call.origin}, when SIROCCO_CHECK ran it in eager")
                raise
        for path, value in call.results.items():
            if value.root not in self._memory:
                self._allocate(value)
                # Capture asks for a lone result as the first of a list.
                is_lone = isinstance(result, torch.Tensor)
                self.load(value).copy_(result if is_lone else follow(result, path))

    def load(self, nest: Any) -> Any:
        return map_aggregate(nest, self._load)

    def _load(self, item: Any) -> Any:
        if isinstance(item, _native.Size | Real):
            return self._given[item]
        if not isinstance(item, Value):
            return item
        if item.root not in self._memory:
            return self._given[item.id]
        base = self._memory[item.root]
        shape, strides, offset = self.load((item.shape, item.strides, item.offset))
        return base.as_strided(shape, strides, base.storage_offset() + offset)

    def _allocate(self, value: Value) -> None:
        shape, strides, offset = self.load((value.shape, value.strides, value.offset))
        length = 0 if 0 in shape else offset + extent(shape, strides)
        self._memory[value.root] = torch.zeros(length, dtype=value.dtype, device=value.device)
