"""One recording of a captured function, as the native module replays it."""

import enum
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch

from sirocco import _native, _torch
from sirocco.capturing.recovery import Recovery

type Arguments = tuple[Any, ...]
type Keywords = dict[str, Any]


class Check(enum.IntEnum):
    """What a warm call checks, in order."""

    MODES = 1
    STATE = 2
    TENSORS = 3
    PROGRAM = 4


class Form(NamedTuple):
    """What one input was like."""

    kind: type
    spec: tuple[torch.dtype, torch.device, Sequence[int], Sequence[int]] | None  # Of a tensor.
    varies: bool

    @classmethod
    def of(cls, item: Any, varies: bool) -> "Form":
        if not (isinstance(item, torch.Tensor) and item.layout == torch.strided) or item.is_nested:
            return cls(type(item), None, varies)
        return cls(type(item), (item.dtype, item.device, item.shape, item.stride()), varies)

    def fits(self, item: Any) -> bool:
        """Sizes that vary are the program's to check."""
        spec, count = Form.of(item, self.varies).spec, 2 if self.varies else 4
        return (spec or ())[:count] == (self.spec or ())[:count]


def current_numerics() -> object:
    """The modes that change a call's results."""
    kinds = filter(torch.is_autocast_enabled, ("cpu", "cuda"))
    return torch.get_default_dtype(), [(kind, torch.get_autocast_dtype(kind)) for kind in kinds]


@dataclass(frozen=True, eq=False)
class Variant:
    modes: tuple[_torch.Mode, ...]
    guard: _native.Guard
    tensors: tuple[int, ...]  # Their positions among the inputs.
    # Checks the kinds and fixed sizes of `probe` and then of those. Through `probe`, it sees
    # inference mode and its like even in a call that has no tensors.
    check_tensors: Callable[..., bool]
    # The same in two parts. While the weights are unchanged, only the others are checked.
    weights: tuple[int, ...]
    others: tuple[int, ...]
    check_others: Callable[..., bool]
    probe: torch.Tensor
    program: _native.Program  # From the inputs to the leaves that `effects` takes.
    effects: _native.Effects
    recovery: Recovery | None  # Without one, an error in the program reaches the caller as it is.
    paths: Sequence[str]  # Of the inputs.
    from_arguments: Sequence[bool]
    # For `save`, which must tell whether the variant still applies with no call to check.
    forms: Sequence[Form]
    numerics: object

    def explain_miss(self, check: int, detail: Any, args: Arguments, kwargs: Keywords) -> str:
        """`detail` is the tensors that were checked, or the program's reason."""
        if check == Check.MODES:
            changed = (mode.explain() for mode in self.modes if mode.getter() != mode.value)
            return next(changed, "a mode of torch's changed")
        if check == Check.STATE:
            return self.guard.explain_miss(args, kwargs) or "Python's state changed"
        if check == Check.TENSORS:
            names = ["the mode", *(self.paths[i] for i in self.tensors)]
            return _torch.explain_tensors(self.check_tensors, detail, names)
        return str(detail or "a guard on a size or value failed")
