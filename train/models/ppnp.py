"""PPNP (Gasteiger et al. 2019): APPNP with exact PageRank. Dropout on its entries needs the dense matrix."""

from hopstream.training.models.appnp import OUT_OF_CORE, Appnp


class Ppnp(Appnp):
    learner = "hopstream.training.learners.whole_graph_learner:ExactPageRankLearner"
    network = "hopstream.training.models.layers.ppnp:PPNP"
    memory_advice = (
        "ppnp holds the whole graph in memory, and with train.edge_dropout a dense matrix of all pairs of "
        f"nodes. In its place, use {OUT_OF_CORE}"
    )

    def _propagation_bytes(self, nodes: int, entries: int) -> int:
        return 16 * nodes * nodes if self.settings.edge_dropout else 0
