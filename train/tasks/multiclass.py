"""One class for each node."""

from typing import Any

import numpy as np

from hopstream.storage.labels import ONE_CLASS
from hopstream.training.tasks.task import Tally


class Multiclass:
    kind, default_metric, measure = ONE_CLASS, "accuracy", "Accuracy"

    def decide(self, outputs: np.ndarray) -> np.ndarray:
        return outputs.argmax(axis=1).astype(np.int32)

    def probabilities(self, outputs: np.ndarray) -> np.ndarray:
        odds = np.exp(outputs - outputs.max(axis=1, keepdims=True))
        return odds / odds.sum(axis=1, keepdims=True)

    def rankings(self, outputs: np.ndarray) -> np.ndarray:
        """Of two classes, only class 1 is ranked."""
        if outputs.shape[1] == 2:
            return outputs[:, 1:] - outputs[:, :1]
        shifted = outputs - outputs.max(axis=1, keepdims=True)
        return shifted - np.log(np.exp(shifted).sum(axis=1, keepdims=True))

    def ranked_labels(self, labels: np.ndarray, column: int, columns: int) -> np.ndarray:
        return np.where(labels < 0, -1, labels == (column if columns > 1 else 1))

    def loss(self, outputs: Any, labels: Any, weights: Any) -> Any:
        from torch.nn.functional import cross_entropy

        return cross_entropy(outputs, labels.long(), weights, ignore_index=-1, reduction="sum")

    def balanced_weights(self, labels: np.ndarray, classes: int) -> np.ndarray:
        counts = np.bincount(labels, minlength=classes)
        return len(labels) / np.count_nonzero(counts) / np.where(counts, counts, len(labels))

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
