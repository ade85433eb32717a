"""What the tasks share whose outputs are logits."""

from abc import ABC, abstractmethod
from typing import Any

import numpy as np

from hopstream.training.tasks.task import Adjustment, Calibration, Merit, Tally, Task
from hopstream.training.tasks.thresholds import ranked_counts

# Added to a likelihood, so that one wrong label cannot decide a choice.
LEAST_LIKELIHOOD = 1e-6
# Keeps a class that no walk has reached possible.
LEAST_SHARE = 0.01
MIXTURE_STEPS = 50
CURVE_POINTS, CALIBRATION_BINS = 100, 10


class Classification(Task, ABC):
    constant_name, undecided, heavy_tailed = "majority", 0.5, False

    @abstractmethod
    def label_weights(self, labels: np.ndarray, class_weights: np.ndarray) -> np.ndarray:
        """The weight of each output's error, in a shape that broadcasts to (rows, classes)."""

    @abstractmethod
    def balanced_weights(self, labels: np.ndarray, classes: int) -> np.ndarray: ...

    @abstractmethod
    def offset_choices(self, outputs: np.ndarray, labels: np.ndarray) -> list[np.ndarray]:
        """Vectors to add to calibrated outputs before deciding, which may do better on these labels."""

    @abstractmethod
    def rankings(self, outputs: np.ndarray) -> np.ndarray:
        """A column of scores for each class that is ranked against the rest."""

    @abstractmethod
    def ranked_labels(self, labels: np.ndarray, column: int, columns: int) -> np.ndarray:
        """1, 0 or -1 (unknown) for each row, to go with one column of `rankings`."""

    @abstractmethod
    def f1_by_class(self, labels: np.ndarray, decisions: np.ndarray) -> Tally: ...

    @abstractmethod
    def decision_columns(self, decisions: np.ndarray, names: list[str], named: bool) -> dict[str, np.ndarray]:
        """Unless `named`, the classes' `names` are only their numbers."""

    def ranked_classes(self, classes: int) -> slice:
        return slice(None)

    def claims(self, outputs: np.ndarray, labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """For each pair of a row and a ranked class whose truth is known: that truth, and its probability."""
        ranked = self.ranked_classes(outputs.shape[1])
        targets = self.targets(labels, outputs.shape[1])[:, ranked]
        known = ~np.isnan(targets)
        return targets[known] == 1, self.expected(outputs)[:, ranked][known]

    def predictions(self, outputs: np.ndarray, offsets: np.ndarray | float) -> dict[str, np.ndarray]:
        return {"prediction": self.decide(outputs + offsets), "probability": self.expected(outputs)}

    def table_columns(
        self, predictions: dict[str, np.ndarray], names: list[str] | None
    ) -> dict[str, np.ndarray]:
        probabilities = predictions["probability"].T
        titles = names or [str(index) for index in range(len(probabilities))]
        columns = self.decision_columns(predictions["prediction"], titles, bool(names))
        return columns | {
            f"probability_{title}": each for title, each in zip(titles, probabilities, strict=True)
        }

    def bounded(self, expected: np.ndarray) -> np.ndarray:
        return expected.clip(0, 1)

    def constant(self, labels: np.ndarray, classes: int) -> np.ndarray:
        return self.outputs_of(self.shares(labels, classes))

    def loss_labels(self, labels: np.ndarray) -> np.ndarray:
        return labels

    def derivatives(
        self, outputs: np.ndarray, labels: np.ndarray, weights: np.ndarray | None
    ) -> tuple[np.ndarray, np.ndarray]:
        likely = self.expected(outputs)
        errors = likely - self.targets(labels, outputs.shape[1])
        curvature = np.where(np.isnan(errors), 0, likely * (1 - likely))
        each = 1 if weights is None else self.label_weights(labels, weights)
        return each * np.nan_to_num(errors, copy=False), each * curvature

    def label_inputs(self, sums: np.ndarray) -> np.ndarray:
        return sums

    def label_outputs(self, sums: np.ndarray) -> np.ndarray:
        return np.log(sums / np.maximum(sums.sum(axis=1, keepdims=True), 1e-30) + LEAST_SHARE)

    def mean_loss(self, outputs: np.ndarray, labels: np.ndarray) -> float:
        """Here the `fits` are the probabilities of the true labels."""
        return float(-np.log(self.fits(outputs, labels) + LEAST_LIKELIHOOD).mean(dtype=np.float64))

    def calibration(self, outputs: np.ndarray, labels: np.ndarray) -> Calibration:
        """The most likely scale and biases, with a standard normal prior on each bias."""
        from scipy.optimize import minimize

        spread = float(np.sqrt(outputs.var(axis=0, dtype=np.float64).mean())) or 1.0
        standard, targets = (outputs / spread).astype(np.float64), self.targets(labels, outputs.shape[1])

        def loss(point: np.ndarray) -> tuple[float, np.ndarray]:
            scale, bias = np.exp(point[0]), point[1:]
            logits = standard * scale + bias
            errors = np.nan_to_num(self.expected(logits) - targets, copy=False)
            total = -np.log(self.fits(logits, labels) + 1e-300).sum() + bias @ bias / 2
            gradient = np.r_[scale * np.vdot(errors, standard), errors.sum(axis=0) + bias]
            return total / len(labels), gradient / len(labels)

        bounds = [(-7, 4), *[(None, None)] * outputs.shape[1]]
        start = np.r_[np.clip(np.log(spread), 0, 1), np.zeros(outputs.shape[1])]
        point = minimize(
            loss, start, jac=True, method="L-BFGS-B", bounds=bounds, options={"maxfun": 40, "ftol": 1e-5}
        ).x
        return Calibration(np.array(np.exp(point[0]) / spread), point[1:])

    def mixture_weights(self, fits: np.ndarray) -> np.ndarray:
        """Steps of EM from equal weights towards the most likely mixture.

        It stops early because an average of several models does better on new rows than the best one does.
        """
        likelihoods = fits + LEAST_LIKELIHOOD
        weights = np.full(len(likelihoods), 1 / len(likelihoods), np.float32)
        for _ in range(MIXTURE_STEPS):
            weights *= likelihoods @ (1 / (weights @ likelihoods)) / likelihoods.shape[1]
        return weights.astype(np.float64)

    def adjustment(self, outputs: np.ndarray, labels: np.ndarray, merit: Merit) -> Adjustment:
        calibration = self.calibration(outputs, labels)
        outputs = calibration(outputs)
        choices = [np.zeros(outputs.shape[1]), *self.offset_choices(outputs, labels)]
        offsets = max(choices, key=lambda each: merit(self.decide(outputs + each)))
        # The probability from which a class is predicted; of several classes, those at which all would tie.
        thresholds = self.expected(-offsets[None])[0, -self.free_outputs(len(offsets)) :]
        notes = {"temperature": float(1 / calibration.scale), "thresholds": thresholds.tolist()}
        return Adjustment(calibration, offsets, notes)

    def curves(self, outputs: np.ndarray, labels: np.ndarray) -> dict[str, Any]:
        """Precision against recall, and how well the probabilities are calibrated."""
        actual, probabilities = self.claims(outputs, labels)
        if not actual.any():
            return {}
        true, false = ranked_counts(actual, probabilities)
        shown = np.unique(np.searchsorted(true, np.linspace(1, true[-1], CURVE_POINTS)))
        bins = np.minimum(probabilities * CALIBRATION_BINS, CALIBRATION_BINS - 1).astype(np.int64)
        counts = np.bincount(bins)
        predicted, observed = (
            np.bincount(bins, each)[counts > 0] / counts[counts > 0] for each in (probabilities, actual)
        )
        return {
            "positive_share": float(actual.mean()),
            "precision_recall": {
                "recall": (true / true[-1])[shown].tolist(),
                "precision": (true / (true + false))[shown].tolist(),
            },
            "calibration": {
                "predicted": predicted.tolist(),
                "observed": observed.tolist(),
                "counts": counts[counts > 0].tolist(),
            },
        }
