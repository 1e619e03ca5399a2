"""The settings of a run, what it measures, and the file that keeps both."""

import dataclasses
import json
import statistics
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from bench import roster


@dataclass(frozen=True)
class Settings:
    device: str
    machine: str
    peers: list[str] | None  # With None, each case has its usual ones.
    threads: int
    seed: int | None
    small: bool
    rounds: int
    block_seconds: float
    jobs: int
    timeout: float
    first_results: bool
    cache: str | None  # Where the rivals keep what they compile, for later runs.

    @property
    def crowded(self) -> bool:
        """A GPU is too dear to leave idle while first results are taken one at a time."""
        return self.device == "cuda" and self.jobs > 1

    @property
    def conditions(self) -> str:
        shapes = "the usual shapes" if self.seed is None else f"shapes from seed {self.seed}"
        text = f"{self.machine}, {shapes}" + ", shrunk" * self.small
        if self.crowded:
            text += f"; first results are inflated: {self.jobs} compiled at once, on a thread each"
        return text


@dataclass
class PeerResult:
    failure: str | None = None
    # In a new process with empty caches.
    first_result_seconds: float | None = None
    # The same in a second process, which finds the first one's disk cache.
    warm_result_seconds: float | None = None
    # How far a new process grew, from holding the model and inputs to its first few results.
    peak_bytes: int | None = None
    # The largest difference from eager's answer over its largest value.
    error: float | None = None
    # The graphs and kernels that Sirocco compiled when it met the case's own sizes.
    compiles: int | None = None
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
    device: str
    conditions: str
    bf16: bool = False
    shape: list[int] = field(default_factory=list)  # Of the first input.
    frozen_bytes: int = 0  # The weights that Sirocco may copy.
    peers: dict[str, PeerResult] = field(default_factory=dict)
    bounds: dict[str, Bound] = field(default_factory=dict)

    @property
    def title(self) -> str:
        return f"{self.group}/{self.name}"

    @property
    def family(self) -> str:
        """Means keep bf16 and int8 apart, since the rivals may have no kernels for them."""
        return self.group + " bf16" * self.bf16 + " int8" * ("int8" in self.name)

    @property
    def front(self) -> str:
        """The front end that speaks for Sirocco. Only the backend trains."""
        return "capture" if "capture" in self.peers else "sirocco"

    @property
    def failed(self) -> bool:
        return any(peer.failure for peer in self.peers.values())

    @property
    def limit(self) -> Bound | None:
        return max(self.bounds.values(), key=lambda bound: bound.seconds, default=None)

    def of(self, peer: str) -> PeerResult:
        """An empty result, if the peer did not run or failed."""
        result = self.peers.get(peer)
        return result if result and not result.failure else PeerResult()

    def speedup(self, ours: str, others: Iterable[str] = roster.RIVALS) -> float | None:
        """How many times faster `ours` is than the best of `others`."""
        times = [seconds for other in others if (seconds := self.of(other).seconds)]
        return quotient(min(times, default=None), self.of(ours).seconds)

    def time_over(self, peer: str, other: str) -> float | None:
        """The median ratio within a round, which a machine's slow spells move less."""
        rounds = zip(self.of(peer).samples, self.of(other).samples, strict=False)
        ratios = [own / theirs for own, theirs in rounds]
        return statistics.median(ratios) if ratios else None

    def share_of(self, bound: Bound | None) -> float | None:
        return quotient(bound.seconds if bound else None, self.of(self.front).seconds)

    def extra_bytes(self, ours: str) -> int | None:
        """Peak memory above eager's."""
        own, eager = self.of(ours).peak_bytes, self.of("eager").peak_bytes
        return None if own is None or eager is None else own - eager

    def first_result_over(self, peer: str, other: str) -> float | None:
        return quotient(self.of(peer).first_result_seconds, self.of(other).first_result_seconds)

    def add_bound(self, bound: Bound) -> None:
        known = self.bounds.get(bound.unit)
        if known is None or bound.seconds < known.seconds:
            self.bounds[bound.unit] = bound


def quotient(dividend: float | None, divisor: float | None) -> float | None:
    return dividend / divisor if dividend is not None and divisor else None


def families(results: list[CaseResult]) -> dict[str, list[CaseResult]]:
    groups = [result.group for result in results]
    grouped: dict[str, list[CaseResult]] = {}
    for result in sorted(results, key=lambda result: (groups.index(result.group), result.family)):
        grouped.setdefault(result.family, []).append(result)
    return grouped


def merge(results: Iterable[CaseResult]) -> list[CaseResult]:
    """A later result replaces a case's earlier one whole, so no ratio spans two runs."""
    return list({(result.device, result.title): result for result in results}.values())


def save(path: Path, settings: Settings, results: list[CaseResult]) -> None:
    record = {"settings": settings, "cases": results}
    draft = path.with_name(path.name + ".part")
    draft.write_text(json.dumps(record, indent=1, default=dataclasses.asdict))
    draft.replace(path)


def _parse(case: dict[str, Any]) -> CaseResult:
    peers = {name: PeerResult(**peer) for name, peer in case.pop("peers").items()}
    bounds = {unit: Bound(**bound) for unit, bound in case.pop("bounds").items()}
    return CaseResult(**case, peers=peers, bounds=bounds)


def load(path: Path) -> list[CaseResult]:
    return [_parse(case) for case in json.loads(path.read_text())["cases"]]
