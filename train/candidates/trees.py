"""LightGBM's trees, boosted a few rounds at a time so that a fit can be resumed exactly.

The gradients come from the task, so one path serves every kind of label.
"""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
import scipy.sparse

from hopstream.training.candidates.boosting_library import lightgbm
from hopstream.training.candidates.method import FitRows, Function, Method, State
from hopstream.training.candidates.part import Effects
from hopstream.training.data.matrices import piece_rows
from hopstream.training.tree_sizes import BINNED_VALUES, HISTOGRAM_BYTES

ROUNDS_IN_POINT = 10
FEWEST_BINNED_ROWS = 200
FIXED = {
    "objective": "none",
    "max_bin": 63,
    "feature_pre_filter": False,
    "deterministic": True,
    "force_col_wise": True,
    "histogram_pool_size": HISTOGRAM_BYTES >> 20,
    "verbosity": -1,
}


class _TrainingRows(lightgbm.Sequence):
    """Lets LightGBM bin the rows a batch at a time."""

    def __init__(self, rows: FitRows) -> None:
        self.rows, self.batch_size = rows, piece_rows(4 * rows.table.columns)

    def __len__(self) -> int:
        return len(self.rows.labels)

    def __getitem__(self, place: Any) -> np.ndarray:
        return self.rows.table.read(place.start, place.stop).astype(np.float32)


def _sample(rows: FitRows) -> scipy.sparse.csr_matrix:
    """The rows that bins are found from. Zeros take no room, so a rare column is seen often enough."""
    filled = sum(np.count_nonzero(values) for _, values in rows.pieces("train"))
    stride = max(1, min(-(-filled // BINNED_VALUES), len(rows.labels) // FEWEST_BINNED_ROWS))
    pieces = (values[-place.start % stride :: stride] for place, values in rows.pieces("train"))
    return scipy.sparse.vstack(list(map(scipy.sparse.csr_matrix, pieces)), "csr")


class Trees(Method):
    """A state has the classes' prior outputs, and for each point its trees in LightGBM's text format."""

    @property
    def patience(self) -> int:
        return -(-self.candidate.settings["patience"] // ROUNDS_IN_POINT)

    @property
    def slowing_points(self) -> int:
        return -(-self.candidate.settings["rounds"] // ROUNDS_IN_POINT)

    def path(self, rows: FitRows, state: State, done: int) -> Iterator[tuple[State, np.ndarray]]:
        settings, free = self.candidate.settings, self.task.free_outputs(self.classes)
        parameters = FIXED | settings["lightgbm"] | {"num_class": free, "num_threads": self.threads}
        bins = lightgbm.Dataset(_sample(rows), params=parameters)
        data = lightgbm.Dataset(_TrainingRows(rows), np.zeros(len(rows.labels)), bins, params=parameters)
        data.construct()
        state = state or {"prior": self.task.outputs_of(self.task.shares(rows.labels, self.classes))}
        so_far = self.function(state)
        train, valid = rows.training_outputs(so_far), rows.validation_outputs(so_far)
        if not any(data.feature_num_bin(column) > 1 for column in range(rows.table.columns)):
            yield state, valid
            return
        for first in range(done * ROUNDS_IN_POINT, settings["rounds"], ROUNDS_IN_POINT):
            seed = int(np.random.SeedSequence([rows.seed, first]).generate_state(1)[0] >> 1)
            booster = lightgbm.Booster(parameters | {"feature_fraction_seed": seed, "extra_seed": seed}, data)
            for _ in range(min(ROUNDS_IN_POINT, settings["rounds"] - first)):
                booster.update(fobj=partial(self._derivatives, rows, train))
            text = np.frombuffer(booster.model_to_string().encode(), np.uint8)
            state, added = state | {f"trees-{first // ROUNDS_IN_POINT}": text}, self._trees(text)
            train[:, -free:] += rows.training_outputs(added)
            valid[:, -free:] += rows.validation_outputs(added)
            yield state, valid.copy()

    def _derivatives(
        self, rows: FitRows, before: np.ndarray, added: np.ndarray, _: Any
    ) -> tuple[np.ndarray, np.ndarray]:
        free, outputs = self.task.free_outputs(self.classes), before.astype(np.float32)
        outputs[:, -free:] += added.reshape(len(before), free)
        gradient, hessian = self.task.derivatives(outputs, rows.labels, rows.class_weights)
        # LightGBM takes them class after class.
        return gradient[:, -free:].T.flatten(), hessian[:, -free:].T.flatten()

    def _trees(self, text: np.ndarray, contributions: bool = False) -> Function:
        booster = lightgbm.Booster(model_str=text.tobytes().decode())
        predict = partial(
            booster.predict, raw_score=True, pred_contrib=contributions, num_threads=self.threads
        )
        return lambda values: np.reshape(predict(values), (len(values), -1))

    def function(self, state: State) -> Function:
        points = [self._trees(state[f"trees-{number}"]) for number in range(len(state) - 1)]

        def outputs(values: np.ndarray) -> np.ndarray:
            total = np.tile(state["prior"], (len(values), 1))
            for added in points:
                total[:, -self.task.free_outputs(self.classes) :] += added(values)
            return total

        return outputs

    def effects(self, state: State) -> Effects:
        """Differences of LightGBM's own contributions, which are TreeSHAP's (Lundberg et al. 2020)."""
        points = [
            self._trees(state[f"trees-{number}"], contributions=True) for number in range(len(state) - 1)
        ]
        free = self.task.free_outputs(self.classes)

        def contributions(values: np.ndarray) -> np.ndarray:
            total = np.zeros((len(values), free, values.shape[1] + 1), np.float32)  # the last is the bias
            for added in points:
                total += added(values).reshape(total.shape)
            return total[..., :-1]

        def between(row: np.ndarray, references: np.ndarray, weights: np.ndarray) -> np.ndarray:
            return weights[:, -free:] @ row - np.einsum("rk,rki->ri", weights[:, -free:], references)

        return Effects(between, contributions)
