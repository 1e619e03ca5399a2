"""Sizes and numbers that change between the calls of a captured function."""

import gc
import math

import pytest
import torch
import torch.nn.functional as F
import transformers
from harness import assert_same, counting, sample
from torch import nn

import sirocco

pytestmark = pytest.mark.usefixtures("no_grad")


def compiles(function, calls, strict=True, **tolerance):
    """Gives how many graphs each call compiled. One that compiled none must have replayed."""
    fast, counted = sirocco.capture(function, strict=strict), []
    for args in calls:
        with counting() as counts:
            actual = fast(*args)
        torch.testing.assert_close(actual, function(*args), **tolerance)
        assert counts["graphs_compiled"] or counts["kernel_launches"]
        counted.append(counts["graphs_compiled"])
    return counted


def matrices(device, *shapes):
    return [[sample(*shape, device=device)] for shape in shapes]


def test_a_size_is_symbolic_after_one_more_compile(device):
    def function(x):
        rows, columns = x.shape
        scaled = x.softmax(-1) * columns**-0.5 + torch.arange(columns, device=x.device)
        return scaled.t().reshape(-1)[1:], x.new_ones(rows + 1), rows * columns, rows / 2

    calls = matrices(device, (2, 3), (4, 5), (7, 2), (3, 3), (300, 9))
    assert compiles(function, calls) == [1, 1, 0, 0, 0]


def test_1_stays_in_range_and_0_gets_a_variant(device):
    calls = matrices(device, (3, 4), (1, 4), (5, 4), (1, 4), (0, 4), (2, 4))
    assert compiles(lambda x: (x + 1).sum(0) + 1, calls) == [1, 1, 0, 0, 1, 0]


def test_a_size_of_1_that_reorders_the_other_axes_gets_a_variant(device):
    def function(x):
        diagonal = x.diagonal(0, 1, 2)
        return torch.where(diagonal.logical_xor(diagonal) > 0, diagonal[:, None], diagonal[:, None])

    for square in (True, False):
        fast = sirocco.capture(function, strict=True)
        for (x,) in matrices(device, *((5, n if square else 1, n) for n in (1, 4, 1, 2))):
            assert fast(x).stride()[:2] == function(x).stride()[:2]


def test_a_write_that_eager_refuses_only_at_size_1(device):
    fast = sirocco.capture(lambda x: torch.add(x.reshape(x.shape[0], -1), x, out=x))
    for rows in (3, 4, 5):
        assert_same(fast(torch.ones(2, rows, device=device).t()).sum().item(), 4.0 * rows)
    with pytest.raises(RuntimeError, match="single memory location"):
        fast(torch.ones(2, 1, device=device).t())


def test_a_branch_on_a_size_guards_a_range(device):
    calls = matrices(device, (2,), (3,), (5,), (6,), (90,), (1,))
    assert compiles(lambda x: x * 2 if x.shape[0] > 5 else x - 1, calls) == [1, 1, 0, 1, 0, 0]


def test_sizes_that_are_equal_by_chance(device):
    pairs = (2, 2), (3, 3), (4, 4), (4, 6), (7, 2), (5, 5)
    calls = [[sample(size, device=device) for size in pair] for pair in pairs]
    assert compiles(lambda a, b: a[:, None] * b, calls) == [1, 1, 0, 1, 0, 0]


def test_a_size_that_broadcasts_gets_a_variant(device):
    pairs = (2, 2), (3, 3), (4, 1), (6, 1), (5, 5), (1, 1)
    calls = [[sample(size, device=device) for size in pair] for pair in pairs]
    assert compiles(lambda a, b: a + b, calls) == [1, 1, 1, 0, 0, 0]


def test_a_window_of_a_tensor_that_grows(device):
    calls = [[sample(3, width, device=device)[:, -2:]] for width in (4, 5, 6, 20)]
    assert compiles(lambda x: x * 2, calls) == [1, 1, 0, 0]


def test_a_size_at_which_eager_raises(device):
    fast = sirocco.capture(lambda x: x.view(-1, 2) + x[4], strict=True)
    for size in (6, 8):
        fast(sample(size, device=device))
    with pytest.raises(RuntimeError, match="invalid for input of size 7"):
        fast(sample(7, device=device))
    with pytest.raises(IndexError, match="index 4 is out of bounds"):
        fast(sample(4, device=device))


@pytest.mark.parametrize(
    "function",
    [
        lambda x: sum(x[i] for i in range(len(x))) * 2,
        lambda x: x * 2 if type(x.shape[0]) is int else x - 1,
        lambda x: x * 2 if type(x) is torch.Tensor else x - 1,
        lambda x: x / math.sqrt(x.shape[0]),
    ],
)
def test_code_that_needs_the_plain_size_gets_a_variant_for_each(function, device):
    assert compiles(function, matrices(device, (2,), (3,), (4,), (3,))) == [1, 1, 1, 0]


def test_bert_serves_any_batch_and_length(device):
    sizes = {"hidden_size": 32, "num_attention_heads": 2, "intermediate_size": 48}
    config = transformers.BertConfig(vocab_size=50, num_hidden_layers=2, **sizes)
    model = transformers.BertModel(config).to(device).eval()

    def padded(*shape):
        mask = torch.ones(shape, dtype=torch.long, device=device)
        mask[0, -1] = 0
        return torch.randint(50, shape, device=device), mask

    calls = [padded(*shape) for shape in ((2, 5), (3, 7), (1, 2), (6, 6), (2, 512))]
    assert compiles(model, calls, atol=1e-4, rtol=1e-4) == [1, 1, 0, 0, 0]


def test_a_convolutional_net_serves_any_image(device):
    layers = nn.Conv2d(3, 4, 3, 2, 1), nn.BatchNorm2d(4), nn.ReLU(True), nn.MaxPool2d(3, 2, 1)
    head = nn.Upsample(scale_factor=2), nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(4, 2)
    model = nn.Sequential(*layers, *head).to(device).eval()
    calls = matrices(device, (2, 3, 16, 16), (3, 3, 20, 24), (4, 3, 33, 17), (1, 3, 9, 12))
    assert compiles(model, calls, atol=1e-3, rtol=1e-3) == [1, 1, 0, 0]


def test_a_fused_transformer_layer_serves_any_length(device):
    model = nn.TransformerEncoderLayer(16, 2, 32, batch_first=True).to(device).eval()
    calls = matrices(device, (2, 3, 16), (3, 5, 16), (4, 9, 16), (1, 2, 16))
    assert compiles(model, calls, atol=1e-4, rtol=1e-4) == [1, 1, 0, 0]


def test_multi_head_attention_serves_any_length(device):
    model = nn.MultiheadAttention(16, 2, batch_first=True).to(device).eval()
    shapes = (2, 3, 16), (3, 5, 16), (4, 9, 16)
    for function in (lambda x: model(x, x, x), lambda x: model(x[:, 1:], x, x + 1)):
        assert compiles(function, matrices(device, *shapes), atol=1e-4, rtol=1e-4) == [1, 1, 0]


def test_numbers_that_change_on_every_call(device):
    def function(x, rate, step):
        warm = rate * min(step / 1000, 1.0)
        return x.add(x.sign(), alpha=-warm / (1 - 0.9**step)), F.pad(x, (step % 2 + 1, 0)), step + 1

    x = sample(6, device=device)
    calls = [[x, 0.1 / step, step] for step in range(1, 40)]
    assert compiles(function, calls) == [1, 1, *[0] * 37]


def test_a_counter_and_a_running_mean_in_attributes(device):
    class Meter(nn.Module):
        count, mean = 0, 0.0

        def forward(self, x):
            self.count += 1
            self.mean += (x.max().item() - self.mean) / self.count
            return x - self.mean

    ours, theirs = Meter(), Meter()
    fast = sirocco.capture(ours, strict=True)
    with counting() as counts:
        for x in sample(30, 4, device=device):
            assert_same(fast(x), theirs(x))
    assert (ours.count, ours.mean) == (theirs.count, theirs.mean)
    assert counts["graphs_compiled"] <= 3


def test_a_branch_on_an_item(device):
    def function(x):
        return x * 2 if x.sum().item() > 0 else x - 1

    calls = [[sample(4, device=device).abs() * sign] for sign in (1, 1, 1, -1, -1, 1)]
    assert compiles(function, calls) == [1, 1, 0, 1, 0, 0]


def test_what_the_collector_runs_is_not_part_of_a_call():
    finalized = []

    class Garbage:
        def __del__(self):
            if callback in gc.callbacks:
                finalized.append(None)

    def callback(phase, details):
        if phase == "stop":
            garbage = Garbage()
            garbage.cycle = garbage

    others, thresholds = list(gc.callbacks), gc.get_threshold()
    gc.callbacks.append(callback)
    gc.set_threshold(5, 10**9, 10**9)
    try:
        counted = compiles(lambda x: x * 2, matrices("cpu", (2, 3), (4, 3), (5, 3), (6, 3)))
    finally:
        gc.set_threshold(*thresholds)
        gc.callbacks.remove(callback)
    assert finalized
    assert counted == [1, 1, 0, 0]
    assert gc.callbacks == others


def test_modules_made_once_dynamo_has_begun_to_count_them(device):
    torch.compile(lambda: None, backend="eager")()
    layers = nn.ModuleList([nn.ReLU(), nn.Tanh()])
    fast, x = sirocco.capture(lambda x: layers[:1][0](x), strict=True), sample(3, device=device)
    fast(x)
    with counting() as counts:
        others = [(nn.Identity(), assert_same(fast(x), x.relu())) for _ in range(3)]
    assert counts["kernel_launches"] == len(others)


@pytest.mark.parametrize("sides", [[4], [4, 5, 6]], ids=["fixed", "varying"])
def test_the_place_of_an_axis_of_size_1_decides_a_layout(device, sides):
    weight = torch.ones(3, 1, 1, 1, device=device)

    def f(image):
        return torch.conv2d(image, weight)

    fast = sirocco.capture(f, strict=True)
    for layout in (torch.contiguous_format, torch.channels_last, torch.contiguous_format):
        for side in sides * 2:
            gray = torch.empty(2, 1, side, side, device=device, memory_format=layout).fill_(2)
            assert_same(fast(gray), f(gray))


def test_the_stride_of_an_axis_of_size_1_may_grow(device):
    fast = sirocco.capture(lambda x: x + 1, strict=True)
    with counting() as counts:
        for length in range(2, 9):
            assert fast(torch.zeros(1, length, device=device)[:, -2:]).tolist() == [[1, 1]]
    assert counts["graphs_compiled"] == 1
