"""Pretrained models, from the Hugging Face hub or its cache."""

import pytest
import torch
import transformers
from harness import compiled, counting, relative_error

import sirocco

SENTENCES = [
    "A warm wind blows from the desert across the sea.",
    "It rained.",
    "Compilers turn programs that people write into programs that machines run, and do it quickly.",
    "The harbour was empty, since every boat had left before dawn to follow the shoals north, "
    "and none was expected back until the weather turned.",
    "Seven is a prime number.",
]


@pytest.mark.parametrize(
    "wrap",
    [compiled, lambda model: sirocco.capture(model, strict=True)],
    ids=["compile", "capture"],
)
@pytest.mark.parametrize(
    ("name", "batch_sizes", "compiles"),
    [
        ("sentence-transformers/all-MiniLM-L6-v2", [3], 1),
        ("google-bert/bert-base-uncased", [2, 3, 4, 5], 2),
        ("openai-community/gpt2", [3], 1),
    ],
    ids=["minilm", "bert", "gpt2"],
)
@torch.no_grad()
def test_matches_eager_with_no_host_call(name, batch_sizes, compiles, wrap):
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token
    model = transformers.AutoModel.from_pretrained(name).eval()
    fast = wrap(model)
    with counting() as counts:
        for size in batch_sizes:
            batch = tokenizer(SENTENCES[:size], padding=True, return_tensors="pt")
            assert not batch["attention_mask"].all()
            fast(**batch)  # Capture records this call, which runs in eager.
            actual, expected = (each(**batch).last_hidden_state for each in (fast, model))
            assert relative_error(actual, expected) < 1e-5
    assert counts["graphs_compiled"] == compiles
    assert counts["kernel_launches"] > 0
    assert counts["host_calls"] == counts["breaks"] == 0


@pytest.mark.parametrize("name", ["openai-community/gpt2", "HuggingFaceTB/SmolLM2-135M-Instruct"])
def test_captured_generate_gives_eagers_tokens(name):
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    model = transformers.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
    prompt = tokenizer(SENTENCES[3][:60], return_tensors="pt")

    class Counter(transformers.LogitsProcessor):
        def __call__(self, tokens, scores):
            totals.append(sirocco.stats())
            return scores

    for cache in (None, "static"):
        settings = {"max_new_tokens": 12, "do_sample": False, "cache_implementation": cache}
        settings |= {"min_new_tokens": 12, "pad_token_id": 0, **prompt}
        fast, totals = sirocco.capture(model, strict=True), []
        actual = fast.generate(**settings, logits_processor=[Counter()])
        assert actual.tolist() == model.generate(**settings).tolist()
        assert totals[2]["graphs_compiled"] == totals[-1]["graphs_compiled"]
        assert totals[-2]["kernel_launches"] < totals[-1]["kernel_launches"]
