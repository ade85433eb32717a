"""A fitted network as a function of a store's rows."""

from collections.abc import Callable
from functools import partial
from typing import cast

import numpy as np
import torch
from torch import nn

from hopstream.training.candidates.gradients import integrated_gradients
from hopstream.training.candidates.part import Effects, Part, whole_hops
from hopstream.training.data.matrices import Matrix, piece_rows
from hopstream.training.device import Uploader
from hopstream.training.fitting.learner import Predictor
from hopstream.training.models.inputs import ModelInputs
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

    def predictor(self) -> Predictor:
        hops = cast(ModelInputs, self.arguments[0]).side_by_side if len(self.arguments) == 1 else []
        return Predictor(self.logits, self.embeddings, parts=partial(self._parts, hops) if hops else None)

    def _parts(self, hops: list[tuple[str, int]]) -> list[Part]:
        device = self.uploader.device

        def network(inputs: torch.Tensor) -> torch.Tensor:
            return self.network(self.uploader.finish(inputs.clone(), scaled=True))

        def function(values: np.ndarray) -> np.ndarray:
            return network(torch.from_numpy(values).to(device)).detach().cpu().numpy()

        return [Part(*whole_hops(hops), function, Effects(partial(integrated_gradients, network, device)))]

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
