"""How a call's stores and result are replayed, and taken back."""

import bisect
import collections
import functools
import heapq
import operator

import pytest
import torch
from state_harness import Box, Pair, Recorded, Slotted, X, is_tensor

from sirocco.capturing.state import Input, Leaf, Snapshot, observe

pytestmark = pytest.mark.usefixtures("no_grad")

LAST = None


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


def store_items(box):
    box.items[0], box.table["c"] = 5, 6
    del box.table["a"]


def store_a_slice(box):
    box.items[1:] = [7]


def add_in_place(box):
    box.items += [7]
    box.members |= {7}


def add_to_an_item(box):
    box.table["a"] += 1


@pytest.mark.parametrize(
    "function",
    [
        store_items,
        store_a_slice,
        add_in_place,
        add_to_an_item,
        lambda box: (box.items.append(1), box.items.append(2), box.table.update(c=1)),
        lambda box: (list.extend(box.items, [1]), box.table.__setitem__("a", 5)),
        lambda box: (heapq.heappush(box.items, 0), operator.delitem(box.table, "a")),
        lambda box: (bisect.insort(box.items, 0), box.members.discard(1), box.groups["new"]),
        lambda box: functools.reduce(operator.iadd, [[1]], box.items),
        lambda box: list(map(box.items.append, [1])),
    ],
)
def test_each_way_to_change_a_container_counts_as_the_calls_own(function):
    def make():
        return Box(items=[1, 2], table={"a": 1}, members={1}, groups=collections.defaultdict(int))

    box, expected = make(), make()
    with observe() as known:
        function(expected)
    start = Snapshot(known, function, (box,), {})
    with observe(within=known) as usage:
        function(box)
    guard, effects, _ = start.conclude(usage, None, is_tensor)
    start.restore()
    assert vars(box) == vars(make())
    effects.apply(guard.check((box,), {}), [])
    assert vars(box) == vars(expected)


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

    def function():
        box.count, box.new = 2, 3
        box.log.append(4)

    with observe() as usage:
        function()
    stores = before.stores(usage)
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
