"""A training job's data, opened and checked before torch is loaded."""

import logging
from pathlib import Path
from typing import Any, get_args

import numpy as np

from hopstream.storage.errors import InputError
from hopstream.storage.labels import known
from hopstream.storage.runtime import Runtime
from hopstream.training.data.matrices import Matrix
from hopstream.training.data.opening import open_store
from hopstream.training.data.store import Store
from hopstream.training.data.targets import Labels, Targets, read_splits, replaces_any, targets_identity
from hopstream.training.graph_access import GraphAccess
from hopstream.training.models import hyperparameters as defaults
from hopstream.training.models import needs
from hopstream.training.models.inputs import Inputs
from hopstream.training.settings import Metric, TrainSettings
from hopstream.training.tasks.metrics import OGB_METRICS

log = logging.getLogger("hopstream")

# Raised when the same settings would train another model, so that older results are not taken as current.
RECIPE_VERSION = 1


class Sources:
    """The stores of a job. Opening them reads no rows."""

    def __init__(self, store: str | Path, settings: TrainSettings, targets: Targets | None = None) -> None:
        self.settings, self.targets = settings, targets
        self.stores = [
            open_store(s, settings.arrays, settings.hop_axis) for s in (store, *settings.extra_stores)
        ]
        self.store = self.stores[0]
        self.inputs = Inputs(self.stores, settings)
        self.dataset: dict[str, Any] = self.store.schema.dataset if self.store.schema else {}
        # The store's label hops come from its own training split, which may be another's test split.
        usable = {} if replaces_any(targets) else self.store.label_hops
        self.label_hops = needs.label_hops_needed(settings)
        if self.label_hops and settings.label_hops is None and self.label_hops not in usable:
            self.label_hops = max(usable, default=self.label_hops if needs.needs_graph(settings) else 0)
        self.stored_label_hop: Matrix | None = usable.get(self.label_hops) if self.label_hops else None

    def recipe(self) -> dict[str, Any]:
        """What a trained model depends on. Moving a store of ours changes none of it."""
        stored = self.stored_label_hop
        uses_graph = needs.needs_graph(self.settings) or (self.label_hops and stored is None)
        return {
            "version": RECIPE_VERSION,
            "settings": self.settings.model_dump(
                mode="json", exclude={"extra_stores"}, exclude_defaults=True
            ),
            "hops": self.inputs.identity,
            "labels or splits": targets_identity(self.store, self.targets),
            "label hops": stored.identity if stored else self.label_hops,
            "graph": self.store.schema.inputs._asdict() if uses_graph and self.store.schema else None,
            "propagation": [how_made(store) for store in self.stores],
            "metric": [self.dataset.get("metric"), self.dataset.get("evaluator")],
        }


def how_made(store: Store) -> dict[str, Any] | None:
    """The settings that decide a hop's values; None for a store made elsewhere."""
    return store.schema and store.schema.propagation


def require_graph(settings: TrainSettings, store: Store, graph: GraphAccess | None) -> None:
    if not needs.needs_graph(settings):
        return
    if graph is None:
        what, other = (
            ("gamlp with train.rlu_epochs", "unset train.rlu_epochs")
            if settings.model == "gamlp"
            else (settings.model, "choose a model that reads hops alone, such as sgc or sign")
        )
        raise InputError(
            f"{what} needs the graph, which {store.location} does not hold. "
            f"Use `hopstream run` with the edges, or {other}."
        )
    if settings.model != "gamlp" and store.rows != graph.nodes:
        raise InputError(
            f"{settings.model} needs the features of all {graph.nodes:,} nodes, but {store.location} keeps "
            f"{store.rows:,}. Set propagate.keep=all."
        )


class Problem:
    """`splits` are the rows that training reads; `scored` names those whose score is reported."""

    def __init__(self, sources: Sources, graph: GraphAccess | None, on_test: bool) -> None:
        self.sources, self.settings, self.graph = sources, sources.settings, graph
        settings, store = self.settings, sources.store
        require_graph(settings, store, graph)
        self._check_label_hops()
        self.labels = Labels(store, sources.targets)
        self.splits = read_splits(store, sources.targets, self.labels)
        self._check_labels()
        tested = on_test and known(self.labels.take(self.splits["test"])).any()
        self.scored = ["valid", "test"] if tested else ["valid"]
        if not tested and needs.stage_count(settings) == 1:
            del self.splits["test"]
        self.rows = sum(map(len, self.splits.values()))
        inputs, stored, classes = sources.inputs, sources.stored_label_hop, self.labels.classes
        label_width = stored.shape[1] if stored else classes if sources.label_hops else 0
        self.shape = needs.Shape(inputs.blocks, inputs.width, classes, label_width, self.labels.multilabel)
        self.tuning = defaults.tuning(settings, train_rows=len(self.splits["train"]), columns=inputs.shape[1])
        self.metric = self._metric()
        self.evaluator: str | None = sources.dataset.get("evaluator")

    def spare_memory(self, runtime: Runtime) -> int:
        """What the budget leaves beyond the least that training needs. Refuses one that is too small."""
        scored = self.settings.model_copy(update={"metric": self.metric})
        least = needs.working_bytes(scored, self.tuning, self.shape, self.rows, runtime.threads)
        # The splits are among the bytes counted for each row, and are in memory already.
        least += self.sources.inputs.reader_memory - sum(rows.nbytes for rows in self.splits.values())
        task = f"training {self.settings.model} with batches of {self.tuning.batch_size:,}"
        return (
            runtime.working_memory(task, least, needs.libraries(self.settings, bool(self.evaluator))) - least
        )

    def _metric(self) -> str:
        named = self.settings.metric or self.sources.dataset.get("metric")
        metric = OGB_METRICS.get(named or "", named) or ("f1_micro" if self.labels.multilabel else "accuracy")
        if metric not in get_args(Metric):
            raise InputError(
                f"{self.sources.store.location} names the unknown metric {metric}. Set train.metric."
            )
        return metric

    def _check_label_hops(self) -> None:
        sources = self.sources
        if sources.label_hops and sources.stored_label_hop is None and self.graph is None:
            raise InputError(
                f"train.label_hops is {sources.label_hops}, but {sources.store.location} has no "
                f"label_hop_{sources.label_hops} made from these training labels. Make one with `hopstream "
                "run` and train.model=gamlp, or set train.label_hops=0."
            )
        if needs.label_hops_needed(self.settings) and not sources.label_hops:
            log.warning(
                "%s has no propagated labels for this training split, so gamlp trains on the hops alone.",
                sources.store.location,
            )

    def _check_labels(self) -> None:
        labels, train = self.labels, self.splits["train"]
        values = labels.take(train)
        if len(unlabelled := train[~known(values)]):
            raise InputError(
                f"{len(unlabelled):,} training nodes have no label in {labels.name}, such as node "
                f"{self.sources.store.ids(unlabelled[:1])[0]}. Label them, or take them out of the split."
            )
        if len(values) < 2 or (values == values[0]).all():
            raise InputError(
                f"Every training node has the same label in {labels.name}, so there is nothing to learn. "
                "Check the labels (-1 means unknown, not a class) and the training split."
            )
        if not known(labels.take(self.splits["valid"])).any():
            raise InputError(
                f"No validation node has a label in {labels.name}. Label some, or change the split."
            )
        if labels.multilabel and needs.stage_count(self.settings) > 1:
            raise InputError(
                f"train.rlu_epochs needs one class a node, but {labels.name} is multi-label. Unset it."
            )

    def labels_in(self, rows: np.ndarray, parts: dict[str, tuple[int, int]]) -> np.ndarray:
        """The labels of a table's `rows`. A split that is neither trained on nor scored stays unknown."""
        multilabel = self.labels.multilabel
        found = np.full(
            (len(rows), self.shape.classes) if multilabel else len(rows), -1, "i1" if multilabel else "i4"
        )
        for name in ("train", *self.scored):
            start, stop = parts[name]
            found[start + np.argsort(rows[start:stop])] = self.labels.take(self.splits[name])
        return found
