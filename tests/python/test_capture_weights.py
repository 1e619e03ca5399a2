"""A warm call skips torch's checks on unchanged weights, so it must notice every kind of change."""

import pytest
import torch
from harness import assert_same, counting
from torch import nn

import sirocco
from sirocco import _torch

pytestmark = pytest.mark.usefixtures("no_grad")


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.first = nn.Parameter(torch.randn(4))  # On a GPU, this one is always checked.
        self.weight = nn.Parameter(torch.randn(4, 4))
        self.shift = nn.Buffer(torch.randn(4, 4))

    def forward(self, x):
        y = (x + self.first) * self.weight + self.shift
        return y * (1 + self.weight.requires_grad + 2 * self.shift.requires_grad)


def warm(model, x, **options):
    fast = sirocco.capture(model, **options)
    for _ in range(5):
        fast(x)
    with counting() as counts:
        assert_same(fast(x), model(x))
    assert counts["kernel_launches"] > 0
    return fast


def regrow(tensor):
    """As FSDP frees a weight and gathers it again."""
    storage = tensor.untyped_storage()
    size = storage.nbytes()
    storage.resize_(0)
    squatters = [torch.zeros_like(tensor) for _ in range(8)]
    storage.resize_(size)
    tensor.fill_(3)
    return squatters


def write_after_lazy_clone(tensor):
    clone = torch._lazy_clone(tensor.data)
    tensor.add_(1)
    return clone


CHANGES = {
    "values": lambda t: t.mul_(2),
    "data": lambda t: setattr(t, "data", torch.randn_like(t)),
    "dtype": lambda t: setattr(t, "data", t.double()),
    "strides": lambda t: t.t_(),
    "sizes": lambda t: t.as_strided_((1, 4), (4, 1)),
    "offset": lambda t: t.as_strided_((4, 4), (1, 1), 5),
    "rank": lambda t: t.unsqueeze_(0),
    "set": lambda t: t.set_(torch.randn_like(t)),
    "storage": regrow,
    "shared memory": lambda t: t.share_memory_().add_(1),
    "copy on write": write_after_lazy_clone,
    "requires_grad": lambda t: t.requires_grad_(not t.requires_grad),
    "negative bit": lambda t: torch._C._set_neg(t, True),
}


@pytest.mark.parametrize("name", ["weight", "shift"])
@pytest.mark.parametrize("change", CHANGES)
def test_a_change_in_place_is_seen(change, name, device):
    model, x = Model().to(device), torch.randn(4, 4, device=device)
    fast = warm(model, x)
    old = getattr(model, name).data  # So that a stale read finds the old values.
    kept = CHANGES[change](getattr(model, name))
    for _ in range(3):
        assert_same(fast(x), model(x))
    del old, kept


def test_a_weight_that_takes_a_dead_ones_place_is_seen(device):
    model, x = Model().to(device), torch.randn(4, 4, device=device)
    for options in ({}, {"freeze": True}):
        fast = warm(model, x, **options)
        for turn in range(20):
            del model.weight
            model.weight = nn.Parameter(torch.randn_like(x), requires_grad=turn % 5 > 0)
            model.weight.untyped_storage()
            assert_same(fast(x), model(x))


def test_a_view_follows_its_base(device):
    model, x = Model().to(device), torch.randn(4, 4, device=device)
    fast = warm(model, x)
    base = torch.randn(2, 4, 4, device=device)
    with torch.enable_grad():
        model.shift = base[1]
    for _ in range(3):
        assert_same(fast(x), model(x))
    base.requires_grad_()
    assert model.shift.requires_grad
    assert_same(fast(x), model(x))


def test_a_weight_of_many_axes_is_seen(device):
    model, x = Model().to(device), torch.randn(4, 4, device=device)
    model.shift = torch.randn(1, 1, 1, 1, 4, 4, device=device)
    fast = warm(model, x)
    model.shift.transpose_(-1, -2)
    assert_same(fast(x), model(x))


def test_a_write_does_not_reach_a_lazy_clone(device):
    model, x = Model().to(device), torch.ones(4, 4, device=device)
    model.forward = lambda x: model.shift.add_(x * model.first.sign().abs()) * 0
    fast = warm(model, x)
    before, clone = model.shift.clone(), torch._lazy_clone(model.shift)
    fast(x)
    assert_same((clone, model.shift), (before, before + 1))


def test_torch_is_not_asked_about_unchanged_weights(monkeypatch):
    """This fails if a new torch links a tensor's parts in a way that Sirocco does not know."""
    make_check, checked = _torch.tensor_check, []

    def counted(tensors):
        check = make_check(tensors)
        return lambda *given: checked.append(len(given)) or check(*given)

    monkeypatch.setattr(_torch, "tensor_check", counted)
    model, x = Model(), torch.randn(4, 4)
    fast = warm(model, x)
    checked.clear()
    model.weight.mul_(2)
    fast(x)
    assert checked == [2]  # The probe and x.
    model.weight.data = torch.randn(4, 4)
    fast(x)
    fast(x)
    assert checked == [2, 2, 5, 2]
