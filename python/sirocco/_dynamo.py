"""The uses of torch's private names that reach Dynamo's guards, cache and lock."""

import contextlib
import functools
import os
import weakref
from collections.abc import Callable, Iterator
from typing import Any

import torch

from sirocco._torch import Mode


def check_guards_on_every_call() -> None:
    """Turns off two shortcuts that are on in torch 2.10 and 2.11.

    They miss a new dtype or layout in a weight's `data`, and on Python 3.13.0 a new attribute.
    """
    from torch._dynamo import config

    config.skip_tensor_guards_with_matching_dict_tags = False
    config.use_recursive_dict_tags_for_guards = False


def guard_mode(mode: Mode, is_counted: bool = True) -> None:
    """Adds a guard to the trace. One that is not counted leaves the recompile limit alone."""
    from torch._dynamo.guards import install_guard
    from torch._dynamo.source import GlobalStateSource

    def mode_match(builder: Any, guard: Any) -> None:
        names = {"getter": mode.getter, "value": mode.value}
        builder.add_python_lambda_leaf_guard_to_root(["getter() == value"], [mode.explain()], names)
        if not is_counted:
            # Dynamo counts an entry only if the objects that it was made for are the frame's own.
            builder.id_matched_objs["<used once>"] = weakref.ref(torch)

    install_guard(GlobalStateSource().make_guard(mode_match))


def use_trace_once() -> None:
    """Dynamo runs what it has just traced without checking its guards again."""
    getter = torch._guards.CompileContext.current_compile_id
    guard_mode(Mode(getter, getter(), lambda: "it served one call"), is_counted=False)


def _trace_notes() -> tuple[Any, dict[str, Any]]:
    """Dynamo's tracer, and the notes on its function's traces, which a reset drops."""
    from torch._dynamo.code_context import code_context
    from torch._dynamo.symbolic_convert import tls

    tracer: Any = getattr(tls, "current_tx", None)
    context: Any = code_context.get_context(tracer.f_code) if tracer else {}
    return tracer, context.setdefault("sirocco", {})


def note_trace(note: object) -> None:
    _trace_notes()[1][str(torch._guards.CompileContext.current_compile_id())] = note


def earlier_traces() -> Iterator[tuple[Any, Callable[[], bool]]]:
    """For each in Dynamo's cache: its note, and a test of whether its guards fit this call."""
    from torch._dynamo.eval_frame import _debug_get_cache_entry_list

    tracer, notes = _trace_notes()
    for entry in _debug_get_cache_entry_list(tracer.f_code) if notes else ():
        # An entry that has been invalidated has no code, and guards that fit anything.
        if entry.code is not None and (note := notes.get(str(entry.compile_id))):
            yield note, functools.partial(_fits, entry.guard_manager, tracer.f_locals)


def _fits(guards: Any, scope: dict[str, Any]) -> bool:
    """While Dynamo traces, no_grad takes the place of inference mode."""
    if guards.check(scope):
        return True
    if torch.is_grad_enabled():
        return False
    with torch.inference_mode():
        return bool(guards.check(scope))


def make_forks_wait_for_dynamo(seconds: float) -> None:
    """A child that is forked during a trace could never trace."""
    from torch._dynamo.convert_frame import compile_lock

    def release() -> None:
        with contextlib.suppress(RuntimeError):  # The wait ran out.
            compile_lock.release()

    wait = functools.partial(compile_lock.acquire, timeout=seconds)
    os.register_at_fork(before=wait, after_in_parent=release, after_in_child=release)
