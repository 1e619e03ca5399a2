import importlib.metadata
import json
import os
import subprocess
import threading

import pytest
import torch
from harness import EXACT, assert_same, compiled, place_of, run_python, sample

import sirocco
from sirocco import profiling


class Head(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.project = torch.nn.Linear(16, 8, bias=False)

    def forward(self, x):
        return self.project(x).sort().values.exp()


def events(profile, kind):
    return [each for each in json.loads(profile.trace())["traceEvents"] if each.get("cat") == kind]


def assert_spans_nest(trace):
    """Perfetto drops a span that only partly overlaps another on its track."""
    open_ends = {}
    for span in (each for each in trace["traceEvents"] if each["ph"] == "X"):
        start = round(span["ts"] * 1000)
        end = start + round(span["dur"] * 1000)
        ends = [each for each in open_ends.get(span["tid"], []) if each > start]
        assert all(end <= each for each in ends), span
        open_ends[span["tid"]] = [*ends, end]


@torch.no_grad()
def test_trace_has_the_compile_and_each_kernel(device, tmp_path):
    fast = compiled(Head().to(device), strict=False)
    with sirocco.profile(tmp_path / "trace.json") as profile:
        fast(sample(4, 16, device=device))
        fast(sample(6, 16, device=device))
    trace = json.loads((tmp_path / "trace.json").read_text())
    assert_spans_nest(trace)
    kinds = {each.get("cat") for each in trace["traceEvents"]}
    assert kinds >= {"recording", "pass", "code generation", "call", "host call"}
    (miss,) = events(profile, "guard miss")
    assert "size mismatch" in miss["args"]["reason"]
    products = [each for each in events(profile, "kernel") if "matmul" in each["name"]]
    for rows, product in zip((4, 6), products, strict=True):
        facts = product["args"]
        assert facts["layer"] == "project"
        assert facts["source"].endswith(place_of(Head.forward, "project"))
        assert facts["flops"] == 2 * rows * 16 * 8
        assert facts["bytes"] == 4 * (rows * 16 + 16 * 8 + rows * 8)
        assert facts["GFLOP/s"] == pytest.approx(facts["flops"] / product["dur"] / 1000)
    assert products[0]["name"] in str(profile) and "size mismatch" in str(profile)


def test_capture_shows_recordings_and_why_it_missed():
    fast = sirocco.capture(lambda x, kind: x.sum() if kind == "sum" else x.max())
    with sirocco.profile() as profile:
        for kind in ("sum", "sum", "max"):
            fast(torch.ones(3), kind)
    assert_spans_nest(json.loads(profile.trace()))
    assert len(events(profile, "recording")) == 2
    (miss,) = events(profile, "guard miss")
    assert "'sum'" in miss["args"]["reason"] and "'max'" in miss["args"]["reason"]


def test_threads_show_their_shares_and_the_bits_stay():
    fast, x = compiled(lambda x: (x @ x).sum()), sample(256, 256)
    threads = torch.get_num_threads()
    torch.set_num_threads(2)
    try:
        expected = fast(x)
        with sirocco.profile() as profile:
            assert_same(fast(x), expected, **EXACT)
    finally:
        torch.set_num_threads(threads)
    kernels, shares = events(profile, "kernel"), events(profile, "kernel share")
    assert {each["tid"] for each in kernels} == {threading.get_native_id()}
    assert shares[0]["name"] == kernels[0]["name"]
    assert shares[0]["tid"] != threading.get_native_id()


def test_spans_and_instants_take_any_text():
    with profiling.span("mine", "unseen"):
        assert not profiling.is_on()
    with sirocco.profile() as profile, profiling.span("mine", 'a"\\\n\udcff\0'):
        profiling.instant("mine", "now", reason=None)
    span, instant = events(profile, "mine")
    assert span["name"] == 'a"\\\n\\udcff\\x00'
    assert instant["args"] == {"reason": "None"}


def test_misuse_is_named(tmp_path):
    with pytest.raises(FileNotFoundError), sirocco.profile(tmp_path / "absent" / "trace.json"):
        pytest.fail("the block ran")
    with pytest.raises(sirocco.Error, match="`with`"):
        str(sirocco.profile())
    with pytest.raises(sirocco.Error, match="still on"), sirocco.profile(tmp_path / "t") as profile:
        str(profile)
    assert not profiling.is_on()
    assert json.loads((tmp_path / "t").read_text())["traceEvents"]


def test_kernels_show_in_torch_profiler():
    fast, x = compiled(lambda x: x.tanh() + 1), sample(9)
    (kernel,) = sirocco.explain(fast, x).kernels
    for calls in (2, 1):
        with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
            for _ in range(calls):
                fast(x)
        fast(x)
        assert [each.name for each in profile.events()].count(f"sirocco::{kernel.name}") == calls


# A profiler as NVTX knows one: a library that it loads, which fills in its table of functions.
NVTX_TOOL = """
#include <cstdio>
#define NVTX_NO_IMPL
#include <nvtx3/nvToolsExt.h>
static int Push(const char* name) { return printf("push %s\\n", name); }
static int Pop() { return printf("pop\\n"); }
extern "C" int InitializeInjectionNvtx2(NvtxGetExportTableFunc_t get) {
  NvtxFunctionTable table;
  unsigned size;
  static_cast<const NvtxExportTableCallbacks*>(get(NVTX_ETID_CALLBACKS))
      ->GetModuleFunctionTable(NVTX_CB_MODULE_CORE, &table, &size);
  *table[NVTX_CBID_CORE_RangePushA] = reinterpret_cast<NvtxFunctionPointer>(Push);
  *table[NVTX_CBID_CORE_RangePop] = reinterpret_cast<NvtxFunctionPointer>(Pop);
  return 1;
}
"""


def test_kernels_are_named_for_nvtx_and_perf(device, tmp_path):
    if device.type != "cpu":
        pytest.skip("needs a compiler, and concerns no GPU code")
    headers = importlib.metadata.distribution("nvidia-nvtx").locate_file("nvidia/cu13/include")
    tool = tmp_path / "tool.so"
    command = ["g++", "-shared", "-fPIC", f"-I{headers}", "-xc++", "-", "-o", tool]
    subprocess.run(command, input=NVTX_TOOL, text=True, check=True)
    output = run_python(
        """
        import os, torch, sirocco
        fast = sirocco.capture(lambda x: x.tanh())
        fast(torch.ones(3)), fast(torch.ones(3))
        path = f"/tmp/perf-{os.getpid()}.map"
        print(open(path).read(), open("/proc/self/maps").read(), sep="")
        os.remove(path)
        """,
        SIROCCO_NVTX="1",
        SIROCCO_PERF_MAP="1",
        NVTX_INJECTION64_PATH=os.fspath(tool),
    )
    assert "push pointwise_tanh\npop\n" in output
    lines = [line.split() for line in output.splitlines() if line]
    named = [line for line in lines if line[-1].startswith("sirocco::pointwise_tanh")]
    code = [[int(end, 16) for end in line[0].split("-")] for line in lines if "r-xp" in line]
    assert named
    for address, size, _ in named:
        start = int(address, 16)
        assert any(low <= start < start + int(size, 16) <= high for low, high in code)
