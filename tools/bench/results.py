"""The settings of a run, and what it measures."""

import statistics
from dataclasses import dataclass, field


@dataclass(frozen=True)
class Settings:
    device: str
    peers: list[str]
    threads: int
    seed: int | None
    small: bool
    rounds: int
    block_seconds: float
    jobs: int
    timeout: float


@dataclass
class PeerResult:
    skipped: bool = False
    failure: str | None = None
    first_result_seconds: float | None = None
    # The same in a second process, which finds the first one's disk cache.
    warm_result_seconds: float | None = None
    # The largest difference from eager's answer over its largest value.
    error: float | None = None
    # Sirocco's counters for one warm call.
    stats: dict[str, int] = field(default_factory=dict)
    # The time per call in each round.
    samples: list[float] = field(default_factory=list)

    @property
    def seconds(self) -> float | None:
        return statistics.median(self.samples) if self.samples and not self.failure else None


@dataclass(frozen=True)
class Bound:
    """The least time that `amount` bytes or operations took."""

    unit: str
    amount: int
    seconds: float


@dataclass
class CaseResult:
    group: str
    name: str
    shape: list[int] = field(default_factory=list)
    peers: dict[str, PeerResult] = field(default_factory=dict)
    bounds: dict[str, Bound] = field(default_factory=dict)

    def add_bound(self, bound: Bound) -> None:
        known = self.bounds.get(bound.unit)
        if known is None or bound.seconds < known.seconds:
            self.bounds[bound.unit] = bound
