"""The ways to run a saved file: from Python, from a C host and with the command."""

import re
import subprocess
from pathlib import Path

import torch
from safetensors.torch import load_file, save_file

import sirocco
from bench.case import Call, Workload
from bench.timing import SelfTimed

BUILD = Path(__file__).parents[2] / "build"


def _save_model(workload: Workload, stem: Path) -> str:
    captured = sirocco.capture(workload.module, freeze=workload.freeze)
    captured(*workload.inputs)
    path = f"{stem}.sir"
    sirocco.save(captured, path)
    return path


def _save_inputs(workload: Workload, stem: Path) -> list[str]:
    paths = [f"{stem}.{index}.safetensors" for index in range(len(workload.inputs))]
    for path, tensor in zip(paths, workload.inputs, strict=True):
        save_file({"tensor": tensor}, path)
    return paths


def _read_answer(path: str) -> torch.Tensor:
    (answer,) = load_file(path).values()
    return answer


def loaded(workload: Workload, stem: Path) -> Call:
    return workload.call_of(sirocco.load(_save_model(workload, stem)))


class CHost(SelfTimed):
    """A process of c_host.cc, which ends when this object's pipe to it closes."""

    def __init__(self, workload: Workload, stem: Path) -> None:
        self._output = f"{stem}.answer.safetensors"
        command = [str(BUILD / "bench_c_host"), str(torch.get_num_threads()), self._output]
        command += [_save_model(workload, stem), *_save_inputs(workload, stem)]
        self._process = subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
        )

    def __call__(self) -> torch.Tensor:
        self.run_for(0)
        return _read_answer(self._output)

    def run_for(self, seconds: float) -> float:
        assert self._process.stdout is not None
        print(seconds, file=self._process.stdin, flush=True)
        if reply := self._process.stdout.readline():
            return float(reply)
        raise RuntimeError(f"the C host ended with status {self._process.wait()}")


class Command(SelfTimed):
    """Each block is a new process of `sirocco bench`, and its time is that one's median call."""

    def __init__(self, workload: Workload, stem: Path) -> None:
        self._output = f"{stem}.answer.safetensors"
        self._arguments = [_save_model(workload, stem), *_save_inputs(workload, stem)]
        self._arguments += ["--threads", str(torch.get_num_threads())]

    def __call__(self) -> torch.Tensor:
        self._run("run", "--output", self._output)
        return _read_answer(self._output)

    def run_for(self, seconds: float) -> float:
        printed = self._run("bench", "--seconds", str(seconds))
        ((number, unit),) = re.findall(r"^median +(\S+) (\w+)$", printed, re.MULTILINE)
        return float(number) * {"us": 1e-6, "ms": 1e-3}[unit]

    def _run(self, subcommand: str, *options: str) -> str:
        command = [str(BUILD / "sirocco"), subcommand, *self._arguments, *options]
        return subprocess.check_output(command, text=True)
