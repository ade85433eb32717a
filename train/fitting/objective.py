"""The loss that training lowers, and the score that stops it."""

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from hopstream.storage.errors import InputError
from hopstream.training.data.table import Layout
from hopstream.training.fitting.loader import Batch
from hopstream.training.models import hyperparameters as defaults
from hopstream.training.models.needs import Shape
from hopstream.training.settings import TrainSettings


class Objective:
    """`labels` are in the table's order, which begins with the training rows."""

    def __init__(
        self, labels: np.ndarray, layout: Layout, settings: TrainSettings, shape: Shape, device: torch.device
    ) -> None:
        self.labels, self.parts, self.multilabel = labels, layout.parts, shape.multilabel
        self.train_rows, self.rlu_weight = layout.parts["train"][1], settings.rlu_weight
        self.targets = torch.from_numpy(labels).to(device)
        weights = class_weights(defaults.class_weight(settings), self.labels_of("train"), shape.classes)
        self.weights = None if weights is None else torch.tensor(weights, dtype=torch.float32, device=device)

    def labels_of(self, part: str) -> np.ndarray:
        return self.labels[slice(*self.parts[part])]

    def summed(self, logits: Tensor, positions: Tensor) -> Tensor:
        """Cross entropy, summed over the rows whose label is known."""
        targets = self.targets[positions]
        if not self.multilabel:
            return functional.cross_entropy(
                logits, targets.long(), self.weights, ignore_index=-1, reduction="sum"
            )
        total = functional.binary_cross_entropy_with_logits(
            logits, (targets == 1).float(), (targets >= 0).float(), pos_weight=self.weights, reduction="sum"
        )
        return total / logits.shape[1]

    def loss(self, logits: Tensor, batch: Batch) -> Tensor:
        """With a teacher P, rows outside the training split add γ · max P · KL(P ‖ prediction) instead."""
        if batch.teacher is None:
            return self.summed(logits, batch.positions) / len(logits)
        labelled = batch.positions < self.train_rows
        teacher = batch.teacher[~labelled]
        divergence = functional.kl_div(logits[~labelled].log_softmax(dim=1), teacher, reduction="none")
        taught = (teacher.amax(dim=1) * divergence.sum(dim=1)).sum()
        supervised = self.summed(logits[labelled], batch.positions[labelled])
        return (supervised + self.rlu_weight * taught) / len(logits)


def class_weights(
    given: str | tuple[float, ...] | None, labels: np.ndarray, classes: int
) -> np.ndarray | None:
    if given is None:
        return None
    if isinstance(given, tuple):
        if len(given) != classes:
            kind = "tasks" if labels.ndim == 2 else "classes"
            raise InputError(
                f"train.class_weight has {len(given)} weights, but there are {classes} {kind}. Give one each."
            )
        if labels.ndim == 1 and not np.array(given)[labels].any():
            raise InputError("train.class_weight is 0 for every training node. Give some class a weight.")
        return np.array(given)
    if labels.ndim == 2:
        return np.maximum(1, (labels == 0).sum(axis=0)) / np.maximum(1, (labels == 1).sum(axis=0))
    counts = np.bincount(labels, minlength=classes)
    return len(labels) / np.count_nonzero(counts) / np.where(counts, counts, len(labels))
