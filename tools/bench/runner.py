"""Runs cases in waves: a wave's peers all compile, then each case is timed on a quiet machine."""

import itertools
from collections.abc import Generator, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor

from bench.case import Case
from bench.peers import TRACING_ONLY
from bench.results import CaseResult, PeerResult, Settings
from bench.worker import Worker, WorkerError


def _prepare(case: Case, worker: Worker, result: CaseResult) -> None:
    if worker.peer in case.skipped_peers:
        result.peers[worker.peer] = PeerResult(skipped=True)
        return
    try:
        peer, result.shape = worker.call("prepare", case)
        result.peers[worker.peer] = peer
        if case.is_model and worker.peer == "capture":
            worker.end_process()
            peer.warm_result_seconds = worker.call("prepare", case)[0].first_result_seconds
    except WorkerError as error:
        result.peers[worker.peer] = PeerResult(failure=str(error))


def _time(team: list[Worker], result: CaseResult, rounds: int) -> None:
    for _, worker in itertools.product(range(rounds), team):
        peer = result.peers.get(worker.peer)
        if peer is None or peer.skipped or peer.failure or worker.peer == TRACING_ONLY:
            continue
        try:
            seconds, bounds = worker.call("time_block")
        except WorkerError as error:
            peer.failure = str(error)
            continue
        peer.samples.append(seconds)
        for bound in bounds:
            result.add_bound(bound)


def _stop(teams: list[list[Worker]]) -> None:
    for worker in itertools.chain(*teams):
        worker.stop()


def _run_wave(
    cases: Sequence[Case], teams: list[list[Worker]], settings: Settings, pool: ThreadPoolExecutor
) -> Iterator[CaseResult]:
    results = [CaseResult(case.group, case.name) for case in cases]
    preparations = [
        pool.submit(_prepare, case, team[index], result)
        for index, peer in enumerate(settings.peers)  # The slow compilers come first.
        for case, team, result in zip(cases, teams, results, strict=False)
        if case.is_model or peer != TRACING_ONLY
    ]
    for preparation in preparations:
        preparation.result()
    for team, result in zip(teams, results, strict=False):
        _time(team, result, settings.rounds)
        yield result


def run(cases: list[Case], settings: Settings) -> Generator[CaseResult, None, None]:
    # About three of a case's peers compile for long.
    wave_size = max(1, settings.jobs // 3)
    teams = [[Worker(peer, settings) for peer in settings.peers] for _ in range(wave_size)]
    pool = ThreadPoolExecutor(settings.jobs)
    try:
        for is_model, alike in itertools.groupby(cases, key=lambda case: case.is_model):
            for wave in itertools.batched(alike, wave_size):
                if is_model:
                    _stop(teams)
                yield from _run_wave(wave, teams, settings, pool)
    finally:
        pool.shutdown(wait=False, cancel_futures=True)
        _stop(teams)
