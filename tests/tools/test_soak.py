import mmap
import os
import subprocess
import sys
from pathlib import Path

import soak
from soak.footprint import RESIDENT_SLACK, Footprint, find_growth


def test_a_short_soak_ends_flat():
    path = os.pathsep.join([str(Path(soak.__file__).parents[1]), *sys.path])
    # With few sizes, two rounds are enough for every cache to fill.
    arguments = ["--rounds", "4", "--calls", "1000", "--sizes", "20", "--threads", "4"]
    done = subprocess.run(
        [sys.executable, "-m", "soak", *arguments],
        env={**os.environ, "PYTHONPATH": path, "SIROCCO_CACHE_MB": "0"},
        capture_output=True,
        text=True,
        timeout=600,
    )
    assert done.returncode == 0, done.stdout + done.stderr


def test_leaks_of_memory_and_of_code_are_seen():
    before = Footprint.measure()
    _memory = mmap.mmap(-1, 4 * RESIDENT_SLACK, flags=mmap.MAP_PRIVATE)
    _memory.write(b"x" * len(_memory))
    executable = mmap.PROT_READ | mmap.PROT_EXEC
    with mmap.mmap(-1, 8192, flags=mmap.MAP_PRIVATE, prot=executable):
        memory, code = find_growth([before, Footprint.measure()])
    assert "resident memory grew" in memory
    assert "machine code grew by 8 KB" in code
