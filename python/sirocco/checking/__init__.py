"""SIROCCO_CHECK: holds each call of a compiled graph to eager PyTorch."""

from collections.abc import Sequence
from typing import Any

from sirocco import _native
from sirocco.options import Options
from sirocco.recorder import Recorder

IS_ON = _native.check_is_requested()


def new_recorder(name: str, inputs: Sequence[tuple[str, Any]], options: Options) -> Recorder:
    """A Recorder, whose program has a checker if that was asked for."""
    if not IS_ON:
        return Recorder(name, inputs, options)
    from sirocco.checking.checker import CheckingRecorder

    return CheckingRecorder(name, inputs, options)
