"""Where in the user's code an op was called."""

import os
import sys
from types import FrameType
from typing import NamedTuple

import torch

from sirocco import _dispatch, errors

_LIBRARIES = (
    *(os.path.dirname(file) + os.sep for file in (torch.__file__, errors.__file__)),
    "<eval_with_key>",  # Code that torch.fx wrote.
)


class Place(NamedTuple):
    file: str
    line: int
    layers: tuple[torch.nn.Module, ...]  # Those being called, outermost first.


class NotRecordable(errors.Unsupported):
    """Something that a graph cannot do."""

    def __init__(self, reason: str, place: Place) -> None:
        super().__init__(f"{reason}, at {place.file}:{place.line}" if place.file else reason)
        self.reason = reason
        self.file, self.line, self.layers = place


NOWHERE = Place("", 0, ())


class Places:
    """Finds places within a call that starts after this is made."""

    def __init__(self) -> None:
        # The innermost call of a layer that was last seen, and the layers down to it.
        self._call: FrameType | None = None
        self._layers: tuple[torch.nn.Module, ...] = ()
        self._outside = 0
        self._outside = len(self.here().layers)

    def here(self) -> Place:
        """The innermost line that is neither torch's nor ours."""
        frame: FrameType | None = sys._getframe(1)
        file, line = "", 0
        call = None
        while frame is not None and not (file and call):
            code = frame.f_code
            if code is _dispatch.MODULE_CALL:
                call = call or frame
            elif not file and not code.co_filename.startswith(_LIBRARIES):
                file, line = code.co_filename, frame.f_lineno
            frame = frame.f_back
        if call is not self._call:
            self._call, self._layers = call, _layers_down_to(call)
        return Place(file, line, self._layers[self._outside :])

    def close(self) -> None:
        """A frame keeps its tensors alive."""
        self._call, self._layers = None, ()


def _layers_down_to(frame: FrameType | None) -> tuple[torch.nn.Module, ...]:
    layers = []
    while frame is not None:
        if frame.f_code is _dispatch.MODULE_CALL:
            layers.append(frame.f_locals["self"])
        frame = frame.f_back
    return tuple(reversed(layers))
