"""Bad input raises an exception that names the op and the user's line."""

import pytest
import torch
import torch.nn.functional as F
from harness import assert_same, compiled, place_of, sample


def embeds(x, index):
    return F.embedding(index, x) + 1


def indexes(x, index):
    return x[index] + 1


def gathers(x, index):
    return x.gather(0, index[:, None]) + 1


def scatters(x, index):
    return x.scatter(0, index[:, None], 1.0) + 1


def scores(x, index):
    return F.cross_entropy(x.t()[:2], index) + 1


def finish(fast, device, *args):
    """A GPU reports a bad index from a later call."""
    fast(*args)
    if device.type == "cuda":
        torch.cuda.synchronize()
        fast(args[0], torch.zeros_like(args[1]))


@pytest.mark.parametrize(
    ("function", "op", "kind", "bad"),
    [
        (embeds, "embedding", IndexError, (4, -1)),
        (indexes, "index", IndexError, (4, -5)),
        (gathers, "gather", RuntimeError, (2**40, -1)),
        (scatters, "scatter", RuntimeError, (4, -1)),
        (scores, "nll_loss", IndexError, (4, -1)),
    ],
)
def test_an_index_out_of_range(function, op, kind, bad, device):
    fast, x = compiled(function), sample(4, 3, device=device)
    for index in bad:
        with pytest.raises(kind) as raised:
            finish(fast, device, x, torch.tensor([1, index], device=device))
        for part in (f"aten.{op}", place_of(function, "return"), str(index)):
            assert part in str(raised.value)
    good = torch.tensor([3, 0], device=device)
    assert_same(fast(x, good), function(x, good))


def test_an_error_names_the_layer():
    model = torch.nn.Sequential()
    model.add_module("words", torch.nn.Embedding(4, 3))
    with pytest.raises(IndexError, match=r"aten\.embedding.*words"):
        compiled(lambda tokens: model(tokens))(torch.tensor([9]))


def test_integer_division_by_zero():
    def function(x, y):
        return x // y

    with pytest.raises(RuntimeError, match=f"floor_divide.*{place_of(function, '//')}"):
        compiled(function)(torch.tensor([1, 2]), torch.tensor([1, 0]))


@pytest.mark.parametrize("strict", [False, True])
@pytest.mark.parametrize("fault", ["dtype", "shape", "device"])
def test_a_wrong_operand(fault, strict, device):
    def function(x, y):
        return torch.mm(x, y) + y[0]

    x = sample(3, 3, device=device)
    fast = compiled(function, strict)
    fast(x, x.clone())
    wrong = {"dtype": x.double(), "shape": x[:2].clone(), "device": x.to("meta")}[fault]
    with pytest.raises(RuntimeError) as raised:
        fast(x, wrong)
    text = "\n".join([str(raised.value), *getattr(raised.value, "__notes__", [])])
    line = place_of(function, "mm(")
    assert "mm" in text
    assert line in text or line.replace(":", '", line ') in text


def outcome(function, *args):
    try:
        return function(*args)
    except (RuntimeError, IndexError) as error:
        return error


@pytest.mark.parametrize(
    "function",
    [
        lambda x, i: x.half().masked_fill(x > 0, -1e9),
        lambda x, i: torch.full_like(x, 300, dtype=torch.uint8),
        lambda x, i: torch.where(i > 0, i.char(), 300),
        lambda x, i: (i.byte() * 100).clamp(-1, 300),
        lambda x, i: x.index_select(0, i[None]),
        lambda x, i: x.index_add(0, i, x[:, :1]),
        lambda x, i: x.index_fill(0, i.int(), 1),
        lambda x, i: F.linear(x, x, x[0].double()),
        lambda x, i: torch.addmm(x[:2], x, x, beta=0),
        lambda x, i: F.group_norm(x, 1, x[0].double()),
        lambda x, i: F.softplus(i),
        lambda x, i: (x > 0).argmax(),
        lambda x, i: i.lerp(i, 0.5),
    ],
)
def test_what_tracing_lets_through_is_judged_as_in_eager(function):
    """Whether some of these raise depends on torch's version."""
    args = sample(3, 3), torch.tensor([2, 0, 1])
    actual, expected = outcome(compiled(function, strict=False), *args), outcome(function, *args)
    if isinstance(expected, Exception):
        assert isinstance(actual, Exception)
        assert "test_errors.py" in "".join([str(actual), *getattr(actual, "__notes__", [])])
    else:
        assert_same(actual, expected)


def shifts(x):
    x[1:] = x[:-1]


def permutes(x):
    x[torch.tensor([2, 0, 1])] = x


def indexes_by_itself(x):
    places = (x[0] > 0).long()
    places[places[:2]] = 1
    return places


@pytest.mark.filterwarnings("ignore::sirocco.FallbackWarning")
@pytest.mark.parametrize(
    "function",
    [
        shifts,
        permutes,
        indexes_by_itself,
        lambda x: x[1:].add_(other=x[:-1]),
        lambda x: x.scatter_(0, (x > 0).long(), x),
        lambda x: x.index_add_(0, torch.tensor([2, 0, 1]), x),
        lambda x: torch.index_select(x, 0, torch.tensor([2, 0, 1]), out=x),
        lambda x: torch.cat([x[1:], x[:1]], out=x),
        lambda x: x.mul_(x.t()),
        lambda x: (x[0] + 1).expand(2, 3).relu_(),
    ],
)
def test_a_write_that_overlaps_itself(function):
    with pytest.raises(RuntimeError, match="a single memory location"):
        compiled(function, strict=False)(sample(3, 3))


def test_a_write_that_only_shares_storage_is_compiled():
    def function(x, order):
        x[0, order] = x[1]
        x[1].scatter_(0, order, x[2])
        return x.mul_(x)

    x, order = sample(3, 3), torch.tensor([2, 0, 1])
    assert_same(compiled(function)(x.clone(), order), function(x, order))


@pytest.mark.filterwarnings("ignore::sirocco.FallbackWarning")
def test_a_pool_of_integers():
    with pytest.raises(RuntimeError, match="not implemented for 'Long'"):
        compiled(lambda x: F.max_pool1d(x, 2), strict=False)(torch.arange(8).view(2, 4))


@pytest.mark.parametrize(
    ("spoil", "words"),
    [
        (torch.Tensor.double, "f64"),
        (lambda x: x[:2], r"f32\[2,4\]; expected f32\[3,4\]"),
        (lambda x: x.to("meta"), "meta"),
    ],
    ids=["dtype", "shape", "device"],
)
def test_a_call_that_skips_dynamos_guards(spoil, words):
    programs = []

    def backend(module, inputs):
        programs.append(torch._dynamo.lookup_backend("sirocco")(module, inputs))
        return programs[0]

    x = sample(3, 4)
    torch.compile(lambda x: x.sin(), backend=backend)(x)
    with pytest.raises(RuntimeError, match=words):
        programs[0](spoil(x))


@pytest.mark.parametrize(
    ("keywords", "words"),
    [
        ({"options": {"stritc": True}}, "unknown option 'stritc'; Sirocco has strict, fast_math"),
        ({"options": {"strict": "no"}}, "expected True or False"),
        ({"mode": "quick"}, "unknown mode 'quick'"),
    ],
)
def test_bad_options(keywords, words):
    with pytest.raises(RuntimeError, match=words):
        torch.compile(lambda x: x + 1, backend="sirocco", **keywords)(sample(2))
