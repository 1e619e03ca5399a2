"""Small transformers with random weights."""

import pytest
import torch
import transformers
from harness import compiled, counting, relative_error

SMALL = {"vocab_size": 97, "num_hidden_layers": 2, "num_attention_heads": 4, "hidden_size": 64}


def padded_batch(rows, length, device):
    lengths = torch.randint(length // 2, length, (rows, 1))
    return {
        "input_ids": torch.randint(0, 97, (rows, length), device=device),
        "attention_mask": (torch.arange(length) < lengths).long().to(device),
    }


@pytest.mark.parametrize(
    "config",
    [
        transformers.BertConfig(**SMALL, intermediate_size=96),
        transformers.GPT2Config(**SMALL, bos_token_id=0, eos_token_id=0),
    ],
    ids=["bert", "gpt2"],
)
@torch.no_grad()
def test_unseen_sizes_after_two_compiles(config, device):
    model = transformers.AutoModel.from_config(config).to(device).eval()
    fast = compiled(model)
    with counting() as counts:
        for rows, length in ((2, 9), (3, 14), (5, 21), (2, 35)):
            batch = padded_batch(rows, length, device)
            actual, expected = (each(**batch).last_hidden_state for each in (fast, model))
            assert relative_error(actual, expected) < 1e-5
    assert counts["graphs_compiled"] == 2


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=["f32", "bf16"])
@torch.no_grad()
def test_llama_decodes_with_a_static_cache(dtype, device):
    config = transformers.LlamaConfig(**SMALL, intermediate_size=96, num_key_value_heads=2)
    model = transformers.LlamaForCausalLM(config).to(device, dtype).eval()
    tokens = torch.randint(0, 97, (2, 10), device=device)

    def decode(step):
        cache = transformers.StaticCache(config=config, max_cache_len=16)
        model(tokens[:, :6], past_key_values=cache)
        logits = [step(tokens[:, i : i + 1], past_key_values=cache).logits for i in range(6, 10)]
        return torch.cat(logits), cache.layers[1].keys

    with counting() as counts:
        actual = decode(compiled(model))
    assert counts["graphs_compiled"] == 1
    expected = decode(model)
    model.double()
    for ours, eagers, truth in zip(actual, expected, decode(model), strict=True):
        limit = 2 * relative_error(eagers, truth) + 2 * torch.finfo(dtype).eps
        assert relative_error(ours, truth) <= limit
