"""Times Sirocco beside its peers, each in its own process, in alternating blocks."""

import argparse
import contextlib
import os
import signal
import sys
import time
from pathlib import Path

import torch

from bench import report, results, roster, runner, saved
from bench.case import Case
from bench.results import CaseResult, Settings
from bench.suites import SUITES

_EXAMPLES = """examples:
  tools/dev bench --suite all --seed 7 --json all.json --resume   everything, over several sittings
  tools/dev bench --suite all --cases matmul/nt_24 --peers capture   only Sirocco and eager
  tools/dev bench-report all.json --chart chart.svg"""


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="tools/dev bench",
        description=__doc__,
        epilog=_EXAMPLES,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add = parser.add_argument
    add("--device", choices=roster.USUAL, default="cpu")
    add("--suite", nargs="+", choices=SUITES, help="run these cases, not the device's usual ones")
    add("--cases", nargs="+", metavar="TEXT", help="only cases whose name holds one of these")
    add("--peers", nargs="+", choices=roster.EVERYONE, help="only these, and eager")
    add("--list", action="store_true", help="print the cases' names and stop")
    add("--seed", type=int, help="draw shapes near the usual ones from this seed")
    add("--small", action="store_true", help="shrink every case, to try the benchmark itself")
    add("--threads", type=int, default=torch.get_num_threads())
    add("--rounds", type=int, help="timed blocks for each peer (cpu: 15; cuda: 7)")
    add("--block-seconds", type=float, help="the length of a block (cpu: 0.03; cuda: 0.02)")
    add("--jobs", type=int, help="peers that compile at once; a CPU's first results run alone")
    add("--timeout", type=float, default=600, help="seconds for one peer to compile one case")
    add("--no-first-results", action="store_true", help="never compile from empty caches")
    add(
        "--cache",
        type=Path,
        metavar="FOLDER",
        help="keep Inductor's code and ONNX files here for later runs (cpu: build/bench-cache)",
    )
    add("--json", type=Path, metavar="FILE", help="write every measurement here, after each case")
    add("--resume", action="store_true", help="keep that file's cases, and run only the others")
    return parser


def _machine(device: str, threads: int) -> str:
    if device == "cuda":
        return f"{torch.cuda.get_device_name()}, torch {torch.__version__}"
    lines = Path("/proc/cpuinfo").read_text().splitlines()
    name = next(line.partition(": ")[2] for line in lines if line.startswith("model name"))
    return f"{name}, {threads} threads, torch {torch.__version__}"


def _settings(arguments: argparse.Namespace) -> Settings:
    on_gpu = arguments.device == "cuda"
    cache = arguments.cache or (None if on_gpu else saved.BUILD / "bench-cache")
    cores = len(os.sched_getaffinity(0))
    return Settings(
        device=arguments.device,
        machine=_machine(arguments.device, arguments.threads),
        peers=arguments.peers,
        threads=arguments.threads,
        seed=arguments.seed,
        small=arguments.small,
        rounds=arguments.rounds or (7 if on_gpu else 15),
        block_seconds=arguments.block_seconds or (0.02 if on_gpu else 0.03),
        # Each job may hold a model of a gigabyte or two.
        jobs=arguments.jobs or (cores if on_gpu else min(cores, 4)),
        timeout=arguments.timeout,
        first_results=not arguments.no_first_results,
        cache=str(cache.resolve()) if cache else None,
    )


def _chosen_cases(parser: argparse.ArgumentParser, arguments: argparse.Namespace) -> list[Case]:
    suites = arguments.suite or [arguments.device]
    cases = list({case.title: case for suite in suites for case in SUITES[suite]}.values())
    if not arguments.cases:
        return cases
    for text in arguments.cases:
        if not any(text in case.title for case in cases):
            parser.error(f"no case's name holds {text!r}; see --list")
    return [case for case in cases if any(text in case.title for text in arguments.cases)]


def _earlier_results(
    parser: argparse.ArgumentParser, path: Path | None, settings: Settings
) -> list[CaseResult]:
    if path is None:
        parser.error("--resume needs --json")
    earlier = results.load(path) if path.exists() else []
    for result in earlier:
        if result.conditions != settings.conditions:
            parser.error(f"{path} is from {result.conditions}, not from {settings.conditions}")
    return earlier


def _is_done(case: Case, earlier: list[CaseResult], settings: Settings) -> bool:
    wanted = set(runner.peers_of(case, settings))
    return any(
        result.title == case.title and not result.failed and wanted <= result.peers.keys()
        for result in earlier
    )


def _measure(
    cases: list[Case], known: list[CaseResult], settings: Settings, json_path: Path | None
) -> list[CaseResult]:
    """Returns `known` with what was measured, also when interrupted."""
    print(settings.conditions, flush=True)
    if settings.cache:
        os.makedirs(settings.cache, exist_ok=True)
    start = time.monotonic()
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with (
        contextlib.suppress(KeyboardInterrupt),
        contextlib.closing(runner.run(cases, settings)) as run,
    ):
        for count, result in enumerate(run, 1):
            known = results.merge([*known, result])
            elapsed = time.monotonic() - start
            print(f"[{count}/{len(cases)}, {elapsed:.0f} s] {report.headline(result)}", flush=True)
            if json_path:
                results.save(json_path, settings, known)
    return known


def main() -> int:
    parser = _parser()
    arguments = parser.parse_args()
    cases = _chosen_cases(parser, arguments)
    if arguments.list:
        print(*(case.title for case in cases), sep="\n")
        return 0
    if arguments.device == "cuda" and not torch.cuda.is_available():
        parser.error("--device cuda: torch sees no GPU")

    settings = _settings(arguments)
    known = _earlier_results(parser, arguments.json, settings) if arguments.resume else []
    remaining = [case for case in cases if not _is_done(case, known, settings)]
    known = _measure(remaining, known, settings, arguments.json)
    print("\n" + report.render(known))
    return int(not all(_is_done(case, known, settings) for case in cases))


if __name__ == "__main__":
    sys.exit(main())
