"""What Sirocco leaves to torch: single ops, or whole graphs."""

import pytest
import torch
import torch.nn.functional as F
from harness import assert_same, check, compiled, counting, place_of, sample

import sirocco

kept = []


@torch.library.custom_op("sirocco_test::keep", mutates_args=())
def keep(x: torch.Tensor) -> torch.Tensor:
    """Keeps its operand and its result, which has other strides than it declares."""
    kept[:] = [x, (x * 2).t().contiguous().t()]
    return kept[1]


@torch.library.custom_op("sirocco_test::fail", mutates_args=())
def fail(x: torch.Tensor) -> torch.Tensor:
    raise KeyError("the op's own error")


@torch.library.custom_op("sirocco_test::shrink", mutates_args=())
def shrink(x: torch.Tensor) -> torch.Tensor:
    return x[:1].clone()


for op in (keep, fail, shrink):
    op.register_fake(lambda x: x.new_empty(x.shape))


@pytest.mark.parametrize("dynamic", [False, True])
def test_ops_without_a_rule(dynamic, device):
    def function(x, weight):
        image = F.conv3d(x[:, :, None] * 2, weight[:, :, None]).relu()
        values, positions = (x + 1).mT.sort()
        return image + 1, values * positions, x.topk(x.shape[-1] // 2).values - 1, x.cummax(1)[1]

    x, weight = (
        sample(*s, dtype=torch.float64, device=device) for s in ((2, 3, 8, 9), (4, 3, 3, 3))
    )
    fast = check(function, x, weight, strict=False, dynamic=dynamic)
    with counting() as counts:
        fast(x, weight)
    assert counts["host_calls"] == 4
    assert counts["kernel_launches"] > 0


def test_dtypes_that_the_core_lacks(device):
    def function(x, z):
        spectrum = torch.fft.fft(x + 1) * z
        turned = torch.view_as_complex((x * 2).view(4, 2)) * z[:4]
        small = x.to(torch.float8_e4m3fn).float()
        return spectrum, spectrum.abs() + 1, spectrum.conj().imag * 2, turned.real + 1, small * 2

    z = torch.randn(8, dtype=torch.complex64, device=device)
    check(function, sample(8, device=device), z, strict=False)


def test_the_host_may_keep_operands_and_results(device):
    fast = compiled(lambda x: keep(x + 1), strict=False)
    x = sample(3, 4, device=device)
    result = fast(x)
    operand, own = kept
    fast(x * 5)
    assert_same(result, (x + 1) * 2)
    result.zero_()
    assert_same([operand, own.contiguous()], [x + 1, (x + 1) * 2])


def test_an_exception_reaches_the_user_as_itself(device):
    def function(x):
        return fail(x + 1) * 2

    with pytest.raises(KeyError, match="the op's own error") as raised:
        compiled(function, strict=False)(sample(3, device=device))
    assert place_of(function, "fail(") in raised.value.__notes__[-1]


def test_a_result_of_the_wrong_shape_is_refused(device):
    with pytest.raises(RuntimeError, match=r"sirocco_test\.shrink.*another dtype, shape"):
        compiled(lambda x: shrink(x) + 1, strict=False)(sample(3, device=device))


def sorts(x):
    return x.sort().values


def depends_on_data(x):
    return x.nonzero() + 1


def branches(x):
    return torch.cond(x.sum() > 0, torch.sin, torch.cos, (x,))


@pytest.mark.parametrize(
    ("function", "op"), [(sorts, "sort"), (depends_on_data, "nonzero"), (branches, "cond")]
)
def test_strict_names_the_op_and_the_line(function, op, device):
    with pytest.raises(RuntimeError, match=f"{op} at .*{place_of(function, op + '(')}"):
        compiled(function, fullgraph=True)(sample(5, device=device))


@pytest.mark.parametrize("fullgraph", [False, True])
def test_sizes_that_depend_on_data(fullgraph, device):
    def function(x, total):
        y = x.sin()
        chosen = y[y > 0].exp()
        total += chosen.sum().detach()
        rows = y[(x.sum(1) > 0).nonzero()[:, 0]]
        return chosen * 2, rows.softmax(1).sum(0), y.t()[:, x[:, 0] > 0] + 1

    def run(function, x):
        x, total = x.clone().requires_grad_(), torch.ones((), device=device)
        results = function(x, total)
        return results, total, torch.autograd.grad(sum(each.square().sum() for each in results), x)

    fast, x = compiled(function, strict=False, fullgraph=fullgraph), sample(6, 5, device=device)
    one = -x.abs().clamp(max=1)
    one[0, 0] = 1
    with counting() as counts:
        for each in (x, -x, one, -one.abs()):
            torch.testing.assert_close(run(fast, each), run(function, each))
    assert counts["kernel_launches"] > 0


def test_a_graph_runs_in_eager_with_one_warning(device):
    fast, x = compiled(branches, strict=False, fullgraph=True), sample(5, device=device).relu()
    with pytest.warns(sirocco.FallbackWarning) as caught, counting() as counts:
        results = [fast(x), fast(-x)]
    assert [each.category for each in caught].count(sirocco.FallbackWarning) == 1
    assert counts["breaks"] == 1
    assert_same(results, [branches(x), branches(-x)])


def test_a_failure_inside_the_compiler(monkeypatch, device):
    monkeypatch.setattr("sirocco.recorder.Recorder.finish", lambda *args: 1 / 0)
    x = sample(3, device=device)
    with pytest.warns(sirocco.FallbackWarning, match="the compiler failed: ZeroDivisionError"):
        assert_same(compiled(lambda x: x + 1, strict=False)(x), x + 1)
    with pytest.raises(RuntimeError, match="ZeroDivisionError"):
        compiled(lambda x: x + 2)(x)
