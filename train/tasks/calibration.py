"""Turning a model's outputs into probabilities that hold on validation data, and mixing several."""

from typing import NamedTuple

import numpy as np

from hopstream.training.tasks.metrics import METRICS, Metric
from hopstream.training.tasks.task import Task

# Added to a likelihood, so that one wrong label cannot decide a choice.
LEAST_LIKELIHOOD = 1e-6
MIXTURE_STEPS = 50


def judged_rows(classes: int) -> int:
    """The most validation rows on which choices are made."""
    return min(50_000, max(1000, (1 << 20) // classes))


def log_loss(task: Task, outputs: np.ndarray, labels: np.ndarray) -> float:
    return float(-np.log(task.likelihoods(outputs, labels) + LEAST_LIKELIHOOD).mean(dtype=np.float64))


class Calibration(NamedTuple):
    scale: np.ndarray  # a scalar
    bias: np.ndarray  # for each class

    def __call__(self, outputs: np.ndarray) -> np.ndarray:
        return (outputs * self.scale + self.bias).astype(np.float32)


def calibrate(task: Task, outputs: np.ndarray, labels: np.ndarray) -> Calibration:
    """The most likely scale and biases, with a standard normal prior on each bias."""
    from scipy.optimize import minimize

    spread = float(np.sqrt(outputs.var(axis=0, dtype=np.float64).mean())) or 1.0
    standard, targets = (outputs / spread).astype(np.float64), task.targets(labels, outputs.shape[1])

    def loss(point: np.ndarray) -> tuple[float, np.ndarray]:
        scale, bias = np.exp(point[0]), point[1:]
        logits = standard * scale + bias
        errors = np.nan_to_num(task.probabilities(logits) - targets, copy=False)
        total = -np.log(task.likelihoods(logits, labels) + 1e-300).sum() + bias @ bias / 2
        gradient = np.r_[scale * np.vdot(errors, standard), errors.sum(axis=0) + bias]
        return total / len(labels), gradient / len(labels)

    bounds = [(-7, 4), *[(None, None)] * outputs.shape[1]]
    start = np.r_[np.clip(np.log(spread), 0, 1), np.zeros(outputs.shape[1])]
    point = minimize(
        loss, start, jac=True, method="L-BFGS-B", bounds=bounds, options={"maxfun": 40, "ftol": 1e-5}
    ).x
    return Calibration(np.array(np.exp(point[0]) / spread), point[1:])


def decision_offsets(task: Task, metric: Metric, outputs: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """What to add to calibrated outputs before deciding. A metric that ranks leaves that to macro F1."""
    metric = METRICS["f1"] if metric.ranks else metric
    choices = [np.zeros(outputs.shape[1]), *task.offset_choices(outputs, labels)]
    return max(
        choices, key=lambda offsets: metric.merit(metric.score(task, labels, task.decide(outputs + offsets)))
    )


def mixture_weights(likelihoods: np.ndarray) -> np.ndarray:
    """For (models, labels) likelihoods: steps of EM from equal weights towards the most likely mixture.

    It stops early because an average of several models does better on new rows than the best one does.
    """
    likelihoods = likelihoods + LEAST_LIKELIHOOD
    weights = np.full(len(likelihoods), 1 / len(likelihoods), np.float32)
    for _ in range(MIXTURE_STEPS):
        weights *= likelihoods @ (1 / (weights @ likelihoods)) / likelihoods.shape[1]
    return weights.astype(np.float64)
