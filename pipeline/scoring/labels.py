"""The labels that a model propagates over new data."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from hopstream.stages.sources.new_data import TrainedLabels
from hopstream.storage.schema import DEFAULT_SERIES, LABELS, NODE_IDS, split_member
from hopstream.storage.store import SPLITS, HopStore
from hopstream.training.predicting.portable import has_own_labels
from hopstream.training.saved.model_folder import SavedModel


def label_series(model: SavedModel) -> set[str]:
    series = model.stores[0].get("series", {})
    return {name for name, info in series.items() if info["settings"].get("of") == "labels"}


def propagates_labels(model: SavedModel) -> bool:
    return bool(label_series(model) or model.design.label_hops or "smoothing" in model.arrays)


def narrowed(model: SavedModel, lacking: set[str]) -> SavedModel:
    """With only the series on record that its predictions depend on. Those `lacking` cannot be made."""
    if (used := model.design.spec.last_hops_used(model.arrays, lacking)) is None:
        return model
    series = {name: info for name, info in model.stores[0].get("series", {}).items() if name in used}
    return replace(model, stores=[model.stores[0] | {"series": series, "hops": used.get(DEFAULT_SERIES, 0)}])


def trained_labels(model: SavedModel, store: HopStore) -> TrainedLabels | None:
    """From the model if it was given others than its store's. None if a saved file has left them out."""
    arrays, identity, ids = model.arrays, model.recipe["labels or splits"], store.array(NODE_IDS)
    if not len(ids):
        return None
    if seeding := arrays.get("seeding"):
        rows, labels = {name: seeding[name] for name in SPLITS if name in seeding}, seeding["train_labels"]
    elif "smoothing" in arrays and not (model.design.label_hops or has_own_labels(model, store)):
        rows, labels = {"train": arrays["smoothing"]["rows"]}, arrays["smoothing"]["labels"]
    else:
        batches = {name: store.array(split_member(name)).batches for name in SPLITS}
        return TrainedLabels(identity, ids, batches, store.array(LABELS).take, knows_held_out=True)
    splits: dict[str, Any] = {name: partial(list, [each]) for name, each in rows.items()}
    return TrainedLabels(identity, ids, splits, lambda at: labels[np.searchsorted(rows["train"], at)])


def with_the_stores_labels(model: SavedModel) -> SavedModel:
    """A model that propagates the labels of whichever store it scores, and not any that it holds."""
    arrays = {name: each for name, each in model.arrays.items() if name != "seeding"}
    if "smoothing" in arrays:
        arrays["smoothing"] = arrays["smoothing"] | {"graph": np.array("")}
    return replace(model, arrays=arrays)
