"""One round of the soak: models are built, called from many threads, and dropped."""

import builtins
import random
import types
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import torch
from torch import Tensor, nn

import sirocco

_WORDS = 16_384  # So that a model that outlives its round shows: its table takes 4 MB.
_WIDTH = 64

type Model = Callable[[Tensor], Tensor]


class Tagger(nn.Module):
    """Each row of its result follows from one word, so one eager call answers for every size."""

    def __init__(self, scale: float = 1.0) -> None:
        super().__init__()
        self.table = nn.Embedding(_WORDS, _WIDTH)
        self.hidden = nn.Linear(_WIDTH, _WIDTH)
        self.norm = nn.LayerNorm(_WIDTH)
        self.tags = nn.Linear(_WIDTH, 10)
        self.scale = scale  # It is a constant of a kernel, so each value has its own code.

    def forward(self, words: Tensor) -> Tensor:
        hidden = self.norm(nn.functional.gelu(self.hidden(self.table(words))))
        scores: Tensor = self.tags(hidden) * self.scale
        return scores.softmax(-1)


def _compiled(function: Model, freeze: bool = False) -> Model:
    options: Any = {"strict": True, "freeze": freeze}
    fast = torch.compile(function, backend="sirocco", dynamic=True, options=options)
    # While torch traces, it patches nn.Module for every thread. So it does that before they start.
    for size in (1, 5):
        fast(torch.zeros(size, dtype=torch.int64))
    return fast


def _new_function(scale: float) -> Model:
    """Dynamo keeps a graph with the code that it traced, and this one's code is its own."""

    def spread(words: Tensor) -> Tensor:
        return (words[:, None] % 7 * 0.125).sin()

    code = spread.__code__
    constants = tuple(scale if each == 0.125 else each for each in code.co_consts)
    return types.FunctionType(code.replace(co_consts=constants), {"__builtins__": builtins})


def _build(scale: float, function: Model) -> list[tuple[Model, Model]]:
    """Gives each model in eager and compiled."""
    first, second, third, fourth = Tagger(scale), Tagger(-scale), Tagger(), Tagger()
    return [
        (first, sirocco.capture(first, strict=True)),
        (second, sirocco.capture(second, strict=True, freeze=True)),
        # These two graphs last, and serve each round's weights.
        (third, _compiled(third)),
        (fourth, _compiled(fourth, freeze=True)),
        (function, _compiled(function)),
    ]


def run_round(number: int, calls: int, sizes: int, pool: ThreadPoolExecutor) -> int:
    """Calls at sizes from 1 to `sizes`, each about as often. Gives how many answers were wrong."""
    words = torch.randint(_WORDS, (sizes,))
    scale = 1 + number / 1024
    function = _new_function(scale)
    with torch.no_grad():
        models = [(fast, eager(words)) for eager, fast in _build(scale, function)]
    choice = random.Random(number)
    jobs = [(*choice.choice(models), (number * calls + i) % sizes + 1) for i in range(calls)]
    choice.shuffle(jobs)

    def is_wrong(job: tuple[Model, Tensor, int]) -> bool:
        fast, expected, size = job
        with torch.no_grad():
            result = fast(words[:size].clone())
        expected = expected[:size]
        return result.shape != expected.shape or not torch.allclose(result, expected, atol=1e-6)

    wrong = sum(pool.map(is_wrong, jobs))
    # With any backend, Dynamo holds on to the code that it has traced.
    torch._C._dynamo.eval_frame.reset_code(function.__code__)
    return wrong
