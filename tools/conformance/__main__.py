"""Runs PyTorch's own operator database through Sirocco, against eager."""

import argparse
import fnmatch
import multiprocessing
import random
import signal
import sys
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from pathlib import Path

import torch

from conformance import report
from conformance.entries import DTYPES, ENTRIES, FRONT_ENDS, Outcome, Settings, run_entry

_SECONDS_FOR_AN_ENTRY = 600


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="tools/dev conformance", description=__doc__)
    add = parser.add_argument
    add("names", nargs="*", metavar="NAME", help="only these entries; * matches anything")
    add("--through", choices=FRONT_ENDS, default="capture", help="compile is far slower")
    add("--dtypes", nargs="+", choices=DTYPES, default=list(DTYPES))
    add("--samples", type=int, default=2, help="for each entry, dtype and layout")
    add("--slice", type=int, metavar="COUNT", help="only this many entries, drawn from the seed")
    add("--seed", type=int, default=0, help="draws the samples and the slice")
    add("--verbose", action="store_true", help="name the samples that made a host call")
    add("--page", type=Path, metavar="FILE", help="write the list of host calls here")
    return parser


def _in_time(name: str, settings: Settings) -> Outcome:
    signal.alarm(_SECONDS_FOR_AN_ENTRY)
    return run_entry(name, settings)


def _run(names: list[str], settings: Settings) -> Iterator[tuple[str, Outcome]]:
    """In another process, so that a crash or a hang loses only one entry."""
    pending = list(reversed(names))
    while pending:
        with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as worker:
            while pending:
                name = pending.pop()
                try:
                    yield name, worker.submit(_in_time, name, settings).result()
                except BrokenProcessPool:
                    yield name, Outcome(failures=["the process crashed or hung"])
                    break
                except Exception as error:
                    yield name, Outcome(failures=[f"could not be judged: {error!r}"])


def main() -> int:
    parser = _parser()
    arguments = parser.parse_args()
    for pattern in arguments.names:
        if not fnmatch.filter(ENTRIES, pattern):
            parser.error(f"no entry is named {pattern!r}")
    if arguments.samples < 1 or (arguments.slice is not None and arguments.slice < 1):
        parser.error("--samples and --slice must be at least 1")
    patterns = arguments.names or ["*"]
    names = [name for name in ENTRIES if any(fnmatch.fnmatch(name, each) for each in patterns)]
    if arguments.slice:
        names = random.Random(arguments.seed).sample(names, min(arguments.slice, len(names)))
    settings = Settings(arguments.through, arguments.dtypes, arguments.samples, arguments.seed)

    torch.set_num_threads(1)  # OpenMP's threads do not survive a fork.
    outcomes = {}
    for name, outcome in _run(names, settings):
        outcomes[name] = outcome
        for failure in outcome.failures:
            print(f"FAILED {name}: {failure}", flush=True)
        if arguments.verbose and outcome.on_host:
            print(f"host {name}: {', '.join(outcome.on_host) if outcome.compiled else 'all'}")
    print(report.summary(outcomes))
    if arguments.page:
        arguments.page.write_text(report.page(outcomes, settings))
    return int(any(outcome.failures for outcome in outcomes.values()))


if __name__ == "__main__":
    sys.exit(main())
