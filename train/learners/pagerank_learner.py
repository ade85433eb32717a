"""Fits a network with no graph, and scores its logits after personalised PageRank."""

from typing import Any

from hopstream.training.data.matrices import Matrix, OwnMatrix
from hopstream.training.data.store import Store
from hopstream.training.fitting.learner import Predictor
from hopstream.training.learners.epochs import EpochLoop
from hopstream.training.learners.torch_learner import Scores, TorchLearner, Weights
from hopstream.training.saved.model_folder import SavedModel


class PageRankLearner(TorchLearner):
    def _scores(self, loop: EpochLoop) -> Scores:
        return self.problem.scores(self._smoothed_logits(self.checkpoint.rounds[-1]["weights"]).take)

    def _predictor(self, rounds: list[Any], model: SavedModel, store: Store) -> Predictor:
        return Predictor(self._smoothed_logits(rounds[-1]).take, self.inputs.take)

    def _smoothed_logits(self, weights: Weights) -> Matrix:
        assert self.graph is not None
        with self.per_class_array("Scoring every node", self._scorer(weights).logits) as logits:
            return OwnMatrix(self.graph.personalised_pagerank(logits, self.sizes.alpha, self.settings.steps))
