"""`save` and `load`: a compiled function and its weights as one file."""

import os
from typing import Any

import torch

from sirocco import _native, runtime
from sirocco.files import structures

type FilePath = str | os.PathLike[str]


class Coverage(str):
    """The sizes and branches that a file covers."""

    __slots__ = ()

    def __repr__(self) -> str:
        return str(self)


class Loaded(_native.Loaded):
    """A file that is called as the function that was saved. It gives no gradients."""

    __slots__ = ("__weakref__", "_device", "_path")
    _device: torch.device | None
    _path: str

    @property
    def coverage(self) -> Coverage:
        """What `save` said of the file."""
        return Coverage(_native.coverage(self))

    def __repr__(self) -> str:
        return f"<loaded {self._path}>"

    def __reduce__(self) -> Any:
        return load, (self._path, self._device)


def save(source: Any, path: FilePath) -> Coverage:
    """Writes a file that replays `source` with none of its code, and says what the file covers.

    `source` is something captured that has been called, or a program from `torch.export`. If this
    fails, whatever was at `path` stays as it was.
    """
    if isinstance(source, torch.export.ExportedProgram):
        from sirocco.files.exported import describe
    else:
        from sirocco.files.captured import describe
    contents = describe(source)
    for device in contents.gpus():
        torch.cuda.synchronize(device)
    covered = _native.save(
        runtime.core, _encoded(path), contents.drafts, contents.parameters, contents.defaults
    )
    return Coverage("\n".join([covered.rstrip(), *contents.notes]))


def load(path: FilePath, device: str | torch.device | None = None) -> Loaded:
    """Maps a saved file. With `device`, it runs there wherever it was recorded."""
    target = None if device is None else torch.device(device)
    if target is not None and target.type not in ("cpu", "cuda"):
        raise ValueError(f"the device is {target}; expected the CPU or a CUDA one")
    if target is not None and target.type == "cuda" and target.index is None:
        target = torch.device("cuda", torch.cuda.current_device())
    os.stat(path)  # Raises what Python's users expect of a missing file.
    loaded = Loaded(runtime.core, _encoded(path), target, structures)
    loaded._path, loaded._device = os.path.abspath(path), target
    return loaded


def _encoded(path: FilePath) -> bytes:
    encoded = os.fsencode(path)
    if b"\0" in encoded:
        raise ValueError("the path has a null byte")
    return encoded
