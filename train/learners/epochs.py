"""Fitting one model: its loss, epochs of Adam, early stopping, and the choice of an epoch."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import nn

from hopstream.storage.errors import DivergedError
from hopstream.storage.machine.runtime import Advance
from hopstream.training.data.table import TableOrder
from hopstream.training.device import autocast, random_state, set_random_state
from hopstream.training.fitting.problem import Problem
from hopstream.training.learners.adam import Adam
from hopstream.training.learners.checkpoint import Checkpoint
from hopstream.training.learners.loader import Feed, Minibatch
from hopstream.training.models.hyperparameters import Hyperparameters


class Objective:
    """`labels` are in the table's order, which begins with the training rows."""

    def __init__(self, problem: Problem, order: TableOrder, class_weight: Any, device: torch.device) -> None:
        self.labels, self.parts = _table_labels(problem, order), order.parts
        self.task, self.metric, self.rlu_weight = problem.task, problem.metric, problem.settings.rlu_weight
        self.device, self.targets = device, torch.from_numpy(self.task.loss_labels(self.labels)).to(device)
        weights = problem.class_weights(class_weight)
        self.weights = None if weights is None else torch.tensor(weights, dtype=torch.float32, device=device)

    def labels_of(self, part: str) -> np.ndarray:
        return self.labels[slice(*self.parts[part])]

    def summed(self, logits: torch.Tensor, positions: torch.Tensor) -> torch.Tensor:
        return self.task.loss(logits, self.targets[positions], self.weights)

    def loss(self, logits: torch.Tensor, batch: Minibatch) -> torch.Tensor:
        """With a teacher P, rows outside the training split add γ · max P · KL(P ‖ prediction) instead."""
        if batch.teacher is None:
            return self.summed(logits, batch.positions) / len(logits)
        labelled = batch.positions < self.parts["train"][1]
        teacher = batch.teacher[~labelled]
        divergence = nn.functional.kl_div(logits[~labelled].log_softmax(dim=1), teacher, reduction="none")
        taught = (teacher.amax(dim=1) * divergence.sum(dim=1)).sum()
        supervised = self.summed(logits[labelled], batch.positions[labelled])
        return (supervised + self.rlu_weight * taught) / len(logits)


def _table_labels(problem: Problem, order: TableOrder) -> np.ndarray:
    """A split that is neither trained on nor scored stays unknown."""
    labels, none = problem.labels, problem.labels.take(order.rows[:0])
    found = np.full((len(order.rows), *none.shape[1:]), labels.kind.unknown, none.dtype)
    for name in ("train", *problem.scored):
        start, stop = order.parts[name]
        found[start + np.argsort(order.rows[start:stop])] = labels.take(problem.splits[name])
    return found


@dataclass
class Stopping:
    """The best epoch has the highest validation score, ties going to the lower loss.

    Patience starts again at each best epoch. Under the `lenient` rule of the PPNP paper, it does so whenever
    the score or the loss matches or beats its own record.
    """

    patience: int
    lenient: bool
    best_epoch: int = 0
    best_score: float = -math.inf
    best_loss: float = math.inf
    lowest_loss: float = math.inf
    waited: int = 0

    def observe(self, epoch: int, score: float, loss: float) -> bool:
        """Whether this is the best epoch so far."""
        best = (score, -loss) > (self.best_score, -self.best_loss)
        improving = self.lenient and (score >= self.best_score or loss <= self.lowest_loss)
        self.waited = 0 if best or improving else self.waited + 1
        self.lowest_loss = min(loss, self.lowest_loss)
        if best:
            self.best_epoch, self.best_score, self.best_loss = epoch, score, loss
        return best

    @property
    def over(self) -> bool:
        return 0 < self.patience <= self.waited


class EpochLoop:
    """`select` is `train.select`, and `half` the type for mixed precision, if any."""

    def __init__(
        self,
        model: nn.Module,
        feed: Feed,
        objective: Objective,
        sizes: Hyperparameters,
        stopping: Stopping,
        select: str,
        half: Any,
    ) -> None:
        self.model, self.feed, self.objective, self.stopping = model, feed, objective, stopping
        self.device, self.keep_best, self.half = objective.device, select == "best", half
        self.scaler = torch.amp.GradScaler(self.device.type, enabled=half == torch.float16)
        self.optimiser = Adam(model, sizes.lr, sizes.weight_decay)
        self.best: dict[str, torch.Tensor] = {}
        self.train_loss: list[float] = []
        self.valid: list[float] = []

    def run(
        self, epochs: int, seed: tuple[int, ...], checkpoint: Checkpoint, advance: Advance
    ) -> dict[str, Any]:
        """Train, leave the chosen epoch's weights in the model, and return them with the curves."""
        if state := checkpoint.interrupted():
            self._restore(state)
            advance(skipped=len(self.train_loss))
        while len(self.train_loss) < epochs and not self.stopping.over:
            self.train_loss.append(self._train_epoch((*seed, len(self.train_loss))))
            if checkpoint.path or self.keep_best or self.stopping.patience:  # a saved model has its curves
                self._validate()
            advance(1)
            checkpoint.save_if_due(self._state)
        advance(skipped=epochs - len(self.train_loss))
        if self.keep_best:
            self.model.load_state_dict(self.best)
        return {
            "weights": {name: value.cpu() for name, value in (self.best or self._weights()).items()},
            "epoch": self.stopping.best_epoch if self.keep_best else len(self.train_loss),
            "train_loss": self.train_loss,
            "valid": self.valid,
        }

    def _validate(self) -> None:
        metric, (outputs, loss) = self.objective.metric, self.outputs("valid", self.half)
        self.valid.append(metric.score(self.objective.task, self.objective.labels_of("valid"), outputs))
        merit = -loss if self.objective.task.heavy_tailed else metric.merit(self.valid[-1])
        if self.stopping.observe(len(self.valid), merit, loss) and self.keep_best:
            self.best = self._weights()

    def _train_epoch(self, seed: tuple[int, ...]) -> float:
        self.model.train()
        total, rows = torch.zeros((), device=self.device), 0
        for batch in self.feed.training(seed):
            with autocast(self.device, self.half):
                logits = self.model(*batch.inputs)
            loss = self.objective.loss(logits.float(), batch)
            self.scaler.scale(loss).backward()
            self.scaler.step(self.optimiser)  # type: ignore[arg-type]
            self.scaler.update()
            self.model.zero_grad()
            total.add_(loss.detach(), alpha=len(logits))
            rows += len(logits)
        return self._finite(total.item() / rows)

    @torch.no_grad()
    def outputs(self, part: str, half: Any = None) -> tuple[np.ndarray, float]:
        """What the metric needs of a split's logits, and their summed loss. `predict` too uses no `half`."""
        self.model.eval()
        reduced, loss = [], 0.0
        for batch in self.feed.scoring(part):
            with autocast(self.device, half):
                logits = self.model(*batch.inputs).float()
            loss += self.objective.summed(logits, batch.positions).item()
            reduced.append(self.objective.metric.reduce(self.objective.task, logits.cpu().numpy()))
        return np.concatenate(reduced), self._finite(loss)

    def _finite(self, loss: float) -> float:
        if not math.isfinite(loss):
            raise DivergedError(
                f"Training diverged: the loss is {loss} near epoch {len(self.train_loss) + 1}. "
                "Lower train.lr, and leave train.standardize on."
            )
        return loss

    def _weights(self) -> dict[str, torch.Tensor]:
        return {name: value.clone() for name, value in self.model.state_dict().items()}

    def _state(self) -> dict[str, Any]:
        return {
            "model": self.model.state_dict(),
            "optimiser": self.optimiser.state_dict(),
            "scaler": self.scaler.state_dict(),
            "random": random_state(self.device),
            "stopping": vars(self.stopping),
            "best": self.best,
            "train_loss": self.train_loss,
            "valid": self.valid,
        }

    def _restore(self, state: dict[str, Any]) -> None:
        self.model.load_state_dict(state.pop("model"))
        self.optimiser.load_state_dict(state.pop("optimiser"))
        if state["scaler"]:  # empty if the job was begun on a device that needs none
            self.scaler.load_state_dict(state["scaler"])
        set_random_state(state["random"], self.device)
        self.stopping = Stopping(**state["stopping"])
        self.best, self.train_loss, self.valid = state.pop("best"), state["train_loss"], state["valid"]
