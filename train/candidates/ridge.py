"""Least squares on the task's targets, with one penalty after another."""

from collections.abc import Iterator

import numpy as np

from hopstream.training.candidates.method import FitRows, Function, Method, State
from hopstream.training.candidates.part import Effects

# Times the mean eigenvalue of the inputs' Gram matrix.
PENALTIES = (30, 10, 3, 1, 0.3, 0.1, 0.01)


class Ridge(Method):
    """Its inputs are centred. An output is positive where the class is more likely than not."""

    def path(self, rows: FitRows, state: State, done: int) -> Iterator[tuple[State, np.ndarray]]:
        shares, columns = self.task.shares(rows.labels, self.classes), rows.table.columns
        gram, moments = np.zeros((columns, columns)), np.zeros((columns, self.classes))
        step = max(1, (1 << 20) // self.classes)
        for place, values in rows.pieces("train"):
            gram += values.T @ values
            for at in range(0, len(values), step):
                targets = self.task.targets(rows.labels[place][at : at + step], self.classes)
                moments += values[at : at + step].T @ np.nan_to_num(targets - shares.astype(np.float32))
        variances, vectors = np.linalg.eigh(gram)
        moments, unit = vectors.T @ moments, variances.mean() or 1
        for penalty in PENALTIES[done:]:
            weights = vectors @ (moments / (variances + penalty * unit)[:, None])
            state = {
                "weights": weights.astype(np.float32),
                "bias": (shares - self.task.undecided).astype(np.float32),
            }
            yield state, rows.validation_outputs(self.function(state))

    def function(self, state: State) -> Function:
        return lambda values: values @ state["weights"] + state["bias"]

    def effects(self, state: State) -> Effects:
        return Effects(lambda row, references, weights: (row - references) * (weights @ state["weights"].T))
