"""Whole families of fused graphs, products and attention. They take too long for every run."""

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor
from torch.nn import functional

from bench import graphs, models
from bench.case import NO_BF16, Case, Sizes, Workload
from bench.graphs import Function, at_shape


def _on(graph: Callable[..., Tensor], *inputs: Tensor) -> Workload:
    return Workload(Function(graph), inputs)


def cross_entropy(rows: int, columns: int) -> Workload:
    return _on(
        functional.cross_entropy, torch.randn(rows, columns), torch.randint(columns, (rows,))
    )


def rotary(tokens: int, heads: int) -> Workload:
    def graph(x: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
        first, second = x.chunk(2, -1)
        return x * cos + torch.cat([-second, first], -1) * sin

    angles = torch.randn(tokens, 1, 64)
    return _on(graph, torch.randn(tokens, heads, 64), angles.cos(), angles.sin())


def standardize_columns(rows: int, columns: int) -> Workload:
    return _on(lambda x: (x - x.mean(0)) / x.std(0), torch.randn(rows, columns))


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

    return _on(graph, boxes(rows), boxes(columns))


def transpose(rows: int, columns: int) -> Workload:
    return _on(lambda x: x.t().contiguous(), torch.randn(rows, columns))


def concat(rows: int, columns: int) -> Workload:
    pieces = (torch.randn(rows, columns) for _ in range(12))
    return _on(lambda *xs: torch.cat([x.relu() for x in xs], 1), *pieces)


def gather_sum(rows: int, columns: int) -> Workload:
    indices = torch.randint(10000, (rows, 8))
    return _on(lambda ids, table: table[ids].sum(1), indices, torch.randn(10000, columns))


def running_sum(rows: int, columns: int) -> Workload:
    return _on(lambda x: x.square().cumsum(-1), torch.randn(rows, columns))


def adam_update(rows: int, columns: int) -> Workload:
    def graph(weight: Tensor, grad: Tensor, mean: Tensor, square: Tensor) -> Tensor:
        mean, square = 0.9 * mean + 0.1 * grad, 0.999 * square + 0.001 * grad * grad
        return weight * 0.999 - 0.1 * mean / (square.sqrt() + 1e-8)

    return _on(graph, *(torch.rand(rows, columns) for _ in range(4)))


def rare_functions(rows: int, columns: int) -> Workload:
    return _on(lambda x: x.atan() + x.abs().pow(1.7), torch.randn(rows, columns))


def softmax_f64(rows: int, columns: int) -> Workload:
    return _on(lambda x: x.softmax(-1), torch.randn(rows, columns, dtype=torch.float64))


def _fused() -> list[Case]:
    more = [
        (cross_entropy, 512, 4000),
        (rotary, 1024, 24),
        (standardize_columns, 4000, 500),
        (box_overlap, 1000, 1200),
        (transpose, 1000, 1200),
        (concat, 1000, 100),
        (gather_sum, 2000, 128),
        (running_sum, 2000, 1000),
        (adam_update, 1000, 1000),
        (rare_functions, 500, 1000),
        (softmax_f64, 1000, 500),
    ]
    halves = [
        (graphs.bias_gelu, 640, 3000),
        (graphs.swiglu, 512, 2816),
        (graphs.add_layer_norm, 2048, 768),
        (graphs.rms_norm, 1024, 2048),
        (graphs.masked_softmax, 9456, 197),
    ]
    return [
        *(Case("fused", g.__name__, partial(at_shape, g, m, n)) for g, m, n in more),
        *(
            Case("fused", f"{g.__name__}_bf16", partial(at_shape, g, m, n), torch.bfloat16, NO_BF16)
            for g, m, n in halves
        ),
    ]


def matmul(rows: int, layout: str, sizes: Sizes) -> Workload:
    """In `layout`, a "t" says that the first or the second operand is transposed."""

    def matrix(height: int, width: int, order: str) -> Tensor:
        return torch.randn(width, height).t() if order == "t" else torch.randn(height, width)

    m, k, n = sizes.near(rows), sizes.near(1024), sizes.near(1536)
    return _on(torch.matmul, matrix(m, k, layout[0]), matrix(k, n, layout[1]))


def grouped_int8(rows: int, sizes: Sizes) -> Workload:
    def graph(x: Tensor, levels: Tensor, scales: Tensor) -> Tensor:
        return functional.linear(x, (levels.to(x.dtype) * scales).flatten(1))

    groups, n = sizes.near(64), sizes.near(4096)
    levels = torch.randint(-127, 128, (n, groups, 32), dtype=torch.int8)
    return _on(graph, torch.randn(sizes.near(rows), groups * 32), levels, torch.rand(n, groups, 1))


def _matmuls() -> list[Case]:
    few = (1, 24, 512)
    return [
        *(
            Case("matmul", f"{layout}_{rows}", partial(matmul, rows, layout))
            for layout in ("nt", "nn", "tn", "tt")
            for rows in ((1, 4, 24, 112, 512, 4096) if layout[0] == "n" else few[1:])
        ),
        *(
            Case("matmul", f"nt_{rows}_bf16", partial(matmul, rows, "nt"), torch.bfloat16, NO_BF16)
            for rows in few
        ),
        *(Case("matmul", f"grouped_int8_{rows}", partial(grouped_int8, rows)) for rows in few),
    ]


def attention(tokens: int, causal: bool, sizes: Sizes) -> Workload:
    def graph(query: Tensor, key: Tensor, value: Tensor) -> Tensor:
        query, key, value = (each.transpose(1, 2) for each in (query, key, value))
        return functional.scaled_dot_product_attention(query, key, value, is_causal=causal)

    tokens = sizes.near(tokens)
    return _on(graph, *(torch.randn(1, tokens, 8, 64) for _ in range(3)))


def _attention() -> list[Case]:
    return [
        Case("attention", f"{name}_{tokens}", partial(attention, tokens, causal))
        for name, causal in (("full", False), ("causal", True))
        for tokens in (16, 128, 1024, 4096)
    ]


CASES = [
    *_fused(),
    *_matmuls(),
    *_attention(),
    *(Case("model", f"bert_base_b{n}", partial(models.bert_base, batch=n)) for n in (8, 32)),
]
