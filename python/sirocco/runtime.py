"""The process's one runtime."""

import os
import sys
from pathlib import Path

from sirocco import _native, _torch, errors

# Where NVIDIA's wheels and Triton's put it.
_LIBDEVICE_FOLDERS = (
    "nvidia/cu13/nvvm/libdevice",
    "nvidia/cuda_nvcc/nvvm/libdevice",
    "triton/backends/nvidia/lib",
)


def _libdevice_paths() -> list[str]:
    files = (
        Path(root, folder, "libdevice.10.bc") for folder in _LIBDEVICE_FOLDERS for root in sys.path
    )
    return [str(file) for file in files if os.path.isfile(file)]


core = _native.Runtime(_torch, errors.from_status, _libdevice_paths())
os.register_at_fork(after_in_child=core.note_fork)

_breaks = 0


def count_break() -> None:
    global _breaks
    _breaks += 1


def stats() -> dict[str, int]:
    """Running totals for the process.

    `kernel_launches` and `host_calls` grow with each call. The others grow when something is
    compiled: `breaks` counts the places where a program was left to eager PyTorch.
    """
    totals = core.stats()
    totals["breaks"] += _breaks
    return totals
