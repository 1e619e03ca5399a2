"""The public names, the options and the process around them."""

import re
import threading
from concurrent.futures import ThreadPoolExecutor, wait

import pytest
import torch
from harness import assert_same, compiled, counting, place_of, run_python, sample

import sirocco


def layer(x, weight):
    return (x @ weight).relu().softmax(-1)


@pytest.mark.parametrize(
    "keywords",
    [{"mode": "reduce-overhead"}, {"options": {"fast_math": True, "freeze": True}}],
    ids=["mode", "options"],
)
def test_options_and_stats(keywords, device):
    fast = torch.compile(layer, backend="sirocco", **keywords)
    args = sample(5, 8, device=device), sample(8, 6, device=device)
    with counting() as first:
        assert_same(fast(*args), layer(*args))
    with counting() as second:
        fast(*args)
    assert first["graphs_compiled"] == 1
    assert first["kernel_launches"] > 0
    assert second == {**dict.fromkeys(first, 0), "kernel_launches": first["kernel_launches"]}
    assert set(first) == {
        *("recordings", "graphs_compiled", "kernels_compiled", "disk_hits"),
        *("kernel_launches", "host_calls", "breaks"),
    }


def test_explain(device):
    def function(x, *, scale):
        y = (x * scale).tanh().sum(-1)
        torch._dynamo.graph_break()
        return y.sort().values

    report = sirocco.explain(compiled(function, strict=False), sample(4, 9, device=device), scale=2)
    assert len(report.graphs) == 2
    (kernel,) = report.kernels
    assert "tanh" in kernel.source
    assert kernel.name in kernel.code
    assert kernel.device.type == device.type
    assert any(place_of(function, "tanh") in origin for origin in kernel.origins)
    (host_call,) = report.host_calls
    assert "aten.sort" in host_call
    (reason,) = report.breaks
    assert place_of(function, "graph_break") in reason
    assert str(report).startswith("2 graphs, 1 kernel, 1 host call, 1 break\n")
    assert kernel.name in str(report)


def test_strict_refuses_a_graph_break():
    def function(x):
        y = x + 1
        torch._dynamo.graph_break()
        return y * 2

    with pytest.raises(RuntimeError, match=place_of(function, "graph_break")):
        compiled(function)(sample(2))


def test_explain_gives_ptx_for_cpu_tensors():
    report = sirocco.explain(compiled(layer), sample(5, 8), sample(8, 6), device="cuda")
    assert {kernel.device for kernel in report.kernels} == {torch.device("cuda", 0)}
    assert any(re.search(r"\.target sm_\d+", kernel.code) for kernel in report.kernels)


def test_many_threads_make_the_first_call(device):
    model = torch.nn.Sequential(torch.nn.Linear(64, 256), torch.nn.GELU()).to(device)
    model.requires_grad_(False)
    fast = compiled(model, fullgraph=True)  # Which raises at Dynamo's recompile limit.
    inputs = [sample(96, 64, device=device) for _ in range(32)]
    barrier = threading.Barrier(len(inputs))

    def work(x):
        barrier.wait()
        return [fast(x) for _ in range(10)]

    with counting() as counts, ThreadPoolExecutor(len(inputs)) as pool:
        results = list(pool.map(work, inputs))
    assert_same(results, [[model(x)] * 10 for x in inputs])
    # Dynamo traces once for each thread that was waiting, but the kernels are shared.
    assert counts["kernels_compiled"] <= len(sirocco.explain(fast, inputs[0]).kernels)
    assert_same(fast(inputs[0][:5]), model(inputs[0][:5]))


def test_warm_calls_go_on_while_another_thread_compiles(device):
    fast, x = compiled(lambda x: x * 2), sample(8, device=device)
    fast(x)
    deep = torch.nn.Sequential(*(torch.nn.Linear(8, 8) for _ in range(20))).to(device)
    with ThreadPoolExecutor(1) as pool:
        first_call = pool.submit(torch.no_grad()(compiled(deep)), x)
        while not wait([first_call], timeout=0.005).done:
            assert torch.equal(fast(x), x * 2)
    assert_same(first_call.result(), deep(x))


def test_any_number_of_threads():
    before = torch.get_num_threads()
    args = sample(300, 200) / 10, sample(200, 400)
    fast = compiled(layer)
    try:
        for count in (1, 3):
            torch.set_num_threads(count)
            assert_same(fast(*args), layer(*args))
    finally:
        torch.set_num_threads(before)


def test_a_new_process():
    """The entry point needs no import, and a forked child can call."""
    run_python("""
        import os, signal, sys, torch

        torch.set_num_threads(2)
        assert "sirocco" not in sys.modules
        fast = torch.compile(lambda x: (x * 2).sin(), backend="sirocco")
        x = torch.randn(1 << 20)
        expected = fast(x).numpy()
        import sirocco

        assert sirocco.stats()["kernel_launches"] == 1
        child = os.fork()
        if child == 0:
            signal.alarm(120)
            same = (fast(x).numpy() == expected).all()
            os._exit(0 if same and sirocco.stats()["kernel_launches"] == 2 else 1)
        assert os.waitpid(child, 0)[1] == 0
    """)


def test_import_is_light_and_disable_runs_eager():
    run_python(
        """
        import ctypes, sys, torch, sirocco

        assert "torch._dynamo" not in sys.modules and not torch.cuda.is_initialized()
        if "libcuda.so" in open("/proc/self/maps").read():
            not_initialized = 3
            count = ctypes.byref(ctypes.c_int())
            assert ctypes.CDLL("libcuda.so.1").cuDeviceGetCount(count) == not_initialized
        fast = torch.compile(lambda x: x + 1, backend="sirocco")
        assert fast(torch.ones(2)).tolist() == [2, 2]
        assert sirocco.explain(fast, torch.ones(2)).breaks == ["SIROCCO_DISABLE is set"]
        assert sirocco.stats()["graphs_compiled"] == 0
        """,
        SIROCCO_DISABLE="1",
    )
