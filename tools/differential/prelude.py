"""What the random programs call. These functions keep a program's answer defined to the bit."""

import functools
import math
from collections.abc import Sequence

import torch
from torch import Tensor

LAYOUTS = ("dense", "transposed", "rotated", "offset", "stepped", "padded", "expanded")
_SPECIAL_FLOATS = (math.nan, math.inf, -math.inf, 0.0, -0.0, 0.5, 2.5, 1e-40, 65504.0, -3e38)


def sample(shape: Sequence[int], dtype: torch.dtype, layout: str, seed: int) -> Tensor:
    """An odd seed mixes in special values."""

    def dense(*sizes: int) -> Tensor:
        return _values(sizes, dtype, seed).clone()

    match layout if shape else "dense":
        case "transposed":
            return dense(*reversed(shape)).permute(*reversed(range(len(shape))))
        case "rotated":
            return dense(*shape[1:], shape[0]).movedim(-1, 0)
        case "offset":
            return dense(math.prod(shape) + 2)[1:-1].view(shape)
        case "stepped":
            return dense(*shape[:-1], 2 * shape[-1])[..., ::2]
        case "padded":
            return dense(*shape[:-1], shape[-1] + 3)[..., 1:-2]
        case "expanded":
            return dense(1, *shape[1:]).expand(shape)
    return dense(*shape)


@functools.lru_cache  # Each is wanted twice, for eager and for Sirocco.
def _values(shape: tuple[int, ...], dtype: torch.dtype, seed: int) -> Tensor:
    generator = torch.Generator().manual_seed(seed)
    values = torch.randn(shape, dtype=torch.float64, generator=generator) * 3
    if dtype == torch.bool:
        return values > 0
    if dtype.is_floating_point:
        edges = torch.tensor(_SPECIAL_FLOATS, dtype=torch.float64)
    else:
        values = (values * 3).long()
        edges = torch.tensor([0, 1, -1, torch.iinfo(dtype).min, torch.iinfo(dtype).max])
    if seed % 2:
        picks = torch.randint(3 * len(edges), shape, generator=generator)
        values = torch.where(picks < len(edges), edges[picks % len(edges)], values)
    return values.to(dtype)


def whole(x: Tensor) -> Tensor:
    """Small whole numbers and NaNs, whose sums are the same in any order."""
    return x.clamp(-3, 3).round() if x.is_floating_point() else x


def plus_zero(x: Tensor) -> Tensor:
    """Drops the sign of zero, for ops whose scalar and vector paths in eager disagree on it."""
    return x + 0.0 if x.is_floating_point() else x


def cast(x: Tensor, dtype: torch.dtype) -> Tensor:
    """Avoids the casts that C++ leaves undefined."""
    if x.is_floating_point() and not dtype.is_floating_point and dtype != torch.bool:
        x = x.nan_to_num().clamp(0, 100)
    return x.to(dtype)


def indices(x: Tensor, size: int) -> Tensor:
    return cast(x, torch.int64) % size


def nonzero_divisor(x: Tensor) -> Tensor:
    """Also avoids -1, since the lowest integer divided by it kills eager with a signal."""
    x = whole(x)
    return x.masked_fill((x == 0) | (x == -1), 2)
