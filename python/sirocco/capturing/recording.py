"""Makes a variant from one call of a captured function.

The call runs in eager while a tape and an observer watch it. Its stores are then taken back, and
its Python is rehearsed against the tape, with no kernel run and nothing impure allowed. That gives
the graph, the guard and the effects. The call's own stores are put back, and the graph is compiled.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import torch

from sirocco import _native, _torch
from sirocco.capturing.rehearsal import Given, Mismatch, Rehearsal
from sirocco.capturing.state import NotReplayable, Snapshot, Usage, observe
from sirocco.capturing.tape import Tape
from sirocco.capturing.variant import Arguments, Form, Keywords, Variant, current_numerics
from sirocco.errors import Unsupported
from sirocco.forms import stride_order
from sirocco.freezing import watching_weights
from sirocco.options import Options

# Loops are unrolled. A long one that values steer, as in `generate`, seldom takes one path twice.
_MAX_OPS = 200_000
_MAX_STEERED_OPS = 3_000
_FEW_READS = 8


class TooLong(Unsupported):
    """It is better to capture the layers that the call loops over."""


@dataclass
class Changes:
    """What has differed between a function's calls, by path."""

    numbers: set[str] = field(default_factory=set)
    axes: dict[str, frozenset[int]] = field(default_factory=dict)
    _shapes: dict[str, Sequence[int]] = field(default_factory=dict)
    _strides: dict[str, Sequence[int]] = field(default_factory=dict)

    def note_shapes(self, paths: Sequence[str], inputs: Sequence[Any]) -> None:
        for path, item in zip(paths, inputs, strict=True):
            if not isinstance(item, torch.Tensor) or not _torch.is_strided(item):
                continue
            shape = item.shape
            older, self._shapes[path] = self._shapes.get(path, shape), shape
            strides, self._strides[path] = self._strides.get(path, item.stride()), item.stride()
            if len(older) != len(shape):
                self.axes.pop(path, None)
            elif older != shape:
                changed = {axis for axis, size in enumerate(shape) if size != older[axis]}
                self.axes[path] = self.axes.get(path, frozenset()) | changed
            elif strides != item.stride():
                # Such as the last few columns of a tensor that grows.
                moved = _gaps_that_changed(shape, strides, item.stride())
                self.axes[path] = self.axes.get(path, frozenset()) | moved


def _gaps_that_changed(shape: Sequence[int], old: Sequence[int], new: Sequence[int]) -> set[int]:
    """The axes whose strides differ, unless the order of the axes does."""
    if stride_order(shape, old) != stride_order(shape, new):
        return set()
    return {axis for axis, size in enumerate(shape) if size > 1 and old[axis] != new[axis]}


@dataclass(frozen=True)
class Settings:
    options: Options
    name: str  # Of the function.
    layer_names: Mapping[int, str]  # The path of each module, by its id.


class _Rehearsed(NamedTuple):
    rehearsal: Rehearsal
    guard: _native.Guard
    effects: _native.Effects
    leaves: list[Any]


class Recording:
    def __init__(self, function: Callable[..., Any], args: Arguments, kwargs: Keywords) -> None:
        self._function = function
        self._args = args
        self._kwargs = kwargs
        self.tape = Tape()
        self.usage: Usage
        # Whether the variant serves only the present value of something that is likely to change.
        self.pins = False
        self._tried_symbols = False

    def call(self, known: Usage | None, latest: Variant | None, changes: Changes) -> Any:
        """Runs the call itself. `known` is what the last recorded call used."""
        self._modes = _torch.current_modes()
        self._before: Snapshot | NotReplayable
        try:
            # A first call's lazy set-up stays done, so only its stores to arguments are seen.
            root = None if known is None else self._function
            self._before = Snapshot(known, root, self._args, self._kwargs)
            if latest is not None:
                changes.numbers.update(self._before.changed_numbers(latest.guard))
        except NotReplayable as refusal:
            self._before = refusal
        self._is_first = latest is None
        observer = observe(branches=not self._is_first)
        self.usage = observer.usage
        return self._run(observer, self.tape, self._args, self._kwargs)

    def conclude(self, changes: Changes, settings: Settings) -> Variant:
        """Raises NotReplayable, Mismatch or Unsupported."""
        if self.tape.refusal is not None:
            raise self.tape.refusal
        self._check_length()
        try:
            return self._attempt(changes, settings, may_vary=not self._is_first)
        except (Mismatch, NotReplayable, Unsupported):
            if not self._tried_symbols:
                raise
        self.pins = True
        return self._attempt(changes, settings, may_vary=False)

    def _run(
        self, observer: observe, watcher: Tape | Rehearsal, args: Arguments, kwargs: Keywords
    ) -> Any:
        try:
            with observer, watcher:
                return self._function(*args, **kwargs)
        finally:
            # Ctrl-C can cut their entry or exit short.
            watcher.stop()
            observer.stop()

    def _check_length(self) -> None:
        entries = self.tape.entries
        reads = sum(isinstance(each.results, int | float) for each in entries)
        if len(entries) > _MAX_OPS:
            raise TooLong(f"it runs {len(entries):,} ops, and the limit is {_MAX_OPS:,}")
        if len(entries) > _MAX_STEERED_OPS and reads > _FEW_READS:
            raise TooLong(f"it runs {len(entries):,} ops that {reads} values of tensors steer")

    def _weights(self, start: Snapshot) -> list[bool]:
        """For each input, whether it is one of the model's own parameters or buffers."""
        buffers = {id(each) for layer, _ in self.usage.layers for each in layer.buffers(False)}
        return [
            not is_argument and (isinstance(item, torch.nn.Parameter) or id(item) in buffers)
            for item, is_argument in zip(start.inputs, start.from_arguments, strict=True)
        ]

    def _split_off_weights(
        self, start: Snapshot, tensors: Sequence[int]
    ) -> tuple[tuple[int, ...], tuple[int, ...]]:
        """Those of `tensors` that seldom change and that a snapshot can cover, and the others."""
        is_weight = self._weights(start)
        weights: list[int] = []
        others: list[int] = []
        # A check also sees the thread's modes for its tensor's device, so each device has one.
        seen = {torch.device("cpu")}
        for i in tensors:
            item = start.inputs[i]
            is_steady = is_weight[i] or isinstance(item, torch.nn.Parameter)
            is_spared = is_steady and item.device in seen and _torch.is_self_contained(item)
            (weights if is_spared else others).append(i)
            seen.add(item.device)
        return tuple(weights), tuple(others)

    def _attempt(self, changes: Changes, settings: Settings, may_vary: bool) -> Variant:
        if isinstance(self._before, NotReplayable):
            raise self._before
        stores = self._before.stores(self.usage)
        try:
            stores.undo()
            numbers = changes.numbers if may_vary else set()
            start = Snapshot(self.usage, self._function, self._args, self._kwargs, numbers)
            changes.note_shapes(start.paths, start.inputs)
            given = self._givens(start, changes.axes if may_vary else {}, settings.options)
            varies = any(each.varying or not isinstance(each.value, torch.Tensor) for each in given)
            self._tried_symbols = may_vary and (varies or bool(self.tape.read))
            rehearsed = self._rehearse(start, given, settings)
        finally:
            # Before the compile, which is long, and lets other threads run.
            stores.redo()
        return self._variant(start, given, rehearsed)

    def _givens(
        self, start: Snapshot, axes: Mapping[str, frozenset[int]], options: Options
    ) -> list[Given]:
        fixed = self._weights(start) if options.freeze else [False] * len(start.inputs)
        return [
            Given(path, item, axes.get(path, frozenset()), is_fixed)
            for path, item, is_fixed in zip(start.paths, start.inputs, fixed, strict=True)
        ]

    def _rehearse(self, start: Snapshot, given: Sequence[Given], settings: Settings) -> _Rehearsed:
        options, name, layer_names = settings.options, settings.name, settings.layer_names
        rehearsal = Rehearsal(self.tape, given, options, name, layer_names, self._tried_symbols)
        try:
            args, kwargs = start.substitute(rehearsal.stand_ins)
            observer = observe(within=self.usage, branches=rehearsal.is_symbolic)
            result, usage = self._run(observer, rehearsal, args, kwargs), observer.usage
            guard, effects, leaves = start.conclude(usage, result, rehearsal.is_leaf)
        finally:
            start.restore()
        if rehearsal.is_symbolic and usage.branches != self.usage.branches:
            raise Mismatch("the function takes another path when its sizes are symbolic")
        return _Rehearsed(rehearsal, guard, effects, leaves)

    def _variant(self, start: Snapshot, given: Sequence[Given], rehearsed: _Rehearsed) -> Variant:
        rehearsal, guard, effects, leaves = rehearsed
        program = rehearsal.finish(leaves)
        self.pins |= rehearsal.pins
        axes, probe = rehearsal.dynamic_axes, torch.empty(0, device="cpu")
        tensors = tuple(i for i, item in enumerate(start.inputs) if isinstance(item, torch.Tensor))
        places = {i: place for place, i in enumerate(tensors, 1)}  # Among those that are checked.
        frozen = [places[i] for i in tensors if given[i].is_fixed]
        weights, others = self._split_off_weights(start, tensors)

        def check(positions: Sequence[int]) -> Callable[..., bool]:
            checked = ((start.inputs[i], axes[i]) for i in positions)
            return _torch.tensor_check([(probe, ()), *checked])

        return Variant(
            modes=self._modes + _torch.modes_of({entry.op for entry in self.tape.entries}),
            guard=guard,
            tensors=tensors,
            check_tensors=watching_weights(check(tensors), frozen, program),
            weights=weights,
            others=others,
            check_others=check(others),
            probe=probe,
            program=program,
            effects=effects,
            recovery=rehearsal.plan_recovery(places, bool(effects.stores)),
            paths=start.paths,
            from_arguments=start.from_arguments,
            forms=list(map(Form.of, start.inputs, map(bool, axes))),
            numerics=current_numerics(),
        )
