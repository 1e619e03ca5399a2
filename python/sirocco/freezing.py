"""What the option `freeze` means to the front ends."""

import functools
import operator
import weakref
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.fx import GraphModule

from sirocco import _native, _torch


def find_weights(module: GraphModule, example_inputs: Sequence[Any]) -> list[int]:
    """The places of the parameters and buffers among the inputs of Dynamo's graph."""
    placeholders = module.graph.find_nodes(op="placeholder")
    return [
        place
        for place, (node, example) in enumerate(zip(placeholders, example_inputs, strict=True))
        if isinstance(example, torch.nn.Parameter) or _torch.is_buffer(node)
    ]


class _Sightings:
    """The sets of weights that a program has been given, for as long as they live."""

    def __init__(self, program: _native.Program) -> None:
        self._program = program
        self.by_addresses: dict[tuple[int, ...], list[weakref.ref[torch.UntypedStorage]]] = {}

    def add(self, addresses: tuple[int, ...], weights: Sequence[torch.Tensor]) -> None:
        weak_self = weakref.ref(self)  # With no cycle, dropping a graph frees its program at once.

        def forget(_: object) -> None:
            if (live := weak_self()) and live.by_addresses.pop(addresses, None):
                live._program.forget(addresses)

        watches = [weakref.ref(weight.untyped_storage(), forget) for weight in weights]
        self.by_addresses[addresses] = watches


def watching_weights(
    function: Callable[..., Any], places: Sequence[int], program: _native.Program
) -> Callable[..., Any]:
    """One graph serves all modules of a kind, and the core knows weights by address.

    So `program` must forget a weight when it dies, before another takes its address.
    """
    if not places:
        return function
    pick = operator.itemgetter(places[0], *places)  # Always gives a tuple.
    sightings = _Sightings(program)

    @functools.wraps(function)
    def run(*arguments: Any) -> Any:
        weights = pick(arguments)
        addresses = tuple(map(torch.Tensor.data_ptr, weights))
        if addresses not in sightings.by_addresses:
            sightings.add(addresses, weights)
        return function(*arguments)

    return run
