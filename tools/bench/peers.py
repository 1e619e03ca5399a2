"""The ways to run a workload. Each returns a call that runs it once.

`stem` is a path that is the workload's own, to which a peer adds the endings of its files.
"""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import torch

import sirocco
from bench import roster, saved
from bench.callers import Callers
from bench.case import Call, Workload

Wrap = Callable[[Workload], Any]  # Gives what stands in for the workload's module.
Peer = Callable[[Workload, Path], Call]


def _captured(workload: Workload) -> Any:
    return sirocco.capture(workload.module, freeze=workload.freeze)


def _backend(workload: Workload) -> Any:
    return torch.compile(workload.module, backend="sirocco", options={"freeze": workload.freeze})


def _traced(workload: Workload) -> Any:
    return torch.compile(workload.module, backend="aot_eager")


def _inductor(workload: Workload, *, freezing: bool = False, mode: str | None = None) -> Any:
    from torch._inductor import config, cpu_vec_isa

    # Dynamo reads this too, so it cannot be an option of one torch.compile.
    config.freezing = freezing
    if workload.inputs[0].is_cpu:
        config.cpp.threads = torch.get_num_threads()  # The default, but now in the cache's key.
        if not cpu_vec_isa.pick_vec_isa():
            raise RuntimeError("Inductor found no vector instructions and would emit scalar code")
    return torch.compile(workload.module, mode=mode)


def _wrapped(wrap: Wrap) -> Peer:
    return lambda workload, stem: workload.call_of(wrap(workload))


def _shrunk_inputs(workload: Workload, fraction: float) -> list[torch.Tensor]:
    axis = workload.varying_axis
    size = workload.inputs[0].shape[axis]
    if size < 4:
        raise ValueError(f"axis {axis} has {size} elements, too few to make two smaller sizes")
    smaller = int(size * fraction)
    return [
        tensor.narrow(axis, 0, smaller).clone()
        if tensor.shape[axis:][:1] == (size,)
        else tensor  # It lacks that axis, as a bias does.
        for tensor in workload.inputs
    ]


def _after_two_sizes(wrap: Wrap, workload: Workload, stem: Path) -> Call:
    module = wrap(workload)
    for fraction in (0.5, 0.8):
        inputs = _shrunk_inputs(workload, fraction)
        for _ in range(2):
            module(*inputs)
    return workload.call_of(module)


def _callers(workload: Workload, stem: Path) -> Call:
    return Callers(workload.call_of(_captured(workload)), 16)


def _onnx_runtime(workload: Workload, stem: Path) -> Call:
    import onnxruntime

    path = Path(f"{stem}.onnx")
    if not path.exists():
        program = torch.onnx.export(workload.module, workload.inputs, dynamo=True, verbose=False)
        assert program is not None
        draft = Path(f"{stem}.part")
        draft.write_bytes(program.model_proto.SerializeToString())
        draft.replace(path)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = torch.get_num_threads()
    session = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
    feed = {
        argument.name: tensor.numpy()
        for argument, tensor in zip(session.get_inputs(), workload.inputs, strict=True)
    }
    return lambda: session.run(None, feed)[0]


PEERS: dict[str, Peer] = {
    "capture": _wrapped(_captured),
    "sirocco": _wrapped(_backend),
    "file": saved.loaded,
    "c": saved.CHost,
    "command": saved.Command,
    "capture-symbolic": partial(_after_two_sizes, _captured),
    "sirocco-symbolic": partial(_after_two_sizes, _backend),
    roster.CALLERS: _callers,
    "inductor": _wrapped(_inductor),
    "freezing": _wrapped(partial(_inductor, freezing=True)),
    "reduce-overhead": _wrapped(partial(_inductor, mode="reduce-overhead")),
    "onnxruntime": _onnx_runtime,
    roster.TRACING_ONLY: _wrapped(_traced),
    "eager": _wrapped(lambda workload: workload.module),
}
