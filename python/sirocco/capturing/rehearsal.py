"""Runs the user's Python a second time, with no kernels, and turns what it calls into a program."""

import functools
import weakref
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import torch

from sirocco import _dispatch, _native, _torch, forms
from sirocco.aten.eager import Role, Traits, traits_of
from sirocco.aten.fused import decomposition_of, for_varying_sizes
from sirocco.capturing import probes, stand_ins
from sirocco.capturing.numbers import EXACT, Float, Integer, Varying, pinned, unwrap
from sirocco.capturing.places import NOWHERE, NotRecordable, Places
from sirocco.capturing.stand_ins import StandIn
from sirocco.capturing.symbols import Symbols
from sirocco.capturing.tape import Entry, Tape, Watcher, Written, describe, tensors_in
from sirocco.capturing.trace import Handle, Step, handles_in, transform
from sirocco.capturing.translation import Translation
from sirocco.errors import Error, Unsupported
from sirocco.forms import Layout
from sirocco.graph import CPU, DTYPES, Spec
from sirocco.options import Options
from sirocco.recorder import can_hold

_ATEN = torch.ops.aten
_NEGATE = _ATEN._neg_view.default
_NUMBERS = (Integer, Float, torch.SymInt, torch.SymFloat)


class Given(NamedTuple):
    name: str
    value: torch.Tensor | int | float
    varying: frozenset[int] = frozenset()  # The axes that have changed. A number always varies.


class Mismatch(Error):
    """The second run did not do what the real call did."""


class _Stop(BaseException):
    """Leaves the user's code, whose `except Exception` must not carry on."""


class _Call:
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
        """The arguments as they were given, with `convert` applied to each item."""
        kwargs = {key: transform(each, convert) for key, each in self.given_kwargs.items()}
        return transform(self.given_args, convert), kwargs

    def apply_size_rule(self) -> Any:
        rule = self.traits.size_rule
        return None if rule is None else rule(*self.args, **self.kwargs)

    def pin(self) -> None:
        def pin(item: Any) -> None:
            for each in (*item.shape, *item.strides) if type(item) is Handle else [item]:
                # A float can pass to the op as it is, if it cannot decide a size.
                if type(each) is not Float or self.traits.size_rule is not None:
                    pinned(each)

        transform([self.args, *self.kwargs.values()], pin)


class Rehearsal(Watcher):
    def __init__(
        self,
        tape: Tape,
        given: Sequence[Given],
        options: Options,
        name: str,
        layer_names: Mapping[int, str],
    ) -> None:
        """`layer_names` has the path of each module, by id."""
        self._entries = iter(tape.entries)
        self._given = given
        self._places = Places()
        self._symbols = Symbols(lambda: self._places.here())
        self._translation = Translation(
            name, given, options, layer_names, self._symbols, tape.writes
        )
        self._probes = probes.Probes()
        self._known: dict[int, tuple[weakref.ref[torch.Tensor], Handle]] = {}
        self._positions = {id(each.value): place for place, each in enumerate(given)}
        self._failure: BaseException | None = None
        self._composites = 0  # How many are being taken apart,
        self._decomposed: list[str] = []  # and the same for decompositions, with their names.
        self._handlers: dict[Role, Callable[[_Call], Any]] = {
            Role.COMPUTE: self._compute,
            Role.WRITE: self._write,
            Role.VIEW: self._view,
            Role.RESTRIDE: self._restride,
            Role.COMPOSITE: self._composite,
            Role.READ: self._read,
        }
        self.stand_ins: dict[int, Any] = {}
        layouts = stand_ins.InputLayouts(self._symbols)
        for place, each in enumerate(given):
            if (stand_in := self._stand_in(place, each, layouts)) is not None:
                self.stand_ins[place] = stand_in

    @property
    def is_symbolic(self) -> bool:
        return bool(self.stand_ins)

    @property
    def dynamic_axes(self) -> list[frozenset[int]]:
        """After the second run: for each given, the axes that the program checks by itself."""
        return [
            # The stride of an axis of size 1 often changes, and never matters.
            frozenset(i for i, size in enumerate(each.shape) if each.varies or size == 1)
            if type(each) is Handle and can_hold(given.value)
            else frozenset()
            for given, each in zip(self._given, self._translation.inputs, strict=True)
        ]

    @property
    def pins(self) -> bool:
        """After `finish`: whether the program serves only one value of a number that was read
        from a tensor, or of a size or number that was to vary."""
        return self._translation.pins

    def __exit__(self, kind: Any, error: BaseException | None, traceback: Any) -> None:
        super().__exit__(kind, error, traceback)
        self._handlers.clear()
        if error is not None and not isinstance(error, Exception | _Stop):
            return
        if isinstance(self._failure, Unsupported | Mismatch):
            raise self._failure from None
        if (cause := self._failure or error) is not None:
            raise Mismatch(f"the second run raised {cause!r}") from cause
        if (entry := next(self._entries, None)) is not None:
            raise Mismatch(f"the second run ended before {entry.op}")

    def is_leaf(self, item: object) -> bool:
        """Whether the program can give this: a tensor or number that the second run computed."""
        if type(item) in _NUMBERS:
            return not any(item is each for each in self.stand_ins.values())
        handle = self._find(item)
        return handle is not None and handle.given is None

    def finish(self, leaves: Sequence[Any]) -> _native.Program:
        """The program takes the givens' values in order, and gives the leaves in order."""
        results = [self._find(each) or unwrap(each) for each in leaves]
        for tensor, handle in zip(leaves, results, strict=True):
            if type(handle) is Handle:
                self._check_gradient(tensor, handle)
        return self._translation.finish(results)

    def _check_gradient(self, tensor: torch.Tensor, handle: Handle) -> None:
        place = handle.owner.given
        base: Any = None if place is None else self._given[place].value
        if tensor.requires_grad != (base is not None and base.requires_grad):
            raise NotRecordable("a result is detached, or made to require a gradient", NOWHERE)

    # Tensors and their handles.

    def _stand_in(self, place: int, given: Given, layouts: stand_ins.InputLayouts) -> Any:
        value, symbols, inputs = given.value, self._symbols, self._translation.inputs
        if isinstance(value, float):
            inputs[place] = Float(symbols, value, None)
        elif isinstance(value, int):
            if abs(value) > EXACT:
                raise NotRecordable(f"{given.name} is too great an integer to vary", NOWHERE)
            inputs[place] = symbols.new_integer(value)
        elif given.varying and _torch.is_plain(value) and can_hold(value):
            handle = Handle(value.dtype, value.device, layouts.of(value, given.varying), None, True)
            if handle.varies:
                handle.given, handle.is_used, inputs[place] = place, True, handle
                tensor = self._adopt(stand_ins.stand_in_for(handle), handle)
                tensor.__dict__.update(value.__dict__)
                return tensor.requires_grad_(value.requires_grad)
        return inputs[place]

    def _adopt(self, tensor: torch.Tensor, handle: Handle) -> torch.Tensor:
        self._known[id(tensor)] = weakref.ref(tensor), handle
        return tensor

    def _find(self, item: object) -> Handle | None:
        known = self._known.get(id(item))
        return known[1] if known is not None and known[0]() is item else None

    def _meet(self, tensor: torch.Tensor) -> Handle:
        """A tensor that no op of this run has made."""
        place = self._positions.get(id(tensor))
        if place is not None and place not in self.stand_ins:
            handle = self._translation.inputs[place] = Handle.of(tensor)
            handle.given, handle.is_strided = place, _torch.is_strided(tensor)
            self._adopt(tensor, handle)
            return handle
        # C++ makes a tensor of a number without calling an op.
        if self._composites and tensor.dim() == 0 and tensor.device == CPU:
            return self._constant(tensor, tensor.clone())
        raise self._refusal("it uses a tensor that is neither an argument nor reachable state")

    def _load(self, item: Any, call: _Call) -> Any:
        kind = type(item)
        if kind is list or kind is tuple:
            return [self._load(each, call) for each in item]
        if kind in _NUMBERS:
            item = unwrap(item)
            call.varies |= isinstance(item, Varying)
        elif isinstance(item, torch.Tensor):
            handle = self._find(item) or self._meet(item)
            handle.owner.is_used = True
            call.varies |= kind is StandIn
            return handle
        return item

    def _tensor(self, handle: Handle) -> torch.Tensor:
        """A new tensor for the user's code. Nothing reads its elements."""
        if handle.varies or handle.root is not None:
            return self._adopt(stand_ins.stand_in_for(handle), handle)
        return self._adopt(
            _allocator(handle.device)(handle.shape, handle.strides, handle.dtype), handle
        )

    def _refusal(self, reason: str) -> NotRecordable:
        return NotRecordable(reason, self._places.here())

    # Ops.

    def _handle(self, op: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        try:
            if self._failure is not None:
                raise _Stop
            traits = traits_of(op, args, kwargs)
            if traits.role is Role.QUESTION:
                return self._answer(op, traits, args, kwargs)
            if traits.role is Role.REFUSED:
                raise self._refusal(f"{traits.name}: {traits.reason}")
            if traits.role is Role.LITERAL:
                return self._literal(op, args[0])
            call = _Call(op, traits, args, kwargs)
            call.args = self._load(args, call)
            if kwargs:
                call.kwargs = {key: self._load(each, call) for key, each in kwargs.items()}
            return self._handlers[traits.role](call)
        except Exception as error:
            self._failure = error
            raise _Stop from None

    def _answer(self, op: Any, traits: Traits, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        if not any(type(each) is StandIn for each in args):
            return _dispatch.run_as_eager(op, args, kwargs)
        loaded = self._load(args, _Call(op, traits, args, kwargs))
        return stand_ins.answer(traits.name, *loaded, *kwargs.values())

    def _entry(self, call: _Call) -> Entry:
        """What the real call did here."""
        operands = describe((call.args, tuple(call.kwargs.values())))
        if self._decomposed:
            return self._probes.entry(call.op, call.traits, call.args, call.kwargs, operands)
        return self._next_entry(call.op, operands)

    def _next_entry(self, op: Any, operands: Any) -> Entry:
        entry = next(self._entries, None)
        if entry is None or entry.op is not op or entry.operands != operands:
            file, line, _ = self._places.here()
            real = "nothing" if entry is None else f"{entry.op} on {entry.operands}"
            raise Mismatch(f"{file}:{line} called {op} on {operands}; the real call had {real}")
        return entry

    def _record(self, op: Any, traits: Traits, args: Any, kwargs: Any, *outcome: Any) -> None:
        name = self._decomposed[0] if self._decomposed else traits.name
        self._translation.steps.append(
            Step(op, traits, args, kwargs, name, self._places.here(), *outcome)
        )

    def _record_op(self, op: Any, args: Any, *outcome: Any) -> None:
        self._record(op, traits_of(op, args, {}), args, {}, *outcome)

    def _composite(self, call: _Call) -> Any:
        if call.varies and call.op is _ATEN.reshape.default:
            return self._mode.watch_inside(call.op, _reshape, (call,), {})
        if call.varies and (function := for_varying_sizes(call.op)):
            return self._mode.watch_inside(call.op, function, *call.with_numbers(unwrap))
        self._composites += 1
        try:
            return self._mode.decompose(call.op, call.given_args, call.given_kwargs)
        except RuntimeError as error:
            # Some refuse a size that varies, which they do before anything else.
            if "expected to contain only concrete integers" not in str(error):
                raise
            return self._mode.decompose(call.op, *call.with_numbers(lambda n: pinned(unwrap(n))))
        finally:
            self._composites -= 1

    def _literal(self, op: Any, tensor: torch.Tensor) -> torch.Tensor:
        if self._find(tensor) is not None:
            return tensor
        if not self._decomposed:
            real = self._next_entry(op, describe(((tensor,), ()))).results
            if not torch.equal(_bytes(real), _bytes(tensor)):
                raise self._refusal("a tensor is made of numbers that change, or of other tensors")
        self._constant(tensor, tensor.clone())
        return tensor

    def _constant(self, tensor: torch.Tensor, copy: torch.Tensor) -> Handle:
        handle = Handle.of(tensor)
        self._record_op(_ATEN.lift_fresh.default, [copy], handle)
        self._adopt(tensor, handle)
        return handle

    def _read(self, call: _Call) -> Any:
        if call.traits.is_custom or self._decomposed:
            raise self._refusal(f"{call.traits.name}: it gives Python an object that may change")
        value = self._entry(call).results
        if call.varies and call.op is _ATEN.equal.default:
            if call.args[0].shape != call.args[1].shape:
                return False
        elif call.varies:
            call.pin()
        self._record(call.op, call.traits, call.args, call.kwargs, value)
        return value

    def _compute(self, call: _Call) -> Any:
        entry = self._entry(call)
        if call.traits.may_alias:
            parts = self._decompose(call, call.op, call.given_kwargs)
            if parts is not NotImplemented:
                return self._conform(parts, entry.results, call)
            self._check_custom(call)
        results = self._results(call, entry.results)
        self._record(call.op, call.traits, call.args, call.kwargs, results)
        return self._give(results)

    def _check_custom(self, call: _Call) -> None:
        if call.traits.is_custom and _dispatch.result_types(call.op):
            try:
                probes.run_without_data(call.op, call.args, call.kwargs)
            except Exception as error:
                raise self._refusal(
                    f"{call.traits.name}: its result's size may depend on data, since it has no "
                    "fake implementation that says otherwise"
                ) from error

    def _results(self, call: _Call, examples: Any) -> Any:
        """A handle in place of each Spec."""
        if call.varies:
            shapes = call.apply_size_rule()
            results = None if shapes is None else _laid_out(examples, shapes, call.operands)
            if results is not None:
                return results
            call.pin()
        return _fixed(examples)

    def _give(self, results: Any, targets: Sequence[torch.Tensor] = ()) -> Any:
        if type(results) is Handle:
            return self._tensor(results)
        if type(results) is Written:
            return targets[results.index]
        return [self._give(each, targets) for each in results] if type(results) is list else results

    # Decompositions.

    def _decompose(self, call: _Call, op: Any, kwargs: dict[str, Any]) -> Any:
        function = decomposition_of(op)
        if function is None:
            return NotImplemented
        args = transform(call.given_args, unwrap)
        kwargs = {key: transform(each, unwrap) for key, each in kwargs.items()}
        self._decomposed.append(call.traits.name)
        try:
            return self._mode.watch_without_autocast(function, args, kwargs)
        finally:
            self._decomposed.pop()

    def _conform(self, parts: Any, examples: Any, call: _Call) -> Any:
        """Makes a decomposition's results look like the op's own."""
        if type(examples) is list:
            return [self._conform(*pair, call) for pair in zip(parts, examples, strict=False)]
        if type(examples) is not Spec:
            return examples
        part = None if parts is None else self._load(parts, call)
        if part is None or part.now().shape != examples.shape:
            result = _fixed(examples)
            self._translation.missing[result] = call.traits.name
            return self._tensor(result)
        result = _laid_out(examples, part.shape, [*call.operands, part]) if part.varies else None
        if result is None:
            transform(part.shape, pinned)
            result = _fixed(examples)
        traits = traits_of(_ATEN.clone.default, (), {})
        self._record(
            _ATEN.clone.default, replace(traits, name=call.traits.name), [part], {}, result
        )
        return self._tensor(result)

    # Writes.

    def _write(self, call: _Call) -> Any:
        traits, entry = call.traits, self._entry(call)
        tensors = traits.targets(call.given_args, call.given_kwargs)
        for tensor, spec in zip(tensors, entry.targets, strict=True):
            if self._load(tensor, call).now().shape != spec.shape:
                call.pin()
                self._resize(tensor, spec, call)
                call.kwargs = {k: self._load(v, call) for k, v in call.given_kwargs.items()}
        targets = traits.targets(call.args, call.kwargs)
        inputs = traits.without_outs(call.given_kwargs)
        parts = NotImplemented
        if traits.functional is not None and len(targets) == 1:
            parts = self._decompose(call, traits.functional, inputs)
        if parts is not NotImplemented:
            self._record_op(_ATEN.copy_.default, [targets[0], self._load(parts, call)], None)
            return self._give(entry.results, tensors)
        self._check_custom(call)
        if handles_in(_fixed(entry.results)):
            results = self._results(call, entry.results)
        else:
            results = entry.results
            if call.varies and not self._fits(call, targets):
                call.pin()
        self._record(call.op, traits, call.args, call.kwargs, results, self._dtypes(call, targets))
        return self._give(results, tensors)

    def _fits(self, call: _Call, targets: list[Handle]) -> bool:
        """Guards that what the op computes has the shapes of its targets, if a rule can tell."""
        rule = call.traits.size_rule
        if rule is None:
            return False
        shapes = rule(*call.args, **call.traits.without_outs(call.kwargs))
        shapes = shapes if type(shapes) is list else [shapes] * len(targets)
        return bool(shapes == [each.shape for each in targets])

    def _dtypes(self, call: _Call, targets: list[Handle]) -> list[torch.dtype]:
        """`x += y` is computed as `x + y` is, and only then rounded to the dtype of `x`."""
        op, kwargs = call.traits.functional, call.traits.without_outs(call.kwargs)
        dtypes = {each.dtype for each in call.operands}
        if op is not None and torch.Tag.pointwise in op.tags and len(targets) == 1:
            if len(dtypes) > 1 or len(kwargs) < len(call.kwargs) or "logical" in call.traits.name:
                return [self._probes.dtype(op, call.args, kwargs)]
        elif "_foreach" in call.traits.name:
            lists = [each for each in call.args if type(each) is list and handles_in(each)]
            return [
                functools.reduce(torch.promote_types, (each.dtype for each in operands))
                for operands in zip(*lists, strict=True)
            ]
        return [each.dtype for each in targets]

    def _resize(self, tensor: torch.Tensor, spec: Spec, call: _Call) -> None:
        handle = self._load(tensor, call)
        if handle.given is not None or handle.root is not None or 0 not in handle.now().shape:
            raise self._refusal(f"{call.traits.name}: it resizes a tensor")
        fresh = _fixed(spec)
        self._record_op(_ATEN.empty.memory_format, [fresh.shape], fresh)
        if type(tensor) is StandIn:
            tensor._handle = fresh
        else:
            tensor.resize_(fresh.shape).as_strided_(fresh.shape, fresh.strides)
        self._adopt(tensor, fresh)

    # Views.

    def _view(self, call: _Call) -> Any:
        base = call.args[0]
        if call.varies:
            results = self._varying_views(call, call.op)
            for handle in handles_in(results):
                self._note_view(call, handle)
            tensors = self._give(results)
            if call.given_args[0].requires_grad and call.op is not _ATEN.detach.default:
                for each in tensors_in((tensors,)):
                    each.requires_grad_()
            return tensors
        tensors = _dispatch.run_as_eager(call.op, call.given_args, call.given_kwargs)
        is_plain = base.dtype in DTYPES and base.is_strided and call.op is not _NEGATE

        def adopt(tensor: torch.Tensor) -> Handle:
            handle = Handle.of(tensor, base.owner)
            handle.is_strided = is_plain or _torch.is_strided(tensor)
            self._adopt(tensor, handle)
            return handle

        results = transform(tensors, adopt)
        if not is_plain or (type(results) is Handle and results.dtype != base.dtype):
            self._record_alias(call, results)
        elif call.op is _ATEN.as_strided.default:
            self._note_view(call, results)
        return tensors

    def _note_view(self, call: _Call, view: Handle) -> None:
        """Most views need no step: each is just a layout over the storage of its root."""
        if view.dtype != call.args[0].dtype or view.dtype not in DTYPES or call.op is _NEGATE:
            raise self._refusal(
                f"{call.traits.name}: it views a tensor whose size varies as another dtype"
            )
        if "as_strided" in call.traits.name:
            self._record_op(_ATEN.as_strided.default, [*call.args, *call.kwargs.values()], view)

    def _record_alias(self, call: _Call, results: Any) -> None:
        """A view that the graph cannot have. The host makes it, perhaps of a copy."""
        for handle in handles_in(results):
            self._translation.note_alias(handle, call.args[0].owner)
            handle.root = None
        self._record(call.op, call.traits, call.args, call.kwargs, results)

    def _varying_views(self, call: _Call, op: Any) -> Any:
        base = call.args[0]

        def view(layout: Layout, dtype: torch.dtype = base.dtype) -> Handle:
            layout = layout._replace(shape=stand_ins.without_empty_axes(layout.shape))
            return Handle(dtype, base.device, layout, base.owner, may_vary=True)

        if (layouts := call.apply_size_rule()) is not None:
            return list(map(view, layouts)) if type(layouts) is list else view(layouts)

        def moved(example: torch.Tensor) -> Handle:
            start = base.start + (example.storage_offset() - forms.current(base.start))
            return view(Layout(tuple(example.shape), example.stride(), start), example.dtype)

        call.pin()
        return transform(probes.run_without_data(op, call.args, call.kwargs), moved)

    def _restride(self, call: _Call) -> Any:
        tensor, base, name = call.given_args[0], call.args[0], call.traits.name
        if base.given is not None:
            raise self._refusal(f"{name}: it changes the shape or strides of an input")
        if "resize" in name:
            call.pin()
            after = Handle.of(probes.run_without_data(call.op, call.args, call.kwargs))
            if after.description != base.description:
                self._resize(
                    tensor, Spec(base.dtype, base.device, after.shape, after.strides), call
                )
            return tensor
        if base.dtype not in DTYPES or not base.is_strided:
            raise self._refusal(f"{name}: Sirocco does not have its operand's dtype")
        if type(tensor) is StandIn:
            view = tensor._handle = self._varying_views(call, call.op)
        else:
            args, kwargs = (
                transform(call.given_args, lambda each: pinned(unwrap(each))),
                call.given_kwargs,
            )
            view = Handle.of(_dispatch.run_as_eager(call.op, args, kwargs), base.owner)
        self._note_view(call, view)
        return self._adopt(tensor, view)


def _reshape(call: _Call) -> Any:
    """Eager's own would guard against sizes of 1 that make no difference."""
    tensor, shape = call.given_args[0], call.args[1]
    if call.apply_size_rule() is None:
        return _ATEN._unsafe_view(tensor.clone(memory_format=torch.contiguous_format), shape)
    return tensor.view(shape)


def _fixed(examples: Any) -> Any:
    if type(examples) is Spec:
        return Handle(examples.dtype, examples.device, Layout(examples.shape, examples.strides, 0))  # type: ignore[arg-type]
    return list(map(_fixed, examples)) if type(examples) is list else examples


def _laid_out(examples: Any, shapes: Any, operands: Sequence[Handle]) -> Any:
    """None if the examples are not what a size rule expects."""
    if type(examples) is Spec:
        layout = stand_ins.result_layout(shapes, examples, operands)
        return layout and Handle(examples.dtype, examples.device, layout, may_vary=True)
    if type(examples) is not list:
        return None
    shapes = shapes if type(shapes) is list else [shapes] * len(examples)
    results = [_laid_out(*pair, operands) for pair in zip(examples, shapes, strict=False)]
    return None if None in results else results + _fixed(examples[len(shapes) :])


@functools.cache
def _allocator(device: torch.device) -> Callable[..., torch.Tensor]:
    if device.type in ("cpu", "cuda"):
        return _torch.find_allocator(device)
    return lambda shape, strides, dtype: torch.empty_strided(
        shape, strides, dtype=dtype, device=device
    )


def _bytes(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.contiguous().view(-1).view(torch.uint8)
