"""Shows where the time goes."""

import contextlib
import os
import time
from collections.abc import Iterator
from typing import Self

from sirocco import _native, runtime
from sirocco.errors import Error

_NOTHING = contextlib.nullcontext()


class Profile:
    """What `profile` gives. After its block, `print` shows a table."""

    def __init__(self, path: str | os.PathLike[str] | None) -> None:
        self._path = None if path is None else os.path.abspath(path)
        self._profile: _native.Profile | None = None

    def __enter__(self) -> Self:
        if self._profile is not None:
            raise Error("a profile records one block; make another with sirocco.profile()")
        if self._path is not None:
            # A path that cannot be written should fail before the work, not after it.
            open(self._path, "ab").close()
        self._profile = _native.Profile(runtime.core)
        return self

    def __exit__(self, *error: object) -> None:
        self._started().stop()
        if self._path is not None:
            with open(self._path, "w", encoding="utf-8") as file:
                file.write(self.trace())

    def trace(self) -> str:
        """The Chrome trace, as JSON."""
        return self._started().trace()

    def __str__(self) -> str:
        return self._started().table().rstrip("\n")

    def _started(self) -> _native.Profile:
        if self._profile is None:
            raise Error("the profile has recorded nothing; use it in a `with` statement")
        return self._profile


def profile(path: str | os.PathLike[str] | None = None) -> Profile:
    """Records what Sirocco does on any thread during a `with` block.

    At the block's end, a trace that Perfetto opens is written to `path`, if there is one.
    """
    return Profile(path)


def is_on() -> bool:
    return _native.is_profiled(runtime.core)


def span(kind: str, name: str) -> contextlib.AbstractContextManager[None]:
    """Shows a `with` block in the profiles that are on."""
    return _span(kind, name) if is_on() else _NOTHING


def instant(kind: str, name: str, **details: object) -> None:
    if is_on():
        _native.add_to_profiles(runtime.core, kind, name, details, None)


@contextlib.contextmanager
def _span(kind: str, name: str) -> Iterator[None]:
    start = time.clock_gettime_ns(time.CLOCK_MONOTONIC)
    try:
        yield
    finally:
        _native.add_to_profiles(runtime.core, kind, name, {}, start)
