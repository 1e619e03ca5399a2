"""Random ops draw from eager's stream."""

import pytest
import torch
import torch.nn.functional as F
from harness import EXACT, assert_same, sample


def check_stream(fast, x):
    """Two calls and the draws after them, under one seed."""
    outcomes = []
    for function in (fast, fast.eager):
        torch.manual_seed(1)
        outcomes.append([function(x), function(x), torch.rand(3), torch.rand_like(x)])
    assert_same(*outcomes, **EXACT)
    return outcomes[0]


def test_dropout_draws_new_masks_from_eagers_stream(front_end, device):
    fast = front_end(lambda x: [F.dropout(x * 2, 0.5), F.dropout(x * 2, 0.5)], strict=False)
    x = sample(4, 50, device=device)
    check_stream(fast, x)
    first, second, *_ = check_stream(fast, x)
    assert fast.was_served
    assert len({str((each == 0).tolist()) for each in first + second}) == 4


def test_other_random_ops(front_end, device):
    def function(x):
        noise = torch.randn_like(x) + torch.empty_like(x).uniform_()
        return F.dropout(x, 1.0), x.clone()[:, 1:].normal_(), noise, torch.randint_like(x, 9)

    fast, x = front_end(function, strict=False), sample(4, 50, device=device)
    fast.warm(x)
    check_stream(fast, x)
    assert fast.was_served


@pytest.mark.filterwarnings("ignore:.*random stream:sirocco.FallbackWarning")
def test_an_unused_random_op_still_draws(front_end, device):
    def function(x):
        torch.rand_like(x)
        return torch.rand_like(x) + 1

    fast, x = front_end(function, strict=False), sample(4, device=device)
    for _ in range(2):
        check_stream(fast, x)
    with torch.no_grad():
        for _ in range(2):
            check_stream(fast, x)
    assert fast.was_served


@pytest.mark.usefixtures("no_grad")
def test_strict_allows_a_draw_that_only_moves_the_stream(front_end, device):
    def function(x):
        torch.rand([])
        torch.randn_like(x)
        return x * 2

    fast, x = front_end(function), sample(4, device=device)
    check_stream(fast, x)
    assert fast.was_served
    with pytest.raises(Exception, match=r"rand.*host call"):
        front_end(lambda x: x + torch.rand_like(x))(x)
