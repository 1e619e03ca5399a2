"""Gives a rehearsal's steps to the Recorder, once all is known about its symbols and results."""

import collections
import contextlib
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import torch

from sirocco import _native, _torch, aten
from sirocco.aten.eager import Role
from sirocco.capturing import effects
from sirocco.capturing.numbers import Computed, Count, Float, Integer
from sirocco.capturing.places import NOWHERE, NotRecordable, Place
from sirocco.capturing.symbols import Solution, Symbols, ValueGuard
from sirocco.capturing.trace import Handle, Step, Trace, handles_in
from sirocco.checking import new_recorder
from sirocco.errors import Error, Unsupported
from sirocco.forms import stride_order
from sirocco.graph import CPU, Origin, Spec, Value
from sirocco.options import Options
from sirocco.sizes import Example, Real

_ATEN = torch.ops.aten
_ITEM = _ATEN._local_scalar_dense.default
_HOST = aten.Entry(aten.Kind.HOST)
_NO_RULE = "Sirocco has no rule for this op"
_GUARD = "a guard"


def _scalar(dtype: torch.dtype, device: torch.device = CPU) -> Example:
    return Example(Spec(dtype, device, (), ()))


class Translation:
    def __init__(
        self,
        trace: Trace,
        symbols: Symbols,
        given: Sequence[Any],
        name: str,
        options: Options,
        layer_names: Mapping[int, str],
    ) -> None:
        self._trace = trace
        self._symbols = symbols
        self._given = given
        self._layer_names = layer_names
        self._recorder = new_recorder(name, [(each.name, None) for each in given], options)
        self._graph = self._recorder.graph
        self._origin = Origin("")
        writes = any(step.traits.role is Role.WRITE for step in trace.steps)
        self._groups = effects.overlap_groups([each.value for each in given]) if writes else {}
        self._aliased = {*trace.aliases, *trace.aliases.values()}
        self._numbers: dict[int, Value] = {}  # Each Computed, by id.
        self._guards_follow = False  # Whether a guard on a value comes after the present step.
        self._saved_generators: list[Any] = []
        self._custom_op: str | None = None  # The first that has run.
        self.host_steps: list[Step] = []  # Those that became host calls.
        solution = Solution(symbols)
        self._size, self._size_guards = solution.in_terms_of(self._graph.builder)
        self.pins = solution.pins or symbols.pins_a_value
        self.delays_writes = False  # Whether a write to an input waits for a guard on a value.

    def finish(self, results: Sequence[Any]) -> _native.Program:
        for handle in handles_in(list(results)):
            handle.owner.is_used = True
        self._add_inputs()
        for guard in self._size_guards:
            with self._at(_GUARD, guard.place):
                self._graph.call("require", *guard[:3], "a size or an integer has left its range")
        self._record_steps()
        with self._at("a result", NOWHERE):
            self._check_aliases(handles_in(list(results)))
            values = list(map(self._output, results))
        return self._recorder.finish(values)

    def _add_inputs(self) -> None:
        recorder = self._recorder
        for place, (given, item) in enumerate(zip(self._given, self._trace.inputs, strict=True)):
            if type(item) is Integer:
                recorder.add_integer(given.name, self._size(item), place)
            elif type(item) is Float:
                example = _scalar(torch.float64)
                self._numbers[id(item)] = recorder.add_input(given.name, example, place)
            elif item is not None:
                group = self._groups.get(place, -1)
                item.value = recorder.add_input(given.name, self._example(item), place, group)
                if given.is_fixed:
                    recorder.fix(item.value)
                if type(item.value) is Value and _may_hide_an_axis(item):
                    order = stride_order(given.value.shape, given.value.stride())
                    recorder.wiring.axis_orders.append((len(recorder.wiring.inputs) - 1, order))

    def _record_steps(self) -> None:
        steps = self._trace.steps
        guards = collections.defaultdict(list)
        for guard in self._symbols.value_guards.values():
            guards[min(guard.position, len(steps))].append(guard)
        reads = [i for i, step in enumerate(steps) if _is_guarded_read(step)]
        last_guard = max([0, *guards, *reads])
        for position in range(len(steps) + 1):
            for guard in guards.get(position, ()):
                with self._at(_GUARD, guard.place):
                    self._guard_numbers(guard)
            self._guards_follow = position < last_guard
            for step in steps[position : position + 1]:
                with self._at(step.name, step.place):
                    self._record(step)

    def _check_aliases(self, results: Sequence[Handle]) -> None:
        """The host makes its views of a copy, so the caller must see nothing else of the memory."""
        owners = {each.owner for each in results}
        storages = [self._trace.aliases.get(owner, owner) for owner in owners]
        if any(each.given is not None for each in map(self._trace.aliases.get, owners) if each):
            raise Unsupported("it views an input as another dtype")
        if len(set(storages)) < len(storages):
            raise Unsupported("it views another result as another dtype")

    def _output(self, result: Any) -> Any:
        if isinstance(result, Computed):
            # A float that was passed in has no storage to deliver.
            return Real(lambda _: self._graph("cast", self._number(result), result.dtype))
        return self._load(result)

    @contextlib.contextmanager
    def _at(self, name: str, place: Place) -> Iterator[None]:
        layer = self._layer_names.get(id(place.layers[-1]), "") if place.layers else ""
        self._origin = Origin(name, layer, place.file, place.line)
        self._graph.builder.set_origin(*self._origin)
        try:
            yield
        except Unsupported as error:
            raise NotRecordable(f"{name}: {error}", place) from error

    # From the rehearsal's terms to the graph's.

    def _example(self, item: Any) -> Any:
        if type(item) is list:
            return [self._example(each) for each in item]
        if type(item) is not Handle:
            return None if isinstance(item, tuple) else item  # A written operand has its value.
        shape, strides, start = item.shape, item.strides, item.start
        if item.varies:
            size: Any = self._size
            shape, strides, start = tuple(map(size, shape)), tuple(map(size, strides)), size(start)
        return Example(Spec(item.dtype, item.device, shape, strides), start, item.is_strided)

    def _dense(self, handle: Handle, dtype: torch.dtype) -> Example:
        return Example(self._graph.dense_like(self._example(handle).spec._replace(dtype=dtype)))

    def _load(self, item: Any) -> Any:
        kind = type(item)
        if kind is Handle:
            if item.value is None:
                if op := self._trace.missing.get(item.owner):
                    raise Unsupported(f"it needs a result that {op} leaves for gradients")
                item.value = self._recorder.layouts.view(item.root.value, self._example(item))
            return item.value
        if kind is list or kind is tuple:
            return [self._load(each) for each in item]
        if kind is Integer:
            return self._size(item)
        if kind is not Float and kind is not Count:
            return item
        if item.is_pinned:
            return item.current
        return Real(lambda device: self._number(item).cast(item.dtype).to(device), kind is Count)

    def _number(self, number: Any) -> Value:
        """In f64, and on the CPU, whose functions are the same as Python's."""
        if not isinstance(number, Computed):
            return self._graph("full", (), self._load(number), torch.float64, CPU)
        if id(number) not in self._numbers:
            op, *operands = number.recipe or ()
            values = list(map(self._number, operands))
            value = self._graph(op, *values)
            # Python's remainder has the divisor's sign even if it is zero, and an int's zero none.
            value = self._graph("copysign", value, values[1]) if op == "mod" else value
            self._numbers[id(number)] = value + 0.0 if type(number) is Count else value
        return self._numbers[id(number)]

    def _bind(self, results: Any, values: Any) -> None:
        if type(results) is list:
            for index, each in enumerate(results):
                self._bind(each, values[index])
        elif type(results) is Handle:
            place = self._recorder.layouts.place
            results.value = place(values) if type(values) is Value else values

    # Steps.

    def _record(self, step: Step) -> None:
        role = step.traits.role
        args = self._load(step.args)
        kwargs = {key: self._load(each) for key, each in step.kwargs.items()}
        if role is Role.LITERAL:
            self._literal(args[0], step.results)
        elif role is Role.READ:
            self._read(step, args, kwargs)
        elif role is Role.WRITE:
            self._write(step, args, kwargs)
        else:
            self._compute(step, args, kwargs)

    def _compute(self, step: Step, args: Any, kwargs: dict[str, Any]) -> None:
        recorder, entry = self._recorder, aten.look_up(step.op)
        call = entry, args, kwargs, self._example(step.results), _used(step.results)
        try:
            values = recorder.compile(*call)
        except aten.NoRule as refusal:
            self._before_host_call(step)
            values = recorder.call_host(step.op, *call, self._origin, refusal, _is_idle_draw(step))
        self._bind(step.results, values)

    def _literal(self, tensor: torch.Tensor, handle: Handle) -> None:
        args: list[Any]
        if tensor.numel() == 1 and not tensor.is_complex():
            op, args = _ATEN.full.default, [list(tensor.shape), _torch.read_number(tensor)]
        else:
            op, args = _ATEN.clone.default, [self._recorder.constant("literal", tensor)]
        value = self._recorder.apply(op, args, {}, self._example(handle), (), self._origin)
        self._recorder.note_literal(value, tensor)
        self._bind(handle, value)

    def _before_host_call(self, step: Step) -> None:
        """A guard on a value that fails must leave no trace of the host calls before it."""
        self.host_steps.append(step)
        if step.traits.is_custom:
            self._custom_op = self._custom_op or step.name
        elif step.traits.draws and self._guards_follow:
            args = [step.kwargs.get("generator"), step.tensors[0].device]
            self._saved_generators.append(self._host(effects.save_generator, args, {}, object()))

    def _host(
        self, function: Any, args: Any, kwargs: Any, example: Any, why: aten.NoRule | None = None
    ) -> Any:
        call = function, _HOST, args, kwargs, example, (0, 1)
        return self._recorder.call_host(*call, self._origin, why or aten.NoRule(_NO_RULE))

    # Writes.

    def _write(self, step: Step, args: Any, kwargs: dict[str, Any]) -> None:
        targets = step.traits.targets(step.args, step.kwargs)
        for target in targets:
            self._note_write(target)
        try:
            self._compile_write(step, args, step.traits.without_outs(kwargs), targets)
        except aten.NoRule as refusal:
            effects.require_apart(targets, step.operands, self._groups, step.traits)
            self._before_host_call(step)
            example = self._example([targets, step.results])
            values = self._host(
                effects.OnCopies(step.op, step.traits), args, kwargs, example, refusal
            )
            for index, target in enumerate(targets):
                self._copy(target, values[0][index])
            if handles_in(step.results):
                self._bind(step.results, values[1])

    def _note_write(self, target: Handle) -> None:
        owner, written = target.owner, self._recorder.wiring.written
        if type(target.value) is not Value or owner in self._aliased:
            raise Unsupported("it writes to a dtype that Sirocco lacks, or to memory seen as two")
        self._graph.literals.pop(owner.value.id, None)
        self.delays_writes |= owner.given is not None and self._guards_follow
        if owner.given is not None and owner.given not in written:
            written.append(owner.given)

    def _compile_write(
        self, step: Step, args: Any, kwargs: dict[str, Any], targets: list[Handle]
    ) -> None:
        op, compile_op = step.traits.functional, self._recorder.compile
        if not _torch.writes_operand(step.op):
            # Its schema hides the write, which its rule makes.
            example, used = self._example(step.results), _used(step.results)
            self._bind(step.results, compile_op(aten.look_up(step.op), args, kwargs, example, used))
        elif op is None or handles_in(step.results):
            raise aten.NoRule(_NO_RULE)
        elif op is _ATEN.copy.default and type(args[1]) is Value:
            self._copy(targets[0], args[1].with_rank(min(args[1].rank, targets[0].rank)))
        elif step.traits.is_for_each:
            self._compile_each(step, args, kwargs, targets)
        else:
            examples = list(map(self._dense, targets, step.dtypes))
            values = compile_op(aten.look_up(op), args, kwargs, examples, range(len(targets)))
            for index, target in enumerate(targets):
                self._copy(target, values[index])

    def _compile_each(
        self, step: Step, args: Any, kwargs: dict[str, Any], targets: list[Handle]
    ) -> None:
        """One tensor at a time, since a later one may read what an earlier one wrote."""
        entry = aten.look_up(step.traits.functional)
        for index, target in enumerate(targets):
            own = [[item[index]] if type(item) is list else item for item in args]
            example = [self._dense(target, step.dtypes[index])]
            try:
                values = self._recorder.compile(entry, own, kwargs, example, (0,))
            except aten.NoRule as refusal:
                if index == 0:
                    raise
                raise Unsupported(f"only some of its tensors compile: {refusal}") from refusal
            self._copy(target, values[0])

    def _copy(self, target: Handle, source: Value) -> None:
        try:
            self._graph.call("copy_", target.value, source.cast(target.dtype).to(target.device))
        except Error as error:
            raise Unsupported(str(error)) from error

    # Guards on values.

    def _read(self, step: Step, args: Any, kwargs: dict[str, Any]) -> None:
        value = step.results
        if isinstance(value, Computed):
            # A copy, since the tensor may be written before the number is used.
            copy = self._graph("cast", args[0].restride((), ()), torch.float64)
            self._numbers[id(value)] = copy.to(CPU)
            return
        self.pins |= not isinstance(value, bool)
        holds = self._compile_read(step, args)
        if holds is None:
            holds = self._host(effects.Gives(step.op, value), args, kwargs, _scalar(torch.bool))
        self._expect(holds, f"a value is no longer {value!r}")

    def _compile_read(self, step: Step, args: Any) -> Value | None:
        graph, value, x = self._graph, step.results, args[0]
        if not all(type(each) is Value for each in args):
            return None
        if step.op is _ITEM and not isinstance(value, bool):
            return effects.is_same_number(x.restride((), ()), value)
        if step.op is _ATEN.equal.default:
            if 0 in x.shape:
                return graph("full", (), True, torch.bool, CPU)
            flags = self._dense(step.args[0], torch.bool)
            x = self._recorder.apply(_ATEN.eq.Tensor, args, {}, flags, (), self._origin)
            x = graph("amin", x, list(range(x.rank))) if x.rank else x
        elif step.op not in (_ITEM, _ATEN.is_nonzero.default):
            return None
        truth: Value = x.restride((), ()).cast(torch.bool)
        return truth if value else graph("not", truth)

    def _guard_numbers(self, guard: ValueGuard) -> None:
        if guard.op == "same":
            holds = effects.is_same_number(self._number(guard.operands[0]), guard.operands[1])
        else:
            holds = self._graph(guard.op, *map(self._number, guard.operands))
        holds = holds if guard.outcome else self._graph("not", holds)
        self._expect(holds, "a number has left its range")

    def _expect(self, holds: Value, problem: str) -> None:
        if self._custom_op is not None:
            raise Unsupported(f"it reads a value after {self._custom_op}, which must not run twice")
        if self._saved_generators:
            args = [holds, *self._saved_generators]
            holds = self._host(effects.rewind_unless, args, {}, _scalar(torch.bool, holds.device))
        self._graph.call("expect", holds, problem)


def _may_hide_an_axis(x: Handle) -> bool:
    """Whether it may have an axis of size 1, whose stride the graph does not check."""
    shape = x.now().shape
    return x.rank > 1 and 0 not in shape and (x.varies or 1 in shape)


def _is_guarded_read(step: Step) -> bool:
    return step.traits.role is Role.READ and not isinstance(step.results, Computed)


def _is_idle_draw(step: Step) -> bool:
    return step.traits.draws and not any(x.is_used for x in handles_in(step.results))


def _used(results: Any) -> list[int]:
    if type(results) is not list:
        return []
    return [i for i, each in enumerate(results) if any(x.is_used for x in handles_in(each))] or [0]
