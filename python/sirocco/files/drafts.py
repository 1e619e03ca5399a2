"""Describes a program's arguments, weights and result for the native module to save."""

import enum
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import torch

from sirocco import _native
from sirocco.errors import Unsupported
from sirocco.files.structures import MAX_DEPTH, Kind, is_constant, leaves, take_apart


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
    """In a description, `input_type` and `result_type` mark the program's own by `position`."""

    def __init__(self, program: _native.Program, input_type: type, result_type: type) -> None:
        self._program = program
        self._input_type = input_type
        self._result_type = result_type
        places, self._results, self._extras, self._numbers = _native.wiring_of(program)
        self._inputs = {place: position for position, place in enumerate(places)}

    def draft(
        self,
        given: Sequence[tuple[str, Any]],
        arguments: Mapping[str, Any],
        result: Any,
    ) -> Draft:
        """`given` has a name for each of the program's arguments, and a value.

        Of those that `arguments` marks only the type counts. The others are weights.
        """
        self._frame = [*given, *(("constant", each) for each in self._extras)]
        bindings = []
        self._passed: set[int] = set()
        for name, argument in arguments.items():
            try:
                found = list(leaves(name, argument, lambda x: isinstance(x, self._input_type)))
            except TypeError as error:
                raise Unsupported(str(error)) from None
            bindings += [self._bind(path, leaf) for path, leaf in found]
        for place, position in self._inputs.items():
            if place not in self._passed:
                name, value = self._frame[place]
                if isinstance(value, float):
                    value = torch.tensor(value, dtype=torch.float64, device="cpu")
                bindings.append(Binding(Role.WEIGHT, name, position, value))
        return Draft(self._program, bindings, self._node("the result", result, 1))

    def _bind(self, path: str, leaf: Any) -> Binding:
        if is_constant(leaf):
            return Binding(Role.CONSTANT, path, value=leaf)
        if leaf.position not in self._inputs:
            raise Unsupported(f"the argument {path!r} has a dtype or layout that Sirocco lacks")
        self._passed.add(leaf.position)
        is_real = isinstance(self._frame[leaf.position][1], float)
        return Binding(Role.REAL if is_real else Role.ARGUMENT, path, self._inputs[leaf.position])

    def _node_at(self, path: str, place: int, depth: int) -> Node:
        if place in self._inputs and (place in self._passed or torch.is_tensor(self._at(place))):
            return Node(Kind.INPUT, output=self._inputs[place])
        if place < len(self._frame):
            return self._node(path, self._at(place), depth)
        output = place - len(self._frame)
        return Node(Kind.NUMBER if self._numbers[output] else Kind.TENSOR, output=output)

    def _at(self, place: int) -> Any:
        return self._frame[place][1]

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
