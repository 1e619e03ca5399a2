"""Timing one block of calls."""

import time

import torch

from bench.peers import Call


def synchronize() -> None:
    if torch.cuda.is_initialized():
        torch.cuda.synchronize()


def _run_for(call: Call, seconds: float) -> float:
    """Returns the time per call. Batches grow, so the clock and the device are seldom asked."""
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
    _run_for(call, seconds / 4)
    return _run_for(call, seconds)


def wait_until_idle() -> None:
    """Waits for this process's thread pools to stop spinning, which would slow the next peer."""
    pause = 0.005
    for _ in range(200):
        before = time.process_time()
        time.sleep(pause)
        if time.process_time() - before < pause / 10:
            return
