"""New data as a model must see it: described like its own store, and with its training labels by id."""

import logging
import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from hopstream.stages.dataset import Dataset, Sizes, Source
from hopstream.stages.sources.join.blocks import (
    BlockWriter,
    Conversions,
    ConvertingSource,
    dataset_of,
)
from hopstream.stages.sources.join.listing import array_listing
from hopstream.stages.sources.join.nodes import ComputedRows, Nodes
from hopstream.stages.sources.targets.split_arrays import mask_of
from hopstream.storage.errors import InputError
from hopstream.storage.labels.coding import AMOUNTS, NO_SPLIT, kind_of
from hopstream.storage.machine.runtime import Runtime
from hopstream.storage.node_types import TYPES
from hopstream.storage.preparation import Preparation
from hopstream.storage.schema import NODE_IDS, PROJECTION
from hopstream.storage.store import SPLITS
from hopstream.storage.workdir_view import WorkdirView

log = logging.getLogger("hopstream")

# A source takes these from `propagate.like` itself, so that a difference still shows in its store.
OWN_KEYS = ("encoders", "random_features", PROJECTION, TYPES)
TRAIN, TEST = SPLITS.index("train"), SPLITS.index("test")
LEAST_SHARE_FOUND = 0.5


class NoTrainingNodeError(Exception):
    """The new graph has none of the nodes whose labels the model was trained on."""


@dataclass(frozen=True)
class TrainedLabels:
    """Its rows are those of the trained store."""

    identity: Any
    splits: Mapping[str, Callable[[], Iterable[np.ndarray]]]  # each gives its rows in batches
    labels_of: Callable[[np.ndarray], np.ndarray]  # for ascending training rows
    classes: int
    class_names: list[str] | None


class NewData(ConvertingSource):
    """`source` has no labels of its own."""

    def __init__(self, source: Source, like: Preparation, labels: TrainedLabels | None) -> None:
        self.source, self.like, self.trained, self.labels = source, like, like.store, labels

    def sizes(self) -> Sizes:
        if self.labels is None:
            return self.source.sizes()
        tasks = math.prod(self.labels.labels_of(np.arange(0)).shape[1:])
        return replace(self.source.sizes(), labelled=True, classes=self.labels.classes, tasks=tasks)

    def read(self, workdir: WorkdirView, runtime: Runtime) -> Dataset:
        dataset = self._described(dataset_of(self.source, workdir, runtime))
        return self._labelled(dataset, self.labels, Conversions(workdir, runtime)) if self.labels else dataset

    def _described(self, dataset: Dataset) -> Dataset:
        schema, width = self.trained.schema, self.like.features().width
        if dataset.features.shape[1] != width:
            raise InputError(
                f"{dataset.features.name} has {dataset.features.shape[1]:,} feature columns, but the model "
                f"was trained on {width:,}. Give the same, or choose them with source.features.columns."
            )
        if dataset.edges.weighted != self.like.weighted:
            cause = "has no weights, but the model was trained with some. Give them in source.edges.weight"
            if dataset.edges.weighted:
                cause = "has weights, but the model was trained without. Set source.edges.weight=none"
            raise InputError(f"{dataset.edges.name} {cause}.")
        description = {key: value for key, value in schema.dataset.items() if key not in OWN_KEYS}
        description |= {key: value for key, value in dataset.description.items() if key in OWN_KEYS}
        return replace(dataset, labels=None, splits=None, class_names=None, description=description)

    def _labelled(self, dataset: Dataset, labels: TrainedLabels, cache: Conversions) -> Dataset:
        convert, name = partial(self._match, labels, dataset, cache), "the training labels"
        nodes = dataset.node_ids.identity if dataset.node_ids else dataset.labelled_nodes
        recipe = {"labels": labels.identity, "of": self.trained.members[NODE_IDS], "nodes": nodes}
        values, roles = (cache.rows("trained-labels", recipe, convert, a, name) for a in ("labels", "roles"))
        if cache.is_writable:
            _report_overlap(values.artefact.info["found"], values.artefact.info["trained"])
        return replace(
            dataset,
            labels=values,
            splits={split: mask_of(roles, split) for split in ("train", "test")},
            class_names=labels.class_names,
            classes=labels.classes,
            amounts=kind_of(values) is AMOUNTS,
        )

    def _match(
        self, known: TrainedLabels, dataset: Dataset, cache: Conversions, out: BlockWriter
    ) -> dict[str, int]:
        """Validation and test nodes lose their labels, and make up the test split together."""
        ids, none = self.trained.array(NODE_IDS), known.labels_of(np.arange(0))
        count, row_bytes = dataset.labelled_nodes, none.itemsize * math.prod(none.shape[1:])
        cache.runtime.working_memory("matching the training labels", len(ids) + count * (1 + row_bytes))
        before, roles = np.full(len(ids), NO_SPLIT, np.int8), np.full(count, NO_SPLIT, np.int8)
        for split, batches in known.splits.items():
            for rows in batches():
                before[rows] = TRAIN if split == "train" else TEST
        labels = np.full((count, *none.shape[1:]), kind_of(none).unknown, none.dtype)
        numbering = Nodes(count, dataset.node_ids, "the new graph").numbering("drop", cache)
        first, trained = 0, array_listing(ComputedRows("the trained ids", len(ids), ids.take, None))
        for _, (nodes,) in numbering.look_up(trained):
            present = np.flatnonzero(nodes >= 0)
            roles[nodes[present]] = before[first + present]
            training = present[before[first + present] == TRAIN]
            labels[nodes[training]] = known.labels_of(first + training)
            first += len(nodes)
        out.add("labels", labels)
        out.add("roles", roles)
        return {
            "found": int(np.count_nonzero(roles == TRAIN)),
            "trained": int(np.count_nonzero(before == TRAIN)),
        }


def _report_overlap(found: int, trained: int) -> None:
    if not found:
        raise NoTrainingNodeError
    counts = f"{found:,} of the model's {trained:,} training nodes are in the new graph"
    if found < LEAST_SHARE_FOUND * trained:
        log.warning("Only %s, so it has fewer labels to propagate than it was trained with.", counts)
    else:
        log.info("%s. Their labels are propagated.", counts)
