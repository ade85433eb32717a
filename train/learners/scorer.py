"""A fitted network as a function of a store's rows."""

from collections.abc import Callable

import numpy as np
import torch
from torch import nn

from hopstream.training.data.matrices import Matrix, piece_rows
from hopstream.training.device import Uploader
from hopstream.training.models.neural import SCORING_ROWS


class Scorer:
    """`arguments` are the network's: the inputs, which are scaled, and perhaps propagated labels."""

    def __init__(self, network: nn.Module, arguments: list[Matrix], uploader: Uploader) -> None:
        self.network, self.arguments, self.uploader = network, arguments, uploader

    def logits(self, rows: np.ndarray) -> np.ndarray:
        return self._apply(self.network, rows, self.arguments)

    def embeddings(self, rows: np.ndarray) -> np.ndarray:
        """The hops after the network's encoders, if it has any."""
        if getattr(self.network, "encoders", None):
            return self._apply(self.network.embed, rows, self.arguments[:1])  # type: ignore[arg-type]
        return self.arguments[0].take(rows).astype(np.float32, copy=False)

    @torch.no_grad()
    def _apply(
        self, function: Callable[..., torch.Tensor], rows: np.ndarray, arguments: list[Matrix]
    ) -> np.ndarray:
        results, size = [], piece_rows(sum(matrix.shape[1] for matrix in self.arguments))
        for piece in np.split(rows, range(size, len(rows), size)):
            copies = (self.uploader.copy(torch.from_numpy(matrix.take(piece))) for matrix in arguments)
            tensors = [self.uploader.finish(values, index == 0) for index, values in enumerate(copies)]
            for batch in zip(*(tensor.split(SCORING_ROWS) for tensor in tensors), strict=True):
                results.append(function(*batch).cpu().numpy())
        return np.concatenate(results)
