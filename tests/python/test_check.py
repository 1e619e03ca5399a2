import pytest
import torch
from harness import assert_same, compiled, place_of, run_python, sample

import sirocco
from sirocco import aten, checking
from sirocco.aten import table


@pytest.fixture(autouse=True)
def check_is_on(monkeypatch):
    monkeypatch.setattr(checking, "IS_ON", True)


@pytest.fixture(params=["torch.compile", "capture"])
def fast(request):
    if request.param == "capture":
        return sirocco.capture
    return lambda function: compiled(function, strict=False)


@pytest.fixture
def wrong_tanh(monkeypatch):
    """Off by a hundredth, for operands above 100 only."""

    def rule(call, x):
        graph = x.graph
        return graph("tanh", x) + graph("gt", x, 100.0).cast(x.dtype) * 0.01

    monkeypatch.setitem(table.RULES, "tanh", rule)
    aten.look_up.cache_clear()
    yield
    aten.look_up.cache_clear()


def test_names_the_first_kernel_that_differs(fast, wrong_tanh, device):
    def function(x):
        y = x.cumsum(0)
        z = y.tanh()
        z.mul_(3)
        return z.cumsum(1).sort().values

    checked = fast(function)
    for rows in (2, 2, 3, 4):
        checked(sample(rows, 5, device=device))
    with pytest.raises(sirocco.WrongResult) as caught:
        checked(torch.full((6, 5), 20.0, device=device))
    kernel, _, rest = str(caught.value).partition(" differs from eager, in ")
    assert kernel.startswith("kernel ") and "tanh" in kernel
    assert rest.startswith("aten.tanh at ") and place_of(function, "tanh") in rest
    assert "5 of 30 elements differ. The first, at [5, 0]" in rest


def test_a_written_input_is_compared_and_written_once(fast, wrong_tanh, device):
    def function(cache, x):
        cache[1:].add_(x.tanh())

    checked, cache = fast(function), torch.zeros(3, device=device)
    for _ in range(3):
        checked(cache, torch.full((2,), 50.0, device=device))
    assert cache.tolist() == [0, 3, 3]
    with pytest.raises(sirocco.WrongResult, match=r"aten\.tanh"):
        checked(cache, torch.full((2,), 500.0, device=device))


def test_random_ops_draw_once(fast, device):
    def function(x, scale):
        return torch.nn.functional.dropout(x * scale, 0.5) + torch.rand_like(x)

    def run(function):
        torch.manual_seed(1)
        x = torch.ones(40, device=device)
        return [function(x, scale) for scale in (1.5, 1.5, 2.5, 3.5)], torch.rand(3, device=device)

    assert_same(run(fast(function)), run(function))


def test_rounding_that_tips_a_comparison_is_no_fault(fast, device):
    def function(x):
        total = (x - x.mean(1, keepdim=True)).sum(1)
        return total, total > 0

    checked, x = fast(function), sample(64, 999, device=device)
    checked(x)
    assert not torch.equal(checked(x)[1], function(x)[1])


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@torch.no_grad()
def test_a_right_model_passes(fast, dtype, device):
    layer = torch.nn.TransformerEncoderLayer(16, 2, 32).to(device, dtype).eval()
    checked = fast(layer)
    for length in (5, 5, 7, 9):
        checked(sample(length, 2, 16, dtype=dtype, device=device))
    assert len(sirocco.explain(checked, sample(9, 2, 16, dtype=dtype, device=device)).graphs) == 1


def test_a_backward_pass_is_checked(wrong_tanh, device):
    class Odd(torch.autograd.Function):
        forward = staticmethod(lambda context, x: x * 2)
        backward = staticmethod(lambda context, gradient: gradient.tanh())

    x = sample(3, device=device).requires_grad_()
    y = compiled(lambda x: Odd.apply(x))(x)
    with pytest.raises(sirocco.WrongResult, match="backward"):
        y.backward(torch.full_like(y, 500))


def test_the_variable_turns_it_on():
    code = "import sirocco.checking as checking; assert checking.IS_ON"
    run_python(code, SIROCCO_CHECK="1")
