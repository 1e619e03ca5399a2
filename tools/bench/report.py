"""The results as text."""

import statistics
from collections.abc import Iterable

from bench import roster, targets
from bench.results import CaseResult, families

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
        return ""
    if seconds < 0.9995e-3:
        return f"{seconds * 1e6:.3g} us"
    return f"{seconds * 1e3:.3g} ms" if seconds < 0.9995 else f"{seconds:.3g} s"


def _shown(value: float | None, form: str = "{:.2f}x") -> str:
    return "" if value is None else form.format(value)


def _time_cell(result: CaseResult, peer: str) -> str:
    failed = peer in result.peers and result.peers[peer].failure
    return "failed" if failed else _duration(result.of(peer).seconds)


def _present(peers: Iterable[str], results: list[CaseResult]) -> list[str]:
    return [peer for peer in peers if any(peer in result.peers for result in results)]


def _limit_cells(result: CaseResult) -> Row:
    limit = result.limit
    rate = f"{limit.amount / limit.seconds / 1e9:.0f} G{limit.unit}/s" if limit else ""
    return [rate, _shown(result.share_of(limit), "{:.0%}")]


def _times(results: list[CaseResult]) -> str:
    fronts, rivals = _present(roster.FRONTS, results), _present(roster.RIVALS, results)
    rows = [
        [
            result.title,
            "x".join(map(str, result.shape)),
            *(_time_cell(result, peer) for peer in fronts + rivals),
            *(_shown(result.speedup(ours)) for ours in fronts),
            *_limit_cells(result),
        ]
        for result in results
    ]
    title = "Time per call, Sirocco's speed over the best peer's, and its share of the limit"
    ratios = [f"{ours}/best" for ours in fronts]
    return _table(title, ["case", "input", *fronts, *rivals, *ratios, "limit", "share"], rows)


def _means(results: list[CaseResult]) -> str:
    def mean(family: list[CaseResult], ours: str, peers: list[str]) -> str:
        ratios = [ratio for result in family if (ratio := result.speedup(ours, peers))]
        return f"{statistics.geometric_mean(ratios):.2f}x ({len(ratios)})" if ratios else ""

    rivals = _present(roster.RIVALS, results)
    columns = [*([peer] for peer in rivals), rivals]
    rows = [
        [f"{name}, {ours}", *(mean(family, ours, peers) for peers in columns)]
        for name, family in families(results).items()
        for ours in _present(roster.FRONTS, family)
    ]
    title = "Sirocco's speed over each peer's: geometric mean (number of cases)"
    return _table(title, ["group", *rivals, "best"], rows)


def _variations(results: list[CaseResult]) -> str:
    def cell(result: CaseResult, peer: str) -> str:
        usual = roster.SYMBOLIC.get(peer, "capture")
        return _time_cell(result, peer) + _shown(result.speedup(peer, [usual]), " ({:.2f}x)")

    peers = _present(roster.VARIATIONS, results)
    rows = [
        [result.title, *(cell(result, peer) for peer in peers)]
        for result in results
        if _present(peers, [result])
    ]
    title = "Other ways to call Sirocco (speed over one caller's, with static sizes, in Python)"
    return _table(title, ["case", *peers], rows)


def _first_results(results: list[CaseResult]) -> str:
    def first(result: CaseResult, peer: str) -> str:
        return _duration(result.of(peer).first_result_seconds)

    cold = [result for result in results if any(first(result, peer) for peer in roster.COLD)]
    peers = _present(roster.COLD, cold)
    rows = [
        [
            result.title,
            *(first(result, peer) for peer in peers),
            _shown(result.first_result_over("inductor", "capture"), "{:.0f}x"),
            _duration(result.of("capture").warm_result_seconds),
            _shown(result.first_result_over("sirocco", roster.TRACING_ONLY)),
        ]
        for result in cold
    ]
    title = f"First result in a new process with empty caches ({roster.TRACING_ONLY} only traces)"
    extras = ["inductor/capture", "capture, disk cache warm", f"sirocco/{roster.TRACING_ONLY}"]
    return _table(title, ["case", *peers, *extras], rows)


def _memory(results: list[CaseResult]) -> str:
    def megabytes(count: int | None) -> str:
        return "" if count is None else f"{count / 1e6:.0f} MB"

    rows = [
        [
            result.title,
            *(megabytes(result.of(peer).peak_bytes) for peer in roster.WEIGHED),
            megabytes(result.frozen_bytes or None),
        ]
        for result in results
        if result.of("eager").peak_bytes is not None
    ]
    title = "Peak memory beyond the model and its inputs, compiling included"
    return _table(title, ["case", *roster.WEIGHED, "frozen weights"], rows)


def _notes(results: list[CaseResult]) -> str:
    lines = []
    for result in results:
        for name, peer in result.peers.items():
            subject = f"{result.title}: {name}"
            if peer.failure:
                lines.append(f"{subject} failed: {peer.failure[:200]}")
            if host_calls := peer.stats.get("host_calls"):
                lines.append(f"{subject} made {host_calls} host calls per call")
            if peer.stats.get("graphs_compiled"):
                lines.append(f"{subject} was still compiling after its first calls")
    return "\n".join(lines)


def _unsteady(results: list[CaseResult]) -> str:
    def is_unsteady(result: CaseResult) -> bool:
        peers = result.peers.values()
        return any(peer.seconds and peer.seconds > 1.3 * min(peer.samples) for peer in peers)

    titles = ", ".join(result.title for result in results if is_unsteady(result))
    return titles and f"Unsteady, with a peer's median block 30% over its best: {titles}"


def headline(result: CaseResult) -> str:
    ratio = _shown(result.speedup(result.front), ": {:.2f}x the best peer")
    return result.title + ratio + " (a peer failed)" * result.failed


def _device_sections(results: list[CaseResult]) -> list[str]:
    tables = [_times, _means, _variations, _first_results, _memory, _notes, _unsteady]
    conditions = "\n".join(dict.fromkeys(f"Measured on {each.conditions}" for each in results))
    return [*(table(results) for table in tables), conditions]


def render(results: list[CaseResult]) -> str:
    sections = []
    for device in roster.USUAL:
        sections += _device_sections([result for result in results if result.device == device])
    lines = (f"{row.verdict:12}  {row.title}: {row.figures}" for row in targets.judge(results))
    sections.append("\n".join(["Targets", *(line.rstrip(": ") for line in lines)]))
    return "\n\n".join(filter(None, sections))
