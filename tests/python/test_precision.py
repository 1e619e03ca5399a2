"""Half-precision models, autocast, and weights that are narrower than what they multiply."""

import pytest
import torch
import transformers
from harness import EXACT, check, compiled, relative_error, sample
from torch.nn import functional

import sirocco

SMALL = {"vocab_size": 97, "num_hidden_layers": 1, "num_attention_heads": 4, "hidden_size": 64}


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16], ids=["bf16", "f16"])
@pytest.mark.parametrize("autocast", [False, True], ids=["converted", "autocast"])
@torch.no_grad()
def test_a_model_is_as_accurate_as_in_eager(dtype, autocast, device):
    config = transformers.BertConfig(**SMALL, intermediate_size=96)
    model = transformers.BertModel(config).to(device, torch.float32 if autocast else dtype).eval()
    tokens = torch.randint(0, 97, (2, 11), device=device)
    with torch.autocast(device.type, dtype, enabled=autocast):
        actual, expected = (each(tokens).last_hidden_state for each in (compiled(model), model))
    truth = model.double()(tokens).last_hidden_state
    assert actual.dtype == expected.dtype
    assert relative_error(actual, truth) <= 2 * relative_error(expected, truth)


def cast_only(x, weight, scales):
    return functional.linear(x, weight.to(x.dtype))


def scaled_before(x, weight, scales):
    return functional.linear(x, weight.to(x.dtype) * scales[:, :1])


def scaled_after(x, weight, scales):
    return functional.linear(x, weight.to(x.dtype)) * scales[:, 0]


def scaled_by_group(x, weight, scales):
    groups = weight.unflatten(1, (scales.shape[1], -1)).to(x.dtype)
    return functional.linear(x, (groups * scales[..., None]).flatten(1))


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=["f32", "bf16"])
@pytest.mark.parametrize("linear", [cast_only, scaled_before, scaled_after, scaled_by_group])
def test_int8_weights_are_read_by_the_matmul(linear, dtype, device):
    # Whole numbers and few bits, so that the order of a sum changes nothing.
    x = torch.randint(-4, 5, (1, 256), device=device).to(dtype)
    weight = sample(200, 256, dtype=torch.int8, device=device)
    scales = torch.randint(1, 16, (200, 4), device=device).to(dtype) / 8
    fast = check(linear, x, weight, scales, **EXACT)
    assert len(sirocco.explain(fast, x, weight, scales).kernels) == 1


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float16], ids=str)
@pytest.mark.parametrize("rows", [1, 20])
def test_packed_int8_product(rows, dtype, device):
    x = torch.randint(-4, 5, (rows, 128)).to(dtype)
    operands = x, sample(40, 128, dtype=torch.int8), torch.randint(1, 16, (40,)).to(dtype) / 8
    operands = [each.to(device) for each in operands]
    fast = check(lambda *each: torch._weight_int8pack_mm(*each), *operands, **EXACT)
    assert len(sirocco.explain(fast, *operands).kernels) == 1
