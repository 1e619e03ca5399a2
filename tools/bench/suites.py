"""The cases for each device, and the longer suites."""

from functools import partial

import torch

from bench import decode, graphs, models, roster, sweep, training
from bench.case import Case
from bench.graphs import Graph, at_shape, fused_case, graph_case


def _cpu() -> list[Case]:
    symbolic, tiny = "capture-symbolic", partial(at_shape, graphs.relu_sum, 7, 8)
    everything = (*roster.SAVED, symbolic, roster.CALLERS)
    return [
        graph_case("tiny", "relu_sum", tiny, *everything),
        Case("tiny", "mlp", graphs.mlp, variations=roster.SAVED),
        fused_case(graphs.bias_gelu, 640, 3000, *everything),
        fused_case(graphs.swiglu, 512, 2816),
        fused_case(graphs.transposed_add, 1000, 1200),
        fused_case(graphs.add_layer_norm, 2048, 768, *roster.SYMBOLIC),
        fused_case(graphs.rms_norm, 1024, 2048),
        fused_case(graphs.masked_softmax, 9456, 197, *roster.SYMBOLIC),
        fused_case(graphs.relu_sum, 2000, 1000),
        fused_case(graphs.column_mean, 4000, 500, symbolic),
        fused_case(graphs.squared_error, 1500, 1300),
        Case("model", "minilm", models.minilm, variations=everything, cold=True),
        Case("model", "bert_base", models.bert_base, variations=(symbolic,), cold=True),
        Case("model", "gpt2", models.gpt2, cold=True),
        Case("model", "resnet18", models.resnet18, variations=("file", roster.CALLERS), cold=True),
        Case("model", "mobilenet_v3", models.mobilenet_v3, cold=True),
    ]


def _scale() -> list[Case]:
    """Models at other batches, depths, dtypes and thread counts."""
    symbolic = ("capture-symbolic",)
    alone = roster.all_but("capture")
    return [
        Case("model", "minilm_b32", partial(models.minilm, batch=32), variations=symbolic),
        Case("model", "bert_base_b8", partial(models.bert_base, batch=8, tokens=32)),
        Case("model", "resnet18_b8", partial(models.resnet18, batch=8), variations=symbolic),
        Case("model", "resnet50", models.resnet50),
        Case("model", "minilm_bf16", models.minilm, torch.bfloat16, roster.NO_BF16),
        Case("model", "minilm", models.minilm, one_thread=True),
        Case(
            "depth", "shallow", partial(models.stack, 300), skipped=alone, cold=True, cold_runs=15
        ),
        Case("depth", "deep", partial(models.stack, 3000), skipped=alone, cold=True, cold_runs=5),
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
        Case("model", "bert_base_b1", partial(models.bert_base, batch=1), bf16, cold=True),
        Case("model", "bert_base_b32", partial(models.bert_base, batch=32), bf16, cold=True),
        Case("model", "resnet50_b1", partial(models.resnet50, batch=1), bf16, cold=True),
        Case("model", "resnet50_b32", partial(models.resnet50, batch=32), bf16, cold=True),
        Case("model", "llama_1b_decode", decode.llama_1b, bf16, cold=True),
    ]


_CPU_SUITES = {
    "cpu": _cpu(),
    "sweep": sweep.CASES,
    "decode": decode.CASES,
    "training": training.CASES,
    "scale": _scale(),
}
SUITES = {
    **_CPU_SUITES,
    "all": [case for suite in _CPU_SUITES.values() for case in suite],
    "cuda": _cuda(),
}
