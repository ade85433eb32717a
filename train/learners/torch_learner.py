"""Fits a network on minibatches of the splits' rows, run after run, from a checkpoint if there is one."""

import pkgutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any, cast

import numpy as np
import torch
from torch import nn

from hopstream.training.data.matrices import MappedMatrix, Matrix
from hopstream.training.data.scaling import Scaling, standardising
from hopstream.training.data.store import Store
from hopstream.training.data.table import Gatherer, TableOrder
from hopstream.training.device import Uploader, half_type, seed_torch, torch_session
from hopstream.training.fitting.learner import Fitted, Learner, Predictor
from hopstream.training.fitting.problem import Problem
from hopstream.training.learners.checkpoint import Checkpoint
from hopstream.training.learners.epochs import EpochLoop, Objective, Stopping
from hopstream.training.learners.loader import Feed, Loader
from hopstream.training.learners.scorer import Scorer
from hopstream.training.models import neural
from hopstream.training.models.hyperparameters import Hyperparameters
from hopstream.training.saved.model_folder import CHECKPOINT_FILE, Arrays, SavedModel

Weights = Mapping[str, Any]
Scores = dict[str, float]


class TorchLearner(Learner):
    lenient_stopping = False
    may_use_half_precision = True
    scaling: Scaling | None = None

    @cached_property
    def spec(self) -> neural.NeuralSpec:
        return cast(neural.NeuralSpec, self.design.spec)

    @cached_property
    def sizes(self) -> Hyperparameters:
        return Hyperparameters(**self.design.hyperparameters)

    def fit(self, problem: Problem, checkpoints: Path | None) -> Fitted:
        self.problem = problem
        self.epochs = [self.sizes.epochs, *self.settings.rlu_epochs][: self.spec.rounds]
        with torch_session(self.runtime) as self.device:
            self._prepare()
            for store in problem.sources.stores:
                store.require_unchanged()
            self.checkpoint = Checkpoint(checkpoints and checkpoints / CHECKPOINT_FILE)
            self._finish_runs()
        return Fitted(self.checkpoint.runs, self._learnt())

    def refit(self, problem: Problem, arrays: Arrays, run: dict[str, Any]) -> Arrays:
        spec = self.spec.with_settings(seed=run["seed"], runs=1, select="last")
        sizes = self.design.hyperparameters | {"epochs": run["stages"][0]["epoch"], "patience": 0}
        rows = len(problem.splits["train"])
        if spec.hyperparameters(rows, self.shape.columns)["batch_size"] == rows:  # a full batch stays full
            sizes["batch_size"] = rows
        design = replace(self.design, spec=spec, hyperparameters=sizes)
        learner = type(self)(design, self.inputs, self.workdir, self.runtime, self.graph)
        return learner.fit(problem, None).arrays

    def _prepare(self) -> None:
        problem, stores = self.problem, self.problem.sources.stores
        torch.zeros(1, device=self.device)  # loads what the device loads, so that it is measured
        is_first_run = self.settings.seed == problem.settings.seed and not problem.is_refit
        spare = (problem.require_memory if is_first_run else problem.spare_memory)(self.runtime)
        size = self.spec.table_bytes(self.shape, problem.rows, self.inputs.dtype.itemsize)
        # Only a compressed store gains from being read in larger pieces.
        reading = 0 if all(store.schema for store in stores) else spare // 3
        self.order = TableOrder(problem.splits, self._window_rows())
        disk = None if neural.fits_in_memory(size, spare) else self.workdir
        self.gatherer = Gatherer(self.order, self.runtime, reading, disk)
        self.objective = Objective(problem, self.order, self.spec.class_weight(), self.device)
        self.feed = self._first_feed()

    def _window_rows(self) -> int:
        return self.spec.window_rows(self.sizes.batch_size, self.shape)

    def _first_feed(self) -> Feed:
        self.table = self.gatherer.table(self.inputs)
        if self.settings.standardize:
            blocks = self.order.blocks["train"]
            self.scaling = standardising(
                lambda: (self.table.read(*block) for block in blocks), np.cumsum(self.shape.block_widths)[:-1]
            )
        return self._loader(self._first_label_hop())

    def _first_label_hop(self) -> Matrix | None:
        return None

    def _label_inputs(self, label_hop: Matrix | None) -> list[Matrix]:
        return [MappedMatrix(label_hop, self.shape.task.label_inputs)] if label_hop else []

    def _loader(self, label_hop: Matrix | None, teacher: Matrix | None = None) -> Loader:
        tables = [self.table, *map(self.gatherer.table, self._label_inputs(label_hop))]
        taught = self.gatherer.table(teacher) if teacher else None
        return Loader(self.order, tables, self.sizes.batch_size, Uploader(self.device, self.scaling), taught)

    def _finish_runs(self) -> None:
        settings, checkpoint, merit = self.settings, self.checkpoint, self.problem.metric.merit
        total = settings.runs * sum(self.epochs)
        with self.runtime.progress(f"Training {settings.model}", total, "epochs") as self.advance:
            done = len(checkpoint.runs) * sum(self.epochs) + sum(self.epochs[: len(checkpoint.rounds)])
            self.advance(skipped=done)
            for seed in range(settings.seed + len(checkpoint.runs), settings.seed + settings.runs):
                scores = self._run(seed)
                rounds, checkpoint.rounds = checkpoint.rounds, []
                weights = [each.pop("weights") for each in rounds]
                if all(merit(scores["valid"]) > merit(run["scores"]["valid"]) for run in checkpoint.runs):
                    checkpoint.best = weights
                checkpoint.runs.append({"seed": seed, "scores": scores, "stages": rounds})

    def _run(self, seed: int) -> Scores:
        return self._fit_round(seed, self.feed)

    def _fit_round(self, seed: int, feed: Feed) -> Scores:
        """Fit the run's next round into the checkpoint. Only the last round is scored."""
        number, sizes = len(self.checkpoint.rounds), self.sizes
        seed_torch(self.device, seed, number)
        half = half_type(self.device, self.settings.mixed_precision and self.may_use_half_precision)
        stopping = Stopping(sizes.patience, self.lenient_stopping)
        loop = EpochLoop(self._network(), feed, self.objective, sizes, stopping, self.settings.select, half)
        fitted = loop.run(self.epochs[number], (seed, number), self.checkpoint, self.advance)
        self.checkpoint.rounds.append(fitted)
        return self._scores(loop) if number == len(self.epochs) - 1 else {}

    def _scores(self, loop: EpochLoop) -> Scores:
        score, labels_of = self.problem.final_score, self.objective.labels_of
        return {split: score(labels_of(split), loop.outputs(split)[0]) for split in self.problem.scored}

    def _learnt(self) -> Arrays:
        rounds = enumerate(self.checkpoint.best)
        arrays = {f"weights-{i}": {name: value.numpy() for name, value in each.items()} for i, each in rounds}
        return arrays | ({"scaling": vars(self.scaling)} if self.scaling else {})

    @contextmanager
    def restored(self, model: SavedModel, store: Store) -> Iterator[Predictor]:
        self.scaling = Scaling(**model.arrays["scaling"]) if "scaling" in model.arrays else None
        rounds = [model.arrays[f"weights-{i}"] for i in range(self.spec.rounds)]
        with torch_session(self.runtime) as self.device:
            yield self._predictor(rounds, model, store)

    def _predictor(self, rounds: list[Any], model: SavedModel, store: Store) -> Predictor:
        return self._scorer(rounds[-1]).predictor()

    def _scorer(self, weights: Weights, label_hop: Matrix | None = None) -> Scorer:
        arguments = [self.inputs, *self._label_inputs(label_hop)]
        return Scorer(self._network(weights).eval(), arguments, Uploader(self.device, self.scaling))

    def _network(self, weights: Weights | None = None) -> nn.Module:
        network = pkgutil.resolve_name(self.spec.network)(self.settings, self.sizes, self.shape)
        if weights:
            network.load_state_dict({name: torch.as_tensor(value) for name, value in weights.items()})
        return network.to(self.device)
