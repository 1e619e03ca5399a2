"""The options of a compile."""

from collections.abc import Mapping
from dataclasses import dataclass, fields

# They tune Inductor, and Sirocco has one way of working for them all.
_TORCH_MODES = ("default", "lite", "reduce-overhead", "max-autotune", "max-autotune-no-cudagraphs")


@dataclass(frozen=True)
class Options:
    strict: bool = False  # Raise instead of making a host call or a break.
    fast_math: bool = False  # Allow approximate functions, contraction and flushed denormals.
    freeze: bool = False  # The caller promises that the weights stay fixed.


def parse_options(mode: str | None, options: Mapping[str, object] | None) -> Options:
    if mode is not None and mode not in _TORCH_MODES:
        raise ValueError(f"unknown mode {mode!r}; expected one of {', '.join(_TORCH_MODES)}")
    names = [field.name for field in fields(Options)]
    flags = {}
    for name, value in (options or {}).items():
        if name not in names:
            raise ValueError(f"unknown option {name!r}; Sirocco has {', '.join(names)}")
        if not isinstance(value, bool):
            raise TypeError(f"the option {name!r} is {value!r}; expected True or False")
        flags[name] = value
    return Options(**flags)
