"""Threads, forks and Ctrl-C."""

import gc
import itertools
import os
import signal
import sys
import threading
import traceback
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from harness import assert_same, counting, sample
from torch import nn

import sirocco
from hazards.front_ends import FrontEnd
from sirocco.recorder import Recorder

PATIENCE = 300  # Seconds after which a wait counts as a hang.


def before_each_compile(monkeypatch, action):
    finish = Recorder.finish
    monkeypatch.setattr(Recorder, "finish", lambda *args: (action(), finish(*args))[1])


def assert_nothing_is_left_on():
    assert gc.isenabled() and "sirocco" not in map(sys.monitoring.get_tool, range(6))
    assert not torch._C._len_torch_dispatch_stack()
    assert (torch.ones(1, requires_grad=True) * 2).grad_fn is not None


def call_at_once(fast, inputs, mode):
    barrier = threading.Barrier(len(inputs))

    def work(x):
        barrier.wait()
        with mode():
            return [fast.function(x) for _ in range(3)]

    with counting() as counts, ThreadPoolExecutor(len(inputs)) as pool:
        results = list(pool.map(work, inputs))
    with mode():
        assert_same(results, [[fast.eager(x)] * 3 for x in inputs])
        for x in inputs:
            fast.served(x)
    return counts["graphs_compiled"]


def test_32_threads_make_the_first_call(front_end, device):
    model = nn.Sequential(nn.Linear(64, 256), nn.GELU()).to(device)
    fast = front_end(model, fullgraph=True)  # Which raises at Dynamo's recompile limit.
    inputs = [sample(96, 64, device=device) for _ in range(32)]
    assert call_at_once(fast, inputs, torch.inference_mode) == 1
    with torch.inference_mode():
        fast.check(inputs[0][:5])


def test_the_collector_waits_for_the_last_of_overlapping_recordings(monkeypatch):
    first, second = (sirocco.capture(lambda x, n=n: x + n, strict=True) for n in (1, 2))
    second_is_inside, first_has_ended = threading.Event(), threading.Event()
    other = threading.Thread(target=second, args=(sample(3),))
    collecting = []

    def overlap():
        if threading.current_thread() is other:
            second_is_inside.set()
            first_has_ended.wait(PATIENCE)
            collecting.append(gc.isenabled())
        else:
            other.start()
            second_is_inside.wait(PATIENCE)

    before_each_compile(monkeypatch, overlap)
    first(sample(3))
    first_has_ended.set()
    other.join()
    assert collecting == [False]
    assert_nothing_is_left_on()


def test_threads_make_first_calls_with_many_sizes(front_end, device):
    fast = front_end(lambda x: (x * 2).sum(0), fullgraph=True)
    inputs = [sample(rows, 4, device=device) for rows in range(2, 14)]
    assert call_at_once(fast, inputs, torch.no_grad) == 2


def test_a_compile_does_not_block_warm_calls(front_end, device, monkeypatch):
    fast, x = front_end(lambda x: x * 2), sample(8, device=device)
    fast.warm(x)
    has_begun, may_end = threading.Event(), threading.Event()
    before_each_compile(monkeypatch, lambda: (has_begun.set(), may_end.wait(PATIENCE)))
    with ThreadPoolExecutor(1) as pool:
        other = pool.submit(fast.function, x.double())
        try:
            assert has_begun.wait(PATIENCE)
            assert_same(fast.served(x), x * 2)
            assert not other.done()
        finally:
            may_end.set()
    assert_same(other.result(), x.double() * 2)


@pytest.fixture
def interruptible():
    """A shell starts its background jobs with Ctrl-C ignored."""
    usual = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, usual)


def test_ctrl_c_while_compiling(front_end, device, monkeypatch, interruptible):
    log, x = [], sample(8, device=device)
    fast = front_end(lambda x, log: (log.append(1), x * 2)[1], strict=False)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        before_each_compile(patch, lambda: signal.raise_signal(signal.SIGINT))
        fast(x, log)
    # Capture has made the call by then, and Dynamo has not.
    assert log == [1] * front_end.is_capture
    assert_nothing_is_left_on()
    with ThreadPoolExecutor(1) as pool:  # No lock is left held.
        pool.submit(fast.check_fresh, lambda: (x, [])).result(PATIENCE)


@pytest.mark.parametrize("run", [0, 1], ids=["call", "rehearsal"])
@pytest.mark.parametrize("place", ["Watcher._start", "Watcher.stop", "observe.stop"])
def test_ctrl_c_as_a_recording_starts_or_ends(place, run):
    runs = itertools.count()
    moment = "return" if place == "Watcher._start" else "call"

    def interrupt(frame, event, arg):
        is_exit = frame.f_back.f_code.co_name in ("__enter__", "__exit__")
        if (frame.f_code.co_qualname, event, is_exit) == (place, moment, True) and next(
            runs
        ) == run:
            raise KeyboardInterrupt

    fast, x = FrontEnd("capture")(lambda x: x * 2), sample(8)
    sys.setprofile(interrupt)
    try:
        # An interactive session keeps the traceback too, and with it every frame.
        with pytest.raises(KeyboardInterrupt) as kept:
            fast(x)
    finally:
        sys.setprofile(None)
    assert kept.tb is not None
    assert_nothing_is_left_on()
    fast.check(x)


# Forks. Each of these runs in a process of its own.


def in_child(work):
    child = os.fork()
    if child == 0:
        status = 1
        try:
            signal.alarm(PATIENCE)
            work()
            assert_nothing_is_left_on()
            status = 0
        except BaseException:
            traceback.print_exc()
        finally:
            os._exit(status)
    assert os.waitpid(child, 0)[1] == 0


def fork_after_a_call(front_end):
    torch.set_num_threads(2)
    fast, x = front_end(lambda x: (x * 2).sin()), sample(1 << 20)
    expected = fast.warm(x).numpy()

    def work():
        assert (fast.served(x).numpy() == expected).all()
        fast.check(x[:5].double())

    in_child(work)


def fork_during_a_compile(front_end):
    fast, x = front_end(lambda x: (x * 2).sin()), sample(8)
    has_begun, is_forking = threading.Event(), threading.Event()
    before_each_compile(pytest.MonkeyPatch(), lambda: (has_begun.set(), is_forking.wait(PATIENCE)))
    os.register_at_fork(before=is_forking.set)
    thread = threading.Thread(target=fast.function, args=(x,))
    thread.start()
    assert has_begun.wait(PATIENCE)
    in_child(lambda: [fast.check(each) for each in (x, x.double())])
    thread.join()
    fast.check(x)


def fork_during_a_first_call(front_end):
    has_begun, may_end = threading.Event(), threading.Event()

    def function(x):
        has_begun.set()
        may_end.wait(PATIENCE)

    thread = threading.Thread(target=front_end(function, strict=False).function, args=(sample(8),))
    thread.start()
    assert has_begun.wait(PATIENCE)
    try:
        in_child(lambda: front_end(lambda x: x * 2).check(sample(8)))
    finally:
        may_end.set()


@pytest.mark.parametrize(
    "scenario", [fork_after_a_call, fork_during_a_compile, fork_during_a_first_call]
)
def test_a_fork(scenario, front_end, processes):
    process = processes.Process(target=scenario, args=(front_end,))
    process.start()
    process.join(2 * PATIENCE)
    process.kill()
    assert process.exitcode == 0
