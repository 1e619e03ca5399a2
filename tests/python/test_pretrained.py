"""Pretrained models, from the Hugging Face hub or its cache."""

import pytest
import torch
import transformers
from harness import compiled, counting, relative_error

SENTENCES = [
    "A warm wind blows from the desert across the sea.",
    "It rained.",
    "Compilers turn programs that people write into programs that machines run, and do it quickly.",
    "The harbour was empty, since every boat had left before dawn to follow the shoals north, "
    "and none was expected back until the weather turned.",
    "Seven is a prime number.",
]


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
def test_matches_eager_with_no_host_call(name, batch_sizes, compiles):
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token
    model = transformers.AutoModel.from_pretrained(name).eval()
    fast = compiled(model)
    with counting() as counts:
        for size in batch_sizes:
            batch = tokenizer(SENTENCES[:size], padding=True, return_tensors="pt")
            assert not batch["attention_mask"].all()
            actual, expected = (each(**batch).last_hidden_state for each in (fast, model))
            assert relative_error(actual, expected) < 1e-5
    assert counts["graphs_compiled"] == compiles
    assert counts["host_calls"] == counts["breaks"] == 0
