"""One peer's side of the benchmark. It runs in a process of its own."""

import gc
import hashlib
import time
from pathlib import Path

import torch

import sirocco
from bench import memory, roster, timing
from bench.case import Call, Case, Sizes, Workload
from bench.limits import Limit, limits_of
from bench.peers import PEERS
from bench.results import Bound, PeerResult, Settings


def _build(case: Case, settings: Settings) -> Workload:
    seed = None if settings.seed is None else f"{settings.seed} {case.name}"
    return case.workload(Sizes(seed, settings.small), settings.device)


def _file_stem(case: Case, workload: Workload) -> str:
    """It misses a change to the case's code, but the check of the answer then fails."""
    tensors = [*workload.inputs, *workload.module.state_dict().values()]
    identity = torch.__version__, [(each.shape, each.stride(), each.dtype) for each in tensors]
    return f"{case.group}-{case.name}-{hashlib.sha256(repr(identity).encode()).hexdigest()[:12]}"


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

    def __init__(self, peer: str, settings: Settings, folder: Path) -> None:
        self._peer = peer
        self._settings = settings
        self._folder = folder
        self._prepared: tuple[Workload, Call] | None = None
        self._limits: list[Limit] = []
        torch.set_grad_enabled(False)

    def prepare(self, case: Case, cold: bool, weighed: bool) -> PeerResult:
        """Compiles the case and checks its answer."""
        self.release()
        torch.set_num_threads(1 if case.one_thread else self._settings.threads)
        workload = _build(case, self._settings)
        if case.is_model:
            gc.collect()  # A forked process also copies its Python heap now, and not when timed.
        growth = memory.Growth() if weighed else None
        result = PeerResult()
        call, seconds = self._first_result(case, workload, result)
        self._prepared = workload, call
        for _ in range(3):  # CUDA graphs are recorded on a later call.
            call()
        result.first_result_seconds = seconds if cold else None
        result.peak_bytes = growth.peak_bytes() if growth else None
        self._check(case, workload, call, result)
        if self._peer == "eager" and case.group not in ("tiny", "depth"):
            self._limits = limits_of(workload)
            for limit in self._limits:
                limit.probe()
        torch.cuda.empty_cache()
        timing.wait_until_idle()
        return result

    def describe(self) -> tuple[list[int], int]:
        """Returns the first input's shape, and the bytes of the weights if they are frozen."""
        assert self._prepared is not None
        workload, _ = self._prepared
        weights = sum(weight.nbytes for weight in workload.module.parameters())
        return list(workload.inputs[0].shape), weights * workload.freeze

    def time_block(self) -> tuple[float, list[Bound]]:
        assert self._prepared is not None
        workload, call = self._prepared
        length = self._settings.block_seconds
        seconds = timing.time_block(call, length) / workload.steps
        bounds = []
        for limit in self._limits:
            probe_seconds = timing.time_block(limit.probe, length / 2)
            least = probe_seconds * limit.amount / limit.probe_amount
            bounds.append(Bound(limit.unit, limit.amount, least))
        timing.wait_until_idle()
        return seconds, bounds

    def release(self) -> None:
        if self._prepared is not None:
            self._prepared, self._limits = None, []
            torch.compiler.reset()
            gc.collect()
            torch.cuda.empty_cache()

    def _first_result(
        self, case: Case, workload: Workload, result: PeerResult
    ) -> tuple[Call, float]:
        stem = self._folder / _file_stem(case, workload)
        timing.synchronize()
        start = time.perf_counter()
        call = PEERS[self._peer](workload, stem)
        stats = _sirocco_stats(call)
        if self._peer == "capture":  # A call that is recorded runs in eager.
            for _ in range(3):
                if _sirocco_stats(call)["kernel_launches"]:
                    break
        timing.synchronize()
        if self._peer in roster.SYMBOLIC:
            result.compiles = stats["graphs_compiled"] + stats["kernels_compiled"]
        return call, time.perf_counter() - start

    def _check(self, case: Case, workload: Workload, call: Call, result: PeerResult) -> None:
        result.error = _error(torch.as_tensor(call()), workload.call_of(workload.module)())
        # A rival that only sums less exactly must still be timed.
        tolerance = max(case.tolerance, 1e-3) if self._peer in roster.RIVALS else case.tolerance
        if not result.error <= tolerance:
            result.failure = f"differs from eager by {result.error:.1e}"
        # The other two have no eager to fall back on, and count in their own processes.
        if self._peer in roster.OURS and self._peer not in ("c", "command"):
            result.stats = _sirocco_stats(call)
            if not result.stats["kernel_launches"]:
                result.failure = "ran no compiled kernel"
