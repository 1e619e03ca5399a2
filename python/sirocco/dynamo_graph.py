"""Looks at Dynamo's graph for what AOTAutograd would get wrong."""

import operator
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.fx import GraphModule, Node
from torch.fx.node import map_arg

from sirocco import _torch
from sirocco.errors import Unsupported

_AUGMENTED = "add and floordiv lshift mod mul or pow rshift sub truediv xor"
_IN_PLACE_OPERATORS = frozenset(getattr(operator, f"i{name}") for name in _AUGMENTED.split())
# Eager lets no operand of these share memory with what they write.
_INDEXED_NAMES = """
    cat gather index_add index_copy index_fill index_put index_reduce index_select put scatter
    scatter_add scatter_reduce take
"""
_INDEXED = frozenset(_INDEXED_NAMES.split())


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


def refuse_what_eager_rejects(module: GraphModule) -> None:
    """Eager raises for these calls, and AOTAutograd would give them a meaning."""
    for node in module.graph.nodes:
        if node.op not in ("call_function", "call_method"):
            continue
        name = getattr(node.target, "__name__", str(node.target))
        if name.endswith("max_pool1d"):
            result = _examples(node)
            if isinstance(result, Tensor) and not result.is_floating_point():
                raise Unsupported("max_pool1d takes no integers")
        elif (write := _write_of(node, name)) and write.overlaps_itself():
            raise Unsupported(
                f"{name} writes memory that it reads or writes as another element too"
            )


class _Write(NamedTuple):
    """The examples of what a call writes and reads."""

    target: Any
    operands: list[Any]
    is_pointwise: bool  # Then each element may be read just where it is written.

    def overlaps_itself(self) -> bool:
        target = self.target
        if not (isinstance(target, Tensor) and _torch.is_strided(target)):
            return False
        return _is_broadcast(target) or any(
            _spans_meet(target, x) and not (self.is_pointwise and _same_places(target, x))
            for x in _sharers(target, self.operands)
        )


def _examples(nest: Any) -> Any:
    return map_arg(nest, lambda each: each.meta.get("example_value"))


def _sharers(x: Tensor, nest: Any) -> list[Tensor]:
    if isinstance(nest, list | tuple):
        return [found for item in nest for found in _sharers(x, item)]
    return [nest] if isinstance(nest, Tensor) and _torch.same_storage(x, nest) else []


def _write_of(node: Node, name: str) -> _Write | None:
    if node.target is operator.setitem:
        return _assignment(*_examples(node.args))
    if isinstance(node.kwargs.get("out"), Node):
        kwargs = dict(_examples(node.kwargs))
        out, operands = kwargs.pop("out"), [*_examples(node.args), *kwargs.values()]
        is_checked = _is_pointwise(name) or name in _INDEXED
        return _Write(out, operands, _is_pointwise(name)) if is_checked else None
    stem = name[:-1] if name.endswith("_") else ""
    if node.target in _IN_PLACE_OPERATORS or _is_pointwise(stem) or stem in _INDEXED:
        target, *operands = _examples([*node.args, *node.kwargs.values()])
        return _Write(target, operands, stem not in _INDEXED)
    return None


def _assignment(base: Any, index: Any, source: Any) -> _Write | None:
    indices = index if isinstance(index, tuple) else (index,)
    if not (isinstance(base, Tensor) and _sharers(base, [indices, source])):
        return None
    # Eager takes the slices first, and leaves whole the axes that tensors and lists index.
    slices: list[Any] = []
    for each in indices:
        if isinstance(each, Tensor) and each.dim() == 0:
            return None  # Its value picks the view.
        is_mask = isinstance(each, Tensor) and each.dtype == torch.bool
        is_advanced = isinstance(each, Tensor | list)
        slices += [slice(None)] * (each.dim() if is_mask else 1) if is_advanced else [each]
    is_copy = not any(isinstance(each, Tensor | list) for each in indices)
    return _Write(base[tuple(slices)], [indices, source], is_copy)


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


def _spans_meet(a: Tensor, b: Tensor) -> bool:
    first, second = _dense_span(a), _dense_span(b)
    return max(first.start, second.start) < min(first.stop, second.stop)


def _same_places(a: Tensor, b: Tensor) -> bool:
    strides = [[stride for stride, _ in _axes(each)] for each in (a, b)]
    return _dense_span(a) == _dense_span(b) and strides[0] == strides[1]
