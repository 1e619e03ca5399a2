"""Decompositions that only AOTAutograd needs, where what it traces is not what eager does."""

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from sirocco import _torch, aten

type Function = Callable[..., Any]

# FX never drops this op, and so keeps its operand. It compiles to nothing.
KEEP = torch.ops.aten._assert_tensor_metadata.default


def _like_first(x: Tensor, *others: Any, **options: Any) -> Tensor:
    return torch.empty_like(x)


def _like_pointwise(a: Tensor, b: Tensor) -> Tensor:
    return torch.eq(a, b)


def _like_images(x: Tensor, *others: Any) -> Tensor:
    return torch.empty_like(x, memory_format=_torch.suggest_memory_format(x))


def _row_major(*operands: Any, **options: Any) -> None:
    return None


# For each op, a tensor with the strides that eager's first result has. None is row-major.
_LAYOUTS: dict[str, Function] = {
    "index_fill.int_Scalar index_fill.int_Tensor": _like_first,
    "copysign.Tensor floor_divide.default heaviside.default logaddexp.default logaddexp2.default "
    "logical_and.default logical_or.default logical_xor.default": _like_pointwise,
    "_native_batch_norm_legit.no_stats _native_batch_norm_legit_functional.default "
    "_native_batch_norm_legit_no_training.default": _like_images,
    "all.dims any.dims log_sigmoid_forward.default nll_loss2d_forward.default": _row_major,
}
# These choose their layouts otherwise on a GPU.
_CPU_ONLY = ("_native_batch_norm", "log_sigmoid", "nll_loss")


def _with_eagers_layout(compute: Function, layout_of: Function, on_any_device: bool) -> Function:
    """Fake tensors misjudge the strides of this op's result when an operand is not row-major."""
    is_inside = False

    def apply(*args: Any, **kwargs: Any) -> Any:
        nonlocal is_inside
        tensors = [each for each in args if isinstance(each, Tensor)]
        if is_inside:
            return NotImplemented
        is_inside = True
        try:
            results = compute(*args, **kwargs)
        finally:
            is_inside = False
        if (
            results is NotImplemented
            or not (tensors[0].is_cpu or on_any_device)
            or all(each.is_contiguous() for each in tensors)
        ):
            return results
        first, *rest = results if isinstance(results, tuple) else (results,)
        model = layout_of(*args, **kwargs)
        if model is None:
            first = first.contiguous()
        else:
            first = torch.ops.aten.copy(first.new_empty_strided(first.shape, model.stride()), first)
        return (first, *rest) if rest else first

    return apply


def _dropout(x: Tensor, p: float, train: bool | None) -> Any:
    """Eager's steps on the CPU. Only the draw is a host call, and the products fuse."""
    if not (x.is_cpu and x.is_contiguous() and train and isinstance(p, float) and 0 < p < 1):
        return NotImplemented
    kept = torch.ops.aten.bernoulli.p(x.new_empty(x.shape, dtype=torch.bool), 1 - p)
    return x * (kept.to(x.dtype) / (1 - p)), kept


class Tracing:
    """The decompositions for one run of AOTAutograd, which also count the random ops traced.

    For inference they keep the unused ones too. In training, the backward pass would repeat those.
    """

    def __init__(self, is_inference: bool) -> None:
        self.draws = 0
        self._keeps_draws = is_inference
        self._is_drawing = False
        self.decompositions = aten.decompositions() | {
            op: functools.partial(self._draw, op) for op in aten.random_ops()
        }
        self.decompositions[torch.ops.aten.native_dropout.default] = self._drop_out
        for names, layout_of in _LAYOUTS.items():
            for name, overload in (each.split(".") for each in names.split()):
                op = getattr(getattr(torch.ops.aten, name), overload)
                compute = self.decompositions.get(op, op)
                on_any_device = not name.startswith(_CPU_ONLY)
                self.decompositions[op] = _with_eagers_layout(compute, layout_of, on_any_device)

    def _draw(self, op: Function, *args: Any, **kwargs: Any) -> Any:
        if self._is_drawing:
            return NotImplemented
        self.draws += 1
        if not self._keeps_draws:
            return NotImplemented
        self._is_drawing = True
        try:
            results = op(*args, **kwargs)
        finally:
            self._is_drawing = False
        KEEP(results if isinstance(results, Tensor) else results[0])
        return results

    def _drop_out(self, *args: Any) -> Any:
        results = _dropout(*args)
        if results is NotImplemented:
            return self._draw(torch.ops.aten.native_dropout.default, *args)
        return results
