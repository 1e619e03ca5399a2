"""The Python state that a call depends on and changes.

A call is observed as it runs, to learn the names that it uses. A snapshot walks what those names
reach. A rehearsal of the call then gives a guard, which tells whether a later call would do the
same, and effects, which repeat its stores and rebuild its result.
"""

import inspect
import os
import sys
import types
import weakref
from collections.abc import Callable, Hashable, Mapping, Sequence, Set
from dataclasses import dataclass
from typing import Any, NamedTuple

from torch import Tensor
from torch.nn import Module

from sirocco import _native
from sirocco._native import Effects, Guard, Stores
from sirocco.capturing import purity, torch_purity

_MOST_REFUSALS = 16

_inspector = _native.Inspector(purity)
os.register_at_fork(after_in_child=_inspector.note_fork)
without_collector = _inspector.without_collector


@dataclass(frozen=True)
class Input:
    """In a description, stands for the input at this position."""

    position: int


@dataclass(frozen=True)
class Leaf:
    """In a description, stands for the program's output at this position."""

    position: int


class Refusal(NamedTuple):
    reason: str
    file: str
    line: int
    layers: tuple[Module, ...]  # Those being called then, outermost first.


class NotReplayable(Exception):
    def __init__(self, refusal: Refusal) -> None:
        super().__init__(f"{refusal.reason} ({refusal.file}:{refusal.line})")
        self.refusal = refusal


class _Stop(BaseException):
    """Leaves a rehearsal, past the user's `except Exception`."""


class Usage:
    """What one call ran, on its own thread."""

    def __init__(self) -> None:
        self.branches: Hashable = None
        # A usage outlives its call, and must not keep a layer that has since been replaced.
        self._refusals: list[tuple[str, str, int, list[weakref.ref[Module]]]] = []
        self._layers: dict[tuple[int, int], list[weakref.ref[Module]]] = {}
        self._uses = _native.Uses()
        self._uses.attributes.update(purity.IMPLICIT_NAMES)
        self._settings = torch_purity.Settings()
        self._left_changed: str | None = None
        self._snapshot: Callable[[], Snapshot | None] = lambda: None

    @property
    def refusals(self) -> list[Refusal]:
        """A first call's may be only lazy set-up."""
        return [Refusal(*each[:3], _alive(each[3])) for each in self._refusals]

    @property
    def layers(self) -> list[tuple[Module, Module | None]]:
        """Each module that was called and still exists, with the innermost one that called it."""
        chains = map(_alive, self._layers.values())
        return [
            (chain[-1], chain[-2] if len(chain) > 1 else None)
            for chain, references in zip(chains, self._layers.values(), strict=True)
            if references[-1]() is not None
        ]


def _alive(references: Sequence[weakref.ref[Module]]) -> tuple[Module, ...]:
    return tuple(module for each in references if (module := each()) is not None)


class observe:
    """A context manager that gives the Usage of the call inside it.

    With `within`, the call is a rehearsal that starts from the latest snapshot of that usage. It
    is stopped before it does anything that the snapshot could not take back.
    """

    def __init__(self, *, within: Usage | None = None, branches: bool = False) -> None:
        self._start = None if within is None else within._snapshot()
        if within is not None and self._start is None:
            raise ValueError("a rehearsal needs a snapshot of the usage that it is within")
        self._branches = branches
        self._observer: _native.Observer | None = None
        self.usage = Usage()

    def __enter__(self) -> Usage:
        uses, start = self.usage._uses, self._start
        if start is None:
            self._observer = _native.Observer(_inspector, self, uses, None, self._branches)
            return self.usage
        try:
            self._observer = _native.Observer(_inspector, self, uses, start._walk, self._branches)
        except _native.Obstacle as obstacle:
            raise start._refusal(obstacle) from None
        return self.usage

    def __exit__(self, kind: Any, error: BaseException | None, traceback: Any) -> None:
        usage = self.usage
        self.stop()
        usage._left_changed = usage._settings.left_changed()
        is_interrupted = error is not None and not isinstance(error, Exception | _Stop)
        if self._start is not None and usage._refusals and not is_interrupted:
            raise NotReplayable(usage.refusals[0]) from None

    def stop(self) -> None:
        """It may be called again."""
        if self._observer is not None:
            digest = self._observer.finish()
            self.usage.branches = digest if self._branches else None
            self._observer = None

    # The native observer calls these.

    def refuse(self, reason: str, layers: tuple[Module, ...]) -> None:
        if len(self.usage._refusals) < _MOST_REFUSALS:
            frame = _users_frame(sys._getframe(1))
            place = frame.f_code.co_filename, frame.f_lineno
            self.usage._refusals.append((reason, *place, list(map(weakref.ref, layers))))
        if self._start is not None:
            raise _Stop

    def ask(self, callee: Any, count: int, first: object) -> str | None:
        return purity.ask(callee, count, first, self.usage._settings)

    def note(self) -> None:
        purity.note_class_test(sys._getframe(1), self.usage._settings)

    def meet(self, layer: Module, caller: Module | None) -> None:
        chain = (layer,) if caller is None else (caller, layer)
        self.usage._layers[id(layer), id(caller)] = list(map(weakref.ref, chain))


def _users_frame(innermost: types.FrameType) -> types.FrameType:
    """The nearest frame outside the libraries, within the layer that is running."""
    frame: types.FrameType | None = innermost
    while frame is not None and purity.is_library(frame.f_code):
        if frame.f_code.co_name in ("forward", "_call_impl"):
            return frame if frame.f_code.co_name == "forward" else innermost
        frame = frame.f_back
    return frame or innermost


class Snapshot:
    """Without a usage, it follows every attribute of the arguments, but no class or global."""

    def __init__(
        self,
        usage: Usage | None,
        function: Callable[..., Any] | None,
        args: Sequence[Any],
        kwargs: Mapping[str, Any],
        varying: Set[str] = frozenset(),
    ) -> None:
        self._function = function
        self._left_changed = None if usage is None else usage._left_changed
        self._stand_ins: list[Any] = []
        uses = None if usage is None else usage._uses
        self._walk = _native.Snapshot(
            _inspector, uses, function, tuple(args), dict(kwargs), list(varying)
        )
        if usage is not None:
            usage._snapshot = weakref.ref(self)
        found = self._walk.inputs()
        # Each reachable tensor once, and the numbers whose path is in `varying`.
        self.inputs: list[Any] = [each[0] for each in found]
        self.paths: list[str] = [each[1] for each in found]
        self.from_arguments: list[bool] = [each[2] for each in found]

    def changed_numbers(self, older: Guard) -> list[str]:
        """The paths of the ints and floats that had another value when `older` was made."""
        return self._walk.changed_numbers(older)

    def stores(self, usage: Usage) -> Stores:
        """What the call that had this usage has changed since."""
        return self._walk.stores(usage._uses)

    def substitute(self, stand_ins: dict[int, Any]) -> tuple[tuple[Any, ...], dict[str, Any]]:
        """Puts each in every slot that holds the input at its position, until `restore`."""
        self._stand_ins = list(stand_ins.values())
        try:
            return self._walk.substitute(stand_ins)
        except _native.Obstacle as obstacle:
            raise self._refusal(obstacle) from None

    def conclude(
        self, usage: Usage, result: Any, is_leaf: Callable[[Any], bool]
    ) -> tuple[Guard, Effects, list[Any]]:
        """Takes a rehearsal's usage and result. The leaves are what the program must give."""
        if changed := self._left_changed or usage._left_changed:
            raise self._refusal(f"it leaves torch's {changed}() changed")
        for each in self._stand_ins:
            if issubclass(type(each), Tensor) and (names := vars(each).keys() & usage._uses.stored):
                raise self._refusal(f"it sets .{min(names)} on a tensor whose size varies")
        try:
            return self._walk.conclude(result, is_leaf, usage._settings.probes())
        except _native.Obstacle as obstacle:
            raise self._refusal(obstacle) from None

    def restore(self) -> None:
        """Undoes the substitution and the rehearsal's stores."""
        self._stand_ins = []
        self._walk.restore()

    def _refusal(self, reason: object) -> NotReplayable:
        """One that no single line caused."""
        function: Any = self._function
        function = function.forward if isinstance(function, Module) else function
        code = getattr(inspect.unwrap(function), "__code__", None)
        file, line = ("", 0) if code is None else (code.co_filename, code.co_firstlineno)
        return NotReplayable(Refusal(str(reason), file, line, ()))
