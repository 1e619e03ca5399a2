"""Random programs agree with eager, and the tool that says so can tell when they do not."""

import pytest
import torch

from differential.campaign import Campaign
from differential.comparison import compare
from differential.generator import generate
from differential.program import Call, Program, Statement
from differential.runner import Capture, Compile, run


# Together, about a minute on one core.
@pytest.mark.parametrize(("front", "programs"), [(Capture, 550), (Compile, 12)])
def test_random_programs_agree_with_eager(front, programs):
    campaign = Campaign(front)
    for seed in range(programs):
        report = campaign.check(seed)
        assert report is None, report
    assert campaign.calls > 5 * programs
    assert campaign.replays > campaign.calls / 3


def test_a_seed_decides_the_program():
    assert generate(7) == generate(7) != generate(8)


def program_of(*lines):
    call = Call((), ('sample((4, 3), torch.float32, "dense", 2)',))
    return Program(("x0",), tuple(map(Statement, lines)), ("x0",), (call,) * 4)


def test_only_replays_are_counted():
    assert run(program_of("x0.add_(1)"), Capture).replays == 3
    assert run(program_of("x0.add_(1)", "x0.tolist()"), Capture).replays == 0


def test_a_call_without_one_right_answer_is_not_compared():
    assert run(program_of("x0[1:, :2].add_(x0[:-1, :2])"), Capture).calls == 0
    assert run(program_of("x0[2:, :2].add_(x0[:2, :2])"), Capture).calls == 4


@pytest.mark.parametrize(
    ("kind", "spoil"),
    [
        ("values", lambda x: x.nextafter(x + 1)),
        ("values", lambda x: x + 0.0),
        ("dtype", lambda x: x.double()),
        ("shape", lambda x: x[None].clone()),
        ("strides", lambda x: x.t().contiguous().t()),
        ("aliasing", lambda x: x[:]),
        ("type", lambda x: 1),
    ],
)
def test_each_kind_of_difference_is_seen(kind, spoil):
    x = torch.tensor([[-0.0, 1.0], [torch.nan, 3.0]])
    eager = {"x": x, "y": x.clone()}
    assert compare({"x": x, "y": x.clone()}, eager) is None
    assert compare({"x": x, "y": spoil(x)}, eager).kind == kind


class LosesWrites(Capture):
    """Stands for a compiler that does not write to its arguments."""

    def __init__(self, function):
        super().__init__(function)
        self.function = function

    def __call__(self, *args):
        saved = [(x, x.clone()) for x in args if torch.is_tensor(x) and x.is_contiguous()]
        result = self.function(*args)
        for x, old in saved:
            x.data.copy_(old)
        return result


def test_a_fault_is_found_and_shrunk():
    campaign = Campaign(LosesWrites)
    report = next(filter(None, map(campaign.check, range(30))))
    assert "call 1: values" in report
    body = report.partition("global calls\n")[2].partition("    return")[0]
    assert 1 <= len(body.splitlines()) <= 2
