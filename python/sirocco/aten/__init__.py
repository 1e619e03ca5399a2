"""The table from ATen ops to Sirocco's. ATen's names stop here."""

from sirocco.aten import indexing, movement, pointwise, products, reductions  # noqa: F401
from sirocco.aten.call import Call, NoRule
from sirocco.aten.table import Entry, Kind, decompositions, is_attention_state, look_up, random_ops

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
