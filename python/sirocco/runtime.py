"""The process's one runtime."""

import os
import sys

from sirocco import _native, _torch, errors

# NVIDIA's libdevice comes in wheels.
_package_folders = [os.fspath(folder) for folder in sys.path]
core = _native.Runtime(_torch, errors.from_status, _package_folders)
os.register_at_fork(after_in_child=core.note_fork)

_breaks = 0


def count_break() -> None:
    global _breaks
    _breaks += 1


def note_program(program: _native.Program) -> None:
    """Tells `explain`, if it is watching, of a program that the next such call will run."""
    watcher = core.watcher
    if watcher is not None:
        watcher(program)


def stats() -> dict[str, int]:
    """Running totals for the process.

    `kernel_launches` and `host_calls` grow with each call. The others grow when something is
    compiled: `breaks` counts the places where a program was left to eager PyTorch.
    """
    totals = core.stats()
    totals["breaks"] += _breaks
    return totals
