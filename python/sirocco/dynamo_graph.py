"""Looks at Dynamo's graph for what AOTAutograd would get wrong."""

import operator
from typing import Any

import torch
from torch import Tensor
from torch.fx import GraphModule, Node
from torch.fx.node import map_arg

from sirocco import _torch
from sirocco.errors import Unsupported

_AUGMENTED = "add and floordiv lshift mod mul or pow rshift sub truediv xor"
_IN_PLACE_OPERATORS = frozenset(getattr(operator, f"i{name}") for name in _AUGMENTED.split())


def remove_idle_dropouts(module: GraphModule) -> None:
    """Takes out the dropouts that draw nothing in eager.

    Torch 2.11 and earlier trace a copy where eager gives the input back, and all trace a draw where
    eager drops every element.
    """
    names = ("input", "p", "train", "inplace")
    for target in (torch.nn.functional.dropout, torch.dropout):
        for node in module.graph.find_nodes(op="call_function", target=target):
            given = dict(zip(names, node.args, strict=False)) | node.kwargs
            if given.get("train", given.get("training")) is False or given.get("p") == 0:
                node.replace_all_uses_with(given["input"])
                module.graph.erase_node(node)
            elif given.get("p") == 1:
                node.target = operator.imul if given.get("inplace") else operator.mul
                node.args, node.kwargs = (given["input"], 0), {}
    module.recompile()


def refuse_overlapping_writes(module: GraphModule) -> None:
    """Eager raises for these, and AOTAutograd would give them a meaning."""
    for node in module.graph.nodes:
        written, read = _operands_of_write(node)
        if not (isinstance(written, Tensor) and _torch.is_strided(written)):
            continue
        sharers = [x for x in read if isinstance(x, Tensor) and _torch.same_storage(x, written)]
        if _is_broadcast(written) or any(_overlaps_in_part(written, x) for x in sharers):
            name = getattr(node.target, "__name__", node.target)
            raise Unsupported(
                f"{name} writes memory that it reads or writes as another element too"
            )


def _operands_of_write(node: Node) -> tuple[Any, list[Any]]:
    """The examples of what a pointwise op or a copy writes, if it does, and of what it reads."""

    def examples() -> Any:
        return map_arg(node.args, lambda each: each.meta.get("example_value"))

    if isinstance(node.kwargs.get("out"), Node) and _is_pointwise(
        getattr(node.target, "__name__", "")
    ):
        out: Any = node.kwargs["out"]
        return out.meta.get("example_value"), list(examples())
    if node.target is operator.setitem:
        base, index, source = examples()
        indices = index if isinstance(index, tuple) else (index,)
        is_view = not any(isinstance(each, Tensor | list) for each in indices)
        is_shared = all(isinstance(x, Tensor) for x in (base, source)) and _torch.same_storage(
            base, source
        )
        return (base[index], [source]) if is_view and is_shared else (None, [])
    name = node.target if node.op == "call_method" and isinstance(node.target, str) else ""
    if node.target in _IN_PLACE_OPERATORS or (name.endswith("_") and _is_pointwise(name[:-1])):
        written, *read = examples()
        return written, read
    return None, []


def _is_pointwise(name: str) -> bool:
    if name in ("copy", "fill", "masked_fill"):
        return name == "copy"  # A fill may write an element twice.
    packet = getattr(torch.ops.aten, name, None) if name.isidentifier() and name[0] != "_" else None
    return packet is not None and any(
        torch.Tag.pointwise in getattr(packet, each).tags for each in packet.overloads()
    )


def _now(size: int | torch.SymInt) -> int:
    """Its value in the call that is traced. Asking adds no guard."""
    return size if isinstance(size, int) else _torch.hint(size) or 0


def _axes(x: Tensor) -> list[tuple[int, int]]:
    return [(_now(stride), _now(size)) for size, stride in zip(x.shape, x.stride(), strict=True)]


def _is_broadcast(x: Tensor) -> bool:
    return any(
        isinstance(step, int) and step == 0 and _now(size) > 1
        for size, step in zip(x.shape, x.stride(), strict=True)
    )


def _dense_span(x: Tensor) -> range:
    """The bytes that it covers. Eager looks no further if it has gaps, so those cover none."""
    count = 1
    for stride, size in sorted(_axes(x)):
        if size == 0 or (size > 1 and stride != count):
            return range(0)
        count *= size
    start = _now(x.storage_offset())
    return range(start * x.itemsize, (start + count) * x.itemsize)


def _overlaps_in_part(a: Tensor, b: Tensor) -> bool:
    first, second = _dense_span(a), _dense_span(b)
    if first and first == second:
        return [stride for stride, _ in _axes(a)] != [stride for stride, _ in _axes(b)]
    return max(first.start, second.start) < min(first.stop, second.stop)
