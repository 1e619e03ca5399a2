"""Holds the size rules to eager at sizes other than the recorded ones, with nothing compiled."""

import itertools
import math
import operator
import random

import pytest
import torch
import torch.nn.functional as F
from torch.utils import _pytree as pytree

from sirocco.capturing.rehearsal import Given, Rehearsal
from sirocco.capturing.symbols import rewrite
from sirocco.capturing.tape import Tape
from sirocco.options import Options

RELATIONS = {"equal": operator.eq, "at_most": operator.le, "differs": operator.ne}
LAYOUTS = [
    lambda a, b: torch.ones(a, b, 6),
    lambda a, b: torch.ones(6, b, a).permute(2, 1, 0),
    lambda a, b: torch.ones(b, a, 6).transpose(0, 1),
    lambda a, b: torch.ones(a + 1, b + 2, 6)[1:, 1:-1],
]


def ones(*shape, **options):
    return torch.ones(shape, **options)


def places(x, axis):
    return torch.arange(x.shape[axis])


def image(x):
    return x.transpose(1, 2)[..., None].expand(-1, -1, -1, 4) * 1


def heads(x):
    return x.unflatten(2, (2, 3)).transpose(1, 2)


# Each takes a tensor of shape [a, b, 6].
CASES = {
    "transposes": lambda x: (x.mT, x.permute(1, 2, 0), x[0].t(), x.movedim(0, -1), x.detach()),
    "squeezes": lambda x: (x[None], x.unsqueeze(2), x[:, :1].squeeze(1), x[..., None].squeeze(-1)),
    "squeeze all": lambda x: x.squeeze(),
    "expand": lambda x: (x[:, :1].expand_as(x), x.expand(2, -1, -1, -1), x[:1].expand(x.shape)),
    "select": lambda x: (
        x[-1],
        x[:, 0],
        x.select(1, x.shape[1] - 1),
        x.select(1, x.shape[1] // 2),
        x.unbind(2),
    ),
    "slice": lambda x: (x[:, 1:], x[:, :-1], x[::2], x[:, 1::3]),
    "slice by a size": lambda x: (ones(8)[: x.shape[1]], ones(8)[-x.shape[0] :], x[:, -2:]),
    "narrow": lambda x: x.narrow(1, 0, x.shape[1] // 2),
    "split": lambda x: (x.split(2, 2), x.chunk(2, 1), x.split([1, x.shape[0] - 1])),
    "unfold": lambda x: (x.unfold(1, 2, 2), x.unfold(2, 3, 1)),
    "diagonal": lambda x: (x.diagonal(), x.diagonal(-1, 1, 2)),
    "view": lambda x: (x.view(*x.shape[:2], 2, -1), x.view_as(x), x.unflatten(1, (1, -1))),
    "reshape": lambda x: (x.reshape(-1, 6), x.reshape(x.shape[0], -1), x.reshape(-1)),
    "reshape across": lambda x: (x.reshape(x.shape[1], -1, 2), heads(x).reshape(x.shape)),
    "flatten": lambda x: (x.flatten(1), x.ravel()),
    "contiguous": lambda x: (x.contiguous(), heads(x).contiguous(), x.mT.contiguous()),
    "in place": lambda x: ((x * 1).transpose_(0, 1).unsqueeze_(1), (x * 1).add_(x[:1])),
    "pointwise": lambda x: (x + 1, x * x[:1], x[:, :1] - x[:1], x.where(x > 0, x[0]), 1 - x),
    "copies": lambda x: (x.clone(), x.double(), torch.zeros_like(x), x.flip(1), x.roll(1, 0)),
    "making": lambda x: (x.new_ones(x.shape[:2]), torch.eye(x.shape[0]), torch.rand(x.shape)),
    "arange": lambda x: (
        places(x, 0),
        torch.arange(x.shape[0], 20, 3),
        torch.arange(x.shape[1], 0, -2),
    ),
    "joining": lambda x: (
        torch.cat([x, x[:, :1]], 1),
        torch.stack([x, x], -1),
        x.repeat(2, 1, 2, 1),
    ),
    "pad": lambda x: (F.pad(x, (1, 0, 2, x.shape[0])), F.pad(x.mT, (1, 1), "replicate")),
    "fold": lambda x: F.fold(F.unfold(image(x), 3, padding=1), image(x).shape[2:], 3, padding=1),
    "reflect": lambda x: F.pad(x.mT, (1, 1), "reflect"),
    "index": lambda x: (x[places(x, 0)], x[:, places(x, 1)[:, None], [0, 1]], x[[0], :, [1]]),
    "index_select": lambda x: (x.index_select(1, places(x, 1)), F.embedding(x.long(), ones(3, 2))),
    "gather": lambda x: (x.gather(2, x[..., :2].long()), x.scatter(2, x.long(), x)),
    "index writes": lambda x: (x.index_add(0, places(x, 0), x), x.index_put([places(x, 0)], x[0])),
    "scatters": lambda x: (x.select_scatter(x[0], 0, -1), x.slice_scatter(x[:, ::2], 1, step=2)),
    "reductions": lambda x: (x.sum(1), x.mean((0, 2), True), x.max(2), x.argmax(), x.norm(dim=0)),
    "truth": lambda x: ((x > 0).all(1), (x > 0).any(), torch.var_mean(x, 2), x.logsumexp(0)),
    "scans": lambda x: (x.cumsum(1), x.softmax(1), x.sort(1), x.topk(2), x.tril()),
    "norms": lambda x: (F.layer_norm(x, (6,)), F.rms_norm(x, (6,)), F.glu(x)),
    "channel norms": lambda x: (F.batch_norm(x.mT, ones(6), ones(6)), F.group_norm(image(x), 2)),
    "products": lambda x: (x @ x.mT, x @ ones(6), ones(6) @ x.mT, F.linear(x, ones(2, 6), ones(2))),
    "einsum": lambda x: torch.einsum("abc,adc->abd", x, x),
    "attention": lambda x: F.scaled_dot_product_attention(
        *[heads(x * 1)] * 3, x[:, None, None, :, 0]
    ),
    "convolution": lambda x: (
        F.conv1d(x.mT, ones(2, 3, 3), None, 2, 2, 2, 2),
        F.conv_transpose2d(image(x), ones(6, 2, 3, 2), ones(2), 2, 1, 1),
    ),
    "pools": lambda x: (
        F.max_pool2d(image(x), 2, 3, 1, ceil_mode=True),
        F.avg_pool2d(image(x), 3, 2, 1),
        F.adaptive_avg_pool2d(image(x), (2, 1)),
    ),
    "resampling": lambda x: (
        F.interpolate(image(x), scale_factor=2),
        F.interpolate(image(x), (x.shape[0], 3), mode="bilinear"),
        F.unfold(image(x), 2, padding=1),
    ),
    "losses": lambda x: F.cross_entropy(x.reshape(-1, 6), x[..., 0].reshape(-1).long()),
}


def rehearse(function, x):
    with Tape() as tape:
        function(x)
    assert tape.refusal is None
    with Rehearsal(tape, [Given("x", x, frozenset([0, 1]))], Options(), "f", {}) as rehearsal:
        results = pytree.tree_leaves(function(rehearsal.stand_ins[0]))
    return rehearsal, results


def fold(op, a, b):
    if op in ("floordiv", "mod"):
        b = max(b, 1)
    return {"min": min, "max": max}.get(op, getattr(operator, op, None))(a, b)


def evaluator(rehearsal, x):
    """Gives each size its value for the input `x`, or None if a guard would fail."""
    stand_in, symbols = rehearsal.stand_ins[0], rehearsal._tracer.symbols
    pairs = list(zip((*stand_in.shape, *stand_in.stride()), (*x.shape, *x.stride()), strict=True))
    known = {id(each): n for each, n in pairs if any(each is r[0] for r in symbols.ranges)}

    def value(number):
        return rewrite(number, known, fold)

    fits = layout(map(value, stand_in.shape), map(value, stand_in.stride())) == layout(
        x.shape, x.stride()
    )
    guards = symbols.size_guards.values()
    holds = all(RELATIONS[each.relation](value(each.a), value(each.b)) for each in guards)
    return value if fits and holds else None


def layout(shape, strides):
    pairs = list(zip(shape, strides, strict=True))
    is_empty = math.prod(size for size, _ in pairs) == 0
    return [(size, None if size == 1 or is_empty else stride) for size, stride in pairs]


def outcome(function, x):
    try:
        return pytree.tree_leaves(function(x))
    except (RuntimeError, IndexError):
        return None


@pytest.mark.parametrize("name", CASES)
def test_layouts_at_other_sizes(name):
    function, chance = CASES[name], random.Random(name)
    served = 0
    for make in LAYOUTS:
        for recorded in ((4, 6), (chance.randint(1, 3), chance.randint(1, 3))):
            if outcome(function, make(*recorded)) is None:
                continue
            rehearsal, results = rehearse(function, make(*recorded))
            assert evaluator(rehearsal, make(*recorded)) is not None
            for sizes in itertools.product((1, 2, 3, 6), (1, 2, 3, 6, 9)):
                x = make(*sizes)
                if (value := evaluator(rehearsal, x)) is None:
                    continue
                served += recorded == (4, 6) and sizes[1] != 6
                case = f"recorded at {recorded}, run at {sizes} with strides {x.stride()}"
                expected = outcome(function, x)
                assert expected is not None, case
                for ours, eagers in zip(results, expected, strict=True):
                    found = layout(map(value, ours.shape), map(value, ours.stride()))
                    assert found == layout(eagers.shape, eagers.stride()), case
                    is_view = rehearsal._tracer.find(ours).owner.given == 0
                    assert is_view == torch._C._is_alias_of(eagers, x), case
                    if is_view and eagers.numel():
                        start = value(ours.storage_offset()) - make(*recorded).storage_offset()
                        assert start == eagers.storage_offset() - x.storage_offset(), case
    assert served >= 4
