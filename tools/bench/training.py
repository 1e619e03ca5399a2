"""Whole training steps: forward, backward and the optimizer."""

from collections.abc import Callable
from functools import partial
from typing import Self

import torch
from torch import Tensor, nn

from bench import roster
from bench.case import Case, Sizes, Workload

# Too small to move a weight, so that a peer can be checked against eager at a later step.
_LEARNING_RATE = 1e-12


class TrainingStep(nn.Module):
    """Dynamo compiles the model and the optimizer apart, around `backward`.

    It gives the gradient of the first norm's weight, which depends on nearly all of both passes.
    """

    def __init__(self, model: nn.Module, optimizer: Callable[..., torch.optim.Optimizer]) -> None:
        super().__init__()
        self.model = model.train()
        self.optimizer = optimizer(model.parameters(), lr=_LEARNING_RATE)
        self.witness = next(weight for weight in model.parameters() if weight.dim() == 1)

    def train(self, mode: bool = True) -> Self:
        """The benchmark puts every workload in evaluation mode."""
        return self

    def forward(self, inputs: Tensor, labels: Tensor) -> Tensor:
        with torch.enable_grad():
            self.model(inputs, labels=labels).loss.backward()
        gradient = self.witness.grad
        assert gradient is not None
        self.optimizer.step()
        self.optimizer.zero_grad()
        return gradient


def _on_text(model: nn.Module, sizes: Sizes) -> Workload:
    tokens = torch.randint(1000, (sizes.exactly(4, small=2), sizes.near(64)))
    return Workload(TrainingStep(model, torch.optim.AdamW), (tokens, tokens.clone()))


# Dropout is off, since Inductor draws other numbers than eager, and could not be checked.


def _gpt2(sizes: Sizes) -> Workload:
    from transformers import GPT2Config, GPT2LMHeadModel

    config = GPT2Config(
        n_layer=sizes.exactly(3, small=1),
        vocab_size=sizes.exactly(50257, small=1024),
        use_cache=False,
        **dict.fromkeys(("attn_pdrop", "embd_pdrop", "resid_pdrop"), 0.0),
    )
    model = GPT2LMHeadModel(config)
    model.loss_type = "ForCausalLM"  # Otherwise it logs a warning, which breaks the graph.
    return _on_text(model, sizes)


def _minilm(sizes: Sizes) -> Workload:
    from transformers import BertConfig, BertForMaskedLM

    config = BertConfig(
        hidden_size=384,
        intermediate_size=1536,
        num_hidden_layers=sizes.exactly(6, small=1),
        vocab_size=sizes.exactly(30522, small=1024),
        attention_probs_dropout_prob=0.0,
        hidden_dropout_prob=0.0,
    )
    return _on_text(BertForMaskedLM(config), sizes)


def _resnet18(sizes: Sizes) -> Workload:
    from transformers import ResNetConfig, ResNetForImageClassification

    config = ResNetConfig(
        layer_type="basic",
        hidden_sizes=[64, 128, 256, 512],
        depths=[sizes.exactly(2, small=1)] * 4,
        num_labels=1000,
        problem_type="single_label_classification",
    )
    step = TrainingStep(
        ResNetForImageClassification(config),
        partial(torch.optim.SGD, momentum=0.9),
    )
    batch, side = sizes.exactly(8, small=4), sizes.exactly(sizes.near(128), small=64)
    return Workload(step, (torch.randn(batch, 3, side, side), torch.randint(1000, (batch,))))


# The models are small, since tracing and Inductor take minutes for a step of BERT-base.
CASES = [
    Case("training", name, build, skipped=roster.all_but("sirocco", "inductor"))
    for name, build in (("minilm", _minilm), ("gpt2_3_layers", _gpt2), ("resnet18", _resnet18))
]
