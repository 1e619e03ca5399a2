"""A peer's process. If it crashes or hangs, only that peer's figure for one case is lost."""

import contextlib
import multiprocessing
import os
import signal
import tempfile
import traceback
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

from bench import roster
from bench.results import Settings

# Every cache, Inductor's precompiled headers in TMPDIR included.
_FOLDER_VARIABLES = (
    "SIROCCO_CACHE_DIR",
    "TORCHINDUCTOR_CACHE_DIR",
    "TRITON_CACHE_DIR",
    "CUDA_CACHE_PATH",
    "TMPDIR",
)


class WorkerError(Exception):
    pass


def import_once(modules: list[str]) -> None:
    """On the CPU, workers are forked from a process that has only imported these.

    None of them may import sirocco or Inductor's code cache, which find their folders on import.
    """
    multiprocessing.set_forkserver_preload(modules)


def _serve(connection: Connection, peer: str, settings: Settings, folder: str) -> None:
    os.setpgid(0, 0)  # So that the compilers it starts can be stopped with it.
    # Under other methods, libraries make named semaphores, which a killed process would leak.
    multiprocessing.set_start_method("fork", force=True)
    os.environ.update(dict.fromkeys(_FOLDER_VARIABLES, folder))
    tempfile.tempdir = folder
    if settings.crowded:  # The cores are already busy with other workers.
        os.environ["TORCHINDUCTOR_COMPILE_THREADS"] = "1"
    from bench.session import Session  # It imports sirocco, which reads the environment.

    session = Session(peer, settings, Path(folder))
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

    def start_cold(self) -> None:
        """Until `stop`, the caches are in a folder that starts empty."""
        self.stop()
        self._scratch = tempfile.TemporaryDirectory(prefix="bench-", ignore_cleanup_errors=True)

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

    def _folder(self) -> str:
        if self._scratch is None:
            if self._settings.cache and self.peer in roster.RIVALS:
                return self._settings.cache
            self.start_cold()
        assert self._scratch is not None
        return self._scratch.name

    def _start(self) -> None:
        # An import may touch CUDA's driver, which a forked process can then not use.
        on_gpu = self._settings.device == "cuda"
        context: Any = multiprocessing.get_context("spawn" if on_gpu else "forkserver")
        folder = self._folder()
        self._connection, theirs = context.Pipe()
        process = context.Process(target=_serve, args=(theirs, self.peer, self._settings, folder))
        process.start()
        self._process = process
        theirs.close()
