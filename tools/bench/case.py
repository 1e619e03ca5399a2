"""What a benchmark case is."""

import random
from collections.abc import Callable
from dataclasses import dataclass

import torch

NO_BF16 = ("onnxruntime",)  # Peers that cannot run it on a CPU.


class Sizes:
    """Picks a case's sizes: the usual ones, or with a seed, others near them."""

    def __init__(self, seed: int | None, small: bool) -> None:
        self._random = None if seed is None else random.Random(seed)
        self._small = small

    def near(self, usual: int) -> int:
        size = self.exactly(usual, small=min(usual, 16))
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


@dataclass(frozen=True)
class Case:
    """`build` runs with the benchmark's device and `dtype` as torch's defaults."""

    group: str
    name: str
    build: Callable[[Sizes], Workload]
    dtype: torch.dtype = torch.float32
    skipped_peers: tuple[str, ...] = ()

    @property
    def title(self) -> str:
        return f"{self.group}/{self.name}"

    @property
    def is_model(self) -> bool:
        """Models get fresh processes, so that their time to first result counts."""
        return self.group == "model"
