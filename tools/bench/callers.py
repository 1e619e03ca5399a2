"""Many threads that make the same call at once."""

import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

import torch

from bench.case import Call
from bench.timing import SelfTimed


class Callers(SelfTimed):
    """The time per call is the wall time over all the threads' calls."""

    def __init__(self, call: Call, count: int) -> None:
        self._call = call
        self._count = count
        self._pool = ThreadPoolExecutor(
            count, initializer=torch.set_grad_enabled, initargs=(False,)
        )
        call()  # It is recorded.
        self._on_each(self._warm_up)

    def _warm_up(self) -> None:
        """Each thread has a heap of its own, which grows for its first several results."""
        for _ in range(16):
            self._call()

    def __call__(self) -> torch.Tensor:
        first, *others = self._on_each(self._call)
        if not all(torch.equal(first, other) for other in others):
            raise ValueError("the callers got different answers")
        answer: torch.Tensor = first
        return answer

    def run_for(self, seconds: float) -> float:
        def keep_calling() -> tuple[float, float, int]:
            start, calls = time.perf_counter(), 0
            while not calls or time.perf_counter() < deadline:
                self._call()
                calls += 1
            return start, time.perf_counter(), calls

        deadline = time.perf_counter() + seconds
        starts, ends, calls = zip(*self._on_each(keep_calling), strict=True)
        return float((max(ends) - min(starts)) / sum(calls))

    def _on_each[T](self, work: Callable[[], T]) -> list[T]:
        together = threading.Barrier(self._count)

        def run(_: int) -> T:
            together.wait()
            return work()

        return list(self._pool.map(run, range(self._count)))
