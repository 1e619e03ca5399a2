"""Memory comes back when a model is dropped, and running out of it is an error that passes."""

import contextlib
import gc
import resource
import weakref
from pathlib import Path

import pytest
import torch
from harness import assert_same, compiled, counting, frozen_by_compile, sample
from torch import nn

import sirocco


def frozen_by_capture(function):
    return sirocco.capture(function, strict=True, freeze=True)


@pytest.mark.parametrize("frozen", [frozen_by_compile, frozen_by_capture])
@torch.no_grad()
def test_frozen_weights_die_when_replaced_and_others_take_their_address(frozen):
    model, x = nn.Linear(64, 64, bias=False), sample(32, 64)
    fast, memory = frozen(model), bytearray(model.weight.nbytes)
    with counting() as counts:
        for _ in range(4):
            weight = torch.frombuffer(memory, dtype=torch.float32).view(64, 64)
            model.weight = nn.Parameter(weight.copy_(sample(64, 64) / 8))
            storage = weakref.ref(weight.untyped_storage())
            for _ in range(3):
                assert_same(fast(x), model(x))
            with counting() as warm:
                fast(x)
            assert warm["kernel_launches"] == 1  # The packed copy is kept meanwhile.
            weight = model.weight = None
            gc.collect()
            assert storage() is None
    assert counts["graphs_compiled"] == 1


@pytest.mark.parametrize("frozen", [frozen_by_compile, frozen_by_capture])
@torch.no_grad()
def test_a_frozen_filter_dies_when_replaced(frozen, device, exact_f32):
    model, x = nn.Conv2d(8, 8, 3).to(device), sample(2, 8, 9, 9, device=device)
    fast = frozen(model)
    for _ in range(2):
        for _ in range(3):
            assert_same(fast(x), model(x))
        storage = weakref.ref(model.weight.untyped_storage())
        model.weight = nn.Parameter(-model.weight)
        gc.collect()
        assert storage() is None


def outer(x):
    return x[:, None] * x


def powers(x):
    square = outer(x) @ outer(x + 1)
    return (square @ square).sum(0)


def symbolic_by_compile(function):
    return compiled(function, dynamic=True)


def by_capture(function):
    return sirocco.capture(function, strict=True)


@pytest.mark.parametrize("wrap", [symbolic_by_compile, by_capture])
@pytest.mark.parametrize(
    ("function", "error", "words"),
    [
        (outer, RuntimeError, "can't allocate memory"),  # An output: eager's own error.
        (powers, torch.OutOfMemoryError, "out of memory on the CPU"),  # The arena.
    ],
)
def test_a_call_too_large_for_memory_raises_and_the_next_works(wrap, function, error, words):
    fast, huge = wrap(function), torch.ones(1 << 23)  # Its square fits no address space.
    for size in (5, 6):
        fast(torch.ones(size))
    for size in (6, 40):
        with pytest.raises(error, match=words):
            fast(huge)
        with counting() as counts:
            assert_same(fast(torch.ones(size)), function(torch.ones(size)))
        assert counts["kernel_launches"] > 0 == counts["graphs_compiled"]


@contextlib.contextmanager
def address_space_to_spare(megabytes):
    usual = resource.getrlimit(resource.RLIMIT_AS)
    used = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
    resource.setrlimit(resource.RLIMIT_AS, (used + (megabytes << 20), usual[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_AS, usual)


@pytest.mark.parametrize("wrap", [compiled, by_capture])
def test_a_compile_without_memory_raises_and_the_next_works(wrap):
    def function(x):
        return (x * scale).cos()

    # No other test holds this kernel, and all that compiling imports is loaded first.
    scale, x = 0.123 if wrap is compiled else 0.456, sample(77)
    wrap(outer)(x)
    fast = wrap(function)
    gc.collect()
    with address_space_to_spare(48), pytest.raises(Exception, match="out of memory: compiling"):
        fast(x)
    fast(x)
    with counting() as counts:
        assert_same(fast(x), function(x))
    assert counts["kernel_launches"] == 1
