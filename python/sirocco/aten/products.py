"""Matrix products and attention."""

import math
from typing import Any

import torch

from sirocco.aten.call import Call, NoRule
from sirocco.aten.table import rule
from sirocco.graph import CPU, Number, Shape, Size, Value, compute_dtype


def _precision(x: Value) -> dict[str, bool]:
    """Dynamo guards these settings."""
    if x.device == CPU:
        return {}
    settings = torch.backends.cuda.matmul
    if x.dtype == torch.float16:
        return {"reduced_precision": bool(settings.allow_fp16_reduced_precision_reduction)}
    if x.dtype == torch.bfloat16:
        return {"reduced_precision": bool(settings.allow_bf16_reduced_precision_reduction)}
    return {"tf32": x.dtype == torch.float32 and settings.fp32_precision == "tf32"}


def _matmul(a: Value, b: Value, bias: Value | None = None) -> Value:
    if a.dtype.is_floating_point:
        return a.graph("matmul", a, b, bias, **_precision(a))
    if a.device != CPU or a.dtype == torch.bool:
        raise NoRule("eager refuses its dtype")
    # Integers wrap, so the order of the sum does not matter.
    if a.shape[-1] != b.shape[-2]:
        raise NoRule("its operands do not fit each other")
    product = a.graph("sum", a.unsqueeze(a.rank) * b.unsqueeze(b.rank - 2), [-2])
    return product if bias is None else product + bias


def _widened(x: Value) -> Value:
    return x.cast(compute_dtype(x.dtype))


@rule("mm.default", "bmm.default")
def _mm(call: Call, a: Value, b: Value) -> Value:
    return _matmul(a, b)


@rule("matmul.default")
def _any_matmul(call: Call, a: Value, b: Value) -> Value:
    if b.rank == 1:
        return _matmul(a.with_rank(max(a.rank, 2)), b.unsqueeze(1)).reshape(call.result.shape)
    if a.rank == 1:
        return _matmul(a.unsqueeze(0), b).reshape(call.result.shape)
    return _matmul(a, b)


@rule("mv")
def _mv(call: Call, a: Value, vector: Value) -> Value:
    return _matmul(vector.unsqueeze(0), a.permute([1, 0])).with_rank(1)


@rule("dot", "vdot")
def _dot(call: Call, a: Value, b: Value) -> Value:
    return _matmul(a.unsqueeze(0), b.unsqueeze(1)).with_rank(0)


def _require_dtype(bias: Value | None, dtype: torch.dtype) -> None:
    if bias is not None and bias.dtype != dtype:
        raise NoRule("its bias has another dtype than its input")


@rule("linear")
def _linear(call: Call, x: Value, weight: Value, bias: Value | None = None) -> Value:
    _require_dtype(bias, x.dtype)
    if weight.rank == 1 and bias is None:
        return _matmul(x.with_rank(max(x.rank, 2)), weight.unsqueeze(1)).reshape(call.result.shape)
    product = _matmul(x.with_rank(max(x.rank, 2)), weight.permute([1, 0]), bias)
    return product.with_rank(x.rank)


@rule("_weight_int8pack_mm")
def _int8_linear(call: Call, x: Value, weight: Value, scales: Value) -> Value:
    """Eager rounds to a half dtype only after scaling."""
    dense = all(each.strides[-1] == 1 for each in (x, weight, scales))
    if not dense or weight.strides[0] != weight.shape[1] or scales.shape != weight.shape[:1]:
        raise NoRule("eager checks the layout of its operands")
    if x.device == CPU:
        _require_dtype(scales, x.dtype)
    wide = torch.float32
    product = x.graph("matmul", x.cast(wide), weight.cast(wide).permute([1, 0]))
    return product * scales.cast(wide)


@rule("addmm.default", "baddbmm.default")
def _addmm(
    call: Call, bias: Value, a: Value, b: Value, *, beta: Number = 1, alpha: Number = 1
) -> Value:
    _require_dtype(bias, a.dtype)
    sizes = zip(reversed(bias.shape), reversed(call.result.shape), strict=False)
    if bias.rank > len(call.result.shape) or any(size not in (1, whole) for size, whole in sizes):
        raise NoRule("its bias does not broadcast to its product")
    if alpha == 1 and beta in (0, 1):
        # A bias that is scaled by 0 is not read, so its NaNs do not spread.
        return _matmul(a, b, bias if beta else None)
    if alpha == 0:
        raise NoRule("it scales its product by 0")
    product = _matmul(_widened(a), _widened(b)) * alpha
    return product if beta == 0 else product + _widened(bias) * beta


@rule("addmv")
def _addmv(call: Call, bias: Value, a: Value, vector: Value, **scales: Number) -> Any:
    return _addmm(call, bias, vector.unsqueeze(0), a.permute([1, 0]), **scales).with_rank(1)


@rule("addbmm")
def _addbmm(call: Call, bias: Value, a: Value, b: Value, **scales: Number) -> Any:
    """The batch is more of the axis that is summed over."""
    batch, rows, depth = a.shape
    a = a.permute([1, 0, 2]).reshape([rows, batch * depth])
    return _addmm(call, bias, a, b.reshape([batch * depth, b.shape[2]]), **scales)


def _split_heads(shape: Shape, strides: Shape, groups: Size, each: Size) -> tuple[Shape, Shape]:
    return (
        (shape[0], groups, each, *shape[2:]),
        (strides[0], strides[1] * each, strides[1], *strides[2:]),
    )


def _attention(
    call: Call,
    query: Value,
    key: Value,
    value: Value,
    bias: Value | None,
    dropout_p: float,
    causal: bool,
    scale: float | None,
) -> Value:
    graph, result = call.graph, call.result
    if dropout_p or set(call.results) != {0}:
        raise NoRule("it has dropout, or a backward pass needs its other results")
    if scale is None:
        if not isinstance(query.shape[-1], int):
            raise NoRule("its scale depends on a size that varies")
        scale = 1 / math.sqrt(query.shape[-1] or 1)
    if bias is not None and bias.dtype == torch.bool:
        bias = graph("where", bias, call.tensor(0.0), call.tensor(-math.inf))
    heads, groups = query.shape[1], key.shape[1]
    if groups in (heads, 1):
        operands = query, key, value, float(scale), bias, causal
        return graph("attention", *operands, result_strides=result.strides)

    # Each group of query heads shares one head of keys and values.
    each = graph.builder.floor_div(heads, groups)
    if bias is not None:
        bias = graph("expand", bias, (*query.shape[:3], key.shape[2]))
        bias = bias.restride(*_split_heads(bias.shape, bias.strides, groups, each))
    query = query.restride(*_split_heads(query.shape, query.strides, groups, each))
    _, strides = _split_heads(result.shape, result.strides, groups, each)
    operands = query, key.unsqueeze(2), value.unsqueeze(2), float(scale), bias, causal
    grouped = graph("attention", *operands, result_strides=strides)
    return grouped.restride(result.shape, result.strides)


@rule("scaled_dot_product_attention")
def _any_attention(
    call: Call,
    query: Value,
    key: Value,
    value: Value,
    attn_mask: Value | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    *,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Value:
    """Only capture sees this whole, and only with an axis of heads."""
    return _attention(call, query, key, value, attn_mask, dropout_p, is_causal, scale)


@rule("_scaled_dot_product_flash_attention_for_cpu")
def _cpu_attention(
    call: Call,
    query: Value,
    key: Value,
    value: Value,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    *,
    attn_mask: Value | None = None,
    scale: float | None = None,
) -> Value:
    return _attention(call, query, key, value, attn_mask, dropout_p, is_causal, scale)


@rule("_scaled_dot_product_flash_attention.default")
def _flash_attention(
    call: Call,
    query: Value,
    key: Value,
    value: Value,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    return_debug_mask: bool = False,
    *,
    scale: float | None = None,
) -> Value:
    if is_causal and query.shape[2] != key.shape[2]:
        raise NoRule("its causal mask is aligned to the last key")
    return _attention(call, query, key, value, None, dropout_p, is_causal, scale)


@rule("_scaled_dot_product_efficient_attention", "_scaled_dot_product_cudnn_attention")
def _biased_attention(
    call: Call,
    query: Value,
    key: Value,
    value: Value,
    attn_bias: Value | None,
    compute_log_sumexp: bool,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    *return_debug_mask: Any,
    scale: float | None = None,
) -> Value:
    return _attention(call, query, key, value, attn_bias, dropout_p, is_causal, scale)
