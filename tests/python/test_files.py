"""Saving programs of torch.export's, and loading files."""

import collections
import io
import pickle

import pytest
import safetensors.torch
import torch
import transformers
from harness import assert_same, counting, place_of, run_python, sample
from torch.export import Dim, export

import sirocco

Pair = collections.namedtuple("Pair", ["index", "rest"])


class Function(torch.nn.Module):
    def __init__(self, function):
        super().__init__()
        self.forward = function


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.sir"


def round_trip(path, model, *args, sizes=None, **kwargs):
    model = model if isinstance(model, torch.nn.Module) else Function(model)
    sirocco.save(export(model, args, kwargs, dynamic_shapes=sizes), path)
    return sirocco.load(path)


def test_keeps_names_ranges_and_structure(path, device):
    def function(x, parts, scale, *, flag):
        y = (x + parts["shift"][0]) * scale
        return {
            "y": y,
            3: [y.sum(0), None, "text", x],
            "rows": x.shape[0] * 2,
            "pair": Pair(y, 1.5),
        }

    def arguments(rows):
        return sample(rows, 3, device=device), {"shift": [sample(3, device=device)]}, 2.0

    sizes = ({0: Dim("rows", max=9)}, {"shift": [None]}, None, None)
    loaded = round_trip(path, function, *arguments(4), flag=True, sizes=sizes)
    assert "s0 is from 1 to 9" in loaded.coverage
    assert "parts.shift.0: f32[3]" in loaded.coverage
    for rows in (1, 9):
        x, parts, scale = arguments(rows)
        actual = loaded(x, scale=scale, parts=parts, flag=True)
        expected = function(x, parts, scale, flag=True)
        assert actual[3].pop(2) == expected[3].pop(2)
        assert_same(actual, expected)
        assert actual[3][2] is x
        assert actual["pair"].index is actual["y"]
        assert type(actual["rows"]) is int

    for args, problem in [
        (arguments(10), r"'x' is f32\[10,3\].*with s0 in 1..9"),
        ((x.double(), parts, scale), r"'x' is f64\[9,3\].*expected f32\[s0,3\]"),
        ((x, parts, 2), "'scale' is 2; expected 2.0"),
        ((x, parts), "'scale' is missing"),
        ((x, {"shift": [x[0], x[0]]}, scale), "no variant takes 'parts.shift.1'"),
    ]:
        with pytest.raises(sirocco.Error, match=problem):
            loaded(*args, flag=True)
    for args, problem in [
        ((x, parts, scale, True), "takes 3 arguments by position"),
        ((x, parts, print), "'scale' is a builtin"),
        ((torch.complex(x, x).conj().imag, parts, scale), "not a plain strided tensor"),
    ]:
        with pytest.raises(TypeError, match=problem):
            loaded(*args, flag=True)
    transposed = x.t().contiguous().t()
    assert_same(round_trip(path, lambda x: x * 2, x)(transposed), x * 2)


@pytest.mark.parametrize("through_pt2", [False, True])
def test_keeps_the_guards_of_an_export(path, through_pt2):
    def function(x, y):
        return x + 1 if x.shape[0] % 2 == 0 and x.shape[0] != y.shape[0] else x + y.sum()

    sizes = ({0: Dim.DYNAMIC}, {0: Dim.DYNAMIC})
    program = export(Function(function), (sample(4), sample(3)), dynamic_shapes=sizes)
    if through_pt2:
        torch.export.save(program, archive := io.BytesIO())
        archive.seek(0)
        program = torch.export.load(archive)
    assert "only if (s0 % 2) == 0" in sirocco.save(program, path)
    loaded = sirocco.load(path)
    assert_same(loaded(torch.zeros(6), sample(1)), torch.ones(6))
    for lengths in [(5, 3), (4, 4)]:
        with pytest.raises(sirocco.Error, match="exported for other sizes"):
            loaded(*map(sample, lengths))


class Stateful(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.embed = torch.nn.Embedding(50, 8)
        self.head = torch.nn.Linear(8, 50, bias=False)
        self.head.weight = self.embed.weight
        self.register_buffer("calls", torch.zeros(1))
        self.window = self.calls.new_ones(50)

    def forward(self, ids, total):
        self.calls.add_(1)
        logits = self.head(self.embed(ids)) * self.calls * self.window
        total.add_(logits.sum())
        return logits


@torch.no_grad()
def test_ties_weights_and_writes_in_place(path, device):
    with torch.device(device):
        model, ids, ours, theirs = Stateful(), torch.tensor([1, 49]), *torch.zeros(2, 1).unbind()
    loaded = round_trip(path, model, ids, ours.clone())
    saved = path.read_bytes()
    for _ in range(2):
        version = ours._version
        assert_same(loaded(ids, ours), model(ids, theirs.clone()))
        assert ours._version > version
    assert ours != 0
    assert path.read_bytes() == saved
    tensors = safetensors.torch.load_file(path)
    (name,) = [name for name in tensors if name.endswith("weight")]
    assert_same(tensors[name], model.embed.weight.cpu())
    if device.type == "cpu":
        with pytest.raises(IndexError, match=place_of(Stateful.forward, "self.embed(")):
            loaded(ids + 1, ours)


def test_a_hugging_face_output_needs_none_of_its_code(path):
    config = transformers.BertConfig(
        vocab_size=30,
        hidden_size=8,
        num_hidden_layers=1,
        num_attention_heads=2,
        intermediate_size=8,
    )
    model, ids = transformers.BertModel(config).eval(), torch.tensor([[1, 2, 3]])
    loaded = round_trip(path, model, ids)
    report = sirocco.explain(loaded, ids)
    assert any("encoder.layer.0" in each for kernel in report.kernels for each in kernel.origins)
    assert_same(pickle.loads(pickle.dumps(loaded))(ids)[0], loaded(ids)[0])
    torch.save(dict(model(ids)), path.with_suffix(".pt"))
    run_python(f"""
        import pickle, sys, torch, sirocco
        out = sirocco.load({str(path)!r})(torch.tensor([[1, 2, 3]]))
        expected = torch.load({str(path.with_suffix(".pt"))!r})
        torch.testing.assert_close(dict(out), expected)
        assert out[0] is out.last_hidden_state is out["last_hidden_state"]
        assert out[-1] is out.pooler_output is out[1:][0] and out.attentions is None
        assert repr(pickle.loads(pickle.dumps(out))).startswith("BaseModelOutputWithPooling")
        assert "transformers" not in sys.modules
    """)


def test_refuses_what_a_file_cannot_hold(path):
    def forward(x):  # Torch keeps the lines of no other function.
        return torch.rand_like(x) + x

    path.write_bytes(b"old")
    with pytest.raises(sirocco.Unsupported, match=place_of(forward, "rand_like")):
        round_trip(path, forward, sample(3))
    assert path.read_bytes() == b"old"
    with pytest.raises(sirocco.Error, match="does not start as"):
        sirocco.load(path)
    with pytest.raises(FileNotFoundError):
        sirocco.load(path.with_name("absent"))
    with pytest.raises(ValueError, match="the CPU or a CUDA one"):
        sirocco.load(path, device="meta")


def test_compiles_once_on_the_first_call(path):
    loaded = round_trip(path, lambda x: x.cos(), sample(4), sizes=({0: Dim.DYNAMIC},))
    with counting() as counts:
        for length in (3, 1, 700):
            x = sample(length)
            assert_same(loaded(x), x.cos())
    assert counts["graphs_compiled"] == 1
