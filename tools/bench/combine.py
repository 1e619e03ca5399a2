"""Prints one report for the saved results of several runs, and draws their chart."""

import argparse
from pathlib import Path

from bench import chart, report, results, roster


def main() -> None:
    parser = argparse.ArgumentParser(prog="tools/dev bench-report", description=__doc__)
    add = parser.add_argument
    add("files", nargs="+", type=Path, help="from --json; a later file's case replaces an earlier")
    add("--chart", type=Path, metavar="FILE", help="draw it here, as .svg or .png")
    add("--device", choices=roster.USUAL, default="cpu", help="whose results the chart shows")
    arguments = parser.parse_args()
    merged = results.merge(result for path in arguments.files for result in results.load(path))
    print(report.render(merged))
    if arguments.chart:
        shown = [result for result in merged if result.device == arguments.device]
        if not shown:
            parser.error(f"the files have no results for {arguments.device}")
        chart.draw(shown, arguments.chart)


if __name__ == "__main__":
    main()
