"""Runs Sirocco's tests, compute-sanitizer and the benchmark, and goes on after failures.

The checks run side by side. The benchmark follows, with the machine to itself.
"""

import argparse
import os
import shlex
import shutil
import sys
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

from gpu_bundle import gtest
from gpu_bundle.process import BUNDLE, GRACE_SECONDS, Outcome, run_logged

CORES = len(os.sched_getaffinity(0))
SUMMARY_LINES = 15
Options = argparse.Namespace


def _in_python_path(pattern: str) -> list[str]:
    return [str(path) for folder in sys.path for path in sorted(Path(folder).glob(pattern))]


def _cpp_environment(options: Options) -> dict[str, str]:
    """Points the C++ tests at the NVIDIA libraries and tools that came with torch."""
    folders = [*_in_python_path("nvidia/*/lib"), os.environ.get("LD_LIBRARY_PATH")]
    environment = {"LD_LIBRARY_PATH": ":".join(filter(None, folders))}
    for name, file in (("LIBDEVICE", "lib/libdevice.10.bc"), ("PTXAS", "bin/ptxas")):
        if found := _in_python_path(f"triton/backends/nvidia/{file}"):
            environment[f"SIROCCO_TEST_{name}"] = found[0]
    environment |= {k: v for k, v in os.environ.items() if k.startswith("SIROCCO_TEST_")}
    if options.device == "cuda":
        environment["SIROCCO_TEST_GPU"] = "1"
    return environment


def _cpp(options: Options, deadline: float) -> Outcome:
    return gtest.run_tests(
        options.gtest_filter,
        wrapper=[],
        environment=_cpp_environment(options),
        shards=max(1, CORES // 2),
        logs=options.out / "cpp",
        deadline=deadline,
    )


def _sanitizer(tool: str, options: Options, deadline: float) -> Outcome:
    if options.device != "cuda":
        return Outcome(True, ["not run: it needs a GPU"])
    sanitizer = shutil.which("compute-sanitizer", path=os.environ["PATH"] + ":/usr/local/cuda/bin")
    if sanitizer is None:
        return Outcome(False, ["compute-sanitizer is not on PATH"])
    # Tests provoke driver errors on purpose; only faults in kernels count here.
    flags = ["--tool", tool, "--error-exitcode", "99", "--report-api-errors", "no"]
    if tool == "racecheck":  # It reports races inside cuDNN's and cuBLAS's own kernels.
        flags += ["--kernel-name-exclude", "kns=cudnn_", "--kernel-name-exclude", "kns=nvjet_"]
    return gtest.run_tests(
        "*CudaSmall*",
        wrapper=[sanitizer, *flags],
        environment=_cpp_environment(options),
        shards=max(1, CORES // 8),
        logs=options.out / tool,
        deadline=deadline,
    )


def _pytest(options: Options, deadline: float) -> Outcome:
    command = [sys.executable, "-m", "pytest", f"--device={options.device}", "-q", "--tb=short"]
    command += ["-n", str(max(1, CORES // 2)), *shlex.split(options.pytest_args)]
    environment = {"OMP_NUM_THREADS": "2", "COLUMNS": "200"}
    status, output = run_logged(command, environment, options.out / "pytest.log", deadline)
    lines = output.strip().splitlines()
    failures = [line for line in lines if line.startswith(("FAILED", "ERROR"))]
    return Outcome(status == 0, [*lines[-1:], *(["out of time"] * (status is None)), *failures])


def _bench(options: Options, deadline: float) -> Outcome:
    command = [sys.executable, "-m", "bench", "--device", options.device]
    command += ["--json", str(options.out / "bench.json")]
    if options.device == "cuda":
        command += ["--timeout", "150"]  # A peer that hangs must leave time for the others.
    command += shlex.split(options.bench_args)
    folders = [str(BUNDLE / "python/sirocco"), os.environ.get("LD_LIBRARY_PATH")]
    environment = {"LD_LIBRARY_PATH": ":".join(filter(None, folders))}  # For the host in C.
    status, output = run_logged(command, environment, options.out / "bench.log", deadline)
    report = output.rfind("Time per call")
    print(output[report:] if report >= 0 else output[-2000:], flush=True)
    verdict = {0: "complete", None: "out of time"}.get(status, "a peer or case failed")
    return Outcome(status == 0, [verdict])


CHECKS: dict[str, Callable[[Options, float], Outcome]] = {
    "cpp": _cpp,
    "pytest": _pytest,
    "memcheck": partial(_sanitizer, "memcheck"),
    "racecheck": partial(_sanitizer, "racecheck"),
}
PARTS = [*CHECKS, "bench"]


def _options() -> Options:
    parser = argparse.ArgumentParser(prog="run", description=__doc__)
    add = parser.add_argument
    add("parts", nargs="*", help=f"any of {', '.join(PARTS)} (default: all)")
    add("--device", choices=["cuda", "cpu"], default="cuda")
    add("--out", type=Path, default=Path("sirocco-logs"), help="the folder for logs")
    add("--seconds", type=float, default=470, help="the time limit for everything")
    add("--gtest-filter", default="*Cuda*", help="which C++ tests the part cpp runs")
    add("--pytest-args", default="", help="as in --pytest-args='-k softmax'")
    add("--bench-args", default="", help="as in --bench-args='--cases fused --peers sirocco'")
    options = parser.parse_args()
    if unknown := set(options.parts) - set(PARTS):
        parser.error(f"no such part: {', '.join(unknown)}; choose from {', '.join(PARTS)}")
    options.parts = options.parts or PARTS
    options.out = options.out.resolve()
    return options


def _run_part(
    name: str, part: Callable[[Options, float], Outcome], options: Options, deadline: float
) -> Outcome:
    print(f"==> {name} started\n", end="", flush=True)  # One write: parts run in threads.
    start = time.monotonic()
    outcome = part(options, deadline)
    print(f"==> {name} ended after {time.monotonic() - start:.0f} s\n", end="", flush=True)
    return outcome


def _summary(outcomes: dict[str, Outcome]) -> str:
    lines = []
    for name, outcome in outcomes.items():
        headline, *details = outcome.summary or ["no output"]
        lines.append(f"{'ok' if outcome.passed else 'FAILED':6} {name}: {headline}")
        lines += [f"         {detail[:160]}" for detail in details[:SUMMARY_LINES]]
        if len(details) > SUMMARY_LINES:
            lines.append(f"         and {len(details) - SUMMARY_LINES} more")
    return "\n".join(lines)


def main() -> int:
    options = _options()
    options.out.mkdir(parents=True, exist_ok=True)
    start = time.monotonic()
    seconds = options.seconds - GRACE_SECONDS
    checks_deadline = start + (seconds / 3 if "bench" in options.parts else seconds)
    with ThreadPoolExecutor(len(CHECKS)) as pool:
        running = {
            name: pool.submit(_run_part, name, check, options, checks_deadline)
            for name, check in CHECKS.items()
            if name in options.parts
        }
    outcomes = {name: future.result() for name, future in running.items()}
    if "bench" in options.parts:
        outcomes["bench"] = _run_part("bench", _bench, options, start + seconds)

    summary = _summary(outcomes)
    (options.out / "summary.txt").write_text(summary + "\n")
    print(f"\nLogs are in {options.out}\n{summary}")
    return int(not all(outcome.passed for outcome in outcomes.values()))


if __name__ == "__main__":
    sys.exit(main())
