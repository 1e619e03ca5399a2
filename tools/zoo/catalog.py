"""Each model, and inputs for it.

A builder takes whether to be tiny. The inputs take a number from 0 on, and grow with it.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
import transformers
from torch import nn

from zoo import networks

type Inputs = Callable[[int], dict[str, Any]]

_ENCODER = {"hidden_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2}
_VOCABULARY = 90  # Tokens stay below this.


@dataclass(frozen=True)
class Model:
    module: nn.Module
    inputs: Inputs

    def to(self, device: torch.device) -> "Model":
        def inputs(step: int) -> dict[str, Any]:
            made = self.inputs(step)
            return made | {name: x.to(device) for name, x in made.items() if torch.is_tensor(x)}

        return Model(self.module.to(device), inputs)


def _from_hub(name: str, kind: str, tiny: bool, config: str, **tiny_sizes: Any) -> Any:
    loader = getattr(transformers, kind)
    if tiny:
        return loader.from_config(getattr(transformers, config)(**tiny_sizes))
    return loader.from_pretrained(name)


def _images(keyword: str, side: int, growth: int) -> Inputs:
    return lambda step: {
        keyword: torch.randn(2 + step, 3, side + growth * step, side + 2 * growth * step)
    }


def _tokens(step: int) -> dict[str, Any]:
    rows, length = 2 + step, 11 + 5 * step
    lengths = length - torch.arange(rows)
    return {
        "input_ids": torch.randint(3, _VOCABULARY, (rows, length)),
        "attention_mask": (torch.arange(length) < lengths[:, None]).long(),
    }


def _decoder_tokens(step: int) -> dict[str, Any]:
    tokens = torch.randint(_VOCABULARY, (2 + step, 7 + 2 * step))
    return {"decoder_input_ids": tokens, "use_cache": False}


def _timm_resnet(name: str, tiny: bool) -> Model:
    import timm

    if tiny:
        module = timm.create_model("resnet18", layers=(1, 1, 1, 1), channels=(8, 8, 16, 16))
    else:
        module = timm.create_model(f"hf_hub:{name}", pretrained=True)
    return Model(module, _images("x", 64 if tiny else 224, 9))


def _mobilenet(name: str, tiny: bool) -> Model:
    import timm

    module: Any = timm.create_model("mobilenetv3_large_100")
    if tiny:
        module.blocks = nn.Sequential(*module.blocks[:2], module.blocks[2][0])
        module.conv_head = nn.Conv2d(40, module.conv_head.out_channels, 1)
    return Model(module, _images("x", 32 if tiny else 224, 9))


def _resnet(name: str, tiny: bool) -> Model:
    sizes = {"embedding_size": 8, "hidden_sizes": [16, 32], "depths": [1, 1]}
    module = _from_hub(name, "AutoModelForImageClassification", tiny, "ResNetConfig", **sizes)
    return Model(module, _images("pixel_values", 32 if tiny else 224, 9))


def _convnext(name: str, tiny: bool) -> Model:
    sizes = {"num_stages": 2, "hidden_sizes": [8, 16], "depths": [1, 1]} if tiny else {}
    # The usual scale of 1e-6 would hide whatever the blocks compute.
    config = transformers.ConvNextConfig(**sizes, layer_scale_init_value=0.5)
    module = transformers.AutoModelForImageClassification.from_config(config)
    return Model(module, _images("pixel_values", 32 if tiny else 224, 9))


def _vit(name: str, tiny: bool) -> Model:
    sizes = _ENCODER | {"intermediate_size": 48, "image_size": 48}
    module = _from_hub(name, "AutoModelForImageClassification", tiny, "ViTConfig", **sizes)
    return Model(module, _images("pixel_values", module.config.image_size, 0))


def _dinov2(name: str, tiny: bool) -> Model:
    module = _from_hub(name, "AutoModel", tiny, "Dinov2Config", **_ENCODER, image_size=70)
    return Model(module, _images("pixel_values", 42 if tiny else 224, 14))


def _t5(name: str, tiny: bool) -> Model:
    sizes = {"d_model": 32, "d_kv": 16, "d_ff": 48, "num_layers": 1, "num_heads": 2}
    module = _from_hub(
        name, "AutoModelForSeq2SeqLM", tiny, "T5Config", **sizes, vocab_size=_VOCABULARY
    )
    return Model(module, lambda step: _tokens(step) | _decoder_tokens(step))


def _whisper(name: str, tiny: bool) -> Model:
    parts = {"layers": 1, "attention_heads": 2, "ffn_dim": 48}
    sizes = {
        f"{half}_{part}": size for half in ("encoder", "decoder") for part, size in parts.items()
    }
    sizes |= {"d_model": 32, "max_source_positions": 20}
    module = _from_hub(name, "AutoModelForSpeechSeq2Seq", tiny, "WhisperConfig", **sizes)
    shape = module.config.num_mel_bins, 2 * module.config.max_source_positions
    return Model(
        module,
        lambda step: {"input_features": torch.randn(2 + step, *shape)} | _decoder_tokens(step),
    )


def _wav2vec2(name: str, tiny: bool) -> Model:
    sizes = _ENCODER | {
        "intermediate_size": 48,
        "conv_dim": (16, 16),
        "conv_stride": (5, 2),
        "conv_kernel": (10, 3),
        "num_conv_pos_embeddings": 8,
        "num_conv_pos_embedding_groups": 2,
    }
    module = _from_hub(name, "AutoModelForCTC", tiny, "Wav2Vec2Config", **sizes)
    samples = 400 if tiny else 16000
    return Model(module, lambda step: {"input_values": torch.randn(2 + step, samples + 333 * step)})


def _roberta(name: str, tiny: bool) -> Model:
    sizes = _ENCODER | {"intermediate_size": 48, "vocab_size": _VOCABULARY}
    return Model(_from_hub(name, "AutoModelForMaskedLM", tiny, "RobertaConfig", **sizes), _tokens)


def _unet(name: str, tiny: bool) -> Model:
    module = networks.UNet((8, 16) if tiny else (32, 64, 128, 256))
    return Model(module, _images("images", 14 if tiny else 128, 9))


def _recommender(name: str, tiny: bool) -> Model:
    tables, rows, width, batch = (3, 50, 8, 5) if tiny else (26, 10_000, 64, 256)

    def inputs(step: int) -> dict[str, Any]:
        count = batch + 2 * step
        starts = torch.randint(4 * count, (tables, count)).sort().values
        return {
            "dense": torch.randn(count, networks.Recommender.DENSE_FEATURES),
            "indices": torch.randint(rows, (tables, 4 * count + 1)),
            "offsets": starts - starts[:, :1],
        }

    return Model(networks.Recommender(tables, rows, width), inputs)


def _graph_network(name: str, tiny: bool) -> Model:
    width, depth, nodes = (8, 1, 13) if tiny else (128, 4, 2000)

    def inputs(step: int) -> dict[str, Any]:
        count = nodes + 4 * step
        return {
            "nodes": torch.randn(count, width),
            "edges": torch.randint(count, (2, 5 * count + 1)),
        }

    return Model(networks.GraphNetwork(width, depth), inputs)


# Those with an owner's name are pretrained, at full size.
_BUILDERS = {
    "timm/resnet18.a1_in1k": _timm_resnet,
    "microsoft/resnet-50": _resnet,
    "google/vit-base-patch16-224": _vit,
    "facebook/dinov2-small": _dinov2,
    "google-t5/t5-small": _t5,
    "openai/whisper-tiny": _whisper,
    "facebook/wav2vec2-base-960h": _wav2vec2,
    "FacebookAI/roberta-base": _roberta,
    "MobileNetV3": _mobilenet,
    "ConvNeXt": _convnext,
    "U-Net": _unet,
    "recommender": _recommender,
    "graph network": _graph_network,
}
NAMES = list(_BUILDERS)


def build(name: str, tiny: bool) -> Model:
    torch.manual_seed(0)
    model = _BUILDERS[name](name, tiny)
    if tiny or "/" not in name:
        _give_statistics(model)
    model.module.eval()
    return model


@torch.no_grad()
def _give_statistics(model: Model) -> None:
    """A new batch norm does nothing, or is scaled by 0, and would hide a wrong result."""
    norms = [each for each in model.module.modules() if isinstance(each, nn.BatchNorm2d)]
    for norm in norms:
        norm.weight.uniform_(0.5, 1.5)
        norm.bias.normal_(0, 0.2)
        norm.momentum = 1.0
    if norms:
        model.module.train()(**model.inputs(0))
