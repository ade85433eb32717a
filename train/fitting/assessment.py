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
    task, classes, metrics = problem.task, problem.design.shape.classes, {}
    free = task.free_outputs(classes)
    for split in problem.scored:
        rows, decisions, rankings, probabilities = problem.splits[split], [], [], []
        ranks = (
            problem.metric.ranks
            or problem.labels.multilabel
            or free == 1
            or len(rows) * free <= MOST_RANKED_VALUES
        )
        stride = -(-len(rows) * free // CURVE_VALUES)
        for piece in spans(len(rows), piece_rows(4 * classes)):
            outputs = predictor.outputs(rows[piece])
            decisions.append(task.decide(outputs + predictor.offsets))
            rankings.append(task.rankings(outputs) if ranks else outputs[:0])
            probabilities.append(task.probabilities(outputs[piece % stride == 0])[:, -free:])
        labels, reduced = problem.labels.take(rows), [np.concatenate(decisions), np.concatenate(rankings)]
        metrics[split] = _every_metric(problem, labels, *reduced)
    targets = task.targets(labels[::stride], classes)[:, -free:]
    known = ~np.isnan(targets)
    return metrics, {"split": split} | _curves(targets[known] == 1, np.concatenate(probabilities)[known])


def _every_metric(
    problem: Problem, labels: np.ndarray, decisions: np.ndarray, rankings: np.ndarray
) -> dict[str, float]:
    scores = {}
    for name, metric in METRICS.items():
        with suppress(InputError):  # a split with one class has no ranking
            if len(rankings) or not metric.ranks:
                scores[name] = metric.score(problem.task, labels, rankings if metric.ranks else decisions)
    return scores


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
