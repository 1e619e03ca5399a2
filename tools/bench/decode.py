"""One token of a Llama-style model of 135M weights, whose speed is that of reading them."""

from functools import partial

import torch
from torch import Tensor, nn
from torch.nn import functional

from bench.case import NO_BF16, Case, Sizes, Workload
from bench.models import decode_step


class Int8Linear(nn.Module):
    """A linear layer without a bias, in int8 with a scale for each output."""

    def __init__(self, weight: Tensor) -> None:
        super().__init__()
        scale = weight.abs().amax(1) / 127
        self.scale = nn.Buffer(scale)
        self.weight = nn.Buffer((weight / scale[:, None]).round().to(torch.int8))

    def forward(self, x: Tensor) -> Tensor:
        return functional.linear(x, self.weight.to(x.dtype)) * self.scale


def _quantize(model: nn.Module) -> None:
    for parent in list(model.modules()):
        for name, child in parent.named_children():
            if isinstance(child, nn.Linear):
                setattr(parent, name, Int8Linear(child.weight))


def llama_135m(sizes: Sizes, *, int8: bool = False) -> Workload:
    from transformers import LlamaConfig

    config = LlamaConfig(
        vocab_size=sizes.exactly(49152, small=1024),
        hidden_size=576,
        intermediate_size=1536,
        num_hidden_layers=sizes.exactly(30, small=1),
        num_attention_heads=9,
        num_key_value_heads=3,
        tie_word_embeddings=True,
    )
    workload = decode_step(config, sizes.near(128))
    if int8:
        _quantize(workload.module)
    return workload


CASES = [
    Case("decode", "llama_135m_f32", llama_135m),
    Case("decode", "llama_135m_bf16", llama_135m, torch.bfloat16, NO_BF16),
    Case("decode", "llama_135m_int8", partial(llama_135m, int8=True)),
]
