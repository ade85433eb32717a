"""Features and graph in memory, for the models that are trained through the propagation."""

from collections.abc import Iterator, Sequence

import numpy as np
import scipy.sparse
import torch

from hopstream.storage.runtime import Runtime, too_little_memory
from hopstream.training.data.scaling import Scaling, standardising
from hopstream.training.data.table import Layout
from hopstream.training.fitting.loader import Batch
from hopstream.training.graph_access import GraphAccess
from hopstream.training.models import needs
from hopstream.training.models.hyperparameters import Tuning
from hopstream.training.models.inputs import Inputs, pieces
from hopstream.training.models.layers.ppnp import Sparse, WholeGraph
from hopstream.training.settings import TrainSettings


def unit_sum_scaling(inputs: Inputs, train: np.ndarray) -> Scaling:
    """Give training rows a mean L1 norm of 1, which the published settings assume.

    Dense columns are standardised first. Sparse ones are not, since centring would fill them in.
    """

    def read() -> Iterator[np.ndarray]:
        return (values.astype(np.float32, copy=False) for _, values in pieces(inputs, train))

    width = inputs.shape[1]
    scaling = Scaling(np.zeros(width, np.float32), np.ones(width, np.float32))
    if sum(map(np.count_nonzero, read())) >= needs.SPARSE_BELOW * len(train) * width:
        scaling = standardising(read, 1)
    total = sum(np.abs((values - scaling.shift) * scaling.factor).sum(dtype=np.float64) for values in read())
    return Scaling(scaling.shift, (scaling.factor * (len(train) / total if total else 1)).astype(np.float32))


def load_whole_graph(
    settings: TrainSettings,
    tuning: Tuning,
    shape: needs.Shape,
    inputs: Inputs,
    scaling: Scaling | None,
    graph: GraphAccess,
    runtime: Runtime,
    device: torch.device,
) -> WholeGraph:
    nodes, width = inputs.shape

    def require_room(sparse_values: int | None) -> None:
        # No rows, because what is held for each is in memory by now.
        needed = needs.working_bytes(settings, tuning, shape, 0, runtime.threads) + needs.whole_graph_bytes(
            settings, tuning, shape, nodes=nodes, entries=graph.entries, sparse_values=sparse_values
        )
        if (short := needed - runtime.working_memory()) > 0:
            task = f"{settings.model} on {nodes:,} nodes"
            raise too_little_memory(
                task, runtime.memory + short, runtime.memory, needs.leaner_models(settings)
            )

    def read() -> Iterator[tuple[slice, np.ndarray]]:
        for place, values in pieces(inputs, np.arange(nodes)):
            values = values.astype(np.float32, copy=False)
            yield place, (values - scaling.shift) * scaling.factor if scaling else values

    require_room(0)
    filled = sum(np.count_nonzero(values) for _, values in read())
    features: Sparse | torch.Tensor
    if filled < needs.SPARSE_BELOW * nodes * width:
        require_room(int(filled))
        parts = [scipy.sparse.csr_array(values) for _, values in read()]
        features = Sparse(scipy.sparse.vstack(parts, format="csr"), device)
    else:
        require_room(None)
        features = torch.empty((nodes, width), device=device)
        for place, values in read():
            features[place] = torch.from_numpy(values)
    if settings.model == "appnp":
        return WholeGraph(features, Sparse(graph.adjacency(), device))
    system = (
        torch.from_numpy(graph.adjacency().astype(np.float32).toarray()).to(device).mul_(tuning.alpha - 1)
    )
    system.diagonal().add_(1)
    return WholeGraph(features, torch.linalg.inv(system).mul_(tuning.alpha).contiguous())


class WholeGraphFeed:
    """Each split as one batch."""

    def __init__(self, whole: WholeGraph, layout: Layout, device: torch.device) -> None:
        rows = torch.from_numpy(layout.rows).to(device)
        self.batches = {
            name: Batch((whole, rows[start:stop]), torch.arange(start, stop, device=device))
            for name, (start, stop) in layout.parts.items()
        }

    def training(self, seed: Sequence[int]) -> Iterator[Batch]:
        return self.scoring("train")

    def scoring(self, part: str) -> Iterator[Batch]:
        yield self.batches[part]
