"""`capture`, and the function that it gives."""

import copy
import dataclasses
import functools
import sys
import types
from collections.abc import Callable
from typing import Any, overload

from torch.nn import Module

from sirocco import _native
from sirocco.capturing import modules
from sirocco.capturing.history import History
from sirocco.capturing.variant import Variant
from sirocco.options import Options, parse_options


class Captured(_native.Captured):
    """A function whose calls replay compiled recordings of it."""

    __slots__ = ("__dict__", "__weakref__", "history")
    history: History

    @classmethod
    def of(cls, function: Callable[..., Any], options: Options) -> "Captured":
        history = History(function, options)
        captured = history.wrap(cls)
        captured.history = history
        captured.__wrapped__ = function  # type: ignore[attr-defined]
        if not isinstance(function, Module):
            functools.update_wrapper(captured, function, updated=())
        return captured

    @property
    def variants(self) -> list[Variant]:
        """Those recorded so far, the last used first."""
        return _native.variants(self)

    @property
    def __code__(self) -> types.CodeType:
        """torch.export reads it from a module's `forward`."""
        return self.history.function.__code__

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        return self if instance is None else types.MethodType(self, instance)

    def __repr__(self) -> str:
        return f"<captured {self.history.name}>"

    def __deepcopy__(self, memo: dict[int, Any]) -> "Captured":
        return Captured.of(copy.deepcopy(self.history.function, memo), self.history.options)

    def __reduce__(self) -> Any:
        # A decorated function has taken its original's name, and so goes by that name.
        found: Any = sys.modules.get(self.__module__)
        name: str = getattr(self, "__qualname__", "")
        for part in name.split("."):
            found = getattr(found, part, None)
        if found is self:
            return name
        return _capture, (self.history.function, dataclasses.asdict(self.history.options))


def _capture(target: Any, options: dict[str, object]) -> Any:
    settings = parse_options(None, options)
    if isinstance(target, Captured):
        target = target.history.function
    if isinstance(target, Module):
        return modules.view_of(target, lambda function: Captured.of(function, settings))
    if isinstance(target, type) or not callable(target):
        raise TypeError(f"capture takes a module, a method or a function, and got {target!r}")
    return Captured.of(target, settings)


@overload
def capture[T: Callable[..., Any]](
    target: T, /, *, strict: bool = False, freeze: bool = False, fast_math: bool = False
) -> T: ...
@overload
def capture[T: Callable[..., Any]](
    *, strict: bool = False, freeze: bool = False, fast_math: bool = False
) -> Callable[[T], T]: ...
def capture(target: Any = None, /, **options: object) -> Any:
    """Gives a module, method or function that replays compiled recordings of `target`.

    A call that no recording fits runs in eager and is recorded. A module shares its weights and
    attributes with `target`, which goes on running in eager. This is also a decorator, with or
    without options:

    - `strict`: raise instead of making a host call or leaving a layer to Python.
    - `freeze`: promise that the weights stay fixed, so that they may be folded and repacked.
    - `fast_math`: allow approximate functions, contraction and flushed denormals.
    """
    if target is None:
        parse_options(None, options)
        return functools.partial(capture, **options)
    return _capture(target, options)
