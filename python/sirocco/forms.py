"""What size rules work with: tensors without data, whose sizes may vary.

A size that varies behaves as a Python int, and a comparison of it adds a guard. So a rule is the
plain arithmetic that eager does, and should compare no more than it must.
"""

import math
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import torch

type Shape = tuple[int, ...]


class Layout(NamedTuple):
    shape: Shape
    strides: Shape
    start: int


class Form:
    __slots__ = ("device", "dtype", "shape", "start", "strides")

    dtype: torch.dtype
    device: torch.device
    shape: Shape
    strides: Shape
    start: int  # In its storage.

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def count(self) -> int:
        return math.prod(self.shape)


# None of these four adds a guard.


def varies(size: Any) -> bool:
    return type(size) is not int


def current(size: Any) -> int:
    """Its value in the call being recorded."""
    return size if type(size) is int else int(size.current)


def typical(size: Any) -> int:
    """Its value if nothing that varies were 1, which hides the order of axes."""
    return size if type(size) is int else int(size.typical)


def is_one(size: Any) -> bool:
    return type(size) is int and size == 1


def agree(a: int, b: int) -> bool:
    """Whether two sizes are equal, and not just by chance. Only a yes is guarded."""
    return current(a) == current(b) and typical(a) == typical(b) and a == b


def same_size(a: int, b: int) -> int:
    """Eager has found the two equal. Gives the simpler."""
    if a != b:
        raise ValueError("a size rule needs sizes to be equal that are not")
    return b if varies(a) else a


def broadcast(shapes: Iterable[Sequence[int]]) -> Shape:
    result: list[int] = []
    for shape in shapes:
        result[:0] = shape[: max(len(shape) - len(result), 0)]
        for axis in range(-len(shape), 0):
            a, b = result[axis], shape[axis]
            if a is b or is_one(b):
                continue
            if is_one(a):
                result[axis] = b
            elif current(a) == current(b):
                result[axis] = same_size(a, b)
            else:
                result[axis] = b if current(a) == 1 else a
                same_size(a if current(a) == 1 else b, 1)
    return tuple(result)


def replaced[T](shape: Sequence[T], axis: int, *sizes: T) -> tuple[T, ...]:
    """`shape` with `sizes`, which may be none, in place of one axis."""
    axis %= len(shape)
    return (*shape[:axis], *sizes, *shape[axis + 1 :])


def per_axis(given: Any, rank: int) -> list[Any]:
    """Torch takes one number for all axes."""
    numbers = list(given) if isinstance(given, Sequence) else [given]
    return numbers * rank if len(numbers) == 1 else numbers


def dense_strides(shape: Sequence[int], order: Sequence[int]) -> Shape:
    """No gaps, with the axes nested as in `order`, outermost first."""
    strides = [0] * len(shape)
    step = 1
    for axis in reversed(order):
        strides[axis] = step
        if current(shape[axis]) != 0:
            step = step * shape[axis]
    return tuple(strides)


def stride_order(shape: Sequence[int], strides: Sequence[int]) -> list[int]:
    """The axes, outermost first."""
    return sorted(range(len(shape)), key=lambda i: (-typical(strides[i]), is_one(shape[i])))


def format_order(rank: int, memory_format: torch.memory_format) -> Sequence[int] | None:
    """None if the format is not for this rank."""
    ranks = {torch.channels_last: 4, torch.channels_last_3d: 5}
    if memory_format not in ranks:
        return range(rank)
    return (0, *range(2, rank), 1) if rank == ranks[memory_format] else None


def is_dense(x: Form, order: Sequence[int] | None) -> bool:
    """Whether `x` has no gaps, and its axes nest as in `order`."""
    if order is None:
        return False
    if any(current(size) == 0 for size in x.shape):
        return True
    pairs = list(zip(x.shape, x.strides, dense_strides(x.shape, order), strict=True))
    # One axis that is out of place settles it, and one of constant size needs the fewest guards.
    for size, stride, wanted in sorted(pairs, key=lambda pair: varies(pair[0])):
        if current(size) != 1 and current(stride) != current(wanted):
            return size == 1 or stride == wanted
    return all(
        agree(stride, wanted) or size == 1 or stride == wanted for size, stride, wanted in pairs
    )


def suggests_format(x: Form, memory_format: torch.memory_format) -> bool:
    """Eager's guess at whether a tensor, which may have gaps, has its channels last."""
    order = format_order(x.rank, memory_format)
    if order is None or memory_format == torch.contiguous_format or x.strides[1] == 0:
        return False
    least = 0
    for axis in reversed(order):
        if x.shape[axis] == 0 or x.strides[axis] < least or (axis == 0 and least == x.strides[1]):
            return False
        least = x.strides[axis] * x.shape[axis]
    return True
