"""Label propagation (Zhou et al. 2004): the classes' shares, or the mean amounts, in Σ decay^k Â^k Y."""

from collections.abc import Iterator

import numpy as np

from hopstream.training.candidates.method import FitRows, Function, Method, State
from hopstream.training.candidates.part import Effects

DECAYS = (0.8, 0.4, 1.6)


class LabelPropagation(Method):
    """Its blocks are the hops of the training labels."""

    def path(self, rows: FitRows, state: State, done: int) -> Iterator[tuple[State, np.ndarray]]:
        for decay in DECAYS[done:]:
            state = {"weights": np.float32(decay) ** np.arange(len(self.widths), dtype=np.float32)}
            yield state, rows.validation_outputs(self.function(state))

    def function(self, state: State) -> Function:
        def outputs(values: np.ndarray) -> np.ndarray:
            spread = state["weights"] @ values.reshape(len(values), len(self.widths), -1)
            return self.task.label_outputs(spread)

        return outputs

    def effects(self, state: State) -> Effects:
        """All its inputs are labels, so the whole difference is shared by how far each one differs."""
        outputs, decays = self.function(state), np.repeat(state["weights"], self.widths)

        def between(row: np.ndarray, references: np.ndarray, weights: np.ndarray) -> np.ndarray:
            totals = (weights * (outputs(row[None]) - outputs(references))).sum(axis=1, keepdims=True)
            sizes = np.abs(row - references) * decays
            return totals * sizes / np.maximum(sizes.sum(axis=1, keepdims=True), 1e-30)

        return Effects(between)
