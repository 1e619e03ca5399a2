"""The networks that no library here provides."""

import itertools
from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn


class _Residual(nn.Module):
    def __init__(self, before: int, after: int) -> None:
        super().__init__()
        self.body = nn.Sequential(
            nn.GroupNorm(4, before),
            nn.SiLU(),
            nn.Conv2d(before, after, 3, padding=1, padding_mode="reflect"),
            nn.GroupNorm(4, after),
            nn.SiLU(),
            nn.Conv2d(after, after, 3, padding=1),
        )
        self.skip = nn.Conv2d(before, after, 1)

    def forward(self, x: Tensor) -> Tensor:
        result: Tensor = self.body(x) + self.skip(x)
        return result


class UNet(nn.Module):
    def __init__(self, widths: Sequence[int]) -> None:
        super().__init__()
        pairs = list(itertools.pairwise(widths))
        self.first = nn.Conv2d(3, widths[0], 3, padding=1)
        self.down = nn.ModuleList(_Residual(narrow, wide) for narrow, wide in pairs)
        self.up = nn.ModuleList(_Residual(narrow + wide, narrow) for narrow, wide in pairs[::-1])
        self.last = nn.Sequential(
            nn.InstanceNorm2d(widths[0], affine=True),
            nn.Upsample(scale_factor=2),
            nn.ConvTranspose2d(widths[0], 3, 3, padding=1),
        )

    def forward(self, images: Tensor) -> Tensor:
        x, skipped = self.first(images), []
        for block in self.down:
            skipped.append(x)
            x = block(F.avg_pool2d(x, 2))
        for block in self.up:
            skip = skipped.pop()
            x = block(torch.cat([F.interpolate(x, skip.shape[2:], mode="bilinear"), skip], 1))
        result: Tensor = self.last(x)
        return result


def _perceptron(*widths: int) -> nn.Sequential:
    layers = [(nn.Linear(*pair), nn.ReLU()) for pair in itertools.pairwise(widths)]
    return nn.Sequential(*list(itertools.chain(*layers))[:-1])


class Recommender(nn.Module):
    """In the style of DLRM: bags of embeddings and dense features meet in dot products."""

    DENSE_FEATURES = 13

    def __init__(self, tables: int, rows: int, width: int) -> None:
        super().__init__()
        modes = itertools.islice(itertools.cycle(("sum", "mean")), tables)
        self.bags = nn.ModuleList(nn.EmbeddingBag(rows, width, mode=mode) for mode in modes)
        self.bottom = _perceptron(self.DENSE_FEATURES, 4 * width, width)
        self.pairs = nn.Buffer(torch.tril_indices(tables + 1, tables + 1, -1))
        self.top = _perceptron(width + self.pairs.shape[1], 8 * width, 4 * width, 1)

    def forward(self, dense: Tensor, indices: Tensor, offsets: Tensor) -> Tensor:
        x = self.bottom(dense)
        bags = [bag(indices[i], offsets[i]) for i, bag in enumerate(self.bags)]
        features = torch.stack([x, *bags], 1)
        products = (features @ features.mT)[:, self.pairs[0], self.pairs[1]]
        return torch.sigmoid(self.top(torch.cat([x, products], 1)))


class _MessagePassing(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.message = _perceptron(2 * width, width, width)
        self.score = nn.Linear(width, 1)
        self.update = nn.Sequential(_perceptron(4 * width, width, width), nn.LayerNorm(width))

    def forward(self, x: Tensor, sources: Tensor, targets: Tensor) -> Tensor:
        messages = self.message(torch.cat([x[sources], x.index_select(0, targets)], 1))
        places = targets[:, None].expand_as(messages)
        pooled = [
            torch.zeros_like(x).scatter_reduce(0, places, messages, how, include_self=False)
            for how in ("mean", "amax")
        ]
        # A softmax over each node's edges.
        scores, by_node = self.score(messages).squeeze(1), x.new_zeros(x.shape[0])
        peaks = by_node.scatter_reduce(0, targets, scores, "amax", include_self=False)
        weights = (scores - peaks[targets]).exp()
        weights = weights / by_node.scatter_add(0, targets, weights)[targets]
        attended = torch.zeros_like(x).index_add_(0, targets, messages * weights[:, None])
        result: Tensor = x + self.update(torch.cat([x, *pooled, attended], 1))
        return result


class GraphNetwork(nn.Module):
    def __init__(self, width: int, depth: int) -> None:
        super().__init__()
        self.layers = nn.ModuleList(_MessagePassing(width) for _ in range(depth))

    def forward(self, nodes: Tensor, edges: Tensor) -> Tensor:
        for layer in self.layers:
            nodes = layer(nodes, edges[0], edges[1])
        return nodes
