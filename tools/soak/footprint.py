"""What the process holds, and whether that has grown."""

import ctypes
import gc
import mmap
from collections.abc import Sequence
from pathlib import Path
from statistics import median_high
from typing import NamedTuple

# The heaps of Python and malloc settle slowly, and Dynamo keeps a little of each compile.
RESIDENT_SLACK = 4 << 20
_M_ARENA_MAX = -8


def use_one_heap() -> None:
    """With a heap for each thread, the gaps in them wander by more than the slack."""
    ctypes.CDLL(None).mallopt(_M_ARENA_MAX, 1)


class Footprint(NamedTuple):
    resident: int  # Bytes that come from no file, whose pages the system moves in and out.
    code: int  # Bytes that are executable and come from no file.

    @classmethod
    def measure(cls) -> "Footprint":
        while gc.collect():  # What one collection frees may let go of more.
            pass
        ctypes.CDLL(None).malloc_trim(0)
        code = 0
        for line in Path("/proc/self/maps").read_text().splitlines():
            addresses, permissions, _, _, _, *file = line.split()
            if "x" in permissions and not file:
                start, end = addresses.split("-")
                code += int(end, 16) - int(start, 16)
        _, resident, of_files, *_ = map(int, Path("/proc/self/statm").read_text().split())
        return cls((resident - of_files) * mmap.PAGESIZE, code)

    def __str__(self) -> str:
        return f"{self.resident / 2**20:.1f} MB resident, {self.code >> 10} KB of machine code"


def find_growth(footprints: Sequence[Footprint]) -> list[str]:
    """Holds the last quarter of the footprints to the first half, which is the warm-up."""
    warm_up, end = footprints[: len(footprints) // 2], footprints[len(footprints) * 3 // 4 :]
    last = Footprint(median_high(each.resident for each in end), end[-1].code)
    problems = []
    if (growth := last.resident - max(each.resident for each in warm_up)) > RESIDENT_SLACK:
        problems.append(f"resident memory grew by {growth >> 10:,} KB after the warm-up")
    if (growth := last.code - max(each.code for each in warm_up)) > 0:
        problems.append(f"machine code grew by {growth >> 10:,} KB after the warm-up")
    return problems
