"""The results as text."""

import itertools
import statistics

from bench.peers import OURS, TRACING_ONLY
from bench.results import CaseResult, PeerResult, Settings

Row = list[str]


def _table(title: str, header: Row, rows: list[Row]) -> str:
    if not rows:
        return ""
    widths = [max(map(len, column)) for column in zip(header, *rows, strict=True)]
    lines = [title]
    for first, *rest in (header, *rows):
        cells = (cell.rjust(width) for cell, width in zip(rest, widths[1:], strict=True))
        lines.append("  ".join([first.ljust(widths[0]), *cells]).rstrip())
    return "\n".join(lines)


def _duration(seconds: float | None) -> str:
    if seconds is None:
        return "failed"
    if seconds < 0.9995e-3:
        return f"{seconds * 1e6:.3g} us"
    return f"{seconds * 1e3:.3g} ms" if seconds < 0.9995 else f"{seconds:.3g} s"


def _time_cell(peer: PeerResult) -> str:
    return "" if peer.skipped else _duration(peer.seconds)


def _ratio(ratio: float | None) -> str:
    return "" if ratio is None else f"{ratio:.2f}x"


def _speedup(result: CaseResult, ours: str, peers: list[str]) -> float | None:
    """How many times faster one of Sirocco's front ends is than the best of `peers`."""
    own = result.peers[ours].seconds
    theirs = [seconds for peer in peers if (seconds := result.peers[peer].seconds)]
    return min(theirs) / own if own and theirs else None


def _limit_cells(result: CaseResult, fronts: list[str]) -> Row:
    if not result.bounds:
        return ["", ""]
    bound = max(result.bounds.values(), key=lambda bound: bound.seconds)
    ours = result.peers[fronts[0]].seconds if fronts else None
    rate = f"{bound.amount / bound.seconds / 1e9:.0f} G{bound.unit}/s"
    return [rate, f"{bound.seconds / ours:.0%}" if ours else ""]


def _times(results: list[CaseResult], fronts: list[str], rivals: list[str]) -> str:
    rows = [
        [
            f"{result.group}/{result.name}",
            "x".join(map(str, result.shape)),
            *(_time_cell(result.peers[peer]) for peer in fronts + rivals),
            *(_ratio(_speedup(result, ours, rivals)) for ours in fronts),
            *_limit_cells(result, fronts),
        ]
        for result in results
    ]
    title = "Time per call, Sirocco's speed over the best peer's, and its share of the limit"
    ratios = [f"{ours}/best" for ours in fronts]
    return _table(title, ["case", "input", *fronts, *rivals, *ratios, "limit", "share"], rows)


def _means(results: list[CaseResult], fronts: list[str], rivals: list[str]) -> str:
    def mean(group: list[CaseResult], ours: str, peers: list[str]) -> str:
        ratios = [ratio for result in group if (ratio := _speedup(result, ours, peers))]
        return f"{_ratio(statistics.geometric_mean(ratios))} ({len(ratios)})" if ratios else ""

    rows = []
    for name, members in itertools.groupby(results, key=lambda result: result.group):
        group = list(members)
        for ours in fronts:
            each = [mean(group, ours, [peer]) for peer in rivals]
            rows.append([f"{name}, {ours}", *each, mean(group, ours, rivals)])
    title = "Sirocco's speed over each peer's: geometric mean (number of cases)"
    return _table(title, ["group", *rivals, "best"], rows)


def _first_result_cells(result: CaseResult, peers: list[str]) -> Row:
    times = {peer: result.peers[peer].first_result_seconds for peer in peers}
    captured, compiled = map(times.get, OURS)
    inductor, tracing = times.get("inductor"), times.get(TRACING_ONLY)
    return [
        *map(_duration, times.values()),
        _ratio(inductor / captured) if inductor and captured else "",
        _duration(result.peers["capture"].warm_result_seconds) if captured else "",
        f"{compiled - tracing:+.2f} s" if compiled and tracing else "",
    ]


def _first_results(results: list[CaseResult], settings: Settings) -> str:
    peers = [peer for peer in settings.peers if peer != "eager"]
    models = [result for result in results if result.group == "model"]
    rows = [[result.name, *_first_result_cells(result, peers)] for result in models]
    title = f"First result in a fresh process with empty caches ({TRACING_ONLY} only traces)"
    if settings.jobs > 1:
        title += f"\nInflated: {settings.jobs} compiled at once, Inductor on one thread each"
    extras = ["inductor/capture", "capture, disk cache warm", "sirocco adds"]
    return _table(title, ["model", *peers, *extras], rows)


def _notes(results: list[CaseResult]) -> str:
    lines = []
    for result in results:
        for name, peer in result.peers.items():
            subject = f"{result.group}/{result.name}: {name}"
            if peer.failure:
                lines.append(f"{subject} failed: {peer.failure[:200]}")
            if host_calls := peer.stats.get("host_calls"):
                lines.append(f"{subject} made {host_calls} host calls per call")
    return "\n".join(lines)


def render(results: list[CaseResult], settings: Settings) -> str:
    fronts = [peer for peer in settings.peers if peer in OURS]
    rivals = [peer for peer in settings.peers if peer not in (*OURS, TRACING_ONLY)]
    sections = [
        _times(results, fronts, rivals),
        _means(results, fronts, rivals),
        _first_results(results, settings),
        _notes(results),
    ]
    return "\n\n".join(filter(None, sections))
