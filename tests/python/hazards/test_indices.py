"""Bad indices raise or wrap around as in eager, and touch no other memory."""

import pytest
import torch
import torch.nn.functional as F
from harness import EXACT, assert_same, sample

import sirocco
from hazards.front_ends import FrontEnd, ramp

# Each with eager's exception, and indices that are bad for an axis of size 4.
READS = {
    "embedding": (lambda x, i: F.embedding(i, x), IndexError, (4, -1)),
    "gather": (lambda x, i: x.gather(0, i[:, None]), RuntimeError, (4, -1, 2**32)),
    "index": (lambda x, i: x[i], IndexError, (4, -5, -(2**63))),
    "index_select": (lambda x, i: x.index_select(0, i), IndexError, (4, -1)),
}
WRITES = {
    "scatter": (lambda x, i: x.scatter_(0, i[:, None], -1.0), RuntimeError, (4, -1, 2**32)),
    "index_put": (lambda x, i: x.index_put_((i,), x.new_ones(())), IndexError, (4, -5)),
    "index_add": (lambda x, i: x.index_add_(0, i, x.new_ones(2, 3)), IndexError, (4, -1)),
}


def call_and_wait(fast, x, index):
    """A GPU reports a bad index from a later call."""
    fast(x, index)
    if x.is_cuda:
        torch.cuda.synchronize()
        fast(x, torch.zeros_like(index))


@pytest.mark.parametrize("op", READS | WRITES)
def test_an_index_out_of_range(op, front_end, device):
    function, kind, bad = (READS | WRITES)[op]
    fast = front_end(function)

    def arguments():
        return ramp(device, 12, 3)[4:8], torch.tensor([3, 0], device=device)

    fast.check_fresh(arguments)
    for index in bad:
        memory = ramp(device, 12, 3)
        with pytest.raises(kind, match=rf"index {index} is out of range.*aten\.{op}"):
            call_and_wait(fast, memory[4:8], torch.tensor([1, index], device=device))
        for outside in (slice(4), slice(8, 12)):
            assert_same(memory[outside], ramp(device, 12, 3)[outside])
    fast.check_fresh(arguments)


FAILING = {
    "index": (lambda x, i: x[i], IndexError, 9),
    "scatter": (lambda x, i: x.scatter(0, i, 1), RuntimeError, 9),
    "remainder": (lambda x, i: x % i, RuntimeError, 0),
}
USES = {
    "in part": lambda y: y[:2] + 1,
    "at every other place": lambda y: y[::2].sum(),
    "where never chosen": lambda y: torch.where(torch.zeros_like(y, dtype=torch.bool), y, 1),
    "overwritten": lambda y: y.fill_(1),
    "in an empty result": lambda y: y + y.new_ones(0, 1),
    "not at all": lambda y: y.new_ones(2),
}


@pytest.mark.parametrize("use", USES)
@pytest.mark.parametrize("op", FAILING)
def test_an_op_fails_however_little_of_its_result_is_used(op, use):
    """Only under capture: torch.compile drops an unused op before a backend sees it."""
    function, kind, bad = FAILING[op]
    fast = FrontEnd("capture")(lambda x, i: (USES[use](function(x * 2, i)), x + 1))
    x = torch.arange(4)
    fast.check(x, torch.tensor([1, 2, 3, 1]))
    with pytest.raises(kind):
        fast(x, torch.tensor([1, 2, 3, bad]))


def test_an_unused_op_fails_beside_frozen_weights():
    class Model(torch.nn.Linear):
        def forward(self, x, index):
            x[index]
            return x * self.weight.sqrt()

    fast, x = sirocco.capture(Model(3, 1), freeze=True, strict=True), sample(4, 3)
    with torch.no_grad():
        for _ in range(3):
            fast(x, torch.tensor([3]))
        with pytest.raises(IndexError):
            fast(x, torch.tensor([4]))


def test_negative_indices_wrap_around(front_end, device):
    def function(x, index):
        return x[index], x[:, index], x.index_put((index,), x[:2] * 2), x.index_fill(0, index, -1)

    fast, x = front_end(function), ramp(device, 4, 4)
    for index in ([0, 2], [-1, -4]):
        fast.check(x, torch.tensor(index, device=device))


@pytest.mark.parametrize("op", ["embedding", "index"])
def test_an_empty_source(op, front_end):
    """On a GPU, eager's own error would end the process's use of it."""
    fast = front_end(lambda x, index: (READS[op][0](x, index), index + 1), strict=False)
    for rows in (2, 3):
        fast.check(sample(rows, 3), torch.tensor([1, 0]))
    for _ in range(2):
        with pytest.raises((IndexError, RuntimeError), match=r"(?i)index|empty"):
            fast(sample(0, 3), torch.tensor([0, 0]))
    fast.check(sample(0, 3), torch.zeros(0, dtype=torch.int64), served=None)


def test_repeated_indices(front_end, device):
    def function(x, index, source):
        grid = index[:, None].expand(-1, 3)
        sums = x.scatter_add(0, grid, source), x.index_add(0, index, source)
        return sums, x.index_put((index,), source, accumulate=True), x.scatter(0, grid, 7.0)

    index = torch.randint(0, 3, (3000,), device=device)
    source = torch.randint(-4, 5, (3000, 3), device=device).float()
    front_end(function).check(ramp(device, 4, 3), index, source, **EXACT)


def test_the_last_of_repeated_indices_wins_on_the_cpu(front_end):
    fast = front_end(lambda x, index, source: x.scatter(0, index, source))
    fast.check(ramp("cpu", 4), torch.randint(0, 3, (3000,)), sample(3000), **EXACT)


def test_no_write_follows_a_bad_index(front_end):
    """AOTAutograd moves every write to the end, so the earlier ones are lost there."""

    def function(x, index, early, late):
        early.add_(1)
        y = x[index]
        late.add_(1)
        return y

    fast, x = front_end(function), ramp("cpu", 4)
    fast.warm(x, torch.tensor([1]), torch.zeros(2), torch.zeros(2))
    early, late = torch.zeros(2), torch.zeros(2)
    with pytest.raises(IndexError):
        fast(x, torch.tensor([4]), early, late)
    assert (early.tolist(), late.tolist()) == ([int(front_end.is_capture)] * 2, [0, 0])
