"""GAMLP (Zhang et al. 2022), as entered on the OGB leaderboard.

Each hop is encoded, h_k = φ_k(X_k), and scored, s_k = δ(a · [e_k ‖ h_k] + b). The head reads
z = Σ_k softmax(s)_k h_k. The reference e_k is the same combination of the hops before k (recursive), or one
perceptron of all the hops (JK). A perceptron of the propagated training labels is added to the logits.
"""

import torch
from torch import Tensor, nn

from hopstream.training.models.gamlp import LABEL_LAYERS
from hopstream.training.models.hyperparameters import Hyperparameters, layer_sizes
from hopstream.training.models.layers.dropout import Dropout
from hopstream.training.models.layers.heads import MLP, norm
from hopstream.training.models.spec import Shape
from hopstream.training.settings import TrainSettings


class InitialResidualMLP(nn.Module):
    """Layers without bias, whose middle ones mix in the first one's output and skip where widths match."""

    def __init__(self, inputs: int, outputs: int, sizes: Hyperparameters) -> None:
        super().__init__()
        widths = layer_sizes(inputs, sizes.hidden, outputs, sizes.layers)
        self.layers = nn.ModuleList(
            nn.Sequential(nn.Linear(*size, bias=False), norm(size[1], sizes.batch_norm)) for size in widths
        )
        self.between = nn.Sequential(nn.PReLU(), Dropout(sizes.dropout))

    def forward(self, values: Tensor) -> Tensor:
        first, *later = self.layers
        initial = first(values)
        if not later:
            return initial
        values = initial = initial + values if initial.shape == values.shape else initial
        for layer in later[:-1]:
            values = self.between(values)
            values = layer((values + initial) / 2) + values
        return later[-1](self.between(values))


class GAMLP(nn.Module):
    def __init__(self, settings: TrainSettings, sizes: Hyperparameters, shape: Shape) -> None:
        super().__init__()
        hidden, self.widths, self.residual = sizes.hidden, shape.block_widths, settings.residual
        self.input_dropout = Dropout(sizes.input_dropout)
        self.encoders = nn.ModuleList(
            MLP(width, hidden, sizes.hop_layers, sizes, prelu=True) for width in self.widths
        )
        jk = settings.attention == "jk"
        self.reference = InitialResidualMLP(shape.blocks * hidden, hidden, sizes) if jk else None
        self.attention = nn.Linear(2 * hidden, 1)
        self.gate = nn.Sigmoid() if settings.attention_activation == "sigmoid" else nn.LeakyReLU(0.2)
        self.attention_dropout = Dropout(settings.attention_dropout)
        # Present even when unused, as in the published model, whose parameter count includes it.
        self.skip = nn.Linear(shape.width, hidden)
        self.between = nn.Sequential(nn.PReLU(), Dropout(sizes.dropout))
        self.head = InitialResidualMLP(hidden, shape.classes, sizes)
        self.label_head = (
            MLP(shape.label_width, shape.classes, LABEL_LAYERS, sizes, prelu=True)
            if shape.label_width
            else None
        )

    def hop_weights(self, encoded: list[Tensor]) -> Tensor:
        # a · e_k is linear in the h_j, so each hop is reduced to two numbers before any mixing.
        halves = self.attention.weight.view(2, -1)
        projected = torch.stack([hop @ halves.T for hop in encoded], dim=1).float()
        as_reference, own = projected[..., 0], projected[..., 1] + self.attention.bias
        if self.reference is not None:
            reference = self.between(self.reference(torch.cat(encoded, dim=1)))
            return self.gate(reference @ halves[:1].T + own).softmax(dim=1)
        scores = self.gate(as_reference[:, :1] + own[:, :1])
        for hop in range(1, len(encoded)):
            history = (scores.softmax(dim=1) * as_reference[:, :hop]).sum(dim=1, keepdim=True)
            scores = torch.cat([scores, self.gate(history + own[:, hop : hop + 1])], dim=1)
        return scores.softmax(dim=1)

    def embed(self, hops: Tensor) -> Tensor:
        blocks = self.input_dropout(hops).split(self.widths, dim=1)
        encoded = [encode(block) for encode, block in zip(self.encoders, blocks, strict=True)]
        weights = self.attention_dropout(self.hop_weights(encoded))
        combined = encoded[0] * weights[:, :1]
        for hop in range(1, len(encoded)):
            combined = combined + encoded[hop] * weights[:, hop : hop + 1]
        return self.between(combined + self.skip(blocks[0])) if self.residual else combined

    def forward(self, hops: Tensor, labels: Tensor | None = None) -> Tensor:
        logits = self.head(self.embed(hops))
        return logits if self.label_head is None or labels is None else logits + self.label_head(labels)
