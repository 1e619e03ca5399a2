"""Tensors that are not what they seem, and work that a trace cannot see."""

import ctypes

import pytest
import torch
from harness import assert_same, sample
from torch import nn

from hazards.front_ends import ramp

pytestmark = pytest.mark.filterwarnings("ignore::sirocco.FallbackWarning")


# Tensors that are not what they seem.


class Shifted(torch.Tensor):
    @classmethod
    def __torch_function__(cls, function, types, args=(), kwargs=None):
        function = torch.cos if function is torch.sin else function
        return super().__torch_function__(function, types, args, kwargs)


def as_complex(x):
    return torch.complex(x, x + 1)


# A plain tensor, and then one with the same dtype and layout that means something else.
DISGUISES = {
    "negative bit": lambda x: (as_complex(x).imag, as_complex(x).conj().imag),
    "conjugate bit": lambda x: (as_complex(x), as_complex(x).conj()),
    "subclass": lambda x: (x, x.as_subclass(Shifted)),
    "sparse": lambda x: (x, x.to_sparse()),
    "meta": lambda x: (x, x.to("meta")),
}


@pytest.mark.parametrize("disguise", DISGUISES)
def test_an_input_in_disguise(disguise, front_end, device):
    def function(x):
        y = torch.sin(x)
        return (y.imag if y.is_complex() else y) * 3

    fast = front_end(function, strict=False)
    plain, disguised = DISGUISES[disguise](sample(3, 4, device=device))
    fast.check(plain)
    expected = function(disguised)
    for _ in range(3):
        actual = fast(disguised)
        assert (type(actual), actual.layout) == (type(expected), expected.layout)
        torch.testing.assert_close(actual, expected)
    # Dynamo gives a function up for good once it has met a sparse tensor.
    fast.check(plain, served=front_end.is_capture or disguise != "sparse" or None)


@pytest.mark.filterwarnings("ignore:.*quantize")
def test_a_quantised_input(front_end):
    fast = front_end(lambda x: (x.relu().dequantize() if x.is_quantized else x) * 3, strict=False)
    fast.check(sample(3, 4))
    for scale in (0.1, 0.25):
        fast.check(torch.quantize_per_tensor(sample(3, 4), scale, 5, torch.qint8), served=None)


def test_a_result_keeps_its_negative_or_conjugate_bit(front_end, device):
    def function(x):
        return as_complex(x * 2).conj(), as_complex(x).conj().imag, as_complex(x).conj().imag + 1

    front_end(function, strict=False).check(sample(6, device=device))


def sines(x):
    return (x * 2).sin().sum()


def test_a_call_inside_vmap_or_grad(front_end, device):
    fast, x = front_end(sines, strict=False), sample(3, 4, device=device)
    fast.check(x[0])
    for transform in (torch.vmap, torch.func.grad):
        for _ in range(2):
            assert_same(transform(fast.function)(x), transform(sines)(x))


def test_a_function_that_calls_vmap_and_grad(front_end, device):
    fast = front_end(torch.vmap(torch.func.grad(sines)), strict=not front_end.is_capture)
    fast.check(sample(3, 4, device=device), served=not front_end.is_capture)


# Work that a trace cannot see.


@torch.library.custom_op("hazards::bump", mutates_args=["x"])
def bump(x: torch.Tensor, amount: int) -> None:
    x.add_(amount)


def test_a_custom_op_that_mutates(front_end, device):
    def function(x):
        before = x * 2
        bump(x, 3)
        bump(before[1:], 1)
        return before + x

    front_end(function, strict=False).check_fresh(lambda: [ramp(device, 4)])


class ClearsFirstRow(nn.Module):
    def forward(self, x):
        before = x + 1
        ctypes.memset(x.data_ptr(), 0, x[0].nbytes)
        return before * x


@pytest.mark.filterwarnings("ignore:Dynamo does not know")
@pytest.mark.usefixtures("no_grad")
def test_a_kernel_that_writes_through_a_pointer(front_end):
    model = nn.Sequential(ClearsFirstRow(), nn.Linear(4, 4), nn.Tanh())
    front_end(model, strict=False).check_fresh(lambda: [ramp("cpu", 3, 4) + 1])


class RoundsThrough(torch.autograd.Function):
    @staticmethod
    def forward(context, x):
        return x.round()

    @staticmethod
    def backward(context, gradient):
        return gradient * 3


@pytest.mark.filterwarnings("ignore:.*should not be instantiated")
def test_an_autograd_function_keeps_its_own_gradient(front_end, device):
    fast = front_end(lambda x: RoundsThrough.apply(x * 2) + 1, strict=False)
    x = sample(5, device=device)
    fast.check(x)
    fast.warm(x.requires_grad_()).sum().backward()
    assert_same(x.grad, torch.full_like(x, 6))


class SortsInNumpy(torch.autograd.Function):
    @staticmethod
    def forward(context, x):
        y = x.to("cpu", copy=True)
        y.numpy().sort()
        return y.to(x.device)


@pytest.mark.filterwarnings("ignore:.*should not be instantiated")
@pytest.mark.usefixtures("no_grad")
def test_an_autograd_function_that_goes_around_torch(front_end, device):
    layer = nn.Linear(4, 4).to(device)
    fast = front_end(lambda x: layer(SortsInNumpy.apply(x)), strict=False)
    for _ in range(2):
        fast.check(sample(3, 4, device=device))
