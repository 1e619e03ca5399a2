"""What the option `freeze` means to the front ends."""

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.fx import GraphModule

from sirocco import _torch


def find_weights(module: GraphModule, example_inputs: Sequence[Any]) -> list[int]:
    """The places of the parameters and buffers among the inputs of Dynamo's graph."""
    placeholders = module.graph.find_nodes(op="placeholder")
    return [
        place
        for place, (node, example) in enumerate(zip(placeholders, example_inputs, strict=True))
        if isinstance(example, torch.nn.Parameter) or _torch.is_buffer(node)
    ]


def keeping_weights(function: Callable[..., Any], places: Sequence[int]) -> Callable[..., Any]:
    """One graph serves all modules of a kind, and the core knows weights by address.

    So no weight that the graph has seen may die, and leave its address to another.
    """
    if not places:
        return function
    pick = operator.itemgetter(places[0], *places)  # Always gives a tuple.
    seen: dict[tuple[int, ...], Any] = {}

    @functools.wraps(function)
    def run(*arguments: Any) -> Any:
        weights = pick(arguments)
        addresses = tuple(map(torch.Tensor.data_ptr, weights))
        if addresses not in seen:
            seen[addresses] = [weight.untyped_storage() for weight in weights]
        return function(*arguments)

    return run
