"""Ways in which graph compilers have gone wrong."""

import gc
import math
import weakref

import pytest
import torch
import torch.nn.functional as F
from harness import (
    EXACT,
    assert_same,
    captured,
    check,
    check_mutation,
    compiled,
    counting,
    sample,
    through_both,
)

import sirocco


def ramp(device, *shape):
    return torch.arange(math.prod(shape), dtype=torch.float32, device=device).view(shape)


def test_reads_see_what_eager_saw(device):
    def function(a, b, x):
        a[:] = b[:]
        b.add_(1)
        x.add_(x.flip(0))
        before = x * 1
        F.dropout(x, training=False).add_(1)
        x.view(-1)[::2].mul_(2)
        return before, x + a

    check_mutation(function, lambda: [ramp(device, 4, 6) * k for k in (1, 2, 3)])


@through_both
def test_write_through_a_dtype_view(compiled, device):
    def function(x):
        x.view(torch.int32).bitwise_and_(0x7FFFFFFF)
        return x + 1

    check_mutation(function, lambda: [ramp(device, 8) - 4], compiled(function, strict=False))


def test_a_write_through_unfold_leaves_the_rest_alone(device):
    def function(x):
        x.unfold(1, 2, 2).add_(1)
        return x * 2

    with pytest.warns(sirocco.FallbackWarning, match="unfold"):
        check_mutation(function, lambda: [ramp(device, 4, 5)], compiled(function, strict=False))


@through_both
def test_outputs_are_fresh_or_aliased_as_in_eager(compiled, device):
    def function(x):
        y = x + 1
        return x * 1, x.clone(), x + 1, x[1], y, y, y[0], F.dropout(x, training=False)

    x = ramp(device, 3, 4)
    actual, expected = [x, *compiled(function)(x)], [x, *function(x)]
    assert_same(actual, expected)

    def sharing(tensors):
        storages = [each.untyped_storage().data_ptr() for each in tensors]
        return [storages.index(each) for each in storages]

    assert sharing(actual) == sharing(expected)


@pytest.mark.parametrize("needs_grad", [False, True])
def test_inputs_that_begin_to_overlap(needs_grad, device):
    def function(a, b):
        a.add_(1)
        return a * b

    def make(pick):
        def arguments():
            x, y = (ramp(device, 12).requires_grad_(needs_grad) * 1 for _ in range(2))
            return pick(x, y)

        return arguments

    fast = compiled(function)
    check_mutation(function, make(lambda x, y: [x[:8], y[:8]]), fast)
    check_mutation(function, make(lambda x, y: [x[:8], x[4:]]), fast)
    check_mutation(function, make(lambda x, y: [x[:8]] * 2), fast)


def test_inputs_that_overlap_from_the_start(device):
    def function(a, b):
        a.add_(1)
        return a * b

    def arguments():
        x = ramp(device, 12)
        return x[:8], x[4:]

    with pytest.warns(sirocco.FallbackWarning, match="as_strided"):
        check_mutation(function, arguments, compiled(function, strict=False))


@through_both
def test_layouts_of_inputs_and_outputs(compiled, device):
    def function(x):
        return x * 2, x[:, 1:].sum(1)

    fast = compiled(function)
    x = sample(2, 3, 4, 5, device=device)
    for each in (
        x,
        sample(121, device=device)[1:].view(x.shape),
        x.contiguous(memory_format=torch.channels_last),
        x.mT.contiguous().mT,
        x[:1].expand(x.shape),
        sample(2, 3, 4, 10, device=device)[..., ::2],
    ):
        assert_same(fast(each), function(each))


def test_strides_that_fake_tensors_misjudge(device):
    def function(x, index):
        flags = x > 0
        results = [x.index_fill(1, index, 2), flags.all(dim=()), x // x[0, 0], x.copysign(x[0, 0])]
        return results + (
            [F.logsigmoid(x), F.batch_norm(x, None, None, training=True)] if x.is_cpu else []
        )

    check(
        function, sample(3, 4, 5, device=device).transpose(0, 2), torch.tensor([2], device=device)
    )


def test_inputs_at_odd_addresses():
    """Weights that are mapped from a safetensors file lie wherever its header ends."""

    def function(x, index):
        return x * 2, x.sum(0), x @ x.t(), x[:1] @ x, x[index], x.t().contiguous(), x.softmax(1)

    memory = bytearray(4 * 40 * 40 + 1)
    x = torch.frombuffer(memory, dtype=torch.float32, offset=1).view(40, 40)
    assert x.data_ptr() % 4
    check(function, x.copy_(torch.randint(-3, 4, x.shape)), torch.tensor([3, 1]))


def test_as_strided_that_leaves_its_input(device):
    def function(x):
        return x.as_strided((6,), (1,)) + 1

    with pytest.warns(sirocco.FallbackWarning, match="outside its input"):
        actual = compiled(function, strict=False)(ramp(device, 10)[2:5])
    assert_same(actual, ramp(device, 6) + 3)


class Tagged(torch.Tensor):
    pass


@pytest.mark.parametrize(
    "disguise",
    [lambda x: torch.complex(x, x).conj().imag, lambda x: x.as_subclass(Tagged)],
    ids=["negative bit", "subclass"],
)
def test_inputs_that_are_not_what_they_seem(disguise, device):
    def function(x):
        return x * 2 + 1

    fast = compiled(function, strict=False)
    x = sample(6, device=device)
    fast(torch.complex(x, x).imag)
    with pytest.warns(sirocco.FallbackWarning, match="not a plain strided tensor"):
        actual = fast(disguise(x))
    assert type(actual) is type(disguise(x))
    assert_same(actual, function(disguise(x)))


def test_sparse_meta_and_transformed_tensors(device):
    def function(x):
        return (x * 2).sin()

    fast = compiled(function, strict=False)
    x = sample(3, 4, device=device)
    assert_same(fast(x.to_sparse()).to_dense(), function(x))
    assert fast(x.to("meta")).is_meta
    transformed = torch.vmap(torch.func.grad(lambda row: function(row).sum()))
    for each in (compiled(transformed), captured(transformed, strict=False)):
        assert_same(each(x), transformed(x))


@through_both
def test_a_write_raises_the_version(compiled, device):
    x = sample(4, device=device)
    loss = (x * sample(4, device=device).requires_grad_()).sum()
    compiled(lambda x: x.add_(1))(x)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


def test_saved_tensors_share_their_version(device):
    fast = compiled(lambda x, w: (x @ w.t()).exp())
    x, w = sample(3, 4, device=device).requires_grad_(), sample(5, 4, device=device)
    for spoil in (lambda y: y.add_(1), lambda y: w.add_(1)):
        y = fast(x, w)
        spoil(y)
        with pytest.raises(RuntimeError, match="modified by an inplace operation"):
            y.sum().backward()


@through_both
def test_sizes_0_and_1_and_equal_by_chance(compiled, device):
    def function(x, y):
        return (x + y).sum(0), x * y

    fast = compiled(function)
    for rows, columns, other in ((1, 3, 1), (3, 3, 3), (0, 3, 1), (5, 4, 1), (4, 4, 4), (6, 2, 6)):
        args = sample(rows, columns, device=device), sample(other, columns, device=device)
        assert_same(fast(*args), function(*args))


def test_changes_to_an_inputs_shape(device):
    def function(x):
        x.t_().unsqueeze_(0)
        return x * 2

    for fast in (compiled(function), captured(function, strict=False)):
        check_mutation(function, lambda: [ramp(device, 2, 3)], fast)


@through_both
def test_numbers_that_change(compiled, device):
    def function(x, scale, count):
        return x * scale + count, x / math.sqrt(x.shape[0]), x[: x.shape[0] // 2] * count

    fast = compiled(function)
    for rows, scale, count in ((4, 0.5, 2), (6, 0.25, 3), (9, 0.1, -7), (11, 3.0, 2**33)):
        x = sample(rows, device=device)
        assert_same(fast(x, scale, count), function(x, scale, count))


@through_both
def test_numbers_that_change_sign(compiled, device):
    def function(x, n):
        padded = F.pad(x, (0, 5 - x.shape[1])), F.pad(x, (n, 1, -n, n), value=3)
        return padded, x.select_scatter(x[0] * 2, 0, n), (x > 0).add(x < 0, alpha=n), x * abs(n)

    fast = compiled(function, dynamic=True)
    for rows, columns, n in ((5, 7, 2), (6, 3, -2), (4, 5, 0), (7, 9, 3)):
        x = sample(rows, columns, device=device)
        assert_same(fast(x, n), function(x, n), **EXACT)


@through_both
def test_sizes_that_are_scaled(compiled, device):
    def function(x):
        return [F.interpolate(x, scale_factor=scale) for scale in (2, 1.5, 0.5)]

    fast = compiled(function, dynamic=True)
    for length in (7, 10, 5):
        x = sample(2, 3, length, device=device)
        assert_same(fast(x), function(x), **EXACT)


@through_both
def test_new_weights_are_used(compiled, device):
    model = torch.nn.Linear(5, 3).to(device)
    fast, x = compiled(model), sample(2, 5, device=device)
    changes = [
        lambda: None,
        lambda: model.weight.data.mul_(2),
        lambda: setattr(model.weight, "data", sample(3, 5, device=device)),
        lambda: model.load_state_dict(torch.nn.Linear(5, 3).state_dict()),
        model.double,
    ]
    with torch.no_grad():
        for change in changes:
            change()
            x = x.to(model.weight.dtype)
            assert_same(fast(x), model(x))


@through_both
def test_global_modes(compiled, device):
    def function(x):
        return x @ x, x.long() / 2

    fast, x = compiled(function), ramp(device, 3, 3)
    assert_same(fast(x), function(x))
    with torch.autocast(device.type, torch.bfloat16):
        assert_same(fast(x), function(x))
    with torch.inference_mode():
        assert fast(x)[0].is_inference()
    torch.set_default_dtype(torch.float64)
    try:
        assert_same(fast(x), function(x))
    finally:
        torch.set_default_dtype(torch.float32)


@through_both
def test_the_random_stream_is_eagers(compiled, device):
    def function(x):
        noise = torch.randn_like(x) + torch.empty_like(x).uniform_()
        special = F.dropout(x, 1.0), x.clone()[:, 1:].normal_()
        return special, F.dropout(x, 0.5), F.dropout(x, 0.5), noise, torch.randint_like(x, 9)

    fast, x = compiled(function, strict=False), sample(4, 50, device=device)
    fast(x)
    torch.manual_seed(1)
    actual = [fast(x), fast(x)]
    torch.manual_seed(1)
    assert_same(actual, [function(x), function(x)], **EXACT)


def test_an_unused_random_op_still_draws(device):
    def function(x):
        torch.rand_like(x)
        return torch.rand_like(x)

    x = sample(4, device=device)
    with pytest.warns(sirocco.FallbackWarning, match="random stream"):
        actual = compiled(function, strict=False)(x)
    torch.manual_seed(0)
    assert_same(actual, function(sample(4, device=device)), **EXACT)


def test_integer_and_float_edges(device):
    def function(big, low, one):
        return big * big, big << 64, low // -1, low % -1, -big // 7, one // 0.1, one % 0.1

    big = torch.tensor([2**33 + 1, 5], device=device)
    low = torch.tensor([-128, 5], dtype=torch.int8, device=device)
    check(function, big, low, torch.ones(2, dtype=torch.float64, device=device), **EXACT)


def test_rows_of_minus_infinity(device):
    def function(x, q):
        return x.softmax(-1), F.scaled_dot_product_attention(q, q, q, x)

    x = sample(8, 8, device=device)
    x[0] = x[1, :5] = -math.inf
    check(function, x, sample(1, 2, 8, 16, device=device))


@pytest.mark.parametrize(("dtype", "offset"), [(torch.float32, 1e5), (torch.bfloat16, 0)])
@through_both
def test_sums_against_f64(compiled, dtype, offset, device):
    def function(x):
        norms = F.layer_norm(x, x.shape[-1:]), F.group_norm(x, 1), x.log_softmax(-1)
        return x.var(-1), x.mean(), *norms, F.batch_norm(x.t(), None, None, training=True)

    x = sample(4, 5000, dtype=dtype, device=device) + offset
    truths = function(x.double())
    for ours, eagers, truth in zip(compiled(function)(x), function(x), truths, strict=True):
        ulps = 2 * torch.finfo(dtype).eps * truth.abs().max()
        assert (ours - truth).abs().max() <= 2 * (eagers - truth).abs().max() + ulps


def test_outputs_outlive_later_calls_and_are_freed(device):
    fast = compiled(lambda x: (x + 1).softmax(0) * 2, dynamic=True)
    inputs = [sample(size, device=device) for size in range(2, 300)]
    with counting() as counts:
        outputs = [fast(x) for x in inputs]
    assert counts["graphs_compiled"] == 1
    assert_same(outputs, [(x + 1).softmax(0) * 2 for x in inputs])
    references = [weakref.ref(each) for each in inputs[1:] + outputs[1:]]
    del inputs, outputs
    gc.collect()
    assert not any(reference() is not None for reference in references)
