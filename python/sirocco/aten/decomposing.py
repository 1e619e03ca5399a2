"""Ops that are traced as other ATen ops: the long tail, and the backward pass.

Tracing a decomposition is slow, so an op that inference models use has a rule instead.
"""

import functools
import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from sirocco import _torch
from sirocco.aten.table import takes_dtype

type Decomposition = Callable[..., Any]

# None is of a random op: torch's would change the random stream.
_FORWARD = """
    _chunk_cat _euclidean_dist _trilinear _unsafe_masked_index _unsafe_masked_index_put_accumulate
    addr alias_copy binary_cross_entropy_with_logits block_diag deg2rad
    diag_embed diagonal_copy dist expand_copy frac heaviside
    huber_loss linalg_cross logit mse_loss mvlgamma narrow_copy nll_loss2d_forward nll_loss_forward
    permute_copy rad2deg renorm rot90 sinc smooth_l1_loss soft_margin_loss special_entr
    special_xlog1py split_with_sizes_copy squeeze_copy t_copy trace transpose_copy
    tril_indices triu_indices unbind_copy unfold_copy unsqueeze_copy xlogy
"""
_BACKWARD = """
    _fused_rms_norm_backward _log_softmax_backward_data _prelu_kernel_backward
    _softmax_backward_data binary_cross_entropy_backward diagonal_backward elu_backward
    embedding_dense_backward gelu_backward glu_backward hardsigmoid_backward hardswish_backward
    hardtanh_backward huber_loss_backward leaky_relu_backward log_sigmoid_backward logit_backward
    mish_backward mse_loss_backward native_batch_norm_backward native_dropout_backward
    native_group_norm_backward native_layer_norm_backward nll_loss2d_backward nll_loss_backward
    sigmoid_backward silu_backward slice_backward smooth_l1_loss_backward soft_margin_loss_backward
    softplus_backward softshrink_backward tanh_backward threshold_backward
"""


@functools.cache
def decompositions() -> dict[Any, Decomposition]:
    """Each may give NotImplemented, which leaves the op as it is."""
    aten = torch.ops.aten
    found = _torch.decompositions((_FORWARD + _BACKWARD).split())
    found[aten._scaled_dot_product_flash_attention_for_cpu_backward.default] = _attention_backward
    found[aten._weight_norm_interface_backward.default] = _weight_norm_backward
    return {op: _for_dtypes_of_eager(op, function) for op, function in found.items()}


def _for_dtypes_of_eager(op: Any, decompose: Decomposition) -> Decomposition:
    """A decomposition promotes operands that eager's kernel refuses, so the host gets those."""
    name = op.overloadpacket.__name__

    def apply(*args: Any, **kwargs: Any) -> Any:
        if isinstance(args[0], Tensor) and not takes_dtype(name, args[0].dtype):
            return NotImplemented
        return decompose(*args, **kwargs)

    return apply


def _widened(*tensors: Tensor) -> list[Tensor]:
    return [each.to(torch.promote_types(each.dtype, torch.float32)) for each in tensors]


def _attention_backward(
    gradient: Tensor,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    result: Tensor,
    logsumexp: Tensor,
    dropout_p: float,
    is_causal: bool,
    *,
    attn_mask: Tensor | None = None,
    scale: float | None = None,
) -> Any:
    """Recomputes the weights. It has no use for `logsumexp`, so the forward op has one result."""
    dtype, (batch, heads, rows, depth) = query.dtype, query.shape
    groups, columns = key.shape[1:3]
    scale = 1 / math.sqrt(depth) if scale is None else scale
    gradient, query, key, value = _widened(gradient, query, key, value)

    def by_group(x: Tensor) -> Tensor:
        """The heads that share keys and values are just more rows."""
        return x.reshape(batch, groups, heads // groups * rows, x.shape[-1])

    def by_head(x: Tensor) -> Tensor:
        return x.reshape(batch, heads, rows, x.shape[-1])

    scores = by_head(_batched_product(by_group(query), key.mT)) * scale
    if attn_mask is not None:
        scores = scores + attn_mask
    if is_causal:
        row, column = (torch.arange(size, device=query.device) for size in (rows, columns))
        scores = scores.masked_fill(column > row[:, None], -math.inf)
    weights = by_group(torch.ops.aten._safe_softmax(scores, -1))
    gradient = by_group(gradient)
    to_weights = _batched_product(gradient, value.mT)
    to_scores = weights * (to_weights - (weights * to_weights).sum(-1, keepdim=True)) * scale
    results = (
        by_head(_batched_product(to_scores, key)),
        _batched_product(to_scores.mT, by_group(query)),
        _batched_product(weights.mT, gradient),
    )
    # Eager's have the heads inside the rows.
    return tuple(each.to(dtype).transpose(1, 2).contiguous().transpose(1, 2) for each in results)


def _batched_product(a: Tensor, b: Tensor) -> Tensor:
    product: Tensor = torch.bmm(a.flatten(0, 1), b.flatten(0, 1)).unflatten(0, a.shape[:2])
    return product


def _weight_norm_backward(
    gradient: Tensor, direction: Tensor, length: Tensor, norms: Tensor, dim: int
) -> Any:
    dtypes = direction.dtype, length.dtype
    gradient, direction, length = _widened(gradient, direction, length)
    axes = [axis for axis in range(direction.dim()) if axis != dim]
    if not axes or length.dim() != direction.dim():
        return NotImplemented
    to_length = (gradient * direction).sum(axes, keepdim=True) / norms
    to_direction = (gradient - direction * (to_length / norms)) * (length / norms)
    return to_direction.to(dtypes[0]), to_length.to(dtypes[1])
