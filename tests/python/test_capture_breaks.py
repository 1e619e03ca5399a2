"""Branches on values, and code that cannot be replayed."""

import random

import numpy as np
import pytest
import torch
from harness import assert_same, counting, place_of
from torch import nn

import sirocco

pytestmark = pytest.mark.usefixtures("no_grad")


class Noisy(nn.Module):
    def __init__(self, effect):
        super().__init__()
        self.effect = effect
        self.layers = nn.ModuleList([nn.Linear(6, 6), nn.Sequential(nn.Linear(6, 6), nn.Tanh())])

    def forward(self, x):
        for layer in self.layers:
            x = layer(x)
        return x + self.effect(x)


def printing(x):
    print("called")
    return 1


def drawing(x):
    return random.random()


def through_numpy(x):
    return float(np.median(x.cpu().numpy()))


def test_each_side_of_a_branch_gets_a_variant(device):
    def function(x, total):
        total.add_(x)
        if total.sum() > 0:
            return x * 2
        total.mul_(0.5)
        return x - 1

    fast = sirocco.capture(function, strict=True)
    ours, theirs = torch.zeros(2, 4, device=device).clone()
    with counting() as counts:
        for step in (1, 1, -5, 1, 3, -9, 20, -1, -30):
            x = torch.full((4,), float(step), device=device)
            assert_same(fast(x, ours), function(x, theirs))
            assert_same(ours, theirs)
    assert counts["graphs_compiled"] == 2


@pytest.mark.parametrize(
    ("effect", "text"), [(printing, "print("), (drawing, "random()"), (through_numpy, "numpy()")]
)
def test_a_break_leaves_the_layers_under_it_compiled(effect, text, device, capsys):
    model = nn.Sequential(nn.Linear(6, 6), nn.Sequential(Noisy(effect), nn.ReLU())).to(device)
    fast = sirocco.capture(model)
    for call in range(6):
        x = torch.randn(3, 6, device=device)
        random.seed(call)
        with counting() as counts:
            actual = fast(x), random.random()
        printed = capsys.readouterr().out
        random.seed(call)
        assert_same(actual, (model(x), random.random()))
        assert printed == capsys.readouterr().out
        assert call < 3 or (counts["kernel_launches"] >= 4 and counts["graphs_compiled"] == 0)
    report = sirocco.explain(fast, x)
    assert len(report.graphs) == 4
    assert any("1.0 runs" in each and place_of(effect, text) in each for each in report.breaks)
    assert not any("_compiled_call_impl" in vars(module) for module in model.modules())
    with pytest.raises(sirocco.Unsupported, match=place_of(effect, text)):
        sirocco.capture(model, strict=True)(x)


def test_a_function_that_breaks_still_reaches_compiled_modules(capsys):
    layer, x = nn.Linear(6, 6), torch.randn(3, 6)

    @sirocco.capture
    def function(x, verbose):
        if verbose:
            print("called")
        return layer(x) + 1

    for verbose in [True] * 4 + [False] * 2:
        assert_same(function(x, verbose), layer(x) + 1)
    assert capsys.readouterr().out == "called\n" * 4
    broken, whole = (sirocco.explain(function, x, verbose) for verbose in (True, False))
    assert (len(broken.graphs), len(broken.breaks)) == (1, 1)
    assert (len(whole.graphs), len(whole.breaks)) == (1, 0)


def test_an_exception_under_a_break_leaves_no_trace():
    model = Noisy(printing)
    fast = sirocco.capture(model)
    for _ in range(4):
        fast(torch.randn(3, 6))
    with pytest.raises(RuntimeError, match="shapes cannot be multiplied"):
        fast(torch.randn(3, 7))
    assert not any("_compiled_call_impl" in vars(module) for module in model.modules())


def test_a_function_whose_guards_keep_failing_stops_recording():
    log = []

    def function(x):
        log.append(x.sum().item())
        return x * log[-1]

    fast = sirocco.capture(function)
    totals = []
    for step in range(200):
        x = torch.full((3,), float(step))
        assert_same(fast(x), x * 3 * step)
        totals.append(sirocco.stats()["recordings"])
    assert log == [3 * step for step in range(200)]
    assert totals[10] == totals[-1]
    assert "guards keep failing" in sirocco.explain(fast, x + 1).breaks[0]


def test_a_long_loop_that_values_steer_is_not_unrolled():
    body = nn.Sequential(*(nn.Tanh() for _ in range(100)))

    def function(x):
        for _ in range(40):
            x = body(x)
            if x.sum() < 0:
                break
        return x

    fast, x = sirocco.capture(function), torch.ones(3)
    fast(x)
    report = sirocco.explain(fast, x)
    assert len(report.graphs) == 1 and "40 values of tensors steer" in report.breaks[0]


def test_there_is_no_limit_on_variants_that_are_used():
    names = ["abs", "neg", "relu", "sign", "floor", "ceil", "trunc", "square", "clone", "round"]
    cases = [(name, dtype) for name in names for dtype in (torch.float32, torch.float64)]
    fast = sirocco.capture(lambda x, name: getattr(x, name)())
    for _ in range(5):
        with counting() as counts:
            for name, dtype in cases:
                x = torch.randn(4, dtype=dtype)
                assert_same(fast(x, name), getattr(x, name)())
    assert (counts["kernel_launches"], counts["graphs_compiled"]) == (len(cases), 0)


def test_the_checks_of_distributions_do_not_break(device):
    def function(mean, logits):
        normal = torch.distributions.Normal(mean, mean.exp(), validate_args=True)
        choice = torch.distributions.Categorical(logits=logits, validate_args=True)
        return normal.log_prob(mean * 2), choice.entropy(), normal.sample()

    fast = sirocco.capture(function)
    for seed in range(4):
        arguments = torch.randn(5, device=device), torch.randn(2, 3, device=device)
        torch.manual_seed(seed)
        actual = fast(*arguments)
        torch.manual_seed(seed)
        assert_same(actual, function(*arguments))
    report = sirocco.explain(fast, *arguments)
    assert (len(report.graphs), report.breaks) == (1, [])
    with pytest.raises(ValueError, match="loc"):
        fast(arguments[0] * torch.nan, arguments[1])
