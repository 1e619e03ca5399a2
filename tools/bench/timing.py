"""Timing one block of calls."""

import abc
import time
from typing import Any

import torch

from bench.case import Call


class SelfTimed(abc.ABC):
    """A call whose blocks run elsewhere: on other threads, or in another process."""

    @abc.abstractmethod
    def __call__(self) -> Any:
        """Returns the answer."""

    @abc.abstractmethod
    def run_for(self, seconds: float) -> float:
        """Returns the time per call."""


def synchronize() -> None:
    if torch.cuda.is_initialized():
        torch.cuda.synchronize()


def _run_for(call: Call, seconds: float) -> float:
    """Returns the time per call. Batches grow, so the clock and the device are seldom asked."""
    if isinstance(call, SelfTimed):
        return call.run_for(seconds)
    synchronize()
    start = time.perf_counter()
    calls, batch = 0, 1
    while True:
        for _ in range(batch):
            call()
        synchronize()
        calls += batch
        elapsed = time.perf_counter() - start
        if elapsed >= seconds:
            return elapsed / calls
        batch = min(4 * calls, int((seconds - elapsed) / elapsed * calls) + 1)


def time_block(call: Call, seconds: float) -> float:
    """Returns the time per call, once threads are awake and caches are warm."""
    long_call_seconds = 0.25  # Waking and warming are lost in it.
    first = _run_for(call, seconds / 4)
    return first if first > max(seconds, long_call_seconds) else _run_for(call, seconds)


def wait_until_idle() -> None:
    """Waits for this process's thread pools to stop spinning, which would slow the next peer."""
    pause = 0.005
    for _ in range(200):
        before = time.process_time()
        time.sleep(pause)
        if time.process_time() - before < pause / 10:
            return
