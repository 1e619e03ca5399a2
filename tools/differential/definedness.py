"""Notices the eager calls whose answer depends on the order in which a kernel works."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

_SUMS = ("sum", "mean", "cumsum", "matmul", "linear", "conv1d")
_LARGEST_WHOLE = {torch.bfloat16: 2**8, torch.float16: 2**11}


class Undefined(Exception):
    """Eager gives an answer, but others are as right."""


class RejectUndefined(TorchFunctionMode):
    def __torch_function__(
        self,
        func: Callable[..., Any],
        types: object,
        args: tuple[Any, ...] = (),
        kwargs: dict[str, Any] | None = None,
    ) -> Any:
        kwargs = kwargs or {}
        name = func.__name__
        if "out" in kwargs and kwargs["out"].shape != func(*args).shape:
            raise Undefined("a resized output exposes memory that nothing wrote")
        result = func(*args, **kwargs)
        if "out" in kwargs:
            _check_write(kwargs["out"], args)
        elif name == "__setitem__":
            index = args[1]
            _check_write(args[0] if isinstance(index, Tensor) else args[0][index], args[1:])
        elif name.endswith("_") and not name.endswith("__"):
            _check_write(args[0], args[1:])
        elif name in _SUMS and result.dtype in _LARGEST_WHOLE:
            sizes = [x.abs().nan_to_num() if isinstance(x, Tensor) else x for x in args]
            bound = (torch.sum if name == "mean" else func)(*sizes, **kwargs)
            if (bound >= _LARGEST_WHOLE[result.dtype]).any():
                raise Undefined("a partial sum may round")
        return result


def _check_write(target: Tensor, operands: tuple[Any, ...]) -> None:
    """Eager raises for the overlaps that it can prove, and lets the others through."""
    for operand in operands:
        if isinstance(operand, Tensor) and operand.untyped_storage() is target.untyped_storage():
            read, written = _addresses(operand), _addresses(target)
            if not torch.equal(read, written) and torch.isin(read, written).any():
                raise Undefined("an op reads what it is writing")


def _addresses(x: Tensor) -> Tensor:
    everything = torch.arange(0, x.untyped_storage().nbytes(), x.element_size())
    return everything.as_strided(x.shape, x.stride(), x.storage_offset()).contiguous()
