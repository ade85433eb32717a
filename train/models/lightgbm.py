"""Gradient-boosted trees (Ke et al. 2017) on every column of the hops."""

from typing import Any

from hopstream.storage.machine.libraries import LIGHTGBM, Libraries
from hopstream.training.models.any_series import AnySeriesSpec
from hopstream.training.models.spec import Design
from hopstream.training.tree_sizes import tree_bytes

DEFAULTS = {"epochs": 500, "patience": 50, "lr": 0.1, "weight_decay": 1.0}


class Lightgbm(AnySeriesSpec):
    """An epoch is a round of boosting, and the weight decay is the L2 penalty on the leaves."""

    learner = "hopstream.training.learners.trees_learner:TreesLearner"
    memory_advice = "Fewer hops or series, or source.features.reduce, need less."

    def hyperparameters(self, train_rows: int, columns: int) -> dict[str, Any]:
        given = self.settings.model_dump(include=set(DEFAULTS), exclude_none=True)
        sized = {"leaves": 31, "leaf_rows": max(1, min(20, train_rows // 30)), "train_rows": train_rows}
        return DEFAULTS | sized | given | ({"patience": 0} if self.settings.select == "last" else {})

    def tunable(self, hyperparameters: dict[str, Any]) -> list[str]:
        return ["lr", "weight_decay"]

    def libraries(self) -> Libraries:
        return LIGHTGBM

    def working_bytes(self, design: Design, rows: int, threads: int) -> int:
        shape, sizes = design.shape, design.hyperparameters
        # The model's text, as it is held, checkpointed and loaded.
        model = sizes["epochs"] * (4 * 120 * sizes["leaves"] * shape.classes + 12 * shape.columns)
        boosting = tree_bytes(min(rows, sizes["train_rows"]), shape.columns, shape.classes)
        return model + self.common_bytes(shape, rows, boosting)
