"""Runs a model through one front end, with `strict`, and compares it with eager."""

import copy
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

import sirocco
from zoo.catalog import Model

_TOLERANCE = 1e-5  # Of the largest element.


def _compiled(module: nn.Module) -> Any:
    torch.compiler.reset()
    return torch.compile(module, backend="sirocco", options={"strict": True})


FRONT_ENDS: dict[str, Callable[[nn.Module], Any]] = {
    "capture": lambda module: sirocco.capture(module, strict=True),
    "torch.compile": _compiled,
}


@dataclass(frozen=True)
class Trial:
    difference: float  # From eager, over the largest element.
    matches: bool
    graphs: int
    launches: int  # In the last call.


def _output(module: Any, inputs: dict[str, Any]) -> Tensor:
    result = module(**inputs)
    first: Tensor = result if isinstance(result, Tensor) else result[0]
    return first


def _error(actual: Tensor, expected: Tensor) -> float:
    return float((actual.double() - expected).abs().max() / expected.abs().max())


def _is_as_near_to_f64(ours: Tensor, eagers: Tensor, model: Model, inputs: dict[str, Any]) -> bool:
    """For a model that magnifies rounding, eager's own included."""
    wide = {
        name: x.double() if isinstance(x, Tensor) and x.is_floating_point() else x
        for name, x in inputs.items()
    }
    truth = _output(copy.deepcopy(model.module).double(), wide)
    return _error(ours, truth) <= 2 * _error(eagers, truth) + 2 * torch.finfo(ours.dtype).eps


@torch.no_grad()
@torch.backends.cudnn.flags(enabled=True, allow_tf32=False)
def run(model: Model, front_end: str, sizes: int = 1) -> Trial:
    """Calls it at `sizes` different sizes."""
    graphs = sirocco.stats()["graphs_compiled"]
    fast = FRONT_ENDS[front_end](model.module)
    difference, matches, launches = 0.0, True, 0
    for step in range(sizes):
        _output(fast, model.inputs(step))  # One that records gives eager's own result.
        inputs = model.inputs(step)
        before = sirocco.stats()["kernel_launches"]
        ours = _output(fast, inputs)
        launches = sirocco.stats()["kernel_launches"] - before
        eagers = _output(model.module, inputs)
        error = _error(ours, eagers)
        difference = max(error, difference)
        matches &= launches > 0 and (ours.dtype, ours.shape) == (eagers.dtype, eagers.shape)
        matches &= error < _TOLERANCE or _is_as_near_to_f64(ours, eagers, model, inputs)
    return Trial(difference, matches, sirocco.stats()["graphs_compiled"] - graphs, launches)
