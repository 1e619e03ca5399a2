"""Takes apart the ops that only eager code calls, such as a whole transformer layer.

A result that is None is one that nobody should need.
"""

import functools
import math
from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from sirocco.aten.decomposing import decompositions
from sirocco.aten.table import Kind, look_up

_KEY_PADDING = 1  # A type of mask.


def decomposition_of(op: Any) -> Callable[..., Any] | None:
    """It may still give NotImplemented."""
    if look_up(op).kind is not Kind.HOST:
        return None
    return _FUSED.get(str(op)) or decompositions().get(op)


def for_varying_sizes(op: Any) -> Callable[..., Any] | None:
    """What a composite does, if its C++ would fix the sizes of its operands."""
    is_upsampling = "upsample" in op.name() and op.name().endswith(".vec")
    return functools.partial(_upsample, op.overloadpacket.default) if is_upsampling else None


def _upsample(op: Any, x: Tensor, size: Any, *options: Any) -> Any:
    *flags, scales = options
    size = size or [math.trunc(old * scale) for old, scale in zip(x.shape[2:], scales, strict=True)]
    return op(x, size, *flags, *(scales or ()))


def _multi_head_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    width: int,
    heads: int,
    qkv_weight: Tensor,
    qkv_bias: Tensor,
    proj_weight: Tensor,
    proj_bias: Tensor,
    mask: Tensor | None = None,
    need_weights: bool = True,
    average_attn_weights: bool = True,
    mask_type: int | None = None,
) -> tuple[Tensor, Tensor | None]:
    if query is key and key is value:
        projected = F.linear(query, qkv_weight, qkv_bias).chunk(3, -1)
    else:
        operands = zip((query, key, value), qkv_weight.chunk(3), qkv_bias.chunk(3), strict=True)
        projected = tuple(F.linear(*each) for each in operands)
    q, k, v = (each.unflatten(-1, (heads, -1)).transpose(1, 2) for each in projected)
    if mask is not None:
        mask = mask.bool()
        if mask.dim() == 2 and mask_type == _KEY_PADDING:
            mask = mask[:, None, None]
    weights = None
    if need_weights:
        scores = (q / math.sqrt(width // heads)) @ k.mT
        weights = (scores if mask is None else scores.masked_fill(mask, -math.inf)).softmax(-1)
        mixed = weights @ v
        weights = weights.mean(1) if average_attn_weights else weights
    elif mask is None:
        mixed = F.scaled_dot_product_attention(q, k, v)
    else:
        mixed = F.scaled_dot_product_attention(q, k, v, ~mask)
        mixed = mixed.masked_fill(mask.all(-1, keepdim=True), math.nan)
    return F.linear(mixed.transpose(1, 2).flatten(2), proj_weight, proj_bias), weights


def _encoder_layer(x: Tensor, *args: Any) -> Tensor:
    width, heads, *weights, use_gelu, norm_first, eps = args[:9]
    first_norm, second_norm, up, down = (args[i : i + 2] for i in range(9, 17, 2))
    mask, mask_type = (*args[17:], None, None)[:2]

    def attend(x: Tensor) -> Tensor:
        options: Any = {"mask": mask, "need_weights": False, "mask_type": mask_type}
        return _multi_head_attention(x, x, x, width, heads, *weights, **options)[0]

    def feed_forward(x: Tensor) -> Tensor:
        x = F.linear(x, *up)
        # CUDA's fused product has only the approximation.
        x = F.gelu(x, approximate="tanh" if x.is_cuda else "none") if use_gelu else x.relu()
        return F.linear(x, *down)

    for block, (weight, bias) in ((attend, first_norm), (feed_forward, second_norm)):
        if norm_first:
            x = x + block(F.layer_norm(x, weight.shape, weight, bias, eps))
        else:
            x = F.layer_norm(x + block(x), weight.shape, weight, bias, eps)
    return x


_FUSED: dict[str, Callable[..., Any]] = {
    "aten._native_multi_head_attention.default": _multi_head_attention,
    "aten._transformer_encoder_layer_fwd.default": _encoder_layer,
    "aten._is_all_true.default": torch.all,
    "aten._is_any_true.default": torch.any,
}
