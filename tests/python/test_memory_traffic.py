"""What saves the CPU passes over memory."""

import re
from pathlib import Path

import pytest
import torch
import torch.nn.functional as F
from harness import assert_same, captured, counting, sample

import sirocco


def rotated(x, cos, sin):
    first, second = x.chunk(2, -1)
    return x * cos + torch.cat([-second, first], -1) * sin


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_a_large_rotary_embedding_is_one_kernel(dtype):
    args = [sample(101, heads, 96, dtype=dtype) for heads in (5, 1, 1)]
    fast = sirocco.capture(rotated, strict=True)
    fast(*args)
    with counting() as counts:
        assert torch.equal(fast(*args), rotated(*args))
    assert counts["kernel_launches"] == 1


@pytest.mark.parametrize("tokens", [1, 37])
def test_products_and_reductions_read_swapped_halves(tokens):
    def function(q, k, cos, sin, weight):
        return [
            F.scaled_dot_product_attention(rotated(q, cos, sin), rotated(k, cos, sin), k),
            torch.cat(q.chunk(2, -1)[::-1], -1) @ weight,
            torch.cat([k[..., 40:56], cos[..., :16].expand(2, 3, -1, -1)], -1).softmax(-1),
            torch.cat([q[..., 32:], k[..., :32]], -1)[..., 5:] + 1,
        ]

    shapes = (2, 3, tokens, 64), (2, 3, tokens, 64), (tokens, 64), (tokens, 64), (64, 5)
    args = [sample(*shape, dtype=torch.float64) for shape in shapes]
    assert_same(captured(function)(*args), function(*args))


def flags_at(address):
    pattern = r"^(\w+)-(\w+) .*?^VmFlags:(.*?)$"
    for begin, end, flags in re.findall(pattern, Path("/proc/self/smaps").read_text(), re.M | re.S):
        if int(begin, 16) <= address < int(end, 16):
            return flags.split()
    return []


@pytest.mark.skipif(
    not Path("/sys/kernel/mm/transparent_hugepage").exists(), reason="Linux has no huge pages here"
)
def test_a_large_result_asks_for_huge_pages():
    x, y = sample(3000, 1), sample(3000)
    result = captured(lambda x, y: x + y)(x, y)
    assert torch.equal(result, x + y)
    assert "hg" in flags_at(result[1500].data_ptr())
