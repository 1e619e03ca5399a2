"""How far this process's resident memory grows."""

import ctypes
import re
from pathlib import Path


def _peak_bytes() -> int:
    (kilobytes,) = re.findall(r"VmHWM:\s*(\d+) kB", Path("/proc/self/status").read_text())
    return int(kilobytes) * 1024


class Growth:
    """Counts from when it is made."""

    def __init__(self) -> None:
        ctypes.CDLL(None).malloc_trim(0)  # Or memory that is free but resident would hide growth.
        Path("/proc/self/clear_refs").write_text("5")  # Lowers the peak to the present size.
        self._start = _peak_bytes()

    def peak_bytes(self) -> int:
        return _peak_bytes() - self._start
