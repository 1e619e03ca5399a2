"""A tiny configuration of each model of `tools/dev models`, with `strict`."""

import pytest

from zoo import catalog, trial

NEED_TIMM = ("timm/resnet18.a1_in1k", "MobileNetV3")


@pytest.mark.parametrize("name", catalog.NAMES)
def test_both_front_ends_match_eager(name, device):
    if name in NEED_TIMM and device.type == "cuda":
        pytest.importorskip("timm")
    model = catalog.build(name, tiny=True).to(device)
    for front_end in trial.FRONT_ENDS:
        assert trial.run(model, front_end).matches


@pytest.mark.parametrize("name", ["U-Net", "graph network"])
def test_two_compiles_serve_every_size(name, device):
    model = catalog.build(name, tiny=True).to(device)
    result = trial.run(model, "torch.compile", sizes=3)
    assert result.matches
    assert result.graphs == 2
