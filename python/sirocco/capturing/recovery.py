"""Takes back a replay that raised, as for a bad index, so that eager can run the call.

A replay makes its Python stores last, and its writes to inputs after its last guard. Only eager can
make those that come before an error.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch

from sirocco.capturing.effects import SavedGenerator, overlap_groups, save_generator
from sirocco.capturing.trace import Step, handles_in
from sirocco.errors import IndexOutOfRange, WrongResult
from sirocco.graph import CPU

# These do not read what they write, unless they accumulate.
_OVERWRITES = frozenset(
    f"aten.{name}_"
    for name in "copy fill zero index_copy index_fill index_put".split()  # noqa: SIM905
)
_CHECKED_ARITHMETIC = ("div", "fmod", "pow", "remainder")

type Saved = tuple[list[tuple[torch.Tensor, torch.Tensor]], list[SavedGenerator]]


@dataclass(frozen=True)
class Recovery:
    spoiled: Sequence[int]  # The tensors that a second run must find as they were.
    draws_on: Sequence[torch.device]
    uses_gpu: bool

    @property
    def saves(self) -> bool:
        return bool(self.spoiled or self.draws_on)

    def save(self, tensors: Sequence[torch.Tensor]) -> Saved:
        targets = [_without_repeats(tensors[place]) for place in self.spoiled]
        generators = [save_generator(None, device) for device in self.draws_on]
        return [(each, each.clone()) for each in targets], generators

    def undo(self, error: BaseException, saved: Saved | None) -> bool:
        """Whether eager should run the call now."""
        if not isinstance(error, Exception) or isinstance(error, WrongResult):
            return False
        if self.uses_gpu and isinstance(error, IndexOutOfRange):
            return False  # It may be an earlier call's, which eager would not raise.
        copies, generators = saved or ((), ())
        with torch.inference_mode():
            for target, copy in copies:
                target.copy_(copy)
        for each in generators:
            each.generator.set_state(each.state)
        return True


def plan(
    steps: Sequence[Step],
    host_steps: Sequence[Step],
    inputs: Sequence[Any],
    places: Mapping[int, int],
) -> Recovery | None:
    """`places` has that of each input among the tensors that `save` gets."""
    if any(step.traits.is_custom for step in host_steps):
        return None  # A custom op must not run twice.
    if not host_steps and not any(map(_may_raise, steps)):
        return None
    return Recovery(
        spoiled=[places[each] for each in _read_and_then_written(steps, overlap_groups(inputs))],
        draws_on=list({step.tensors[0].device for step in host_steps if step.traits.draws}),
        uses_gpu=any(each.device != CPU for step in steps for each in step.tensors),
    )


def _may_raise(step: Step) -> bool:
    """Kernels check only indices and divisors, and a GPU's do not stop their own call."""
    is_checked = torch.Tag.pointwise not in step.op.tags or any(
        word in step.traits.name for word in _CHECKED_ARITHMETIC
    )
    return is_checked and any(
        each.device == CPU and not each.dtype.is_floating_point and each.dtype != torch.bool
        for each in step.operands
    )


def _read_and_then_written(steps: Sequence[Step], groups: Mapping[int, int]) -> set[int]:
    """Any other input, such as a key-value cache, just gets the same elements again."""

    def inputs(*items: Any) -> set[int]:
        return {x.owner.given for x in handles_in(items) if x.owner.given is not None}

    read: set[int] = set()
    spoiled: set[int] = set()
    for step in steps:
        accumulates = any(each is True for each in (*step.args[3:], *step.kwargs.values()))
        first = int(step.traits.name in _OVERWRITES and not accumulates)
        read |= {
            groups.get(each, each) for each in inputs(step.args[first:], *step.kwargs.values())
        }
        written = inputs(step.traits.targets(step.args, step.kwargs))
        spoiled |= {each for each in written if groups.get(each, each) in read}
    return spoiled


def _without_repeats(x: torch.Tensor) -> torch.Tensor:
    """Torch copies to no tensor that is broadcast."""
    strides = x.stride()
    shape = [size if step else min(size, 1) for size, step in zip(x.shape, strides, strict=True)]
    return x.detach().as_strided(shape, strides)
