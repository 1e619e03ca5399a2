"""Shows what a call was compiled to."""

import os
import shutil
import subprocess
import threading
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import torch

from sirocco import _native, advice, runtime
from sirocco.errors import Error


@dataclass(frozen=True)
class Kernel:
    """One piece of machine code."""

    name: str
    device: torch.device
    launches: int  # How many steps of its graph's plan run it.
    origins: list[str]  # The calls fused into the first of them.
    source: str = field(repr=False)  # Kernel IR.
    code: str = field(repr=False)  # Assembly or PTX.


@dataclass(frozen=True)
class CompiledGraph:
    """A part of the call that runs with no Python, but for its host calls."""

    source: str = field(repr=False)  # Statement IR.
    plan: str = field(repr=False)
    kernels: list[Kernel]
    host_calls: list[str]


@dataclass(frozen=True)
class Explanation:
    """What `explain` gives. `print` shows it as a report."""

    graphs: list[CompiledGraph]
    breaks: list[str]  # Why parts of the call ran in eager PyTorch.
    text: str = field(repr=False)  # What `print` shows.
    dot: str = field(repr=False)  # The picture, for Graphviz.

    @property
    def kernels(self) -> list[Kernel]:
        """Those of all the graphs."""
        return [kernel for graph in self.graphs for kernel in graph.kernels]

    @property
    def host_calls(self) -> list[str]:
        """The ops that PyTorch runs in the middle of a graph."""
        return [call for graph in self.graphs for call in graph.host_calls]

    def __str__(self) -> str:
        return self.text.rstrip("\n")

    def draw(self, path: str | os.PathLike[str]) -> None:
        """Writes the picture in the format of the path's suffix, such as .svg, .png or .dot."""
        file = Path(path)
        kind = file.suffix.removeprefix(".").lower()
        if not kind:
            raise ValueError(f"{file} has no suffix to name a format, such as .svg")
        file.write_bytes(self.dot.encode() if kind in ("dot", "gv") else self._render(kind))

    def _repr_svg_(self) -> str | None:
        return self._render("svg").decode() if shutil.which("dot") else None

    def _repr_pretty_(self, printer: Any, cycle: bool) -> None:
        """What a notebook shows if it has no picture."""
        printer.text(str(self))

    def _render(self, kind: str) -> bytes:
        program = shutil.which("dot")
        if program is None:
            raise Error("drawing needs Graphviz's program `dot`; install the package graphviz")
        done = subprocess.run([program, f"-T{kind}"], input=self.dot.encode(), capture_output=True)
        if done.returncode != 0:
            raise Error(f"Graphviz failed: {done.stderr.decode(errors='replace').strip()}")
        return done.stdout


class _Remark(NamedTuple):
    host_call: str | None
    reason: str
    advice: str


HIDDEN = object()  # The notes of a program that is no part of the user's call.

_watching = threading.RLock()


def note_break(reason: str) -> None:
    """Tells `explain`, if it is watching, that eager PyTorch is about to run."""
    watcher = runtime.core.watcher
    if watcher is not None:
        watcher(reason)


def explain(
    function: Callable[..., Any],
    /,
    *args: Any,
    device: str | torch.device | None = None,
    **kwargs: Any,
) -> Explanation:
    """Calls a compiled function once, with all its effects, and reports what ran.

    With `device`, the report is of the plan for that device, which need not be in the machine.
    """
    target = None if device is None else torch.device(device)
    caller = threading.get_ident()
    seen: dict[_native.Program | str, None] = {}

    def watch(event: _native.Program | str) -> None:
        if threading.get_ident() == caller:
            seen[event] = None

    with _watching:
        previous, runtime.core.watcher = runtime.core.watcher, watch
        try:
            function(*args, **kwargs)
        finally:
            runtime.core.watcher = previous
    return _explanation(list(seen), target)


def _explanation(events: list[_native.Program | str], device: torch.device | None) -> Explanation:
    events = [each for each in events if isinstance(each, str) or each.notes is not HIDDEN]
    notes = (each if isinstance(each, str) else each.notes for each in events)
    breaks = [note for note in notes if note]
    reports = [each.explain(device) for each in events if not isinstance(each, str)]
    remarks = [_Remark(None, reason, advice.for_break(reason)) for reason in breaks]
    remarks += [
        _Remark(str(call), *advice.for_host_call(call))
        for report in reports
        for call in report["host_functions"]
    ]
    text, dot = _native.write_report(runtime.core, [each["handle"] for each in reports], remarks)
    return Explanation(list(map(_graph, reports)), breaks, text, dot)


def _graph(report: dict[str, Any]) -> CompiledGraph:
    kernels = [Kernel(**kernel) for kernel in report["kernels"]]
    return CompiledGraph(report["graph"], report["plan"], kernels, report["host_calls"])
