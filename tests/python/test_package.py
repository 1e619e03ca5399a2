"""The public names, the options and the process around them."""

import re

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


def test_the_entry_point_needs_no_import():
    run_python("""
        import sys, torch

        assert "sirocco" not in sys.modules
        assert torch.compile(lambda x: x * 2, backend="sirocco")(torch.ones(2)).tolist() == [2, 2]
        assert sys.modules["sirocco"].stats()["kernel_launches"] == 1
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


def test_a_second_process_compiles_nothing(device, tmp_path):
    code = f"""
        import sirocco, torch

        x = torch.rand(5, 7, device="{device}")
        fast = sirocco.capture(lambda x: (x.sum(0), x[:3].sin()), strict=True)
        torch.testing.assert_close(fast(x), fast(x))
        print(sirocco.stats()["kernels_compiled"], sirocco.stats()["disk_hits"])
        """
    cold, warm = (run_python(code, SIROCCO_CACHE_DIR=str(tmp_path)).split() for _ in range(2))
    assert int(cold[0]) > 0
    assert warm == ["0", cold[0]]
