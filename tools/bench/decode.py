"""Tokens from Llama-style models, whose speed is that of reading the weights."""

import inspect
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from bench import roster
from bench.case import Case, Sizes, Workload


class Int8Linear(nn.Module):
    """A linear layer without a bias, in int8 with a scale for each output."""

    def __init__(self, weight: Tensor) -> None:
        super().__init__()
        scale = weight.abs().amax(1) / 127
        self.scale = nn.Buffer(scale)
        self.weight = nn.Buffer((weight / scale[:, None]).round().to(torch.int8))

    def forward(self, x: Tensor) -> Tensor:
        return functional.linear(x, self.weight.to(x.dtype)) * self.scale


def quantized(workload: Workload) -> Workload:
    for parent in list(workload.module.modules()):
        for name, child in parent.named_children():
            if isinstance(child, nn.Linear):
                setattr(parent, name, Int8Linear(child.weight))
    return workload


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


def _step(config: Any, length: int) -> Workload:
    from transformers import LlamaForCausalLM

    caches = [
        StaticCache(config.num_key_value_heads, length, config.head_dim)
        for _ in range(config.num_hidden_layers)
    ]
    step = DecodeStep(LlamaForCausalLM(config), caches, length)
    return Workload(step, (torch.tensor([[42]]), torch.tensor([length // 2])))


def llama_1b(sizes: Sizes) -> Workload:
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
    return _step(config, sizes.near(512))


def _config_135m(sizes: Sizes) -> Any:
    from transformers import LlamaConfig

    return LlamaConfig(
        vocab_size=sizes.exactly(49152, small=1024),
        hidden_size=576,
        intermediate_size=1536,
        num_hidden_layers=sizes.exactly(30, small=1),
        num_attention_heads=9,
        num_key_value_heads=3,
        tie_word_embeddings=True,
    )


def llama_135m(sizes: Sizes) -> Workload:
    return _step(_config_135m(sizes), sizes.near(128))


def _llama_135m_int8(sizes: Sizes) -> Workload:
    return quantized(llama_135m(sizes))


def generate_135m(sizes: Sizes) -> Workload:
    """All of `generate`, with its growing cache. The short prompt counts as one token."""
    from transformers import LlamaForCausalLM

    model, tokens = LlamaForCausalLM(_config_135m(sizes)), 16
    model.generation_config.update(min_new_tokens=tokens, max_new_tokens=tokens, pad_token_id=0)
    return Workload(model, (torch.randint(3, 1000, (1, 4)),), method="generate", steps=tokens)


# Each of Inductor's compiles takes about a minute, so freezing is tried in f32 alone.
_NARROW = ("freezing", "onnxruntime")

CASES = [
    Case("decode", "llama_135m_f32", llama_135m),
    Case("decode", "llama_135m_bf16", llama_135m, torch.bfloat16, _NARROW),
    Case("decode", "llama_135m_int8", _llama_135m_int8, skipped=_NARROW),
    # torch.compile wraps only a module's call, so that its `generate` would run in eager.
    Case("decode", "generate_135m", generate_135m, skipped=roster.all_but("capture")),
]
