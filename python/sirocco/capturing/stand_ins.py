"""Tensors without data whose sizes vary, and how the results of ops on them get their layouts."""

import itertools
from collections.abc import Callable, Sequence
from typing import Any

import torch

from sirocco import _dispatch, forms
from sirocco.capturing.numbers import pinned, unwrap
from sirocco.capturing.symbols import Symbols
from sirocco.capturing.trace import Handle
from sirocco.errors import Error
from sirocco.forms import Layout, Shape, current, dense_strides, stride_order, varies
from sirocco.graph import Spec, same_addresses

_FORMATS = (torch.contiguous_format, torch.channels_last, torch.channels_last_3d)


class StandIn(torch.Tensor):
    """Python's questions about sizes are answered here, and those of C++ by `answer`."""

    __slots__ = ("_handle",)
    __torch_function__ = _dispatch.NO_TORCH_FUNCTION
    _handle: Handle

    @classmethod
    def __torch_dispatch__(cls, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:  # type: ignore[override]
        name = op.overloadpacket.__name__
        if name not in _ANSWERS:
            raise Error(f"{op} got a tensor without data, which was kept from a recording")
        return answer(name, args[0]._handle, *args[1:])

    @property
    def shape(self) -> Any:  # type: ignore[override]
        return torch.Size(self._handle.shape)

    @property
    def ndim(self) -> int:  # type: ignore[override]
        return self._handle.rank

    def dim(self) -> int:
        return self._handle.rank

    def size(self, dim: Any = None) -> Any:
        return torch.Size(self._handle.shape) if dim is None else self._handle.shape[dim]

    def stride(self, dim: Any = None) -> Any:
        return self._handle.strides if dim is None else self._handle.strides[dim]

    def numel(self) -> int:
        return self._handle.count

    def storage_offset(self) -> int:
        return self._handle.start

    def item(self) -> Any:
        return unwrap(super().item())

    ndimension = dim
    nelement = numel


# Some libraries look at the name of a tensor's type.
StandIn.__module__, StandIn.__name__, StandIn.__qualname__ = "torch", "Tensor", "Tensor"


def stand_in_for(handle: Handle) -> StandIn:
    shape = tuple(map(current, handle.shape))
    tensor = _dispatch.make_dataless(StandIn, shape, handle.dtype, handle.device)
    tensor._handle = handle
    return tensor


def _is_contiguous(x: Handle, memory_format: Any = torch.contiguous_format) -> bool:
    # C++ gives the format as its number.
    return forms.is_dense(x, forms.format_order(x.rank, _as_format(memory_format)))


def _as_format(memory_format: Any) -> Any:
    numbered = (torch.contiguous_format, torch.preserve_format, *_FORMATS[1:])
    return numbered[memory_format] if isinstance(memory_format, int) else memory_format


def _pick(sizes: Shape, dim: int | None) -> Any:
    return sizes if dim is None else sizes[dim]


_ANSWERS: dict[str, Callable[..., Any]] = {
    "dim": lambda x: x.rank,
    "is_contiguous": _is_contiguous,
    "is_non_overlapping_and_dense": lambda x: forms.is_dense(x, stride_order(x.shape, x.strides)),
    "is_same_size": lambda x, other: x.shape == other.shape,
    "is_strides_like_format": lambda x, kind: forms.suggests_format(x, _as_format(kind)),
    "numel": lambda x: pinned(x.count),
    "size": lambda x, dim=None: _pick(tuple(map(pinned, x.shape)), dim),
    "storage_offset": lambda x: pinned(x.start),
    "stride": lambda x, dim=None: _pick(tuple(map(pinned, x.strides)), dim),
    "sym_is_contiguous": _is_contiguous,
    "sym_numel": lambda x: x.count,
    "sym_size": lambda x, dim=None: _pick(x.shape, dim),
    "sym_storage_offset": lambda x: x.start,
    "sym_stride": lambda x, dim=None: _pick(x.strides, dim),
}


def answer(question: str, x: Handle, *args: Any) -> Any:
    return _ANSWERS[question](x, *args)


class InputLayouts:
    """Gives symbols to the axes of inputs."""

    def __init__(self, symbols: Symbols) -> None:
        self._symbols = symbols
        self._shared: dict[tuple[int, int], Any] = {}

    def of(self, tensor: torch.Tensor, varying: frozenset[int]) -> Layout:
        shape = tuple(
            self._symbol(axis, size) if axis in varying and size else size
            for axis, size in enumerate(tensor.shape)
        )
        start: Any = tensor.storage_offset()
        if tensor.is_contiguous():
            return Layout(shape, dense_strides(shape, range(len(shape))), start)
        strides = list(tensor.stride())
        reach = None  # The stride of an axis that would lie right around those seen so far.
        for axis in reversed(stride_order(tensor.shape, strides)):
            stride = strides[axis]
            if stride == 0 or forms.is_one(shape[axis]):
                continue
            if reach is not None and stride == current(reach):
                strides[axis] = reach
            elif (reach is not None and stride > current(reach)) or (
                stride > 1 and axis in varying
            ):
                strides[axis] = self._symbol(~axis, stride)
                if reach is not None and strides[axis] < reach:
                    raise ValueError("the axes are out of order")
            reach = strides[axis] * shape[axis]
        return Layout(shape, tuple(strides), start)

    def _symbol(self, axis: int, value: int) -> Any:
        """The same axis of two inputs likely stays equal. For others, the guards will tell."""
        if (axis, value) not in self._shared:
            self._shared[axis, value] = self._symbols.new_size(value)
        return self._shared[axis, value]


def without_empty_axes(shape: Sequence[int]) -> Shape:
    """Guards that each size is 0 in every call or in none. The rules rely on that."""
    return tuple(size if not varies(size) or size > 0 else pinned(size) for size in shape)


def result_layout(shape: Shape, example: Spec, operands: Sequence[Handle]) -> Layout | None:
    """The layout that eager gives a new tensor at every size, if `example` shows it."""
    if tuple(map(current, shape)) != example.shape:
        return None
    shape = without_empty_axes(shape)
    sizes: Any = example[2:]
    strides = dense_strides(shape, stride_order(*sizes))
    if not same_addresses(example.shape, tuple(map(current, strides)), example.strides):
        return None
    hidden = [axis for axis, size in enumerate(shape) if varies(size) and current(size) == 1]
    if not hidden:
        return Layout(shape, strides, 0)
    # An axis of size 1 may lie anywhere. Eager puts it as in C, or as in an operand.
    peers = [each for each in operands if each.rank == len(shape) and _spans(each, shape)]
    orders = itertools.chain(
        [range(len(shape))], (stride_order(each.shape, each.strides) for each in peers)
    )
    found = {}
    for order in orders:
        candidate = dense_strides(shape, order)
        now = tuple(map(current, candidate))
        if same_addresses(example.shape, now, example.strides):
            key = tuple(axis for axis in order if not forms.is_one(shape[axis]))
            found[key] = candidate, all(now[axis] == example.strides[axis] for axis in hidden)
    if len(found) == 1:
        ((candidate, is_exact),) = found.values()
        if is_exact:
            return Layout(shape, candidate, 0)
    fixed = tuple(pinned(size) if axis in hidden else size for axis, size in enumerate(shape))
    return result_layout(fixed, example, operands)


def has_firm_order(shape: Shape, operands: Sequence[Handle]) -> bool:
    """Whether eager nests a pointwise result's axes alike, whichever sizes are 1.

    Eager sorts the axes by the operands' strides, those of size 1 included. The order is firm if
    the first operand that has a say orders all axes, or if all lie as in C.
    """
    if len(shape) < 3 or sum(not forms.is_one(size) for size in shape) < 2:
        return True
    telling = [(x, axes) for x in operands if len(axes := _sorting_axes(x, shape)) > 1]
    if not telling or (telling[0][0].rank == len(shape) and _spans(telling[0][0], shape)):
        return True
    return all(_lies_as_in_c(x, axes) for x, axes in telling)


def guard_ones(shape: Shape) -> None:
    """Guards whether each size is 1."""
    for size in filter(varies, shape):
        bool(size > 1)


def _sorting_axes(x: Handle, shape: Shape) -> list[int]:
    """Those that do not repeat. They count from the end."""
    return [
        axis
        for axis in range(-x.rank, 0)
        if current(x.strides[axis]) and forms.is_one(x.shape[axis]) == forms.is_one(shape[axis])
    ]


def _lies_as_in_c(x: Handle, axes: Sequence[int]) -> bool:
    """Whether those axes do so, with no gaps."""
    dense = dense_strides([x.shape[axis] for axis in axes], range(len(axes)))
    return all(forms.agree(x.strides[axis], step) for axis, step in zip(axes, dense, strict=True))


def _spans(operand: Handle, shape: Shape) -> bool:
    """Whether an operand's strides say something about every axis that may be longer than 1."""
    return all(
        forms.is_one(whole) or (not forms.is_one(size) and current(stride) != 0)
        for whole, size, stride in zip(shape, operand.shape, operand.strides, strict=True)
    )
