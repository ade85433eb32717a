"""A perceptron of the features, whose logits then go through personalised PageRank, out of core."""

from hopstream.training.models.neural import NeuralSpec


class MlpPpr(NeuralSpec):
    learner = "hopstream.training.learners.pagerank_learner:PageRankLearner"
    reads_hops, needs_graph, needs_all_nodes, also_tunable = False, True, True, ("alpha",)

    def class_weight(self) -> str | tuple[float, ...]:
        """Averaging logits shrinks the evidence but not the prior, which would favour the largest class."""
        return "balanced" if self.settings.class_weight is None else self.settings.class_weight
