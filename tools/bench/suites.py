"""The cases for each device, and the longer suites."""

from functools import partial

import torch

from bench import decode, graphs, models, sweep, training
from bench.case import Case
from bench.graphs import Graph, at_shape


def _cpu() -> list[Case]:
    fused: list[tuple[Graph, int, int]] = [
        (graphs.bias_gelu, 640, 3000),
        (graphs.swiglu, 512, 2816),
        (graphs.transposed_add, 1000, 1200),
        (graphs.add_layer_norm, 2048, 768),
        (graphs.rms_norm, 1024, 2048),
        (graphs.masked_softmax, 9456, 197),
        (graphs.relu_sum, 2000, 1000),
        (graphs.column_mean, 4000, 500),
        (graphs.squared_error, 1500, 1300),
    ]
    return [
        Case("tiny", "relu_sum", partial(at_shape, graphs.relu_sum, 4, 8)),
        Case("tiny", "mlp", graphs.mlp),
        *(Case("fused", g.__name__, partial(at_shape, g, rows, cols)) for g, rows, cols in fused),
        Case("model", "minilm", models.minilm),
        Case("model", "bert_base", partial(models.bert_base, batch=1)),
        Case("model", "gpt2", models.gpt2),
        Case("model", "resnet18", models.resnet18),
        Case("model", "resnet50", partial(models.resnet50, batch=1)),
        Case("model", "mobilenet_v3", models.mobilenet_v3),
    ]


def _cuda_fused(graph: Graph, megabytes: int, dtype_name: str, dtype: torch.dtype) -> Case:
    """`megabytes` is the size of each full operand."""
    columns = 4096
    rows = (megabytes << 20) // (columns * dtype.itemsize)
    name = f"{graph.__name__}_{megabytes}mb_{dtype_name}"
    return Case("fused", name, partial(at_shape, graph, rows, columns), dtype)


def _cuda() -> list[Case]:
    fused = [graphs.bias_gelu, graphs.add_layer_norm, graphs.masked_softmax, graphs.column_mean]
    bf16 = torch.bfloat16
    return [
        # Sizes vary fastest, so that cases prepared together are not all large.
        *(
            _cuda_fused(graph, megabytes, dtype_name, dtype)
            for graph in fused
            for dtype_name, dtype in (("f32", torch.float32), ("bf16", bf16))
            for megabytes in (1, 32, 1024)
        ),
        Case("model", "bert_base_b1", partial(models.bert_base, batch=1), bf16),
        Case("model", "bert_base_b32", partial(models.bert_base, batch=32), bf16),
        Case("model", "resnet50_b1", partial(models.resnet50, batch=1), bf16),
        Case("model", "resnet50_b32", partial(models.resnet50, batch=32), bf16),
        Case("model", "llama_1b_decode", models.llama_decode, bf16),
    ]


SUITES = {
    "cpu": _cpu(),
    "cuda": _cuda(),
    "decode": decode.CASES,
    "sweep": sweep.CASES,
    "training": training.CASES,
}
