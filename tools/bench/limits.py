"""The machine's limits for a workload, measured in turn with the peers.

A workload can be no faster than its matrix arithmetic at the peak rate, nor than moving its
bytes once. The bytes move between buffers of the workload's own size, so the rate is that of
whichever cache or memory holds them.
"""

import ctypes
import functools
import subprocess
import tempfile
from dataclasses import dataclass
from pathlib import Path

import torch
from torch.utils.flop_counter import FlopCounterMode

from bench.case import Call, Workload


@dataclass(frozen=True)
class Limit:
    """`probe` does `probe_amount` of work at the limit; the workload needs `amount`."""

    unit: str
    amount: int
    probe: Call
    probe_amount: int


@functools.cache
def _cpu_loops() -> ctypes.CDLL:
    source = Path(__file__).with_name("limits.cc")
    flags = ["-O2", "-march=native", "-ffp-contract=fast", "-fopenmp", "-shared", "-fPIC"]
    with tempfile.NamedTemporaryFile(suffix=".so") as library:
        subprocess.run(["g++", *flags, source, "-o", library.name], check=True)
        return ctypes.CDLL(library.name)


def _compute_limit(flops: int, like: torch.Tensor) -> Limit:
    if like.is_cuda:
        side = 4096
        a, b, product = (like.new_empty(side, side).normal_() for _ in range(3))
        return Limit("FLOP", flops, lambda: torch.mm(a, b.t(), out=product), 2 * side**3)
    probe_flops = 1 << 31
    arguments = ctypes.c_int64(probe_flops), torch.get_num_threads()
    return Limit("FLOP", flops, lambda: _cpu_loops().MultiplyAdd(*arguments), probe_flops)


def _memory_limit(read: int, written: int, like: torch.Tensor) -> Limit:
    def buffer(size: int) -> torch.Tensor:
        return like.new_ones(size, dtype=torch.uint8)

    def span(tensor: torch.Tensor) -> tuple[ctypes.c_void_p, ctypes.c_int64]:
        return ctypes.c_void_p(tensor.data_ptr()), ctypes.c_int64(tensor.nbytes)

    total = read + written
    if like.is_cuda:
        source, target = buffer(total // 2), buffer(total // 2)
        return Limit("B", total, lambda: target.copy_(source), total)
    source, target = buffer(read), buffer(written)
    threads = torch.get_num_threads()
    return Limit(
        "B", total, lambda: _cpu_loops().Stream(*span(source), *span(target), threads), total
    )


def _bytes_read(workload: Workload) -> int:
    tensors = {*workload.inputs, *workload.module.buffers()}
    for module in workload.module.modules():
        if not isinstance(module, torch.nn.Embedding):  # Only a few of its rows are read.
            tensors.update(module.parameters(recurse=False))
    return sum(tensor.nbytes for tensor in tensors)


def _attention_flops(
    query: torch.Size,
    key: torch.Size,
    value: torch.Size,
    dropout_p: float = 0,
    is_causal: bool = False,
    **_: object,
) -> int:
    return query[:-1].numel() * key[-2] * (key[-1] + value[-1]) * (1 if is_causal else 2)


def limits_of(workload: Workload) -> list[Limit]:
    uncounted = {torch.ops.aten._scaled_dot_product_flash_attention_for_cpu: _attention_flops}
    with FlopCounterMode(display=False, custom_mapping=uncounted) as counter:
        output = workload.call_of(workload.module)()
    limits = [_memory_limit(_bytes_read(workload), output.nbytes, output)]
    if flops := counter.get_total_flops() // workload.steps:
        limits.append(_compute_limit(flops, output))
    return limits
