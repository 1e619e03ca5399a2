"""Watches the real call, and notes what the rehearsal cannot work out without running kernels."""

import weakref
from collections.abc import Callable, Generator, Sequence
from typing import Any, NamedTuple, Self

import torch

from sirocco import _dispatch, _torch
from sirocco.aten.eager import Role, Traits, traits_of
from sirocco.capturing.places import NotRecordable, Places
from sirocco.graph import Spec

_PLAIN_TYPES = (torch.Tensor, torch.nn.Parameter)
_CAST = torch.ops.aten._to_copy.default
_VIEWS = (Role.VIEW, Role.RESTRIDE, Role.QUESTION)


class Written(NamedTuple):
    """A result that is one of the operands that the op wrote."""

    position: int  # Among those.


class Entry(NamedTuple):
    op: Any
    operands: Any  # From `describe`.
    results: Any  # With a Spec or Written for each tensor, except for a literal.
    targets: Sequence[Spec] = ()  # The written operands, afterwards.


class Watcher:
    """Gives each op of its thread to `_handle`, from `_start` to `stop`."""

    _places: Places
    _watching: Generator[None, None, None] | None = None

    def _start(self, places: Places, on_hidden_read: Callable[[], None] | None = None) -> None:
        self._places = places
        self._mode = _dispatch.Mode(self._handle, on_hidden_read)
        self._watching = self._mode.watching()
        next(self._watching)

    def stop(self) -> None:
        """It may be called again."""
        if self._watching is not None:
            self._watching.close()
            self._places.close()
            self._watching = None
            del self._mode

    def _handle(self, op: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        raise NotImplementedError


class Tape(Watcher):
    """The call inside gives eager's results, gradients included, whatever it does."""

    def __init__(self) -> None:
        self.entries: list[Entry] = []  # Every op but the views and composites.
        self.needs_gradient = False
        self.refusal: NotRecordable | None = None
        self.read: set[int] = set()  # The ids of the tensors whose `item` gave a number.
        # What was made while grad mode was off for a while, as in an autograd.Function.
        self._sheltered: list[weakref.ref[torch.Tensor]] = []
        self._grad_mode = torch.is_grad_enabled()

    def __enter__(self) -> Self:
        self._start(Places())
        return self

    def __exit__(self, kind: Any, error: BaseException | None, traceback: Any) -> None:
        self.stop()
        for reference in self._sheltered:
            if (tensor := reference()) is not None and not _dispatch.is_view(tensor):
                self.needs_gradient |= tensor.grad_fn is not None
        self._sheltered.clear()

    def _handle(self, op: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        if self.needs_gradient:
            return _dispatch.run_as_eager(op, args, kwargs)
        operands = tensors_in((*args, *kwargs.values()) if kwargs else args)
        traits = self._traits(op, args, kwargs, operands)
        if traits is not None and traits.role is Role.COMPOSITE:
            return self._guarded(traits, self._mode.decompose, op, args, kwargs)
        if traits is None:
            result = _dispatch.run_as_eager(op, args, kwargs)
        elif traits.role in _VIEWS:
            result = self._guarded(traits, _dispatch.run_as_eager, op, args, kwargs)
        else:
            result = self._note(traits, op, args, kwargs, operands)
        if torch.is_grad_enabled():
            # Autocast switches grad mode on to cast a weight, so what counts is the copy's use.
            if op is _CAST:
                self._sheltered.append(weakref.ref(result))
            elif any(each.requires_grad for each in operands):
                made = operands if result is None else tensors_in((result,))
                self.needs_gradient = any(each.grad_fn is not None for each in made)
        elif self._grad_mode:
            self._sheltered += map(weakref.ref, tensors_in((result,)))
        return result

    def _traits(
        self, op: Any, args: Sequence[Any], kwargs: dict[str, Any], operands: list[torch.Tensor]
    ) -> Traits | None:
        """None once the call cannot be replayed."""
        if self.refusal is not None:
            return None
        if not all(map(_is_ordinary, operands)):
            self._refuse(f"{op.name()}: an operand is not a plain strided tensor")
        elif (traits := traits_of(op, args, kwargs)).role is Role.REFUSED:
            self._refuse(f"{traits.name}: {traits.reason}")
        elif _torch.is_forward_ad_on():
            self._refuse("forward-mode AD is on, and a graph would drop its tangents")
        else:
            return traits
        return None

    def _refuse(self, reason: str) -> None:
        if self.refusal is None:
            self.refusal = NotRecordable(reason, self._places.here())
            self.entries.clear()

    def _guarded(self, traits: Traits, run: Callable[..., Any], *call: Any) -> Any:
        try:
            return run(*call)
        except Exception as error:
            self._refuse(f"{traits.name}: it raised {type(error).__name__}")
            raise

    def _note(
        self,
        traits: Traits,
        op: Any,
        args: Sequence[Any],
        kwargs: dict[str, Any],
        operands: list[torch.Tensor],
    ) -> Any:
        described = describe((args, tuple(kwargs.values())))
        result = self._guarded(traits, _dispatch.run_as_eager, op, args, kwargs)
        if traits.role is Role.LITERAL:
            self.entries.append(Entry(op, described, result.clone()))
            if not result.untyped_storage().resizable():
                self._refuse("a tensor shares its memory with an array")
            return result
        targets = traits.targets(args, kwargs) if traits.written else ()
        if traits.role is Role.READ and type(result) in (int, float):
            self.read.add(id(args[0]))
        if problem := _problem_with(result, targets, operands, traits):
            self._refuse(f"{traits.name}: {problem}")
        else:
            self.entries.append(entry_for(op, described, result, targets))
        return result


def _is_ordinary(tensor: torch.Tensor) -> bool:
    return type(tensor) in _PLAIN_TYPES and tensor.layout == torch.strided and not tensor.is_nested


def _problem_with(
    result: Any, targets: Sequence[torch.Tensor], operands: list[torch.Tensor], traits: Traits
) -> str | None:
    for tensor in tensors_in((result,)):
        if targets and any(tensor is each for each in targets):
            continue
        if type(tensor) is not torch.Tensor or not _torch.is_strided(tensor):
            return "its result is not a plain strided tensor"
        if traits.may_alias and any(_torch.same_storage(tensor, each) for each in operands):
            return "its result shares memory with an operand"
    return None


def entry_for(op: Any, operands: Any, result: Any, targets: Sequence[torch.Tensor]) -> Entry:
    def summary(item: Any) -> Any:
        if isinstance(item, torch.Tensor):
            for index, target in enumerate(targets):
                if item is target:
                    return Written(index)
            return Spec(item.dtype, item.device, tuple(item.shape), item.stride())
        return list(map(summary, item)) if isinstance(item, list | tuple) else item

    specs = [Spec(each.dtype, each.device, tuple(each.shape), each.stride()) for each in targets]
    return Entry(op, operands, summary(result), specs)


def tensors_in(items: Sequence[Any]) -> list[torch.Tensor]:
    found = []
    for item in items:
        if isinstance(item, torch.Tensor):
            found.append(item)
        elif type(item) is list or type(item) is tuple:
            found += tensors_in(item)
    return found


def describe(item: Any) -> Any:
    """What decides the metadata of an op's results, in a form that can be compared."""
    kind = type(item)
    if kind is int or item is None:
        return item
    if kind is list or kind is tuple:
        return tuple(map(describe, item))
    if isinstance(item, torch.Tensor):
        return describe_layout(item.dtype, item.shape, item.stride())
    if kind is float:
        return item.hex()
    if hasattr(item, "description"):
        return item.description
    # Objects of C++ get a new wrapper for each call.
    return kind if isinstance(item, torch.Generator | torch.ScriptObject) else item


def describe_layout(dtype: torch.dtype, shape: Sequence[int], strides: Sequence[int]) -> Any:
    if 0 in shape:
        return dtype, shape
    if 1 in shape:
        strides = tuple(b if a != 1 else 0 for a, b in zip(shape, strides, strict=True))
    return dtype, shape, strides
