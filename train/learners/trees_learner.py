"""Fits `lightgbm`: one candidate on every column that the model reads."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, cast

import numpy as np

from hopstream.storage.schema import SeriesInfo
from hopstream.training.candidates.blocks import Block
from hopstream.training.candidates.member import Member
from hopstream.training.candidates.method import Candidate
from hopstream.training.candidates.part import Part, whole_hops
from hopstream.training.candidates.trees import ROUNDS_IN_POINT
from hopstream.training.data.store import Store, StoredSeries
from hopstream.training.fitting.candidate_fitter import CandidateFitter
from hopstream.training.fitting.learner import Fitted, Predictor, SeedBySeedLearner
from hopstream.training.fitting.problem import Problem
from hopstream.training.models.inputs import ModelInputs
from hopstream.training.saved.model_folder import Arrays, SavedModel

# Only breaks ties, as while a rare class is not yet predicted at all.
LOG_LOSS_WEIGHT = 1e-6


class TreesLearner(SeedBySeedLearner):
    def fit_seed(self, problem: Problem, seed: int, checkpoints: Path | None) -> Fitted:
        sizes = self.design.hyperparameters
        parameters = {
            "learning_rate": sizes["lr"],
            "lambda_l2": sizes["weight_decay"],
            "feature_fraction": 0.5,
            "num_leaves": sizes["leaves"],
            "min_data_in_leaf": sizes["leaf_rows"],
        }
        settings = {"rounds": sizes["epochs"], "patience": sizes["patience"], "lightgbm": parameters}
        fitter = CandidateFitter(problem, self._held(), self.workdir, self.runtime)
        candidate = Candidate("trees", "trees", [Block("inputs", (0,), scale="none")], settings)
        left = sizes["epochs"]
        with self.runtime.progress("Training lightgbm", left, "rounds") as advance:

            def loss(outputs: np.ndarray) -> float:
                nonlocal left
                advance(rounds := min(ROUNDS_IN_POINT, left))
                left -= rounds
                return 0.0 if self.settings.select == "last" else _loss(problem, outputs)

            member, _ = fitter.fit(candidate, loss, seed, checkpoints and checkpoints / "trees.npz")
            advance(skipped=left)
        scores = problem.scores(member.outputs(self._held(), self.shape, self.runtime.threads))
        return Fitted([{"seed": seed, "scores": scores}], {"trees": member.arrays()})

    def refit(self, problem: Problem, arrays: Arrays, run: dict[str, Any]) -> Arrays:
        fitter = CandidateFitter(problem, self._held(), self.workdir, self.runtime)
        return {"trees": fitter.refit(Member.from_arrays(arrays["trees"]), run["seed"]).arrays()}

    @contextmanager
    def restored(self, model: SavedModel, store: Store) -> Iterator[Predictor]:
        member = Member.from_arrays(model.arrays["trees"])
        binding = self._held(), self.shape, self.runtime.threads
        hops = cast(ModelInputs, self.inputs).side_by_side

        def parts() -> list[Part]:
            whole = member.part(*binding)
            return [Part(*whole_hops(hops), whole.function, whole.effects)]

        yield Predictor(member.outputs(*binding), self.input_rows, parts=parts if hops else None)

    def _held(self) -> dict[str, StoredSeries]:
        return {"inputs": StoredSeries(SeriesInfo.of_default(1, self.inputs.shape[1]), {0: self.inputs})}


def _loss(problem: Problem, outputs: np.ndarray) -> float:
    if problem.labels.amounts:  # their scores do not tie, and may be in any unit
        return problem.judged_loss(outputs)
    tie_breaker = LOG_LOSS_WEIGHT * problem.task.mean_loss(outputs, problem.judged.labels)
    return tie_breaker + problem.judged_loss(outputs)
