"""Passes a convolution net's activations to its backward pass with their channels last.

The compiler keeps them so within a graph. AOTAutograd expects what it saves in eager's layout,
which would cost a transposition in each pass. So the forward graph copies them to channels last,
and the backward graph copies them back; both copies fuse away.
"""

import collections
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor
from torch.fx import Graph, GraphModule, Node

from sirocco import _torch

_aten = torch.ops.aten


def _is_tensor(node: Any) -> bool:
    return isinstance(node, Node) and isinstance(node.meta.get("val"), Tensor)


def _tensors(node: Any) -> Iterator[Tensor]:
    value = node.meta.get("val") if isinstance(node, Node) else None
    for each in value if isinstance(value, tuple | list) else (value,):
        if isinstance(each, Tensor):
            yield each


def _images(graph: Graph) -> set[Node]:
    """The results of convolutions on the CPU, and what follows from them channel by channel."""
    channels: dict[Node, int] = {}
    for node in graph.nodes:
        image = next((each for each in _tensors(node) if each.dim() == 4 and each.is_cpu), None)
        if image is None or not isinstance(count := image.shape[1], int) or count == 1:
            continue
        sources = (channels.get(each) for each in node.all_input_nodes)
        if node.target is _aten.convolution.default or count in sources:
            channels[node] = count
    return set(channels)


def _channels_last(image: Tensor) -> Tensor:
    _, channels, height, width = image.shape
    strides = height * width * channels, 1, width * channels, channels
    return image.new_empty_strided(image.shape, strides)


def _copy(node: Node, layout: torch.memory_format, example: Tensor) -> Node:
    copy = node.graph.call_function(_aten.clone.default, (node,), {"memory_format": layout})
    known = ("original_aten", "nn_module_stack", "stack_trace")
    copy.meta = {key: node.meta[key] for key in known if key in node.meta} | {"val": example}
    return copy


def save_channels_last(forward: GraphModule) -> list[int]:
    """Gives the numbers, among the saved tensors, of those that it has changed."""
    graph = forward.graph
    images = _images(graph)
    if not images or _torch.is_compiled_autograd_on():
        return []
    output = graph.output_node()
    results: list[Any] = list(output.args[0])  # type: ignore[arg-type]
    first = _torch.first_saved_output()
    saved = [place for place in range(first, len(results)) if _is_tensor(results[place])]
    # A tensor may be saved under two names. If any other view of it lives on, a copy is a waste.
    views = collections.defaultdict(set)
    for place, node in enumerate(results):
        for each in _tensors(node):
            if each.layout != torch.strided:
                return []
            is_saved_image = place >= first and node in images
            form = str((each.shape, each.stride(), each.storage_offset()))
            views[each.untyped_storage()].add(form if is_saved_image else None)
    copies: dict[torch.UntypedStorage, Node] = {}
    changed = []
    for number, place in enumerate(saved):
        image = results[place].meta["val"]
        storage = image.untyped_storage()
        if len(views[storage]) > 1 or None in views[storage]:
            continue
        if not _torch.is_known_contiguous(image):
            continue
        if storage not in copies:
            with graph.inserting_before(output):
                copies[storage] = _copy(results[place], torch.channels_last, _channels_last(image))
        results[place] = copies[storage]
        changed.append(number)
    output.args = (tuple(results),)
    forward.recompile()
    return changed


def load_channels_last(backward: GraphModule, numbers: list[int]) -> list[int]:
    """Gives the places of those tensors among the graph's arguments."""
    if not numbers:
        return []
    graph = backward.graph
    inputs = graph.find_nodes(op="placeholder")
    tensors = [i for i, node in enumerate(inputs) if _is_tensor(node)]
    places = [tensors[number] for number in numbers]
    for node in (inputs[place] for place in places):
        image, users = node.meta["val"], list(node.users)
        with graph.inserting_after(inputs[-1]):
            copy = _copy(node, torch.contiguous_format, image)
        for user in users:
            user.replace_input_with(node, copy)
        node.meta["val"] = _channels_last(image)
    backward.recompile()
    return places
