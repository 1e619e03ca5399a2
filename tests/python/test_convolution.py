"""Convolutions, pools and `freeze` against eager."""

import copy
import math

import pytest
import torch
import torch.nn.functional as F
from harness import (
    assert_same,
    captured,
    check,
    compiled,
    counting,
    frozen_by_compile,
    relative_error,
    sample,
)
from torch import nn

import sirocco

pytestmark = pytest.mark.usefixtures("exact_f32")


def check_with_gradients(function, *args, dynamic=None):
    args = [each.requires_grad_() for each in args]
    actual, expected = compiled(function, dynamic=dynamic)(*args), function(*args)
    assert_same(actual, expected)
    given = [torch.randn_like(each) for each in expected]
    assert_same(*(torch.autograd.grad(each, args, given) for each in (actual, expected)))


def test_convolutions_and_their_gradients(device):
    def function(x, w, bias, depthwise):
        return [
            F.conv2d(x, w, bias, padding=1),
            F.conv2d(x, w, stride=(2, 1), padding=(0, 2), dilation=(1, 2)),
            F.conv2d(x[:, :, 1:], w[:, :2, :1], bias, groups=2, padding="same"),
            F.conv2d(x, depthwise, stride=2, padding=1, groups=4),
            F.conv1d(x[:, :, 0], w[:, :, 0], bias, stride=2),
            F.conv_transpose2d(x, w.transpose(0, 1), bias, 2, padding=1, output_padding=1),
            F.conv_transpose1d(x[:, :, 0], w[:4, :, 0], stride=3, groups=2),
        ]

    shapes = (2, 4, 7, 8), (6, 4, 3, 3), (6,), (4, 1, 3, 3)
    check_with_gradients(
        function, *(sample(*s, dtype=torch.float64, device=device) for s in shapes)
    )


def test_pools_and_their_gradients(device):
    def function(x):
        return [
            F.max_pool2d(x, 3, 2, 1),
            F.max_pool2d(x, (2, 3), dilation=(2, 1), ceil_mode=True),
            F.max_pool1d(x[0], 2),
            F.max_pool3d(x, 2),
            F.avg_pool2d(x, 2),
            F.avg_pool2d(x, 3, 2, 1, ceil_mode=True),
            F.avg_pool2d(x, 3, 1, 1, count_include_pad=False),
            F.avg_pool2d(x[0], 2, divisor_override=3),
            F.adaptive_avg_pool2d(x, (3, 4)),
            F.adaptive_max_pool2d(x, (9, 3)),
        ]

    check_with_gradients(function, sample(2, 3, 7, 8, dtype=torch.float64, device=device))


@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize("mode", ["reflect", "replicate"])
def test_padding_and_its_gradients(mode, dynamic, device):
    def function(x):
        amounts = (3, 1, 2, 0), (7, 7, 6, 6), (0, 5, -1, 2), (-2, -1, 1, 1), (2, 0, 1, 1, 1, 2)
        images = [F.pad(x, each, mode) for each in amounts]
        return [*images, F.pad(x[0], (x.shape[0], 4), mode), F.pad(x[0, 0], (0, 0), mode)]

    x = sample(2, 3, 7, 8, dtype=torch.float64, device=device)
    check_with_gradients(function, x, dynamic=dynamic)


@pytest.mark.parametrize("dynamic", [False, True])
def test_resampling_and_its_gradients_amid_convolutions(dynamic, device):
    def function(x, first, second):
        image = F.conv2d(x, first)
        resampled = [
            F.interpolate(image, scale_factor=2.0),
            F.interpolate(image, (11, 4), mode="bilinear"),
            F.pad(image, (1, 2, 2, 1), "reflect"),
            F.adaptive_avg_pool2d(image, (4, 2)),
            F.group_norm(image, 5),
        ]
        return [F.conv2d(each, second) for each in resampled]

    shapes = (2, 3, 6, 7), (35, 3, 1, 1), (4, 35, 1, 1)
    args = (sample(*shape, dtype=torch.float64, device=device) for shape in shapes)
    check_with_gradients(function, *args, dynamic=dynamic)


def test_max_pool_breaks_ties_and_spreads_nan_as_eager_does(device):
    x = sample(1, 9, 6, 6, device=device).round()
    x[0, :4, 2, 2:4] = math.nan
    for layout in (torch.contiguous_format, torch.channels_last):
        # For a window of -inf, eager's channels-last GPU kernel alone gives index 0.
        x[0, 5] = -math.inf if x.is_cpu or layout == torch.contiguous_format else 0
        image = x.contiguous(memory_format=layout)
        check(lambda x: F.max_pool2d(x, 3, 2, 1, return_indices=True), image)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16], ids=["bf16", "f16"])
def test_half_precision_rounds_once(dtype, device):
    def function(x, w):
        return F.conv2d(x, w, padding=1), F.conv2d(x, w[:8, :1], groups=8), F.avg_pool2d(x, 3)

    args = [sample(*shape, dtype=dtype, device=device) for shape in ((1, 8, 6, 6), (16, 8, 3, 3))]
    exact = function(*(each.double() for each in args))
    assert_same(compiled(function)(*args), tuple(each.to(dtype) for each in exact))


class Network(nn.Module):
    def __init__(self, width=16):
        super().__init__()
        self.stem = nn.Sequential(
            nn.Conv2d(3, width, 5, 2, 2), nn.BatchNorm2d(width), nn.ReLU(), nn.MaxPool2d(3, 2, 1)
        )
        self.block = nn.Sequential(
            nn.Conv2d(width, width, 3, padding=1, bias=False),
            nn.BatchNorm2d(width),
            nn.Hardswish(),
            nn.Conv2d(width, width, 3, padding=1, groups=width),
        )
        for norm in (self.stem[1], self.block[1]):
            norm.running_mean.normal_()
            norm.running_var.uniform_(0.5, 2)

    def forward(self, x):
        x = self.stem(x)
        return (x + self.block(x)).relu()


@torch.no_grad()
def test_one_compile_serves_every_batch_and_image_size(device):
    model = Network().to(device).eval()
    fast = compiled(model, dynamic=True)
    with counting() as counts:
        for shape in ((2, 3, 30, 41), (5, 3, 17, 12), (4, 3, 64, 9)):
            x = sample(*shape, device=device)
            assert_same(fast(x), model(x))
    assert counts["graphs_compiled"] == 1


@torch.no_grad()
def test_results_keep_channels_last(device):
    model = Network().to(device, memory_format=torch.channels_last).eval()
    check(model, sample(2, 3, 20, 20, device=device).contiguous(memory_format=torch.channels_last))


@torch.no_grad()
def test_a_batch_of_pointwise_results_gets_its_channels_first(device):
    """Its rows are split by image, so that the CPU transposes them in blocks."""
    model, x = nn.Conv2d(20, 18, 1), sample(3, 20, 13, 11)
    check(copy.deepcopy(model).to(device), x.to(device))
    sources = [kernel.source for kernel in sirocco.explain(compiled(model), x).kernels]
    assert any(source.startswith("matmul outer[3,143,18]") for source in sources)


@torch.no_grad()
def test_weights_are_read_on_every_call(device):
    model, x = Network().to(device).eval(), sample(1, 3, 16, 16, device=device)
    fast = check(model, x)
    for weight in model.state_dict().values():
        weight.data *= 2
    assert relative_error(fast(x), model(x)) < 1e-5


@torch.no_grad()
def test_freeze_does_the_work_on_weights_once(device):
    model = Network(width=32).to(device).eval()
    fast, launches = frozen_by_compile(model), []
    for _ in range(3):
        x = sample(1, 3, 64, 60, device=device)
        with counting() as counts:
            assert relative_error(fast(x), model(x)) < 1e-5
        launches.append(counts["kernel_launches"])
    assert launches[0] > launches[1] == launches[2]


@torch.no_grad()
def test_freeze_tells_equal_models_apart(device):
    x = sample(1, 3, 16, 16, device=device)
    with counting() as counts:
        for _ in range(4):  # Each model's memory is free for the next.
            model = Network().to(device).eval()
            for _ in range(2):
                assert relative_error(frozen_by_compile(model)(x), model(x)) < 1e-5
            del model
    assert counts["graphs_compiled"] == 1


@torch.no_grad()
def test_freeze_spares_the_buffers_that_a_call_writes(device):
    class Counter(nn.Module):
        def __init__(self):
            super().__init__()
            self.count = nn.Buffer(torch.ones(4))

        def forward(self, x):
            return x * self.count.add_(1).log()

    model, x = Counter().to(device), sample(9, 4, device=device)
    fast = frozen_by_compile(copy.deepcopy(model))
    for _ in range(3):
        assert_same(fast(x), model(x))


@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize(
    "resample",
    [
        nn.Upsample(scale_factor=2, mode="bilinear"),
        nn.Upsample((7, 19), mode="bicubic"),
        nn.Upsample((13, 22)),
        nn.ReflectionPad2d((1, 2, 3, 0)),
    ],
    ids=["bilinear", "bicubic", "nearest", "reflection"],
)
@torch.no_grad()
def test_resampling_between_convolutions(resample, dynamic, device):
    first, second = (nn.Conv2d(n, 35, 1).to(device, torch.float64) for n in (3, 35))

    def function(x):
        return second(resample(first(x))), resample(first(x).relu())

    check(function, sample(2, 3, 9, 11, dtype=torch.float64, device=device), dynamic=dynamic)


@pytest.mark.parametrize("dynamic", [False, True])
def test_group_norm_with_channels_last(dynamic, device):
    def function(x, weight, bias):
        statistics = torch.native_group_norm(
            x, weight, bias, x.shape[0], 40, x[0, 0].numel(), 4, 1e-5
        )
        return *statistics, F.group_norm(x, 20), F.group_norm(x, 1, weight)

    x = sample(2, 7, 9, 40, dtype=torch.float64, device=device).permute(0, 3, 1, 2)
    if device != "cpu":  # Only the CPU's op takes other strides.
        x = x.contiguous()
    check(function, x, *sample(2, 40, dtype=torch.float64, device=device), dynamic=dynamic)


def test_group_norm_with_channels_last_keeps_its_digits_far_from_zero():
    x = sample(2, 33, 35, 12).permute(0, 3, 1, 2) + 1000
    exact = F.group_norm(x.double(), 3)
    actual = captured(lambda x: F.group_norm(x, 3))(x)
    assert (actual - exact).abs().max() < 2 * 1000 * torch.finfo().eps


@torch.no_grad()
def test_a_short_sum_leaves_transposing_to_another_kernel():
    model, x = nn.ConvTranspose2d(4, 16, 4, 2, 1), sample(1, 4, 12, 12)
    last = sirocco.explain(check(model, x), x).kernels[-1]
    assert last.source.startswith("pointwise outer[16,576]")


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=["f32", "bf16"])
@pytest.mark.parametrize("dynamic", [False, True])
def test_folding_adds_the_windows_that_overlap(dynamic, dtype, device):
    def function(x):
        settings = [
            {"kernel_size": 3, "padding": 1},
            {"kernel_size": (2, 4), "stride": (3, 2), "dilation": (2, 1), "padding": (0, 2)},
            {"kernel_size": 2, "stride": 2},
        ]
        results = [F.fold(F.unfold(x, **each) * 2, x.shape[2:], **each) for each in settings]
        return [*results, F.fold(x[0].flatten(1)[:, :6], (3, 3), (1, 2)) + 1]

    x = torch.randint(-9, 9, (3, 4, 10, 37), device=device).to(dtype)
    check(function, x, dynamic=dynamic, rtol=0, atol=0)
