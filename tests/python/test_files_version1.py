"""data/version1.sir was saved once from `Model`, and every later version must read it."""

import collections
from pathlib import Path

import pytest
import torch
from harness import assert_same, sample

import sirocco

Best = collections.namedtuple("Best", ["value", "place"])


class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.embed = torch.nn.Embedding.from_pretrained(torch.arange(24.0).view(6, 4).cos())
        self.head = torch.nn.Linear(4, 6, bias=False)
        self.head.weight = self.embed.weight
        self.register_buffer("column", self.embed.weight[:, 1])
        self.register_buffer("calls", torch.zeros(()))

    def forward(self, ids, parts, scale=1.0, mode="soft"):
        self.calls += 1
        x = torch.nn.functional.layer_norm(self.embed(ids) + parts["shift"], [4]) * scale
        logits = self.head(x) + self.column
        if parts["shift"].sum() > 0:
            logits = logits.softmax(-1) if mode == "soft" else logits.relu()
        best = Best(logits.amax(), logits[: ids.shape[0] // 2 + 1].argmax(-1))
        return {"logits": logits * self.calls, "more": [best, ids.shape[0] * 2, None, 0.5]}


@torch.no_grad()
def test_reads_version_1(device):
    loaded = sirocco.load(Path(__file__).with_name("data") / "version1.sir", device)
    model = Model().to(device)
    for length, sign, scale in [(2, 1, 0.25), (9, 1, 3.0), (5, -1, 2.0)]:
        ids = torch.randint(6, (length,), device=device)
        parts = {"shift": sample(4, device=device).abs() * sign}
        actual = loaded(ids, parts, scale)
        assert_same(actual, model(ids, parts, scale))
        assert actual["more"][0].place is actual["more"][0][1]
    with pytest.raises(sirocco.Error, match='expected "soft"'):
        loaded(ids, parts, scale, "hard")
