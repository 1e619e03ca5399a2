"""The ATen table against eager. Each function holds many ops, since tracing is slow to start."""

import math

import pytest
import torch
import torch.nn.functional as F
from harness import EXACT, assert_same, captured, check, compiled, sample
from torch._subclasses import FakeTensorMode
from torch.fx.experimental.proxy_tensor import make_fx
from torch.fx.experimental.symbolic_shapes import ShapeEnv

import sirocco
from sirocco.fx_graph import compile_fx
from sirocco.options import Options

FLOATS = [torch.float32, torch.float64, torch.bfloat16, torch.float16]
COMMON_FLOATS = [torch.float32, torch.bfloat16]


def over(dtypes):
    return pytest.mark.parametrize("dtype", dtypes, ids=lambda dtype: str(dtype)[6:])


def with_edges(x):
    edges = [0.0, -0.0, math.inf, -math.inf, math.nan, 1.0, -1.0, 0.5, 2.5]
    x.view(-1)[: len(edges)] = torch.tensor(edges)
    return x


@over(FLOATS)
def test_float_arithmetic_is_exact(dtype, device):
    def function(x, y):
        return {
            "tensors": [x + y, x - y, x * y, x / y, -x, x.abs(), x.reciprocal(), x * y + x],
            "scalars": [x + 1 / 3, 1.2345 - x, x * 1.2345, x / 1.2345, x * 0, x + 0],
            "powers": [x**0, x**1, x**2],
            "extremes": [x.maximum(y), x.minimum(y), x.relu(), x.clamp(-0.3, 0.7), x.clamp(max=y)],
            "rounding": [x.floor(), x.ceil(), x.trunc(), x.round(), x.sign(), x.copysign(y)],
            "compare": [x == y, x != y, x < y, x <= 0.3, x > 0.3, x >= y, x.isnan(), x.isinf()],
            "select": [torch.where(x > y, x, 0.1), x.masked_fill(y > 0, -math.inf)],
            "casts": [x.half().float(), x.bfloat16(), x.double(), x.bool(), y.int()],
        }

    x, y = (sample(5, 19, dtype=dtype, device=device) for _ in range(2))
    check(function, with_edges(x), y, **EXACT)


def test_whole_powers_of_doubles_cut_to_the_right_integers():
    def function(n):
        return [(2**n).long(), (3**n).long(), (10**n).log10().floor(), n.exp2().log2().long()]

    check(function, torch.arange(23, dtype=torch.float64), **EXACT)


@over(COMMON_FLOATS)
def test_float_functions(dtype, device):
    names = """
        acos acosh asin asinh atan atanh cos cosh erf erfc exp exp2 expm1 lgamma log log10 log1p
        log2 rsqrt sigmoid sin sinh sqrt tan tanh
    """.split()  # noqa: SIM905
    activations = "elu gelu hardsigmoid hardswish hardtanh leaky_relu mish relu6 silu softplus"

    def function(x, y, z):
        return {
            **{name: getattr(torch, name)(x) for name in names},
            **{name: getattr(F, name)(y) for name in activations.split()},
            "others": [F.gelu(y, approximate="tanh"), F.threshold(y, 0.25, 2), x.nan_to_num()],
            "binary": [x.atan2(y), x.hypot(y), x.fmod(y), x % y, x.abs() ** y, 2**x],
            "powers": [x**3, x**0.5, x**-0.5, x**-1, x**-2, x**1.5],
            "quotients": [y // 0.25, y.div(0.3, rounding_mode="trunc")],
            "scaled": [y.add(z, alpha=0.5), y.sub(z, alpha=3), y.lerp(z, 0.3), y.lerp(z, z)],
            "fused": [y.addcmul(y, z, value=0.3), y.addcdiv(y, z, value=0.3)],
        }

    x, y, z = (sample(3, 21, dtype=dtype, device=device) for _ in range(3))
    check(function, with_edges(x), y, z)


@over([torch.int64, torch.int32, torch.int16, torch.int8, torch.uint8])
def test_integers(dtype, device):
    def function(x, y):
        divisor = y.masked_fill(y == 0, 7)
        return {
            "arithmetic": [x + y, x - y, x * y * y, -x, x.abs(), x.add(y, alpha=3), x**3, x.sign()],
            "division": [x // divisor, x % divisor, x.fmod(divisor), x / divisor, x // 3],
            "truncated": x.div(divisor, rounding_mode="trunc"),
            "bits": [x & y, x | y, x ^ 5, ~x, x << 3, x >> 2, x << (y & 3)],
            "others": [x.maximum(y), x.clamp(3, 9), x.relu(), x < y, x == 3, x.floor(), x.isnan()],
            "reduce": [x.sum(), x.sum(0, dtype=dtype), x.amax(1), x.argmin(1), x.cumsum(1)],
        }

    check(function, *(sample(4, 35, dtype=dtype, device=device) for _ in range(2)), **EXACT)


def test_bools(device):
    def function(p, q, x):
        return {
            "logic": [p & q, p | q, p ^ q, ~p, p + q, p * q, p == q, p.maximum(q)],
            "of floats": [x.logical_and(p), x.logical_or(q), x.logical_xor(p), x.logical_not()],
            "reduce": [p.any(), p.all(1), p.any(0, keepdim=True), p.sum(1), p.cumsum(0), x.all()],
            "empty": [p[:0].all(), p[:0].any(0)],
        }

    p, q = (sample(6, 3, dtype=torch.bool, device=device) for _ in range(2))
    check(function, p, q, sample(6, 3, device=device).relu(), **EXACT)


def test_type_promotion(device):
    def function(i, h, p, wide, host):
        return {
            "numbers": [i + 1, i + 1.0, i + True, p + 1, p + 1.0, p + True, i / 2, i > 2.5],
            "rank 0": [h + wide, h * wide, wide * h, h / wide, i + wide, h > wide, wide + wide],
            "on the CPU": [h + host, h * host, h / host, h < host],
            "tensors": [i + h, h + p, i * i.byte(), h + h.half(), i == h, torch.where(p, i, h)],
            "joined": torch.cat([i, h]),
        }

    dtypes = torch.int32, torch.bfloat16, torch.bool
    wide = torch.tensor(1.2345, dtype=torch.float64)
    tensors = [sample(67, dtype=dtype, device=device) for dtype in dtypes]
    check(function, *tensors, wide.to(device), wide.clone(), **EXACT)


@over([*COMMON_FLOATS, torch.float64])
def test_reductions(dtype, device):
    def function(x, weight, bias):
        return {
            "sums": [x.sum(), x.sum(1), x.sum((0, -1), keepdim=True), x.mean(-1), x.mean()],
            "wide": [x.sum(0, dtype=torch.float64), x.prod(0)],
            "extremes": [x.max(), x.amin((0, 1)), *x.max(1), *x.min(-1, keepdim=True)],
            "positions": [x.argmax(), x.transpose(0, 2).argmin(), x.argmax(0, keepdim=True)],
            "moments": [x.var(-1), x.std(correction=0), *torch.var_mean(x, 1, keepdim=True)],
            "scans": [x.float().cumsum(-1), x.float().cumprod(0)],
            "softmax": [x.softmax(-1), x.softmax(0), x.float().log_softmax(1)],
            "norms": [F.layer_norm(x, [37], weight, bias), F.layer_norm(x, [5, 37]), x.norm(dim=1)],
            "rms": F.rms_norm(x, [37], weight, 1e-6),
            "rank 0": [x[0, 0, 0].sum(), x[0, 0, 0].argmax(), x[0, 0, 0].softmax(0)],
            "empty": [x[:0].sum(0), x[:, :0].mean(1)],
        }

    shapes = (3, 5, 37), (37,), (37,)
    check(function, *(sample(*shape, dtype=dtype, device=device) for shape in shapes))


def test_extremes_with_nan_and_ties(device):
    def function(x):
        return [x.amax(1), x.argmax(1), x.argmin(1), x.t().argmax(), x[1:].t().argmax(), *x.max(0)]

    rows = [[1.0, math.nan, 3.0, math.nan], [2.0, 5.0, 5.0, 2.0], [5.0, -math.inf, 0.0, 5.0]]
    check(function, torch.tensor(rows, device=device), **EXACT)


@pytest.mark.parametrize("dynamic", [False, True])
def test_views_and_movement(dynamic, device):
    def function(x, y):
        rows = x.shape[0]
        return {
            "views": [x.permute(2, 0, 1) + 1, x[1:, ::2, -1] * 2, x.view(rows, -1).t().clone()],
            "more views": [x[0].diagonal() + 1, x.unfold(2, 3, 2).sum(-1), y.expand(4, -1) + 1],
            "copies": [x.transpose(0, 1).reshape(-1), x.transpose(1, 2).contiguous()],
            "pieces": [piece * 2 for piece in x.split([2, x.shape[2] - 2], dim=2)],
            "returned": [(x + 1)[1], (x + 2).mT],
            "joined": [torch.cat([x, x * 2, x[:, :1]], 1), torch.stack([y, -y], -1)],
            "repeated": [y.repeat(2, 3), x.repeat(1, 2, 1), x.flip(0, 2), x.roll(2, 1)],
            "rolled": [
                x.roll((1, -2), (2, 0)),
                x.roll((1, 3), (1, -2)),
                x.mT.flip(2, 0),
                x.roll(5),
            ],
            "padded": [F.pad(x, (1, 2, 0, 1), value=3.0), F.pad(x, (-1, 2, 1, -2))],
            "triangles": [x.tril(), x.triu(1)],
        }

    fast = check(function, *(sample(*s, device=device) for s in ((3, 5, 7), (7,))), dynamic=dynamic)
    if dynamic:
        args = sample(4, 6, 9, device=device), sample(9, device=device)
        with torch.compiler.set_stance("fail_on_recompile"):
            assert_same(fast(*args), function(*args))


@pytest.mark.parametrize("dynamic", [False, True])
def test_padding_long_rows(dynamic, device):
    def function(x):
        amounts = (3, 1, 2, 0), (0, 30, -1, 2), (0, 0, 1, 1), (-2, 1, 1, 1), (2, 0, 1, 1, 1, 0)
        images = x, x[..., ::2], x.contiguous(memory_format=torch.channels_last)
        return [
            [F.pad(x, each, mode) for each in amounts]
            + [F.pad(image, amounts[0], mode) for image in images]
            + [F.pad(x[0], (4, 5), mode), F.pad(x[0, 0], (0, 2), mode)]
            for mode in ("reflect", "replicate")
        ]

    check(function, sample(2, 3, 7, 61, device=device), dynamic=dynamic, **EXACT)


@pytest.mark.parametrize("dynamic", [False, True])
def test_rolling_the_innermost_axis(dynamic, device):
    def function(x):
        shifts = 0, 3, -2, x.shape[2], 1 - 2 * x.shape[2], x.shape[0]
        rolled = [x.roll(shift, 2) for shift in shifts]
        return [
            *rolled,
            x.roll(5),
            x.roll((1, 2, 4), (2, 0, -1)),
            x.mT.roll(3, 1),
            x[:, :1].roll(2, 1),
        ]

    fast = check(function, sample(4, 5, 19, device=device), dynamic=dynamic, **EXACT)
    large = sample(7, 70, 90, device=device)
    assert_same(fast(large), function(large), **EXACT)


@over([*COMMON_FLOATS, torch.float64])
def test_dot_products(dtype, device):
    def function(x, y, bias):
        batches = [x[:, None, :depth] @ y[:, :depth, None] for depth in (0, 1, 2, 37, None)]
        return x[0] @ y[0], torch.addmm(bias, x[:1], y[:1].T), *batches

    x, y = (torch.randint(-1, 2, (3, 40001), device=device).to(dtype) for _ in range(2))
    y[:, 100::2] = y[:, 101::4] = 0  # Every partial sum then stays exact.
    check(function, x, y, x[0, :1] + 1, **EXACT)


def test_scatters_along_the_last_axis(device):
    def function(x, grid, values):
        return [
            x.scatter_add(2, grid, values),
            x.scatter_add(1, grid % 5, values),
            x.scatter_reduce(2, grid, values, "amax"),
            x.index_add(2, grid[0, 0], values),
        ]

    grid = torch.randint(40, (31, 5, 40), device=device)
    x, values = (torch.randint_like(grid, 9).float() for _ in range(2))
    check(function, x, grid, values, **EXACT)


@over([torch.float32, torch.float64, torch.bfloat16, torch.int64])
def test_scatters_of_rows_that_repeat(dtype, device):
    """With an odd number of rows, two threads split one of them."""

    def function(rows, places, all_values):
        return [
            (start.index_add(0, places, values), start.index_reduce(0, places, values, "amax"))
            for values in all_values
            for start in [values[:rows] * 2]
        ]

    runs = torch.randint(41, (700,), device=device).repeat_interleave(3)
    widths = (3, 16, 100, 128, 131, 256)
    values = [torch.randint(-1, 2, (len(runs), each), device=device).to(dtype) for each in widths]
    check(function, 41, runs, values, **EXACT)


def test_functions_of_a_size_have_pythons_bits():
    def function(x):
        size = x.shape[0]
        return x * math.log2(size), x * size**-0.37, x * (size / 7) ** 3

    fast = compiled(function, dynamic=True)
    for size in range(2, 200):
        x = torch.ones(size, dtype=torch.float64)
        assert_same(fast(x), function(x), **EXACT)


def test_a_falling_range_starts_at_positive_zero(device):
    def function(x):
        ranges = [
            torch.arange(start, -9, step, dtype=x.dtype, device=x.device)
            for start, step in [(0, -4), (0, -4.0), (0.0, -4), (-0.0, -4.0), (4.0, -4.0)]
        ]
        return [(each * x).signbit() for each in ranges]

    check(function, torch.ones((), device=device), **EXACT)


@pytest.mark.parametrize("terms", [3, 4])
def test_sums_of_few_terms_have_eagers_bits(terms):
    def function(rows, columns):
        return rows.sum(-1), rows[0].sum(), columns.sum(0), columns[:, :2].sum(0)

    check(function, torch.randn(300, terms), torch.randn(terms, 300), **EXACT)


def test_creation(device):
    def function(x):
        here = {"device": x.device}
        return {
            "filled": [torch.zeros(2, 3, **here), torch.full((3,), 7, **here), x.new_ones(2)],
            "like": [torch.ones_like(x.t()), torch.full_like(x, 0.1, dtype=torch.bfloat16)],
            "ranges": [torch.arange(9, **here), torch.arange(20, 3, -4, **here)],
            "float range": torch.arange(0.5, 4, 0.25, **here),
            "constants": [torch.tensor([1.0, 2.0, 3.0], **here) + x, torch.eye(3, **here)],
            "empty": [x.new_zeros(0, 3), x[:0] + 1],
        }

    check(function, sample(4, 3, device=device), **EXACT)


@over([torch.float32, torch.int64])
def test_indexing(dtype, device):
    def function(x, rows, grid):
        some = x[:, :3]
        return {
            "embedding": F.embedding(grid[0], x[0]),
            "select": [x.index_select(1, rows), x.index_select(2, rows.int()), x.gather(1, grid)],
            "index": [x[rows], x[:, rows], x[rows, :, rows], x[:, rows, -rows], x[grid[0], rows]],
            "put": [x.index_put((rows,), x[:3] * 2), x.index_put((grid[0, 0],), x[0], True)],
            "along": [x.index_copy(1, rows, some), x.index_add(1, grid[0, 0], some, alpha=2)],
            "scatter": [x.scatter(1, grid, 5), x.scatter_add(1, grid, x)],
            "distinct": x.scatter(2, rows.expand(2, 2, 3), x),
            "isin": [torch.isin(grid, rows), torch.isin(grid, rows, invert=True)],
        }

    rows = torch.tensor([2, 0, 3], device=device)
    grid = torch.randint(0, 4, (2, 4, 3), device=device)
    check(function, sample(4, 5, 6, dtype=dtype, device=device), rows, grid)


@pytest.mark.parametrize("dynamic", [False, True])
def test_writes_through_views(dynamic, device):
    def function(x, rows):
        y = x * 2
        y[:, 1:4:2] = x[:, :2]
        y[-1] += 1
        y[..., -2:].zero_()
        y.t()[0].mul_(3)
        y[rows, 2] = 9
        y[y > 1] = 0.5
        y.view(-1)[3:6].fill_(4)
        z = x + 1
        z.as_strided((2, 2), (1, 3), 1).neg_()
        return y, z

    rows = torch.tensor([0, -2], device=device)
    check(function, sample(5, 7, device=device), rows, dynamic=dynamic, **EXACT)


@over([*COMMON_FLOATS, torch.float64])
def test_products(dtype, device):
    def function(a, b, bias, batch):
        return {
            "plain": [a @ b, b.t() @ a.t(), batch @ b, batch @ batch.mT, a @ a[0], a[0] @ a[1]],
            "biased": [torch.addmm(bias, a, b), F.linear(batch, b.t(), bias)],
            "batched": torch.baddbmm(bias[:7], batch, batch.mT),
            "unread bias": torch.addmm(bias * math.nan, a, b, beta=0),
            "scaled": torch.addmm(bias.float(), a.float(), b.float(), beta=0.5, alpha=2),
        }

    # Small integers make every partial sum exact, in any order.
    shapes = (7, 13), (13, 18), (18,), (3, 7, 13)
    check(function, *(torch.randint(-3, 4, s).to(device, dtype) for s in shapes), **EXACT)


@over(COMMON_FLOATS)
def test_attention(dtype, device):
    attend = F.scaled_dot_product_attention

    def function(q, k, v, mask, bias):
        q, k, v = (each.transpose(1, 2) for each in (q, k, v))
        return {
            "plain": attend(q, k, v),
            "causal": attend(q, k, v, is_causal=True, scale=0.3),
            "masked": attend(q, k, v, mask),
            "biased": attend(q, k, v, bias),
            "one query": attend(q[:, :, :1], k, v),
            "grouped": attend(q, k[:, :2], v[:, :2], bias, enable_gqa=True),
            "grouped causal": attend(q, k[:, :2], v[:, :2], is_causal=True, enable_gqa=True),
        }

    q, k, v = (sample(2, 11, 4, 16, dtype=dtype, device=device) for _ in range(3))
    mask = sample(2, 1, 11, 11, dtype=torch.bool, device=device)
    mask[..., 0] = True
    bias = sample(2, 4, 11, 11, dtype=dtype, device=device)
    # Eager rounds bf16 probabilities before it sums, so its error goes by the largest value.
    tolerance = {"rtol": 0, "atol": 2**-5} if dtype == torch.bfloat16 else {}
    check(function, q, k, v, mask, bias, **tolerance)


def run_table(graph, *args):
    program, _ = compile_fx(graph, "test", Options(strict=True))
    return program(*args)


@pytest.mark.parametrize("length", [3, 40])
def test_attention_on_numbers_that_are_not_finite(length):
    """Each head has one such number. Eager's own kernel drops a short row that is all NaN."""
    specials = [math.nan, math.inf, -math.inf, 3e38]
    operands = [sample(4, 4, length, size) for size in (4, 4, 4, length)]
    for place, operand in enumerate(operands):
        operand[place, :, 1, 0] = torch.tensor(specials)
    expected = F.scaled_dot_product_attention(*operands)
    expected[0, 0, 1] = math.nan
    for front in (captured, compiled):
        assert_same(front(F.scaled_dot_product_attention)(*operands), expected)


def test_linear_left_whole(device):
    args = [sample(*shape, device=device) for shape in ((2, 3, 5), (4, 5), (4,))]
    graph = make_fx(lambda x, w, b: [F.linear(x, w, b)], pre_dispatch=True)(*args)
    assert "aten.linear" in graph.code
    assert_same(run_table(graph, *args), [F.linear(*args)])


def test_an_input_whose_size_is_not_a_symbol(device):
    half = FakeTensorMode(shape_env=ShapeEnv()).from_tensor(sample(3, device=device))
    doubled = torch.cat([half, half])
    graph = make_fx(lambda x: [x[1:] * x.shape[0]], tracing_mode="symbolic")(doubled)
    (size,) = graph.graph.find_nodes(op="placeholder")[0].meta["val"].shape
    assert not size.node.expr.is_Atom
    x = sample(10, device=device)
    assert_same(run_table(graph, x), [x[1:] * 10])


def test_cuda_attention_ops(device):
    """Traced with fake tensors, so that their rules run on any device."""
    aten, attend = torch.ops.aten, F.scaled_dot_product_attention

    def function(q, k, v, bias):
        # CUDA's kernels want rows of the bias to start at multiples of 8 elements.
        padded = F.pad(bias, (0, 5))[..., :11].expand(2, 4, 11, 11)
        return [
            aten._scaled_dot_product_flash_attention(q, k[:, :2], v[:, :2], 0.0, True)[0],
            aten._scaled_dot_product_efficient_attention(q, k, v, padded, False, scale=0.1)[0],
            aten._scaled_dot_product_cudnn_attention(q, k, v, bias, False)[0],
        ]

    q, k, v = (sample(2, 4, 11, 16, device=device) for _ in range(3))
    bias = sample(2, 1, 11, 11, device=device)
    expected = [
        attend(q, k[:, :2], v[:, :2], is_causal=True, enable_gqa=True),
        attend(q, k, v, bias, scale=0.1),
        attend(q, k, v, bias),
    ]
    graph = make_fx(function, tracing_mode="fake")(q, k, v, bias)
    graph.graph.eliminate_dead_code()
    torch.testing.assert_close(run_table(graph, q, k, v, bias), expected)


def test_optimizer_ops(device):
    def function(xs, ys, scale):
        return {
            "lists": [torch._foreach_add(xs, ys, alpha=0.5), torch._foreach_mul(xs, ys)],
            "scalars": [torch._foreach_div(xs, [2.0, 3.0]), torch._foreach_mul(xs, scale)],
            "unary": [torch._foreach_neg(xs), torch._foreach_reciprocal(xs)],
            "fused": [torch._foreach_addcmul(xs, ys, ys, 0.1), torch._foreach_lerp(xs, ys, 0.1)],
        }

    xs, ys = ([sample(3, 4, device=device), sample(5, device=device)] for _ in range(2))
    check(function, xs, ys, sample(device=device))


def test_normalisation_layers(device):
    model = torch.nn.Sequential(torch.nn.BatchNorm2d(4), torch.nn.GroupNorm(2, 4)).to(device).eval()
    model[0].running_mean.normal_()
    model[0].running_var.uniform_(0.5, 2)
    with torch.no_grad():
        check(model, sample(2, 4, 3, 5, device=device), strict=device.type == "cpu")


@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize("dim", [0, 1])
def test_equal_pieces_of_a_concatenation_share_a_kernel(dim, dynamic, device):
    def function(*pieces):
        return torch.cat([piece.relu() for piece in pieces], dim)

    pieces = [sample(5, 7, device=device) for _ in range(9)]
    fast = check(function, *pieces, dynamic=dynamic)
    assert len(sirocco.explain(fast, *pieces).kernels) == 1
