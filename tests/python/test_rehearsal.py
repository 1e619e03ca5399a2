"""The tape and the rehearsal, which turn one eager call into a program."""

import contextlib
import math

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from harness import assert_same, place_of, run_python, sample
from rehearsing import Recorded, check_recording
from torch import distributions, nn

import sirocco
from sirocco.capturing.rehearsal import Mismatch
from sirocco.capturing.tape import Tape


@torch.library.custom_op("sirocco_rehearsal::bump", mutates_args=["x"])
def bump(x: torch.Tensor, amount: int) -> None:
    x.add_(amount)


@torch.library.custom_op("sirocco_rehearsal::twice", mutates_args=())
def twice(x: torch.Tensor) -> torch.Tensor:
    return x * 2


@torch.library.custom_op("sirocco_rehearsal::positive", mutates_args=())
def positive(x: torch.Tensor) -> torch.Tensor:
    return x[x > 0]


twice.register_fake(torch.empty_like)


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode, contextlib.nullcontext])
def test_composites_in_each_mode(mode, device):
    def function(x, w):
        heads = F.linear(x, w).unflatten(-1, (2, 4)).transpose(1, 2)
        mixed = F.scaled_dot_product_attention(heads, heads, heads, is_causal=True)
        y = F.layer_norm(mixed.transpose(1, 2).reshape(x.shape), (8,)).softmax(-1)
        products = y @ w, y @ w[0], w[0] @ y.mT, torch.einsum("bij,kj->bki", y, w)
        return (
            products,
            F.dropout(y, training=False).contiguous().double(),
            y.flatten(1).chunk(3, 1),
        )

    with mode():
        check_recording(function, sample(2, 3, 8, device=device), sample(8, 8, device=device))


def test_a_function_that_enters_no_grad(device):
    model = nn.Linear(4, 3).to(device)
    function = torch.no_grad()(lambda x: model(x) + model.weight.t().sum(0))
    check_recording(function, sample(2, 4, device=device), module=model)


class Doubling(torch.autograd.Function):
    forward = staticmethod(lambda context, x: x + 1)
    backward = staticmethod(lambda context, gradient: gradient * 2)


@pytest.mark.parametrize(
    "function",
    [
        lambda x: F.layer_norm(x @ x, (3,)).softmax(0)[1:].t(),
        lambda x: (x * 2)[0].mul_(3),
        Doubling.apply,
        lambda x: torch.autograd.grad(x.sin().sum(), x, create_graph=True)[0],
        lambda x: torch.vmap(torch.func.grad(lambda row: row.sin().sum()))(x),
    ],
)
def test_the_real_call_has_eagers_gradients(function, device):
    x = sample(3, 3, device=device).requires_grad_()
    with Tape() as tape:
        actual = function(x)
    assert tape.needs_gradient
    expected = function(x)
    gradients = [torch.autograd.grad(each.square().sum(), x) for each in (actual, expected)]
    assert_same([actual, gradients[0]], [expected, gradients[1]], rtol=0, atol=0)


def test_decompositions(device):
    def function(x):
        return (
            F.elu(x),
            F.softplus(x.t()),
            x.logsumexp(0),
            x.roll(1, 1),
            F.mish(x * 1, inplace=True),
        )

    check_recording(function, sample(4, 6, device=device))


def test_one_hot_reads_no_value():
    recorded = check_recording(lambda x: F.one_hot(x, 5), torch.tensor([1, 2]))
    assert recorded(torch.tensor([4, 0])).argmax(1).tolist() == [4, 0]
    with pytest.raises(sirocco.IndexOutOfRange):
        recorded(torch.tensor([5, 0]))


def test_complex_numbers_of_varying_size(device):
    def function(x):
        turned = torch.view_as_complex((x * 2).view(-1, 2, 2)) * 1j
        return torch.view_as_real(turned[:, None]).flatten(1) + x

    recorded = check_recording(function, sample(3, 4, device=device), varying=[[0]], strict=False)
    x = sample(5, 4, device=device)
    assert_same(recorded(x), function(x))


def test_writes(device):
    def function(x, y, index):
        x[1:, ::2] += y[0, ::2]
        x.t()[0].mul_(y.double()[:, 0]).clamp_(min=-1)
        x[x > 1] = 0.25
        x[0, 0] = 7
        before = x * 1
        x.index_copy_(0, index, y[:2]).view(-1)[::5].zero_()
        y.copy_(x.flip(0)).lt_(0).logical_or_(before > 0)
        made = torch.empty(0, device=x.device)
        torch.add(x, y, alpha=2, out=made)
        torch.mm(made, made.t(), out=before[:, :3])
        made.unsqueeze_(0).transpose_(1, 2).relu_()
        index |= 1
        return before, made, x

    x, y = sample(3, 4, device=device), sample(3, 4, device=device)
    check_recording(function, x, y, torch.tensor([2, 0], device=device))


def test_a_write_raises_the_version_once(device):
    x = sample(4, device=device)
    recorded = Recorded(lambda x: x[1:].add_(1), x)
    assert x._version == 1
    recorded(x)
    assert x._version == 2


def test_ops_on_lists(device):
    def function(a, b):
        # On a GPU, eager takes a list's tensors all at once, so those that repeat would race.
        torch._foreach_add_([a, b], [b, a] if a.is_cpu else [b + 1, a + 1], alpha=0.5)
        torch._foreach_mul_([a, a] if a.is_cpu else [a, b], 3)
        return torch._foreach_sqrt(torch._foreach_abs([a, b]))

    check_recording(function, sample(5, device=device), sample(5, device=device))


def test_literals(device):
    def function(x):
        row = torch.tensor([1.0, 2.0, 3.0], device=x.device).add_(x[0])
        one = torch.tensor(1.5).mul_(2)
        return row, x * one, x[[1, 0]], x.new_tensor([[math.nan]]), torch.where(x > 0, x, 0.5)

    x = sample(2, 3, device=device)
    assert_same(check_recording(function, x)(x), function(x))


def test_host_calls(device):
    def function(x):
        torch.rand_like(x)
        y = F.dropout(x, 0.5) + torch.empty_like(x).uniform_()
        y[:, 1:].normal_()
        bump(x[1:], 3)
        return twice(y), x.sort().indices, torch.fft.fft(x).conj().imag * 2

    check_recording(function, sample(4, 20, device=device), strict=False)
    with pytest.raises(sirocco.Unsupported, match=f"bernoulli.*{place_of(function, 'dropout')}"):
        Recorded(function, sample(4, 20, device=device))


def test_batch_norm_updates_its_statistics(device):
    def function(x, mean, variance):
        return F.batch_norm(x, mean, variance, training=True), F.batch_norm(x, mean, variance)

    x, mean = sample(4, 3, 5, device=device), sample(3, device=device)
    check_recording(function, x, mean, mean.abs(), strict=False)


@pytest.mark.parametrize(
    ("read", "pins"),
    [
        (lambda x: bool((x > 0).all()), False),
        (lambda x: bool(x.relu().sum()), False),
        (lambda x: torch.equal(x, x.abs()), False),
        (lambda x: x.sign().sum().long().item() > 0, True),
        (lambda x: float(x.sign().max()) > 0, True),
    ],
)
def test_a_value_that_is_read_is_guarded(read, pins, device):
    def function(x, count):
        count += 1
        return x * 2 if read(x) else x - 1

    x, count = sample(4, device=device).abs(), torch.zeros(1, device=device)
    for sign in (1, -1):
        recorded = check_recording(function, x * sign, count)
        assert recorded.rehearsal.pins == pins
        assert_same(recorded(x * sign * 2, count.clone()), function(x * sign * 2, count.clone()))
        assert recorded.misses(x * -sign, count)
        assert count.item() == 0


def test_the_checks_of_distributions(device):
    def function(mean, scale):
        normal = distributions.Normal(mean, scale, validate_args=True)
        choice = distributions.Categorical(logits=mean, validate_args=True)
        return normal.log_prob(normal.sample()), choice.log_prob(choice.sample())

    mean = sample(3, 4, device=device)
    recorded = check_recording(function, mean, mean.abs(), strict=False)
    assert recorded.misses(mean, -mean.abs())


def test_a_guard_that_fails_takes_back_the_draws(device):
    def function(x):
        noise = torch.rand_like(x)
        return noise if (x + noise).sum() > 0 else -noise

    x = torch.ones(4, device=device)
    recorded = check_recording(function, x, strict=False)
    torch.manual_seed(2)
    assert recorded.misses(x * -9)
    after = torch.rand_like(x)
    torch.manual_seed(2)
    assert_same(after, torch.rand_like(x))


@pytest.mark.parametrize("inside", [False, True])
def test_autocast_and_its_cache(inside, device):
    model = nn.Linear(8, 8).to(device)

    def autocast(enabled):
        return torch.autocast(device.type, torch.bfloat16) if enabled else contextlib.nullcontext()

    def function(x):
        with autocast(inside):
            y = model(model(x))
            return y, F.cosine_similarity(y, x), F.mse_loss(y, x)

    x = sample(3, 8, device=device)
    with torch.no_grad(), autocast(not inside):
        recorded = check_recording(
            function, x, module=model, tolerance={"atol": 0.02, "rtol": 0.02}
        )
        model.weight.zero_()
        assert_same(recorded(x)[0], function(x)[0])


def test_inputs_that_overlap(device):
    def function(a, b):
        a.add_(1)
        return a * b

    x, y = sample(12, device=device), sample(12, device=device)
    assert Recorded(function, x[:8], y[4:]).misses(x[:8], x[4:])
    recorded = Recorded(function, x[:8], x[4:])
    y.copy_(x)
    assert_same([recorded(x[2:10], x[:8]), x], [function(y[2:10], y[:8]), y])


def test_outputs_share_memory_as_in_eager(device):
    def function(x):
        y = x.t() + 1
        return x * 1, x.clone(), x[1], x.contiguous(), y, y, y[0], y.t().reshape(-1), y.reshape(-1)

    def sharing(tensors):
        storages = [each.untyped_storage().data_ptr() for each in tensors]
        return [storages.index(each) for each in storages]

    x = sample(3, 4, device=device)
    assert sharing([x, *check_recording(function, x)(x)]) == sharing([x, *function(x)])


@pytest.mark.parametrize("norm_first", [False, True])
def test_fused_transformer_layers(norm_first, device):
    options = {"batch_first": True, "norm_first": norm_first}
    layer = nn.TransformerEncoderLayer(16, 2, 32, 0, "gelu" if norm_first else "relu", **options)
    layer = layer.to(device).eval()

    def function(x, padding):
        causal = torch.ones(5, 5, dtype=torch.bool, device=x.device).triu(1)
        attended = (
            layer.self_attn(x, x, x, padding),
            layer.self_attn(x, x, x, need_weights=False)[0],
        )
        return layer(x), layer(x, causal), layer(x, src_key_padding_mask=padding), attended

    padding = torch.arange(5, device=device) >= torch.tensor([[5], [3], [0]], device=device)
    with torch.no_grad():
        check_recording(function, sample(3, 5, 16, device=device), padding, module=layer)


def test_origins():
    model = nn.Sequential(nn.Identity(), nn.Sequential(nn.Embedding(4, 2)))

    def function(index):
        return model(index)

    with torch.no_grad():
        recorded = Recorded(function, torch.tensor([1]), module=model)
    with pytest.raises(IndexError, match=rf"(?s)(?=.*{place_of(function, 'model(')})(?=.*1\.0)"):
        recorded(torch.tensor([9]))


class Tagged(torch.Tensor):
    pass


HIDDEN = torch.ones(4)


def swallows(x):
    with contextlib.suppress(RuntimeError):
        return x.view(3)


REFUSED = {
    "nonzero: its result's size depends on data": lambda x: x.nonzero(),
    "index: its result's size depends on data": lambda x: x[x > 0],
    "positive: its result's size may depend on data": lambda x: positive(x),
    "changes the shape or strides of an input": lambda x: x.unsqueeze_(0),
    "not a plain strided tensor": lambda x: x.as_subclass(Tagged) + 1,
    "to_sparse: its result is not a plain": lambda x: x.to_sparse(),
    "neither an argument nor reachable state": lambda x: x + HIDDEN,
    "shares its memory with an array": lambda x: x + torch.from_numpy(np.ones(4)),
    "use other memory": lambda x: setattr(x, "data", x + 1),
    "memory seen as two": lambda x: x.view(torch.int32).add_(1),
    "which must not run twice": lambda x: bool(twice(x).sum()),
    "outside its input": lambda x: x.as_strided((2,), (1,), 1) + 1,
    "from a list of tensors": lambda x: x.new_tensor([x[0], x[1]]),
    "cond: it is a higher-order op": lambda x: torch.cond(x[0] > 0, torch.sin, torch.cos, (x,)),
    "it raised RuntimeError": swallows,
}


@pytest.mark.parametrize("reason", REFUSED)
def test_refusals_have_a_reason_and_a_line(reason):
    with pytest.raises(sirocco.Unsupported, match=rf"{reason}.* at .*test_rehearsal\.py:\d+"):
        Recorded(REFUSED[reason], sample(4), strict=False)


def test_a_second_run_that_differs_even_if_it_catches_everything():
    calls = []

    def function(x):
        calls.append(x)
        with contextlib.suppress(BaseException):
            return x + len(calls)

    with pytest.raises(Mismatch, match=place_of(function, "return x")):
        Recorded(function, sample(4))


def test_nothing_slow_is_imported():
    run_python("""
        import sys, torch
        from sirocco.capturing.rehearsal import Given, Rehearsal
        from sirocco.capturing.tape import Tape
        from sirocco.options import Options

        def function(x):
            return torch.nn.functional.layer_norm(x.reshape(-1, 2) @ x[:2], [2]).softmax(-1)

        x = torch.ones(3, 2)
        with Tape() as tape:
            function(x)
        with Rehearsal(tape, [Given("x", x, frozenset([0]))], Options(), "f", {}) as rehearsal:
            result = function(rehearsal.stand_ins[0])
        rehearsal.finish([result])
        assert not {"sympy", "torch._dynamo"} & set(sys.modules)
    """)
