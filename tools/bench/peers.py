"""The ways to run a workload. Each returns a call that runs it once."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch

import sirocco
from bench.case import Workload

Call = Callable[[], Any]


def _eager(workload: Workload) -> Call:
    return partial(workload.module, *workload.inputs)


def _captured(workload: Workload) -> Call:
    return partial(sirocco.capture(workload.module, freeze=workload.freeze), *workload.inputs)


def _compiled(workload: Workload, **settings: Any) -> Call:
    return partial(torch.compile(workload.module, **settings), *workload.inputs)


def _backend(workload: Workload) -> Call:
    return _compiled(workload, backend="sirocco", options={"freeze": workload.freeze})


def _inductor(workload: Workload, *, freezing: bool = False, mode: str | None = None) -> Call:
    from torch._inductor import config, cpu_vec_isa

    # Dynamo reads this too, so it cannot be an option of one torch.compile.
    config.freezing = freezing
    if workload.inputs[0].is_cpu and not cpu_vec_isa.pick_vec_isa():
        raise RuntimeError("Inductor found no vector instructions and would emit scalar code")
    return _compiled(workload, mode=mode)


def _onnx_runtime(workload: Workload) -> Call:
    import onnxruntime

    program = torch.onnx.export(workload.module, workload.inputs, dynamo=True, verbose=False)
    assert program is not None
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = torch.get_num_threads()
    session = onnxruntime.InferenceSession(
        program.model_proto.SerializeToString(), options, providers=["CPUExecutionProvider"]
    )
    feed = {
        argument.name: tensor.numpy()
        for argument, tensor in zip(session.get_inputs(), workload.inputs, strict=True)
    }
    return lambda: session.run(None, feed)[0]


PEERS: dict[str, Callable[[Workload], Call]] = {
    "capture": _captured,
    "sirocco": _backend,
    "inductor": _inductor,
    "freezing": partial(_inductor, freezing=True),
    "reduce-overhead": partial(_inductor, mode="reduce-overhead"),
    "onnxruntime": _onnx_runtime,
    "aot_eager": partial(_compiled, backend="aot_eager"),
    "eager": _eager,
}

# Sirocco's two front ends. "sirocco" is the torch.compile backend.
OURS = ("capture", "sirocco")

# Dynamo and AOTAutograd alone. Only its time to first result is of interest.
TRACING_ONLY = "aot_eager"

DEFAULT_PEERS = {
    "cpu": [*OURS, "inductor", "freezing", "onnxruntime", TRACING_ONLY, "eager"],
    "cuda": [*OURS, "inductor", "reduce-overhead", TRACING_ONLY, "eager"],
}
