"""Records functions with the tape and the rehearsal alone, without the rest of capture."""

import copy

import torch
from harness import assert_same
from torch.utils import _pytree as pytree

from sirocco.capturing.rehearsal import Given, Rehearsal
from sirocco.capturing.tape import Tape
from sirocco.options import Options


class Recorded:
    """`varying` has the axes of each argument that vary. Numbers always do."""

    def __init__(self, function, *args, varying=(), module=None, strict=True, reads_vary=False):
        self._state = [] if module is None else [*module.parameters(), *module.buffers()]
        names = {} if module is None else {id(m): name for name, m in module.named_modules()}
        with Tape() as tape:
            self.result = function(*args)
        assert not tape.needs_gradient
        if tape.refusal:
            raise tape.refusal
        values = [*args, *self._state]
        axes = [*varying, *[()] * (len(values) - len(varying))]
        given = [Given(f"x{i}", each, frozenset(axes[i])) for i, each in enumerate(values)]
        self.rehearsal = rehearsal = Rehearsal(
            tape, given, Options(strict=strict), "f", names, reads_vary
        )
        inputs = [rehearsal.stand_ins.get(i, each) for i, each in enumerate(values)]
        with rehearsal:
            shadow = function(*inputs[: len(args)])
        items, self._tree = pytree.tree_flatten(shadow)
        leaves = list({id(each): each for each in items if rehearsal.is_leaf(each)}.values())
        places = {id(each): place for place, each in enumerate([*inputs, *leaves])}
        self._sources = [places.get(id(each), [each]) for each in items]
        self.program = rehearsal.finish(leaves)

    def attempt(self, *args):
        """The result, or the reason for which the program does not serve these arguments."""
        frame = [*args, *self._state]
        leaves = self.program.try_run(frame)
        if isinstance(leaves, str):
            return leaves
        frame += leaves
        items = [each[0] if isinstance(each, list) else frame[each] for each in self._sources]
        return pytree.tree_unflatten(items, self._tree)

    def __call__(self, *args):
        result = self.attempt(*args)
        assert not isinstance(result, str), result
        return result

    def misses(self, *args):
        return isinstance(self.attempt(*args), str)


def check_recording(function, *args, tolerance=None, **options):
    """The real call and the replay both give eager's results, writes and random stream."""
    outcomes = []

    def run(call):
        torch.manual_seed(1)
        copies = copy.deepcopy(args)
        result = call(*copies)
        outcomes.append((getattr(result, "result", result), copies, torch.rand(1)))
        return result

    run(function)
    recorded = run(lambda *copies: Recorded(function, *copies, **options))
    run(recorded)
    assert_same(outcomes[1], outcomes[0], rtol=0, atol=0)
    assert_same(outcomes[2], outcomes[0], **(tolerance or {}))
    return recorded
