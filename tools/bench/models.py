"""Whole models, with random weights so that no download is needed.

transformers is imported where it is used: runs that have only graphs start sooner.
"""

from typing import Any

import torch
from torch import Tensor, nn

from bench.case import Sizes, Workload

# What building the models imports.
IMPORTS = [
    "timm",
    *(
        f"transformers.models.{name}.modeling_{name}"
        for name in ("bert", "gpt2", "llama", "resnet")
    ),
]


class HiddenStates(nn.Module):
    """Gives a transformers model positional inputs and a single result."""

    def __init__(self, model: nn.Module, *input_names: str) -> None:
        super().__init__()
        self.model = model
        self.input_names = input_names

    def forward(self, *inputs: Tensor) -> Tensor:
        named = dict(zip(self.input_names, inputs, strict=True))
        states: Tensor = self.model(**named).last_hidden_state
        return states


def _on_text(model: nn.Module, batch: int, tokens: int) -> Workload:
    ids = torch.randint(1000, (batch, tokens))
    states = HiddenStates(model, "input_ids", "attention_mask")
    return Workload(states, (ids, torch.ones_like(ids)), varying_axis=1)


def minilm(sizes: Sizes, batch: int = 1) -> Workload:
    from transformers import BertConfig, BertModel

    layers = sizes.exactly(6, small=1)
    config = BertConfig(hidden_size=384, intermediate_size=1536, num_hidden_layers=layers)
    return _on_text(BertModel(config, add_pooling_layer=False), batch, sizes.near(24))


def bert_base(sizes: Sizes, batch: int = 1, tokens: int = 112) -> Workload:
    from transformers import BertConfig, BertModel

    config = BertConfig(num_hidden_layers=sizes.exactly(12, small=1))
    return _on_text(BertModel(config, add_pooling_layer=False), batch, sizes.near(tokens))


def gpt2(sizes: Sizes) -> Workload:
    from transformers import GPT2Config, GPT2Model

    config = GPT2Config(n_layer=sizes.exactly(12, small=1), use_cache=False)
    return _on_text(GPT2Model(config), 1, sizes.near(56))


def _on_images(model: nn.Module, sizes: Sizes, batch: int) -> Workload:
    side = sizes.near(224)
    return Workload(model, (torch.randn(batch, 3, side, side),), freeze=True)


def resnet50(sizes: Sizes, batch: int = 1) -> Workload:
    from transformers import ResNetConfig, ResNetModel

    config = ResNetConfig(depths=[sizes.exactly(depth, small=1) for depth in (3, 4, 6, 3)])
    return _on_images(HiddenStates(ResNetModel(config), "pixel_values"), sizes, batch)


def resnet18(sizes: Sizes, batch: int = 1) -> Workload:
    from transformers import ResNetConfig, ResNetModel

    depths = [sizes.exactly(2, small=1)] * 4
    config = ResNetConfig(layer_type="basic", hidden_sizes=[64, 128, 256, 512], depths=depths)
    return _on_images(HiddenStates(ResNetModel(config), "pixel_values"), sizes, batch)


def mobilenet_v3(sizes: Sizes) -> Workload:
    import timm

    model: Any = timm.create_model("mobilenetv3_large_100")
    for stage in model.blocks:
        del stage[sizes.exactly(len(stage), small=1) :]
    return _on_images(model, sizes, 1)


class Block(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.layers = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, width), nn.GELU())

    def forward(self, x: Tensor) -> Tensor:
        update: Tensor = self.layers(x)
        return x + 0.01 * update


def stack(blocks: int, sizes: Sizes) -> Workload:
    """So narrow that compiling is all of its cost."""
    width = 16
    layers = (Block(width) for _ in range(sizes.exactly(blocks, small=blocks // 100)))
    return Workload(nn.Sequential(*layers), (torch.randn(4, width),))
