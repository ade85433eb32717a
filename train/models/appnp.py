"""APPNP (Gasteiger et al. 2019): a perceptron fitted through personalised PageRank, in memory."""

from typing import Any

from hopstream.training.models.hyperparameters import Hyperparameters
from hopstream.training.models.neural import NeuralSpec
from hopstream.training.models.spec import Design, Shape

# The features are held as a sparse matrix if less than this share of them is non-zero.
SPARSE_BELOW = 0.15
OUT_OF_CORE = (
    "train.model=mlp_ppr, which trains on the features alone and then propagates its predictions with "
    "personalised PageRank, out of core."
)


class Appnp(NeuralSpec):
    learner = "hopstream.training.learners.whole_graph_learner:WholeGraphLearner"
    network = "hopstream.training.models.layers.ppnp:APPNP"
    defaults = {
        "hidden": 64,
        "input_dropout": 0.5,
        "lr": 0.01,
        "weight_decay": 0.005,
        "epochs": 10_000,
        "patience": 100,
    }
    reads_hops, needs_graph, needs_all_nodes, also_tunable = False, True, True, ("alpha",)
    memory_advice = f"appnp holds the whole graph in memory. In its place, use {OUT_OF_CORE}"

    def _chosen(self) -> dict[str, Any]:
        return super()._chosen() | {"batch_size": "full"}

    def _step_bytes(self, sizes: Hyperparameters, shape: Shape, rows: int) -> int:
        return 0  # counted in `graph_bytes`

    def cache_bytes(self, shape: Shape, rows: int, itemsize: int, spare: int) -> int:
        return 0

    def graph_bytes(self, design: Design, nodes: int, entries: int, sparse_values: int | None) -> int:
        sizes, shape = Hyperparameters(**design.hyperparameters), design.shape
        # The values, and dropout's mask and result.
        features = 16 * nodes * shape.width if sparse_values is None else 64 * sparse_values
        per_node = 6 * sizes.hidden * (sizes.layers - 1) + 2 * shape.classes * (self.settings.steps + 4)
        return features + 4 * nodes * per_node + 64 * entries + self._propagation_bytes(nodes, entries)

    def _propagation_bytes(self, nodes: int, entries: int) -> int:
        return 8 * self.settings.steps * entries if self.settings.edge_dropout else 0
