"""Correct and Smooth (Huang et al. 2021): spread the training errors, and then the training labels."""

from functools import partial

import numpy as np

from hopstream.training.data.matrices import Matrix, OwnMatrix, RowFunction, piece_rows, spans
from hopstream.training.fitting.learner import Learner

ALPHA, STEPS = 0.2, 20
# The shares of the plain, the corrected and the smoothed predictions. Validation data picks a row.
BLENDS = np.array([[1, 0, 0], [0, 1, 0], [0, 0, 1], [0.5, 0, 0.5], [0, 0.5, 0.5]], np.float32)


class Smoother:
    """`rows` are the ascending training rows of the learner's store, and `labels` theirs."""

    def __init__(self, learner: Learner, outputs: RowFunction, rows: np.ndarray, labels: np.ndarray) -> None:
        self.learner, self.task, self.outputs = learner, learner.shape.task, outputs
        self.rows, self.labels = rows, labels
        pieces = spans(len(rows), piece_rows(4 * learner.shape.classes))
        total = sum(float(np.abs(self._errors(rows[piece])).sum()) for piece in pieces)
        self.error_size = total / max(1, len(rows))
        self.spread_errors = self._spread("Correcting", self._errors)
        self.smoothed = self._spread("Smoothing", self._guesses)

    def blended(self, blend: np.ndarray) -> RowFunction:
        return partial(self._blended, blend) if blend[0] < 1 else self.outputs

    def _blended(self, blend: np.ndarray, rows: np.ndarray) -> np.ndarray:
        plain = self.task.expected(self.outputs(rows))
        # The round trip makes the classes of a row add up to 1 again.
        smoothed = self.task.expected(self.task.outputs_of(self.smoothed.take(rows)))
        corrected = self._corrected(rows, plain)
        return self.task.outputs_of(blend[0] * plain + blend[1] * corrected + blend[2] * smoothed)

    def _known(self, rows: np.ndarray) -> np.ndarray:
        """Targets, with NaN outside the training split."""
        known = np.full((len(rows), self.learner.shape.classes), np.nan, np.float32)
        training = np.isin(rows, self.rows[slice(*np.searchsorted(self.rows, [rows[0], rows[-1] + 1]))])
        labels = self.labels[np.searchsorted(self.rows, rows[training])]
        known[training] = self.task.targets(labels, known.shape[1])
        return known

    def _errors(self, rows: np.ndarray) -> np.ndarray:
        return np.nan_to_num(self._known(rows) - self.task.expected(self.outputs(rows)))

    def _corrected(self, rows: np.ndarray, plain: np.ndarray) -> np.ndarray:
        """Each row's correction is scaled to the size of a typical training error."""
        errors = self.spread_errors.take(rows)
        sizes = np.maximum(np.abs(errors).sum(axis=1, keepdims=True), self.error_size / 1000 + 1e-30)
        return self.task.bounded(plain + self.error_size * errors / sizes)

    def _guesses(self, rows: np.ndarray) -> np.ndarray:
        known, plain = self._known(rows), self.task.expected(self.outputs(rows))
        return np.where(np.isnan(known), self._corrected(rows, plain), known)

    def _spread(self, title: str, values: RowFunction) -> Matrix:
        assert self.learner.graph is not None
        with self.learner.per_class_array(title, values) as array:
            return OwnMatrix(self.learner.graph.personalised_pagerank(array, ALPHA, STEPS))
