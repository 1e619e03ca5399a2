"""Shows what a call was compiled to."""

import threading
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import torch

from sirocco import _native, runtime


@dataclass(frozen=True)
class Kernel:
    name: str
    device: torch.device
    launches: int  # How many steps of its graph's plan run it.
    origins: list[str]  # The calls fused into the first of them.
    source: str = field(repr=False)  # Kernel IR.
    code: str = field(repr=False)  # Assembly or PTX.


@dataclass(frozen=True)
class CompiledGraph:
    source: str = field(repr=False)  # Statement IR.
    plan: str = field(repr=False)
    kernels: list[Kernel]
    host_calls: list[str]


@dataclass(frozen=True)
class Explanation:
    graphs: list[CompiledGraph]
    breaks: list[str]  # Why parts of the call ran in eager PyTorch.

    @property
    def kernels(self) -> list[Kernel]:
        return [kernel for graph in self.graphs for kernel in graph.kernels]

    @property
    def host_calls(self) -> list[str]:
        return [call for graph in self.graphs for call in graph.host_calls]

    def __str__(self) -> str:
        totals: dict[str, list[Any]] = {
            "graph": self.graphs,
            "kernel": self.kernels,
            "host call": self.host_calls,
            "break": self.breaks,
        }
        lines = [", ".join(_count(len(items), noun) for noun, items in totals.items())]
        for number, graph in enumerate(self.graphs):
            lines.append(f"graph {number}")
            for kernel in graph.kernels:
                runs = _count(kernel.launches, "step")
                lines.append(f"  kernel {kernel.name} on {kernel.device}, {runs}")
                lines += [f"    {origin}" for origin in kernel.origins]
            lines += [f"  host call {call}" for call in graph.host_calls]
        lines += [f"break: {reason}" for reason in self.breaks]
        return "\n".join(lines)


def _count(number: int, noun: str) -> str:
    return f"{number} {noun}{'' if number == 1 else 's'}"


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
    reasons = [event if isinstance(event, str) else event.notes for event in seen]
    graphs = [_report(event, target) for event in seen if not isinstance(event, str)]
    return Explanation(graphs, [reason for reason in reasons if reason])


def _report(program: _native.Program, device: torch.device | None) -> CompiledGraph:
    report = program.explain(device)
    kernels = [Kernel(**kernel) for kernel in report["kernels"]]
    return CompiledGraph(report["graph"], report["plan"], kernels, report["host_calls"])
