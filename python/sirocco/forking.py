"""Makes a fork wait for the compiles of other threads.

A child has none of those threads. It would wait for ever for their locks and kernels, and keep
Python's state as a rehearsal had left it.
"""

import contextlib
import os
import threading
from collections.abc import Iterator

_changed = threading.Condition()
_compiling: list[int] = []  # The threads, by id.


@contextlib.contextmanager
def forks_held_back() -> Iterator[None]:
    """The code inside must not wait for another thread."""
    with _changed:
        _compiling.append(threading.get_ident())
    try:
        yield
    finally:
        with _changed:
            _compiling.remove(threading.get_ident())
            _changed.notify_all()


def _wait_for_compiles() -> None:
    _changed.acquire()
    _changed.wait_for(lambda: set(_compiling) <= {threading.get_ident()})


os.register_at_fork(
    before=_wait_for_compiles, after_in_parent=_changed.release, after_in_child=_changed.release
)
