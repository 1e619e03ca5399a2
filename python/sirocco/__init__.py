"""Sirocco compiles PyTorch programs: `torch.compile(model, backend="sirocco")`."""

from sirocco.errors import Error, FallbackWarning, IndexOutOfRange, Unsupported
from sirocco.explanation import Explanation, explain
from sirocco.runtime import stats

__all__ = [
    "Error",
    "Explanation",
    "FallbackWarning",
    "IndexOutOfRange",
    "Unsupported",
    "explain",
    "stats",
]
