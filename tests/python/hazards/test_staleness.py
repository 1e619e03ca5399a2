"""Python state, weights and global modes that change between calls, and side effects."""

import contextlib
import functools
import random

import pytest
import torch
import torch.nn.functional as F
from harness import assert_same, counting, sample
from torch import nn

import sirocco
from hazards.front_ends import ramp

pytestmark = pytest.mark.usefixtures("no_grad")

SCALE = 2


# Stale Python state.


class Net(nn.Module):
    offset = 1

    def __init__(self):
        super().__init__()
        self.inner = nn.Tanh()
        self.gain = 1.5

    def forward(self, x, shift):
        y = self.inner(x) * SCALE * self.gain + self.offset + shift
        return -y if self.training else y


def check_changes(fast, changes, make_args):
    """Each change makes a difference in eager, which the very next call must show."""
    fast.check(*make_args())
    for change in changes:
        before = fast.eager(*make_args())
        change()
        after = fast.eager(*make_args())
        assert before.dtype != after.dtype or not torch.equal(before, after)
        fast.check(*make_args())


def test_globals_attributes_and_arguments(front_end, device, monkeypatch):
    model, arguments = Net().eval(), [sample(4, device=device), 0.5]
    changes = [
        lambda: monkeypatch.setitem(globals(), "SCALE", 3),
        model.train,
        lambda: setattr(model, "gain", 0.25),
        lambda: setattr(model, "gain", -4.0),
        lambda: arguments.__setitem__(1, 0.75),
        lambda: arguments.__setitem__(1, -3.0),
    ]
    check_changes(front_end(model), changes, lambda: arguments)


def test_a_new_hook(front_end, device):
    """Dynamo looks at hooks that come later only if it is told to."""
    model, x = Net(), sample(4, device=device)
    changes = [
        lambda: model.inner.register_forward_hook(lambda module, args, y: y * 2),
        lambda: model.inner.register_forward_pre_hook(lambda module, args: args[0] + 1),
    ]
    with torch._dynamo.config.patch(skip_nnmodule_hook_guards=False):
        check_changes(front_end(model), changes, lambda: (x, 1))


def test_a_rebound_class_attribute(front_end, device, monkeypatch):
    model, x = Net(), sample(4, device=device)
    changes = [lambda: monkeypatch.setattr(Net, "offset", 7)]
    check_changes(front_end(model), changes, lambda: (x, 1))


def test_pythons_random(front_end, device):
    layer, x = nn.Tanh(), sample(4, device=device)
    fast = front_end(lambda x: layer(x) + random.random(), strict=False)
    fast.warm(x)
    random.seed(0)
    actual = [fast.served(x) for _ in range(3)], random.random()
    random.seed(0)
    assert_same(actual, ([fast.eager(x) for _ in range(3)], random.random()))


# Python side effects.


def test_a_counter_and_an_append_happen_once_per_call(front_end, device):
    model, log, x = Net(), [], ramp(device, 4)
    model.calls = 0

    def function(x):
        model.calls += 1
        log.append(x * 2)
        return x + model.calls

    fast = front_end(function)
    with torch._dynamo.config.patch(allow_unspec_int_on_nn_module=True):
        for step in range(1, 9):
            assert_same(fast(x + step), x + 2 * step)
            assert model.calls == step
            assert_same(log, [(x + step) * 2])
            log.clear()
    assert fast.was_served


def test_a_branch_on_a_value_after_a_write(front_end, device):
    def function(x, tally):
        x.add_(1)
        if x.sum() > 0:
            tally.append("up")
            return x * 2
        tally.append("down")
        return x.mul_(3) - 1

    fast = front_end(function, strict=front_end.is_capture)
    for start in (5.0, 5.0, -5.0, -5.0, -0.5, -1.5):
        ours, theirs = ((torch.full((3,), start, device=device), []) for _ in range(2))
        assert_same((fast(*ours), ours[0]), (function(*theirs), theirs[0]))
        assert ours[1] == theirs[1]
    assert fast.was_served


def test_printing_happens_once_per_call(front_end, device, capsys):
    layer, x = nn.Tanh(), ramp(device, 4)

    def function(x):
        print("called")
        return layer(x)

    fast = front_end(function, strict=False)
    for _ in range(5):
        assert_same(fast(x), x.tanh())
        assert capsys.readouterr().out == "called\n"
    assert fast.was_served


# Stale weights.


def test_new_weights_are_used(front_end, device):
    model, x = nn.Linear(5, 3).to(device), sample(2, 5, device=device)

    def step():
        model.weight.grad = torch.ones_like(model.weight)
        torch.optim.SGD([model.weight], lr=0.1).step()

    def through_numpy():
        model.weight.detach().numpy()[0] += 1

    changes = [
        lambda: model.load_state_dict(nn.Linear(5, 3).state_dict()),
        lambda: model.load_state_dict(nn.Linear(5, 3).to(device).state_dict(), assign=True),
        step,
        lambda: model.weight.data.mul_(2),
        *([through_numpy] if device.type == "cpu" else []),
        lambda: setattr(model.weight, "data", sample(3, 5, device=device)),
        lambda: setattr(model.weight, "data", sample(5, 3, device=device).t()),
        lambda: model.to(torch.float64),
    ]
    check_changes(front_end(model), changes, lambda: [x.to(model.weight.dtype)])


# Stale global modes.


@contextlib.contextmanager
def changed(get, put, value):
    usual = get()
    put(value)
    try:
        yield
    finally:
        put(usual)


def test_autocast_inference_mode_and_the_default_dtype(front_end, device):
    fast, x = front_end(lambda x: (x @ x, x.long() / 2)), ramp(device, 3, 3)
    for mode in (
        contextlib.nullcontext(),
        torch.autocast(device.type, torch.bfloat16),
        torch.autocast(device.type, torch.float16),
        changed(torch.get_default_dtype, torch.set_default_dtype, torch.float64),
        torch.inference_mode(),
        contextlib.nullcontext(),
    ):
        with mode:
            fast.check(x)
            assert fast.served(x)[0].is_inference() == torch.is_inference_mode_enabled()


@pytest.mark.filterwarnings("ignore:.*needs gradients:sirocco.FallbackWarning")
def test_grad_mode(front_end, device):
    fast, x = front_end(lambda x: x * 2, strict=False), ramp(device, 3).requires_grad_()
    for is_on in (False, True, False):
        with torch.set_grad_enabled(is_on):
            assert fast(x).requires_grad == fast.warm(x).requires_grad == is_on


def test_the_thread_count(front_end):
    fast = front_end(lambda x, w: (x @ w).softmax(-1) * torch.get_num_threads(), strict=False)
    args = sample(300, 200) / 10, sample(200, 400)
    for count in (1, 3):
        with changed(torch.get_num_threads, torch.set_num_threads, count):
            fast.check(*args)


@pytest.mark.parametrize("op", ["matmul", "conv"])
def test_tf32(op, front_end, device):
    """TF32 keeps 10 bits, and so would lose each element's last one."""
    settings = torch.backends.cuda.matmul if op == "matmul" else torch.backends.cudnn.conv
    x = torch.full((8, 64, 8, 64), 1 + 2**-20, device=device)
    weight = torch.eye(64, device=device)
    fast = front_end(lambda x, w: x @ w if op == "matmul" else F.conv2d(x, w[..., None, None]))
    get, put = (functools.partial(each, settings, "fp32_precision") for each in (getattr, setattr))
    with changed(get, put, "tf32"):
        fast.warm(x, weight)
    with changed(get, put, "ieee"), counting() as counts:
        assert torch.equal(fast.warm(x, weight), x)
    assert counts["graphs_compiled"] == 1


def test_deterministic_algorithms_leave_a_gpus_scatter_to_torch(front_end, device):
    fast = front_end(lambda x, index: x.new_zeros(4, 8).index_add(0, index, x), strict=False)
    args = sample(512, 8, device=device).round(), torch.randint(4, (512,), device=device)
    fast.check(*args)
    get, put = torch.are_deterministic_algorithms_enabled, torch.use_deterministic_algorithms
    with changed(get, put, True):
        fast.check(*args)
        assert bool(sirocco.explain(fast.function, *args).host_calls) == (device.type == "cuda")
