"""Scores between 0 and 1. Rows and tasks whose label is unknown are left out."""

import importlib.util
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from hopstream.storage.errors import InputError
from hopstream.training.models.needs import RANKING_METRICS

OGB_METRICS = {"acc": "accuracy", "rocauc": "roc_auc"}

Scorer = Callable[[np.ndarray, np.ndarray], float]


def reduce_logits(metric: str, logits: np.ndarray, multilabel: bool) -> np.ndarray:
    """As little of the logits as `score` needs: predicted labels, or log-odds where rows are ranked."""
    if metric not in RANKING_METRICS:
        return logits > 0 if multilabel else logits.argmax(axis=1)
    if multilabel:
        return logits
    if logits.shape[1] == 2:
        return logits[:, 1:] - logits[:, :1]
    shifted = logits - logits.max(axis=1, keepdims=True)
    return shifted - np.log(np.exp(shifted).sum(axis=1, keepdims=True))


def score(metric: str, labels: np.ndarray, outputs: np.ndarray) -> float:
    """`outputs` come from `reduce_logits`."""
    if metric in RANKING_METRICS:
        return _ranking(metric, labels, outputs)
    known = labels >= 0
    if metric == "accuracy":
        return float((labels == outputs)[known].mean())
    if labels.ndim == 2:
        actual, predicted = labels == 1, outputs & known
        hits, both = (actual & predicted).sum(axis=0), actual.sum(axis=0) + predicted.sum(axis=0)
    else:
        labels, outputs = labels[known], outputs[known]
        both = np.bincount(np.concatenate([labels, outputs]))
        hits = np.bincount(labels[labels == outputs], minlength=len(both))
    if not both.any():
        return 0.0
    if metric == "f1_micro":
        return float(2 * hits.sum() / both.sum())
    return float((2 * hits[both > 0] / both[both > 0]).mean())


def _ranking(metric: str, labels: np.ndarray, outputs: np.ndarray) -> float:
    """The mean over tasks, or over classes against the rest, that have both positive and negative rows."""
    values = []
    for column in range(outputs.shape[1]):
        truth = labels[:, column] if labels.ndim == 2 else labels
        positive = column if labels.ndim == 1 and outputs.shape[1] > 1 else 1
        ranks, actual = outputs[truth >= 0, column], truth[truth >= 0] == positive
        if actual.all() or not actual.any():
            continue
        order = np.argsort(-ranks)
        ends = np.append(np.flatnonzero(np.diff(ranks[order])), len(order) - 1)  # of each run of ties
        true = np.cumsum(actual[order])[ends]
        false, gained = ends + 1 - true, np.diff(true, prepend=0)
        if metric == "roc_auc":
            values.append((np.diff(false, prepend=0) * (true - gained / 2)).sum() / true[-1] / false[-1])
        else:
            values.append((gained * true / (ends + 1)).sum() / true[-1])
    if not values:
        raise InputError(
            f"{metric} needs both positive and negative rows, but the validation or test split has only one "
            "kind. Change the splits, or choose another train.metric."
        )
    return float(np.mean(values))


def ogb_scorer(dataset: str, metric: str) -> Scorer | None:
    """`score` by OGB's Evaluator, if `metric` is the one that it computes for `dataset`."""
    # Importing the ogb package would start threads that call PyPI, and load every graph library present.
    package: Any = importlib.util.find_spec("ogb")
    spec: Any = importlib.util.spec_from_file_location(
        "ogb_evaluate", Path(package.origin).parent / "nodeproppred" / "evaluate.py"
    )
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    evaluator = module.Evaluator(dataset)
    if OGB_METRICS[evaluator.eval_metric] != metric:
        return None

    def scorer(labels: np.ndarray, outputs: np.ndarray) -> float:
        truth = np.where(labels < 0, np.nan, labels.astype(np.float32)).reshape(len(labels), -1)
        if truth.shape[1] != evaluator.num_tasks:
            raise InputError(
                f"{dataset} has {evaluator.num_tasks} tasks, but these labels have {truth.shape[1]}. "
                "Use the data set's own labels, or choose another train.metric."
            )
        result = evaluator.eval({"y_true": truth, "y_pred": outputs.reshape(truth.shape)})
        return float(result[evaluator.eval_metric])

    return scorer


def summary(values: list[float]) -> dict[str, Any]:
    return {"mean": float(np.mean(values)), "std": float(np.std(values)), "runs": values}
