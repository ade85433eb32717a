"""A network of one hidden layer, which also learns how to sum a node's sampled neighbours."""

from collections.abc import Iterator
from contextlib import AbstractContextManager
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import nn
from torch.nn.utils import parameters_to_vector, vector_to_parameters

# The function, because the class imports torch's compiler, which takes seconds and 140 MiB.
from torch.optim.adamw import adamw

from hopstream.storage.errors import DivergedError
from hopstream.storage.machine.runtime import Runtime
from hopstream.storage.schema import SAMPLED_NEIGHBOURS
from hopstream.training.candidates.gradients import integrated_gradients
from hopstream.training.candidates.method import FitRows, Function, Method, State
from hopstream.training.candidates.part import Effects
from hopstream.training.device import ADAM_RULE, seed_torch, torch_session

NEIGHBOUR_WIDTH = 64
# The share of the weights' moving average that each step replaces.
AVERAGING = 0.02
SCORED_ROWS = 512
VECTORS = ("weights", "average", "first moment", "second moment", "steps")


class NeighbourNetwork(nn.Module):
    """Its input has `own` columns, then each of the `sampled` blocks, then which neighbours are present."""

    def __init__(self, own: int, sampled: list[int], classes: int, hidden: int, dropout: float) -> None:
        super().__init__()
        self.sizes, width = [own, *sampled, SAMPLED_NEIGHBOURS], NEIGHBOUR_WIDTH * bool(sampled)
        layers = [nn.Linear(own + width, hidden), nn.LayerNorm(hidden), nn.ReLU(), nn.Dropout(dropout)]
        self.head = nn.Sequential(*layers, nn.Linear(hidden, classes))
        if sampled:
            columns = sum(sampled) // SAMPLED_NEIGHBOURS
            self.neighbour = nn.Sequential(
                nn.Linear(columns, width), nn.ReLU(), nn.Linear(width, width), nn.ReLU()
            )

    def forward(self, inputs: torch.Tensor) -> torch.Tensor:
        if len(self.sizes) == 2:
            return self.head(inputs)
        own, *sampled, present = inputs.split(self.sizes, dim=1)
        neighbours = self.neighbour(
            torch.cat([block.unflatten(1, (SAMPLED_NEIGHBOURS, -1)) for block in sampled], dim=2)
        )
        shares = present / present.sum(dim=1, keepdim=True).clamp(min=1)
        return self.head(torch.cat([own, (neighbours * shares[..., None]).sum(dim=1)], dim=1))


class Network(Method):
    """A point is an epoch. What it scores is the moving average of the weights."""

    @property
    def patience(self) -> int:
        return self.candidate.settings["patience"]

    def path(self, rows: FitRows, state: State, done: int) -> Iterator[tuple[State, np.ndarray]]:
        for epoch in range(done, self.candidate.settings["epochs"]):
            with self._session() as device:
                seed_torch(device, rows.seed, epoch)
                state = self._epoch(rows, state, np.random.default_rng([rows.seed, epoch]))
            if not np.isfinite(state["average"]).all():
                raise DivergedError(f"The {self.candidate.name} diverged. Lower train.lr, or leave it unset.")
            yield state, rows.validation_outputs(self.function(state))

    def _epoch(self, rows: FitRows, state: State, random: np.random.Generator) -> State:
        settings, network = self.candidate.settings, self._network()
        fresh = parameters_to_vector(network.parameters()).detach()
        start = [fresh, fresh.clone(), torch.zeros_like(fresh), torch.zeros_like(fresh), torch.zeros(())]
        weights, average, first, second, steps = vectors = (
            [torch.tensor(state[name]) for name in VECTORS] if state else start
        )
        vector_to_parameters(weights, network.parameters())  # which are now views of `weights`
        class_weights = None if rows.class_weights is None else torch.tensor(rows.class_weights).float()
        rule = ADAM_RULE | {"lr": settings["lr"], "weight_decay": settings["weight_decay"]}
        for inputs, labels in self._batches(rows, random):
            loss = self.task.loss(network(inputs), labels, class_weights) / len(labels)
            gradient = parameters_to_vector(torch.autograd.grad(loss, list(network.parameters())))
            adamw([weights], [gradient], [first], [second], [], [steps], **rule)
            average.lerp_(weights, max(AVERAGING, 1 / steps.item()))
        return {name: vector.numpy() for name, vector in zip(VECTORS, vectors, strict=True)}

    def _batches(
        self, rows: FitRows, random: np.random.Generator
    ) -> Iterator[tuple[torch.Tensor, torch.Tensor]]:
        left, size = self.candidate.settings["epoch_rows"], self.candidate.settings["batch_size"]
        for window in rows.order.windows(["train"], random):
            inputs = np.concatenate([rows.table.read(*block) for block in window])
            labels = self.task.loss_labels(np.concatenate([rows.labels[low:high] for low, high in window]))
            for batch in np.array_split(random.permutation(len(labels)), max(1, round(len(labels) / size))):
                yield torch.from_numpy(inputs[batch]), torch.from_numpy(labels[batch])
            if (left := left - len(labels)) <= 0:
                return

    def learnt(self, state: State) -> State:
        return {"average": state["average"]}

    def function(self, state: State) -> Function:
        network = self._fitted(state)

        def outputs(values: np.ndarray) -> np.ndarray:
            with self._session(), torch.no_grad():
                return torch.cat(list(map(network, torch.from_numpy(values).split(SCORED_ROWS)))).numpy()

        return outputs

    def effects(self, state: State) -> Effects:
        network = self._fitted(state)

        def between(*rows_and_weights: np.ndarray) -> np.ndarray:
            with self._session() as device:
                return integrated_gradients(network, device, *rows_and_weights)

        return Effects(between)

    def _fitted(self, state: State) -> NeighbourNetwork:
        with self._session():
            network = self._network().eval()
        vector_to_parameters(torch.tensor(state["average"]), network.parameters())
        return network

    def _network(self) -> NeighbourNetwork:
        settings, (own, sampled) = self.candidate.settings, self._columns
        return NeighbourNetwork(own, sampled, self.classes, settings["hidden"], settings["dropout"])

    @cached_property
    def _columns(self) -> tuple[int, list[int]]:
        blocks = zip(self.candidate.blocks, self.widths, strict=True)
        sampled = [width for block, width in blocks if block.scale == "neighbour columns"]
        return sum(self.widths) - sum(sampled) - SAMPLED_NEIGHBOURS * bool(sampled), sampled

    def _session(self) -> AbstractContextManager[Any]:
        """It runs on the CPU, because networks this small gain little from a GPU."""
        return torch_session(Runtime(0, self.threads))
