"""What `sirocco.capture` takes and gives."""

import copy
import dataclasses
import gc
import inspect
import pickle
import sys
import threading
import warnings
import weakref

import pytest
import torch
from harness import assert_same, counting, run_python
from torch import nn

import sirocco

pytestmark = pytest.mark.usefixtures("no_grad")


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.body = nn.Sequential(nn.Linear(5, 7), nn.ReLU(), nn.Linear(7, 3))
        self.scale = 2

    def forward(self, x, *, shift=0):
        """Scales the body's result."""
        return self.body(x) * self.scale + shift

    def twice(self, x):
        return self(x) + self.body(x)


@dataclasses.dataclass
class Pair:
    left: torch.Tensor
    right: dict


@sirocco.capture
def decorated(x):
    """Adds one."""
    return x + 1


def python_calls(function, *args, **kwargs):
    """The names of the Python functions that a call runs."""
    names = []
    sys.setprofile(lambda frame, event, _: event == "call" and names.append(frame.f_code.co_name))
    try:
        function(*args, **kwargs)
    finally:
        sys.setprofile(None)
    return names


def launches(function, *args, **kwargs):
    with counting() as counts:
        function(*args, **kwargs)
    return counts["kernel_launches"]


def test_the_second_call_replays_and_runs_no_python(device):
    model, x = Net().to(device), torch.randn(4, 5, device=device)
    fast = sirocco.capture(model, strict=True)
    assert_same(fast(x, shift=1), model(x, shift=1))
    x = torch.randn_like(x)
    with counting() as counts:
        assert_same(fast(x, shift=1), model(x, shift=1))
    assert counts["kernel_launches"] > 0
    assert counts["graphs_compiled"] == 0
    if device.type == "cpu":
        assert python_calls(fast, x, shift=1) == []
    assert launches(model, x) == 0


def test_nested_arguments_and_results(device):
    def function(items, *, pair):
        total = items[0] + items[1][0] * pair.right["scale"]
        return Pair(total, {"same": pair.left, "rest": [total.sum(), None, "text"]})

    fast = sirocco.capture(function, strict=True)
    for _ in range(3):
        a, b, c = torch.randn(3, 6, device=device).clone().unbind()
        arguments = [a, (b,)], Pair(c, {"scale": 3})
        actual, expected = (each(arguments[0], pair=arguments[1]) for each in (fast, function))
        assert_same(actual.left, expected.left)
        assert_same(actual.right["rest"][0], expected.right["rest"][0])
        assert actual.right["rest"][1:] == [None, "text"]
        assert actual.right["same"] is c
    assert launches(fast, arguments[0], pair=arguments[1]) > 0


def test_methods_and_decorators(device):
    class Owner:
        scale = 3

        @sirocco.capture(strict=True)
        def apply(self, x):
            return x * self.scale

    x, model, other = torch.randn(4, 5, device=device), Net().to(device), Owner()
    other.scale = 5
    bound = sirocco.capture(model.twice, strict=True)
    for _ in range(3):
        assert_same(bound(x), model.twice(x))
        assert_same(Owner().apply(x), x * 3)
        assert_same(other.apply(x), x * 5)
        assert_same(decorated(x), x + 1)
    assert launches(bound, x) and launches(other.apply, x) and launches(decorated, x)
    assert (decorated.__name__, decorated.__doc__) == ("decorated", "Adds one.")
    assert pickle.loads(pickle.dumps(decorated)) is decorated


def test_a_captured_module_is_its_original_in_all_but_speed():
    model, x = Net(), torch.randn(4, 5)
    fast = sirocco.capture(model)
    assert isinstance(fast, Net) and fast.__class__ is Net and type(fast).__name__ == "Net"
    assert repr(fast) == repr(model)
    assert inspect.signature(fast.forward) == inspect.signature(model.forward)
    assert fast.forward.__doc__ == model.forward.__doc__
    assert list(fast.state_dict()) == list(model.state_dict())
    assert all(a is b for a, b in zip(fast.parameters(), model.parameters(), strict=True))
    assert fast.eval() is fast and not model.training
    for owner, scale in ((fast, 3), (model, 4)):
        fast(x)
        owner.scale = scale
        assert fast.scale == model.scale == scale
        assert_same(fast(x), model.body(x) * scale)
    assert fast.to(torch.float64) is fast
    for call in (fast, fast.forward, fast.twice):
        call(x.double())
        assert launches(call, x.double()) > 0
    assert_same(fast.twice(x.double()), model.twice(x.double()))
    assert launches(model.twice, x.double()) == 0


def test_a_forward_that_is_put_in_place_later_is_used():
    model, x = Net(), torch.randn(4, 5)
    fast = sirocco.capture(model)
    expected, inner = model(x), fast.forward
    fast.forward = lambda x: inner(x) + 1
    assert_same([fast(x), fast(x), model(x)], [expected + 1, expected + 1, expected])

    model.forward = sirocco.capture(model.forward)
    assert_same([model(x), model(x)], [expected, expected])
    assert launches(model, x) > 0


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda m: pickle.loads(pickle.dumps(m))])
def test_copies_are_independent(clone):
    model, x = Net(), torch.randn(4, 5)
    fast = sirocco.capture(model, strict=True)
    before = fast(x)
    twin = clone(fast)
    twin(x)
    model.body[0].weight.add_(1)
    assert isinstance(twin, Net)
    assert_same([twin(x), fast(x)], [before, model(x)])
    assert launches(twin, x) > 0


def test_a_captured_layer_inside_a_captured_model_joins_its_graph():
    model, x = nn.Sequential(sirocco.capture(Net()), nn.Tanh()), torch.randn(4, 5)
    fast = sirocco.capture(model, strict=True)
    for _ in range(3):
        assert_same(fast(x), model(x))
    report = sirocco.explain(fast, x)
    assert (len(report.graphs), report.breaks) == (1, [])


def test_bad_targets_and_options_are_named():
    with pytest.raises(TypeError, match="takes a module, a method or a function, and got 3"):
        sirocco.capture(3)
    with pytest.raises(ValueError, match="unknown option 'stric'"):
        sirocco.capture(stric=True)


def test_eagers_own_exception_passes_and_spoils_nothing():
    fast = sirocco.capture(lambda a, b: a + b)
    for size in (2, 3, 4):
        fast(torch.ones(size), torch.ones(size))
    with pytest.raises(RuntimeError, match="must match the size"):
        fast(torch.ones(4), torch.ones(5))
    assert launches(fast, torch.ones(9), torch.ones(9)) > 0


def test_gradients_go_through_torch_compile_with_one_warning(device):
    model, x = Net().to(device), torch.randn(4, 5, device=device)
    fast = sirocco.capture(model)
    with torch.enable_grad(), warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        expected = torch.autograd.grad(model(x).sum(), list(model.parameters()))
        for _ in range(3):
            with counting() as counts:
                assert_same(torch.autograd.grad(fast(x).sum(), list(model.parameters())), expected)
        assert counts["kernel_launches"] > 0
        with pytest.raises(sirocco.Unsupported, match=r"torch\.no_grad"):
            sirocco.capture(model, strict=True)(x)
    ours = [each for each in caught if each.category is sirocco.FallbackWarning]
    assert len(ours) == 1 and "torch.no_grad()" in str(ours[0].message)
    fast(x)
    assert not fast(x).requires_grad


def test_a_function_that_needs_no_gradient_replays_in_grad_mode():
    model, x = Net(), torch.randn(4, 5)
    inside = sirocco.capture(torch.no_grad()(lambda x: model(x)), strict=True)
    plain = sirocco.capture(lambda x: x * 2)
    with torch.enable_grad():
        for fast in (inside, plain):
            fast(x)
            assert launches(fast, x) > 0
        with pytest.warns(sirocco.FallbackWarning):
            assert plain(x.requires_grad_()).grad_fn is not None


def test_modes_are_guarded():
    def function(x):
        return x @ x + torch.ones(3, 3)

    fast, x = sirocco.capture(function), torch.randn(3, 3)
    for mode in (torch.no_grad, torch.inference_mode, lambda: torch.autocast("cpu")):
        with mode():
            for _ in range(3):
                actual, expected = fast(x), function(x)
                assert_same(actual, expected)
                assert actual.is_inference() == expected.is_inference()
            assert launches(fast, x) > 0
    make = sirocco.capture(lambda: torch.ones(2) + 1)
    assert [make().device.type for _ in range(2)] == ["cpu", "cpu"]
    with torch.device("meta"):
        assert make().is_meta


def test_other_watchers_of_ops_see_eager():
    from torch.utils.flop_counter import FlopCounterMode

    fast, x = sirocco.capture(lambda x: x @ x), torch.randn(3, 3)
    for _ in range(2):
        fast(x)
    with FlopCounterMode(display=False) as counter:
        fast(x)
    assert counter.get_total_flops() == 54
    assert_same(torch.vmap(fast)(x.expand(2, 3, 3)), (x @ x).expand(2, 3, 3).contiguous())
    assert_same(fast(torch._neg_view(x)), x @ x)
    assert_same(
        torch.compile(lambda x: fast(x + 1) * 2, backend="sirocco")(x), (x + 1) @ (x + 1) * 2
    )


def test_a_captured_module_can_be_exported():
    fast, x = sirocco.capture(Net()), torch.randn(4, 5)
    assert_same(torch.export.export(fast, (x,)).module()(x), fast(x))


def test_freeze_folds_the_models_weights_but_no_argument():
    layer, x = nn.Linear(4, 4), nn.Parameter(torch.randn(4, 4))

    def function(x):
        return x.exp() @ layer.weight.softmax(0)

    plain, frozen = (sirocco.capture(function, freeze=freeze) for freeze in (False, True))
    for _ in range(3):
        x.add_(0.5)
        assert_same([plain(x), frozen(x)], [function(x)] * 2)
    assert launches(frozen, x) < launches(plain, x)


def test_freeze_sees_a_layer_that_takes_anothers_place():
    model, x = nn.Sequential(nn.Linear(4, 4)), torch.randn(4, 4)

    def function(x):
        return model(x) @ model[0].weight.softmax(0)

    fast = sirocco.capture(function, freeze=True)
    for _ in range(20):
        model[0] = nn.Linear(4, 4)
        assert_same(fast(x), function(x))
    assert_same(fast(x[:2]), function(x[:2]))


def test_a_large_plan_lets_other_threads_run():
    weight = torch.randn(512, 512)
    fast, ticks, done = sirocco.capture(lambda x: x @ weight), [], threading.Event()
    fast(weight)

    def tick():
        while not done.wait(1e-4):
            ticks.append(None)

    thread, interval = threading.Thread(target=tick), sys.getswitchinterval()
    thread.start()
    sys.setswitchinterval(1000)  # So that only a call can hand the GIL over.
    try:
        before = len(ticks)
        ran = any(fast(weight) is not None and len(ticks) > before for _ in range(2000))
    finally:
        sys.setswitchinterval(interval)
        done.set()
        thread.join()
    assert ran


def test_nothing_is_kept_alive():
    model, x = Net(), torch.randn(4, 5)
    fast = sirocco.capture(model)
    fast(x), fast(x)
    argument, weight = weakref.ref(x), weakref.ref(model.body[0].weight)
    del x
    gc.collect()
    assert argument() is None
    del model, fast
    gc.collect()
    assert weight() is None


def test_the_switch_that_disables_it():
    code = """
        import torch, sirocco
        fast = sirocco.capture(lambda x: x + 1, strict=True)
        assert [fast(torch.ones(())).item() for _ in range(4)] == [2] * 4
        assert not any(sirocco.stats().values())
    """
    run_python(code, SIROCCO_DISABLE="1")
