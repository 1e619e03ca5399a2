"""Whole models, with random weights so that no download is needed.

transformers is imported where it is used: processes that run only graphs start sooner.
"""

import inspect
from typing import Any

import torch
from torch import Tensor, nn

from bench.case import Sizes, Workload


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
    return Workload(HiddenStates(model, "input_ids", "attention_mask"), (ids, torch.ones_like(ids)))


def minilm(sizes: Sizes) -> Workload:
    from transformers import BertConfig, BertModel

    layers = sizes.exactly(6, small=1)
    config = BertConfig(hidden_size=384, intermediate_size=1536, num_hidden_layers=layers)
    return _on_text(BertModel(config, add_pooling_layer=False), 1, sizes.near(24))


def bert_base(sizes: Sizes, batch: int) -> Workload:
    from transformers import BertConfig, BertModel

    config = BertConfig(num_hidden_layers=sizes.exactly(12, small=1))
    return _on_text(BertModel(config, add_pooling_layer=False), batch, sizes.near(112))


def gpt2(sizes: Sizes) -> Workload:
    from transformers import GPT2Config, GPT2Model

    config = GPT2Config(n_layer=sizes.exactly(12, small=1), use_cache=False)
    return _on_text(GPT2Model(config), 1, sizes.near(56))


def _on_images(model: nn.Module, sizes: Sizes, batch: int) -> Workload:
    side = sizes.near(224)
    return Workload(model, (torch.randn(batch, 3, side, side),), freeze=True)


def resnet50(sizes: Sizes, batch: int) -> Workload:
    from transformers import ResNetConfig, ResNetModel

    config = ResNetConfig(depths=[sizes.exactly(depth, small=1) for depth in (3, 4, 6, 3)])
    return _on_images(HiddenStates(ResNetModel(config), "pixel_values"), sizes, batch)


def resnet18(sizes: Sizes) -> Workload:
    from transformers import ResNetConfig, ResNetModel

    depths = [sizes.exactly(2, small=1)] * 4
    config = ResNetConfig(layer_type="basic", hidden_sizes=[64, 128, 256, 512], depths=depths)
    return _on_images(HiddenStates(ResNetModel(config), "pixel_values"), sizes, 1)


def mobilenet_v3(sizes: Sizes) -> Workload:
    import timm

    model: Any = timm.create_model("mobilenetv3_large_100")
    for stage in model.blocks:
        del stage[sizes.exactly(len(stage), small=1) :]
    return _on_images(model, sizes, 1)


class StaticCache(nn.Module):
    """One layer's keys and values, of a fixed length."""

    def __init__(self, heads: int, length: int, head_size: int) -> None:
        super().__init__()
        self.keys = nn.Buffer(torch.randn(1, heads, length, head_size))
        self.values = nn.Buffer(torch.randn(1, heads, length, head_size))


class CacheWriter:
    """What transformers sees as the cache.

    Its own static cache advances with each call, and would overflow in a timing loop.
    """

    def __init__(self, layers: nn.ModuleList, position: Tensor) -> None:
        self._layers = layers
        self._position = position

    def update(
        self, keys: Tensor, values: Tensor, layer: int, **_: object
    ) -> tuple[Tensor, Tensor]:
        cache = self._layers[layer]
        assert isinstance(cache, StaticCache)
        return (
            cache.keys.index_copy_(2, self._position, keys),
            cache.values.index_copy_(2, self._position, values),
        )


class DecodeStep(nn.Module):
    """The logits that follow one token at a given position."""

    def __init__(self, model: nn.Module, caches: list[StaticCache], length: int) -> None:
        super().__init__()
        self.model = model
        self.caches = nn.ModuleList(caches)
        self.slots = nn.Buffer(torch.arange(length).view(1, 1, 1, length))
        # Versions of transformers differ in this name, and ignore the one they do not know.
        parameters = inspect.signature(model.forward).parameters
        self.cache_keyword = "cache" if "cache" in parameters else "past_key_values"

    def forward(self, token: Tensor, position: Tensor) -> Tensor:
        logits: Tensor = self.model(
            input_ids=token,
            attention_mask=self.slots <= position,
            position_ids=position.unsqueeze(0),
            **{self.cache_keyword: CacheWriter(self.caches, position)},
        ).logits
        return logits


def decode_step(config: Any, length: int) -> Workload:
    from transformers import LlamaForCausalLM

    caches = [
        StaticCache(config.num_key_value_heads, length, config.head_dim)
        for _ in range(config.num_hidden_layers)
    ]
    step = DecodeStep(LlamaForCausalLM(config), caches, length)
    return Workload(step, (torch.tensor([[42]]), torch.tensor([length // 2])))


def llama_decode(sizes: Sizes) -> Workload:
    from transformers import LlamaConfig

    config = LlamaConfig(
        vocab_size=sizes.exactly(128256, small=1024),
        hidden_size=sizes.exactly(2048, small=256),
        intermediate_size=sizes.exactly(8192, small=512),
        num_hidden_layers=sizes.exactly(16, small=1),
        num_attention_heads=32,
        num_key_value_heads=8,
        tie_word_embeddings=True,
    )
    return decode_step(config, sizes.near(512))
