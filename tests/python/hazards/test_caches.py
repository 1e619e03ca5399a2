"""Kernels are never confused, and a cache that fails only misses.

New processes import this file, and must name their cache before they import Sirocco.
"""

import os
import resource
import signal
import types

import pytest
import torch

EXACT = {"rtol": 0, "atol": 0}


# Cache keys.


def test_kernels_that_differ_in_one_way(front_end, device):
    """Each stays alive, so that the later ones could find it."""

    def scale(x, by):
        return x * by + 1 / (x * by)

    x = torch.rand(6, 6, device=device) + 1
    cases = [(x, 0.0), (x, -0.0), (x, 0.1), (x, 0.1 + 2**-27), (x.t(), 0.1), (x.half(), 0.1)]
    cases += [(x.bfloat16(), 0.1), (x.double(), 0.1 + 2**-56), (x.double(), 0.1)]
    alive = []
    for arguments in cases:
        # With code of its own, so that Dynamo's guards have no say.
        alive.append(
            front_end(types.FunctionType(scale.__code__.replace(), globals()), dynamic=False)
        )
        alive[-1].check(*arguments, **EXACT)


def test_fast_math_stays_with_the_function_that_asked(front_end, device):
    import sirocco

    def function(x, c):
        return x * c - x * x

    x, c = torch.rand(2, 64, device=device).clone()
    if front_end.is_capture:
        loose = sirocco.capture(function, fast_math=True)
    else:
        loose = torch.compile(function, backend="sirocco", options={"fast_math": True})
    loose(x, c)
    assert not torch.equal(loose(x, c), function(x, c))
    front_end(function).check(x, c, **EXACT)


# Shared caches.


def call(name, folder, prepare, outcomes):
    os.environ["SIROCCO_CACHE_DIR"] = str(folder)
    import sirocco
    from hazards.front_ends import FrontEnd

    if prepare:
        prepare()
    FrontEnd(name)(lambda x: (x.sum(0), x[:3].sin())).check(torch.rand(5, 7))
    outcomes.put((sirocco.stats()["kernels_compiled"], sirocco.stats()["disk_hits"]))


@pytest.fixture
def start(front_end, processes, tmp_path):
    """Gives how many kernels each process compiled, and how many it loaded."""

    def start(count=1, prepare=None, folder=tmp_path):
        outcomes = processes.SimpleQueue()
        arguments = front_end.name, folder, prepare, outcomes
        children = [processes.Process(target=call, args=arguments) for _ in range(count)]
        for child in children:
            child.start()
        for child in children:
            child.join(300)
            child.kill()
        assert [child.exitcode for child in children] == [0] * count
        return [outcomes.get() for _ in children]

    return start


def test_many_processes_and_one_that_was_killed(start, tmp_path):
    assert [sum(each) for each in start(3)] == [2] * 3
    first, _ = tmp_path.iterdir()
    # What a killed writer leaves, and what a crash of the machine can.
    half = first.read_bytes()[: first.stat().st_size // 2]
    first.with_name(f"{first.name}.aB3xYz").write_bytes(half)
    first.write_bytes(half)
    assert start() == [(1, 1)]


def fill_the_disk():
    signal.signal(signal.SIGXFSZ, signal.SIG_DFL)  # Which ends a process that writes more.
    resource.setrlimit(resource.RLIMIT_FSIZE, (64, 64))


def test_a_full_disk(start, tmp_path):
    assert start(prepare=fill_the_disk) == [(2, 0)]
    assert not list(tmp_path.iterdir())


def test_a_folder_that_cannot_be_written(start, tmp_path):
    """Permissions would not stop root."""
    (tmp_path / "file").touch()
    assert start(folder=tmp_path / "file" / "cache") == [(2, 0)]
