"""The project's speed targets, and whether results meet them."""

import statistics
from collections.abc import Callable, Iterable
from dataclasses import dataclass

from bench import roster
from bench.results import CaseResult, quotient

Results = list[CaseResult]
Measure = Callable[[CaseResult], float | None]

# A case at this share of the machine's limit is done, and leaves a geometric mean.
_AT_THE_LIMIT = 0.85


@dataclass(frozen=True)
class Check:
    """One part of a target."""

    figures: str
    met: bool


Checks = list[Check | None]  # None is a part that was not measured.


@dataclass(frozen=True)
class Judgement:
    title: str
    verdict: str
    figures: str


def _values(results: Results, measure: Measure) -> list[tuple[float, str]]:
    return [(value, each.title) for each in results if (value := measure(each)) is not None]


def _each(
    results: Results, measure: Measure, form: str, bound: float, *, at_most: bool = False
) -> Check | None:
    """Every case must reach `bound`. `form` shows the worst one's value."""
    values = _values(results, measure)
    if not values:
        return None
    worst, title = (max if at_most else min)(values)
    misses = sum(value > bound if at_most else value < bound for value, _ in values)
    return Check(
        f"{form.format(worst)} at worst ({title}; {misses} of {len(values)} miss)", not misses
    )


def _mean(results: Results, measure: Measure, form: str, bound: float) -> Check | None:
    measured = [each for each in results if measure(each) is not None]
    if not measured:
        return None
    below = [each for each in measured if (each.share_of(each.limit) or 0) < _AT_THE_LIMIT]
    if not below:
        return Check(f"all {len(measured)} are at the machine's limit", True)
    mean = statistics.geometric_mean(value for value, _ in _values(below, measure))
    count = f"mean of {len(below)}, and {len(measured) - len(below)} at the limit"
    return Check(f"{form.format(mean)} ({count})", mean >= bound)


def _over(rivals: Iterable[str]) -> Measure:
    return lambda result: result.speedup(result.front, rivals)


def _over_the_best(result: CaseResult) -> float | None:
    """A run against eager alone says nothing of the best peer."""
    has_inductor = any(result.of(peer).seconds for peer in roster.INDUCTORS)
    return result.speedup(result.front) if has_inductor else None


def _bandwidth(result: CaseResult) -> float | None:
    return result.share_of(result.bounds.get("B"))


def _cold_capture(results: Results) -> Checks:
    def sooner(result: CaseResult) -> float | None:
        return result.first_result_over("inductor", "capture")

    return [_each(results, sooner, "{:.1f}x", 30)]


def _warm_capture(results: Results) -> Checks:
    def share(result: CaseResult) -> float | None:
        eager = result.of("eager").seconds
        return quotient(result.of("capture").warm_result_seconds, eager and 5 * eager + 0.25)

    return [_each(results, share, "{:.0%} of that", 1, at_most=True)]


def _cold_backend(results: Results) -> Checks:
    def added(result: CaseResult) -> float | None:
        ratio = result.first_result_over("sirocco", roster.TRACING_ONLY)
        return None if ratio is None else ratio - 1

    return [_each(results, added, "{:+.0%}", 0.2, at_most=True)]


def _new_size(results: Results) -> Checks:
    def compiles(result: CaseResult) -> float | None:
        counts = (result.of(peer).compiles for peer in roster.SYMBOLIC)
        return max((count for count in counts if count is not None), default=None)

    def slowdown(result: CaseResult) -> float | None:
        ratios = (result.time_over(peer, static) for peer, static in roster.SYMBOLIC.items())
        return max((ratio - 1 for ratio in ratios if ratio), default=None)

    return [
        _each(results, compiles, "{} compiles", 0, at_most=True),
        _each(results, slowdown, "{:+.0%} time", 0.1, at_most=True),
    ]


def _tiny(results: Results) -> Checks:
    return [_each(results, _over_the_best, "{:.2f}x", 2)]


def _fused(results: Results) -> Checks:
    return [
        _mean(results, _over_the_best, "{:.2f}x", 2),
        _each(results, _over_the_best, "{:.2f}x", 1),
    ]


def _models(results: Results) -> Checks:
    f32 = [result for result in results if not result.bf16]
    return [
        _mean(f32, _over(roster.INDUCTORS), "{:.2f}x Inductor in f32", 2),
        _mean(f32, _over(["onnxruntime"]), "{:.2f}x ONNX Runtime", 1.25),
        _each(results, _over_the_best, "{:.2f}x the best peer", 1),
    ]


def _decode(results: Results) -> Checks:
    return [
        _each(results, _bandwidth, "{:.0%} of bandwidth", 0.8),
        _each(results, _over(roster.INDUCTORS), "{:.2f}x Inductor", 2),
    ]


def _callers(results: Results) -> Checks:
    return [_each(results, lambda each: each.speedup(roster.CALLERS, ["capture"]), "{:.2f}x", 1)]


def _training(results: Results) -> Checks:
    return [_each(results, _over(roster.INDUCTORS), "{:.2f}x", 1.5)]


def _memory(results: Results) -> Checks:
    def check(ours: str) -> Check | None:
        def megabytes(result: CaseResult) -> float | None:
            extra = result.extra_bytes(ours)
            return None if extra is None else (extra - result.frozen_bytes) / 1e6

        return _each(results, megabytes, ours + " {:+.0f} MB", 100, at_most=True)

    return [check(ours) for ours in roster.FRONTS]


def _linear(results: Results) -> Checks:
    by_name = {result.name: result.of("capture") for result in results}
    if not {"shallow", "deep"} <= by_name.keys():
        return [None]
    shallow, deep = by_name["shallow"], by_name["deep"]
    ratios = {
        "time": quotient(deep.first_result_seconds, shallow.first_result_seconds),
        "memory": quotient(deep.peak_bytes, shallow.peak_bytes),
    }
    return [
        None if ratio is None else Check(f"{ratio:.1f}x the {what}", ratio <= 12)
        for what, ratio in ratios.items()
    ]


def _gpu_fused(results: Results) -> Checks:
    large = [each for each in results if each.limit and each.limit.amount > 500e6]
    return [
        _each(large, _bandwidth, "{:.0%} of a copy", 0.9),
        _each(results, _over(roster.INDUCTORS), "{:.2f}x Inductor", 1),
    ]


def _gpu_models(results: Results) -> Checks:
    single = [result for result in results if result.shape[:1] == [1]]
    decoding = [result for result in results if result.name == "llama_1b_decode"]
    return [
        _each(single, _over(["reduce-overhead"]), "{:.2f}x", 1.5),
        _each(decoding, _bandwidth, "{:.0%} of bandwidth", 0.7),
    ]


@dataclass(frozen=True)
class _Target:
    title: str
    checks: Callable[[Results], Checks]
    groups: tuple[str, ...] | None = ("model",)  # With None, all.
    ours: tuple[str, ...] = ("capture",)  # The target is missed if one of these failed.
    device: str = "cpu"

    def judge(self, results: Results) -> Judgement:
        cases = [
            result
            for result in results
            if result.device == self.device and (not self.groups or result.group in self.groups)
        ]
        checks = self.checks(cases)
        checks += [
            Check(f"{name} failed on {result.title}", False)
            for result in cases
            for name, peer in result.peers.items()
            if peer.failure and name in self.ours
        ]
        made = [check for check in checks if check]
        if not all(check.met for check in made):
            verdict = "MISSED"
        elif len(made) == len(checks):
            verdict = "met"
        else:
            verdict = "in part" if made else "not measured"
        return Judgement(self.title, verdict, "; ".join(check.figures for check in made))


_TARGETS = [
    _Target("Capture's first result, 30x sooner than Inductor's", _cold_capture),
    _Target("With a warm disk cache, within 5 eager calls + 250 ms", _warm_capture),
    _Target("The backend adds at most 20% to tracing", _cold_backend, ours=("sirocco",)),
    _Target("A third size, no compile and within 10%", _new_size, None, tuple(roster.SYMBOLIC)),
    _Target("Tiny graphs, 2x the best peer", _tiny, ("tiny",)),
    _Target("Fused graphs, 2x the best peer and none slower", _fused, ("fused",)),
    _Target("Models, 2x Inductor, 1.25x ONNX Runtime and none slower", _models),
    _Target("A token, 80% of bandwidth and 2x Inductor", _decode, ("decode",)),
    _Target("16 callers, as much throughput as one", _callers, None, (roster.CALLERS,)),
    _Target("A training step, 1.5x Inductor", _training, ("training",), ("sirocco",)),
    _Target(
        "Peak memory, within 100 MB of eager's plus any frozen weights",
        _memory,
        ("model", "decode", "training"),
        roster.FRONTS,
    ),
    _Target("Compiling 10x the nodes costs at most 12x", _linear, ("depth",)),
    _Target(
        "GPU kernels, 90% of a copy and none slower than Inductor",
        _gpu_fused,
        ("fused",),
        device="cuda",
    ),
    _Target(
        "GPU models at batch 1, 1.5x reduce-overhead and 70% of bandwidth in decoding",
        _gpu_models,
        device="cuda",
    ),
]


def judge(results: Results) -> list[Judgement]:
    return [target.judge(results) for target in _TARGETS]
