"""`sirocco opt`, as a user runs it."""

import json

import pytest

GRAPH = """graph "g" {
  input "x" %0: f32[4]
  %1: f32[4] = relu(%0)
  return %1
}
"""


@pytest.fixture
def opt(command):
    def opt(*arguments, text=GRAPH, **environment):
        return command.run(("opt", *arguments), text, environment)

    return opt


def test_passes_run_in_two_parts_give_the_whole_pipeline(opt):
    passes = opt("--list").stdout.split("pipeline: ")[1].strip().split(",")
    cut = passes.index("merge_steps")
    half = opt("-p", ",".join(passes[:cut])).stdout
    whole = opt("--generate-code").stdout
    assert "launch(" in whole
    assert opt("-p", ",".join(passes[cut:]), text=half).stdout == whole


def test_files_rules_timings_and_trace(opt, tmp_path):
    source, result, trace = (tmp_path / name for name in ("in.ir", "out.ir", "trace.json"))
    source.write_text(GRAPH)
    rule = ["--rule", "r", "before-inference", "relu(%x) => max(%x, 0)"]
    options = ["-p", "rewrite_before_inference", "-o", result, "--timings", "--trace", trace]
    done = opt(*rule, source, *options, text="")
    assert result.read_text() == GRAPH.replace("relu(%0)", "max(%0, 0)")
    assert "hits of rule r: 1" in done.stderr
    assert [record["ph"] for record in json.loads(trace.read_text())] == list("BBEE")


def test_dumps_follow_the_environment(opt):
    done = opt(SIROCCO_DUMP="lower", SIROCCO_DUMP_BEFORE="lower", SIROCCO_DUMP_RULES="all")
    headings = [line for line in done.stderr.splitlines() if line.startswith("#")]
    assert headings == ["# rule decompose_relu", "# before lower", "# after lower"]


@pytest.mark.parametrize(
    ("arguments", "text", "error"),
    [
        (["-p", "none"], GRAPH.replace("relu(%0)", "relu(%7)"), "3:21"),
        ([], GRAPH.replace("= relu", "=\N{NO-BREAK SPACE}relu"), "beyond ASCII"),
        (["-p", "fuse"], GRAPH, "no pass named 'fuse'"),
        (["-p", "merge_steps"], GRAPH, "got a flat graph"),
        (["-p", "none", "--generate-code"], GRAPH, "no bound plan"),
        (["missing.ir"], "", "cannot read missing.ir"),
        (["."], "", "cannot read ."),
    ],
)
def test_errors_name_their_cause(opt, arguments, text, error):
    done = opt(*arguments, text=text)
    assert (done.returncode, done.stdout) == (1, "")
    assert error in done.stderr
