"""Saving captured functions."""

import dataclasses
import random

import pytest
import torch
import transformers
from harness import assert_same, place_of, sample

import sirocco

pytestmark = pytest.mark.usefixtures("no_grad")


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.sir"


def saved(path, function, *calls):
    fast = sirocco.capture(function)
    for args in calls:
        fast(*args)
    return sirocco.save(fast, path), sirocco.load(path)


def test_keeps_sizes_and_branches(path, device):
    def function(x):
        if x.shape[0] > 5:
            return x[:5]
        return x * 2 if x.sum() > 0 else x - 1

    def filled(length, value):
        return torch.full((length,), value, device=device)

    covered, loaded = saved(path, function, *[(filled(n, 1.0),) for n in (2, 3)])
    assert covered == loaded.coverage.rstrip()
    assert "s0 is from 1 to 5" in covered
    assert place_of(function, "x.sum()") in covered
    assert_same(loaded(filled(4, 3.0)), filled(4, 6.0))
    with pytest.raises(sirocco.Error, match=place_of(function, "x.sum()")):
        loaded(filled(4, -3.0))
    with pytest.raises(sirocco.Error, match=r"is f32\[6\].* with s0 in 1..5"):
        loaded(filled(6, 1.0))

    calls = [(filled(*each),) for each in [(2, 1.0), (3, 1.0), (3, -1.0), (7, 1.0)]]
    _, loaded = saved(path, function, *calls)
    for x in (filled(1, 2.0), filled(5, -2.0), filled(90, 2.0)):
        assert_same(loaded(x=x), function(x))


def test_keeps_defaults_constants_and_numbers(path):
    def function(x, scale=1.0, count=2, mode="sum", mask=None, *more):
        y = x * scale + count + sum(more)
        y = y if mask is None else y * mask
        return getattr(y, mode)(), count + 1, scale

    x = sample(3)
    calls = [(x,), (x, 0.5, 3), (x, 1.5, 4), (x, 1.5, 4, "mean"), (x, 1.0, 2, "sum", x + 2, x + 1)]
    _, loaded = saved(path, function, *calls)
    for args, kwargs in [
        ((x,), {"mask": None}),
        ((x, 7.25), {"count": 11}),
        ((x,), {"mode": "mean"}),
        ((x, 1.0, 2, "sum", x + 2, x * 3), {}),
    ]:
        actual, expected = loaded(*args, **kwargs), function(*args, **kwargs)
        assert_same(actual, expected)
        assert list(map(type, actual)) == list(map(type, expected))
    with pytest.raises(sirocco.Error, match='\'mode\' is "max"; expected "mean"'):
        loaded(x, mode="max")


def test_checks_arguments_that_only_python_looked_at(path):
    weight = sample(2)

    def function(x, like, twin):
        return x * like.shape[0] + (x is twin), like, weight

    x, like = sample(3), sample(4)
    _, loaded = saved(path, function, (x, like, x))
    y = sample(3)
    assert_same(loaded(y, like, y), function(y, like, y))
    with pytest.raises(sirocco.Error, match=r"'like' is f32\[5\]; expected f32\[4\]"):
        loaded(y, sample(5), y)
    with pytest.raises(sirocco.Error, match="expected the same one as 'x'"):
        loaded(y, like, x)


@dataclasses.dataclass
class Batch:
    x: torch.Tensor
    shifts: list


def test_objects_become_data(path):
    def function(batch):
        return Batch(batch.x + batch.shifts[0], []), batch.x.max(0)

    x = sample(2, 3)
    _, loaded = saved(path, function, (Batch(x, [1]),))
    for batch in (Batch(x, [1]), {"x": x, "shifts": (1,)}):
        made, best = loaded(batch)
        assert_same((made.x, best.values, best[1]), (x + 1, *x.max(0)))
        assert made.shifts == []


def test_saves_the_state_as_it_is_now(path):
    model = torch.nn.Sequential(torch.nn.Linear(3, 3), torch.nn.GELU())
    fast, x = sirocco.capture(model), -torch.ones(2, 3)
    with pytest.raises(sirocco.Error, match="no recording to save"):
        sirocco.save(fast, path)
    with torch.autocast("cpu"):
        fast(x)
    fast(x)
    model.double()
    with pytest.raises(sirocco.Error, match="has changed since it was last called"):
        sirocco.save(fast, path)
    fast(x.double())
    model[1].approximate = "tanh"
    fast(x.double())
    model[0].weight.fill_(1)
    covered = sirocco.save(fast, path)
    assert "variant 1" not in covered
    assert "autocast" in covered and "approximate was 'none' and is 'tanh'" in covered
    assert_same(sirocco.load(path)(x.double()), model(x.double()))


def test_holds_the_numbers_of_python_that_vary(path):
    state = {}
    fast, x = sirocco.capture(lambda x: (x * state["a"] + state["n"], state["n"])), sample(2)
    for state["a"], state["n"] in [(0.5, 2), (1.5, 3)]:
        fast(x)
    state.update(a=2.5, n=4)
    sirocco.save(fast, path)
    assert_same(sirocco.load(path)(x), (x * 2.5 + 4, 4))


def test_refuses_what_only_python_can_do(path):
    def stores(x, log):
        log["last"] = x + 1

    def draws(x):
        return torch.randn_like(x)

    def is_impure(x):
        return x + random.random()

    x = sample(2)
    for function, args, problem in [
        (stores, (x, {}), r"the call sets:\s+args\[1\]\['last'\]"),
        (draws, (x,), place_of(draws, "randn_like")),
        (is_impure, (x,), place_of(is_impure, "random()")),
        (lambda x, f: f(x), (x, torch.neg), "the argument 'f' is a builtin"),
        (lambda x: (x + 1, range(3)), (x,), r"the result\[1\] is a range"),
    ]:
        with pytest.raises(sirocco.Unsupported, match=problem):
            saved(path, function, args)
    with pytest.raises(TypeError, match="got a function"):
        sirocco.save(draws, path)
    assert not path.exists()


@pytest.mark.parametrize("freeze", [False, True])
def test_a_convolution(path, device, freeze):
    layers = torch.nn.Conv2d(3, 16, 3), torch.nn.BatchNorm2d(16), torch.nn.MaxPool2d(2)
    model, x = torch.nn.Sequential(*layers).eval().to(device), sample(1, 3, 9, 9, device=device)
    fast = sirocco.capture(model, freeze=freeze)
    fast(x)
    sirocco.save(fast, path)
    loaded = sirocco.load(path)
    assert ("fixed" in sirocco.explain(loaded, x).graphs[0].source) == freeze
    assert_same(loaded(x), model(x))


def test_a_transformer_padded_or_not(path):
    config = transformers.BertConfig(
        vocab_size=30, hidden_size=8, num_hidden_layers=1, num_attention_heads=2
    )
    model = transformers.BertModel(config).eval()

    def batch(rows, length, is_padded):
        mask = torch.ones(rows, length, dtype=torch.long)
        mask[0, -1] = not is_padded
        return torch.randint(30, (rows, length)), mask

    _, loaded = saved(path, model, batch(2, 3, True), batch(3, 5, True), batch(3, 5, False))
    for ids, mask in (batch(4, 9, True), batch(7, 2, False)):
        actual = loaded(input_ids=ids, attention_mask=mask, token_type_ids=None)
        assert_same(dict(actual), dict(model(ids, mask)))


def test_a_call_that_fails_after_a_write_raises_its_version(path):
    fast = sirocco.capture(lambda x, index: x.add_(1)[index])
    x = torch.zeros(3)
    fast(x, torch.tensor([1]))
    sirocco.save(fast, path)
    version = x._version
    with pytest.raises(IndexError):
        sirocco.load(path)(x, torch.tensor([7]))
    assert x.tolist() == [2, 2, 2] and x._version > version
