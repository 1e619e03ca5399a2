"""Small graphs: tiny ones, where the call's overhead counts, and ones that should fuse."""

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor, nn
from torch.nn import functional

from bench import roster
from bench.case import Case, Sizes, Workload

Graph = Callable[[int, int], Workload]


def at_shape(graph: Graph, rows: int, columns: int, sizes: Sizes) -> Workload:
    return graph(sizes.near(rows), sizes.near(columns))


def graph_case(
    group: str, name: str, build: Callable[[Sizes], Workload], *variations: str, bf16: bool = False
) -> Case:
    if bf16:
        skipped = (*roster.NO_WEIGHTS, *roster.NO_BF16)
        return Case(group, f"{name}_bf16", build, torch.bfloat16, skipped, variations)
    return Case(group, name, build, torch.float32, roster.NO_WEIGHTS, variations)


def fused_case(
    graph: Graph, rows: int, columns: int, *variations: str, suffix: str = "", bf16: bool = False
) -> Case:
    build = partial(at_shape, graph, rows, columns)
    return graph_case("fused", graph.__name__ + suffix, build, *variations, bf16=bf16)


class Function(nn.Module):
    def __init__(self, function: Callable[..., Tensor]) -> None:
        super().__init__()
        self.function = function

    def forward(self, *inputs: Tensor) -> Tensor:
        return self.function(*inputs)


def on(graph: Callable[..., Tensor], *inputs: Tensor, varying_axis: int = 0) -> Workload:
    return Workload(Function(graph), inputs, varying_axis=varying_axis)


def relu_sum(rows: int, columns: int) -> Workload:
    def graph(x: Tensor, y: Tensor) -> Tensor:
        return torch.relu(x * y + 1).sum(-1)

    return on(graph, torch.randn(rows, columns), torch.randn(rows, columns))


def mlp(sizes: Sizes) -> Workload:
    features, hidden = sizes.near(17), sizes.near(64)
    layers = [nn.Linear(features, hidden), nn.Tanh(), nn.Linear(hidden, hidden), nn.Tanh()]
    return Workload(nn.Sequential(*layers, nn.Linear(hidden, 6)), (torch.randn(1, features),))


def bias_gelu(rows: int, columns: int) -> Workload:
    def graph(x: Tensor, bias: Tensor) -> Tensor:
        return functional.gelu(x + bias)

    return on(graph, torch.randn(rows, columns), torch.randn(columns))


def swiglu(rows: int, columns: int) -> Workload:
    def graph(gate: Tensor, x: Tensor) -> Tensor:
        return functional.silu(gate) * x

    return on(graph, torch.randn(rows, columns), torch.randn(rows, columns))


def transposed_add(rows: int, columns: int) -> Workload:
    def graph(x: Tensor, y: Tensor) -> Tensor:
        return torch.relu(x + y.t())

    return on(graph, torch.randn(rows, columns), torch.randn(columns, rows))


def add_layer_norm(rows: int, columns: int) -> Workload:
    def graph(x: Tensor, residual: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
        return functional.layer_norm(x + residual, (columns,), weight, bias)

    x, residual = torch.randn(rows, columns), torch.randn(rows, columns)
    return on(graph, x, residual, torch.randn(columns), torch.randn(columns))


def rms_norm(rows: int, columns: int) -> Workload:
    def graph(x: Tensor, weight: Tensor) -> Tensor:
        wide = x.float()
        return weight * (wide * torch.rsqrt(wide.pow(2).mean(-1, keepdim=True) + 1e-6)).to(x.dtype)

    return on(graph, torch.randn(rows, columns), torch.randn(columns))


def masked_softmax(rows: int, columns: int) -> Workload:
    def graph(scores: Tensor, padding: Tensor) -> Tensor:
        return (scores * 0.125).masked_fill(padding, float("-inf")).softmax(-1)

    padding = torch.arange(columns) > 0.9 * columns
    return on(graph, torch.randn(rows, columns), padding, varying_axis=-1)


def column_mean(rows: int, columns: int) -> Workload:
    def graph(x: Tensor) -> Tensor:
        return (x * x).mean(0)

    return on(graph, torch.randn(rows, columns))


def squared_error(rows: int, columns: int) -> Workload:
    def graph(x: Tensor, y: Tensor) -> Tensor:
        return (x - y).square().mean()

    return on(graph, torch.randn(rows, columns), torch.randn(rows, columns))
