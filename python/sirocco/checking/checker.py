"""Runs a program, compares it with eager, and finds where a difference begins."""

import contextlib
import dataclasses
import json
import threading
import weakref
from collections.abc import Collection, Iterator, Sequence
from typing import Any

import torch

from sirocco import _native, _torch, aten, explanation, profiling
from sirocco.checking.comparison import cancelled_size, difference, tolerance_for
from sirocco.checking.eager import Eager, items_in
from sirocco.checking.log import Call, Checkpoint, Log
from sirocco.errors import WrongResult
from sirocco.graph import CPU, Graph, Origin, Value
from sirocco.host_calls import HostCall, Path, Wiring
from sirocco.recorder import Recorder
from sirocco.sizes import Real


class CheckingRecorder(Recorder):
    def _new_graph(self, name: str) -> Graph:
        graph = super()._new_graph(name)
        graph.builder = self._log = Log(graph, name, self._options.fast_math)
        graph.hint = self._log.hint
        return graph

    def add_input(self, name: str, example: Any, place: int, overlap_group: int = -1) -> Any:
        value = super().add_input(name, example, place, overlap_group)
        if isinstance(value, Value):
            self._log.roots[value.root] = value
        return value

    def _apply_rule(
        self,
        entry: aten.Entry,
        args: Sequence[Any],
        kwargs: dict[str, Any],
        examples: list[Any],
        paths: list[Path],
    ) -> list[Value]:
        # Eager leaves these undefined, and a graph has zeros.
        function = (lambda *_, **__: torch.zeros(())) if "empty" in entry.name else entry.op
        with self._log.logging(function, args, kwargs) as call:
            results = super()._apply_rule(entry, args, kwargs, examples, paths)
            call.results = dict(zip(paths, results, strict=True))
        return results

    def finish(self, results: Sequence[Any]) -> _native.Program:
        tape = _Tape()
        self._wiring.host_calls = [
            _TapedCall(**vars(call), id=id, tape=tape)
            for id, call in enumerate(self._wiring.host_calls)
        ]
        program = super().finish(results)
        self._log.close()
        program.checker = Checker(program, self._log, self._wiring, self._places, tape)
        return program


@dataclasses.dataclass
class _HostCalls:
    """Copies of what passed through the host calls of one checked call, by id."""

    operands: dict[int, list[Any]] = dataclasses.field(default_factory=dict)
    results: dict[int, list[torch.Tensor]] = dataclasses.field(default_factory=dict)


class _Tape(threading.local):
    current: _HostCalls | None = None

    @contextlib.contextmanager
    def using(self, calls: _HostCalls) -> Iterator[None]:
        outer, self.current = self.current, calls
        try:
            yield
        finally:
            self.current = outer


@dataclasses.dataclass(kw_only=True)
class _TapedCall(HostCall):
    """Runs once in a checked call, however many programs that takes."""

    id: int
    tape: _Tape

    def __call__(self, operands: list[Any], frame: list[Any]) -> list[torch.Tensor]:
        calls = self.tape.current or _HostCalls()
        if self.id not in calls.results:
            calls.operands[self.id] = _clones(operands)
            calls.results[self.id] = super().__call__(operands, frame)
        return _clones(calls.results[self.id])


def _clones(items: Sequence[Any]) -> list[Any]:
    return [each.detach().clone() if isinstance(each, torch.Tensor) else each for each in items]


class Checker:
    """Is called in place of a program. It gives None if the arguments do not fit."""

    def __init__(
        self,
        program: _native.Program,
        log: Log,
        wiring: Wiring,
        places: dict[int, int],
        tape: _Tape,
    ) -> None:
        self._program = weakref.proxy(program)  # It holds this.
        self._log = log
        self._wiring = wiring
        self._places = places  # Of the input tensors in the frame, by id.
        self._tape = tape
        self._written = {root: places[root] for root in log.written if root in places}
        self._needs = self._find_needs()
        self._probes: dict[tuple[Any, ...], _native.Program] = {}

    def __call__(self, arguments: Sequence[Any]) -> list[Any] | None:
        with _plain_mode():
            before = _with_copies(arguments, self._written.values())
        calls = _HostCalls()
        with self._tape.using(calls):
            results = self._program.try_run(arguments)
            if isinstance(results, str):
                return None
            with _plain_mode():
                self._compare(before, self._seen(arguments, results), calls)
        return results  # type: ignore[no-any-return]

    def _find_needs(self) -> dict[Any, Any]:
        """What eager must be given, each with the output of the graph that gives it."""
        log = self._log
        needs: dict[Any, Any] = {}
        used = [(call.args, call.kwargs, call.results) for call in log.calls]
        for item in items_in([used, log.roots, self._wiring.outputs]):
            if isinstance(item, Real):
                needs[item] = item.on(CPU)
            elif isinstance(item, Value) and item.root not in log.roots:
                needs[item.id] = item
            sizes = (*item.shape, *item.strides, item.offset) if isinstance(item, Value) else [item]
            needs.update({each: each for each in sizes if isinstance(each, _native.Size)})
        return needs

    def _seen(self, arguments: Sequence[Any], results: list[Any]) -> dict[Value, torch.Tensor]:
        """The tensors that the call gave or wrote."""
        wiring = self._wiring
        first = wiring.argument_count + len(wiring.extras)
        seen: dict[Any, Any] = {
            wiring.outputs[place - first]: result
            for place, result in zip(wiring.results, results, strict=True)
            if place >= first and isinstance(result, torch.Tensor)
        }
        return seen | {self._log.roots[root]: arguments[at] for root, at in self._written.items()}

    def _compare(self, before: list[Any], seen: dict[Value, Any], calls: _HostCalls) -> None:
        found = self._probe(tuple(self._needs.values()), before)
        given = {
            need: item.item() if isinstance(need, Real) else item
            for need, item in zip(self._needs, found, strict=True)
        }
        eager = self._start_eager(before, given, calls)
        ran, problem = self._replay(eager, seen, calls, self._log.calls)
        if problem is None:
            return
        # Rounding errors add up, or tip a comparison. So each op now gets our own operands.
        points = [point for call in ran for point in call.checkpoints]
        tensors = self._probe(tuple(point.kept for point in points), before)
        ours = {id(point): tensor for point, tensor in zip(points, tensors, strict=True)}
        eager = self._start_eager(before, given, calls)
        _, problem = self._replay(eager, seen, calls, ran, ours)
        if problem is not None:
            origin, text = problem
            raise WrongResult(f"{self._name_kernel(origin, before)}, in {origin}: {text}")

    def _replay(
        self,
        eager: Eager,
        seen: dict[Value, Any],
        calls: _HostCalls,
        candidates: Sequence[Call],
        ours: dict[int, torch.Tensor] | None = None,
    ) -> tuple[list[Call], tuple[Origin, str] | None]:
        """Gives the calls that ran, and the first difference. `ours` goes by a checkpoint's id."""
        ran: list[Call] = []
        problems: list[tuple[Origin, str]] = []
        makers: dict[int, Origin] = {}  # By root.
        dtypes = {each.dtype for each in self._log.roots.values()}

        convolves = any(map(_convolves, self._log.calls))

        def compare(value: Any, tensor: Any) -> None:
            if isinstance(value, Value) and value.root in makers:
                tolerance = tolerance_for(
                    dtypes if ours else [value.dtype], value.device, convolves
                )
                if text := difference(tensor, eager.load(value), tolerance):
                    problems.append((makers[value.root], f"{text}. {_ONLY_FUSED}"))

        for call in filter(eager.can_run, candidates):
            if call.host_id is not None:
                for pair in zip(call.args, calls.operands[call.host_id], strict=True):
                    compare(*pair)
            eager.run(call)
            ran.append(call)
            for point in call.checkpoints:
                makers[point.value.root] = call.origin
                if ours and (text := _adopt(eager, call, point, ours[id(point)])):
                    return ran, (call.origin, text)
        for pair in seen.items():
            compare(*pair)
        return ran, next(iter(problems), None)

    def _start_eager(self, before: list[Any], given: dict[Any, Any], calls: _HostCalls) -> Eager:
        frame = [*_with_copies(before, self._written.values()), *self._wiring.extras]
        inputs = {
            root: torch.tensor(frame[at], dtype=torch.float64)
            if isinstance(frame[at], float)
            else frame[at].detach()
            for root, at in self._places.items()
        }
        return Eager(inputs, given, calls.results)

    def _probe(self, outputs: tuple[Any, ...], before: list[Any]) -> list[Any]:
        """Runs the graph again, with these as its outputs."""
        if not outputs:
            return []
        if outputs not in self._probes:
            first = self._wiring.argument_count + len(self._wiring.extras)
            wiring = dataclasses.replace(
                self._wiring,
                outputs=list(outputs),
                views=[False] * len(outputs),
                numbers=[],
                results=list(range(first, first + len(outputs))),
            )
            self._probes[outputs] = _native.Program(self._log, wiring)
            self._probes[outputs].notes = explanation.HIDDEN
        return self._probes[outputs].run(_with_copies(before, self._written.values()))

    def _name_kernel(self, origin: Origin, before: list[Any]) -> str:
        """A profile says which calls each step of the program has."""
        with profiling.profile() as profile:
            self._program.try_run(_with_copies(before, self._written.values()))
        for event in json.loads(profile.trace())["traceEvents"]:
            if str(origin) in event["args"].get("fused", "").split("\n"):
                return f"kernel {event['name']} of '{self._log.name}' differs from eager"
        return f"'{self._log.name}' differs from eager"


_ONLY_FUSED = "Each op is right when its result is kept, so the fault lies in how they were fused"


def _convolves(call: Call) -> bool:
    return "conv" in call.origin.op


def _adopt(eager: Eager, call: Call, point: Checkpoint, ours: torch.Tensor) -> str | None:
    """Puts our result in place of eager's, unless they differ."""
    theirs = eager.load(point.value)
    operands = [x for x in items_in(eager.load(call.args)) if isinstance(x, torch.Tensor)]
    tolerance = tolerance_for(
        (each.dtype for each in (ours, *operands)), ours.device, _convolves(call)
    )
    text = difference(ours, theirs, tolerance, cancelled_size(ours, operands))
    theirs.copy_(ours)
    return text


@contextlib.contextmanager
def _plain_mode() -> Iterator[None]:
    """The log's calls come after autograd and autocast."""
    with torch.no_grad(), _torch.without_autocast():
        yield


def _with_copies(arguments: Sequence[Any], written: Collection[int]) -> list[Any]:
    """Copies the storage of each argument at those places, for all that share it."""
    tensors = [arguments[at] for at in written if isinstance(arguments[at], torch.Tensor)]
    storages = {x.untyped_storage().data_ptr(): x.untyped_storage() for x in tensors}
    copies = {address: storage.clone() for address, storage in storages.items()}

    def moved(x: Any) -> Any:
        if not (isinstance(x, torch.Tensor) and _torch.is_plain(x)):
            return x
        copy = copies.get(x.untyped_storage().data_ptr())
        return (
            x
            if copy is None
            else x.new_empty(0).set_(copy, x.storage_offset(), x.shape, x.stride())
        )

    return list(map(moved, arguments))
