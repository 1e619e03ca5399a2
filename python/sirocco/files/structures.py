"""Nested arguments and results, with none of their own classes.

The native module reads `torch`, `flatten` and `maker` from here.
"""

import dataclasses
import enum
import types
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import torch

from sirocco import _native, _torch, runtime

MAX_DEPTH = 32


class Kind(enum.IntEnum):
    """As sirocco_node_kind."""

    TENSOR = 0
    NUMBER = 1
    CONSTANT = 2
    TUPLE = 3
    LIST = 4
    MAP = 5
    NAMED_TUPLE = 6
    OBJECT = 7
    RECORD = 8
    INPUT = 9


class Record(dict[str, Any]):
    """Stands for a Hugging Face output. Fields that are None are attributes, but not keys."""

    def __init__(self, name: str, fields: Mapping[str, Any]) -> None:
        super().__init__({key: value for key, value in fields.items() if value is not None})
        self._name = name
        self._fields = tuple(fields)

    def __getitem__(self, key: Any) -> Any:
        return super().__getitem__(key) if isinstance(key, str) else self.to_tuple()[key]

    def __getattr__(self, name: str) -> Any:
        if name in vars(self).get("_fields", ()):
            return self.get(name)
        raise AttributeError(f"the result has no field {name!r}")

    def __repr__(self) -> str:
        return f"{self._name}({', '.join(f'{key}={value!r}' for key, value in self.items())})"

    def to_tuple(self) -> tuple[Any, ...]:
        return tuple(self.values())


class Fields(tuple[Any, ...]):
    """Stands for a named tuple. Python's own would be made by running text from the file."""

    _name: str
    _fields: tuple[str, ...]

    def __getattribute__(self, name: str) -> Any:
        # A field may be called `index` or `count`.
        if not name.startswith("_") and name in self._fields:
            return self[self._fields.index(name)]
        return super().__getattribute__(name)

    def __repr__(self) -> str:
        return f"{self._name}({', '.join(f'{k}={v!r}' for k, v in self._asdict().items())})"

    def _asdict(self) -> dict[str, Any]:
        return dict(zip(self._fields, self, strict=True))


def maker(kind: int, name: str, keys: Sequence[Any]) -> Callable[[list[Any]], Any]:
    """Gives a function from the items of a part of a result to that part."""
    fields = tuple(keys)

    def make(items: list[Any]) -> Any:
        if kind == Kind.NAMED_TUPLE:
            made = Fields(items)
            made._name, made._fields = name, fields
            return made
        by_key = dict(zip(fields, items, strict=True))
        if kind == Kind.RECORD:
            return Record(name, by_key)
        return by_key if kind == Kind.MAP else types.SimpleNamespace(**by_key)

    return make


def is_constant(item: object) -> bool:
    return _native.is_constant(runtime.core, item)


def take_apart(item: Any) -> tuple[Kind, list[tuple[Any, Any]]] | None:
    """A container's kind, and its items with their keys. None for anything else."""
    if isinstance(item, tuple | list):
        names = getattr(item, "_fields", None) or getattr(type(item), "__match_args__", None)
        if isinstance(item, tuple) and names and len(names) == len(item):
            return Kind.NAMED_TUPLE, list(zip(names, item, strict=True))
        return Kind.TUPLE if isinstance(item, tuple) else Kind.LIST, list(enumerate(item))
    if callable(item) or isinstance(item, torch.Tensor | enum.Enum | types.ModuleType):
        return None
    fields = dataclasses.fields(item) if dataclasses.is_dataclass(item) else ()
    attributes = {each.name: getattr(item, each.name, None) for each in fields}
    if isinstance(item, Mapping):
        return (Kind.RECORD if fields else Kind.MAP), list((attributes | dict(item)).items())
    if not fields and not getattr(item, "__dict__", None):
        return None
    return Kind.OBJECT, list((attributes or vars(item)).items())


def leaves(
    path: str, item: Any, is_leaf: Callable[[Any], bool], depth: int = 0
) -> Iterator[tuple[str, Any]]:
    """The constants and other leaves in an argument, each under its path."""
    if is_leaf(item) or is_constant(item):
        yield path, item
        return
    parts = take_apart(item)
    if parts is None or depth == MAX_DEPTH:
        what = "nests too deep" if parts else f"is a {type(item).__name__}"
        raise TypeError(
            f"the argument {path!r} {what}; a file takes tensors, constants and containers of them"
        )
    kind, items = parts
    if not items:
        yield path, ()
    for position, (key, each) in enumerate(items):
        step = position if kind is Kind.NAMED_TUPLE else key
        yield from leaves(f"{path}.{step}", each, is_leaf, depth + 1)


def flatten(name: str, argument: Any) -> list[tuple[str, Any]]:
    """The tensors and constants in one argument of a loaded file."""
    found = list(leaves(name, argument, torch.is_tensor))
    for path, leaf in found:
        if torch.is_tensor(leaf) and not _torch.is_plain(leaf):
            raise TypeError(f"the argument {path!r} is a subclass, or not a plain strided tensor")
    return found
