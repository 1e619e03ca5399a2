"""Serves the threads that waited while another one made a function's first call.

Dynamo does not look in its cache again once it is their turn, and so traces for each of them.
"""

import threading
import weakref
from collections.abc import Callable
from dataclasses import dataclass

from torch.fx import GraphModule

from sirocco import _dynamo
from sirocco.options import Options

type Function = Callable[..., object]


@dataclass(frozen=True)
class _Compiled:
    code: str
    options: Options
    function: weakref.ref[Function]
    # Those that it has served. One that Dynamo sends again did not wait, but failed some guard.
    threads: set[int]


def compile_once(module: GraphModule, options: Options, make: Callable[[], Function]) -> Function:
    """Gives what `make` gave for an earlier trace that fits this call, or else calls it."""
    code, thread = module.code, threading.get_ident()
    for earlier, fits in _dynamo.earlier_traces():
        function = earlier.function()
        is_same = (earlier.code, earlier.options) == (code, options)
        if function is not None and is_same and thread not in earlier.threads and fits():
            earlier.threads.add(thread)
            # This trace lacks the guards that AOTAutograd gave to the earlier one.
            _dynamo.use_trace_once()
            return function  # type: ignore[no-any-return]
    function = make()
    _dynamo.note_trace(_Compiled(code, options, weakref.ref(function), {thread}))
    return function
