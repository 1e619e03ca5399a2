"""What only the real cuBLASLt and cuDNN can show. The sizes are large enough to reach them."""

import math

import pytest
import torch
import torch.nn.functional as F
from harness import compiled, relative_error, sample
from torch.nn.attention import SDPBackend, sdpa_kernel

HALVES = pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
BATCH, HEADS, ROWS = 8, 12, 500


def attend(q, k, v, mask=None, **options):
    return F.scaled_dot_product_attention(q, k, v, mask, **options)


def attention_operands(keys, dtype, device):
    return [sample(BATCH, HEADS, n, 64, dtype=dtype, device=device) for n in (ROWS, keys, keys)]


def assert_near_f64(actual, function, *args):
    """Eager may call the same library, so f64 is the judge."""
    with sdpa_kernel(SDPBackend.MATH):
        truth = function(*[each.double() for each in args])
    assert relative_error(actual, truth) < 8 * torch.finfo(actual.dtype).eps


@HALVES
@pytest.mark.parametrize("keys", [504, 501], ids=["in place", "staged"])
def test_wholly_masked_rows_give_zeros(keys, dtype, device):
    mask = sample(BATCH, 1, ROWS, keys, dtype=dtype, device=device)
    mask[0] = mask[:, :, 3] = mask[:, :, -1] = -math.inf
    mask[:, :, 4, :-1] = -math.inf  # Every block of keys is masked but the last.
    args = *attention_operands(keys, dtype, device), mask
    actual = compiled(attend)(*args)
    assert not actual[0].any() and not actual[:, :, [3, -1]].any()
    assert_near_f64(actual, attend, *args)


@HALVES
def test_a_row_masked_with_the_lowest_number_spoils_no_other(dtype, device):
    mask = torch.zeros(BATCH, 1, 1, 504, dtype=dtype, device=device)
    mask[0] = mask[..., :200] = torch.finfo(dtype).min
    args = *attention_operands(504, dtype, device), mask
    actual = compiled(attend)(*args)
    assert actual.isfinite().all()
    assert_near_f64(actual[1:], attend, *[each[1:] for each in args])


@HALVES
def test_nan_beyond_the_last_key_of_a_mask_is_not_read(dtype, device):
    """A staged row is padded to 504, where the call before has left its own mask."""
    fast = compiled(attend, dynamic=False)
    args = attention_operands(497, dtype, device)
    padded = torch.full((BATCH, 1, ROWS, 504), math.nan, dtype=dtype, device=device)
    poison = *attention_operands(503, dtype, device), padded[..., :503].contiguous()
    in_place = padded[..., :497].normal_()
    for mask in (in_place.contiguous(), in_place):
        fast(*poison)
        assert_near_f64(fast(*args, mask), attend, *args, mask)


@pytest.mark.parametrize("scale", [-0.125, 0.0])
def test_attention_with_a_scale_that_is_not_positive(scale, device):
    def function(q, k, v):
        return attend(q, k, v, scale=scale, is_causal=True)

    args = attention_operands(ROWS, torch.float16, device)
    assert_near_f64(compiled(function)(*args), function, *args)


@pytest.mark.parametrize("leading", [(1 << 16, 1), (1, 1 << 16)])
def test_attention_with_more_batches_or_heads_than_cudnn_can_launch(leading, device):
    args = [sample(*leading, 24, 8, dtype=torch.float16, device=device) for _ in range(3)]
    assert_near_f64(compiled(attend)(*args), attend, *args)


def test_more_matrices_than_a_grid_has_rows(device):
    a = sample(1 << 16, 12, 136, dtype=torch.float16, device=device)
    assert_near_f64(compiled(torch.bmm)(a, a.mT), torch.bmm, a, a.mT)


@pytest.mark.parametrize("dtype", [torch.float16, torch.float32])
def test_each_operand_of_a_linear_layer_may_be_misaligned(dtype, device):
    def at(offset, *shape):
        return sample(offset + math.prod(shape), dtype=dtype, device=device)[offset:].view(shape)

    fast = compiled(F.linear)
    for x, w, bias in ((0, 0, 0), (0, 0, 1), (0, 0, 2), (1, 0, 0), (0, 1, 0), (2, 1, 4)):
        args = at(x, 2048, 512), at(w, 1024, 512), at(bias, 1024)
        assert_near_f64(fast(*args), F.linear, *args)


def test_the_caller_captures_each_library(device):
    def function(image, kernel, weight):
        rows = F.linear(F.conv2d(image, kernel).flatten(2).mT, weight)
        heads = rows.unflatten(2, (HEADS, 64)).transpose(1, 2)
        return attend(heads, heads, heads)

    shapes = (BATCH, 16, 24, 24), (256, 16, 3, 3), (HEADS * 64, 256)
    args = [sample(*shape, dtype=torch.float16, device=device) / 8 for shape in shapes]
    fast = compiled(function)
    fast(*args)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        result = fast(*args)
    args[0].neg_()
    graph.replay()
    assert_near_f64(result, function, *args)
