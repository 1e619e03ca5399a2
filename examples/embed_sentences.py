"""Embeds sentences with MiniLM, compiled by Sirocco, and compares with eager PyTorch.

Usage: python examples/embed_sentences.py [SENTENCE ...]
"""

import statistics
import sys
import time
import timeit
from collections.abc import Callable

import torch
from transformers import AutoModel, AutoTokenizer

MODEL = "sentence-transformers/all-MiniLM-L6-v2"
SENTENCES = [
    "A hot wind blows in from the desert.",
    "The breeze off the Sahara is warm and dry.",
    "The compiler fuses several operations into one kernel.",
    "She left her umbrella on the train.",
]


def embed(
    model: Callable[..., dict[str, torch.Tensor]], batch: dict[str, torch.Tensor]
) -> torch.Tensor:
    """Returns one unit vector for each sentence: the mean over its tokens."""
    tokens = model(**batch)["last_hidden_state"]
    total = (tokens * batch["attention_mask"].unsqueeze(-1)).sum(dim=1)
    return torch.nn.functional.normalize(total, dim=1)


def milliseconds_per_call(call: Callable[[], object]) -> float:
    return 1e3 * statistics.median(timeit.repeat(call, number=1, repeat=30))


@torch.no_grad()
def main(sentences: list[str]) -> None:
    model = AutoModel.from_pretrained(MODEL).eval()
    tokenizer = AutoTokenizer.from_pretrained(MODEL)
    batch = dict(tokenizer(sentences, padding=True, truncation=True, return_tensors="pt"))

    start = time.perf_counter()
    fast = torch.compile(model, backend="sirocco", options={"strict": True})
    embeddings = embed(fast, batch)
    first_result = time.perf_counter() - start

    expected = embed(model, batch)
    error = (embeddings - expected).abs().max() / expected.abs().max()
    fast_ms = milliseconds_per_call(lambda: embed(fast, batch))
    eager_ms = milliseconds_per_call(lambda: embed(model, batch))

    print("\nSimilarity to the first sentence:")
    for sentence, similarity in zip(sentences, embeddings @ embeddings[0], strict=True):
        print(f"  {similarity:5.2f}  {sentence}")
    print(f"\nFirst result:  {first_result:.1f} s, tracing and compiling included")
    print(f"Time per call: {fast_ms:.2f} ms, against {eager_ms:.2f} ms in eager")
    print(f"Error:         {error:.1e} (largest difference from eager over largest value)")


if __name__ == "__main__":
    main(sys.argv[1:] or SENTENCES)
