"""Records ATen calls as a graph. A front end gives each call with an example of its result."""

import collections
import functools
from collections.abc import Collection, Iterator, Sequence
from typing import Any

import torch
from torch.fx.node import map_aggregate

from sirocco import _native, _torch, aten
from sirocco.errors import Error, Unsupported
from sirocco.graph import CPU, DTYPES, MAX_RANK, Graph, Origin, Size, Value
from sirocco.host_calls import HostCall, Opaque, Operand, Path, Wiring, follow
from sirocco.layouts import Layouts
from sirocco.options import Options
from sirocco.sizes import Example, Real, Sizes


def can_hold(example: object) -> bool:
    """Whether this is a tensor that a graph can have."""
    if isinstance(example, Example):
        dtype, device, shape, _ = example.spec
        return example.is_strided and _has_type(dtype, device, len(shape))
    return (
        isinstance(example, torch.Tensor)
        and _has_type(example.dtype, example.device, example.dim())
        and _torch.is_strided(example)
    )


def _has_type(dtype: torch.dtype, device: torch.device, rank: int) -> bool:
    return dtype in DTYPES and rank <= MAX_RANK and (device == CPU or device.type == "cuda")


class Recorder:
    def __init__(self, name: str, inputs: Sequence[tuple[str, Any]], options: Options) -> None:
        """`inputs` has a name and an example for each argument. One of None stays outside."""
        self._options = options
        self._graph = self._new_graph(name)
        self._sizes = Sizes(self._graph)
        self._layouts = Layouts(self._graph, self._sizes)
        self._wiring = Wiring(len(inputs))
        self._places: dict[int, int] = {}  # Of the input tensors in the frame, by id.
        self._sizes.declare([size for _, example in inputs for size in _integers_of(example)])
        self.inputs = [self.add_input(*each, place) for place, each in enumerate(inputs)]

    @property
    def graph(self) -> Graph:
        return self._graph

    @property
    def layouts(self) -> Layouts:
        return self._layouts

    @property
    def wiring(self) -> Wiring:
        return self._wiring

    @property
    def makes_host_calls(self) -> bool:
        return bool(self._wiring.host_calls)

    def constant(self, name: str, item: object) -> Any:
        return self.add_input(name, item, self._wiring.add_extra(item))

    def fix(self, value: Any) -> None:
        """Marks one of `inputs` as a weight: what follows from weights alone is done only once.

        While the program lives, a tensor given there at one address must hold the same values.
        """
        if isinstance(value, Value):
            self._graph.builder.fix_input(value.id)

    def note_literal(self, value: Any, literal: torch.Tensor) -> None:
        """`value` is a copy of a tensor that torch made of a number, as in `x[mask] = 0`."""
        if isinstance(value, Value) and value.rank == 0 and value.device == CPU:
            self._graph.literals[value.id] = _torch.read_number(literal)

    def number(self, example: Any) -> Any:
        """What stands for a Python number, symbolic or not, in a call's arguments."""
        if isinstance(example, torch.SymInt):
            return self._sizes.integer(example)
        if isinstance(example, torch.SymFloat):
            expr = _torch.expression(example)
            return (
                float(expr) if expr.is_Number else Real(functools.partial(self._sizes.real, expr))
            )
        if isinstance(example, torch.SymBool):
            raise Unsupported(f"the condition {example} is needed while the graph runs")
        return example

    def apply(
        self,
        op: Any,
        args: Sequence[Any],
        kwargs: dict[str, Any],
        example: Any,
        used: Collection[int],
        origin: Origin,
        is_idle_draw: bool = False,
    ) -> Any:
        """Gives what stands for the result. Of several results, only the `used` ones are there."""
        self._graph.builder.set_origin(*origin)
        entry = aten.look_up(op)
        try:
            return self.compile(entry, args, kwargs, example, used)
        except aten.NoRule as refusal:
            call = op, entry, args, kwargs, example, used
            return self.call_host(*call, origin, refusal, is_idle_draw)

    def compile(
        self,
        entry: aten.Entry,
        args: Sequence[Any],
        kwargs: dict[str, Any],
        example: Any,
        used: Collection[int],
    ) -> Any:
        """The half of `apply` that uses the table. It may raise NoRule."""
        if entry.kind is aten.Kind.IGNORED:
            return None
        paths = list(_paths(example, used))
        results = self._compile(entry, args, kwargs, [follow(example, p) for p in paths], paths)
        return _nest(dict(zip(paths, results, strict=True)))

    def call_host(
        self,
        function: Any,
        entry: aten.Entry,
        args: Sequence[Any],
        kwargs: dict[str, Any],
        example: Any,
        used: Collection[int],
        origin: Origin,
        refusal: aten.NoRule,
        is_idle_draw: bool = False,
    ) -> Any:
        """The other half. An idle draw only moves the random stream, so `strict` allows it."""
        if self._options.strict and not is_idle_draw:
            raise Unsupported(f"it would be a host call: {refusal}") from refusal
        if not entry.runs_on_host(args):
            raise Unsupported(str(refusal)) from refusal
        paths = list(_paths(example, used))
        results = self._call_host(function, entry, args, kwargs, example, paths, origin)
        self._wiring.host_calls[-1].reason = str(refusal)
        return _nest(dict(zip(paths, results, strict=True)))

    def finish(self, results: Sequence[Any]) -> _native.Program:
        wiring = self._wiring
        outputs: dict[Any, int] = {}
        for result in results:
            if isinstance(result, _native.Size | Real) or (
                isinstance(result, Value) and result.id not in self._places
            ):
                outputs.setdefault(result, len(outputs))
        places = [None if result in outputs else self._place_of(result) for result in results]
        first = wiring.argument_count + len(wiring.extras)
        wiring.results = [
            first + outputs[result] if place is None else place
            for result, place in zip(results, places, strict=True)
        ]
        wiring.numbers = [isinstance(output, Real) for output in outputs]
        wiring.outputs = [self._place(output) for output in outputs]
        sharers = collections.Counter(x.root for x in wiring.outputs if isinstance(x, Value))
        wiring.views = [
            isinstance(x, Value)
            and self._layouts.is_view(x)
            and (self._layouts.is_input(x) or sharers[x.root] > 1)
            for x in wiring.outputs
        ]
        return _native.Program(self._graph.builder, wiring)

    def add_integer(self, name: str, size: Size, place: int) -> Size:
        self._graph.builder.add_integer_input(name, size)
        self._wiring.inputs.append(place)
        return size

    def add_input(self, name: str, example: Any, place: int, overlap_group: int = -1) -> Any:
        """Gives what stands for the item at `place` in the frame."""
        if isinstance(example, torch.SymInt):
            return self.add_integer(name, self._sizes.integer(example), place)
        if not can_hold(example):
            return example if isinstance(example, int | float) else Opaque(place)
        value = self._layouts.add_input(name, example, overlap_group)
        self._wiring.inputs.append(place)
        self._places[value.id] = place
        return value

    def _new_graph(self, name: str) -> Graph:
        return Graph(name, self._options.fast_math)

    def _place_of(self, result: Any) -> int:
        if isinstance(result, Value):
            return self._places[result.id]
        return result.place if isinstance(result, Opaque) else self._wiring.add_extra(result)

    def _place(self, item: Any) -> Any:
        if isinstance(item, Real):
            return item.on(CPU)
        return self._layouts.place(item) if isinstance(item, Value) else item

    def _compile(
        self,
        entry: aten.Entry,
        args: Sequence[Any],
        kwargs: dict[str, Any],
        examples: list[Any],
        paths: list[Path],
    ) -> list[Any]:
        if entry.kind is aten.Kind.HOST:
            raise aten.NoRule("Sirocco has no rule for this op")
        kinds = set(map(type, _leaves([*args, *kwargs.values()])))
        if Opaque in kinds or not all(map(can_hold, examples)):
            raise aten.NoRule("Sirocco does not have its dtype, device or layout")
        if Real in kinds and not entry.takes_reals:
            raise aten.NoRule("one of its numbers depends on sizes")
        if entry.kind is aten.Kind.VIEW:
            return self._view(entry, args, kwargs, examples)
        return self._apply_rule(entry, args, kwargs, examples, paths)

    def _view(
        self, entry: aten.Entry, args: Sequence[Any], kwargs: dict[str, Any], examples: list[Any]
    ) -> list[Value]:
        base = self._layouts.place(args[0])
        if any(example.dtype != base.dtype for example in examples):
            raise aten.NoRule("it views memory as another dtype")
        if entry.rule is not None:
            entry.rule(aten.Call(self._graph, self._layouts, {}), base, *args[1:], **kwargs)
        return [self._layouts.view(base, example) for example in examples]

    def _apply_rule(
        self,
        entry: aten.Entry,
        args: Sequence[Any],
        kwargs: dict[str, Any],
        examples: list[Any],
        paths: list[Path],
    ) -> list[Value]:
        graph = self._graph
        indices = [path[0] if path else 0 for path in paths]
        specs = [self._sizes.spec(example) for example in examples]
        dense = {index: graph.dense_like(spec) for index, spec in zip(indices, specs, strict=True)}
        older = graph.newest
        try:
            made = entry.apply(aten.Call(graph, self._layouts, dense), args, kwargs)
            if entry.kind is aten.Kind.WRITE:
                return list(made)
            results: list[Value] = []
            for index, spec, example in zip(indices, specs, examples, strict=True):
                value = made[index]
                fresh = value.root > older and all(value.root != each.root for each in results)
                start = example.storage_offset()
                results.append(self._layouts.settle(value, spec, dense[index], start, fresh))
            return results
        except (Error, OverflowError) as error:
            # Torch will run the op, or raise what eager raises.
            raise aten.NoRule(str(error)) from error

    def _call_host(
        self,
        op: Any,
        entry: aten.Entry,
        args: Sequence[Any],
        kwargs: dict[str, Any],
        example: Any,
        paths: list[Path],
        origin: Origin,
    ) -> list[Any]:
        operands: list[Any] = []

        def pass_operand(item: Any) -> Any:
            if not isinstance(item, Value | _native.Size | Real):
                return item
            operands.append(self._place(item))
            return Operand(len(operands) - 1, is_number=isinstance(item, Real))

        templates: Any = map_aggregate((args, kwargs), pass_operand)
        call = HostCall(entry.on_host or op, origin, templates[0], templates[1], entry.may_alias)
        results: dict[Path, Any] = {}
        for path in paths:
            item = follow(example, path)
            if can_hold(item) and (path[0] if path else 0) < entry.opaque_from:
                call.returned.append(path)
            elif isinstance(item, int | torch.SymInt):
                results[path] = self.number(item)
            else:
                results[path] = Opaque(self._wiring.add_extra())
                call.kept.append((path, results[path]))

        examples = [follow(example, path) for path in call.returned]
        specs = [self._sizes.spec(each) for each in examples]
        dense = [self._graph.dense_like(spec) for spec in specs]
        calls = self._wiring.host_calls
        made = self._graph.builder.host_call(len(calls), origin.op, operands, dense)
        calls.append(call)
        for i, value in enumerate(self._graph.adopt(made)):
            start = examples[i].storage_offset()
            results[call.returned[i]] = self._layouts.settle(value, specs[i], dense[i], start, True)
        return [results[path] for path in paths]


def _integers_of(example: Any) -> Sequence[Any]:
    if can_hold(example):
        return [*example.shape, *example.stride()]
    return [example] if isinstance(example, torch.SymInt) else []


def _leaves(items: Sequence[Any]) -> Iterator[Any]:
    for item in items:
        if isinstance(item, list | tuple):
            yield from _leaves(item)
        else:
            yield item


def _paths(example: Any, used: Collection[int] | None, prefix: Path = ()) -> Iterator[Path]:
    if isinstance(example, list | tuple):
        for index, item in enumerate(example):
            if used is None or index in used:
                yield from _paths(item, None, (*prefix, index))
    elif example is not None:
        yield prefix


def _nest(results: dict[Path, Any]) -> Any:
    """Puts results where indexing finds them, with None everywhere else."""
    if () in results:
        return results[()]
    groups: dict[int, dict[Path, Any]] = collections.defaultdict(dict)
    for path, result in results.items():
        groups[path[0]][path[1:]] = result
    return collections.defaultdict(lambda: None, {i: _nest(group) for i, group in groups.items()})
