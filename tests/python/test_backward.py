"""Gradients against eager's."""

import copy
import math

import pytest
import torch
import torch.nn.functional as F
from harness import assert_same, compiled, counting, relative_error, sample
from torch import nn
from torch.autograd import forward_ad
from torch.testing._internal.distributed.fake_pg import FakeStore


def gradients(model, *args):
    model.zero_grad()
    torch.manual_seed(1)
    loss = model(*args)
    loss.backward()
    return [loss.detach(), *(each.grad.clone() for each in model.parameters())]


def assert_same_gradients(fast, model, *args):
    for ours, eagers in zip(gradients(fast, *args), gradients(model, *args), strict=True):
        assert relative_error(ours, eagers) < 1e-5


class Classifier(nn.Module):
    def __init__(self):
        super().__init__()
        self.embedding = nn.Embedding(11, 16, padding_idx=0)
        self.layers = nn.Sequential(
            nn.LayerNorm(16), nn.Linear(16, 24), nn.GELU(), nn.Linear(24, 11), nn.SiLU()
        )

    def forward(self, tokens):
        x = self.embedding(tokens)
        x = x + (x @ x.mT).softmax(-1) @ x.tanh() + x[:, :1].sigmoid()
        return F.cross_entropy(self.layers(x)[:, :-1].flatten(0, 1), tokens[:, 1:].flatten())


@pytest.mark.parametrize("dynamic", [False, True])
def test_both_passes_are_compiled(dynamic, device):
    model = Classifier().to(device)
    fast = compiled(model, dynamic=dynamic)
    with counting() as counts:
        for shape in [(3, 7), (4, 9)] if dynamic else [(3, 7)]:
            assert_same_gradients(fast, model, torch.randint(0, 11, shape, device=device))
    assert counts["graphs_compiled"] == 2
    assert counts["host_calls"] == 0


class Mixed(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = nn.Sequential(
            nn.Conv2d(2, 4, 3, bias=False), nn.BatchNorm2d(4), nn.Hardswish(), nn.MaxPool2d(2)
        )

    def forward(self, x):
        x = F.dropout(self.layers(x), 0.25)
        return F.scaled_dot_product_attention(x, x, x, is_causal=True).square().mean()


def test_host_calls_dropout_and_running_statistics(device):
    model = Mixed().to(device, torch.float64)
    twin = copy.deepcopy(model)
    x = sample(2, 2, 10, 18, dtype=torch.float64, device=device)
    assert_same_gradients(compiled(twin, strict=False), model, x)
    assert_same(twin.state_dict(), model.state_dict())


def test_gradients_that_are_not_what_they_seem(device):
    fast = compiled(lambda x: x.sin() * 2)
    x = sample(1, device=device).requires_grad_()
    negated = torch.complex(x, x).detach().conj().imag
    assert_same(torch.autograd.grad(fast(x), x, negated)[0], -2 * x * x.cos())
    batch = sample(3, 1, device=device)
    actual = torch.autograd.grad(fast(x), x, batch, is_grads_batched=True)[0]
    assert_same(actual, 2 * batch * x.cos())


def test_a_graph_can_be_retained_after_one_was_not(device):
    fast = compiled(lambda x: (x * 2).sin().sum())
    x = sample(4, device=device).requires_grad_()
    fast(x).backward()
    loss = fast(x)
    loss.backward(retain_graph=True)
    loss.backward()
    assert_same(x.grad, 6 * (x * 2).cos())


def test_the_pieces_of_a_ddp_model_are_compiled(device):
    class Wide(nn.Sequential):
        def forward(self, x):
            return super().forward(x).square().mean()

    model = Wide(*(nn.Linear(600, 600) for _ in range(3))).to(device)
    torch.distributed.init_process_group("fake", store=FakeStore(), rank=0, world_size=1)
    try:
        twin = nn.parallel.DistributedDataParallel(copy.deepcopy(model), bucket_cap_mb=1)
        fast, x = compiled(twin, strict=False), sample(3, 600, device=device)
        with counting() as counts, twin.no_sync():
            assert_same_gradients(fast, model, x)
            with torch.no_grad():
                assert_same(fast(x), model(x))
        assert counts["graphs_compiled"] > 3  # A whole model would make three.
        assert counts["host_calls"] == 0
    finally:
        torch.distributed.destroy_process_group()


def test_a_custom_gradient(device):
    class Reverse(torch.autograd.Function):
        @staticmethod
        def forward(context, x):
            return x * 1

        @staticmethod
        def backward(context, gradient):
            return -gradient

    x = sample(4, device=device).requires_grad_()
    compiled(lambda x: Reverse.apply(x).exp().sum())(x).backward()
    assert_same(x.grad, -x.exp())


@pytest.mark.parametrize("foreach", [False, True])
def test_an_optimizer_step(foreach, device):
    def train(wrap):
        torch.manual_seed(0)
        model = nn.Linear(4, 3).to(device)
        optimizer = torch.optim.AdamW(model.parameters(), lr=0.1, foreach=foreach)
        step = wrap(lambda: optimizer.step())
        for _ in range(3):
            optimizer.zero_grad()
            model(sample(5, 4, device=device)).square().sum().backward()
            step()
        return model.state_dict()

    with counting() as counts:
        actual = train(lambda step: compiled(step, strict=False))
    assert counts["kernel_launches"] > 0
    assert counts["host_calls"] == 0
    assert_same(actual, train(lambda step: step))


@pytest.mark.parametrize("dynamic", [False, True])
def test_the_gradients_of_attention(dynamic, device):
    attend = F.scaled_dot_product_attention

    def function(q, k, v, mask):
        q, k, v = (each.transpose(1, 2) for each in (q, k, v))
        grouped = attend(q, k[:, :2], v[:, :2], mask, scale=0.3, enable_gqa=True)
        return (attend(q, k, v, is_causal=True) * grouped).sum()

    args = [sample(3, length, 4, 8, device=device).requires_grad_() for length in (7, 9, 9)]
    mask = sample(3, 1, 7, 9, dtype=torch.bool, device=device)
    mask[0, 0, 2] = False
    fast = compiled(function, strict=device.type == "cpu", dynamic=dynamic)
    assert_same(*(torch.autograd.grad(each(*args, mask), args) for each in (fast, function)))


@pytest.mark.parametrize("dynamic", [False, True])
def test_the_gradients_of_selections_add_up_in_one_kernel(dynamic, device):
    def function(x):
        return x[0] * x[-1] + x[x.shape[0] - 2]

    x, gradient = sample(5, 7, 9, device=device).requires_grad_(), sample(7, 9, device=device)
    gradient[0, 0] = math.inf  # It must not reach the other slices as a NaN.
    result = compiled(function, dynamic=dynamic)(x)
    with counting() as counts:
        actual = torch.autograd.grad(result, x, gradient)
    assert_same(actual, torch.autograd.grad(function(x), x, gradient))
    assert counts["kernel_launches"] == 1


def test_the_gradients_of_rarer_ops(device):
    def function(x, y):
        results = [
            *(F.glu(x), F.mish(x), F.logsigmoid(x), F.prelu(x, y[0, :, 0]), F.softshrink(x)),
            *(F.huber_loss(x, y), F.smooth_l1_loss(x, y), F.soft_margin_loss(x, y.detach())),
            *(F.binary_cross_entropy_with_logits(x, y.sigmoid()), x.sigmoid().logit()),
            *(F.pad(x, (2, 1), "reflect"), F.interpolate(x, size=9, mode="linear"), x.diagonal()),
            *(F.group_norm(x, 2), F.instance_norm(x), F.unfold(x, 2), x.norm(dim=1)),
            torch._weight_norm(x, y[:, :1, :1]),
        ]
        return sum(each.sin().sum() for each in results)

    args = [sample(3, 4, 6, dtype=torch.float64, device=device).requires_grad_() for _ in range(2)]
    assert_same(
        *(torch.autograd.grad(each(*args), args) for each in (compiled(function), function))
    )


@pytest.mark.filterwarnings("ignore::sirocco.FallbackWarning", "ignore::FutureWarning")
def test_forward_mode_keeps_its_tangents(device):
    fast, x = compiled(lambda x: x.sin(), strict=False), sample(5, device=device)
    fast(x)
    with forward_ad.dual_level():
        tangent = forward_ad.unpack_dual(fast(forward_ad.make_dual(x, torch.ones_like(x)))).tangent
    assert_same(tangent, x.cos())
