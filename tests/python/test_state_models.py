"""The state of small Hugging Face models can be guarded, and their results rebuilt."""

import pytest
import torch
import transformers
from state_harness import Recorded

SMALL = {"vocab_size": 97, "num_hidden_layers": 2, "num_attention_heads": 2, "hidden_size": 16}
TOKENS = torch.arange(10).view(2, 5)
TEXT = {"input_ids": TOKENS, "attention_mask": (TOKENS != 9).long()}


def llama():
    config = transformers.LlamaConfig(**SMALL, intermediate_size=24)
    return transformers.LlamaForCausalLM(config).eval()


@pytest.mark.parametrize(
    ("config", "inputs"),
    [
        (transformers.BertConfig(**SMALL, intermediate_size=24), TEXT),
        (transformers.GPT2Config(**SMALL, bos_token_id=0, eos_token_id=0), TEXT),
        (transformers.LlamaConfig(**SMALL), {**TEXT, "output_hidden_states": True}),
        (
            transformers.T5Config(**SMALL, d_kv=8, d_ff=24),
            {**TEXT, "decoder_input_ids": TOKENS.clone()},
        ),
        (
            transformers.ViTConfig(**SMALL, intermediate_size=24, image_size=8, patch_size=4),
            {"pixel_values": torch.ones(1, 3, 8, 8)},
        ),
    ],
    ids=["bert", "gpt2", "llama", "t5", "vit"],
)
@torch.no_grad()
def test_outputs(config, inputs):
    model = transformers.AutoModel.from_config(config).eval()
    recorded = Recorded(model, **inputs).settle(**inputs)
    assert recorded.effects.stores == []
    actual, expected = recorded.replay(**inputs), model(**inputs)
    assert type(actual) is type(expected) and list(actual) == list(expected)
    assert actual.last_hidden_state is actual[0] and torch.equal(actual[0], expected[0])
    if "past_key_values" in expected:
        assert actual.past_key_values.get_seq_length() == 5
    model.train()
    assert "training" in recorded.miss(**inputs)


@pytest.mark.filterwarnings("ignore:`past_key_values` is deprecated")
@pytest.mark.parametrize("kind", ["dynamic", "static"])
@torch.no_grad()
def test_caches(kind):
    model = llama()
    cache = transformers.DynamicCache(config=model.config)
    if kind == "static":
        cache = transformers.StaticCache(config=model.config, max_cache_len=16)
    model(TOKENS, past_key_values=cache)
    inputs = {"input_ids": TOKENS[:, :1], "past_key_values": cache}
    recorded = Recorded(model, **inputs).settle(**inputs)
    keys = cache.layers[1].keys
    assert recorded.replay(**inputs).past_key_values is cache
    assert (cache.layers[1].keys is keys) == (kind == "static")
    assert len(recorded.effects.stores) == (0 if kind == "static" else 4)
    assert "kwargs['past_key_values'].layers[1].keys" in recorded.paths
    recorded.settle(**inputs)
