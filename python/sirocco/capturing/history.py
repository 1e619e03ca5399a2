"""Decides what becomes of a call that no variant fits: a recording, torch.compile or Python."""

import dataclasses
import os
import threading
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.nn import Module

from sirocco import _native, _torch, profiling, runtime
from sirocco.capturing.recording import Changes, Recording, Settings, TooLong
from sirocco.capturing.rehearsal import Mismatch
from sirocco.capturing.state import NotReplayable, Usage, without_collector
from sirocco.capturing.variant import Arguments, Keywords, Variant
from sirocco.errors import FallbackWarning, Unsupported
from sirocco.explanation import note_break
from sirocco.forking import forks_held_back
from sirocco.options import Options

# A function may hold this many recordings that no later call has used. Each first use earns two
# more, so one that really has many variants gets them all.
_CREDIT = 8
# Calls that run in Python before recording is tried again. Each new wait is four times as long.
_PATIENCE = 2000
_FOREVER = 2**62
_MAX_KINDS = 16  # Of calls with a fallback of their own.
# Another thread's recording may serve this call, or may be waiting for it.
_WAIT_SECONDS = 20

type Layers = Sequence[tuple[Module, Module | None]]  # Each with the layer that called it.


class History:
    def __init__(self, function: Callable[..., Any], options: Options, path: str = "") -> None:
        """`path` is that of the function's layer, if it lies under another captured one."""
        self.function = function
        self.options = options
        owner = function if isinstance(function, Module) else getattr(function, "__self__", None)
        self._owner = owner if isinstance(owner, Module) else None
        self._path = path
        self.name: str = path or getattr(function, "__qualname__", type(function).__name__)
        self.last_break: str | None = None
        self._changes = Changes()
        self._usage: Usage | None = None
        self._credit = _CREDIT
        self._patience = _PATIENCE
        self._failed: set[int] | None = None  # The ids of the layers of a recording that failed.
        self._kinds: set[int] = set()
        self._children: dict[int, tuple[_native.Captured, History]] = {}  # By the module's id.
        self._with_gradients: Callable[..., Any] | None = None
        self._lock = os.getpid(), threading.RLock()
        self._decisions = 0

    def note_first_use(self) -> None:
        self._credit = min(self._credit + 2, _CREDIT)

    def miss(
        self,
        captured: _native.Captured,
        args: Arguments,
        kwargs: Keywords,
        kind: int,
        why: tuple[Variant, int, Any] | None,
    ) -> Any:
        """Serves a call. `why` is the variant that was tried first, and how it failed."""
        if obstacle := _torch.obstacle_to_recording():
            return self._in_eager(obstacle, args, kwargs)
        if self._lock[0] != os.getpid():
            self._lock = os.getpid(), threading.RLock()
        lock, decisions = self._lock[1], self._decisions
        if not lock.acquire(timeout=_WAIT_SECONDS):
            return self.function(*args, **kwargs)
        try:
            if decisions == self._decisions:
                reason = why[0].explain_miss(*why[1:], args, kwargs) if why else None
                if reason:
                    profiling.instant("guard miss", self.name, reason=reason)
                if self._credit > 0:
                    with profiling.span("recording", self.name):
                        return self._record(captured, args, kwargs, kind)
                self._give_up(captured, reason)
        finally:
            lock.release()
        return captured(*args, **kwargs)

    def _in_eager(self, obstacle: str, args: Arguments, kwargs: Keywords) -> Any:
        if not _torch.is_in_capture():
            reason = f"{self.name} runs in Python: {obstacle}"
            if self.options.strict:
                raise Unsupported(reason)
            note_break(reason)
        return self.function(*args, **kwargs)

    def _record(
        self, captured: _native.Captured, args: Arguments, kwargs: Keywords, kind: int
    ) -> Any:
        recording = Recording(self.function, args, kwargs)
        latest = next(iter(_native.variants(captured)), None)
        result = recording.call(self._usage, latest, self._changes)
        self._usage = recording.usage
        try:
            if recording.tape.needs_gradient:
                self._hand_to_torch_compile(captured, kind)
                return result
            try:
                names = self._layer_names(recording.usage.layers)
                settings = Settings(self.options, self.name, names)
                with forks_held_back():  # A collection would add tenths of a second.
                    variant = without_collector(lambda: recording.conclude(self._changes, settings))
            except Exception as error:
                self._note_failure(captured, kind, error, recording.usage.layers)
                return result
            self._failed = None
            self._credit -= 3 if recording.pins else 1
            _native.add_variant(captured, variant)
            runtime.note_program(variant.program)
            return result
        finally:
            self._decisions += 1

    def _hand_to_torch_compile(self, captured: _native.Captured, kind: int) -> None:
        problem = (
            f"{self.name} needs gradients, which sirocco.capture leaves to torch.compile. "
            "If you need none, call it under torch.no_grad(): that is the fast way"
        )
        if self.options.strict:
            raise Unsupported(problem)
        if self._with_gradients is None:
            from sirocco.backend import compile_graph

            options: Any = dataclasses.asdict(self.options)
            self._with_gradients = torch.compile(
                self.function, backend=compile_graph, options=options
            )
            warnings.warn(problem, FallbackWarning, stacklevel=4)
        _native.set_fallback(captured, kind, self._with_gradients, (), None, _FOREVER)

    def _note_failure(
        self, captured: _native.Captured, kind: int, error: Exception, layers: Layers
    ) -> None:
        """One failure may be lazy set-up, which the next call will not repeat. Two are a break."""
        cause, chain = _cause_of(error)
        self.last_break = f"{self.name} runs in Python: {cause}"
        called = {id(module) for module, _ in layers}
        earlier, self._failed = called if isinstance(error, TooLong) else self._failed, called
        if self.options.strict and not (earlier is None and isinstance(error, Mismatch)):
            raise Unsupported(f"{self.name} cannot be replayed: {cause}") from error
        note_break(self.last_break)
        if earlier is None:
            return
        if not isinstance(error, NotReplayable | Mismatch | Unsupported):
            warnings.warn(self.last_break, FallbackWarning, stacklevel=4)
        # A module that each call makes anew gains nothing from being captured.
        kept = [each for each in layers if id(each[0]) in earlier]
        self._kinds.add(kind)
        self._run_in_python(
            captured, kind if len(self._kinds) <= _MAX_KINDS else None, cause, kept, chain
        )

    def _give_up(self, captured: _native.Captured, reason: str | None) -> None:
        cause = f"its guards keep failing, lately because {reason}"
        if self.options.strict:
            raise Unsupported(f"{self.name} cannot be replayed: {cause}")
        assert self._usage is not None
        self._credit = 1  # For when its patience ends.
        self._run_in_python(captured, None, cause, self._usage.layers, ())
        self._decisions += 1

    def _run_in_python(
        self,
        captured: _native.Captured,
        kind: int | None,
        cause: str,
        layers: Layers,
        chain: Sequence[Module],
    ) -> None:
        """Leaves this layer to Python and captures those that it calls.

        `chain` holds the layers that were being called where the cause arose. They break too.
        """
        names = self._layer_names(layers)
        called = {
            id(module): module
            for module, caller in layers
            if module is not self._owner and (caller is None or caller is self._owner)
        }
        for key in called.keys() - self._children.keys():
            history = History(_torch.uncompiled_call(called[key]), self.options, names[key])
            self._children[key] = history.wrap(_native.Captured), history
        self._children = {key: self._children[key] for key in called}
        inner = [module for module in chain if module is not self._owner]
        if inner and id(inner[0]) in called:
            child, history = self._children[id(inner[0])]
            under = [each for each in layers if each[1] is not None]
            history._run_in_python(child, None, cause, under, inner[1:])
            cause = f"it calls {history.name}, which does"
        self.last_break = f"{self.name} runs in Python: {cause}"
        interceptors = tuple(
            _native.Interceptor(vars(called[key]), child)
            for key, (child, _) in self._children.items()
        )
        _native.set_fallback(
            captured, kind, self.function, interceptors, self.last_break, self._patience
        )
        self._patience = min(self._patience * 4, _FOREVER)
        runtime.count_break()

    def wrap[T: _native.Captured](self, kind: type[T]) -> T:
        return kind(self.function, self, runtime.core, _torch)

    def _layer_names(self, layers: Layers) -> dict[int, str]:
        """The path of each module, by its id."""
        names: dict[int, str] = {}
        roots = [] if self._owner is None else [(self._owner, self._path)]
        for root, prefix in [*roots, *((each, type(each).__name__) for each, _ in layers)]:
            if id(root) not in names:
                for path, module in root.named_modules(prefix=prefix):
                    names.setdefault(id(module), path)
        return names


def _cause_of(error: Exception) -> tuple[str, Sequence[Module]]:
    """Why a recording failed, and the layers that were being called there."""
    if isinstance(error, NotReplayable):
        reason, file, line, layers = error.refusal
        return (f"{reason} at {file}:{line}" if file else reason), layers
    if isinstance(error, Mismatch | Unsupported):
        return str(error), getattr(error, "layers", ())
    return f"the compiler failed: {type(error).__name__}: {error}", ()
