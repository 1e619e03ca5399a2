"""Describes a program's arguments, weights and result for the native module to save."""

import enum
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import torch

from sirocco import _native
from sirocco.errors import Unsupported
from sirocco.files.structures import MAX_DEPTH, Kind, is_constant, leaves, take_apart
from sirocco.recorder import can_hold


class Role(enum.IntEnum):
    """As sirocco_role."""

    ARGUMENT = 0
    REAL = 1
    WEIGHT = 2
    CONSTANT = 3


class Binding(NamedTuple):
    role: Role
    name: str
    input: int = -1  # Of the graph.
    value: Any = None


class Node(NamedTuple):
    kind: Kind
    key: Any = None
    output: int = 0
    constant: Any = None
    type_name: str = ""
    items: Sequence["Node"] = ()


class Draft(NamedTuple):
    program: _native.Program
    bindings: list[Binding]
    result: Node


@dataclass
class Contents:
    drafts: list[Draft]
    parameters: list[str]  # The names of the arguments that may go by position.
    defaults: dict[str, Any] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)  # On what was left out.

    def gpus(self) -> set[torch.device]:
        held = (each.value for draft in self.drafts for each in draft.bindings)
        return {each.device for each in held if torch.is_tensor(each) and each.is_cuda}


class Drafter:
    def __init__(
        self,
        program: _native.Program,
        given: Sequence[tuple[str, Any]],
        input_type: type,
        result_type: type,
    ) -> None:
        """`given` has a name and a value for each of the program's arguments.

        In a description, the two types mark those arguments and its results by `position`.
        """
        self._program = program
        self._input_type = input_type
        self._result_type = result_type
        places, self._results, extras, self._numbers = _native.wiring_of(program)
        self._frame = [*given, *(("constant", each) for each in extras)]
        self._inputs = {place: position for position, place in enumerate(places)}
        self._bindings: list[Binding] = []
        self._passed: set[int] = set()

    def draft(self, arguments: Mapping[str, Any], result: Any) -> Draft:
        """The values that `arguments` marks are only examples. The others are the weights."""
        for name, argument in arguments.items():
            try:
                found = list(leaves(name, argument, lambda x: isinstance(x, self._input_type)))
            except TypeError as error:
                raise Unsupported(str(error)) from None
            self._bindings += [self._bind(path, leaf) for path, leaf in found]
        for place in sorted(self._inputs.keys() - self._passed):
            self._hold(place)
        node = self._node("the result", result, 1)
        return Draft(self._program, self._bindings, node)

    def _position(self, place: int) -> int:
        """Among the graph's inputs, which gain those that it does not read."""
        return self._inputs.setdefault(place, len(self._inputs))

    def _bind(self, path: str, leaf: Any) -> Binding:
        if is_constant(leaf):
            return Binding(Role.CONSTANT, path, value=leaf)
        self._passed.add(leaf.position)
        example = self._frame[leaf.position][1]
        if isinstance(example, float):
            return Binding(Role.REAL, path, self._position(leaf.position), _scalar(example))
        if leaf.position not in self._inputs and not can_hold(example):
            raise Unsupported(f"the argument {path!r} has a dtype or layout that Sirocco lacks")
        return Binding(Role.ARGUMENT, path, self._position(leaf.position), example)

    def _hold(self, place: int) -> None:
        name, value = self._frame[place]
        value = _scalar(value) if isinstance(value, float) else value
        self._bindings.append(Binding(Role.WEIGHT, name, self._position(place), value))

    def _node_at(self, path: str, place: int, depth: int) -> Node:
        if (output := place - len(self._frame)) >= 0:
            return Node(Kind.NUMBER if self._numbers[output] else Kind.TENSOR, output=output)
        value = self._frame[place][1]
        if place not in self._passed and not can_hold(value):
            return self._node(path, value, depth)
        if place not in self._inputs:
            self._hold(place)
        return Node(Kind.INPUT, output=self._inputs[place])

    def _node(self, path: str, item: Any, depth: int) -> Node:
        marked: Any = item
        if isinstance(item, self._input_type):
            return self._node_at(path, marked.position, depth)
        if isinstance(item, self._result_type):
            return self._node_at(path, self._results[marked.position], depth)
        parts = take_apart(item)
        if parts is None and is_constant(item):
            return Node(Kind.CONSTANT, constant=item)
        if parts is None or depth == MAX_DEPTH:
            what = "nests too deep" if parts else f"is a {type(item).__name__}"
            raise Unsupported(f"{path} {what}, which a file cannot hold")
        kind, pairs = parts
        items = []
        for key, each in pairs:
            if kind is Kind.OBJECT and callable(each):
                continue  # Only an object's data is kept.
            if not is_constant(key):
                raise Unsupported(f"{path} has the key {key!r}, which a file cannot hold")
            node = self._node(f"{path}[{key!r}]", each, depth + 1)
            items.append(node._replace(key=key if kind >= Kind.MAP else None))
        name = type(item).__name__ if kind > Kind.MAP else ""
        return Node(kind, type_name=name, items=items)


def _scalar(real: float) -> torch.Tensor:
    return torch.tensor(real, dtype=torch.float64, device="cpu")
