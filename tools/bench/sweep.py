"""Families of fused graphs, products and attention.

The cases are a sample: each size, layout, dtype and way to call appears, but not each combination.
"""

from dataclasses import replace
from functools import partial

import torch
from torch import Tensor
from torch.nn import functional

from bench import graphs, roster
from bench.case import Case, Sizes, Workload
from bench.graphs import fused_case, graph_case, on

_SYMBOLIC = "capture-symbolic"


def cross_entropy(rows: int, columns: int) -> Workload:
    return on(functional.cross_entropy, torch.randn(rows, columns), torch.randint(columns, (rows,)))


def rotary(tokens: int, heads: int) -> Workload:
    def graph(x: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
        first, second = x.chunk(2, -1)
        return x * cos + torch.cat([-second, first], -1) * sin

    angles = torch.randn(tokens, 1, 64)
    return on(graph, torch.randn(tokens, heads, 64), angles.cos(), angles.sin())


def standardize_columns(rows: int, columns: int) -> Workload:
    return on(lambda x: (x - x.mean(0)) / x.std(0), torch.randn(rows, columns))


def box_overlap(rows: int, columns: int) -> Workload:
    def graph(a: Tensor, b: Tensor) -> Tensor:
        low = torch.maximum(a[:, None, :2], b[:, :2])
        high = torch.minimum(a[:, None, 2:], b[:, 2:])
        sides = (high - low).clamp(min=0)
        shared = sides[..., 0] * sides[..., 1]
        areas = [(each[:, 2] - each[:, 0]) * (each[:, 3] - each[:, 1]) for each in (a, b)]
        return shared / (areas[0][:, None] + areas[1] - shared)

    def boxes(count: int) -> Tensor:
        corner = torch.rand(count, 2)
        return torch.cat([corner, corner + 0.1 + torch.rand(count, 2)], 1)

    return on(graph, boxes(rows), boxes(columns))


def transpose(rows: int, columns: int) -> Workload:
    return on(lambda x: x.t().contiguous(), torch.randn(rows, columns))


def concat(rows: int, columns: int) -> Workload:
    pieces = (torch.randn(rows, columns) for _ in range(12))
    return on(lambda *xs: torch.cat([x.relu() for x in xs], 1), *pieces)


def gather_sum(rows: int, columns: int) -> Workload:
    indices = torch.randint(10000, (rows, 8))
    return on(lambda ids, table: table[ids].sum(1), indices, torch.randn(10000, columns))


def running_sum(rows: int, columns: int) -> Workload:
    return on(lambda x: x.square().cumsum(-1), torch.randn(rows, columns))


def adam_update(rows: int, columns: int) -> Workload:
    def graph(weight: Tensor, grad: Tensor, mean: Tensor, square: Tensor) -> Tensor:
        mean, square = 0.9 * mean + 0.1 * grad, 0.999 * square + 0.001 * grad * grad
        return weight * 0.999 - 0.1 * mean / (square.sqrt() + 1e-8)

    return on(graph, *(torch.rand(rows, columns) for _ in range(4)))


def rare_functions(rows: int, columns: int) -> Workload:
    return on(lambda x: x.atan() + x.abs().pow(1.7), torch.randn(rows, columns))


def softmax_f64(rows: int, columns: int) -> Workload:
    return on(lambda x: x.softmax(-1), torch.randn(rows, columns, dtype=torch.float64))


_FUSED = [
    fused_case(cross_entropy, 512, 4000, _SYMBOLIC),
    fused_case(rotary, 1024, 24, _SYMBOLIC),
    fused_case(standardize_columns, 4000, 500, _SYMBOLIC),
    fused_case(box_overlap, 1000, 1200),
    fused_case(transpose, 1000, 1200, _SYMBOLIC),
    fused_case(concat, 1000, 100),
    fused_case(gather_sum, 2000, 128, "file"),
    fused_case(running_sum, 2000, 1000),
    fused_case(adam_update, 1000, 1000),
    fused_case(rare_functions, 500, 1000),
    fused_case(softmax_f64, 1000, 500),
    fused_case(graphs.add_layer_norm, 37, 384, _SYMBOLIC, roster.CALLERS, suffix="_small"),
    fused_case(graphs.masked_softmax, 20000, 13, suffix="_narrow"),
    fused_case(graphs.rms_norm, 8000, 4096, suffix="_large"),
    fused_case(graphs.bias_gelu, 640, 3000, bf16=True),
    fused_case(graphs.add_layer_norm, 2048, 768, "c", bf16=True),
    fused_case(graphs.masked_softmax, 9456, 197, _SYMBOLIC, bf16=True),
    replace(fused_case(graphs.swiglu, 512, 2816), one_thread=True),
    replace(fused_case(graphs.column_mean, 4000, 500), one_thread=True),
]


def matmul(rows: int, layout: str, sizes: Sizes) -> Workload:
    """In `layout`, a "t" says that the first or the second operand is transposed."""

    def matrix(height: int, width: int, order: str) -> Tensor:
        return torch.randn(width, height).t() if order == "t" else torch.randn(height, width)

    m, k, n = sizes.near(rows), sizes.near(1024), sizes.near(1536)
    return on(torch.matmul, matrix(m, k, layout[0]), matrix(k, n, layout[1]))


def grouped_int8(rows: int, sizes: Sizes) -> Workload:
    def graph(x: Tensor, levels: Tensor, scales: Tensor) -> Tensor:
        return functional.linear(x, (levels.to(x.dtype) * scales).flatten(1))

    groups, n = sizes.near(64), sizes.near(4096)
    levels = torch.randint(-127, 128, (n, groups, 32), dtype=torch.int8)
    return on(graph, torch.randn(sizes.near(rows), groups * 32), levels, torch.rand(n, groups, 1))


def _matmul_case(layout: str, rows: int, *variations: str, bf16: bool = False) -> Case:
    build = partial(matmul, rows, layout)
    return graph_case("matmul", f"{layout}_{rows}", build, *variations, bf16=bf16)


_MATMULS = [
    _matmul_case("nt", 1),
    _matmul_case("nt", 4),
    _matmul_case("nt", 24, _SYMBOLIC, "sirocco-symbolic"),
    _matmul_case("nt", 112, _SYMBOLIC, roster.CALLERS),
    _matmul_case("nt", 4096),
    _matmul_case("nn", 1),
    _matmul_case("nn", 24, *roster.SAVED),
    _matmul_case("nn", 512, _SYMBOLIC),
    _matmul_case("tn", 8),
    _matmul_case("tn", 512),
    _matmul_case("tt", 24),
    _matmul_case("tt", 1024),
    _matmul_case("nt", 1, bf16=True),
    _matmul_case("nt", 112, bf16=True),
    *(graph_case("matmul", f"grouped_int8_{n}", partial(grouped_int8, n)) for n in (1, 24)),
    replace(_matmul_case("nt", 112), one_thread=True),
]


def attention(tokens: int, causal: bool, sizes: Sizes) -> Workload:
    def graph(query: Tensor, key: Tensor, value: Tensor) -> Tensor:
        query, key, value = (each.transpose(1, 2) for each in (query, key, value))
        return functional.scaled_dot_product_attention(query, key, value, is_causal=causal)

    tokens = sizes.near(tokens)
    return on(graph, *(torch.randn(1, tokens, 8, 64) for _ in range(3)), varying_axis=1)


def _attention_case(tokens: int, *variations: str, causal: bool, bf16: bool = False) -> Case:
    name = f"{'causal' if causal else 'full'}_{tokens}"
    return graph_case("attention", name, partial(attention, tokens, causal), *variations, bf16=bf16)


_ATTENTION = [
    _attention_case(16, _SYMBOLIC, causal=False),
    _attention_case(128, _SYMBOLIC, causal=True),
    _attention_case(1024, _SYMBOLIC, causal=False),
    _attention_case(4096, causal=True),
    _attention_case(256, causal=True, bf16=True),
    replace(_attention_case(256, causal=False), one_thread=True),
]

CASES = [*_FUSED, *_MATMULS, *_ATTENTION]
