"""The loss that training lowers, and the score that stops it."""

from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from hopstream.training.data.table import TableOrder
from hopstream.training.fitting.problem import Problem
from hopstream.training.learners.loader import Minibatch


class Objective:
    """`labels` are in the table's order, which begins with the training rows."""

    def __init__(self, problem: Problem, order: TableOrder, class_weight: Any, device: torch.device) -> None:
        self.labels, self.parts = problem.labels_in(order.rows, order.parts), order.parts
        self.task, self.metric, self.rlu_weight = problem.task, problem.metric, problem.settings.rlu_weight
        self.device, self.targets = device, torch.from_numpy(self.task.loss_labels(self.labels)).to(device)
        weights = problem.class_weights(class_weight)
        self.weights = None if weights is None else torch.tensor(weights, dtype=torch.float32, device=device)

    def labels_of(self, part: str) -> np.ndarray:
        return self.labels[slice(*self.parts[part])]

    def summed(self, logits: Tensor, positions: Tensor) -> Tensor:
        return self.task.loss(logits, self.targets[positions], self.weights)

    def loss(self, logits: Tensor, batch: Minibatch) -> Tensor:
        """With a teacher P, rows outside the training split add γ · max P · KL(P ‖ prediction) instead."""
        if batch.teacher is None:
            return self.summed(logits, batch.positions) / len(logits)
        labelled = batch.positions < self.parts["train"][1]
        teacher = batch.teacher[~labelled]
        divergence = functional.kl_div(logits[~labelled].log_softmax(dim=1), teacher, reduction="none")
        taught = (teacher.amax(dim=1) * divergence.sum(dim=1)).sum()
        supervised = self.summed(logits[labelled], batch.positions[labelled])
        return (supervised + self.rlu_weight * taught) / len(logits)
