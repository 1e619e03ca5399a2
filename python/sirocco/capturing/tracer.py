"""Follows a rehearsal's tensors, and traces the ops that make new ones."""

import functools
import weakref
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import torch

from sirocco import _dispatch, _torch
from sirocco.aten.eager import Traits, traits_of
from sirocco.aten.fused import decomposition_of, for_varying_sizes
from sirocco.capturing import probes, stand_ins
from sirocco.capturing.numbers import NUMBER_TYPES, Count, Integer, Varying, pinned, unwrap
from sirocco.capturing.places import NotRecordable, Places
from sirocco.capturing.stand_ins import StandIn
from sirocco.capturing.symbols import Symbols
from sirocco.capturing.tape import Entry, Written, describe
from sirocco.capturing.trace import Handle, Step, Trace, handles_in, transform
from sirocco.errors import Error
from sirocco.forms import Layout
from sirocco.graph import CPU, DTYPES, Spec

_ATEN = torch.ops.aten


class Mismatch(Error):
    """The second run did not do what the real call did."""


class Call:
    """An op's arguments, as they were given and with handles for tensors."""

    __slots__ = ("args", "given_args", "given_kwargs", "kwargs", "op", "traits", "varies")

    def __init__(self, op: Any, traits: Traits, args: Any, kwargs: dict[str, Any]) -> None:
        self.op, self.traits = op, traits
        self.given_args, self.given_kwargs = args, kwargs
        self.args: list[Any] = []
        self.kwargs: dict[str, Any] = {}
        self.varies = False

    @property
    def operands(self) -> list[Handle]:
        return handles_in([self.args, *self.kwargs.values()])

    def with_numbers(self, convert: Callable[[Any], Any]) -> tuple[Any, dict[str, Any]]:
        """The arguments as they were given, with `convert` applied to each number."""

        def apply(item: Any) -> Any:
            return convert(unwrap(item))

        kwargs = {key: transform(each, apply) for key, each in self.given_kwargs.items()}
        return transform(self.given_args, apply), kwargs

    def apply_size_rule(self) -> Any:
        rule = self.traits.size_rule
        return None if rule is None else rule(*self.args, **self.kwargs)

    def pin(self) -> None:
        """Fixes all that could decide the sizes of its results."""

        def pin(item: Any) -> None:
            for each in (*item.shape, *item.strides) if type(item) is Handle else [item]:
                if type(each) is Integer or self.traits.size_rule is not None:
                    pinned(each)

        transform([self.args, *self.kwargs.values()], pin)


class Tracer:
    def __init__(
        self, entries: Iterator[Entry], trace: Trace, positions: Mapping[int, int], reads_vary: bool
    ) -> None:
        """`positions` has that of each input tensor, by id."""
        self.entries = entries
        self.trace = trace
        self.places = Places()
        self.symbols = Symbols(self.places.here, trace.steps.__len__)
        self.probes = probes.Probes()
        self.mode: _dispatch.Mode
        self._positions = positions
        self._reads_vary = reads_vary
        self._known: dict[int, tuple[weakref.ref[torch.Tensor], Handle]] = {}
        self._composites = 0  # How many are being taken apart.
        self._decomposed: list[str] = []  # The same for decompositions, by name.

    @property
    def is_decomposing(self) -> bool:
        return bool(self._decomposed)

    # Tensors and their handles.

    def adopt(self, tensor: torch.Tensor, handle: Handle) -> torch.Tensor:
        self._known[id(tensor)] = weakref.ref(tensor), handle
        if type(tensor) is StandIn:
            tensor._handle = handle
        return tensor

    def close(self) -> None:
        del self.mode
        for reference, _ in self._known.values():
            if type(tensor := reference()) is StandIn:
                _dispatch.drop_answers(tensor)

    def find(self, item: object) -> Handle | None:
        known = self._known.get(id(item))
        return known[1] if known is not None and known[0]() is item else None

    def _meet(self, tensor: torch.Tensor) -> Handle:
        """A tensor that no op of this run has made."""
        place = self._positions.get(id(tensor))
        if place is not None and self.trace.inputs[place] is None:
            handle = self.trace.inputs[place] = Handle.of(tensor)
            handle.given, handle.is_strided = place, _torch.is_strided(tensor)
            self.adopt(tensor, handle)
            return handle
        # C++ makes a tensor of a number without calling an op.
        if self._composites and tensor.dim() == 0 and tensor.device == CPU:
            return self._constant(tensor)
        raise self.refusal("it uses a tensor that is neither an argument nor reachable state")

    def load(self, item: Any, call: Call) -> Any:
        kind = type(item)
        if kind is list or kind is tuple:
            return [self.load(each, call) for each in item]
        if kind in NUMBER_TYPES:
            item = unwrap(item)
            if type(item) is Count and not call.traits.takes_counts:
                return item.pin()
            call.varies |= isinstance(item, Varying)
        elif isinstance(item, torch.Tensor):
            handle = self.find(item) or self._meet(item)
            handle.owner.is_used = True
            call.varies |= kind is StandIn
            return handle
        return item

    def may_be_read(self, handle: Handle) -> bool:
        """Whether its `item` should give a number that varies, which only a stand-in's can."""
        if not self._reads_vary or handle.dtype == torch.bool or handle.dtype not in DTYPES:
            return False
        return handle.is_strided and all(size == 1 for size in handle.now().shape)

    def give(self, results: Any, targets: Sequence[torch.Tensor] = ()) -> Any:
        """Tensors for the user's code. Nothing reads their elements."""
        if type(results) is Written:
            return targets[results.position]
        if type(results) is list:
            return [self.give(each, targets) for each in results]
        if type(results) is not Handle:
            return results
        if results.varies or results.root is not None or self.may_be_read(results):
            return self.adopt(stand_ins.stand_in_for(results), results)
        allocate = _allocator(results.device)
        return self.adopt(allocate(results.shape, results.strides, results.dtype), results)

    # The tape and the trace.

    def refusal(self, reason: str) -> NotRecordable:
        return NotRecordable(reason, self.places.here())

    def entry(self, call: Call) -> Entry:
        """What the real call did here."""
        operands = describe((call.args, tuple(call.kwargs.values())))
        if self._decomposed:
            return self.probes.entry(call.op, call.traits, call.args, call.kwargs, operands)
        return self._next_entry(call.op, operands)

    def _next_entry(self, op: Any, operands: Any) -> Entry:
        entry = next(self.entries, None)
        if entry is None or entry.op is not op or entry.operands != operands:
            file, line, _ = self.places.here()
            real = "nothing" if entry is None else f"{entry.op} on {entry.operands}"
            raise Mismatch(f"{file}:{line} called {op} on {operands}; the real call had {real}")
        return entry

    def record(self, call: Call, results: Any, dtypes: Sequence[torch.dtype] = ()) -> None:
        self._add(call.op, call.traits, call.args, call.kwargs, call.traits.name, results, dtypes)

    def record_op(self, op: Any, args: Any, results: Any, name: str = "") -> None:
        """Adds a step that the user's code did not call."""
        traits = traits_of(op, args, {})
        self._add(op, traits, args, {}, name or traits.name, results)

    def _add(
        self, op: Any, traits: Traits, args: Any, kwargs: Any, name: str, *outcome: Any
    ) -> None:
        name = self._decomposed[0] if self._decomposed else name
        self.trace.steps.append(Step(op, traits, args, kwargs, name, self.places.here(), *outcome))

    # Ops.

    def composite(self, call: Call) -> Any:
        if call.varies and call.op is _ATEN.reshape.default:
            return self.mode.watch_inside(call.op, _reshape, (call,), {})
        if call.varies and (function := for_varying_sizes(call.op)):
            return self.mode.watch_inside(call.op, function, *call.with_numbers(unwrap))
        self._composites += 1
        try:
            return self.mode.decompose(call.op, call.given_args, call.given_kwargs)
        except RuntimeError as error:
            # Some refuse a size that varies, which they do before anything else.
            if "expected to contain only concrete integers" not in str(error):
                raise
            return self.mode.decompose(call.op, *call.with_numbers(pinned))
        finally:
            self._composites -= 1

    def literal(self, call: Call) -> Any:
        (tensor,) = call.given_args
        if not self._decomposed:
            real = self._next_entry(call.op, describe(((tensor,), ()))).results
            if not torch.equal(_bytes(real), _bytes(tensor)):
                raise Mismatch("a tensor was made of other numbers than in the real call")
        handle = self.find(tensor) or self._constant(tensor)
        return self.give(handle) if self.may_be_read(handle) else tensor

    def _constant(self, tensor: torch.Tensor) -> Handle:
        handle = Handle.of(tensor)
        self.record_op(_ATEN.lift_fresh.default, [tensor.clone()], handle)
        self.adopt(tensor, handle)
        return handle

    def read(self, call: Call) -> Any:
        if call.traits.is_custom or self._decomposed:
            raise self.refusal(f"{call.traits.name}: it gives Python an object that may change")
        value = self.entry(call).results
        if call.op is _ATEN.equal.default:
            if call.args[0].shape != call.args[1].shape:
                return False
        elif call.varies:
            call.pin()
        if call.op is _ATEN._local_scalar_dense.default and self.may_be_read(call.args[0]):
            value = self.symbols.new_reading(value) if call.varies else value
        self.record(call, value)
        if type(value) is Count:
            self.symbols.keep_exact(value)
        return value

    def compute(self, call: Call) -> Any:
        examples = self.entry(call).results
        if call.traits.may_alias:
            parts = self.decompose(call, call.op)
            if parts is not NotImplemented:
                return self._conform(parts, examples, call)
            self.check_custom(call)
        results = self.results(call, examples)
        self.record(call, results)
        return self.give(results)

    def check_custom(self, call: Call) -> None:
        if call.traits.is_custom and _dispatch.result_types(call.op):
            try:
                probes.run_without_data(call.op, call.args, call.kwargs)
            except Exception as error:
                raise self.refusal(
                    f"{call.traits.name}: its result's size may depend on data, since it has no "
                    "fake implementation that says otherwise"
                ) from error

    def results(self, call: Call, examples: Any) -> Any:
        """A handle in place of each Spec."""
        if call.varies:
            shapes = call.apply_size_rule()
            results = None if shapes is None else _laid_out(examples, shapes, call.operands)
            if results is not None:
                is_pointwise = torch.Tag.pointwise in call.op.tags and type(results) is Handle
                if is_pointwise and not stand_ins.has_firm_order(results.shape, call.operands):
                    # A size that the operands no longer have may have left them a stride.
                    stand_ins.guard_ones((*results.shape, *self.symbols.sizes))
                return results
            call.pin()
        return fixed(examples)

    def decompose(self, call: Call, op: Any) -> Any:
        """Traces the decomposition of `op`, or gives NotImplemented."""
        function = decomposition_of(op)
        if function is None:
            return NotImplemented
        args, kwargs = call.with_numbers(unwrap)
        first = len(self.trace.steps)
        self._decomposed.append(call.traits.name)
        try:
            kwargs = call.traits.without_outs(kwargs)
            return self.mode.watch_without_autocast(function, args, kwargs)
        except Exception:
            # Such as by reading a value, which no tape has. The host can run the op itself.
            del self.trace.steps[first:]
            return NotImplemented
        finally:
            self._decomposed.pop()

    def _conform(self, parts: Any, examples: Any, call: Call) -> Any:
        """Makes a decomposition's results look like the op's own."""
        if type(examples) is list:
            return [self._conform(*pair, call) for pair in zip(parts, examples, strict=True)]
        if type(examples) is not Spec:
            return examples
        part = None if parts is None else self.load(parts, call)
        if part is None or part.now().shape != examples.shape:
            result = fixed(examples)
            self.trace.missing[result] = call.traits.name
            return self.give(result)
        result = _laid_out(examples, part.shape, [*call.operands, part]) if part.varies else None
        if result is None:
            transform(part.shape, pinned)
            result = fixed(examples)
        self.record_op(_ATEN.clone.default, [part], result, call.traits.name)
        return self.give(result)


def fixed(examples: Any) -> Any:
    """A handle in place of each Spec, with just its sizes."""
    if type(examples) is Spec:
        dtype, device, *sizes = examples
        layout: list[Any] = [*sizes, 0]
        return Handle(dtype, device, Layout(*layout))
    return list(map(fixed, examples)) if type(examples) is list else examples


def _laid_out(examples: Any, shapes: Any, operands: Sequence[Handle]) -> Any:
    """None if the examples are not what a size rule expects."""
    if type(examples) is Spec:
        layout = stand_ins.result_layout(shapes, examples, operands)
        return layout and Handle(examples.dtype, examples.device, layout, may_vary=True)
    if type(examples) is not list:
        return None
    shapes = shapes if type(shapes) is list else [shapes] * len(examples)
    results = [_laid_out(*pair, operands) for pair in zip(examples, shapes, strict=False)]
    return None if None in results else results + fixed(examples[len(shapes) :])


def _reshape(call: Call) -> Any:
    """Eager's own would guard against sizes of 1 that make no difference."""
    tensor, shape = call.given_args[0], call.args[1]
    if call.apply_size_rule() is None:
        return _ATEN._unsafe_view(tensor.clone(memory_format=torch.contiguous_format), shape)
    return tensor.view(shape)


@functools.cache
def _allocator(device: torch.device) -> Callable[..., torch.Tensor]:
    if device.type in ("cpu", "cuda"):
        return _torch.find_allocator(device)
    return lambda *layout: torch.empty_strided(*layout[:2], dtype=layout[2], device=device)


def _bytes(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.contiguous().view(-1).view(torch.uint8)
