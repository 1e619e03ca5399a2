"""Tells a wrong result from one that only rounds differently."""

import math
from collections.abc import Iterable

import torch

# Relative to an element's own size plus the typical size in its tensor.
_TOLERANCES = {torch.float64: 1e-10, torch.float32: 1e-4, torch.float16: 1e-2, torch.bfloat16: 5e-2}


def tolerance_for(dtypes: Iterable[torch.dtype], device: torch.device, convolves: bool) -> float:
    """That of the least precise. A GPU's convolutions, alone, use TF32 by default."""
    uses_tf32 = device.type == "cuda" and (
        torch.backends.cuda.matmul.fp32_precision == "tf32"
        or (convolves and torch.backends.cudnn.conv.fp32_precision == "tf32")  # type: ignore[attr-defined]
    )
    kinds = (torch.float16 if uses_tf32 and each == torch.float32 else each for each in dtypes)
    return max((_TOLERANCES.get(each, 0.0) for each in kinds), default=0.0)


def typical_size(tensor: torch.Tensor) -> float:
    """Leaves out infinities, and the huge numbers that masks use in their place."""
    sizes = tensor.double().abs()
    usual = sizes[sizes < torch.finfo(tensor.dtype).max / 4]
    return float(usual.mean()) if usual.numel() else 0.0


def cancelled_size(result: torch.Tensor, operands: Iterable[torch.Tensor]) -> float:
    """How large a sum would typically be. One that cancels keeps the errors of such a sum."""
    larger = (x for x in operands if x.is_floating_point() and x.numel() > result.numel())
    return max((typical_size(x) * math.sqrt(x.numel()) / 100 for x in larger), default=0.0)


def difference(
    ours: torch.Tensor, eager: torch.Tensor, tolerance: float, floor: float = 0.0
) -> str | None:
    """Describes the elements that differ, if any do. Integers and bools must be equal."""
    if ours.is_floating_point():
        scale = tolerance * (typical_size(eager) + floor) + torch.finfo(ours.dtype).tiny
        wrong = ~torch.isclose(ours.double(), eager.double(), tolerance, scale, equal_nan=True)
    else:
        wrong = ours != eager
    count = int(wrong.sum())
    if count == 0:
        return None
    index = wrong.nonzero()[0].tolist()
    first = tuple(index)
    return (
        f"{count} of {ours.numel()} elements differ. "
        f"The first, at {index}, is {ours[first].item()}, and eager gives {eager[first].item()}"
    )
