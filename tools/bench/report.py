"""The results as text."""

import itertools
import statistics

from bench.peers import TRACING_ONLY
from bench.results import CaseResult, Settings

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


def _ratio(ratio: float | None) -> str:
    return "" if ratio is None else f"{ratio:.2f}x"


def _sirocco_seconds(result: CaseResult) -> float | None:
    return result.peers["sirocco"].seconds if "sirocco" in result.peers else None


def _speedup(result: CaseResult, peers: list[str]) -> float | None:
    """How many times faster Sirocco is than the best of `peers`."""
    ours = _sirocco_seconds(result)
    theirs = [seconds for peer in peers if (seconds := result.peers[peer].seconds)]
    return min(theirs) / ours if ours and theirs else None


def _limit_cells(result: CaseResult) -> Row:
    if not result.bounds:
        return ["", ""]
    bound = max(result.bounds.values(), key=lambda bound: bound.seconds)
    ours = _sirocco_seconds(result)
    rate = f"{bound.amount / bound.seconds / 1e9:.0f} G{bound.unit}/s"
    return [rate, f"{bound.seconds / ours:.0%}" if ours else ""]


def _times(results: list[CaseResult], peers: list[str], rivals: list[str]) -> str:
    rows = [
        [
            f"{result.group}/{result.name}",
            "x".join(map(str, result.shape)),
            *(_duration(result.peers[peer].seconds) for peer in peers),
            _ratio(_speedup(result, rivals)),
            *_limit_cells(result),
        ]
        for result in results
    ]
    title = "Time per call, Sirocco's speed over the best peer's, and its share of the limit"
    return _table(title, ["case", "input", *peers, "vs best", "limit", "share"], rows)


def _means(results: list[CaseResult], rivals: list[str]) -> str:
    def mean(group: list[CaseResult], peers: list[str]) -> str:
        ratios = [ratio for result in group if (ratio := _speedup(result, peers))]
        return f"{_ratio(statistics.geometric_mean(ratios))} ({len(ratios)})" if ratios else ""

    rows = []
    for name, members in itertools.groupby(results, key=lambda result: result.group):
        group = [result for result in members if _sirocco_seconds(result)]
        if group:
            rows.append([name, *(mean(group, [peer]) for peer in rivals), mean(group, rivals)])
    title = "Sirocco's speed over each peer's: geometric mean (number of cases)"
    return _table(title, ["group", *rivals, "best"], rows)


def _first_results(results: list[CaseResult], settings: Settings) -> str:
    peers = [peer for peer in settings.peers if peer != "eager"]
    rows = []
    for result in results:
        if result.group == "model":
            times = {peer: result.peers[peer].first_result_seconds for peer in peers}
            ours, tracing = times.get("sirocco"), times.get(TRACING_ONLY)
            added = f"{ours - tracing:+.2f} s" if ours and tracing else ""
            rows.append([result.name, *map(_duration, times.values()), added])
    title = f"First result in a fresh process with empty caches ({TRACING_ONLY} only traces)"
    if settings.jobs > 1:
        title += f"\nInflated: {settings.jobs} compiled at once, Inductor on one thread each"
    return _table(title, ["model", *peers, "sirocco adds"], rows)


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
    timed = [peer for peer in settings.peers if peer != TRACING_ONLY]
    rivals = [peer for peer in timed if peer != "sirocco"]
    sections = [
        _times(results, timed, rivals),
        _means(results, rivals),
        _first_results(results, settings),
        _notes(results),
    ]
    return "\n\n".join(filter(None, sections))
