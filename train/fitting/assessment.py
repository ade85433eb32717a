"""Every metric that applies to a fitted model, and the curves that the report draws."""

from contextlib import suppress
from typing import Any

import numpy as np

from hopstream.storage.errors import InputError
from hopstream.training.data.matrices import piece_rows, spans
from hopstream.training.fitting.learner import Predictor
from hopstream.training.fitting.problem import Problem
from hopstream.training.tasks.metrics import metrics_for

# Metrics that rank many classes are left out for a split with more outputs, unless one is the chosen metric.
MOST_RANKED_VALUES = 1 << 21
CURVE_VALUES = 1 << 18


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
    free, metrics = task.free_outputs(classes), metrics_for(task)
    has_room = problem.metric.ranks or problem.labels.multilabel or free == 1
    if not has_room and len(rows) * free > MOST_RANKED_VALUES:
        metrics = {name: metric for name, metric in metrics.items() if not metric.ranks}
    ranking = next((metric for metric in metrics.values() if metric.ranks), None)
    stride = -(-len(rows) * free // CURVE_VALUES)  # between the rows that the curves show
    decisions, rankings = np.empty_like(labels), np.empty((len(rows), free * bool(ranking)), np.float32)
    shown = []
    for piece in spans(len(rows), piece_rows(4 * classes)):
        outputs = predictor.outputs(rows[piece])
        decisions[piece] = task.decide(outputs + predictor.offsets)
        if ranking:
            rankings[piece] = ranking.reduce(task, outputs)
        shown.append(outputs[piece % stride == 0])
    scores = {}
    for name, metric in metrics.items():
        with suppress(InputError):  # there is only one class to rank
            scores[name] = metric.score(task, labels, rankings if metric.ranks else decisions)
    return scores, task.curves(np.concatenate(shown), labels[::stride])
