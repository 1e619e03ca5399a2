"""Times `sirocco run` on a saved MiniLM beside a new ONNX Runtime session and its first run.

The command's time is that of its whole process. ONNX Runtime's leaves out Python's start, the
imports and reading the inputs. Both find their files in the page cache.
"""

import argparse
import os
import statistics
import subprocess
import sys
import sysconfig
import tempfile
import time
from pathlib import Path

import numpy as np
import torch

import sirocco
from bench import models
from bench.case import Sizes, Workload

_SESSION = """
import sys, time, numpy, onnxruntime
threads, model, *files = sys.argv[1:]
inputs = [numpy.load(file) for file in files]
start = time.perf_counter()
options = onnxruntime.SessionOptions()
options.intra_op_num_threads = int(threads)
session = onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])
result = session.run(None, {port.name: x for port, x in zip(session.get_inputs(), inputs)})[0]
print(time.perf_counter() - start)
numpy.save("onnxruntime.npy", result)
"""


def _save(workload: Workload, folder: Path) -> list[str]:
    """Writes the model for each side, and returns the names of its inputs' files."""
    program = torch.export.export(workload.module, workload.inputs)
    sirocco.save(program, folder / "model.sir")
    torch.onnx.export(program, f=folder / "model.onnx", verbose=False)
    names = [f"input{index}.npy" for index in range(len(workload.inputs))]
    for name, tensor in zip(names, workload.inputs, strict=True):
        np.save(folder / name, tensor.numpy())
    return names


def _time_command(command: list[str], folder: Path, cache: str) -> float:
    environment = os.environ | {"SIROCCO_CACHE_DIR": str(folder / cache)}
    start = time.perf_counter()
    subprocess.run(command, cwd=folder, env=environment, check=True)
    return time.perf_counter() - start


def _time_session(arguments: list[str], folder: Path) -> float:
    return float(subprocess.check_output([sys.executable, "-c", _SESSION, *arguments], cwd=folder))


def _measure(workload: Workload, folder: Path, options: argparse.Namespace) -> list[float]:
    """Returns the median seconds of the cold command, the warm command and the session."""
    inputs, threads = _save(workload, folder), str(options.threads)
    command = [os.path.abspath(options.command), "run", "model.sir", *inputs]
    command += ["--output", "sirocco.npy", "--threads", threads]
    rounds = [
        (
            _time_command(command, folder, f"cache{number}"),
            _time_command(command, folder, f"cache{number}"),
            _time_session([threads, "model.onnx", *inputs], folder),
        )
        for number in range(options.rounds)
    ]
    expected = workload.module(*workload.inputs).numpy()
    for side in ("sirocco", "onnxruntime"):
        np.testing.assert_allclose(np.load(folder / f"{side}.npy"), expected, atol=1e-4)
    return [statistics.median(times) for times in zip(*rounds, strict=True)]


def main() -> None:
    parser = argparse.ArgumentParser(prog="tools/dev bench-startup", description=__doc__)
    add = parser.add_argument
    add("--command", default=Path(sysconfig.get_path("scripts"), "sirocco"), help="its path")
    add("--threads", type=int, default=torch.get_num_threads())
    add("--rounds", type=int, default=9)
    add("--small", action="store_true", help="shrink the model, to try the benchmark itself")
    options = parser.parse_args()
    torch.manual_seed(0)
    workload = models.minilm(Sizes(None, options.small))
    workload.module.eval()
    with torch.no_grad(), tempfile.TemporaryDirectory(prefix="bench-") as scratch:
        cold, warm, session = _measure(workload, Path(scratch), options)
    print(f"ONNX Runtime, session and first run {session * 1e3:7.1f} ms")
    for cache, seconds in (("empty", cold), ("warm", warm)):
        print(
            f"{f'sirocco run, {cache} cache':35} {seconds * 1e3:7.1f} ms {session / seconds:5.2f}x"
        )


if __name__ == "__main__":
    main()
