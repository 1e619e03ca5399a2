"""Makes a variant from one call of a captured function.

The call runs in eager while a tape and an observer watch it. Its stores are then taken back, and
its Python is rehearsed against the tape, with no kernel run and nothing impure allowed. That gives
the graph, the guard and the effects. Last, the call's own stores are put back.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch

from sirocco import _native, _torch
from sirocco.capturing.rehearsal import Given, Mismatch, Rehearsal
from sirocco.capturing.state import NotReplayable, Snapshot, Usage, observe
from sirocco.capturing.tape import Tape
from sirocco.capturing.variant import Arguments, Form, Keywords, Variant, current_numerics
from sirocco.errors import Unsupported
from sirocco.forms import stride_order
from sirocco.freezing import keeping_weights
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


class Recording:
    def __init__(self, function: Callable[..., Any], args: Arguments, kwargs: Keywords) -> None:
        self._function = function
        self._args = args
        self._kwargs = kwargs
        self.tape = Tape()
        self.usage: Usage
        # Whether the variant serves only the present value of something that is likely to change.
        self.pins = False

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
        with observe(branches=not self._is_first) as self.usage, self.tape:
            return self._function(*self._args, **self._kwargs)

    def conclude(
        self, changes: Changes, options: Options, name: str, layer_names: Mapping[int, str]
    ) -> Variant:
        """Raises NotReplayable, Mismatch or Unsupported."""
        if self.tape.refusal is not None:
            raise self.tape.refusal
        self._check_length()
        if isinstance(self._before, NotReplayable):
            raise self._before
        self._settings = options, name, layer_names
        stores = self._before.stores()
        stores.undo()
        try:
            start = self._snapshot(changes.numbers)
            changes.note_shapes(start.paths, start.inputs)
            axes = [changes.axes.get(path, frozenset()) for path in start.paths]
            has_numbers = not all(isinstance(item, torch.Tensor) for item in start.inputs)
            if not self._is_first and (any(axes) or has_numbers or self.tape.read):
                try:
                    return self._rehearse(start, axes, reads_vary=True)
                except (Mismatch, NotReplayable, Unsupported):
                    self.pins = True
                    start = self._snapshot(set())
            return self._rehearse(start, [frozenset()] * len(start.inputs))
        finally:
            stores.redo()

    def _check_length(self) -> None:
        entries = self.tape.entries
        reads = sum(isinstance(each.results, int | float) for each in entries)
        if len(entries) > _MAX_OPS:
            raise TooLong(f"it runs {len(entries):,} ops, and the limit is {_MAX_OPS:,}")
        if len(entries) > _MAX_STEERED_OPS and reads > _FEW_READS:
            raise TooLong(f"it runs {len(entries):,} ops that {reads} values of tensors steer")

    def _snapshot(self, varying: set[str]) -> Snapshot:
        return Snapshot(self.usage, self._function, self._args, self._kwargs, varying)

    def _weights(self, start: Snapshot) -> list[bool]:
        """For each input, whether it is one of the model's own parameters or buffers."""
        buffers = {id(each) for layer, _ in self.usage.layers for each in layer.buffers(False)}
        return [
            not is_argument and (isinstance(item, torch.nn.Parameter) or id(item) in buffers)
            for item, is_argument in zip(start.inputs, start.from_arguments, strict=True)
        ]

    def _rehearse(
        self, start: Snapshot, axes: Sequence[frozenset[int]], reads_vary: bool = False
    ) -> Variant:
        fixed = self._weights(start) if self._settings[0].freeze else [False] * len(axes)
        given = [Given(*each) for each in zip(start.paths, start.inputs, axes, fixed, strict=True)]
        rehearsal = Rehearsal(self.tape, given, *self._settings, reads_vary)
        try:
            args, kwargs = start.substitute(rehearsal.stand_ins)
            with observe(within=self.usage, branches=rehearsal.is_symbolic) as usage, rehearsal:
                result = self._function(*args, **kwargs)
            guard, effects, leaves = start.conclude(usage, result, rehearsal.is_leaf)
        finally:
            start.restore()
        if rehearsal.is_symbolic and usage.branches != self.usage.branches:
            raise Mismatch("the function takes another path when its sizes are symbolic")
        program = rehearsal.finish(leaves)
        self.pins |= rehearsal.pins
        return self._variant(start, fixed, rehearsal.dynamic_axes, guard, program, effects)

    def _variant(
        self,
        start: Snapshot,
        fixed: Sequence[bool],
        dynamic_axes: Sequence[frozenset[int]],
        guard: _native.Guard,
        program: _native.Program,
        effects: _native.Effects,
    ) -> Variant:
        places = [i for i, item in enumerate(start.inputs) if isinstance(item, torch.Tensor)]
        probe = torch.empty(0, device="cpu")
        tensors = [(probe, frozenset[int]()), *((start.inputs[i], dynamic_axes[i]) for i in places)]
        weights = [at for at, i in enumerate(places, 1) if fixed[i]]
        return Variant(
            modes=self._modes,
            guard=guard,
            check_tensors=keeping_weights(_torch.tensor_check(tensors), weights),
            probe=probe,
            program=program,
            effects=effects,
            paths=start.paths,
            from_arguments=start.from_arguments,
            tensor_paths=[start.paths[i] for i in places],
            forms=list(map(Form.of, start.inputs, map(bool, dynamic_axes))),
            numerics=current_numerics(),
        )
