"""Fits a network through the propagation, with the features and the graph in memory."""

import math
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np
import scipy.sparse
import torch

from hopstream.training.data.matrices import PIECE_BYTES, PIECE_COPIES, Matrix, pieces
from hopstream.training.data.scaling import Scaling, standardising
from hopstream.training.data.store import Store
from hopstream.training.data.table import TableOrder
from hopstream.training.fitting.learner import Predictor
from hopstream.training.learners.loader import Feed, Minibatch
from hopstream.training.learners.torch_learner import TorchLearner
from hopstream.training.models.appnp import SPARSE_BELOW
from hopstream.training.models.layers.ppnp import Sparse, WholeGraph
from hopstream.training.saved.model_folder import SavedModel

# Chosen on the validation nodes of seven public graphs.
ROWS_AT_UNIT_LENGTH, MOST_LENGTH = 900, 3.0


class WholeGraphLearner(TorchLearner):
    lenient_stopping = True
    may_use_half_precision = False

    def _window_rows(self) -> int:
        return self.problem.rows

    def _first_feed(self) -> Feed:
        if self.settings.standardize:
            self.scaling = length_scaling(self.inputs, self.problem.splits["train"])
        # No rows, because what is held for each is in memory by now.
        fitting = self.spec.working_bytes(self.design, 0, self.runtime.threads)
        return WholeGraphFeed(self._whole_graph(fitting), self.order, self.device)

    @torch.no_grad()
    def _predictor(self, rounds: list[Any], model: SavedModel, store: Store) -> Predictor:
        whole = self._whole_graph(PIECE_COPIES * PIECE_BYTES)
        logits = self._network(rounds[0]).eval()(whole, torch.arange(store.rows, device=self.device))
        return Predictor(logits.cpu().numpy().__getitem__, self.inputs.take)

    def _whole_graph(self, beside: int) -> WholeGraph:
        """The budget must hold it, and `beside` bytes more."""
        assert self.graph is not None
        features = self._features(partial(self._require_room, beside, self.graph.entries))
        return WholeGraph(features, self._operator(self.graph.adjacency()))

    def _operator(self, adjacency: scipy.sparse.csr_array) -> Sparse | torch.Tensor:
        return Sparse(adjacency, self.device)

    def _features(self, require_room: Callable[[int | None], None]) -> Sparse | torch.Tensor:
        (nodes, width), scaling = self.inputs.shape, self.scaling

        def read() -> Iterator[tuple[slice, np.ndarray]]:
            for place, values in pieces(self.inputs, np.arange(nodes)):
                values = values.astype(np.float32, copy=False)
                yield place, (values - scaling.shift) * scaling.factor if scaling else values

        require_room(0)
        filled = int(sum(np.count_nonzero(values) for _, values in read()))
        if filled < SPARSE_BELOW * nodes * width:
            require_room(filled)
            parts = [scipy.sparse.csr_array(values) for _, values in read()]
            return Sparse(scipy.sparse.vstack(parts, format="csr"), self.device)
        require_room(None)
        features = torch.empty((nodes, width), device=self.device)
        for place, values in read():
            features[place] = torch.from_numpy(values)
        return features

    def _require_room(self, beside: int, entries: int, sparse_values: int | None) -> None:
        spec, runtime, nodes = self.spec, self.runtime, self.inputs.shape[0]
        needed = beside + spec.graph_bytes(self.design, nodes, entries, sparse_values)
        runtime.working_memory(f"{spec.name} on {nodes:,} nodes", needed, advice=spec.memory_advice)


class ExactPageRankLearner(WholeGraphLearner):
    def _operator(self, adjacency: scipy.sparse.csr_array) -> Sparse | torch.Tensor:
        """α (I − (1 − α) Â)^(−1), if its entries are to be dropped. Otherwise iterating is quicker."""
        if not self.settings.edge_dropout:
            return super()._operator(adjacency)
        alpha = self.sizes.alpha
        system = torch.from_numpy(adjacency.astype(np.float32).toarray()).to(self.device).mul_(alpha - 1)
        system.diagonal().add_(1)
        return torch.linalg.inv(system).mul_(alpha).contiguous()


class WholeGraphFeed:
    """Gives each split as one batch."""

    def __init__(self, whole: WholeGraph, order: TableOrder, device: torch.device) -> None:
        rows = torch.from_numpy(order.rows).to(device)
        self.batches = {
            name: Minibatch(
                (whole.for_rows(rows[start:stop]), rows[start:stop]), torch.arange(start, stop, device=device)
            )
            for name, (start, stop) in order.parts.items()
        }

    def training(self, seed: Sequence[int]) -> Iterator[Minibatch]:
        return self.scoring("train")

    def scoring(self, part: str) -> Iterator[Minibatch]:
        yield self.batches[part]


def length_scaling(inputs: Matrix, train: np.ndarray) -> Scaling:
    """Give training rows a mean length that grows with their number, so the penalty counts for less.

    The published penalty suits about 140 short rows. With thousands, it would leave only the largest class.
    Dense columns are standardised first. Sparse ones are not, since centring would fill them in.
    """

    def read() -> Iterator[np.ndarray]:
        return (values.astype(np.float32, copy=False) for _, values in pieces(inputs, train))

    width = inputs.shape[1]
    scaling = Scaling(np.zeros(width, np.float32), np.ones(width, np.float32))
    if sum(map(np.count_nonzero, read())) >= SPARSE_BELOW * len(train) * width:
        scaling = standardising(read, 1)
    scaled = (np.multiply(values - scaling.shift, scaling.factor, dtype=np.float64) for values in read())
    length = sum(np.linalg.norm(values, axis=1).sum() for values in scaled) / len(train)
    wanted = min(MOST_LENGTH, math.sqrt(len(train) / ROWS_AT_UNIT_LENGTH))
    return Scaling(scaling.shift, (scaling.factor * (wanted / length if length else 1)).astype(np.float32))
