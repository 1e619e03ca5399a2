"""What a rehearsal leaves: the calls that it saw, on handles in place of tensors."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import torch

from sirocco.aten.eager import Traits
from sirocco.capturing.places import Place
from sirocco.capturing.tape import describe_layout
from sirocco.forms import Form, Layout, current, varies


class Handle(Form):
    """One tensor, for as long as it keeps its layout."""

    __slots__ = ("description", "given", "is_strided", "is_used", "root", "value", "varies")

    def __init__(
        self,
        dtype: torch.dtype,
        device: torch.device,
        layout: Layout,
        root: "Handle | None" = None,
        may_vary: bool = False,
    ) -> None:
        self.dtype, self.device = dtype, device
        self.shape, self.strides, self.start = layout
        self.root = root  # Of a view, the tensor that owns the storage.
        self.given: int | None = None  # Its position among the inputs.
        self.is_strided = True
        self.is_used = False
        self.value: Any = None  # What stands for it in the graph, once that is recorded.
        self.varies = may_vary and any(map(varies, (*self.shape, *self.strides, self.start)))
        shape, strides, _ = self.now() if self.varies else layout
        self.description = describe_layout(dtype, shape, strides)

    @classmethod
    def of(cls, tensor: torch.Tensor, root: "Handle | None" = None) -> "Handle":
        layout = Layout(tuple(tensor.shape), tensor.stride(), tensor.storage_offset())  # type: ignore[arg-type]
        return cls(tensor.dtype, tensor.device, layout, root)

    @property
    def owner(self) -> "Handle":
        return self.root or self

    def now(self) -> Layout:
        """In the call being recorded."""
        shape, strides = tuple(map(current, self.shape)), tuple(map(current, self.strides))
        return Layout(shape, strides, current(self.start))


class Step(NamedTuple):
    op: Any
    traits: Traits
    args: Sequence[Any]
    kwargs: dict[str, Any]
    name: str  # Of the op that the user called.
    place: Place
    results: Any  # Handles, nested as the op gives them, or the value that was read.
    # Of a write, the dtype in which each target's new elements are computed.
    dtypes: Sequence[torch.dtype] = ()

    @property
    def operands(self) -> list[Handle]:
        return handles_in([self.args, *self.kwargs.values()])

    @property
    def tensors(self) -> list[Handle]:
        """The results, and then the operands."""
        return handles_in(self.results) + self.operands


@dataclass
class Trace:
    inputs: list[Any]  # A handle or number for each given that is needed, and otherwise None.
    steps: list[Step] = field(default_factory=list)
    # The views that the host makes, each with the tensor whose storage it shares.
    aliases: dict[Handle, Handle] = field(default_factory=dict)
    missing: dict[Handle, str] = field(default_factory=dict)  # What a decomposition leaves out.


def handles_in(item: Any) -> list[Handle]:
    if type(item) is Handle:
        return [item]
    return (
        [leaf for each in item for leaf in handles_in(each)] if type(item) in (list, tuple) else []
    )


def transform(item: Any, function: Any) -> Any:
    """Applies `function` to all that nests in lists and tuples."""
    if isinstance(item, list) or type(item) is tuple:
        return [transform(each, function) for each in item]
    return function(item)
