"""Which calls are refused as not replayable, and which are accepted."""

import copy
import dataclasses
import functools
import itertools
import logging
import math
import operator
import random
import sys
import time
import warnings
import weakref

import numpy as np
import pytest
import torch
from state_harness import Box, Mode, Pair, Recorded, Scaled, X, hook, refusal
from torch import nn

from sirocco.capturing.state import observe

pytestmark = pytest.mark.usefixtures("no_grad")

SCALE = 2


class Finalized:
    def __del__(self):
        pass


def set_data(x):
    x.data = x + 1


ALIAS = random
ARRAY = np.zeros(3)
COUNTER = itertools.count()


@pytest.mark.parametrize(
    ("function", "reason"),
    [
        (lambda x: print(end=""), "print"),
        (lambda x: random.random(), "random"),
        (lambda x: random.uniform(0, 1), "random"),
        (lambda x: list(map(ALIAS.getrandbits, [8])), "getrandbits"),
        (lambda x: (lambda r: list(map(r.getrandbits, [8])))(random), "getrandbits"),
        (lambda x: sorted([8], key=random.getrandbits), "getrandbits"),
        (lambda x: list(map(getattr, [Scaled], ["offset"])), "getattr"),
        (lambda x: operator.attrgetter("offset")(Scaled), "attrgetter"),
        (lambda x: "{.offset}".format(Scaled), "str.format"),  # noqa: UP032
        (lambda x: globals()["SCALE"], "globals"),
        (lambda x: eval("SCALE"), "eval"),
        (lambda x: sys.modules[str(x.dtype)[:5]], "sys.modules"),
        (lambda x: [Box()][0].__dict__, "__dict__"),
        (lambda x: time.time(), "time.time"),
        (lambda x: logging.getLogger("state").error("once"), "logging"),
        (lambda x: warnings.warn("once", DeprecationWarning), "warn"),  # noqa: B028
        (lambda x: np.random.rand(), "rand"),
        (lambda x: ARRAY[0], "ARRAY is a numpy.ndarray"),
        (lambda x: next(COUNTER), "COUNTER is a itertools.count"),
        (lambda x: np.asarray(x), "numpy"),
        (lambda x: x.numpy(), "Tensor.numpy"),
        (lambda x: x.tolist(), "Tensor.tolist"),
        (lambda x: x.data_ptr(), "Tensor.data_ptr"),
        (lambda x: x.__dlpack__(), "__dlpack__"),
        (lambda x: f"{x}", "__repr__"),
        (lambda x: x._version, "_version"),
        (lambda x: torch.manual_seed(0), "torch"),
        (lambda x: torch.set_default_dtype(torch.float32), "set_default_dtype"),
        (lambda x: torch.set_grad_enabled(True), "is_grad_enabled"),
        (lambda x: x.requires_grad_(False), "requires_grad_"),
        (lambda x: setattr(x, "grad", None), "sets .grad"),
        (set_data, "sets .data"),
        (lambda x: torch.init_num_threads(), "init_num_threads"),
        (lambda x: weakref.ref(x, hook), "callback"),
        (lambda x: Finalized(), "finalizer"),
        (lambda x: (each for each in x), "generator"),
        (lambda x: lambda: x, "function"),
    ],
)
def test_refusals(function, reason, recwarn):
    warnings.simplefilter("always")
    found = refusal(function, X.clone())
    assert reason in found.reason
    assert found.file == __file__


def test_a_refusal_names_its_line_and_layers():
    class Noisy(nn.Module):
        def forward(self, x):
            return x + random.uniform(0, 1)

    model = nn.Sequential(nn.ReLU(), nn.Sequential(Noisy()))
    found = refusal(model, X)
    assert (found.file, found.line) == (__file__, Noisy.forward.__code__.co_firstlineno + 1)
    assert found.layers == (model, model[1], model[1][0])
    with observe() as usage:
        model(X)
    assert usage.refusals[0] == found._replace(reason=usage.refusals[0].reason)
    assert usage.layers == [
        (model, None),
        (model[0], model),
        (model[1], model),
        (model[1][0], model[1]),
    ]


def test_a_rehearsal_stops_before_a_side_effect(capsys):
    numbers = (each for each in range(9))
    log = []

    def stubborn(x):
        log.append(1)
        for _ in range(2):
            try:
                with torch.enable_grad():
                    next(numbers)
            except BaseException:
                pass
        print("once")

    assert "numbers is a generator" in refusal(stubborn, X).reason
    assert (next(numbers), log, capsys.readouterr().out) == (2, [1], "once\n")
    assert not torch.is_grad_enabled()


def test_a_warning_that_is_not_shown():
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        recorded = Recorded(lambda x: warnings.warn("hidden", stacklevel=1), X).settle(X)
        warnings.simplefilter("error")
        assert recorded.miss(X) is not None


def test_a_rehearsal_fills_no_cache():
    cached = functools.cache(lambda x: x + 1)
    assert "cache" in refusal(lambda x: cached(x * 2), X).reason
    assert cached.cache_info().currsize == 1


class Doubled(torch.autograd.Function):
    @staticmethod
    def forward(context, x):
        context.save_for_backward(x)
        return x * SCALE


def autocast(x):
    with torch.autocast("cpu"), torch.inference_mode():
        return x @ x


def choose_attention(x):
    with nn.attention.sdpa_kernel(nn.attention.SDPBackend.MATH):
        return nn.functional.scaled_dot_product_attention(*[x.view(1, 1, 2, 2)] * 3)


LOGGER = logging.getLogger("state")
D = torch.distributions


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x * np.sqrt(4) * np.prod(x.shape) * math.log(2),
        lambda x: LOGGER.debug("off"),
        lambda x: torch.ops.aten.add(x, x) + torch.ops.aten.neg.default(x),
        lambda x: torch.tensor([1.0]) + torch.finfo(x.dtype).min + torch.einsum("i,i", x, x),
        lambda x: copy.deepcopy(Pair([1], {"a": Mode.ONE})),
        lambda x: dataclasses.replace(Pair(x), second=x),
        lambda x: torch.cuda.is_available(),
        lambda x: D.Normal(x, x + 1).log_prob(x),
        lambda x: D.Categorical(logits=x).sample(),
        lambda x: D.kl_divergence(D.Bernoulli(logits=x), D.Bernoulli(logits=-x)),
        lambda x: D.MultivariateNormal(x, torch.eye(4)).entropy(),
        lambda x: D.TransformedDistribution(D.Normal(x, 1), [D.TanhTransform()]).log_prob(x / 4),
        lambda x: D.Independent(D.Beta(x + 1, x + 2), 1).rsample(),
        Doubled.apply,
        autocast,
        choose_attention,
    ],
)
def test_accepted(function):
    assert Recorded(function, X).settle(X).effects.stores == []


def test_native_code_leads_to_guarded_python(monkeypatch):
    recorded = Recorded(Doubled.apply, X).settle(X)
    monkeypatch.setitem(globals(), "SCALE", 3)
    assert "SCALE was 2 and is 3" in recorded.miss(X)


@pytest.mark.parametrize(
    "make",
    [
        lambda: nn.TransformerEncoder(
            nn.TransformerEncoderLayer(4, 2, 8, batch_first=True), 2
        ).eval(),
        lambda: nn.TransformerEncoderLayer(4, 2, 8),
        lambda: nn.LSTM(4, 4),
        lambda: nn.GRU(4, 4, batch_first=True),
        lambda: nn.Sequential(nn.Conv1d(3, 3, 1), nn.BatchNorm1d(3), nn.MaxPool1d(2), nn.GELU()),
        lambda: nn.Sequential(
            nn.Upsample(scale_factor=2), nn.GroupNorm(1, 3), nn.InstanceNorm1d(3)
        ),
        lambda: nn.Sequential(nn.ConvTranspose1d(3, 3, 2), nn.AdaptiveAvgPool1d(2), nn.RMSNorm(2)),
        lambda: nn.utils.parametrizations.weight_norm(nn.Linear(4, 4)),
    ],
)
def test_torch_layers(make):
    x = torch.ones(2, 3, 4)
    Recorded(make(), x).settle(x)
