"""A captured function sees the Python state that eager sees, and leaves the same behind."""

import abc
import collections
import contextlib
import contextvars
import dataclasses
import functools
import gc
import itertools
import logging
import os
import random
import sys
import threading
import time
import typing
import warnings
import weakref

import numpy as np
import peft
import pytest
import torch
import transformers
from harness import assert_same, counting, sample
from torch import nn

import sirocco
from sirocco.recorder import Recorder

SCALE = 2
CALLS = 0


pytestmark = pytest.mark.usefixtures("no_grad")


@pytest.fixture
def x(device):
    return torch.randn(3, 4, device=device)


def replays(fast, *args, **kwargs):
    """Gives the result of a call that must run compiled code and record nothing."""
    with counting() as counts:
        result = fast(*args, **kwargs)
    assert counts["kernel_launches"] > 0 and counts["graphs_compiled"] == counts["breaks"] == 0
    return result


def warmed(function, *args, **kwargs):
    fast = sirocco.capture(function, strict=True)
    for _ in range(3):
        fast(*args, **kwargs)
    replays(fast, *args, **kwargs)
    return fast


# Stale state.

VARIABLE = contextvars.ContextVar("variable", default=1)


@dataclasses.dataclass
class Config:
    gain: float = 1.0


class Net(nn.Module):
    offset = 1

    def __init__(self, bonus=1):
        super().__init__()
        self.fc = nn.Linear(4, 4)
        self.act = nn.functional.relu
        self.config = Config()
        self.gains = [1, 2]
        self.weight_2 = 3
        self.register_buffer("shift", torch.ones(4))
        self.bonus = lambda: bonus

    def forward(self, x):
        y = self.act(self.fc(x)) * SCALE * self.config.gain + self.offset + self.shift
        y = y * sum(self.gains) * getattr(self, f"weight_{x.dim()}") + self.bonus()
        y = y + int(os.environ.get("CAPTURE_TEST", "0")) + VARIABLE.get()
        return -y if self.training else y


def double(module, args, result):
    return result * 2


CHANGES = {
    "global": lambda m, p: p.setitem(globals(), "SCALE", 3),
    "cell": lambda m, p: setattr(m.bonus.__closure__[0], "cell_contents", 5),
    "attribute": lambda m, p: setattr(m.config, "gain", 0.5),
    "object": lambda m, p: setattr(m, "config", Config(4.0)),
    "computed attribute": lambda m, p: setattr(m, "weight_2", 5),
    "class attribute": lambda m, p: p.setattr(Net, "offset", 7),
    "shadowed class attribute": lambda m, p: setattr(m, "offset", 7),
    "method": lambda m, p: p.setattr(nn.Linear, "forward", lambda self, x: x),
    "own forward": lambda m, p: setattr(m.fc, "forward", torch.sin),
    "function": lambda m, p: setattr(m, "act", torch.tanh),
    "library": lambda m, p: p.setattr(nn.functional, "linear", lambda x, w, b: x + b),
    "list": lambda m, p: m.gains.append(3),
    "train": lambda m, p: m.train(),
    "hook": lambda m, p: m.fc.register_forward_hook(double),
    "top hook": lambda m, p: m.register_forward_pre_hook(lambda m, args: args[0] + 1),
    "environment": lambda m, p: p.setenv("CAPTURE_TEST", "4"),
    "context": lambda m, p: VARIABLE.set(VARIABLE.get() + 1),
    "parameter": lambda m, p: setattr(m.fc, "weight", nn.Parameter(m.fc.weight + 1)),
    "no bias": lambda m, p: setattr(m.fc, "bias", None),
    "data": lambda m, p: setattr(m.fc.weight, "data", m.fc.weight + 1),
    "buffer": lambda m, p: setattr(m, "shift", m.shift * 5),
    "layer": lambda m, p: setattr(m, "fc", nn.Linear(4, 4).to(m.shift.device)),
}


@pytest.mark.parametrize("change", CHANGES)
def test_changed_state(change, x, monkeypatch):
    model = Net().to(x.device).eval()
    fast = warmed(model, x)
    old = model(x)
    CHANGES[change](model, monkeypatch)
    assert not torch.equal(model(x), old)
    assert_same(fast(x), model(x))
    assert_same(replays(fast, x), model(x))


def test_global_and_reordered_hooks(x):
    model = nn.Sequential(nn.Tanh())
    first = model[0].register_forward_hook(lambda module, args, y: y + 1)
    model[0].register_forward_hook(double)
    fast = warmed(model, x)
    model[0]._forward_hooks.move_to_end(first.id)
    assert_same(fast(x), x.tanh() * 2 + 1)
    with nn.modules.module.register_module_forward_hook(double):
        assert_same(fast(x), (x.tanh() * 4 + 1) * 2)
    assert_same(replays(fast, x), x.tanh() * 2 + 1)


def test_equal_numbers(device):
    def function(x, number):
        return x * number, 1 / (x * number)

    fast, x = sirocco.capture(function, strict=True), torch.tensor([True], device=device)
    for number in (1, 1.0, True, 0.0, -0.0, 2.5, 1, True, -0.0):
        assert_same(fast(x, number), function(x, number))


def test_a_varying_zero_is_rounded_to_half(device):
    def function(x, count):
        return x * 2 > -0.0 * count

    fast, x = sirocco.capture(function, strict=True), sample(5, dtype=torch.half, device=device)
    for count in (2, 3, -4):
        assert_same(fast(x, count), function(x, count))


def test_cached_values(x):
    @functools.lru_cache
    def table(size):
        return torch.arange(size, device=x.device) * box.gain

    box = Config()
    fast = warmed(lambda x: x + table(4), x)
    table(4).add_(1)
    assert_same(replays(fast, x), x + table(4))
    box.gain = 3.0
    table.cache_clear()
    assert_same(fast(x), x + torch.arange(4, device=x.device) * 3.0)


@pytest.mark.parametrize("test", [isinstance, lambda item, kind: issubclass(type(item), kind)])
@pytest.mark.parametrize("is_protocol", [False, True])
def test_a_class_that_is_registered_later(test, is_protocol, x):
    @typing.runtime_checkable
    class Negates(typing.Protocol):
        def negate(self): ...

    class Unrelated:
        pass

    kind, box = Negates if is_protocol else abc.ABCMeta("Abstract", (), {}), Config()
    fast = warmed(lambda x: -x if test(box, kind) else x * 2, x)
    kind.register(Unrelated)
    assert_same(replays(fast, x), x * 2)
    kind.register(Config)
    assert_same(fast(x), -x)
    assert_same(replays(fast, x), -x)


def test_a_captured_layer_inside_a_captured_function(x):
    model = Net().to(x.device).eval()
    inner = warmed(model, x)
    fast = warmed(lambda x: inner(x) + inner.forward(x), x)
    model.weight_2 = 9
    assert_same(fast(x), model(x) * 2)


# What cannot be replayed runs in Python.


def impure_sources():
    numbers, counter, array = (n for n in range(99)), itertools.count(), np.zeros(1)
    alias, queue = random.Random(0), collections.deque(range(99))

    def bump():
        array[0] += 1
        return array[0]

    random.seed(0)
    np.random.seed(0)
    return {
        "random": lambda x: x + random.random(),
        "uniform": lambda x: x + random.uniform(0, 1),
        "alias": lambda x: x + sum(map(alias.getrandbits, [8])),
        "numpy random": lambda x: x + np.random.rand(),
        "generator": lambda x: x + next(numbers),
        "iterator": lambda x: x + next(counter),
        "deque": lambda x: x + queue.popleft(),
        "array": lambda x: x + bump(),
        "numpy": lambda x: x + float(x.cpu().numpy().sum()),
        "tolist": lambda x: x + x.tolist()[0][0],
        "list of tensors": lambda x: x.new_tensor([x[0, 0], x[0, 1]]),
        "tensor of tensors": lambda x: torch.tensor([x[0, 0], x[0, 1]]),
        "legacy constructor": lambda x: torch.Tensor([x[0, 0], x[0, 1]]),
        "shared array": lambda x: torch.as_tensor(array).add_(1).clone(),
        "seed": lambda x: (torch.manual_seed(1), torch.rand_like(x))[1],
    }


@pytest.mark.parametrize("source", impure_sources())
def test_impure_sources(source, x):
    def run(wrap):
        function = wrap(impure_sources()[source])
        return [function(x + step) for step in range(6)]

    assert_same(run(sirocco.capture), run(lambda function: function))


def test_time(x):
    fast = sirocco.capture(lambda x: (x + 1, time.monotonic_ns()))
    times = [fast(x)[1] for _ in range(6)]
    assert times == sorted(set(times))


# Side effects.


def test_output_happens_once(x, capsys):
    records = []
    logger = logging.Logger("capture")
    logger.addFilter(records.append)

    for effect in (
        lambda: print("a"),
        lambda: logger.info("b"),
        lambda: warnings.warn("c", stacklevel=1),
    ):
        fast = sirocco.capture(lambda x, effect=effect: (effect(), x + 1))
        with warnings.catch_warnings(record=True) as shown:
            warnings.simplefilter("always")
            for _ in range(6):
                fast(x)
    assert (capsys.readouterr().out, len(records), len(shown)) == ("a\n" * 6, 6, 6)


def test_counters(x):
    class Counted(nn.Module):
        total = 0

        def forward(self, x):
            global CALLS
            nonlocal count
            CALLS += 1
            count += 2
            Counted.total += 1
            self.steps = getattr(self, "steps", 0) + 1
            return x * self.steps

    count, start, model = 0, CALLS, Counted()
    fast = sirocco.capture(model, strict=True)
    for step in range(1, 21):
        assert_same(replays(fast, x) if step > 4 else fast(x), x * step)
        assert (CALLS - start, count, Counted.total, model.steps) == (step, 2 * step, step, step)


def test_appends(x):
    log = []

    def function(x, given):
        log.append(x + 1)
        given.append(x * 2)

    fast = sirocco.capture(function)
    for step in range(14):
        given = [0]
        fast(x + step, given)
        assert_same(given, [0, (x + step) * 2])
    assert_same(log, [x + step + 1 for step in range(14)])


def test_recurrent_state(x):
    class Recurrent(nn.Module):
        state = None

        def forward(self, x):
            h, c = self.state or (x, x * 2)
            self.state = (h + c).tanh(), c - x
            self.last = {"input": x, "state": self.state}
            return self.state[0]

    ours, theirs = Recurrent(), Recurrent()
    fast = sirocco.capture(ours, strict=True)
    for step in range(8):
        y = x + step
        result = replays(fast, y) if step > 3 else fast(y)
        assert_same(result, theirs(y))
        assert result is ours.state[0] and ours.last["state"] is ours.state
        assert ours.last["input"] is y


def test_a_store_before_a_branch_on_a_value(x):
    def function(x, state):
        state["calls"] += 1
        x.add_(1)
        state["last"] = x * 2 if x.sum() > 0 else x * 3

    fast, state = sirocco.capture(function, strict=True), {"calls": 0, "last": None}
    for step, start in enumerate([5, 5, 5, -5, 5, -5, -5, 5], 1):
        y = torch.full_like(x, start)
        fast(y, state)
        assert state["calls"] == step
        assert_same(
            (y, state["last"]), (torch.full_like(x, start + 1), y * (2 if start > 0 else 3))
        )


def test_changes_to_tensors_and_to_torch(x):
    def set_data(x):
        x.data = x + 1

    def set_grad(x):
        x.grad = x + 1

    for function, read in [
        (set_data, lambda y: y),
        (set_grad, lambda y: y.grad),
        (lambda x: x.requires_grad_(), lambda y: y.requires_grad),
        (lambda x: torch.set_grad_enabled(True), lambda y: torch.is_grad_enabled()),
        (lambda x: torch.set_default_dtype(torch.half), lambda y: str(torch.get_default_dtype())),
    ]:
        seen = []
        for each in [function] + [sirocco.capture(function)] * 5:
            with torch.no_grad():
                each(y := x.clone())
                seen.append(read(y))
            torch.set_default_dtype(torch.float32)
        assert len(set(map(str, seen))) == 1


@contextlib.contextmanager
def meddling(function, run, change):
    """Another thread makes `change` as that run of `function` ends. Run 1 is the rehearsal."""
    runs = itertools.count()

    def tracer(frame, event, arg):
        if frame.f_code is function.__code__ and event == "return" and next(runs) == run:
            thread = threading.Thread(target=change)
            thread.start()
            thread.join()

    sys.setprofile(tracer)
    try:
        yield
    finally:
        sys.setprofile(None)


@pytest.mark.parametrize("run", [0, 1], ids=["call", "rehearsal"])
@pytest.mark.parametrize("place", ["attribute", "slot", "cell", "list", "dict", "set"])
def test_another_threads_change_is_kept_and_not_replayed(place, run, x):
    class Slotted:
        __slots__ = ("size",)

    box, slotted, cell, items, table, members = Config(), Slotted(), 0, [1], {"a": 1}, {1}
    slotted.size = 0

    def total():
        return box.gain + slotted.size + cell + sum(items) + table["a"] + len(members)

    def function(x, items):
        return x * total()

    def rebind():
        nonlocal cell
        cell = 1

    changes = {
        "attribute": lambda: setattr(box, "gain", 2.0),
        "slot": lambda: setattr(slotted, "size", 1),
        "cell": rebind,
        "list": lambda: items.append(1),
        "dict": lambda: table.update(a=2),
        "set": lambda: members.add(2),
    }
    fast = sirocco.capture(function)
    with meddling(function, run, changes[place]):
        fast(x, items)
    for _ in range(3):
        assert total() == 5
        assert_same(fast(x, items), x * 5)
    assert_same(replays(fast, x, items), x * 5)


def test_a_log_that_another_thread_appends_to(x):
    def function(x, log):
        log.append("own")
        return x + 1

    fast, log = sirocco.capture(function), []
    with meddling(function, 1, lambda: log.append("other")):
        fast(x, log)
    assert sorted(log) == ["other", "own"]
    for _ in range(3):
        fast(x, log := [])
        assert log == ["own"]
    replays(fast, x, [])


def test_other_threads_see_the_calls_stores_while_it_compiles(x, monkeypatch):
    def function(x, state):
        state["calls"] += 1
        return x + 1

    state, seen, finish = {"calls": 0}, [], Recorder.finish
    monkeypatch.setattr(
        Recorder, "finish", lambda *args: (seen.append(dict(state)), finish(*args))[1]
    )
    sirocco.capture(function, strict=True)(x, state)
    assert seen == [{"calls": 1}]


# Lifetimes.


def test_replaced_things_are_freed(x):
    model = Net().to(x.device).eval()
    y = x.clone()
    fast = warmed(model, y)
    gone = list(map(weakref.ref, (y, model.fc, model.fc.weight, model.shift, fast(y))))
    model.fc, model.shift, y = nn.Linear(4, 4).to(x.device).eval(), x[0], None
    assert [each() for each in gone] == [None] * 5
    replays(fast, x)
    gone = weakref.ref(model)
    del model, fast
    gc.collect()
    assert gone() is None


# Libraries.


def test_distributions(x):
    def function(x):
        normal = torch.distributions.Normal(x, x.exp(), validate_args=True)
        return normal.log_prob(x * 2) + torch.distributions.Categorical(logits=x).entropy().sum()

    fast = warmed(function, x)
    assert_same(replays(fast, x + 1), function(x + 1))
    with pytest.raises(ValueError, match="loc"):
        fast(x * torch.nan)


def test_lora_adapters(device):
    config = transformers.GPT2Config(
        vocab_size=32, n_embd=16, n_layer=1, n_head=2, bos_token_id=0, eos_token_id=0
    )
    lora = peft.LoraConfig(r=2, init_lora_weights=False, fan_in_fan_out=True, task_type="CAUSAL_LM")
    model = peft.get_peft_model(transformers.GPT2LMHeadModel(config), lora).to(device).eval()
    tokens = torch.arange(6, device=device)[None]
    fast = warmed(model, tokens)
    adapted = model(tokens).logits
    with model.disable_adapter():
        assert not torch.allclose(model(tokens).logits, adapted)
        assert_same(fast(tokens).logits, model(tokens).logits)
    assert_same(replays(fast, tokens).logits, adapted)


@pytest.mark.parametrize("cache", ["dynamic", "static"])
def test_generate(cache, device):
    config = transformers.LlamaConfig(
        vocab_size=32, hidden_size=16, intermediate_size=24, num_hidden_layers=1,
        num_attention_heads=2, eos_token_id=None,
    )  # fmt: skip
    model = transformers.LlamaForCausalLM(config).to(device).eval()
    fast = sirocco.capture(model, strict=True)
    settings = {"max_new_tokens": 8, "cache_implementation": cache, "disable_compile": True}
    for start in range(3):
        tokens = torch.arange(start, start + 4, device=device)[None]
        assert torch.equal(fast.generate(tokens, **settings), model.generate(tokens, **settings))
    replays(fast.generate, tokens, **settings)
