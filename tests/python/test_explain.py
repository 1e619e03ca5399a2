import shutil
from xml.etree import ElementTree

import pytest
import torch
from harness import compiled, place_of, sample

import sirocco

needs_graphviz = pytest.mark.skipif(
    "config.getoption('device') != 'cpu'", reason="a GPU machine may lack Graphviz"
)


class Block(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.mix = torch.nn.Linear(8, 8)

    def forward(self, x):
        return self.mix(x).sort().values.softmax(-1)


def texts_in(report):
    picture = ElementTree.fromstring(report._repr_svg_())
    return [each.text for each in picture.iter("{http://www.w3.org/2000/svg}text")]


def explain_blocks(count):
    model = torch.nn.Sequential(*(Block() for _ in range(count)))
    with torch.no_grad():
        return sirocco.explain(sirocco.capture(model), sample(4, 8))


def test_report_folds_layers_and_explains_host_calls():
    few, many = (str(explain_blocks(count)) for count in (3, 12))
    assert len(many.splitlines()) == len(few.splitlines())
    assert many.splitlines()[0].endswith("12 host calls, 0 breaks")
    assert f"{place_of(Block.forward, 'sort')} (*), 12 times" in many
    assert "Why: Sirocco has no rule for this op\n  What to do: " in many
    (row,) = (line.split() for line in many.splitlines() if "matmul" in line)
    assert row[0] == "12" and row[-2:] == ["*.mix", place_of(Block.forward, "sort")]


def test_report_advises_on_a_break():
    def function(x):
        y = x + 1
        return y * 2 if y.sum() > 0 else y

    report = sirocco.explain(compiled(function, strict=False), torch.ones(3))
    (reason,) = report.breaks
    assert place_of(function, "if y.sum") in reason
    assert f"  {reason}\n    What to do: keep the value in a tensor" in str(report)


@needs_graphviz
def test_picture_draws_a_repeated_layer_once(tmp_path):
    report = explain_blocks(12)
    texts = texts_in(report)
    assert texts.count("12 times") == texts.count("host call aten.sort") == 1
    report.draw(tmp_path / "model.png")
    assert (tmp_path / "model.png").read_bytes().startswith(b"\x89PNG")
    with pytest.raises(sirocco.Error, match=r"Graphviz failed.*nonsense"):
        report.draw(tmp_path / "model.nonsense")


@needs_graphviz
@pytest.mark.parametrize(
    ("name", "shown"),
    [
        ('a" [color=red]; b -> "c', None),
        ("<b>x</b> &lt; & {a|b}", None),
        ("\\N\\l é\\", None),
        ("two\nlines\x1b", "two\\nlines\\x1b"),
        ("a" + "é" * 5000, "a" + "é" * 49 + "\ufffd..."),
    ],
    ids=["quotes", "markup", "backslashes", "controls", "long"],
)
def test_names_stay_text(name, shown):
    model = torch.nn.Sequential()
    model.add_module(name, torch.nn.Tanh())
    assert (shown or name) in texts_in(sirocco.explain(sirocco.capture(model), sample(3)))


def test_without_graphviz_only_dot_is_written(monkeypatch, tmp_path):
    report = explain_blocks(1)
    monkeypatch.setenv("PATH", str(tmp_path))
    assert shutil.which("dot") is None and report._repr_svg_() is None
    with pytest.raises(sirocco.Error, match="install the package graphviz"):
        report.draw(tmp_path / "model.svg")
    report.draw(tmp_path / "model.dot")
    assert (tmp_path / "model.dot").read_text().startswith("digraph")
