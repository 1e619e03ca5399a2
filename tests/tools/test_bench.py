"""The benchmark's harness and its verdicts. Nothing here depends on how long a call takes."""

import os
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import pytest
import torch

from bench import chart, results, roster, targets
from bench.case import Case
from bench.graphs import on
from bench.peers import PEERS
from bench.results import Bound, CaseResult, PeerResult, Settings
from bench.session import Session
from bench.suites import SUITES


def timed(group, name, *, limit=0.0, device="cpu", **seconds):
    peers = {peer: PeerResult(samples=[value]) for peer, value in seconds.items()}
    bounds = {"B": Bound("B", 10**9, limit)} if limit else {}
    return CaseResult(group, name, device, "a machine", peers=peers, bounds=bounds)


def judged(title, *cases):
    (row,) = (row for row in targets.judge(list(cases)) if row.title.startswith(title))
    return row


def test_no_results_meet_no_target():
    assert {row.verdict for row in targets.judge([])} == {"not measured"}


def test_a_case_at_the_limit_leaves_the_mean_but_must_not_be_slower():
    fast = timed("fused", "fast", capture=1, inductor=4, eager=3)
    bound = timed("fused", "bound", limit=0.9, capture=1, inductor=1.1, eager=2)
    row = judged("Fused", fast, bound)
    assert row.verdict == "met"
    assert row.figures.startswith("3.00x (mean of 1, and 1 at the limit)")
    slower = timed("fused", "slower", limit=0.9, capture=1, inductor=0.95, eager=2)
    assert judged("Fused", fast, slower).verdict == "MISSED"


def test_a_target_needs_its_peers_and_its_device():
    assert judged("Tiny", timed("tiny", "x", capture=1, eager=9)).verdict == "not measured"
    assert judged("Models", timed("model", "x", capture=1, inductor=3)).verdict == "in part"
    on_gpu = timed("fused", "x", limit=0.95, device="cuda", capture=1, inductor=3)
    assert judged("Fused", on_gpu).verdict == "not measured"
    assert judged("GPU kernels", on_gpu).verdict == "met"


def test_a_failure_of_ours_misses_the_target():
    good, bad = (timed("tiny", name, capture=1, inductor=3) for name in ("good", "bad"))
    assert judged("Tiny", good, bad).verdict == "met"
    bad.peers["capture"].failure = "differs from eager"
    assert judged("Tiny", good, bad).verdict == "MISSED"


def test_a_later_run_replaces_a_case_whole():
    first, other = timed("tiny", "x", capture=1, inductor=3), timed("tiny", "y", capture=1)
    second = timed("tiny", "x", capture=2, eager=4)
    assert results.merge([first, other, second]) == [second, other]


@pytest.mark.parametrize("suite", SUITES)
def test_titles_differ(suite):
    assert len({case.title for case in SUITES[suite]}) == len(SUITES[suite])


def test_each_peer_has_code():
    assert PEERS.keys() == {*roster.EVERYONE}


def test_the_chart_shows_each_group_and_first_result(tmp_path):
    model = timed("model", "bert", capture=1, inductor=3, eager=5)
    model.peers["capture"].first_result_seconds = 0.5
    model.peers["inductor"].first_result_seconds = 20
    chart.draw([timed("fused", "x", capture=1, eager=7), model], tmp_path / "chart.svg")
    parser = ElementTree.XMLParser(target=ElementTree.TreeBuilder(insert_comments=True))
    tree = ElementTree.parse(tmp_path / "chart.svg", parser)
    texts = {comment.text.strip() for comment in tree.iter(ElementTree.Comment)}
    assert {"fused", "7.00x", "model", "3.00x", "bert", "0.5 s", "20 s"} <= texts


def test_a_wrong_answer_fails_its_peer(tmp_path, monkeypatch):
    monkeypatch.setitem(PEERS, "inductor", lambda workload, stem: lambda: workload.inputs[0] + 1)
    case = Case("tiny", "negate", lambda sizes: on(torch.neg, torch.ones(3)))
    threads = torch.get_num_threads()
    settings = Settings("cpu", "", None, threads, None, True, 1, 0, 1, 60, False, None)
    with torch.no_grad():  # A session turns gradients off for good.
        result = Session("inductor", settings, tmp_path).prepare(case, cold=False, weighed=False)
    assert result.failure == "differs from eager by 3.0e+00"


def test_a_run_takes_every_interface_and_keeps_to_its_own_caches(tmp_path):
    peers = ["capture", *roster.SAVED, "capture-symbolic", roster.CALLERS]
    command = [sys.executable, "-m", "bench", "--cases", "tiny/relu_sum", "--peers", *peers]
    command += ["--threads=1", "--rounds=2", "--block-seconds=0.001", "--json=run.json", "--resume"]
    tools = str(Path(__file__).parents[2] / "tools")
    environment = os.environ | {
        "PYTHONPATH": os.pathsep.join([tools, *sys.path]),
        "SIROCCO_CACHE_DIR": str(tmp_path / "users_cache"),
    }

    def run():
        return subprocess.run(
            command, cwd=tmp_path, env=environment, capture_output=True, text=True
        )

    done = run()
    assert done.returncode == 0, done.stdout + done.stderr
    (result,) = results.load(tmp_path / "run.json")
    assert result.peers.keys() == {*peers, "eager"}
    assert all(len(peer.samples) == 2 and peer.error < 1e-6 for peer in result.peers.values())
    assert result.peers["capture-symbolic"].compiles == 0
    assert not list(tmp_path.glob("users_cache/*"))

    assert run().returncode == 0
    assert results.load(tmp_path / "run.json") == [result]
