"""Runs a program in eager and through Sirocco, side by side."""

import re
import sys
import types
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch

import sirocco
from differential.comparison import Difference, compare
from differential.definedness import RejectUndefined, Undefined
from differential.program import STATE, Call, Program

type Function = Callable[..., Any]

# Eager raises the version of a view's base for these, though they write no element.
_RESHAPES = re.compile(r"\.(transpose|unsqueeze)_\(")


class Capture:
    """Runs one function through `sirocco.capture`."""

    checks_exceptions = True
    unseen_changes: tuple[str, ...] = ()

    def __init__(self, function: Function) -> None:
        self._code = function.__code__
        self.fast: Any = sirocco.capture(function)
        self.replays = 0

    def __call__(self, *args: Any) -> Any:
        entered = False

        def watch(frame: types.FrameType, event: str, argument: object) -> None:
            nonlocal entered
            if frame.f_code is self._code:
                entered = True
                sys.setprofile(None)

        sys.setprofile(watch)
        try:
            return self.fast(*args)
        finally:
            sys.setprofile(None)
            self.replays += not entered

    @property
    def last_break(self) -> str | None:
        reason: str | None = self.fast.history.last_break
        return reason


class Compile:
    """Runs one function through torch.compile."""

    # Dynamo raises its own exceptions while it traces, and drops unused ops.
    checks_exceptions = False
    # Dynamo has no guard for a late hook or a rebound class attribute.
    unseen_changes = ("register_forward_hook", "Box.shift")
    last_break = None

    def __init__(self, function: Function) -> None:
        torch.compiler.reset()
        self.fast = torch.compile(function, backend="sirocco")
        self.replays = 0

    def __call__(self, *args: Any) -> Any:
        before = sirocco.stats()["kernel_launches"]
        result = self.fast(*args)
        self.replays += sirocco.stats()["kernel_launches"] > before
        return result


type Front = type[Capture] | type[Compile]


@dataclass
class Outcome:
    calls: int = 0  # That were compared.
    raised: int = 0
    replays: int = 0
    last_break: str | None = None
    difference: Difference | None = None  # In the last call.


class _World:
    """One copy of a program, with state of its own."""

    def __init__(self, program: Program) -> None:
        self._program = program
        self._names: dict[str, Any] = {"__name__": "program"}
        exec(compile(program.definition(), "<program>", "exec"), self._names)
        self.function: Function = self._names["f"]
        self._previous: object = None
        self._checks_versions = not any(_RESHAPES.search(each.text) for each in program.statements)

    def call(self, function: Function, call: Call, seed: int) -> tuple[Any, dict[str, Any]]:
        """Gives the exception or None, and all else that the caller can see."""
        exec(self._program.preparation(call), self._names)
        args = {name: self._names.pop(name) for name in self._program.parameters}
        tensors = {name: x for name, x in args.items() if isinstance(x, torch.Tensor)}
        bases = {name: x._base for name, x in tensors.items()}
        versions = {name: x._version for name, x in tensors.items() if self._checks_versions}
        torch.default_generator.manual_seed(seed)
        result = error = None
        try:
            result = function(*args.values())
        except Exception as raised:
            error = raised
        state = {name: self._names[name] for name in STATE}
        seen = {
            "arguments": args,
            "bases": bases,
            "state": state | {"box": vars(state["box"])},
            "previous": self._previous,
            "result": result,
            "was_written": {name: args[name]._version > old for name, old in versions.items()},
            "next_random": torch.rand(()).item(),
        }
        self._previous = result
        return error, seen


def run(program: Program, front: Front) -> Outcome:
    """Stops at the first difference, or at a call that has no one right answer."""
    usual = torch.get_default_dtype()
    try:
        with torch.no_grad():
            return _run(program, front)
    finally:
        torch.set_default_dtype(usual)


def _run(program: Program, front: Front) -> Outcome:
    theirs, ours = _World(program), _World(program)
    fast = front(ours.function)

    def reference(*args: Any) -> Any:
        with RejectUndefined():
            return theirs.function(*args)

    outcome = Outcome()
    for seed, call in enumerate(program.calls):
        if any(text in change for change in call.changes for text in fast.unseen_changes):
            break
        expected_error, expected = theirs.call(reference, call, seed)
        if isinstance(expected_error, Undefined) or (expected_error and not fast.checks_exceptions):
            break
        error, actual = ours.call(fast, call, seed)
        outcome.calls += 1
        outcome.raised += expected_error is not None
        outcome.replays, outcome.last_break = fast.replays, fast.last_break
        if not isinstance(error, type(expected_error)):
            detail = f"it raises {error!r}, and eager raises {expected_error!r}"
            outcome.difference = Difference(f"raises {type(error).__name__}", detail)
        elif fast.last_break and "the compiler failed" in fast.last_break:
            outcome.difference = Difference("compiler", fast.last_break)
        else:
            if error:
                _excuse_early_versions(actual["was_written"], expected["was_written"])
            outcome.difference = compare(actual, expected)
        if outcome.difference:
            break
    return outcome


def _excuse_early_versions(ours: dict[str, bool], eagers: dict[str, bool]) -> None:
    """A replay that raises may also raise the versions of what it had yet to write."""
    ours.update({name: False for name, was_written in eagers.items() if not was_written})
