"""Decides whether a result is eager's, within the bound that docs/numerics.md gives."""

import contextlib
import copy
import itertools
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves, tree_map

type Function = Callable[[Any], Any]

_NEIGHBOURS = 16
_NEAR_ULPS = 4
_MIRROR_ULPS = 256  # Enough to change how partial sums round.


def run(function: Function, arguments: Any) -> list[Any]:
    """Calls it on a copy. Gives the leaves of the result, then the tensors that it was given."""
    arguments = copy.deepcopy(arguments)
    torch.manual_seed(0)
    results = tree_leaves(function(arguments))
    return results + [each for each in tree_leaves(arguments) if isinstance(each, Tensor)]


def difference(
    actual: list[Any], function: Function, arguments: Any, *, has_values: bool = True
) -> str | None:
    """Says how `actual`, which `run` gave, is not what eager's `function` gives."""
    expected = run(function, arguments)
    if len(actual) != len(expected):
        return f"has {len(actual)} parts, not {len(expected)}"
    for index, (ours, eagers) in enumerate(zip(actual, expected, strict=True)):
        if _kind(ours) != _kind(eagers):
            return f"part {index} is {_kind(ours)}, not {_kind(eagers)}"
        if has_values and not _identical(ours, eagers):
            if not (isinstance(ours, Tensor) and _is_inexact(ours.dtype)):
                return f"part {index} has other values"
            if problem := _past_the_bound(ours, eagers, _Part(function, index), arguments):
                return f"part {index} {problem}"
    return None if _sharing(actual) == _sharing(expected) else "aliases other tensors"


def _is_inexact(dtype: torch.dtype) -> bool:
    return dtype.is_floating_point or dtype.is_complex


def _is_strided(item: Any) -> bool:
    return isinstance(item, Tensor) and item.layout == torch.strided and item.numel() > 0


def _kind(item: Any) -> str:
    if not isinstance(item, Tensor):
        return type(item).__name__
    # The stride of an axis of size 1 addresses nothing.
    axes = zip(item.shape, item.stride(), strict=True) if _is_strided(item) else ()
    return f"{item.dtype}{list(item.shape)} by {[stride for size, stride in axes if size != 1]}"


def _sharing(leaves: list[Any]) -> list[int]:
    storages = [each.untyped_storage().data_ptr() for each in leaves if _is_strided(each)]
    return [storages.index(each) for each in storages]


def _reals(x: Tensor) -> Tensor:
    x = x.detach().to_dense()
    return (
        torch.view_as_real(x.to(torch.complex128).resolve_conj()) if x.is_complex() else x.double()
    )


def _identical(ours: Any, eagers: Any) -> bool:
    if not isinstance(ours, Tensor):
        return bool(ours == eagers or (ours != ours and eagers != eagers))
    if not _is_inexact(ours.dtype):
        return torch.equal(ours.to_dense(), eagers.to_dense())
    return bool(_same_numbers(_reals(ours), _reals(eagers)).all())


def _same_numbers(a: Tensor, b: Tensor) -> Tensor:
    return ((a == b) & (a.signbit() == b.signbit())) | (a.isnan() & b.isnan())


class _Part:
    """One leaf of what eager gives."""

    def __init__(self, function: Function, index: int) -> None:
        self._function = function
        self._index = index

    def of(self, arguments: Any) -> Tensor:
        return _reals(run(self._function, arguments)[self._index])

    def beside_truth(self, arguments: Any) -> tuple[Tensor, Tensor]:
        """As computed, and as computed in f64. They are one if the two draw other numbers."""
        own = self.of(arguments)
        state = torch.get_rng_state()
        torch.set_default_dtype(torch.float64)
        try:
            truth = self.of(_retyped(arguments, torch.float64))
        finally:
            torch.set_default_dtype(torch.float32)
        is_comparable = truth.shape == own.shape and torch.equal(state, torch.get_rng_state())
        return own, truth if is_comparable else own


def _retyped(arguments: Any, dtype: torch.dtype) -> Any:
    def convert(item: Any) -> Any:
        if isinstance(item, Tensor) and item.is_floating_point():
            return item.to(dtype)
        return dtype if isinstance(item, torch.dtype) and item.is_floating_point else item

    return tree_map(convert, arguments)


def _nudged(arguments: Any, ulps: int, seed: int, sign: int = 1) -> Any:
    """A copy with each float moved by up to `ulps`. The two signs move it exactly as far."""
    arguments, generator = copy.deepcopy(arguments), torch.Generator().manual_seed(seed)
    for x in tree_leaves(arguments):
        if _is_strided(x) and x.is_floating_point() and 0 not in x.stride():
            steps = torch.randint(-ulps, ulps + 1, x.shape, generator=generator).double()
            moved = (x * (1 + steps * torch.finfo(x.dtype).eps)).to(x.dtype)
            x.add_((moved - x).nan_to_num(0, 0, 0), alpha=sign)
    return arguments


def _largest(x: Tensor) -> float:
    return float(x.nan_to_num(0, 0, 0).abs().max())


def _errors_of_eager(part: _Part, arguments: Any) -> Iterator[float]:
    """On these arguments, then on their near neighbours, since one rounding may be just lucky."""
    neighbours = (_nudged(arguments, _NEAR_ULPS, seed) for seed in range(_NEIGHBOURS))
    for each in itertools.chain([arguments], neighbours):
        with contextlib.suppress(RuntimeError, ValueError):  # Outside the op's domain.
            own, truth = part.beside_truth(each)
            yield _largest(own - truth)


def _errors_of_eager_in_f64(part: _Part, arguments: Any) -> Iterator[float]:
    """Nothing is more exact to compare with, so these are inferred in two ways."""
    ratio = torch.finfo(torch.float64).eps / torch.finfo(torch.float32).eps
    for error in _errors_of_eager(part, _retyped(arguments, torch.float32)):
        yield error * ratio
    # But for rounding, the results at any two mirrored neighbours have the same sum.
    sums: list[Tensor] = []
    for seed in range(_NEIGHBOURS):
        with contextlib.suppress(RuntimeError, ValueError):
            one, other = (part.of(_nudged(arguments, _MIRROR_ULPS, seed, s)) for s in (1, -1))
            sums.append(one + other)
            yield max(_largest(each - sums[-1]) for each in sums) / 4


def _past_the_bound(result: Tensor, expected: Tensor, part: _Part, arguments: Any) -> str | None:
    """The error against f64 may be twice eager's, plus 2 ulp of the largest element."""
    ours, eagers, dtype = _reals(result), _reals(expected), result.dtype.to_real()
    if dtype == torch.float64:
        # The distance from eager holds eager's error once more.
        truth, factor, errors = eagers, 3, _errors_of_eager_in_f64(part, arguments)
    else:
        truth, factor, errors = (
            part.beside_truth(arguments)[1],
            2,
            _errors_of_eager(part, arguments),
        )
    is_right = _same_numbers(ours, eagers) | _same_numbers(ours, truth.to(dtype).double())
    if (~is_right & ~(ours.isfinite() & truth.isfinite())).any():
        return "has other NaNs or infinities"
    if (~is_right & (ours == 0) & (eagers == 0)).any():
        return "has zeros of the other sign"
    error = _largest(torch.where(ours == eagers, 0, ours - truth))
    ulps = limit = 2 * torch.finfo(dtype).eps * _largest(truth)
    for eagers_error in itertools.chain([0.0], errors):
        limit = max(limit, factor * eagers_error + ulps)
        if error <= limit:
            return None
    return f"is off by {error:.3g}, and the bound is {limit:.3g}"
