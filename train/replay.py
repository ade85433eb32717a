"""Rebuilding a saved model over a store, with whatever propagation it needs."""

import logging

import numpy as np
import torch

from hopstream.storage.errors import InputError
from hopstream.storage.runtime import Runtime
from hopstream.storage.workdir import Workdir
from hopstream.training.defaults import END_TO_END
from hopstream.training.graph_access import GraphAccess
from hopstream.training.inference import Scorer, computed_array, label_seeds, restore_model, smoothed_logits
from hopstream.training.inputs import Inputs
from hopstream.training.matrices import Matrix, OwnMatrix, RowFunction
from hopstream.training.saved import Trained
from hopstream.training.stores import Store
from hopstream.training.targets import Labels, read_splits
from hopstream.training.whole_graph import load_whole_graph

log = logging.getLogger("hopstream")


def replay(
    trained: Trained,
    store: Store,
    inputs: Inputs,
    graph: GraphAccess | None,
    workdir: Workdir,
    runtime: Runtime,
    device: torch.device,
) -> tuple[RowFunction, RowFunction]:
    """Logits and embeddings, as functions of ascending rows."""
    design = trained.design
    if design.settings.model in END_TO_END:
        assert graph is not None
        whole = load_whole_graph(
            design.settings, design.tuning, design.shape, inputs, design.scaling, graph, runtime, device
        )
        with torch.no_grad():
            model = restore_model(design, trained.stages[0], device)
            logits = model(whole, torch.arange(store.rows, device=device)).cpu().numpy()
        return logits.__getitem__, inputs.take
    label_hop = _last_label_hop(trained, store, inputs, graph, workdir, runtime, device)
    scorer = Scorer(design, trained.stages[-1], inputs, label_hop, device)
    if design.settings.model == "mlp_ppr":
        assert graph is not None
        return smoothed_logits(scorer, design, graph, workdir, runtime).take, inputs.take
    return scorer.logits, scorer.embeddings


def _last_label_hop(
    trained: Trained,
    store: Store,
    inputs: Inputs,
    graph: GraphAccess | None,
    workdir: Workdir,
    runtime: Runtime,
    device: torch.device,
) -> Matrix | None:
    """The propagated labels that the last stage reads. Each stage's come from the stage before."""
    design, depth = trained.design, trained.design.label_hops
    if not depth:
        return None
    if store.labels is None:
        log.warning("%s has no labels to propagate, so gamlp goes by its hops alone.", store.location)
        return None
    labels = Labels(store)
    if (labels.classes, labels.class_names) != (design.shape.classes, trained.class_names):
        raise InputError(
            f"gamlp reads propagated labels, but {store.location} has other classes than it was trained on. "
            "Make the store with the same classes, or with no labels."
        )

    def propagated(teacher: Scorer | None) -> Matrix:
        if graph is None:
            raise InputError(
                f"The model reads label_hop_{depth}, which {store.location} lacks. "
                f"Make the store with propagate.label_hops={depth}."
            )
        splits: dict[str, np.ndarray] = read_splits(store, None, labels)
        values, shape = label_seeds(design, labels, splits, teacher), (store.rows, labels.classes)
        with computed_array(workdir, runtime, "Seeding labels", shape, values) as seeds:
            return OwnMatrix(graph.propagate_labels(seeds, depth))

    label_hop = store.label_hops.get(depth) or propagated(None)
    for weights in trained.stages[:-1]:
        label_hop = propagated(Scorer(design, weights, inputs, label_hop, device))
    return label_hop
