"""Rebuilding a saved model over a store, with whatever propagation it needs."""

import logging
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch

from hopstream.storage.errors import InputError
from hopstream.storage.runtime import Runtime
from hopstream.storage.store import SPLITS
from hopstream.storage.workdir import Workdir
from hopstream.training.data.matrices import Matrix, OwnMatrix, RowFunction
from hopstream.training.data.store import Store
from hopstream.training.data.targets import Labels, read_splits
from hopstream.training.fitting.inference import (
    Scorer,
    computed_array,
    label_seeds,
    restore_model,
    smoothed_logits,
)
from hopstream.training.fitting.saved import Trained
from hopstream.training.fitting.whole_graph import load_whole_graph
from hopstream.training.graph_access import GraphAccess
from hopstream.training.models.hyperparameters import END_TO_END
from hopstream.training.models.inputs import Inputs

log = logging.getLogger("hopstream")


@dataclass(frozen=True)
class Replay:
    trained: Trained
    store: Store
    inputs: Inputs
    graph: GraphAccess | None
    workdir: Workdir
    runtime: Runtime
    device: torch.device

    def functions(self) -> tuple[RowFunction, RowFunction]:
        """Logits and embeddings, as functions of ascending rows."""
        design, inputs, graph, device = self.trained.design, self.inputs, self.graph, self.device
        if design.settings.model in END_TO_END:
            assert graph is not None
            whole = load_whole_graph(
                design.settings,
                design.tuning,
                design.shape,
                inputs,
                design.scaling,
                graph,
                self.runtime,
                device,
            )
            with torch.no_grad():
                model = restore_model(design, self.trained.stages[0], device)
                logits = model(whole, torch.arange(self.store.rows, device=device)).cpu().numpy()
            return logits.__getitem__, inputs.take
        scorer = Scorer(design, self.trained.stages[-1], inputs, self._last_label_hop(), device)
        if design.settings.model == "mlp_ppr":
            assert graph is not None
            return smoothed_logits(scorer, design, graph, self.workdir, self.runtime).take, inputs.take
        return scorer.logits, scorer.embeddings

    def _last_label_hop(self) -> Matrix | None:
        """The propagated labels that the last stage reads. Each stage's come from the stage before."""
        trained, store, depth = self.trained, self.store, self.trained.design.label_hops
        if not depth:
            return None
        if (seeding := trained.seeding) and seeding["nodes"] == store.nodes_identity():
            splits, given = {name: seeding[name] for name in SPLITS}, seeding["train_labels"]
            stored = None
            labels_of: RowFunction = partial(_labels_at, splits["train"], given)
        elif store.labels is None:
            log.warning(
                "%s has no labels to propagate, so gamlp goes by its hops alone, which it was not trained "
                "to do. Give the store labels, or train with train.label_hops=0.",
                store.location,
            )
            return None
        else:
            labels, stored = self._stored_labels(), store.label_hops.get(depth)
            labels_of = labels.take
            splits = {} if stored and len(trained.stages) == 1 else read_splits(store, None, labels)
        label_hop = stored or self._propagated(labels_of, splits, None)
        for weights in trained.stages[:-1]:
            teacher = Scorer(trained.design, weights, self.inputs, label_hop, self.device)
            label_hop = self._propagated(labels_of, splits, teacher)
        return label_hop

    def _stored_labels(self) -> Labels:
        labels, trained = Labels(self.store), self.trained
        if (labels.classes, labels.class_names) != (trained.design.shape.classes, trained.class_names):
            raise InputError(
                f"gamlp reads propagated labels, but {self.store.location} has other classes than it was "
                "trained on. Make the store with the same classes, or with no labels."
            )
        return labels

    def _propagated(
        self, labels_of: RowFunction, splits: dict[str, np.ndarray], teacher: Scorer | None
    ) -> Matrix:
        design, depth = self.trained.design, self.trained.design.label_hops
        if self.graph is None:
            raise InputError(
                f"The model reads label_hop_{depth}, which {self.store.location} lacks. "
                f"Make the store with propagate.label_hops={depth}."
            )
        values = label_seeds(design, labels_of, splits, teacher)
        shape = (self.store.rows, design.shape.classes)
        with computed_array(self.workdir, self.runtime, "Seeding labels", shape, values) as seeds:
            return OwnMatrix(self.graph.propagate_labels(seeds, depth))


def _labels_at(labelled: np.ndarray, labels: np.ndarray, rows: np.ndarray) -> np.ndarray:
    return labels[np.searchsorted(labelled, rows)]
