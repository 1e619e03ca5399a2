"""Runs cases in waves: a wave's peers all compile, then each case is timed on a quiet machine."""

import itertools
from collections.abc import Generator, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import torch

from bench import models, roster, worker
from bench.case import Case
from bench.results import CaseResult, PeerResult, Settings
from bench.worker import Worker, WorkerError

Team = dict[str, Worker]


def peers_of(case: Case, settings: Settings) -> list[str]:
    variations = case.variations if settings.device == "cpu" else ()
    chosen = {*(settings.peers or (*roster.USUAL[settings.device], *variations))}
    if not (case.cold and settings.first_results):
        chosen.discard(roster.TRACING_ONLY)
    chosen = chosen.difference(case.skipped) | {"eager"}
    return [peer for peer in roster.EVERYONE if peer in chosen]


@dataclass(frozen=True)
class _Entry:
    """One peer's part in one case. Unless it is cold or weighed, it shares a process with the
    peer's other cases, so that a compiler's start is paid once."""

    case: Case
    worker: Worker
    result: CaseResult
    settings: Settings

    @property
    def cold(self) -> bool:
        return self.case.cold and self.settings.first_results and self.worker.peer in roster.COLD

    @property
    def weighed(self) -> bool:
        on_cpu = self.settings.device == "cpu"
        return on_cpu and self.case.is_model and self.worker.peer in roster.WEIGHED

    @property
    def needs_quiet(self) -> bool:
        return self.cold and not self.settings.crowded

    def prepare(self) -> None:
        try:
            self.result.peers[self.worker.peer] = self._prepare()
        except WorkerError as error:
            self.result.peers[self.worker.peer] = PeerResult(failure=str(error))

    def time_block(self) -> None:
        peer = self.result.peers[self.worker.peer]
        if peer.failure or self.worker.peer == roster.TRACING_ONLY:
            return
        try:
            seconds, bounds = self.worker.call("time_block")
        except WorkerError as error:
            peer.failure = str(error)
            return
        peer.samples.append(seconds)
        for bound in bounds:
            self.result.add_bound(bound)

    def finish(self) -> None:
        if self.cold or self.weighed:
            self.worker.stop()

    def _prepare(self) -> PeerResult:
        runs: list[PeerResult] = []
        is_brief = self.settings.device == "cpu" and self.worker.peer not in roster.INDUCTORS
        repeats = self.cold and is_brief and not self.settings.small
        for _ in range(self.case.cold_runs if repeats else 1):
            if self.cold or self.weighed:
                self.worker.start_cold()
            runs.append(self.worker.call("prepare", self.case, self.cold, self.weighed))
        peer = sorted(runs, key=lambda run: run.first_result_seconds or 0)[len(runs) // 2]
        if self.cold and self.worker.peer == "capture":
            self.worker.end_process()
            again = self.worker.call("prepare", self.case, True, False)
            peer.warm_result_seconds = again.first_result_seconds
            peer.failure = peer.failure or again.failure
        if self.worker.peer == "eager":
            self.result.shape, self.result.frozen_bytes = self.worker.call("describe")
        return peer


def _entries(case: Case, team: Team, settings: Settings) -> list[_Entry]:
    bf16 = case.dtype == torch.bfloat16
    result = CaseResult(case.group, case.label, settings.device, settings.conditions, bf16)
    return [_Entry(case, team[peer], result, settings) for peer in peers_of(case, settings)]


def _run_wave(
    cases: Sequence[Case], teams: list[Team], settings: Settings, pool: ThreadPoolExecutor
) -> Iterator[CaseResult]:
    wave = [_entries(case, team, settings) for case, team in zip(cases, teams, strict=False)]
    waiting = sorted(itertools.chain(*wave), key=lambda e: roster.EVERYONE.index(e.worker.peer))
    # These go first, so that the imports that all workers share are over.
    list(pool.map(_Entry.prepare, [entry for entry in waiting if not entry.needs_quiet]))
    for entry in waiting:
        if entry.needs_quiet:
            entry.prepare()
    for entries in wave:
        for _, entry in itertools.product(range(settings.rounds), entries):
            entry.time_block()
        for entry in entries:
            entry.finish()
        yield entries[0].result


def _stop(teams: list[Team]) -> None:
    for team in teams:
        for member in team.values():
            member.stop()


def run(cases: list[Case], settings: Settings) -> Generator[CaseResult, None, None]:
    has_models = any(case.is_model for case in cases)
    worker.import_once(["torch._dynamo", *(models.IMPORTS if has_models else ())])
    # About three of a case's peers compile for long.
    wave_size = max(1, settings.jobs // 3)
    teams = [{peer: Worker(peer, settings) for peer in roster.EVERYONE} for _ in range(wave_size)]
    pool = ThreadPoolExecutor(settings.jobs)
    try:
        for is_cold, alike in itertools.groupby(cases, key=lambda case: case.cold):
            for wave in itertools.batched(alike, wave_size):
                if is_cold and settings.device == "cuda":  # Idle workers hold the GPU's memory.
                    _stop(teams)
                yield from _run_wave(wave, teams, settings, pool)
    finally:
        pool.shutdown(wait=False, cancel_futures=True)
        _stop(teams)
