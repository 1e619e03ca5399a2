"""Times Sirocco beside its peers, each in its own process, in alternating blocks."""

import argparse
import contextlib
import dataclasses
import json
import os
import signal
import sys
import time
from pathlib import Path

import torch

from bench import report, runner, training
from bench.case import Case
from bench.peers import DEFAULT_PEERS, PEERS
from bench.results import CaseResult, Settings
from bench.suites import SUITES


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="tools/dev bench", description=__doc__)
    add = parser.add_argument
    add("--device", choices=DEFAULT_PEERS, default="cpu")
    add("--suite", choices=SUITES, help="run these cases, not the device's usual ones")
    add("--cases", nargs="+", metavar="TEXT", help="only cases whose name holds one of these")
    add("--peers", nargs="+", choices=PEERS, help="only these, and eager")
    add("--list", action="store_true", help="print the cases' names and stop")
    add("--seed", type=int, help="draw shapes near the usual ones from this seed")
    add("--small", action="store_true", help="shrink every case, to try the benchmark itself")
    add("--threads", type=int, default=torch.get_num_threads())
    add("--rounds", type=int, default=7, help="timed blocks for each peer")
    add("--block-seconds", type=float, help="the length of a block")
    add("--jobs", type=int, help="peers that compile at once (cpu: 1; cuda: one for each core)")
    add("--timeout", type=float, default=600, help="seconds for one peer to compile one case")
    add("--json", type=Path, metavar="FILE", help="also write every measurement here")
    return parser


def _settings(arguments: argparse.Namespace) -> Settings:
    on_gpu = arguments.device == "cuda"
    usual = training.PEERS if arguments.suite == "training" else DEFAULT_PEERS[arguments.device]
    chosen = arguments.peers or usual
    return Settings(
        device=arguments.device,
        peers=[peer for peer in PEERS if peer in chosen or peer == "eager"],
        threads=arguments.threads,
        seed=arguments.seed,
        small=arguments.small,
        rounds=arguments.rounds,
        block_seconds=arguments.block_seconds or (0.02 if on_gpu else 0.2),
        jobs=arguments.jobs or (len(os.sched_getaffinity(0)) if on_gpu else 1),
        timeout=arguments.timeout,
    )


def _machine(settings: Settings) -> str:
    if settings.device == "cuda":
        return f"{torch.cuda.get_device_name()}, torch {torch.__version__}"
    lines = Path("/proc/cpuinfo").read_text().splitlines()
    name = next(line.partition(": ")[2] for line in lines if line.startswith("model name"))
    return f"{name}, {settings.threads} threads, torch {torch.__version__}"


def _measure(cases: list[Case], settings: Settings, json_path: Path | None) -> list[CaseResult]:
    """Returns what was measured, also when interrupted."""
    machine = _machine(settings)
    print(f"{machine}\nCompiling for {', '.join(settings.peers)}", flush=True)
    start = time.monotonic()
    results = []
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with (
        contextlib.suppress(KeyboardInterrupt),
        contextlib.closing(runner.run(cases, settings)) as run,
    ):
        for case, result in zip(cases, run, strict=True):
            results.append(result)
            elapsed = time.monotonic() - start
            print(f"[{len(results)}/{len(cases)}] {case.title} ({elapsed:.0f} s)", flush=True)
            if json_path:
                record = {"machine": machine, "settings": settings, "cases": results}
                json_path.write_text(json.dumps(record, indent=1, default=dataclasses.asdict))
    return results


def main() -> int:
    parser = _parser()
    arguments = parser.parse_args()
    cases = SUITES[arguments.suite or arguments.device]
    if arguments.cases:
        for text in arguments.cases:
            if not any(text in case.title for case in cases):
                parser.error(f"no case's name holds {text!r}; see --list")
        cases = [case for case in cases if any(text in case.title for text in arguments.cases)]
    if arguments.list:
        print(*(case.title for case in cases), sep="\n")
        return 0
    if arguments.device == "cuda" and not torch.cuda.is_available():
        parser.error("--device cuda: torch sees no GPU")

    settings = _settings(arguments)
    results = _measure(cases, settings, arguments.json)
    print("\n" + report.render(results, settings))
    failed = any(peer.failure for result in results for peer in result.peers.values())
    return int(failed or len(results) < len(cases))


if __name__ == "__main__":
    sys.exit(main())
