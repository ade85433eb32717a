"""New data as a model must see it: described like its own store, and with its training labels by id."""

import logging
import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from hopstream.stages.dataset import Dataset, Rows, Sizes, Source
from hopstream.stages.source_settings import SourceSettings
from hopstream.stages.sources.join.blocks import BlockWriter, Conversions, ConvertingSource, dataset_of
from hopstream.stages.sources.join.listing import array_listing
from hopstream.stages.sources.join.nodes import ComputedRows, Nodes
from hopstream.stages.sources.newer_labels import Coding, read_newer
from hopstream.stages.sources.targets.labels import Labels
from hopstream.stages.sources.targets.split_arrays import mask_of
from hopstream.stages.targets import TEST, TRAIN
from hopstream.storage.errors import InputError
from hopstream.storage.labels.coding import AMOUNTS, NO_SPLIT
from hopstream.storage.machine.runtime import Runtime
from hopstream.storage.node_types import TYPES
from hopstream.storage.preparation import Preparation
from hopstream.storage.rows import RowArray
from hopstream.storage.schema import PROJECTION
from hopstream.storage.workdir_view import WorkdirView

log = logging.getLogger("hopstream")

# A source takes these from `propagate.like` itself, so that a difference still shows in its store.
OWN_KEYS = ("encoders", "random_features", PROJECTION, TYPES)
LEAST_SHARE_FOUND = 0.5


class NoTrainingNodeError(Exception):
    """The new graph has none of the nodes whose labels the model was trained on."""


@dataclass(frozen=True)
class TrainedLabels:
    """Its rows are those of the trained store."""

    identity: Any
    ids: RowArray
    splits: Mapping[str, Callable[[], Iterable[np.ndarray]]]  # each gives its rows in batches
    labels_of: Callable[[np.ndarray], np.ndarray]  # for ascending training rows
    knows_held_out: bool = False  # whether `labels_of` takes the other rows too


@dataclass
class NewData(ConvertingSource):
    """`source` has no labels of its own. `newer` are settings that name some."""

    source: Source
    like: Preparation
    coding: Coding
    labels: TrainedLabels | None = None
    newer: SourceSettings | None = None

    def sizes(self) -> Sizes:
        if not (self.labels or self.newer):
            return self.source.sizes()
        tasks = math.prod(self.coding.unknown(0).shape[1:])
        return replace(self.source.sizes(), labelled=True, classes=self.coding.classes, tasks=tasks)

    def read(self, workdir: WorkdirView, runtime: Runtime) -> Dataset:
        dataset = self._described(dataset_of(self.source, workdir, runtime))
        return (
            self._labelled(dataset, Conversions(workdir, runtime)) if self.labels or self.newer else dataset
        )

    def _described(self, dataset: Dataset) -> Dataset:
        schema, width = self.like.store.schema, self.like.features().width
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

    def _labelled(self, dataset: Dataset, cache: Conversions) -> Dataset:
        newer = read_newer(self.newer, self.source, dataset, cache) if self.newer else None
        convert, name = partial(self._match, newer, dataset, cache), "the training labels"
        recipe = {
            "labels": self.labels and [self.labels.identity, self.labels.ids.digest()],
            "newer": newer and [newer[1].identity, self.coding.classes, self.coding.names],
            "nodes": dataset.node_ids.identity if dataset.node_ids else dataset.labelled_nodes,
        }
        values, roles = (cache.rows("trained-labels", recipe, convert, a, name) for a in ("labels", "roles"))
        if cache.is_writable and newer:
            count, which = values.artefact.info["newer"], "new or changed " if self.labels else ""
            log.info("%s has %s %slabel(s).", newer[1].name, f"{count:,}", which)
        elif cache.is_writable:
            _report_overlap(values.artefact.info["found"], values.artefact.info["trained"])
        return replace(
            dataset,
            labels=values,
            splits={split: mask_of(roles, split) for split in ("train", "test")},
            class_names=self.coding.names,
            classes=self.coding.classes,
            amounts=self.coding.kind is AMOUNTS,
        )

    def _match(
        self, newer: tuple[Labels, Rows] | None, dataset: Dataset, cache: Conversions, out: BlockWriter
    ) -> dict[str, int]:
        """Validation and test nodes make up the test split together, so their labels are not propagated."""
        count, trained = dataset.labelled_nodes, len(self.labels.ids) if self.labels else 0
        row_bytes = self.coding.unknown(1).nbytes * (4 if newer else 1)
        cache.runtime.working_memory("matching the training labels", trained + count * (1 + row_bytes))
        labels, roles = self.coding.unknown(count), np.full(count, NO_SPLIT, np.int8)
        counts = {"trained": _fill(labels, roles, self.labels, dataset, cache) if self.labels else 0}
        counts["found"] = int(np.count_nonzero(roles == TRAIN))
        if newer:
            given, kind = self.coding.coded(*newer), self.coding.kind
            is_given = ~np.isnan(given) if kind is AMOUNTS else given >= 0
            is_new = (is_given & (given != labels)).reshape(count, -1).any(axis=1)
            np.copyto(labels, given, where=is_given)
            roles[is_new], counts["newer"] = TRAIN, int(is_new.sum())
        out.add("labels", labels)
        out.add("roles", roles)
        return counts


def _fill(
    labels: np.ndarray, roles: np.ndarray, known: TrainedLabels, dataset: Dataset, cache: Conversions
) -> int:
    """Give the trained nodes of the new graph their labels and roles. Returns how many had trained."""
    before = np.full(len(known.ids), NO_SPLIT, np.int8)
    for split, batches in known.splits.items():
        for rows in batches():
            before[rows] = TRAIN if split == "train" else TEST
    numbering = Nodes(len(roles), dataset.node_ids, "the new graph").numbering("drop", cache)
    first, trained = 0, array_listing(ComputedRows("the trained ids", len(before), known.ids.take, None))
    for _, (nodes,) in numbering.look_up(trained):
        present = np.flatnonzero(nodes >= 0)
        roles[nodes[present]] = before[first + present]
        labelled = present if known.knows_held_out else present[before[first + present] == TRAIN]
        labels[nodes[labelled]] = known.labels_of(first + labelled)
        first += len(nodes)
    return int(np.count_nonzero(before == TRAIN))


def _report_overlap(found: int, trained: int) -> None:
    if not found:
        raise NoTrainingNodeError
    counts = f"{found:,} of the model's {trained:,} training nodes are in the new graph"
    if found < LEAST_SHARE_FOUND * trained:
        log.warning("Only %s, so it has fewer labels to propagate than it was trained with.", counts)
    else:
        log.info("%s. Their labels are propagated.", counts)
