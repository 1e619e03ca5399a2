"""Observing, guarding and replaying Python's state, with eager kernels in place of a program."""

import collections
import contextvars
import copy
import dataclasses
import enum
import functools
import gc
import itertools
import logging
import math
import operator
import os
import random
import sys
import threading
import time
import types
import warnings
import weakref

import numpy as np
import pytest
import torch
from torch import nn

from sirocco.capturing.state import Input, Leaf, NotReplayable, Snapshot, observe, pause, resume

X = torch.arange(4.0)
SCALE = 2
LAST = None


@pytest.fixture(autouse=True)
def no_gradients():
    with torch.no_grad():
        yield


def is_tensor(item):
    return isinstance(item, torch.Tensor)


class Recorded:
    """The front's steps. The first run takes the place of earlier calls."""

    def __init__(self, function, /, *args, **kwargs):
        with observe() as known:
            function(*args, **kwargs)
        start = Snapshot(known, function, args, kwargs)
        self.paths = start.paths
        try:
            with observe(within=known) as usage:
                result = function(*args, **kwargs)
            self.guard, self.effects, self.leaves = start.conclude(usage, result, is_tensor)
        finally:
            start.restore()

    def miss(self, *args, **kwargs):
        return self.guard.explain_miss(args, kwargs)

    def settle(self, *args, **kwargs):
        """Later checks rely on the watcher, and on the words of sleeping objects."""
        for _ in range(5):
            assert self.miss(*args, **kwargs) is None
        return self

    def replay(self, *args, **kwargs):
        assert self.miss(*args, **kwargs) is None
        leaves = [each.clone() for each in self.leaves]
        return self.effects.apply(self.guard.check(args, kwargs), leaves)


def refusal(function, *args):
    with pytest.raises(NotReplayable) as caught:
        Recorded(function, *args)
    return caught.value.refusal


class Box:
    def __init__(self, **attributes):
        vars(self).update(attributes)


class Scaled(nn.Module):
    offset = 1

    def __init__(self):
        super().__init__()
        self.fc = nn.Linear(4, 4)
        self.drop = nn.Dropout(0.0)
        self.scale = 2

    def forward(self, x):
        return self.drop(self.fc(x)) * self.scale + self.offset


# Guards.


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


def hook(module, args):
    return None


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


class Slotted:
    __slots__ = ("factor",)


class Mode(enum.Enum):
    ONE = 1
    TWO = 2


@dataclasses.dataclass
class Pair:
    first: object
    second: object = None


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


# Refusals.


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
        (lambda x: logging.getLogger("state").error("once"), ""),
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


# Effects.

Point = collections.namedtuple("Point", "x y")


def test_results_are_rebuilt_afresh():
    shared = Box()

    def function(x, given):
        y = x + 1
        slotted = Slotted()
        slotted.factor = y
        loop = [y]
        loop.append((loop,))
        groups = collections.defaultdict(list, a=[x])
        return Pair(Point(x, y), x.max(0)), slotted, loop, groups, {1}, x.shape, shared, given

    recorded = Recorded(function, X, [1])
    assert len(recorded.leaves) == 3
    x, given = X + 1, [1]
    one, two = recorded.replay(x, given), recorded.replay(x, given)
    pair, slotted, loop, groups, members, shape, *same = one
    assert type(pair) is Pair and type(pair.first) is Point and pair.first.x is x
    assert type(pair.second) is torch.return_types.max and pair.second.indices == 3
    assert slotted.factor is pair.first.y is loop[0] and loop[1][0] is loop
    assert groups["a"][0] is x and groups["b"] == [] and members == {1}
    assert type(shape) is torch.Size and same[0] is shared and same[1] is given
    assert all(a is not b for a, b in zip(one[:5], two[:5], strict=True))


def test_stores_are_replayed():
    class Holder:
        last = None

    cell = None

    def function(x, box):
        global LAST
        nonlocal cell
        LAST = cell = Holder.last = box.state = Pair(x + 1)
        box.items.append(x)
        box.items.reverse()
        box.table.move_to_end("a")
        box.table["b"] = box.members.pop()
        box.members.add(2)
        del box.extra

    def make():
        return Box(items=[1], table=collections.OrderedDict(a=1, b=2), members={1}, extra=1)

    with observe() as known:
        function(X, make())
    old, box = LAST, make()
    start = Snapshot(known, function, (X, box), {})
    with observe(within=known) as usage:
        function(X, box)
    guard, effects, _ = start.conclude(usage, None, is_tensor)
    start.restore()
    assert vars(box) == vars(make()) and LAST is cell is Holder.last is old
    assert {"args[1].state", "args[1].items", "args[1].extra", "cell"} < set(effects.stores)

    for x in (X + 1, X + 2):
        box, leaf = make(), x + 1
        effects.apply(guard.check((x, box), {}), [leaf])
        assert LAST is cell is Holder.last is box.state and box.state.first is leaf
        assert box.items[0] is x and box.items[1:] == [1] and box.members == {2}
        assert list(box.table.items()) == [("b", 1), ("a", 1)] and not hasattr(box, "extra")


def test_attributes_of_new_tensors():
    def function(x):
        y = x + 1
        y.parts = [x, x * 2]
        return y

    x = X + 1
    parts = Recorded(function, X).replay(x).parts
    assert parts[0] is x and torch.equal(parts[1], X * 2)


def test_undo_and_redo():
    box = Box(count=1, log=[])
    before = Snapshot(None, None, (box,), {})
    box.count, box.new = 2, 3
    box.log.append(4)
    stores = before.stores()
    stores.undo()
    assert vars(box) == {"count": 1, "log": []}
    stores.redo()
    assert vars(box) == {"count": 2, "log": [4], "new": 3}


class Number(float):
    """A stand-in."""

    def __add__(self, other):
        return Number(float(self) + other)


def test_varying_numbers_and_substitution():
    box = Box(step=1.0, pair=(X + 1, 5), other=7)

    def function(x, *, rate):
        box.step += 1
        return x * rate * box.other, box.pair[0]

    older = Recorded(function, X, rate=0.5).guard
    with observe() as known:
        function(X, rate=0.25)
    varying = Snapshot(known, function, (X,), {"rate": 0.25}).changed_numbers(older)
    assert varying == ["kwargs['rate']", "box.step"]

    start = Snapshot(known, function, (X,), {"rate": 0.25}, set(varying))
    assert start.paths == ["args[0]", "kwargs['rate']", "box.step", "box.pair[0]"]
    assert start.from_arguments == [True, True, False, False]
    stand_ins, pair = {1: Number(0.25), 2: Number(3.0), 3: X * 2}, box.pair
    args, kwargs = start.substitute(stand_ins)
    assert kwargs["rate"] is stand_ins[1] and box.pair[0] is stand_ins[3]
    with observe(within=known) as usage:
        result = function(*args, **kwargs)
    guard, effects, leaves = start.conclude(usage, result, lambda each: type(each) is not tuple)
    start.restore()
    assert box.pair is pair and type(box.step) is float and len(leaves) == 2

    box.step = 8.0
    match = guard.check((X,), {"rate": 0.125})
    assert match.inputs[1:3] == [0.125, 8.0]
    assert effects.apply(match, [X, 9.0])[1] is pair[0] and box.step == 9.0
    assert "was a float and is 1" in guard.explain_miss((X,), {"rate": 1})


def test_descriptions():
    recorded = Recorded(lambda x, p: {"y": Point(x + 1, p)}, X, p=Pair([X + 1, 2]))
    args, kwargs = recorded.guard.describe_arguments()
    assert args == (Input(0),) and list(kwargs) == ["p"] and type(kwargs["p"]) is Pair
    recorded = Recorded(lambda x, p: {"y": Point(x + 1, p)}, X, p=[X + 1, 2])
    assert recorded.guard.describe_arguments() == ((Input(0),), {"p": [Input(1), 2]})
    assert recorded.effects.describe_result() == {"y": Point(Leaf(0), [Input(1), 2])}


# Observers.


def test_branches():
    def digest(flag):
        with observe(branches=True) as usage:
            branchy(flag)
        return usage.branches

    def branchy(flag):
        return [1 if each else 2 for each in (True, flag)]

    assert digest(True) == digest(True) != digest(False)


def test_pauses_and_nesting():
    def noisy():
        time.time()

    with observe() as outer:
        pause()
        noisy()
        with observe() as inner:
            noisy()
        resume()
    assert not outer.refusals and inner.refusals
    with observe() as outer, observe() as inner:
        noisy()
    assert outer.refusals == inner.refusals != []
    assert "sirocco" not in map(sys.monitoring.get_tool, range(6))


def test_threads():
    models = [Scaled() for _ in range(8)]
    failures, done = [], threading.Event()

    def noise():
        while not done.is_set():
            Scaled.forward(models[0], X)
            random.random()

    def work(model):
        try:
            for scale in range(3, 8):
                recorded = Recorded(model, X).settle(X)
                model.scale = scale
                assert "self.scale" in recorded.miss(X)
        except BaseException as error:
            failures.append(error)

    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    threads = [threading.Thread(target=work, args=(model,)) for model in models[1:]]
    background = threading.Thread(target=noise)
    for thread in (background, *threads):
        thread.start()
    for thread in threads:
        thread.join()
    done.set()
    background.join()
    sys.setswitchinterval(interval)
    assert not failures and gc.isenabled()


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
