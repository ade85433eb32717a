"""The scores that `train.metric` can name. Rows, tasks and targets whose label is unknown are left out."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from hopstream.storage.errors import InputError
from hopstream.storage.labels.coding import AMOUNTS
from hopstream.training.tasks.classification import Classification
from hopstream.training.tasks.task import Task
from hopstream.training.tasks.thresholds import ranked_counts


def _percentage(share: float) -> str:
    return f"{100 * share:z.1f}"


def _amount(value: float) -> str:
    return f"{value:z,.0f}" if 1000 <= abs(value) < 1e15 else f"{value:z.4g}"


@dataclass(frozen=True)
class Metric:
    """`score(task, labels, reduced)` takes what `reduce` kept of the outputs for the labels' rows."""

    score: Callable[[Any, np.ndarray, np.ndarray], float]
    ranks: bool = False
    greater_is_better: bool = True
    of_amounts: bool = False  # otherwise it is of classes, and a share from 0 to 1
    format: Callable[[float], str] = _percentage
    wants_median: bool = False  # whether the median scores better than the mean
    title: str = ""  # for the summary; by default its name

    def reduce(self, task: Any, outputs: np.ndarray, offsets: np.ndarray | float = 0) -> np.ndarray:
        """As little of a batch's (rows, classes) outputs as `score` needs."""
        return task.rankings(outputs) if self.ranks else task.decide(outputs + offsets)

    def merit(self, score: float) -> float:
        """The score, signed so that greater is better."""
        return score if self.greater_is_better else -score


def _accuracy(task: Classification, labels: np.ndarray, decisions: np.ndarray) -> float:
    return float((labels == decisions)[labels >= 0].mean())


def _macro_f1(task: Classification, labels: np.ndarray, decisions: np.ndarray) -> float:
    _, hits, chances = task.f1_by_class(labels, decisions)
    return float((hits[chances > 0] / chances[chances > 0]).mean()) if chances.any() else 0.0


def _micro_f1(task: Classification, labels: np.ndarray, decisions: np.ndarray) -> float:
    _, hits, chances = task.f1_by_class(labels, decisions)
    return float(hits.sum() / max(1, chances.sum()))


def area_under_roc(true: np.ndarray, false: np.ndarray) -> float:
    return (np.diff(false, prepend=0) * (true - np.diff(true, prepend=0) / 2)).sum() / true[-1] / false[-1]


def area_under_precision(true: np.ndarray, false: np.ndarray) -> float:
    return (np.diff(true, prepend=0) * true / (true + false)).sum() / true[-1]


def _mean_area(
    area: Callable[..., float], task: Classification, labels: np.ndarray, rankings: np.ndarray
) -> float:
    """The mean over the columns that have both positive and negative rows."""
    areas = []
    for column in range(rankings.shape[1]):
        truth = task.ranked_labels(labels, column, rankings.shape[1])
        if (truth == 0).any() and (truth == 1).any():
            areas.append(area(*ranked_counts(truth[truth >= 0] == 1, rankings[truth >= 0, column])))
    if not areas:
        raise InputError(
            "The metric needs both positive and negative rows, but the validation or test split has only one "
            "kind. Change the splits, or choose another train.metric."
        )
    return float(np.mean(areas))


def _over_targets(score: Callable[..., float], task: Task, labels: np.ndarray, amounts: np.ndarray) -> float:
    """The mean of `score(errors, amounts)` over the targets that have a known amount."""
    pairs = zip(labels.T, amounts.T, ~np.isnan(labels.T), strict=True)
    return float(np.mean([score((ours - true)[has], true[has]) for true, ours, has in pairs if has.any()]))


def _rmse(errors: np.ndarray, amounts: np.ndarray) -> float:
    return np.sqrt(np.square(errors).mean())


def _mae(errors: np.ndarray, amounts: np.ndarray) -> float:
    return np.abs(errors).mean()


def _r2(errors: np.ndarray, amounts: np.ndarray) -> float:
    """0 if the amounts are all equal, as there is then nothing to explain."""
    return 1 - np.square(errors).mean() / amounts.var() if np.ptp(amounts) else 0


_ranking = partial(Metric, ranks=True)
_error = partial(Metric, greater_is_better=False, of_amounts=True, format=_amount)
METRICS = {
    "accuracy": Metric(_accuracy),
    "f1": Metric(_macro_f1, title="macro F1"),
    "f1_micro": Metric(_micro_f1, title="micro F1"),
    "roc_auc": _ranking(partial(_mean_area, area_under_roc), title="ROC-AUC"),
    "average_precision": _ranking(partial(_mean_area, area_under_precision), title="average precision"),
    "r2": Metric(partial(_over_targets, _r2), of_amounts=True, format="{:z.3f}".format, title="R²"),
    "rmse": _error(partial(_over_targets, _rmse), title="root mean squared error"),
    "mae": _error(partial(_over_targets, _mae), wants_median=True, title="mean absolute error"),
}


# A model of links is fitted by one of those, and is then judged by how it ranks each node's candidates.
TOP = 20
RECALL = f"recall_at_{TOP}"


def reported_metric(name: str) -> Metric:
    """One that metrics.json names. Those of a ranking of links are shares, as average precision is."""
    return METRICS.get(name) or replace(METRICS["average_precision"], title=name)


def metrics_for(task: Task) -> dict[str, Metric]:
    return {name: metric for name, metric in METRICS.items() if metric.of_amounts == (task.kind is AMOUNTS)}
