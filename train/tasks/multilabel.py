"""Several yes-or-no tasks for each node. An unknown label leaves only its own task out."""

from typing import Any

import numpy as np

from hopstream.storage.labels.coding import MANY_LABELS, LabelKind
from hopstream.training.tasks.classification import Classification
from hopstream.training.tasks.task import Tally
from hopstream.training.tasks.thresholds import TINY, best_thresholds


class Multilabel(Classification):
    kind: LabelKind = MANY_LABELS
    measure = "F1"

    def decide(self, outputs: np.ndarray) -> np.ndarray:
        return (outputs > 0).astype(np.int8)

    def expected(self, outputs: np.ndarray) -> np.ndarray:
        return np.exp(-np.logaddexp(0, -outputs))

    def outputs_of(self, expected: np.ndarray) -> np.ndarray:
        return np.log(np.maximum(expected, TINY)) - np.log(np.maximum(1 - expected, TINY))

    def targets(self, labels: np.ndarray, classes: int) -> np.ndarray:
        return np.where(labels < 0, np.float32("nan"), labels)

    def shares(self, labels: np.ndarray, classes: int) -> np.ndarray:
        return (labels == 1).sum(axis=0) / np.maximum(1, (labels >= 0).sum(axis=0))

    def fits(self, outputs: np.ndarray, labels: np.ndarray) -> np.ndarray:
        return self.expected(np.where(labels == 1, outputs, -outputs)[labels >= 0])

    def label_weights(self, labels: np.ndarray, class_weights: np.ndarray) -> np.ndarray:
        return np.where(labels == 1, class_weights, 1)

    def metric_for(self, shares: np.ndarray) -> str:
        return "average_precision" if shares.mean() < 0.1 else "f1_micro"

    def offset_choices(self, outputs: np.ndarray, labels: np.ndarray) -> list[np.ndarray]:
        tasks = zip(labels.T, outputs.T, strict=True)
        cuts = [best_thresholds(truth[truth >= 0] == 1, scores[truth >= 0]) for truth, scores in tasks]
        return list(-np.array(cuts).T)

    def rankings(self, outputs: np.ndarray) -> np.ndarray:
        return outputs

    def ranked_labels(self, labels: np.ndarray, column: int, columns: int) -> np.ndarray:
        return labels[:, column]

    def loss(self, outputs: Any, labels: Any, weights: Any) -> Any:
        from torch.nn.functional import binary_cross_entropy_with_logits as cross_entropy

        positive, known = (labels == 1).float(), (labels >= 0).float()
        return cross_entropy(outputs, positive, known, pos_weight=weights, reduction="sum") / outputs.shape[1]

    def balanced_weights(self, labels: np.ndarray, classes: int) -> np.ndarray:
        return np.maximum(1, (labels == 0).sum(axis=0)) / np.maximum(1, (labels == 1).sum(axis=0))

    def in_words(self, shares: np.ndarray, names: list[str] | None) -> str:
        return f"{len(shares):,} yes-or-no tasks, {shares.mean():.1%} yes"

    def f1_by_class(self, labels: np.ndarray, decisions: np.ndarray) -> Tally:
        return _f1_tally(labels, decisions, axis=0)

    by_class = f1_by_class

    def by_row(self, labels: np.ndarray, decisions: np.ndarray) -> Tally:
        return _f1_tally(labels, decisions, axis=1)._replace(sizes=np.ones(len(labels)))

    def decision_columns(self, decisions: np.ndarray, names: list[str], named: bool) -> dict[str, np.ndarray]:
        return {f"prediction_{name}": decisions[:, task] for task, name in enumerate(names)}


def _f1_tally(labels: np.ndarray, decisions: np.ndarray, axis: int) -> Tally:
    actual, predicted = labels == 1, (decisions == 1) & (labels >= 0)
    return Tally(actual.sum(axis), 2 * (actual & predicted).sum(axis), actual.sum(axis) + predicted.sum(axis))
