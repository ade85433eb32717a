"""Every metric that applies to a fitted model, and its precision-recall and calibration curves."""

from contextlib import suppress
from typing import Any

import numpy as np

from hopstream.storage.errors import InputError
from hopstream.training.data.matrices import piece_rows, spans
from hopstream.training.fitting.learner import Predictor
from hopstream.training.fitting.problem import Problem
from hopstream.training.tasks.metrics import METRICS
from hopstream.training.tasks.thresholds import ranked_counts

# Metrics that rank many classes are left out for a split with more outputs, unless one is the chosen metric.
MOST_RANKED_VALUES = 1 << 21
CURVE_VALUES, CURVE_POINTS, CALIBRATION_BINS = 1 << 18, 100, 10


def assess(problem: Problem, predictor: Predictor) -> tuple[dict[str, dict[str, float]], dict[str, Any]]:
    """The metrics by split, and the curves of the last split: the test split, if it has labels."""
    metrics = {}
    for split in problem.scored:
        metrics[split], curves = _assess_rows(problem, predictor, problem.splits[split])
    return metrics, {"split": split} | curves


def _assess_rows(
    problem: Problem, predictor: Predictor, rows: np.ndarray
) -> tuple[dict[str, float], dict[str, Any]]:
    task, classes, labels = problem.task, problem.design.shape.classes, problem.labels.take(rows)
    free = task.free_outputs(classes)
    has_room = problem.metric.ranks or problem.labels.multilabel or free == 1
    ranks = has_room or len(rows) * free <= MOST_RANKED_VALUES
    stride = -(-len(rows) * free // CURVE_VALUES)  # between the rows that the curves show
    decisions, rankings = np.empty_like(labels), np.empty((len(rows), free * ranks), np.float32)
    probabilities = []
    for piece in spans(len(rows), piece_rows(4 * classes)):
        outputs = predictor.outputs(rows[piece])
        decisions[piece] = task.decide(outputs + predictor.offsets)
        if ranks:
            rankings[piece] = task.rankings(outputs)
        probabilities.append(task.probabilities(outputs[piece % stride == 0])[:, -free:])
    scores = {}
    for name, metric in METRICS.items():
        with suppress(InputError):  # there is no ranking, or only one class to rank
            scores[name] = metric.score(task, labels, rankings if metric.ranks else decisions)
    targets = task.targets(labels[::stride], classes)[:, -free:]
    known = ~np.isnan(targets)
    return scores, _curves(targets[known] == 1, np.concatenate(probabilities)[known])


def _curves(actual: np.ndarray, probabilities: np.ndarray) -> dict[str, Any]:
    """Over all pairs of a row and a class; of two classes, only class 1 counts."""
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
