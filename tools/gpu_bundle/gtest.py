"""Runs the C++ tests in shards.

A crash or a CUDA error spoils its process, so after any failure the shard goes on in a new one.
"""

import re
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path

from gpu_bundle.process import BUNDLE, Outcome, run_logged

BINARY = str(BUNDLE / "sirocco_tests")


@dataclass
class Tally:
    passed: int = 0
    skipped: int = 0
    not_run: int = 0
    failures: list[str] = field(default_factory=list)


def _parse_listing(listing: str) -> list[str]:
    names, suite = [], ""
    for line in listing.splitlines():
        word = line.partition("#")[0].strip()
        if line.startswith(" "):
            names.append(suite + word)
        else:
            suite = word
    return [name for name in names if "DISABLED_" not in name]


def _run_shard(
    tests: list[str], wrapper: list[str], environment: dict[str, str], log: Path, deadline: float
) -> Tally:
    tally, pending = Tally(), list(tests)
    while pending and time.monotonic() < deadline:
        command = [*wrapper, BINARY, "--gtest_fail_fast", "--gtest_filter=" + ":".join(pending)]
        status, output = run_logged(command, environment, log, deadline)
        ending = "out of time" if status is None else f"exit status {status}"
        verdicts = {n: v for v, n in re.findall(r"\[ +(OK|SKIPPED) \] (\S+)", output)}
        for name in re.findall(r"\[ RUN +\] (\S+)", output):
            pending.remove(name)
            if name not in verdicts:
                tally.failures.append(f"{name} ({ending}; {log.name})")
                break
            tally.passed += verdicts[name] == "OK"
            tally.skipped += verdicts[name] == "SKIPPED"
        else:
            # No test is to blame: the sanitizer objected, or the binary did not start.
            if status != 0:
                tally.failures.append(f"{ending}; {log.name}")
            break
    tally.not_run = len(pending)
    return tally


def run_tests(
    pattern: str,
    *,
    wrapper: list[str],
    environment: dict[str, str],
    shards: int,
    logs: Path,
    deadline: float,
) -> Outcome:
    """Runs the tests that match `pattern` under `wrapper`. Log names start with `logs`."""
    listing = [BINARY, "--gtest_list_tests", f"--gtest_filter={pattern}"]
    status, output = run_logged(listing, environment, Path(f"{logs}-list.log"), deadline)
    tests = _parse_listing(output)
    if status != 0 or not tests:
        return Outcome(False, [f"found no test that matches {pattern}", *output.splitlines()[-3:]])

    def run_shard(shard: int) -> Tally:
        log = Path(f"{logs}-{shard}.log")
        return _run_shard(tests[shard::shards], wrapper, environment, log, deadline)

    with ThreadPoolExecutor(shards) as pool:
        tallies = list(pool.map(run_shard, range(shards)))
    failures = [failure for tally in tallies for failure in tally.failures]
    not_run = sum(tally.not_run for tally in tallies)
    counts = (
        f"{sum(tally.passed for tally in tallies)} passed, {len(failures)} failed, "
        f"{sum(tally.skipped for tally in tallies)} skipped, {not_run} not run"
    )
    return Outcome(not failures and not not_run, [counts, *failures])
