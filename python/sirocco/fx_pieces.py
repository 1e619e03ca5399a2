"""Compiles an ATen graph in pieces, around the ops whose results' sizes depend on data.

A plan needs every size before it starts. So PyTorch runs each such op, and the sizes that it finds
are symbols of the next piece.
"""

import operator
from collections.abc import Callable
from typing import Any

import torch
from torch.fx import GraphModule, Node
from torch.fx.passes.split_module import split_module

from sirocco import _torch, runtime
from sirocco.explanation import note_break
from sirocco.fx_graph import compile_fx, origin_of, run_unguarded
from sirocco.options import Options

_CHECK = torch.ops.aten._assert_scalar.default


def depends_on_data(module: GraphModule) -> bool:
    """A backward graph may only check the sizes that its forward graph found."""
    return any(_finds_a_size(node) or node.target is _CHECK for node in module.graph.nodes)


def compile_in_pieces(
    module: GraphModule, name: str, options: Options
) -> Callable[[list[Any]], Any]:
    numbers = _number_pieces(module)
    whole = split_module(module, module, numbers.__getitem__, keep_original_order=True)
    for number in {number for node, number in numbers.items() if _computes(node)}:
        if number % 2 == 0:
            piece = whole.get_submodule(f"submod_{number}")
            piece.forward = _compile_piece(piece, f"{name}_{number // 2}", options)
    reasons = [
        f"{origin_of(node)}: it gives a size that depends on data"
        for node in filter(_finds_a_size, numbers)
    ]
    for _ in reasons:
        runtime.count_break()

    def run(arguments: list[Any]) -> Any:
        for reason in reasons:
            note_break(reason)
        return whole.forward(*arguments)

    return run


def _finds_a_size(node: Node) -> bool:
    return node.op == "call_function" and bool(node.meta.get("unbacked_bindings"))


def _computes(node: Node) -> bool:
    example = node.meta.get("val")
    return node.op == "call_function" and isinstance(example, torch.Tensor | tuple | list)


def _needs_torch(node: Node) -> bool:
    """Checks of the sizes found do too, and so do writes, whose target a piece may know twice."""
    if _finds_a_size(node) or isinstance(node.meta.get("val"), torch.SymBool | bool):
        return True
    op = node.target
    return isinstance(op, _torch.OpOverload) and (_torch.writes_operand(op) or op is _CHECK)


def _number_pieces(module: GraphModule) -> dict[Node, int]:
    """The odd pieces are PyTorch's."""
    numbers: dict[Node, int] = {}
    current = 0
    for node in module.graph.nodes:
        if node.target is operator.getitem:
            numbers[node] = numbers[node.args[0]]
            continue
        if _needs_torch(node):
            current += 1 - current % 2
        elif _computes(node):
            current += current % 2
        numbers[node] = current
    return numbers


def _compile_piece(piece: Any, name: str, options: Options) -> Callable[..., Any]:
    output = piece.graph.output_node()
    is_single = isinstance(output.args[0], Node)
    output.args = (output.args if is_single else output.args[0] or (),)
    program, _ = compile_fx(piece, name, options)
    # The piece's own `forward` is lazy, and would call the one that is about to replace it.
    eager = GraphModule(piece, piece.graph).forward

    def run(*arguments: Any) -> Any:
        # Nothing guards the strides of what PyTorch gave.
        results = run_unguarded(program, eager, arguments)
        return results[0] if is_single else results

    return run
