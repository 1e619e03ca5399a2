"""`generate` on captured models with random weights."""

import inspect

import peft
import pytest
import torch
import transformers
from harness import assert_same, counting

import sirocco

SMALL = {"vocab_size": 97, "num_hidden_layers": 2, "num_attention_heads": 4, "hidden_size": 64}


def llama():
    config = transformers.LlamaConfig(**SMALL, intermediate_size=96, num_key_value_heads=2)
    return transformers.LlamaForCausalLM(config)


def gpt2():
    return transformers.GPT2LMHeadModel(
        transformers.GPT2Config(**SMALL, bos_token_id=0, eos_token_id=0)
    )


def lora():
    config = peft.LoraConfig(
        task_type="CAUSAL_LM", target_modules=["q_proj"], init_lora_weights=False
    )
    return peft.get_peft_model(llama(), config)


def generate(model, prompt, tokens, **settings):
    settings |= {"min_new_tokens": tokens, "max_new_tokens": tokens, "pad_token_id": 0}
    mask = torch.ones_like(prompt)
    return model.generate(input_ids=prompt, attention_mask=mask, do_sample=False, **settings)


@pytest.mark.parametrize("make", [llama, gpt2, lora])
def test_one_symbolic_recording_serves_every_later_token(make, device):
    model, prompt = make().to(device).eval(), torch.randint(1, 97, (1, 5), device=device)
    fast = sirocco.capture(model, strict=True)
    generate(fast, prompt, 4)
    with counting() as counts:
        actual = generate(fast, prompt, 20)
    assert_same(actual, generate(model, prompt, 20))
    assert counts["graphs_compiled"] == 0
    assert counts["kernel_launches"] > 20


def test_a_static_cache_changes_in_place(device):
    model, prompt = llama().to(device).eval(), torch.randint(1, 97, (1, 5), device=device)
    fast = sirocco.capture(model, strict=True)
    keyword = (
        "cache" if "cache" in inspect.signature(model.forward).parameters else "past_key_values"
    )

    def using(cache):
        return {keyword: cache, "disable_compile": True}

    ours, theirs = (transformers.StaticCache(config=model.config, max_cache_len=32) for _ in "ab")
    generate(fast, prompt, 4, **using(ours))
    keys = ours.layers[1].keys
    ours.reset()
    with counting() as counts:
        actual = generate(fast, prompt, 20, **using(ours))
    assert_same(actual, generate(model, prompt, 20, **using(theirs)))
    assert counts["graphs_compiled"] <= 1  # The prompt, now that the cache has its tensors.
    assert ours.layers[1].keys is keys
    assert_same(keys, theirs.layers[1].keys)
