"""Gives a rehearsal's steps to the Recorder, once all is known about its symbols and results."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

import torch

from sirocco import _native, _torch, aten
from sirocco.aten.eager import Role
from sirocco.capturing import effects
from sirocco.capturing.numbers import Float, Integer
from sirocco.capturing.places import NOWHERE, NotRecordable, Place
from sirocco.capturing.symbols import Solution, Symbols, ValueGuard
from sirocco.capturing.trace import Handle, Step, handles_in
from sirocco.errors import Error, Unsupported
from sirocco.graph import CPU, Origin, Spec, Value
from sirocco.options import Options
from sirocco.recorder import Recorder
from sirocco.sizes import Example, Real

_ATEN = torch.ops.aten
_HOST = aten.Entry(aten.Kind.HOST)
_NO_RULE = aten.NoRule("Sirocco has no rule for this op")
_SCALAR = Example(Spec(torch.float64, CPU, (), ()))
_FLAG = Example(Spec(torch.bool, CPU, (), ()))


class Translation:
    def __init__(
        self,
        name: str,
        given: Sequence[Any],
        options: Options,
        layer_names: Mapping[int, str],
        symbols: Symbols,
        writes: bool,
    ) -> None:
        self.steps: list[Step] = []
        self.inputs: list[Any] = [None] * len(given)  # A handle or number for each that is needed.
        self.missing: dict[Handle, str] = {}  # Results that a decomposition leaves out.
        self.pins = False
        self._given = given
        self._layer_names = layer_names
        self._symbols = symbols
        self._groups = effects.overlap_groups([each.value for each in given]) if writes else {}
        self._recorder = Recorder(name, [(each.name, None) for each in given], options)
        self._graph = self._recorder.graph
        self._aliases: dict[Handle, Handle] = {}  # The views that the host makes, and of what.
        self._floats: dict[int, Value] = {}  # By id.
        self._saved_generators: list[Any] = []
        self._custom_op: str | None = None  # The first that has run.

    def note_alias(self, view: Handle, base: Handle) -> None:
        self._aliases[view] = self._aliases.get(base, base)

    def finish(self, results: Sequence[Any]) -> _native.Program:
        solution = Solution(self._symbols)
        self.pins = solution.pins or self._symbols.pins_a_float
        self._size, guards = solution.in_terms_of(self._graph.builder)
        for handle in handles_in(list(results)):
            handle.owner.is_used = True
        self._add_inputs()
        for guard in guards:
            self._set_origin("a guard", guard.place)
            self._graph.call("require", *guard[:3], "a size or an integer has left its range")
        for each in self._symbols.value_guards.values():
            self._guard_floats(each)
        reads = [i for i, step in enumerate(self.steps) if step.traits.role is Role.READ]
        for index, step in enumerate(self.steps):
            try:
                self._record(step, is_before_read=bool(reads) and index < reads[-1])
            except Unsupported as error:
                raise NotRecordable(f"{step.name}: {error}", step.place) from error
        try:
            values = list(map(self._output, results))
        except Unsupported as error:
            raise NotRecordable(str(error), NOWHERE) from error
        return self._recorder.finish(values)

    def _add_inputs(self) -> None:
        recorder = self._recorder
        for place, (given, item) in enumerate(zip(self._given, self.inputs, strict=True)):
            if type(item) is Integer:
                recorder.add_integer(given.name, self._size(item), place)
            elif type(item) is Float:
                self._floats[id(item)] = recorder.add_input(given.name, _SCALAR, place)
            elif item is not None:
                group = self._groups.get(place, -1)
                item.value = recorder.add_input(given.name, self._example(item), place, group)

    def _output(self, result: Any) -> Any:
        if type(result) is Handle and self._aliases.get(result.owner, result).given is not None:
            raise Unsupported("a result views an input as another dtype")
        if type(result) is Float:
            return Real(lambda _: self._graph("cast", self._float(result), torch.float64))
        return self._load(result)

    def _set_origin(self, name: str, place: Place) -> Origin:
        layer = self._layer_names.get(id(place.layers[-1]), "") if place.layers else ""
        origin = Origin(name, layer, place.file, place.line)
        self._graph.builder.set_origin(*origin)
        return origin

    # From the rehearsal's terms to the graph's.

    def _example(self, item: Any, dtype: torch.dtype | None = None) -> Any:
        if type(item) is not Handle:
            return [self._example(each) for each in item] if type(item) is list else _plain(item)
        shape, strides, start = item.shape, item.strides, item.start
        if item.varies:
            size = self._size
            shape, strides, start = tuple(map(size, shape)), tuple(map(size, strides)), size(start)
        return Example(
            Spec(dtype or item.dtype, item.device, shape, strides), start, item.is_strided
        )

    def _load(self, item: Any) -> Any:
        kind = type(item)
        if kind is Handle:
            if item.value is None:
                if item.owner in self.missing:
                    raise Unsupported(
                        f"it needs a result that {self.missing[item.owner]} leaves for gradients"
                    )
                item.value = self._recorder.layouts.view(item.root.value, self._example(item))
            return item.value
        if kind is list or kind is tuple:
            return [self._load(each) for each in item]
        if kind is Integer:
            return self._size(item)
        return Real(lambda device: self._float(item).to(device)) if kind is Float else item

    def _float(self, number: Any) -> Value:
        """Python's floats are computed on the CPU, whose functions are the same as Python's."""
        if type(number) is not Float:
            return self._graph("full", (), self._load(number), torch.float64, CPU)
        if id(number) not in self._floats:
            op, *operands = number.recipe or ()
            self._floats[id(number)] = self._graph(op, *map(self._float, operands))
        return self._floats[id(number)]

    def _bind(self, results: Any, values: Any) -> None:
        if type(results) is list:
            for index, each in enumerate(results):
                self._bind(each, values[index])
        elif type(results) is Handle:
            results.value = (
                self._recorder.layouts.place(values) if type(values) is Value else values
            )

    # Steps.

    def _record(self, step: Step, is_before_read: bool) -> None:
        origin = self._set_origin(step.name, step.place)
        role = step.traits.role
        if role is Role.LITERAL:
            return self._literal(step, origin)
        args = self._load(step.args)
        kwargs = {key: self._load(each) for key, each in step.kwargs.items()}
        if role is Role.READ:
            return self._read(step, args, kwargs, origin)
        if role is Role.WRITE:
            return self._write(step, args, kwargs, origin, is_before_read)
        entry, example, used = (
            aten.look_up(step.op),
            self._example(step.results),
            _used(step.results),
        )
        try:
            values = self._recorder.compile(entry, args, kwargs, example, used)
        except aten.NoRule as refusal:
            self._before_host_call(step, origin, is_before_read)
            values = self._recorder.call_host(
                step.op, entry, args, kwargs, example, used, origin, refusal
            )
        return self._bind(step.results, values) if example is not None else None

    def _literal(self, step: Step, origin: Origin) -> None:
        (tensor,), example = step.args, self._example(step.results)
        is_number = tensor.numel() == 1 and not tensor.is_complex()
        if is_number:
            op, args = _ATEN.full.default, [[], _torch.read_number(tensor)]
        else:
            op, args = _ATEN.clone.default, [self._recorder.constant("literal", tensor)]
        value = self._recorder.apply(op, args, {}, example, (), origin)
        self._recorder.note_literal(value, tensor)
        self._bind(step.results, value)

    def _before_host_call(self, step: Step, origin: Origin, is_before_read: bool) -> None:
        """A value guard that fails must leave no trace of the host calls before it."""
        if step.traits.is_custom:
            self._custom_op = self._custom_op or step.name
        elif step.traits.draws and is_before_read:
            device = handles_in([step.results, step.args, *step.kwargs.values()])[0].device
            args = [step.kwargs.get("generator"), device]
            self._saved_generators.append(
                self._host(effects.save_generator, args, object(), origin)
            )

    def _host(self, function: Any, args: Any, example: Any, origin: Origin) -> Any:
        return self._recorder.call_host(
            function, _HOST, args, {}, example, (0, 1), origin, _NO_RULE
        )

    # Writes.

    def _write(
        self, step: Step, args: Any, kwargs: dict[str, Any], origin: Origin, is_before_read: bool
    ) -> None:
        targets = step.traits.targets(step.args, step.kwargs)
        for target in targets:
            owner = target.owner
            if type(target.value) is not Value or owner in (
                *self._aliases,
                *self._aliases.values(),
            ):
                raise Unsupported(
                    "it writes to memory seen as a dtype that Sirocco lacks, or as two dtypes"
                )
            self._graph.literals.pop(owner.value.id, None)
            if owner.given is not None and owner.given not in self._recorder.wiring.written:
                self._recorder.wiring.written.append(owner.given)
        try:
            self._compile_write(step, args, step.traits.without_outs(kwargs), targets)
        except aten.NoRule as refusal:
            effects.require_apart(
                targets, handles_in([step.args, *step.kwargs.values()]), self._groups, step.traits
            )
            self._before_host_call(step, origin, is_before_read)
            example = [self._example(targets), self._example(step.results)]
            function = effects.OnCopies(step.op, step.traits)
            values = self._recorder.call_host(
                function, _HOST, args, kwargs, example, (0, 1), origin, refusal
            )
            for index, target in enumerate(targets):
                self._copy(target, values[0][index])
            if handles_in(step.results):
                self._bind(step.results, values[1])

    def _compile_write(
        self, step: Step, args: Any, kwargs: dict[str, Any], targets: list[Handle]
    ) -> None:
        if not _torch.writes_operand(step.op):
            # Its schema hides the write, which its rule makes.
            example, used = self._example(step.results), _used(step.results)
            values = self._recorder.compile(aten.look_up(step.op), args, kwargs, example, used)
            return self._bind(step.results, values)
        op = step.traits.functional
        if (
            op is None
            or handles_in(step.results)
            or (entry := aten.look_up(op)).kind is not aten.Kind.COMPUTED
        ):
            raise _NO_RULE
        if op is _ATEN.copy.default:
            if type(args[1]) is not Value:
                raise aten.NoRule("Sirocco does not have its source's dtype")
            return self._copy(targets[0], args[1].with_rank(min(args[1].rank, targets[0].rank)))
        examples = list(map(self._computed, targets, step.dtypes))
        if type(step.args[0]) is not list or "_foreach" not in step.name:
            values = self._recorder.compile(entry, args, kwargs, examples, range(len(targets)))
            for index, target in enumerate(targets):
                self._copy(target, values[index])
            return None
        # One tensor at a time, since a later one may read what an earlier one wrote.
        for index, target in enumerate(targets):
            each = [[item[index]] if type(item) is list else item for item in args]
            try:
                self._copy(
                    target, self._recorder.compile(entry, each, kwargs, [examples[index]], (0,))[0]
                )
            except aten.NoRule as refusal:
                if index:
                    raise Unsupported(
                        f"only some of its tensors can be compiled: {refusal}"
                    ) from refusal
                raise
        return None

    def _computed(self, target: Handle, dtype: torch.dtype) -> Example:
        return Example(self._graph.dense_like(self._example(target, dtype).spec))

    def _copy(self, target: Handle, source: Value) -> None:
        try:
            self._graph.call("copy_", target.value, source.cast(target.dtype).to(target.device))
        except Error as error:
            raise Unsupported(str(error)) from error

    # Guards on values.

    def _read(self, step: Step, args: Any, kwargs: dict[str, Any], origin: Origin) -> None:
        if self._custom_op is not None:
            raise Unsupported(f"it reads a value after {self._custom_op}, which must not run twice")
        value = step.results
        self.pins |= not isinstance(value, bool)
        holds = self._compile_read(step, args, origin)
        if holds is None:
            function = effects.Gives(step.op, value, kwargs)
            holds = self._host(function, args, _FLAG, origin)
        if self._saved_generators:
            example = dataclasses.replace(_FLAG, spec=_FLAG.spec._replace(device=holds.device))
            holds = self._host(
                effects.rewind_unless,
                [holds.with_rank(0), *self._saved_generators],
                example,
                origin,
            )
        self._graph.call("expect", holds, f"a value is no longer {value!r}")

    def _compile_read(self, step: Step, args: Any, origin: Origin) -> Value | None:
        graph, value, x = self._graph, step.results, args[0]
        if not all(type(each) is Value for each in args):
            return None
        if step.op is _ATEN._local_scalar_dense.default and not isinstance(value, bool):
            return effects.is_same_number(x.restride((), ()), value)
        if step.op is _ATEN.equal.default:
            if step.args[0].now().shape != step.args[1].now().shape or 0 in x.shape:
                return graph("full", (), True, torch.bool, CPU)
            flags = self._computed(step.args[0], torch.bool)
            x = self._recorder.apply(_ATEN.eq.Tensor, args, {}, flags, (), origin)
            x = graph("amin", x, list(range(x.rank))) if x.rank else x
        elif step.op not in (_ATEN._local_scalar_dense.default, _ATEN.is_nonzero.default):
            return None
        truth = x.restride((), ()).cast(torch.bool)
        return truth if value else graph("not", truth)

    def _guard_floats(self, guard: ValueGuard) -> None:
        self._set_origin("a guard", guard.place)
        if guard.op == "same":
            holds = effects.is_same_number(self._float(guard.operands[0]), guard.operands[1])
        else:
            holds = self._graph(guard.op, *map(self._float, guard.operands))
        holds = holds if guard.outcome else self._graph("not", holds)
        self._graph.call("expect", holds, "a number has changed too much")


def _plain(item: Any) -> Any:
    """A result that is a written operand needs no value of its own."""
    return None if isinstance(item, tuple) else item


def _used(results: Any) -> list[int]:
    if type(results) is not list:
        return []
    return [i for i, each in enumerate(results) if any(x.is_used for x in handles_in(each))] or [0]
