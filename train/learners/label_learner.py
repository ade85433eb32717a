"""Fits a network that also reads propagated training labels, in one round or several.

Each further round propagates, and learns from, the confident predictions of the round before, its teacher.
This is GAMLP's reliable label utilisation (RLU).
"""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import numpy as np

from hopstream.storage.errors import InputError
from hopstream.storage.store import SPLITS
from hopstream.training.data.matrices import Matrix, OwnMatrix, RowFunction
from hopstream.training.data.store import Store
from hopstream.training.data.targets import Labels, read_splits, replaces_any
from hopstream.training.fitting.learner import Predictor
from hopstream.training.learners.scorer import Scorer
from hopstream.training.learners.torch_learner import Scores, TorchLearner
from hopstream.training.saved.model_folder import Arrays, SavedModel

log = logging.getLogger("hopstream")


class LabelLearner(TorchLearner):
    # The labels that are propagated: the rows of each split, and the labels of training rows.
    splits: dict[str, np.ndarray]
    labels_of: RowFunction

    @property
    def _seed_columns(self) -> int:
        return self.shape.classes * self.shape.task.kind.seed_terms

    def _first_label_hop(self) -> Matrix | None:
        self.splits, self.labels_of = self.problem.splits, self.problem.labels.take
        stored = self.problem.sources.stored_label_hop
        self.first_label_hop = stored or (self._propagated(None) if self.design.label_hops else None)
        return self.first_label_hop

    def _run(self, seed: int) -> Scores:
        finished, label_hop = self.checkpoint.rounds, self.first_label_hop
        scores = {} if finished else self._fit_round(seed, self.feed)
        for number in range(1, self.spec.rounds):
            teacher = self._scorer(finished[number - 1]["weights"], label_hop)
            with self.gatherer.temporarily():
                with self._seeded(teacher) as (seeds, label_hop):
                    feed = None if number < len(finished) else self._loader(label_hop, seeds)
                scores = self._fit_round(seed, feed) if feed else {}
                del feed
        return scores

    def _learnt(self) -> Arrays:
        """Labels that were given apart from the store are saved too, since predicting propagates them."""
        if not (self.design.label_hops and replaces_any(self.problem.sources.targets)):
            return super()._learnt()
        labels, nodes = self.labels_of(self.splits["train"]), self.problem.sources.store.nodes_identity()
        return super()._learnt() | {
            "seeding": self.splits | {"train_labels": labels, "nodes": np.array(nodes)}
        }

    def _predictor(self, rounds: list[Any], model: SavedModel, store: Store) -> Predictor:
        label_hop = self._label_hop_of(model, store) if self.design.label_hops else None
        for weights in rounds[:-1] if label_hop else ():
            label_hop = self._propagated(self._scorer(weights, label_hop))
        return self._scorer(rounds[-1], label_hop).predictor()

    def _label_hop_of(self, model: SavedModel, store: Store) -> Matrix | None:
        """What the first round reads when `store` is scored."""
        if (seeding := model.arrays.get("seeding")) and seeding["nodes"] == store.nodes_identity():
            self.splits = {name: seeding[name] for name in SPLITS if name in seeding}
            self.labels_of = lambda rows: seeding["train_labels"][np.searchsorted(seeding["train"], rows)]
            return self._propagated(None)
        if store.labels is None:
            log.warning(
                "%s has no labels to propagate, so gamlp goes by its hops alone, which it was not trained "
                "to do. Give the store labels, or train with train.label_hops=0.",
                store.location,
            )
            return None
        labels, stored = Labels(store), store.label_hops.get(self.design.label_hops)
        if (labels.classes, labels.class_names) != (self.shape.classes, model.class_names):
            raise InputError(
                f"gamlp reads propagated labels, but {store.location} has other classes than it was "
                "trained on. Make the store with the same classes, or with no labels."
            )
        if not stored or self.spec.rounds > 1:
            self.splits, self.labels_of = _splits_of(store, labels), labels.take
        return stored or self._propagated(None)

    def _propagated(self, teacher: Scorer | None) -> Matrix | None:
        if self.graph is None:
            raise InputError(
                f"The model reads label_hop_{self.design.label_hops}, which {self.inputs.name} lacks. "
                f"Make the store with propagate.label_hops={self.design.label_hops}."
            )
        with self._seeded(teacher) as (_, label_hop):
            return label_hop

    @contextmanager
    def _seeded(self, teacher: Scorer | None) -> Iterator[tuple[Matrix, Matrix | None]]:
        """The labels before and after propagation. The first last only as long as the context."""
        others = np.sort(np.concatenate([rows for name, rows in self.splits.items() if name != "train"]))
        values = partial(self._seeds, others=others, teacher=teacher)
        with self.per_class_array("Seeding labels", values, self._seed_columns) as seeds:
            depth = self.design.label_hops
            spread = self.graph.propagate_labels(seeds, depth) if depth and self.graph else None
            yield OwnMatrix(seeds), None if spread is None else OwnMatrix(spread)

    def _seeds(self, rows: np.ndarray, others: np.ndarray, teacher: Scorer | None) -> np.ndarray:
        """For consecutive `rows`: the training labels, and the teacher's confident guesses on `others`."""
        task, bounds = self.shape.task, [rows[0], rows[-1] + 1]
        train, guessed = (
            each[slice(*np.searchsorted(each, bounds))] for each in (self.splits["train"], others)
        )
        seeds = np.zeros((len(rows), self._seed_columns), np.float32)
        seeds[train - rows[0]] = task.kind.seeds(self.labels_of(train), range(self._seed_columns))
        if teacher and len(guessed):
            chances = task.expected(teacher.logits(guessed) / self.settings.rlu_temperature)
            reliable = chances.max(axis=1) > self.settings.rlu_threshold
            seeds[guessed[reliable] - rows[0]] = chances[reliable]
        return seeds


def _splits_of(store: Store, labels: Labels) -> dict[str, np.ndarray]:
    """A store of ours that holds new data has no validation split, which `read_splits` would refuse."""
    if store.schema is None:
        return read_splits(store, None, labels)
    return {name: rows.take(np.arange(rows.shape[0])) for name, rows in store.splits.items()}
