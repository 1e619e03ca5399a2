"""Observers that follow branches, nest, or run side by side."""

import gc
import random
import sys
import threading
import time

import pytest
from state_harness import Recorded, Scaled, X

from sirocco.capturing.state import observe

pytestmark = pytest.mark.usefixtures("no_grad")


def test_branches():
    def digest(flag):
        with observe(branches=True) as usage:
            branchy(flag)
        return usage.branches

    def branchy(flag):
        return [1 if each else 2 for each in (True, flag)]

    assert digest(True) == digest(True) != digest(False)


def test_nesting():
    def noisy():
        time.time()

    with observe() as outer, observe() as inner:
        noisy()
    assert outer.refusals == inner.refusals != []
    assert "sirocco" not in map(sys.monitoring.get_tool, range(6))


def test_an_audit_hook_lets_another_thread_in_while_monitoring_ends():
    """filelock, which transformers imports, adds such a hook."""
    found, waiting = [], []

    def noisy():
        time.time()

    def work():
        with observe() as usage:
            has_ended.wait()
            noisy()
        found.extend(usage.refusals)

    def audit(event, args):
        if event == "sys.monitoring.register_callback" and waiting:
            waiting.pop().start()
            time.sleep(0.1)

    other, has_ended = threading.Thread(target=work), threading.Event()
    sys.addaudithook(audit)
    with observe():
        waiting.append(other)
    has_ended.set()
    other.join()
    assert any("time.time" in each.reason for each in found)
    assert "sirocco" not in map(sys.monitoring.get_tool, range(6))


def test_threads():
    models = [Scaled() for _ in range(8)]
    failures, done = [], threading.Event()

    def noise():
        while not done.is_set():
            Scaled.forward(models[0], X)
            random.random()

    def work(model):
        try:
            for scale in range(3, 8):
                recorded = Recorded(model, X).settle(X)
                model.scale = scale
                assert "self.scale" in recorded.miss(X)
        except BaseException as error:
            failures.append(error)

    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    threads = [threading.Thread(target=work, args=(model,)) for model in models[1:]]
    background = threading.Thread(target=noise)
    for thread in (background, *threads):
        thread.start()
    for thread in threads:
        thread.join()
    done.set()
    background.join()
    sys.setswitchinterval(interval)
    assert not failures and gc.isenabled()
