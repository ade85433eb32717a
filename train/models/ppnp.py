"""PPNP (Gasteiger et al. 2019): APPNP with the exact PageRank matrix, which is dense."""

from hopstream.training.models.appnp import OUT_OF_CORE, Appnp


class Ppnp(Appnp):
    learner = "hopstream.training.fitting.whole_graph_learner:ExactPageRankLearner"
    memory_advice = (
        "ppnp holds the whole graph in memory. In its place, use train.model=appnp, which needs no dense "
        f"inverse, or {OUT_OF_CORE}"
    )

    def _propagation_bytes(self, nodes: int, entries: int) -> int:
        return 16 * nodes * nodes
