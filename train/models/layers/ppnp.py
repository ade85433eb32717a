"""PPNP and APPNP (Gasteiger et al. 2019): a perceptron H = f(X), trained through personalised PageRank.

PPNP    logits = α (I − (1 − α) Â)^(−1) H
APPNP   Z_0 = H, Z_{k+1} = (1 − α) Â Z_k + α H, which converges to PPNP's
"""

import math
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse
import torch
from torch import Tensor, nn
from torch.nn.functional import embedding_bag

from hopstream.training.models.hyperparameters import Hyperparameters, layer_sizes
from hopstream.training.models.layers.dropout import kept_mask
from hopstream.training.models.spec import Shape
from hopstream.training.settings import TrainSettings

# PPNP iterates until the error has shrunk by this factor.
CONVERGED = 1e-6
# Dropout takes this many values at a time: the allocator reuses small masks, but maps a large one afresh.
DROPOUT_VALUES = 1 << 20


class SparseArrays(NamedTuple):
    offsets: Tensor
    columns: Tensor
    values: Tensor

    def times(self, dense: Tensor) -> Tensor:
        """On a CPU, weighted bags of rows are faster than torch's sparse product."""
        return embedding_bag(
            self.columns, dense, self.offsets[:-1], mode="sum", per_sample_weights=self.values
        )


class Sparse:
    """A constant matrix, kept with its transpose for the gradient."""

    def __init__(self, matrix: scipy.sparse.csr_array, device: torch.device) -> None:
        turned = scipy.sparse.csr_array(
            (np.arange(matrix.nnz), matrix.indices, matrix.indptr), matrix.shape
        ).T.tocsr()
        index = torch.int32 if max(matrix.nnz, *matrix.shape) < 2**31 else torch.int64
        self.turned_order = torch.tensor(turned.data, device=device)
        self.matrix, self.transpose = (
            SparseArrays(
                torch.tensor(pattern.indptr, dtype=index, device=device),
                torch.tensor(pattern.indices, dtype=index, device=device),
                torch.tensor(values, dtype=torch.float32, device=device),
            )
            for pattern, values in ((matrix, matrix.data), (turned, matrix.data[turned.data]))
        )

    @cached_property
    def is_symmetric(self) -> bool:
        ours, turned = self.matrix, self.transpose
        same_pattern = all(map(torch.equal, ours[:2], turned[:2]))
        return same_pattern and torch.allclose(ours.values, turned.values)

    def times(self, dense: Tensor, rate: float) -> Tensor:
        """The product with `dense`, after dropout on this matrix's entries."""
        matrix, transpose = self.matrix, self.transpose
        if rate:
            values = kept_mask(matrix.values, rate).mul_(matrix.values).div_(1 - rate)
            matrix = matrix._replace(values=values)
            transpose = transpose._replace(values=values.index_select(0, self.turned_order))
        return _SparseProduct.apply(dense, matrix, transpose)


class _SparseProduct(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, dense: Tensor, matrix: SparseArrays, transpose: SparseArrays) -> Tensor:
        context.transpose = transpose
        return matrix.times(dense.detach().contiguous())

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
        return context.transpose.times(gradient.contiguous()), None, None


class WholeGraph(NamedTuple):
    features: Sparse | Tensor
    operator: Sparse | Tensor  # Â, or the dense PageRank matrix

    def for_rows(self, rows: Tensor) -> "WholeGraph":
        """What the network needs to score these rows."""
        return self._replace(operator=self.operator[rows]) if isinstance(self.operator, Tensor) else self


class APPNP(nn.Module):
    def __init__(self, settings: TrainSettings, sizes: Hyperparameters, shape: Shape) -> None:
        super().__init__()
        widths = layer_sizes(shape.columns, sizes.hidden, shape.classes, sizes.layers)
        self.weights = nn.ParameterList(nn.init.xavier_uniform_(torch.empty(size)) for size in widths)
        self.alpha, self.steps = sizes.alpha, settings.steps
        self.rates = (sizes.input_dropout, sizes.dropout, settings.edge_dropout)

    def penalised(self) -> list[nn.Parameter]:
        """Weight decay applies to the first layer alone."""
        return [self.weights[0]]

    def forward(self, graph: WholeGraph, rows: Tensor) -> Tensor:
        """`graph` is `for_rows(rows)`."""
        input_rate, hidden_rate, edge_rate = self.rates if self.training else (0.0, 0.0, 0.0)
        first, *later = self.weights
        local = _times(graph.features, first, input_rate)
        for weight in later:
            local = _times(local.relu(), weight, hidden_rate)
        if isinstance(graph.operator, Tensor):
            return _times(graph.operator, local, edge_rate)
        return self._spread(graph.operator, local, edge_rate)[rows]

    def _spread(self, adjacency: Sparse, local: Tensor, edge_rate: float) -> Tensor:
        spread = local
        for _ in range(self.steps):
            spread = torch.lerp(adjacency.times(spread, edge_rate), local, self.alpha)
        return spread


class PPNP(APPNP):
    def _spread(self, adjacency: Sparse, local: Tensor, edge_rate: float) -> Tensor:
        """Second-order Richardson iteration. Overshooting is safe only if Â's eigenvalues are real."""
        rate, overshoot = 1 - self.alpha, 1.0
        if adjacency.is_symmetric:
            overshoot = 2 / (1 + math.sqrt(1 - rate**2))
            rate *= overshoot / 2
        before = spread = local
        for _ in range(math.ceil(math.log(CONVERGED, rate)) if rate else 0):
            step = torch.lerp(adjacency.times(spread, edge_rate), local, self.alpha)
            before, spread = spread, torch.lerp(before, step, overshoot)
        return spread


def _times(left: Sparse | Tensor, right: Tensor, rate: float) -> Tensor:
    if isinstance(left, Sparse):
        return left.times(right, rate)
    if not rate:
        return left @ right
    right, blocks = right / (1 - rate), left.split(max(1, DROPOUT_VALUES // left.shape[1]))
    return torch.cat([kept_mask(block, rate).mul_(block) @ right for block in blocks])
