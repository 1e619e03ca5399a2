"""A captured module: the original's attributes, under a subclass whose calls replay."""

import copy
import functools
import weakref
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, SupportsIndex

from torch.nn import Module

from sirocco import _torch

type Capture = Callable[[Callable[..., Any]], Any]


@dataclass
class _Parts:
    original: Module
    capture: Capture
    forward: Any = None  # Captured, once it is asked for.
    own_forward: Callable[..., Any] | None = None  # What the user put in its place.
    children: dict[str, Any] = field(default_factory=dict)


class _View:
    """Comes first among a captured module's bases.

    The instance's `__call__` is a slot that holds the captured function, so that a call runs no
    Python. Its `_parts` are kept on that function, where no guard looks.
    """

    __slots__ = ()
    _original_class: type
    _captured: Any

    def __init_subclass__(cls) -> None:
        """Keeps the original's own hook, which may register subclasses, from running."""

    def __new__(cls, *args: Any, **kwargs: Any) -> Any:
        return cls._original_class(*args, **kwargs)

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return self._original_class

    @property
    def forward(self) -> Any:
        parts = _parts(self)
        if parts.own_forward is not None:
            return parts.own_forward
        if _torch.is_in_capture():
            return parts.original.forward
        if parts.forward is None or parts.forward.__wrapped__ != parts.original.forward:
            parts.forward = parts.capture(parts.original.forward)
        return parts.forward

    def __getattr__(self, name: str) -> Any:
        """Methods reach their model through attributes, as PEFT's `generate` does."""
        found = super().__getattr__(name)  # type: ignore[misc]
        is_composite = isinstance(found, Module) and next(found.children(), None) is not None
        if not is_composite or isinstance(found, _View) or _torch.is_in_capture():
            return found
        parts = _parts(self)
        if name not in parts.children or _parts(parts.children[name]).original is not found:
            parts.children[name] = view_of(found, parts.capture)
        return parts.children[name]

    def __setattr__(self, name: str, value: Any) -> None:
        parts = _parts(self)
        parts.children.pop(name, None)
        if name == "forward":
            parts.own_forward = value
            object.__setattr__(self, "__call__", functools.partial(Module.__call__, self))
        else:
            setattr(parts.original, name, original_of(value))

    def __deepcopy__(self, memo: dict[int, Any]) -> Any:
        parts = _parts(self)
        return view_of(copy.deepcopy(parts.original, memo), parts.capture)

    def __reduce_ex__(self, protocol: SupportsIndex) -> Any:
        return self._captured.__reduce__()

    def _replicate_for_data_parallel(self) -> Module:
        return _torch.replicate(_parts(self).original)


def _parts(view: _View) -> _Parts:
    parts: _Parts = view._captured.parts
    return parts


def original_of(item: Any) -> Any:
    return _parts(item).original if isinstance(item, _View) else item


def captured_call(item: Any) -> Any:
    """The captured function that calling a captured module reaches. Anything else is itself."""
    return item._captured if isinstance(item, _View) else item


# A class refers to its bases, so the values must be weak too.
_classes: weakref.WeakValueDictionary[int, type] = weakref.WeakValueDictionary()


def _view_class(base: type) -> type:
    found = _classes.get(id(base))
    if found is None:
        namespace = {
            "__slots__": ("__call__", "_captured"),
            "__module__": base.__module__,
            "__qualname__": base.__qualname__,
            "__doc__": base.__doc__,
            "_original_class": base,
        }
        found = _classes[id(base)] = type.__new__(
            type(base), base.__name__, (_View, base), namespace
        )
    return found


def view_of(module: Module, capture: Capture) -> Any:
    original = original_of(module)
    captured = capture(original)
    captured.parts = _Parts(original, capture)
    view: Any = object.__new__(_view_class(type(original)))
    for name, value in (
        ("__dict__", vars(original)),
        ("__call__", captured),
        ("_captured", captured),
    ):
        object.__setattr__(view, name, value)
    return view
