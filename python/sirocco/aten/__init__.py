"""The table from ATen ops to Sirocco's. ATen's names stop here."""

from sirocco.aten import (  # noqa: F401
    convolution,
    images,
    indexing,
    movement,
    normalization,
    pointwise,
    products,
    reductions,
)
from sirocco.aten.call import Call, NoRule
from sirocco.aten.decomposing import decompositions
from sirocco.aten.table import Entry, Kind, is_attention_state, look_up, random_ops

__all__ = [
    "Call",
    "Entry",
    "Kind",
    "NoRule",
    "decompositions",
    "is_attention_state",
    "look_up",
    "random_ops",
]
