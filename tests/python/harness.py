"""Holds compiled functions to eager PyTorch."""

import contextlib
import copy
import inspect
import os
import subprocess
import sys
import textwrap

import torch

import sirocco

EXACT = {"rtol": 0, "atol": 0}


def compiled(function, strict=True, **keywords):
    return torch.compile(function, backend="sirocco", options={"strict": strict}, **keywords)


def frozen_by_compile(function):
    return torch.compile(function, backend="sirocco", options={"strict": True, "freeze": True})


def captured(function, strict=True):
    """As `compiled`, through capture. Copies of the arguments go first, so each call replays."""
    fast = sirocco.capture(function, strict=strict)

    def call(*args):
        with torch.inference_mode(False):
            copies = [copy.deepcopy(args) for _ in range(2)]
        with torch.random.fork_rng(devices=range(torch.cuda.device_count())):
            for each in copies:
                fast(*each)
        with counting() as counts:
            result = fast(*args)
        assert counts["graphs_compiled"] == 0
        assert not strict or counts["kernel_launches"] > 0
        return result

    return call


def assert_same(actual, expected, **tolerance):
    """Values, dtypes, devices and strides. The tolerance is torch's own for the dtype."""
    torch.testing.assert_close(actual, expected, equal_nan=True, check_stride=True, **tolerance)


def check(function, *args, strict=True, dynamic=None, **tolerance):
    """Compiles and captures a function that leaves its arguments alone, and compares with eager."""
    assert_same(captured(function, strict)(*args), function(*args), **tolerance)
    fast = compiled(function, strict, dynamic=dynamic)
    with counting() as counts:
        actual = fast(*args)
    assert counts["graphs_compiled"] > 0
    assert_same(actual, function(*args), **tolerance)
    return fast


def relative_error(actual, expected):
    return ((actual.double() - expected.double()).abs().max() / expected.abs().max()).item()


def sample(*shape, dtype=torch.float32, device="cpu"):
    if dtype == torch.bool:
        return (torch.rand(shape) < 0.5).to(device)
    if dtype.is_floating_point:
        return torch.randn(shape, dtype=torch.float64).to(device, dtype)
    return torch.randint(-100 if dtype.is_signed else 0, 100, shape).to(device, dtype)


@contextlib.contextmanager
def counting():
    """Gives a dict that holds, after the block, how much each of the stats grew."""
    before, growth = sirocco.stats(), {}
    yield growth
    growth.update({name: total - before[name] for name, total in sirocco.stats().items()})


def place_of(function, text):
    """The "file:line" of the line of a function that holds `text`."""
    lines, first = inspect.getsourcelines(function)
    offset = next(i for i, line in enumerate(lines) if text in line)
    return f"{os.path.basename(inspect.getsourcefile(function))}:{first + offset}"


def run_python(code, **environment):
    done = subprocess.run(
        [sys.executable, "-c", textwrap.dedent(code)],
        env={**os.environ, **environment},
        capture_output=True,
        text=True,
        timeout=600,
    )
    assert done.returncode == 0, done.stderr
    return done.stdout
