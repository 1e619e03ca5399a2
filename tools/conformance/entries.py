"""Runs the samples of one entry of the database."""

import random
import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

import torch
from torch.testing._internal.common_methods_invocations import op_db
from torch.testing._internal.common_utils import noncontiguous_like
from torch.utils._pytree import tree_map

import sirocco
from conformance import judge

DTYPES = {
    "f32": torch.float32,
    "f64": torch.float64,
    "bf16": torch.bfloat16,
    "int64": torch.int64,
    "bool": torch.bool,
}
ENTRIES = {entry.full_name: entry for entry in op_db}
# Called directly, this kernel takes the last stride to be 1, so eager reads the wrong memory.
_CONTIGUOUS_ONLY = ("torch.ops.aten._scaled_dot_product_flash_attention_for_cpu",)


def _compiled(function: judge.Function) -> Any:
    torch.compiler.reset()
    return torch.compile(function, backend="sirocco")


FRONT_ENDS: dict[str, Callable[[judge.Function], judge.Function]] = {
    "capture": sirocco.capture,
    "compile": _compiled,
}


@dataclass(frozen=True)
class Settings:
    front_end: str
    dtypes: list[str]
    samples: int  # For each dtype and layout.
    seed: int


@dataclass
class Outcome:
    compiled: int = 0  # Samples that ran with no host call and no break.
    on_host: list[str] = field(default_factory=list)  # The others.
    failures: list[str] = field(default_factory=list)


def _with_gaps(item: Any) -> Any:
    is_strided = isinstance(item, torch.Tensor) and item.layout == torch.strided
    return noncontiguous_like(item) if is_strided else item


def _transposed(item: Any) -> Any:
    if not (isinstance(item, torch.Tensor) and item.layout == torch.strided):
        return item
    axes = list(reversed(range(item.dim())))
    return item.permute(axes).contiguous().permute(axes)


def _samples(entry: Any, dtype: torch.dtype) -> list[Any]:
    torch.manual_seed(0)
    try:
        return [(s.input, s.args, s.kwargs) for s in entry.sample_inputs("cpu", dtype)]
    except Exception:
        if entry.supports_dtype(dtype, "cpu"):
            raise
        return []


def _cases(entry: Any, settings: Settings) -> Iterator[tuple[str, Any, bool]]:
    """Gives a label, the arguments, and whether the entry claims their dtype."""
    for name in settings.dtypes:
        samples = _samples(entry, DTYPES[name])
        # One sample shows whether a dtype that eager refuses is refused.
        is_claimed = entry.supports_dtype(DTYPES[name], "cpu")
        count = 2 * settings.samples if is_claimed else 1
        chance = random.Random(f"{settings.seed} {entry.full_name} {name}")
        order = chance.sample(range(len(samples)), len(samples))
        for turn in range(min(count, 2 * len(order))):
            index = order[turn % len(order)]
            arguments, layout = samples[index], "contiguous"
            # With few samples, each comes round again in the other layout.
            is_odd = (turn + (turn >= len(order) and len(order) % 2 == 0)) % 2
            if is_odd and entry.name not in _CONTIGUOUS_ONLY:
                layout, change = chance.choice(
                    [("with gaps", _with_gaps), ("transposed", _transposed)]
                )
                arguments = tree_map(change, arguments)
            yield f"{name} sample {index} {layout}", arguments, is_claimed


def _result_or_error(function: judge.Function, arguments: Any) -> list[Any] | Exception:
    try:
        return judge.run(function, arguments)
    except Exception as error:
        return error


def _check(entry: Any, arguments: Any, front_end: str) -> tuple[str | None, bool | None]:
    """Gives what is wrong, and, if eager gives a result, whether ours was all compiled."""
    op = entry.op

    def function(arguments: Any) -> Any:
        first, args, kwargs = arguments
        return op(first, *args, **kwargs)

    before = sirocco.stats()
    fast = FRONT_ENDS[front_end](function)
    # A first call through capture gives eager's own result, so the second one counts.
    actual = _result_or_error(fast, arguments)
    if not isinstance(actual, Exception):
        actual = _result_or_error(fast, arguments)
    growth = {name: total - before[name] for name, total in sirocco.stats().items()}
    if isinstance(_result_or_error(function, arguments), Exception):
        return (None if isinstance(actual, Exception) else "succeeds where eager raises"), None
    if isinstance(actual, Exception):
        return f"raises {type(actual).__name__}: {str(actual).strip()[:300]}", False
    has_values = "empty" not in entry.name and not entry.name.startswith("resize")
    is_compiled = growth["graphs_compiled"] == 1 and growth["host_calls"] == growth["breaks"] == 0
    return judge.difference(actual, function, arguments, has_values=has_values), is_compiled


def run_entry(name: str, settings: Settings) -> Outcome:
    outcome = Outcome()
    with warnings.catch_warnings(action="ignore"), torch.no_grad():
        for label, arguments, is_claimed in _cases(ENTRIES[name], settings):
            problem, is_compiled = _check(ENTRIES[name], arguments, settings.front_end)
            if problem:
                outcome.failures.append(f"{label}: {problem}")
            if is_claimed and is_compiled:
                outcome.compiled += 1
            elif is_claimed and is_compiled is not None:
                outcome.on_host.append(label)
    return outcome
