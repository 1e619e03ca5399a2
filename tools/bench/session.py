"""One peer's side of the benchmark. It runs in a process of its own."""

import gc
import time

import torch

import sirocco
from bench import timing
from bench.case import Case, Sizes, Workload
from bench.limits import Limit, limits_of
from bench.peers import OURS, PEERS, Call
from bench.results import Bound, PeerResult, Settings

# Loose: this catches a peer that computes something else. The tests hold Sirocco to more.
TOLERANCES = {torch.float32: 1e-4, torch.bfloat16: 5e-2}


def _build(case: Case, settings: Settings) -> Workload:
    torch.manual_seed(0)
    torch.set_default_dtype(case.dtype)
    try:
        with torch.device(settings.device):
            workload = case.build(Sizes(settings.seed, settings.small))
    finally:
        torch.set_default_dtype(torch.float32)
    workload.module.eval()
    return workload


def _error(actual: torch.Tensor, expected: torch.Tensor) -> float:
    if (actual.shape, actual.dtype) != (expected.shape, expected.dtype):
        raise ValueError(
            f"gave {actual.dtype} {actual.shape}, not {expected.dtype} {expected.shape}"
        )
    return float((actual - expected).abs_().max()) / float(expected.abs().max())


def _sirocco_stats(call: Call) -> dict[str, int]:
    before = sirocco.stats()
    call()
    return {name: total - before[name] for name, total in sirocco.stats().items()}


class Session:
    """Holds one prepared case at a time. The eager session also measures the limits."""

    def __init__(self, peer: str, settings: Settings) -> None:
        self._peer = peer
        self._settings = settings
        self._call: Call | None = None
        self._limits: list[Limit] = []
        torch.set_grad_enabled(False)
        torch.set_num_threads(settings.threads)

    def prepare(self, case: Case) -> tuple[PeerResult, list[int]]:
        """Compiles the case and checks its answer. Also returns its first input's shape."""
        self._release()
        workload = _build(case, self._settings)
        timing.synchronize()
        start = time.perf_counter()
        self._call = call = PEERS[self._peer](workload)
        call()
        if self._peer == "capture":  # A call that is recorded runs in eager.
            for _ in range(3):
                if _sirocco_stats(call)["kernel_launches"]:
                    break
        timing.synchronize()
        result = PeerResult(first_result_seconds=time.perf_counter() - start)

        for _ in range(3):  # CUDA graphs are recorded on a later call.
            call()
        result.error = _error(torch.as_tensor(call()), workload.module(*workload.inputs))
        if not result.error <= TOLERANCES[case.dtype]:
            result.failure = f"differs from eager by {result.error:.1e}"
        if self._peer in OURS:
            result.stats = _sirocco_stats(call)
            if not result.stats["kernel_launches"]:
                result.failure = "ran no compiled kernel"
        if self._peer == "eager" and case.group != "tiny":
            self._limits = limits_of(workload)
            for limit in self._limits:
                limit.probe()
        torch.cuda.empty_cache()
        timing.wait_until_idle()
        return result, list(workload.inputs[0].shape)

    def time_block(self) -> tuple[float, list[Bound]]:
        assert self._call is not None
        length = self._settings.block_seconds
        seconds = timing.time_block(self._call, length)
        bounds = []
        for limit in self._limits:
            probe_seconds = timing.time_block(limit.probe, length / 2)
            least = probe_seconds * limit.amount / limit.probe_amount
            bounds.append(Bound(limit.unit, limit.amount, least))
        timing.wait_until_idle()
        return seconds, bounds

    def _release(self) -> None:
        if self._call is not None:
            self._call, self._limits = None, []
            torch.compiler.reset()
            gc.collect()
            torch.cuda.empty_cache()
