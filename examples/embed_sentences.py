"""Embeds sentences with MiniLM through both front ends, and compares with eager PyTorch.

Usage: python examples/embed_sentences.py [SENTENCE ...]
"""

import functools
import statistics
import sys
import time
import timeit
from collections.abc import Callable
from typing import Any

import torch
from transformers import AutoModel, AutoTokenizer

import sirocco

MODEL = "sentence-transformers/all-MiniLM-L6-v2"
SENTENCES = [
    "A hot wind blows in from the desert.",
    "The breeze off the Sahara is warm and dry.",
    "The compiler fuses several operations into one kernel.",
    "She left her umbrella on the train.",
]
WAYS: dict[str, Callable[[torch.nn.Module], Any]] = {
    "sirocco.capture": lambda model: sirocco.capture(model, strict=True),
    "torch.compile": lambda model: torch.compile(
        model, backend="sirocco", options={"strict": True}
    ),
}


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

    expected = embed(model, batch)

    print("\nSimilarity to the first sentence:")
    for sentence, similarity in zip(sentences, expected @ expected[0], strict=True):
        print(f"  {similarity:5.2f}  {sentence}")

    print(f"\n{'':16}{'First result':>14}{'Per call':>12}{'Error':>10}")
    for name, wrap in WAYS.items():
        start = time.perf_counter()
        call = functools.partial(embed, wrap(model), batch)
        launches = sirocco.stats()["kernel_launches"]
        embeddings = call()
        if sirocco.stats()["kernel_launches"] == launches:  # A recorded call runs in eager.
            embeddings = call()
        first_result = time.perf_counter() - start
        error = (embeddings - expected).abs().max() / expected.abs().max()
        print(f"{name:16}{first_result:12.2f} s{milliseconds_per_call(call):9.2f} ms{error:10.1e}")
    print(f"{'eager':30}{milliseconds_per_call(lambda: embed(model, batch)):9.2f} ms")
    print("\nThe first result includes tracing, and compiling what is not in the cache.")
    print("The error is the largest difference from eager over the largest value.")


if __name__ == "__main__":
    main(sys.argv[1:] or SENTENCES)
