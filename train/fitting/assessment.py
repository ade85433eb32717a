"""Every metric that applies to a fitted model, how sure its score is, and the report's curves."""

from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

from hopstream.storage.errors import InputError
from hopstream.training.data.matrices import piece_rows, sample_rows, spans
from hopstream.training.fitting.learner import Predictor
from hopstream.training.fitting.problem import Problem
from hopstream.training.tasks.classification import Classification
from hopstream.training.tasks.metrics import metrics_for

# Metrics that rank many classes are left out for a split with more outputs, unless one is the chosen metric.
MOST_RANKED_VALUES = 1 << 21
CURVE_VALUES = 1 << 18
RESAMPLES, RESAMPLED_VALUES = 100, 1 << 16
HIGHEST_SCORES = 20


class Assessment(NamedTuple):
    metrics: dict[str, float]
    standard_error: float  # of the chosen metric, from the choice of nodes
    highest: list[bool]  # whether each of the most probable answers is right; empty for amounts
    curves: dict[str, Any]


def assess(problem: Problem, predictor: Predictor, split: str) -> Assessment:
    rows = problem.splits[split]
    task, classes, labels = problem.task, problem.design.shape.classes, problem.labels.take(rows)
    free, metrics = task.free_outputs(classes), metrics_for(task)
    has_room = problem.metric.ranks or problem.labels.multilabel or free == 1
    if not has_room and len(rows) * free > MOST_RANKED_VALUES:
        metrics = {name: metric for name, metric in metrics.items() if not metric.ranks}
    ranking = next((metric for metric in metrics.values() if metric.ranks), None)
    stride = -(-len(rows) * free // CURVE_VALUES)  # between the rows that the curves show
    decisions, rankings = np.empty_like(labels), np.empty((len(rows), free * bool(ranking)), np.float32)
    shown, highest = [], _Highest()
    for piece in spans(len(rows), piece_rows(8 * classes)):
        outputs = predictor.outputs(rows[piece])
        decisions[piece] = task.decide(outputs + predictor.offsets)
        if ranking:
            rankings[piece] = ranking.reduce(task, outputs)
        if isinstance(task, Classification):
            highest.add(*task.claims(outputs, labels[piece]))
        shown.append(outputs[piece % stride == 0])
    scores = {}
    for name, metric in metrics.items():
        with suppress(InputError):  # there is only one class to rank
            scores[name] = metric.score(task, labels, rankings if metric.ranks else decisions)
    error = _standard_error(problem, labels, rankings if problem.metric.ranks else decisions)
    curves = {"split": split} | task.curves(np.concatenate(shown), labels[::stride])
    return Assessment(scores, error, highest.right.tolist(), curves)


class _Highest:
    """Keeps the most probable claims. Ties go by chance, since rows may be sorted by class."""

    def __init__(self) -> None:
        self.right, self._keys = np.empty(0, np.bool_), np.empty(0)
        self._random = np.random.default_rng(0)

    def add(self, right: np.ndarray, probabilities: np.ndarray) -> None:
        keys = np.r_[self._keys, probabilities * (1 + 1e-9 * self._random.random(len(right)))]
        best = np.argpartition(-keys, min(HIGHEST_SCORES, len(keys)) - 1)[:HIGHEST_SCORES]
        self.right, self._keys = np.r_[self.right, right][best], keys[best]


def _standard_error(problem: Problem, labels: np.ndarray, reduced: np.ndarray) -> float:
    """A bootstrap. Of a large split, a sample is resampled, and the spread scaled to the whole."""
    known = np.flatnonzero(problem.labels.kind.known(labels))
    rows = sample_rows(known, max(1000, RESAMPLED_VALUES // reduced[0].size))
    random, scores = np.random.default_rng(0), []
    for _ in range(RESAMPLES):
        drawn = random.choice(rows, len(rows))
        with suppress(InputError):  # it drew only one class
            scores.append(problem.metric.score(problem.task, labels[drawn], reduced[drawn]))
    return float(np.std(scores or [0]) * np.sqrt(len(rows) / len(known)))
