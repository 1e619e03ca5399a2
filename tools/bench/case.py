"""What a benchmark case is."""

import random
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch

Call = Callable[[], Any]


class Sizes:
    """Picks a case's sizes: the usual ones, or with a seed, others near them."""

    def __init__(self, seed: str | None, small: bool) -> None:
        self._random = None if seed is None else random.Random(seed)
        self._small = small

    def near(self, usual: int) -> int:
        # Small sizes still differ, so that a bias is not taken to have the axis that varies.
        size = self.exactly(usual, small=min(usual, 16 + usual % 13))
        if self._random is None:
            return size
        return max(1, round(size * self._random.uniform(0.6, 1.5)))

    def exactly(self, usual: int, *, small: int) -> int:
        return small if self._small else usual


@dataclass(frozen=True)
class Workload:
    """A module that returns one tensor, and its inputs."""

    module: torch.nn.Module
    inputs: tuple[torch.Tensor, ...]
    freeze: bool = False  # Whether Sirocco is told that the weights stay fixed.
    varying_axis: int = 0  # The inputs' axis that changes, where sizes are symbolic.
    method: str | None = None  # What to call, if not the module itself.
    steps: int = 1  # How often one call runs the module. Times are for one step.

    def call_of(self, module: Any) -> Call:
        """`module` is this workload's, or what a peer made of it."""
        return partial(getattr(module, self.method) if self.method else module, *self.inputs)


@dataclass(frozen=True)
class Case:
    """`build` runs with the benchmark's device and `dtype` as torch's defaults."""

    group: str
    name: str
    build: Callable[[Sizes], Workload]
    dtype: torch.dtype = torch.float32
    skipped: tuple[str, ...] = ()  # Peers that cannot run it, or whose figure would add nothing.
    variations: tuple[str, ...] = ()  # Further ways to use Sirocco, which are timed on the CPU.
    cold: bool = False  # Whether first results are taken, in new processes with empty caches.
    cold_runs: int = 3  # On a CPU, first results but Inductor's are the median of so many.
    one_thread: bool = False

    def workload(self, sizes: Sizes, device: str) -> Workload:
        torch.manual_seed(0)
        torch.set_default_dtype(self.dtype)
        try:
            with torch.device(device):
                workload = self.build(sizes)
        finally:
            torch.set_default_dtype(torch.float32)
        workload.module.eval()
        return workload

    @property
    def label(self) -> str:
        return self.name + "_1_thread" * self.one_thread

    @property
    def title(self) -> str:
        return f"{self.group}/{self.label}"

    @property
    def is_model(self) -> bool:
        return self.group in ("model", "decode", "training", "depth")

    @property
    def tolerance(self) -> float:
        """Loose: it catches a peer that computes something else. The tests hold Sirocco to more."""
        if self.dtype == torch.bfloat16:
            return 5e-2
        # A gradient jumps where rounding moves a ReLU's input across zero.
        return 2e-2 if self.group == "training" else 1e-4
