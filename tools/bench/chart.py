"""The results as a picture: Sirocco's speed over each peer's, and first results."""

import math
import statistics
from pathlib import Path

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, LogLocator, NullLocator

from bench import roster
from bench.results import CaseResult, families

# Colours that stay apart for colour-blind readers.
_BLUE, _SKY, _ORANGE, _GREEN, _GREY = "#0072b2", "#56b4e9", "#d55e00", "#009e73", "#777777"

_RIVALS = [
    ("Inductor", roster.INDUCTORS, _ORANGE),
    ("ONNX Runtime", ("onnxruntime",), _GREEN),
    ("eager", ("eager",), _GREY),
]
_FIRST_RESULTS = [
    ("Capture", "capture", _BLUE),
    ("Backend", "sirocco", _SKY),
    ("Inductor", "inductor", _ORANGE),
]
_SPACING = 0.27  # Between the three series of a row.


def _frame(axes: Axes, title: str, rows: list[str], unit: str, base: int) -> None:
    axes.set_xscale("log")
    axes.xaxis.set_major_locator(LogLocator(base))
    axes.xaxis.set_minor_locator(NullLocator())
    axes.xaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:g}{unit}"))
    axes.set_yticks(range(len(rows)), rows)
    axes.set_ylim(len(rows) - 0.5, -0.5)
    for row in range(0, len(rows), 2):
        axes.axhspan(row - 0.5, row + 0.5, color="#f3f3f3", linewidth=0, zorder=0)
    axes.tick_params(length=0)
    axes.grid(axis="x", color="#dddddd")
    axes.set_axisbelow(True)
    axes.spines[:].set_visible(False)
    axes.set_title(title, loc="left", fontweight="bold", pad=24)
    axes.legend(loc="lower left", bbox_to_anchor=(0, 1), ncols=3, frameon=False, borderaxespad=0)


def _draw_speedups(axes: Axes, rows: dict[str, list[CaseResult]]) -> None:
    for series, (name, peers, color) in enumerate(_RIVALS):
        axes.scatter([], [], color=color, label=f"over {name}")
        for row, family in enumerate(rows.values()):
            ratios = [ratio for each in family if (ratio := each.speedup(each.front, peers))]
            if not ratios:
                continue
            y, mean = row + (series - 1) * _SPACING, statistics.geometric_mean(ratios)
            axes.scatter(ratios, [y] * len(ratios), s=22, color=color, alpha=0.6, linewidth=0)
            axes.scatter(mean, y, s=90, color="black", marker="|")
            place = axes.get_yaxis_transform()
            axes.text(1.01, y, f"{mean:.2f}x", color=color, va="center", size=9, transform=place)
    axes.axvline(1, color="black", linewidth=1)
    _frame(axes, "Sirocco's speed over each peer's", list(rows), "x", 2)
    axes.set_xlim(left=min(0.5, axes.get_xlim()[0]))
    axes.set_xlabel("A dot is a case, and a tick the geometric mean. Left of 1x, Sirocco loses.")


def _draw_first_results(axes: Axes, cold: list[CaseResult]) -> None:
    for series, (name, peer, color) in enumerate(_FIRST_RESULTS):
        seconds = [each.of(peer).first_result_seconds or math.nan for each in cold]
        ys = [row + (series - 1) * _SPACING for row in range(len(cold))]
        axes.scatter(seconds, ys, s=30, color=color, label=name)
        for value, y in zip(seconds, ys, strict=True):
            axes.annotate(
                f"{value:.3g} s", (value, y), (6, 0), textcoords="offset points", va="center"
            ).set_fontsize(9)
    _frame(axes, "Time to the first result, caches empty", [each.name for each in cold], " s", 10)
    low, high = axes.get_xlim()
    axes.set_xlim(min(low, 0.1), high * 1.6)


def draw(results: list[CaseResult], path: Path) -> None:
    """Its own white ground keeps it readable on a dark page."""
    rows = families([result for result in results if result.group != "depth"])
    cold = [result for result in results if result.first_result_over("inductor", "capture")]
    heights = [0.5 * count + 1.2 for count in (len(rows), len(cold)) if count]
    figure = Figure(figsize=(8, sum(heights)), facecolor="white")
    figure.set_layout_engine("constrained", w_pad=0.12, h_pad=0.1)
    panels = figure.subplots(len(heights), height_ratios=heights, squeeze=False)[:, 0]
    _draw_speedups(panels[0], rows)
    if cold:
        _draw_first_results(panels[1], cold)
    conditions = dict.fromkeys(result.conditions for result in results)
    figure.supxlabel("\n".join(conditions), size=8, color=_GREY, wrap=True)
    with matplotlib.rc_context({"svg.hashsalt": "sirocco"}):  # The same results, the same file.
        figure.savefig(path, metadata={"Date": None})
