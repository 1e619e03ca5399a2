"""What a forward graph hands to its backward graph, and hooks that come between them."""

import copy

import pytest
import torch
import torch.nn.functional as F
from harness import assert_same, compiled, counting, sample
from torch import nn
from torch.autograd.graph import saved_tensors_hooks


class Residual(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem = nn.Sequential(nn.Conv2d(3, 6, 3), nn.BatchNorm2d(6), nn.ReLU(), nn.MaxPool2d(2))
        self.block = nn.Sequential(nn.Conv2d(6, 6, 3, padding=1), nn.BatchNorm2d(6))

    def forward(self, x):
        x = self.stem(x)
        return (x + self.block(x)).relu().mean((2, 3))


def gradients(function, model, x, pack=lambda tensor: tensor):
    with saved_tensors_hooks(pack, lambda tensor: tensor):
        results = function(x)
    results = results if isinstance(results, tuple) else (results,)
    loss = sum(each.square().sum() for each in results)
    return results, torch.autograd.grad(loss, list(model.parameters()))


def row_major(tensor):
    return tensor.detach().clone(memory_format=torch.contiguous_format)


@pytest.mark.parametrize("dynamic", [False, True])
def test_activations_are_saved_with_their_channels_last(dynamic):
    model = Residual().double()
    twin = copy.deepcopy(model)
    fast = compiled(twin, dynamic=dynamic)
    for shape in [(2, 3, 12, 16), (5, 3, 18, 10)] if dynamic else [(2, 3, 12, 16)]:
        x, saved = sample(*shape, dtype=torch.float64), []
        actual = gradients(fast, twin, x, lambda each, saved=saved: saved.append(each) or each)
        assert_same(actual, gradients(model, model, x))
        images = [each for each in saved if each.shape[:2] == (shape[0], 6) and each.dim() == 4]
        assert images
        assert all(each.is_contiguous(memory_format=torch.channels_last) for each in images)


def test_a_saved_activation_that_is_a_result_keeps_its_strides():
    model = nn.Conv2d(3, 4, 3).double()

    def function(x):
        first = model(x).relu()
        second = F.conv2d(first, model.weight[:, :1], groups=4).tanh()
        return first, second[:, 1:], second.sin().flatten(2)

    x = sample(2, 3, 9, 8, dtype=torch.float64)
    assert_same(gradients(compiled(function), model, x), gradients(function, model, x))


def test_a_hook_may_bring_activations_back_row_major():
    model = Residual().double()
    twin = copy.deepcopy(model)
    x = sample(2, 3, 12, 16, dtype=torch.float64)
    with counting() as counts:
        actual = gradients(compiled(twin), twin, x, row_major)
    assert counts["graphs_compiled"] == 2
    assert_same(actual, gradients(model, model, x))


def test_a_hook_may_change_any_layout(device):
    model = nn.Sequential(nn.Linear(5, 7), nn.GELU(), nn.Linear(7, 3)).to(device, torch.float64)
    x = sample(5, 4, dtype=torch.float64, device=device).t()
    expected = gradients(model, model, x)
    assert_same(gradients(compiled(model, strict=False), model, x, row_major), expected)
    with pytest.raises(RuntimeError, match="stride"):
        gradients(compiled(model), model, x, row_major)


def test_a_hook_may_change_a_layout_in_a_graph_of_pieces(device):
    model = nn.Linear(5, 7).to(device, torch.float64)

    def function(x):
        y = model(x)
        return y[y > 0].sin()

    x = sample(5, 4, dtype=torch.float64, device=device).t()
    with torch._dynamo.config.patch(capture_dynamic_output_shape_ops=True):
        actual = gradients(compiled(function, strict=False), model, x, row_major)
    assert_same(actual, gradients(function, model, x))


COUNTED = []


@torch.library.custom_op("sirocco_saved::counted", mutates_args=())
def counted(x: torch.Tensor) -> torch.Tensor:
    COUNTED.append(x)
    return x.clone()


counted.register_fake(torch.empty_like)


class DividesGradient(torch.autograd.Function):
    @staticmethod
    def forward(context, x):
        return x * 2

    @staticmethod
    def backward(context, gradient):
        return (6 // counted(gradient).long()).float()


def test_a_backward_pass_that_fails_midway_runs_once():
    x = sample(4).requires_grad_()
    result = compiled(lambda x: DividesGradient.apply(x), strict=False)(x)
    COUNTED.clear()
    with pytest.raises(RuntimeError, match=r"(?i)zero"):
        result.backward(torch.zeros(4))
    assert len(COUNTED) == 1


def test_a_piece_that_fails_midway_runs_once():
    def function(x):
        return 6 // counted(x[x >= 0])

    COUNTED.clear()
    with (
        torch._dynamo.config.patch(capture_dynamic_output_shape_ops=True),
        pytest.raises(RuntimeError, match=r"(?i)zero"),
    ):
        compiled(function, strict=False)(torch.tensor([1, 0, -1]))
    assert len(COUNTED) == 1
