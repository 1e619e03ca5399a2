"""Sirocco compiles PyTorch programs: `sirocco.capture(model)`, or as the `torch.compile` backend
"sirocco"."""

from sirocco.capturing.captured import capture
from sirocco.errors import Error, FallbackWarning, IndexOutOfRange, Unsupported, WrongResult
from sirocco.explanation import CompiledGraph, Explanation, Kernel, explain
from sirocco.files import Coverage, Loaded, load, save
from sirocco.profiling import Profile, profile
from sirocco.runtime import stats

__all__ = [
    "CompiledGraph",
    "Coverage",
    "Error",
    "Explanation",
    "FallbackWarning",
    "IndexOutOfRange",
    "Kernel",
    "Loaded",
    "Profile",
    "Unsupported",
    "WrongResult",
    "capture",
    "explain",
    "load",
    "profile",
    "save",
    "stats",
]
