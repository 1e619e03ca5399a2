"""The order of reads and writes, aliases, overlap, layouts, and autograd's bookkeeping."""

import contextlib

import pytest
import torch
import torch.nn.functional as F
from harness import EXACT, assert_same, sample

import sirocco
from hazards.front_ends import ramp


def falls_back(front_end, reason):
    """AOTAutograd's graph would be wrong, so the torch.compile backend leaves it to eager."""
    if front_end.is_capture:
        return contextlib.nullcontext()
    return pytest.warns(sirocco.FallbackWarning, match=reason)


# Order of reads and writes.


def test_reads_see_what_eager_saw(front_end, device):
    def function(a, b, x):
        a[:] = b[:]
        b.add_(1)
        x.add_(x.flip(0))
        before = x * 1
        F.dropout(x, training=False).add_(1)
        x.view(-1)[::2].mul_(2)
        return before, x + a

    front_end(function).check_fresh(lambda: [ramp(device, 4, 6) * k for k in (1, 2, 3)], **EXACT)


def test_a_write_through_a_dtype_view(front_end, device):
    def function(x):
        before = x + 1
        x.view(torch.int32).bitwise_and_(0x7FFFFFFF)
        return before, x + 1

    fast = front_end(function, strict=False)
    fast.check_fresh(lambda: [ramp(device, 8) - 4], served=not front_end.is_capture)


def test_a_write_through_unfold_leaves_the_rest_alone(front_end, device):
    def function(x):
        x.unfold(1, 2, 2).add_(1)
        return x * 2

    fast = front_end(function, strict=False)
    with falls_back(front_end, "unfold"):
        fast.check_fresh(lambda: [ramp(device, 4, 5)], served=front_end.is_capture)


# Outputs and aliases.


def test_outputs_are_fresh_or_aliased_as_in_eager(front_end, device):
    def function(x):
        y = x + 1
        fresh = x * 1, x + 0, x.clone(), x + 1, x.flip(0).flip(0), x.double().float()
        return *fresh, x, x[1], x.contiguous(), y, y, y[0], F.dropout(x, training=False)

    fast, x = front_end(function), ramp(device, 3, 4)
    fast.check(x)
    fast.served(x)[0].add_(100)
    assert_same(fast.served(x), function(ramp(device, 3, 4)))


@pytest.mark.parametrize(
    "views",
    [lambda y: (y, y.view(torch.int32)), lambda y: (z := torch.complex(y, y), z.imag)],
    ids=["bits", "complex"],
)
def test_outputs_that_are_one_memory_in_two_dtypes(views, front_end, device):
    fast = front_end(lambda x: views(x + 1), strict=False)
    with falls_back(front_end, "different dtypes"):
        fast.check(ramp(device, 4), served=False)


def test_an_output_that_is_its_input_in_another_dtype(front_end, device):
    fast = front_end(lambda x: (x + 1, x.view(torch.int32)), strict=False)
    fast.check(ramp(device, 4), served=not front_end.is_capture)


# Inputs that overlap.


def add_and_multiply(a, b):
    a.add_(1)
    return a * b


def copy_and_add(a, b):
    a.copy_(b * 2)
    return a + b


@pytest.mark.parametrize("function", [add_and_multiply, copy_and_add])
def test_inputs_that_begin_to_overlap(function, front_end, device):
    def make(pick):
        return lambda: pick(ramp(device, 12), ramp(device, 12))

    fast = front_end(function)
    apart = make(lambda x, y: [x[:8], y[:8]])
    fast.check_fresh(apart)
    for pick in (
        lambda x, y: [x[:8], x[4:]],
        lambda x, y: [x[4:], x[:8]],
        lambda x, y: [x[:8]] * 2,
    ):
        fast.check_fresh(make(pick), served=front_end.is_capture or None)
    fast.check_fresh(apart)


@pytest.mark.filterwarnings("ignore:.*needs gradients:sirocco.FallbackWarning")
def test_inputs_with_gradients_that_begin_to_overlap(front_end, device):
    def make(pick):
        return lambda: pick(*(ramp(device, 12).requires_grad_() * 1 for _ in range(2)))

    fast = front_end(add_and_multiply, strict=False)
    fast.check_fresh(make(lambda x, y: [x[:8], y[:8]]))
    fast.check_fresh(make(lambda x, y: [x[:8], x[4:]]), served=False)
    fast.check_fresh(make(lambda x, y: [x[:8]] * 2), served=None)


def test_inputs_that_overlap_from_the_start(front_end, device):
    def arguments():
        x = ramp(device, 12)
        return x[:8], x[4:]

    fast = front_end(add_and_multiply, strict=False)
    with falls_back(front_end, "as_strided"):
        fast.check_fresh(arguments, served=front_end.is_capture)


def test_inputs_that_share_memory_but_no_storage(front_end):
    def make(start):
        memory = ramp("cpu", 16).numpy()
        return torch.from_numpy(memory[:8]), torch.from_numpy(memory[start : start + 8])

    fast = front_end(add_and_multiply)
    fast.check_fresh(lambda: make(8))
    fast.check_fresh(lambda: make(4), served=front_end.is_capture)


def test_an_argument_that_becomes_a_view_of_a_buffer(front_end, device):
    state = ramp(device, 8)

    def function(x):
        state.add_(1)
        return x * 2

    fast = front_end(function)
    fast.warm(ramp(device, 8))
    for _ in range(3):
        assert_same(fast(state[:]), state * 2)


# Layouts of inputs and outputs.


def test_layouts_of_inputs_and_outputs(front_end, device):
    fast = front_end(lambda x: (x * 2, x[:, 1:].sum(1)))
    x = sample(2, 3, 4, 5, device=device)
    for each in (
        x,
        sample(121, device=device)[1:].view(x.shape),
        x.contiguous(memory_format=torch.channels_last),
        x.mT.contiguous().mT,
        x[:1].expand(x.shape),
        sample(2, 3, 4, 10, device=device)[..., ::2],
    ):
        fast.check(each)


def test_strides_that_fake_tensors_misjudge(front_end, device):
    def function(x, index):
        flags = x > 0
        results = [x.index_fill(1, index, 2), flags.all(dim=()), x // x[0, 0], x.copysign(x[0, 0])]
        return results + (
            [F.logsigmoid(x), F.batch_norm(x, None, None, training=True)] if x.is_cpu else []
        )

    x = sample(3, 4, 5, device=device).transpose(0, 2)
    front_end(function).check(x, torch.tensor([2], device=device))


def test_inputs_at_odd_addresses(front_end):
    """Weights that are mapped from a safetensors file lie wherever its header ends."""

    def function(x, index):
        return x * 2, x.sum(0), x @ x.t(), x[:1] @ x, x[index], x.t().contiguous(), x.softmax(1)

    fast, index = front_end(function), torch.tensor([3, 1])
    aligned = torch.randint(-3, 4, (40, 40)).float()
    fast.check(aligned, index)
    x = torch.frombuffer(bytearray(4 * 40 * 40 + 1), dtype=torch.float32, offset=1).view(40, 40)
    assert x.data_ptr() % 4
    fast.check(x.copy_(aligned), index)


def test_as_strided_that_leaves_its_input(front_end, device):
    fast = front_end(lambda x: x.as_strided((6,), (1,)) + 1, strict=False)
    with falls_back(front_end, "outside its input"):
        fast.check(ramp(device, 10)[2:5], served=False)


# Autograd's bookkeeping.


def test_a_write_raises_the_version(front_end, device):
    fast = front_end(lambda x: x.add_(1))
    fast.warm(sample(4, device=device))
    x = sample(4, device=device)
    loss = (x * sample(4, device=device).requires_grad_()).sum()
    fast.served(x)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


def test_an_output_that_is_a_view_shares_its_inputs_version(front_end, device):
    fast, x = front_end(lambda x: (x + 1, x[1:])), sample(4, device=device)
    view = fast.warm(x)[1]
    loss = (x * sample(4, device=device).requires_grad_()).sum()
    view.add_(1)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


@pytest.mark.filterwarnings("ignore:.*needs gradients:sirocco.FallbackWarning")
def test_saved_tensors_share_their_version(front_end, device):
    fast = front_end(lambda x, w: (x @ w.t()).exp(), strict=False)
    x, w = sample(3, 4, device=device).requires_grad_(), sample(5, 4, device=device)
    for spoil in (lambda y: y.add_(1), lambda y: w.add_(1)):
        y = fast.warm(x, w)
        spoil(y)
        with pytest.raises(RuntimeError, match="modified by an inplace operation"):
            y.sum().backward()
