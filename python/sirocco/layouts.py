"""Keeps the graph's tensors laid out as eager's are.

Each result gets the strides of its example. So every view, however it was made, is just its
example's layout over the same storage.
"""

import torch

from sirocco.errors import Unsupported
from sirocco.graph import Graph, Shape, Size, Spec, Value, extent, same_addresses
from sirocco.sizes import Example, Integer, Sizes


class Layouts:
    def __init__(self, graph: Graph, sizes: Sizes) -> None:
        self._graph = graph
        self._sizes = sizes
        self._starts: dict[int, Integer] = {}  # Of each root, in its example's storage.
        self._dense: dict[int, Spec] = {}  # The roots that have no gaps.
        self._inputs: set[int] = set()
        self._views: set[int] = set()
        # Results whose examples have gaps. They stay dense until their layout matters.
        self._unplaced: dict[int, Spec] = {}

    def is_input(self, value: Value) -> bool:
        """Whether `value` lies in an input's storage."""
        return value.root in self._inputs

    def is_view(self, value: Value) -> bool:
        """Whether eager would have a view here."""
        return value.id in self._views

    def add_input(self, name: str, example: torch.Tensor | Example, group: int = -1) -> Value:
        """Inputs of one `group` may share memory."""
        spec = self._sizes.spec(example)
        (value,) = self._graph.adopt([self._graph.builder.add_input(name, spec, group)])
        self._inputs.add(value.id)
        self._starts[value.id] = example.storage_offset()
        if same_addresses(spec.shape, spec.strides, self._graph.dense_like(spec).strides):
            self._dense[value.id] = spec
        return value

    def settle(self, value: Value, spec: Spec, dense: Spec, start: Integer, fresh: bool) -> Value:
        """Makes `value` a result that looks like `spec`, in storage of its own.

        This is where a result is rounded to its dtype. `dense` is `spec` without gaps.
        """
        graph = self._graph
        if value.shape != spec.shape:
            value = graph("expand", value, spec.shape)
        value = value.to(spec.device)
        in_place = value.offset == 0 and same_addresses(spec.shape, value.strides, dense.strides)
        if not (fresh and in_place and value.dtype == spec.dtype):
            value = graph("cast", value, spec.dtype, result_strides=dense.strides)
        self._starts[value.root] = start
        if not same_addresses(spec.shape, spec.strides, dense.strides):
            self._unplaced[value.id] = spec
            return value
        self._dense[value.root] = spec
        return value if value.strides == spec.strides else value.restride(spec.shape, spec.strides)

    def place(self, value: Value) -> Value:
        """`value` with its example's strides, gaps and all."""
        spec = self._unplaced.get(value.id)
        if spec is None:
            return value
        if any(stride == 0 and size != 1 for size, stride in zip(*spec[2:], strict=True)):
            raise Unsupported("a result has elements that overlap")
        storage = self._graph("full", [extent(*spec[2:])], 0, spec.dtype, spec.device)
        placed = storage.restride(spec.shape, spec.strides)
        self._graph.call("copy_", placed, value)
        self._starts[placed.root] = self._starts[value.root]
        return placed

    def view(self, base: Value, example: torch.Tensor | Example) -> Value:
        """`base` must be placed."""
        spec = self._sizes.spec(example)
        offset = self._sizes.difference(example.storage_offset(), self._starts[base.root])
        if 0 in spec.shape:
            offset = 0
        value = self._graph("as_strided", base, spec.shape, spec.strides, offset)
        self._views.add(value.id)
        return value

    def check_window(self, base: Value, shape: Shape, strides: Shape, offset: Size | None) -> None:
        """Refuses a layout of the user's own unless the graph holds all that it reaches."""
        # An offset counts from the start of the storage, where an input may lie anywhere.
        anchored = offset is None or (
            not self.is_input(base) and self._sizes.integer(self._starts[base.root]) == 0
        )
        end = (base.offset if offset is None else offset) + extent(shape, strides)
        root = self._dense.get(base.root)
        if not anchored or root is None or self._graph.hint(end - extent(*root[2:])) > 0:
            raise Unsupported("it may reach memory outside its input")
