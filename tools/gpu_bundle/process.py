"""Running a command against a deadline."""

import contextlib
import os
import signal
import subprocess
import time
from dataclasses import dataclass
from pathlib import Path

# The folder that the bundle was unpacked to.
BUNDLE = Path(__file__).resolve().parents[2]

# How long an interrupted command has to report what it has done.
GRACE_SECONDS = 10


@dataclass(frozen=True)
class Outcome:
    passed: bool
    summary: list[str]


def run_logged(
    command: list[str], environment: dict[str, str], log: Path, deadline: float
) -> tuple[int | None, str]:
    """Appends the output to `log`. Returns the exit status (None if out of time) and output."""
    with log.open("a+", errors="replace") as output:
        start = output.tell()
        process = subprocess.Popen(
            command,
            cwd=BUNDLE,
            env=os.environ | environment,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=subprocess.STDOUT,
            process_group=0,
        )
        status = None
        try:
            status = process.wait(deadline - time.monotonic())
        except subprocess.TimeoutExpired:
            process.send_signal(signal.SIGINT)
            with contextlib.suppress(subprocess.TimeoutExpired):
                process.wait(GRACE_SECONDS)
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()
        output.seek(start)
        return status, output.read()
