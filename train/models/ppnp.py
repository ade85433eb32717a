"""PPNP and APPNP (Gasteiger et al. 2019): a perceptron H = f(X), trained through personalised PageRank.

PPNP    logits = α (I − (1 − α) Â)^(−1) H
APPNP   Z_0 = H, Z_{k+1} = (1 − α) Â Z_k + α H
"""

import warnings
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse
import torch
from torch import Tensor, nn
from torch.nn.functional import dropout

from hopstream.training.defaults import Tuning
from hopstream.training.models.heads import layer_sizes
from hopstream.training.needs import Shape
from hopstream.training.settings import TrainSettings


class Sparse:
    """A constant CSR matrix, kept with its transpose because torch would rebuild that for every gradient."""

    def __init__(self, matrix: scipy.sparse.csr_array, device: torch.device) -> None:
        numbered = scipy.sparse.csr_array(
            (np.arange(matrix.nnz), matrix.indices, matrix.indptr), matrix.shape
        )
        turned = numbered.T.tocsr()
        index = torch.int32 if max(matrix.nnz, *matrix.shape) < 2**31 else torch.int64
        self.patterns: list[Any] = [
            (*(torch.tensor(part, dtype=index, device=device) for part in (m.indptr, m.indices)), m.shape)
            for m in (numbered, turned)
        ]
        self.values = torch.tensor(matrix.data, dtype=torch.float32, device=device)
        self.turned_order = torch.tensor(turned.data, device=device)
        self.whole = self._pair(self.values)

    def _pair(self, values: Tensor) -> list[Tensor]:
        orders = zip(self.patterns, (values, values.index_select(0, self.turned_order)), strict=True)
        with warnings.catch_warnings(action="ignore", category=UserWarning):  # "CSR support is in beta"
            return [
                torch.sparse_csr_tensor(offsets, columns, ordered, shape, check_invariants=False)
                for (offsets, columns, shape), ordered in orders
            ]

    def times(self, dense: Tensor, rate: float) -> Tensor:
        """The product with `dense`, after dropout on this matrix's entries."""
        pair = self._pair(dropout(self.values, rate)) if rate else self.whole
        return _SparseProduct.apply(dense, *pair)


class _SparseProduct(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, dense: Tensor, matrix: Tensor, transpose: Tensor) -> Tensor:
        context.transpose = transpose
        return matrix @ dense.contiguous()

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
        return context.transpose @ gradient.contiguous(), None, None


class WholeGraph(NamedTuple):
    features: Sparse | Tensor
    operator: Sparse | Tensor  # Â for APPNP; the dense PageRank matrix for PPNP


class PPNP(nn.Module):
    def __init__(self, settings: TrainSettings, tuning: Tuning, shape: Shape) -> None:
        super().__init__()
        sizes = layer_sizes(shape.columns, tuning.hidden, shape.classes, tuning.layers)
        self.weights = nn.ParameterList(nn.init.xavier_uniform_(torch.empty(size)) for size in sizes)
        self.alpha, self.steps = tuning.alpha, settings.steps
        self.rates = (tuning.input_dropout, tuning.dropout, settings.edge_dropout)

    def penalised(self) -> list[nn.Parameter]:
        """Weight decay applies to the first layer alone."""
        return [self.weights[0]]

    def forward(self, graph: WholeGraph, rows: Tensor) -> Tensor:
        input_rate, hidden_rate, edge_rate = self.rates if self.training else (0.0, 0.0, 0.0)
        first, *later = self.weights
        local = _times(graph.features, first, input_rate)
        for weight in later:
            local = _times(local.relu(), weight, hidden_rate)
        if isinstance(graph.operator, Tensor):
            return _times(graph.operator[rows], local, edge_rate)
        spread = local
        for _ in range(self.steps):
            spread = torch.lerp(graph.operator.times(spread, edge_rate), local, self.alpha)
        return spread[rows]


def _times(left: Sparse | Tensor, right: Tensor, rate: float) -> Tensor:
    return left.times(right, rate) if isinstance(left, Sparse) else dropout(left, rate) @ right
