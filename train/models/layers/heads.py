"""Perceptrons over combined hops, and SIGN."""

import torch
from torch import Tensor, nn

from hopstream.training.models.hyperparameters import Hyperparameters, layer_sizes
from hopstream.training.models.layers.dropout import Dropout
from hopstream.training.models.spec import Shape
from hopstream.training.settings import TrainSettings


def norm(width: int, wanted: bool) -> nn.Module:
    return nn.BatchNorm1d(width) if wanted else nn.Identity()


class MLP(nn.Module):
    """Linear layers with batch norm (optional), ReLU or one shared PReLU, and dropout between them."""

    def __init__(
        self, inputs: int, outputs: int, layers: int, sizes: Hyperparameters, prelu: bool = False
    ) -> None:
        super().__init__()
        widths = layer_sizes(inputs, sizes.hidden, outputs, layers)
        self.layers = nn.ModuleList(nn.Linear(*size) for size in widths)
        self.norms = nn.ModuleList(norm(sizes.hidden, sizes.batch_norm) for _ in widths[1:])
        self.activation = nn.PReLU() if prelu and layers > 1 else nn.ReLU()
        self.dropout = Dropout(sizes.dropout)

    def forward(self, values: Tensor) -> Tensor:
        *hidden, last = self.layers
        for layer, normalise in zip(hidden, self.norms, strict=True):
            values = self.dropout(self.activation(normalise(layer(values))))
        return last(values)


def perceptron(settings: TrainSettings, sizes: Hyperparameters, shape: Shape) -> nn.Module:
    return nn.Sequential(Dropout(sizes.input_dropout), MLP(shape.columns, shape.classes, sizes.layers, sizes))


class GBPHead(nn.Module):
    """GBP's perceptron (Chen et al. 2020): no biases, and an identity skip where the widths match."""

    def __init__(self, settings: TrainSettings, sizes: Hyperparameters, shape: Shape) -> None:
        super().__init__()
        widths = layer_sizes(shape.columns, sizes.hidden, shape.classes, sizes.layers)
        self.layers = nn.ModuleList(nn.Linear(*size, bias=False) for size in widths)
        hidden = [norm(sizes.hidden, sizes.batch_norm) for _ in widths[1:]]
        self.norms = nn.ModuleList([*hidden, nn.Identity()])  # as in the authors' code, never the logits
        self.input_dropout, self.dropout = Dropout(sizes.input_dropout), Dropout(sizes.dropout)

    def forward(self, values: Tensor) -> Tensor:
        for index, (layer, normalise) in enumerate(zip(self.layers, self.norms, strict=True)):
            before = self.dropout(values.relu()) if index else self.input_dropout(values)
            values = normalise(layer(before))
            if values.shape == before.shape:
                values = values + before
        return values


class SignNetwork(nn.Module):
    """SIGN (Frasca et al. 2020): an encoder for each hop, and a perceptron over their joined outputs.

    With no encoder layers, the hops themselves are joined, as in the authors' papers100M code.
    """

    def __init__(self, settings: TrainSettings, sizes: Hyperparameters, shape: Shape) -> None:
        super().__init__()
        count = shape.blocks if sizes.hop_layers else 0
        self.widths = shape.block_widths
        self.input_dropout = Dropout(sizes.input_dropout)
        self.encoders = nn.ModuleList(
            MLP(width, sizes.hidden, sizes.hop_layers, sizes, prelu=True) for width in self.widths[:count]
        )
        self.between = nn.Sequential(nn.PReLU(), Dropout(sizes.dropout)) if count else nn.Identity()
        joined = count * sizes.hidden or shape.columns
        self.head = MLP(joined, shape.classes, sizes.layers, sizes, prelu=bool(count))

    def embed(self, hops: Tensor) -> Tensor:
        hops = self.input_dropout(hops)
        if not self.encoders:
            return hops
        pairs = zip(self.encoders, hops.split(self.widths, dim=1), strict=True)
        return torch.cat([encode(hop) for encode, hop in pairs], dim=1)

    def forward(self, hops: Tensor) -> Tensor:
        return self.head(self.between(self.embed(hops)))
