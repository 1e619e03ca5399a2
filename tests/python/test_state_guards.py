"""Which changes to Python's state a guard notices, and what it keeps alive."""

import contextvars
import copy
import functools
import gc
import itertools
import math
import operator
import os
import sys
import threading
import types
import weakref

import numpy as np
import pytest
import torch
from state_harness import Box, Mode, Pair, Recorded, Scaled, Slotted, X, hook, refusal
from torch import nn

pytestmark = pytest.mark.usefixtures("no_grad")

SCALE = 2


def test_inputs_and_paths():
    model = Scaled()
    recorded = Recorded(lambda x, extra: model(x) + extra["b"][0], X, extra={"b": [X + 1]})
    assert recorded.paths == [
        "args[0]",
        "kwargs['extra']['b'][0]",
        "model.fc.weight",
        "model.fc.bias",
    ]
    assert Recorded(model, X).paths == ["args[0]", "self.fc.weight", "self.fc.bias"]
    assert Recorded(model.forward, X).paths == ["args[0]", "self.fc.weight", "self.fc.bias"]


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        (lambda m, p: setattr(m, "scale", 3), "self.scale was 2 and is 3"),
        (lambda m, p: setattr(m, "scale", 2.0), "self.scale was 2 and is 2.0"),
        (lambda m, p: delattr(m, "scale"), "self.scale was 2 and is absent"),
        (lambda m, p: setattr(m, "offset", 1), "self.offset was absent and is present"),
        (lambda m, p: p.setattr(Scaled, "offset", 5), "Scaled.offset was 1 and is 5"),
        (lambda m, p: p.setattr(nn.Linear, "forward", lambda s, x: x), "Linear.forward.__code__"),
        (lambda m, p: p.setattr(nn.functional, "linear", torch.add), "functional.linear"),
        (lambda m, p: p.setattr(torch.Tensor, "__mul__", torch.add, False), "Tensor.__mul__"),
        (lambda m, p: m.eval(), "training was True and is False"),
        (lambda m, p: m.fc.register_forward_pre_hook(hook), "self.fc._forward_pre_hooks"),
        (lambda m, p: setattr(m.fc, "bias", None), "self.fc.bias was a Parameter and is None"),
        (lambda m, p: setattr(m, "drop", nn.Identity()), "self.drop was a Dropout"),
        (lambda m, p: setattr(m.drop, "__class__", nn.Dropout1d), "self.drop was a Dropout"),
        (lambda m, p: setattr(m.drop, "__dict__", vars(nn.Dropout(1.0))), "self.drop.p was 0.0"),
        (lambda m, p: vars(m).clear(), "absent"),
    ],
)
def test_changed_module(change, reason, monkeypatch):
    model = Scaled()
    recorded = Recorded(model, X).settle(X)
    change(model, monkeypatch)
    assert reason in recorded.miss(X)
    assert reason in recorded.miss(X)


def test_holds_again_once_a_change_is_taken_back():
    model = Scaled()
    recorded = Recorded(model, X).settle(X)
    handle = nn.modules.module.register_module_forward_pre_hook(hook)
    assert "_global_forward_pre_hooks" in recorded.miss(X)
    handle.remove()
    recorded.settle(X)


def test_unused_state_is_not_guarded(monkeypatch):
    model = Scaled()
    model.history, model.mutex = [X + 1], threading.Lock()
    recorded = Recorded(model, X).settle(X)
    model.history.append(1)
    model.newcomer = 1
    monkeypatch.setitem(globals(), "SCALE", 9)
    assert recorded.miss(X) is None
    assert len(recorded.paths) == 3


def test_replaced_weights_and_layers_are_the_new_inputs():
    model = Scaled()
    recorded = Recorded(model, X).settle(X)
    for _ in range(3):
        old = weakref.ref(model.fc.weight)
        model.fc = nn.Linear(4, 4)
        assert old() is None
        assert recorded.guard.check((X,), {}).inputs[1] is model.fc.weight
        model.fc.bias = nn.Parameter(X.clone())
        assert recorded.guard.check((X,), {}).inputs[2] is model.fc.bias


def test_reordered_hooks():
    model = nn.Identity()
    first = model.register_forward_hook(lambda m, a, y: y + 1)
    model.register_forward_hook(lambda m, a, y: y * 2)
    recorded = Recorded(model, X).settle(X)
    model._forward_hooks.move_to_end(first.id)
    assert "_forward_hooks" in recorded.miss(X)


@pytest.mark.parametrize(
    "values", [(1, 1.0, True), (0.0, -0.0, 0), (np.float32(0), np.float32(-0.0))]
)
def test_equal_numbers_differ(values):
    for one, other in itertools.permutations(values, 2):
        recorded = Recorded(operator.mul, X, one).settle(X, copy.deepcopy(one))
        assert recorded.miss(X, other) is not None


def test_nan_equals_itself():
    Recorded(operator.mul, X, float("nan")).settle(X, float("nan"))


def test_arguments_by_structure():
    def function(pair, *, box):
        return pair[0] + pair[1] * box.factor

    recorded = Recorded(function, [X, X + 1], box=Box(factor=2))
    assert recorded.miss([X + 2, X], box=Box(other=1, factor=2)) is None
    assert "args[0] was a list" in recorded.miss((X + 2, X), box=Box(factor=2))
    assert "args[0] has gained" in recorded.miss([X + 2, X, X], box=Box(factor=2))
    assert "kwargs has gained" in recorded.miss([X + 2, X])
    assert "kwargs['box'].factor was 2" in recorded.miss([X + 2, X], box=Box(factor=3))
    assert "were two objects and are one" in recorded.miss([X, X], box=Box(factor=2))
    assert recorded.miss([X, X + 2], box=Box(factor=2)) is None


def test_aliases():
    model = Scaled()
    assert "were one object" in Recorded(operator.add, X, X).settle(X, X).miss(X, X + 1)
    weight = nn.Parameter(X.clone())
    assert "were two objects" in Recorded(model, weight).settle(weight).miss(model.fc.bias)


def test_a_new_object_at_an_old_address():
    state = [(Box(factor=2.5),)]
    recorded = Recorded(lambda x: x * state[0][0].factor, X).settle(X)
    state.pop()
    state.append((Box(factor=3.5),))
    assert "state[0][0].factor was 2.5 and is 3.5" in recorded.miss(X)


def test_a_store_that_the_interpreter_has_specialised():
    class Plain:
        def __init__(self):
            self.factor = 2

    def store(target, value):
        target.factor = value

    plain = Plain()
    for factor in range(3, 6):
        for _ in range(100):
            store(plain, factor)
        recorded = Recorded(lambda x: x * plain.factor, X).settle(X)
        store(plain, 0)
        assert recorded.miss(X) == f"plain.factor was {factor} and is 0"


def test_new_objects_in_a_cell():
    def make(factor):
        return lambda x: x * factor.factor

    inner = make(Box(factor=2))
    recorded = Recorded(lambda x: inner(x), X)
    for factor in (2, 2, 3):
        recorded.settle(X)
        inner = None
        inner = make(Box(factor=factor))
    assert "factor.factor was 2 and is 3" in recorded.miss(X)


def changes():
    """Functions, each with a change that it would notice."""
    yield lambda x: x * SCALE, lambda p: p.setitem(globals(), "SCALE", 3)
    yield lambda x: abs(x), lambda p: p.setitem(globals(), "abs", torch.neg)
    yield lambda x: x * math.pi, lambda p: p.setattr(math, "pi", 3.0)
    yield lambda x: x * len(os.getenv("STATE_TEST", "")), lambda p: p.setenv("STATE_TEST", "a")

    def imports(x):
        from math import tau

        return x * tau

    yield imports, lambda p: p.setattr(math, "tau", 6.0)
    yield lambda x: x * ("nowhere" in sys.modules), lambda p: p.setitem(sys.modules, "nowhere", os)

    factor = 2

    def rebind(patch):
        nonlocal factor
        factor = 3

    yield lambda x: x * factor, rebind

    def defaults(x, a=1, *, b=2):
        return x * a * b

    yield defaults, lambda p: p.setattr(defaults, "__defaults__", (3,))
    yield defaults, lambda p: p.setitem(defaults.__kwdefaults__, "b", 3)
    yield defaults, lambda p: p.setattr(defaults, "__code__", (lambda x, a, *, b: x).__code__)
    partial = functools.partial(defaults, b=4)
    yield partial, lambda p: p.setitem(partial.keywords, "b", 5)

    box = Box(w0=1, w1=2, mode=Mode.ONE, members={1})
    yield lambda x: x * getattr(box, f"w{x.dim()}"), lambda p: p.setattr(box, "w1", 3)
    yield lambda x: x * vars(box)["w" + str(x.dim())], lambda p: p.setattr(box, "w1", 3)
    yield lambda x: x * box.__dict__["w" + str(x.dim())], lambda p: p.setattr(box, "w1", 3)
    yield lambda x: x * box.__dict__.get("w2", 1), lambda p: p.setattr(box, "w2", 3, False)
    yield lambda x: x * hasattr(box, "w2"), lambda p: p.setattr(box, "w2", 3, False)
    yield lambda x: x * getattr(Box, f"k{x.dim()}", 1), lambda p: p.setattr(Box, "k1", 3, False)
    yield lambda x: x * getattr(box, f"k{x.dim()}", 1), lambda p: p.setattr(Box, "k1", 3, False)
    yield lambda x: x * copy.copy(box).w0, lambda p: p.setattr(box, "w0", 3)
    yield lambda x: x * box.mode.value, lambda p: p.setattr(box, "mode", Mode.TWO)
    yield lambda x: x * (2 in box.members), lambda p: box.members.add(2)
    reference = weakref.ref(box)
    yield lambda x: x * reference().w0, lambda p: p.setattr(box, "w0", 3)
    table = {"a": 1}
    get, proxy = table.get, types.MappingProxyType(table)
    yield lambda x: x * get("a"), lambda p: p.setitem(table, "a", 3)
    yield lambda x: x * proxy["a"], lambda p: p.setitem(table, "a", 3)

    slotted, local, pair = Slotted(), threading.local(), Pair(1)
    slotted.factor = local.factor = 2
    yield lambda x: x * slotted.factor, lambda p: p.setattr(slotted, "factor", 3)
    yield lambda x: x * local.factor, lambda p: p.setattr(local, "factor", 3)

    def matches(x):
        match pair:
            case Pair(value):
                return x * value

    yield matches, lambda p: p.setattr(pair, "first", 3)
    variable = contextvars.ContextVar("variable", default=1)
    yield lambda x: x * variable.get(), lambda p: variable.set(3)

    for size in (None, 4):
        cached = functools.lru_cache(size)(lambda n: [n])
        yield lambda x, f=cached: x * f(2)[0], lambda p, f=cached: f(2).insert(0, 3)
        yield lambda x, f=cached: x * f(2)[0], lambda p, f=cached: f.cache_clear()

    weight = nn.Parameter(X.clone())
    yield lambda x: x * getattr(weight, "tag", 1), lambda p: p.setattr(weight, "tag", 3, False)
    yield lambda x: x * (weight.grad is None), lambda p: p.setattr(weight, "grad", X)
    flags = torch.backends.mkldnn
    yield lambda x: x * flags.enabled, lambda p: p.setattr(flags, "enabled", False)


@pytest.mark.parametrize("case", range(len(list(changes()))))
def test_changed_state(case, monkeypatch):
    function, change = list(changes())[case]
    recorded = Recorded(function, X).settle(X)
    change(monkeypatch)
    assert recorded.miss(X) is not None


def test_an_address_that_was_taken():
    table, y = {id(X): 2}, X + 1
    assert "id" in Recorded(lambda x: x * table.get(id(x), 1), X).settle(X).miss(y)


def test_gradients_are_inputs():
    weight = nn.Parameter(X.clone())
    weight.grad = X + 1
    recorded = Recorded(lambda: weight - weight.grad).settle()
    weight.grad = X + 2
    assert recorded.paths == ["weight", "weight.grad"]
    assert recorded.guard.check((), {}).inputs[1] is weight.grad


def test_lazy_set_up_is_dropped():
    box = Box(ready=False, seed=X + 1, mutex=threading.Lock())

    def function(x):
        if box.ready:
            return x * box.only_when_ready
        with box.mutex:
            box.ready = True
            setattr(box, "".join(["only_when", "_ready"]), int(box.seed[0]))
        return x

    recorded = Recorded(function, X).settle(X)
    assert recorded.guard.check((X,), {}).inputs[1] is box.seed
    box.only_when_ready = 5
    assert "only_when_ready was 1 and is 5" in recorded.miss(X)


# Lifetimes.


def test_arguments_are_not_kept():
    x, box = X.clone(), Box(scale=2)
    recorded = Recorded(lambda x, box: (x * box.scale, box), x, box).settle(x, box)
    recorded.replay(x, box)
    references = weakref.ref(x), weakref.ref(box)
    del x, box
    assert [each() for each in references] == [None, None]
    assert recorded.miss(X, Box(scale=3)) is not None


def test_a_model_that_holds_its_guard_is_collected():
    class Local(Scaled):
        def forward(self, x):
            return Local, self, super().forward(x)

    model = Local()
    model.recorded = Local.recorded = Recorded(model, X).settle(X)
    references = weakref.ref(model), weakref.ref(Local)
    del model
    Local = None
    gc.collect()
    assert [each() for each in references] == [None, None]


def test_no_references_leak():
    model, box, text = Scaled(), Box(), "-".join("ab")

    def function(x, box, text):
        box.last = Pair(model(x), text)
        return [box, x, text]

    def counts():
        box.last = None
        gc.collect()
        watched = X, box, text, model, vars(model), model.fc.weight, Pair, function.__code__
        return list(map(sys.getrefcount, watched))

    def cycle():
        recorded = Recorded(function, X, box, text)
        for _ in range(5):
            recorded.replay(X, box, text)
        refusal(lambda x, box: print(end=""), X, box)

    cycle()
    before = counts()
    cycle()
    assert counts() == before
