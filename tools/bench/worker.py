"""A peer's process. If it crashes or hangs, only that peer's figure for one case is lost."""

import contextlib
import multiprocessing
import os
import signal
import tempfile
import traceback
from multiprocessing.connection import Connection
from typing import Any

from bench.results import Settings
from bench.session import Session


class WorkerError(Exception):
    pass


def _serve(connection: Connection, peer: str, settings: Settings, scratch: str) -> None:
    os.setpgid(0, 0)  # So that the compilers it starts can be stopped with it.
    # Under "spawn", libraries make named semaphores, which a killed process would leak.
    multiprocessing.set_start_method("fork", force=True)
    # Every cache starts empty, Inductor's precompiled headers in TMPDIR included.
    for name in ("SIROCCO_CACHE_DIR", "TORCHINDUCTOR_CACHE_DIR", "TRITON_CACHE_DIR", "TMPDIR"):
        os.environ[name] = scratch
    os.environ["CUDA_CACHE_PATH"] = scratch
    tempfile.tempdir = scratch
    if settings.jobs > 1:  # The cores are already busy with other workers.
        os.environ["TORCHINDUCTOR_COMPILE_THREADS"] = "1"
    session = Session(peer, settings)
    with contextlib.suppress(EOFError):
        while True:
            method, arguments = connection.recv()
            try:
                connection.send(getattr(session, method)(*arguments))
            except Exception as error:
                traceback.print_exc()
                summary = str(error).strip().partition("\n")[0]
                connection.send(WorkerError(f"{type(error).__name__}: {summary}"))


class Worker:
    """Runs the methods of a Session in a process, which starts on demand."""

    def __init__(self, peer: str, settings: Settings) -> None:
        self.peer = peer
        self._settings = settings
        self._process: multiprocessing.process.BaseProcess | None = None
        self._scratch: tempfile.TemporaryDirectory[str] | None = None

    def call(self, method: str, *arguments: object) -> Any:
        if self._process is None:
            self._start()
        try:
            self._connection.send((method, arguments))
            if self._connection.poll(self._settings.timeout):
                reply = self._connection.recv()
            else:
                reply = WorkerError(f"no answer in {self._settings.timeout:g} s")
        except (EOFError, OSError):
            reply = WorkerError("the process died")
        if isinstance(reply, WorkerError):
            self.stop()  # After a CUDA error, for one, the process is of no further use.
            raise reply
        return reply

    def stop(self) -> None:
        self.end_process()
        if self._scratch is not None:
            self._scratch.cleanup()
            self._scratch = None

    def end_process(self) -> None:
        """The next process finds this one's caches."""
        process, self._process = self._process, None
        if process is None or process.pid is None:
            return
        process.kill()
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.join()

    def _start(self) -> None:
        context = multiprocessing.get_context("spawn")
        if self._scratch is None:
            self._scratch = tempfile.TemporaryDirectory(prefix="bench-", ignore_cleanup_errors=True)
        self._connection, theirs = context.Pipe()
        arguments = theirs, self.peer, self._settings, self._scratch.name
        self._process = context.Process(target=_serve, args=arguments)
        self._process.start()
        theirs.close()
