"""One class for each node."""

from typing import Any

import numpy as np

from hopstream.storage.labels.coding import ONE_CLASS
from hopstream.training.tasks.classification import Classification
from hopstream.training.tasks.task import Tally
from hopstream.training.tasks.thresholds import TINY, best_thresholds

# Of two classes, one with a smaller share is the one to be found.
MINORITY = 1 / 3


class Multiclass(Classification):
    kind, measure = ONE_CLASS, "Accuracy"

    def __init__(self, positive: int = 1) -> None:
        self.positive = positive  # of two classes, the one that is ranked

    def decide(self, outputs: np.ndarray) -> np.ndarray:
        return outputs.argmax(axis=1).astype(np.int32)

    def expected(self, outputs: np.ndarray) -> np.ndarray:
        odds = np.exp(outputs - outputs.max(axis=1, keepdims=True))
        return odds / odds.sum(axis=1, keepdims=True)

    def outputs_of(self, expected: np.ndarray) -> np.ndarray:
        return np.log(np.maximum(expected, TINY))

    def targets(self, labels: np.ndarray, classes: int) -> np.ndarray:
        targets = (labels[:, None] == np.arange(classes)).astype(np.float32)
        targets[labels < 0] = np.nan
        return targets

    def shares(self, labels: np.ndarray, classes: int) -> np.ndarray:
        return np.bincount(labels[labels >= 0], minlength=classes) / np.count_nonzero(labels >= 0)

    def fits(self, outputs: np.ndarray, labels: np.ndarray) -> np.ndarray:
        return self.expected(outputs)[np.flatnonzero(labels >= 0), labels[labels >= 0]]

    def label_weights(self, labels: np.ndarray, class_weights: np.ndarray) -> np.ndarray:
        return class_weights[labels, None]

    def free_outputs(self, classes: int) -> int:
        return 1 if classes == 2 else classes

    def for_shares(self, shares: np.ndarray) -> "Multiclass":
        """`fraud` sorts before `ok`, and finding the common class is no achievement."""
        return Multiclass(0 if len(shares) == 2 and shares[0] < MINORITY else 1)

    def finding(self, positive: int) -> "Multiclass":
        return Multiclass(positive)

    def ranked_classes(self, classes: int) -> slice:
        return slice(self.positive, self.positive + 1) if classes == 2 else slice(None)

    def metric_for(self, shares: np.ndarray) -> str:
        rarest, commonest = shares[shares > 0].min(), shares.max()
        if len(shares) == 2:
            return "average_precision" if rarest < 0.1 else "roc_auc" if rarest < MINORITY else "accuracy"
        return "f1" if commonest > 0.5 and rarest < commonest / 10 else "accuracy"

    def offset_choices(self, outputs: np.ndarray, labels: np.ndarray) -> list[np.ndarray]:
        if outputs.shape[1] == 2:
            scores = (outputs[:, 1] - outputs[:, 0])[labels >= 0]
            return [np.array([0, -cut]) for cut in best_thresholds(labels[labels >= 0] == 1, scores)]
        rarity = -np.log(self.shares(labels, outputs.shape[1]) + 1 / len(labels))
        return [power * (rarity - rarity.min()) for power in (0.25, 0.5, 1)]

    def rankings(self, outputs: np.ndarray) -> np.ndarray:
        if outputs.shape[1] == 2:
            return outputs[:, [self.positive]] - outputs[:, [1 - self.positive]]
        shifted = outputs - outputs.max(axis=1, keepdims=True)
        return shifted - np.log(np.exp(shifted).sum(axis=1, keepdims=True))

    def ranked_labels(self, labels: np.ndarray, column: int, columns: int) -> np.ndarray:
        return np.where(labels < 0, -1, labels == (column if columns > 1 else self.positive))

    def loss(self, outputs: Any, labels: Any, weights: Any) -> Any:
        from torch.nn.functional import cross_entropy

        return cross_entropy(outputs, labels.long(), weights, ignore_index=-1, reduction="sum")

    def balanced_weights(self, labels: np.ndarray, classes: int) -> np.ndarray:
        counts = np.bincount(labels, minlength=classes)
        return len(labels) / np.count_nonzero(counts) / np.where(counts, counts, len(labels))

    def in_words(self, shares: np.ndarray, names: list[str] | None) -> str:
        if len(shares) > 2:
            return f"{len(shares):,} classes"
        return f"{shares[self.positive]:.1%} {names[self.positive] if names else f'class {self.positive}'}"

    def curves(self, outputs: np.ndarray, labels: np.ndarray) -> dict[str, Any]:
        ranked = {"ranked_class": self.positive} if outputs.shape[1] == 2 else {}
        return super().curves(outputs, labels) | ranked

    def f1_by_class(self, labels: np.ndarray, decisions: np.ndarray) -> Tally:
        labels, decisions = labels[labels >= 0], decisions[labels >= 0]
        both = np.bincount(np.concatenate([labels, decisions]))
        sizes, hits = (
            np.bincount(rows, minlength=len(both)) for rows in (labels, labels[labels == decisions])
        )
        return Tally(sizes, 2 * hits, both)

    def by_class(self, labels: np.ndarray, decisions: np.ndarray) -> Tally:
        return Tally(np.bincount(labels), np.bincount(labels, labels == decisions), np.bincount(labels))

    def by_row(self, labels: np.ndarray, decisions: np.ndarray) -> Tally:
        return Tally(np.ones(len(labels)), labels == decisions, np.ones(len(labels)))

    def decision_columns(self, decisions: np.ndarray, names: list[str], named: bool) -> dict[str, np.ndarray]:
        return {"prediction": np.array(names, object)[decisions] if named else decisions}
