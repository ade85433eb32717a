"""Labels and splits over all nodes, checked before any long work starts."""

import logging
import math
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from hopstream.stages.dataset import Dataset, Rows
from hopstream.storage.artefact import fingerprint
from hopstream.storage.errors import InputError
from hopstream.storage.labels.coding import NO_SPLIT, ONE_CLASS, kind_of, known
from hopstream.storage.labels.default_split import ID_BATCH_ROWS, drawn_roles, roles_by_id
from hopstream.storage.machine.runtime import MIB, Runtime
from hopstream.storage.migration import earlier_work
from hopstream.storage.rows import RowArray
from hopstream.storage.store import SPLITS
from hopstream.storage.workdir import Workdir

log = logging.getLogger("hopstream")

BATCH_VALUES = 1 << 19
TRAIN, VALID, TEST = map(SPLITS.index, ("train", "valid", "test"))


@dataclass(frozen=True)
class NodeTargets:
    recipe: dict[str, Any]
    labels: RowArray | None  # as their `LabelKind` codes them
    roles: RowArray  # (node,) int8: a position in SPLITS, or NO_SPLIT

    @property
    def classes(self) -> int:
        """The number of classes, tasks or targets; 0 without labels."""
        return self.labels.info["classes"] if self.labels else 0

    @property
    def seed_columns(self) -> int:
        """The width of the labels as they are propagated."""
        return self.classes * kind_of(self.labels).seed_terms if self.labels else 0


def targets_memory(nodes: int) -> int:
    return 3 * nodes + min(48 * MIB, 100 * nodes)


def labels_recipe(dataset: Dataset) -> dict[str, Any]:
    recipe = {"source.labels": dataset.labels and dataset.labels.identity, "nodes": dataset.nodes}
    return recipe | ({"source.labels.kind": "number"} if dataset.amounts else {})


def targets_recipe(dataset: Dataset, seed: int) -> dict[str, Any]:
    given = dataset.splits and {name: rows.identity for name, rows in dataset.splits.items()}
    return labels_recipe(dataset) | {"source.splits": given or f"60/20/20 with seed {seed}"}


def read_targets(dataset: Dataset, seed: int, workdir: Workdir, runtime: Runtime) -> NodeTargets | None:
    if dataset.labels is None and not dataset.splits:
        return None
    runtime.working_memory("reading the labels and splits", targets_memory(dataset.nodes))
    labels = None if dataset.labels is None else _store_labels(dataset, dataset.labels, workdir)
    recipe, drawn = targets_recipe(dataset, seed), earlier_work(workdir).splits
    roles = RowArray.create(workdir.artefact("roles", recipe).path, (dataset.nodes,), np.int8)
    if not roles.finished:
        if dataset.splits:
            name = dataset.labels and dataset.labels.name
            batches = None if labels is None else labels.batches()
            given = given_roles(dataset.splits, dataset.labelled_nodes, dataset.node_ids, name, batches)
            roles.fill([given, np.full(dataset.nodes - len(given), NO_SPLIT, np.int8)])
        elif labels is not None:
            roles.fill(_default_roles(dataset, labels, seed, fingerprint(recipe) in drawn))
        roles.seal()
    return NodeTargets(recipe, labels, roles)


def _default_roles(dataset: Dataset, labels: RowArray, seed: int, drawn: bool) -> Iterator[np.ndarray]:
    classes, size = labels.info["classes"], min(labels.height, ID_BATCH_ROWS)
    if drawn:
        return drawn_roles(lambda size: labels.batches(size=min(labels.height, size)), classes, seed)

    def with_ids() -> Iterator[tuple[np.ndarray, np.ndarray]]:
        ids = dataset.node_ids.batches(0, size) if dataset.node_ids else iter(())
        for number, batch in enumerate(labels.batches(size=size)):
            yield batch, next(ids, number * size + np.arange(len(batch)))

    return roles_by_id(with_ids, classes, seed)


def _store_labels(dataset: Dataset, given: Rows, workdir: Workdir) -> RowArray:
    if given.shape[0] != (nodes := dataset.labelled_nodes):
        raise InputError(
            f"{given.name} has {given.shape[0]:,} rows, but {dataset.features.name} has {nodes:,}. "
            "Give one label for every node, with -1 where it is unknown."
        )
    kind, tasks = dataset.label_kind, math.prod(given.shape[1:])
    shape = (dataset.nodes, *given.shape[1:])[: 1 if kind is ONE_CLASS else 2]
    labels = RowArray.create(workdir.artefact("labels", labels_recipe(dataset)).path, shape, kind.dtype)
    if labels.finished:
        return labels
    height, columns, labelled = max(1, BATCH_VALUES // tasks), 0, 0

    def checked() -> Iterator[np.ndarray]:
        nonlocal columns, labelled
        for number, batch in enumerate(given.batches(0, height)):
            values = kind.coded(batch, given.name, number * height)
            columns, labelled = max(columns, kind.columns(values)), labelled + int(kind.known(values).sum())
            yield values
        for first in range(nodes, dataset.nodes, height):
            yield np.full((min(height, dataset.nodes - first), *shape[1:]), kind.unknown, kind.dtype)

    labels.fill(checked())
    if not labelled:
        raise InputError(f"{given.name} labels no node. Give some labels, or leave source.labels out.")
    if labelled < nodes and "valid" in (dataset.splits or SPLITS):  # new data has no such split
        log.info("%s leaves %s of %s nodes unlabelled.", given.name, f"{nodes - labelled:,}", f"{nodes:,}")
    labels.seal({"classes": max(columns, len(dataset.class_names or ()), dataset.classes)})
    return labels


def node_numbers(listing: Rows, nodes: int) -> Iterator[np.ndarray]:
    """The nodes that a list of node numbers or a boolean mask names, in batches."""
    is_mask = listing.dtype == np.bool_
    if listing.shape[1:] not in ((), (1,)) or (listing.shape[0] and listing.dtype.kind not in "biu"):
        raise InputError(
            f"{listing.name} holds {listing.dtype} values of shape {listing.shape}. "
            "Save a list of integer node ids, or a boolean mask."
        )
    if is_mask and listing.shape[0] != nodes:
        raise InputError(
            f"{listing.name} is a mask of {listing.shape[0]:,} rows, but there are {nodes:,} nodes. "
            "Give one value for every node."
        )
    for number, batch in enumerate(listing.batches(0, BATCH_VALUES)):
        batch, first = batch.reshape(-1), number * BATCH_VALUES
        if is_mask:
            yield first + np.flatnonzero(batch)
            continue
        if (outside := np.flatnonzero((batch < 0) | (batch >= nodes))).size:
            raise InputError(
                f"{listing.name}: entry {first + outside[0]:,} (counting from 0) names node "
                f"{batch[outside[0]]}, but the nodes are 0 to {nodes - 1:,}. Correct or remove it."
            )
        yield batch.astype(np.int64)


def given_roles(
    splits: Mapping[str, Rows],
    count: int,
    ids: Rows | None = None,
    labels_name: object = None,
    labels: Iterable[np.ndarray] | None = None,
) -> np.ndarray:
    """The roles of the first `count` nodes. `labels` gives their coded labels in batches."""
    roles = np.full(count, NO_SPLIT, np.int8)
    labelled = None if labels is None else np.concatenate([known(batch) for batch in labels])
    for name, listing in splits.items():
        role = SPLITS.index(name)
        for nodes in node_numbers(listing, count):
            if (taken := nodes[(roles[nodes] != NO_SPLIT) & (roles[nodes] != role)]).size:
                other = SPLITS[roles[taken[0]]]
                raise InputError(
                    f"Node {user_id(ids, taken[0])} is in both the {other} split ({splits[other].name}) "
                    f"and the {name} split ({listing.name}). Splits may not overlap: remove it from one."
                )
            # Test labels may be withheld.
            if labelled is not None and name != "test" and not labelled[nodes].all():
                node = nodes[~labelled[nodes]][0]
                raise InputError(
                    f"{listing.name}: node {user_id(ids, node)} of the {name} split has no label in "
                    f"{labels_name}. Label it, or remove it from the split. If "
                    "its label is -1 and that is a class, set source.labels.unknown=[]."
                )
            roles[nodes] = role
    return roles


def user_id(ids: Rows | None, node: int) -> Any:
    """Of one node, without a pass over the others. Without `ids`, nodes go by their numbers."""
    return int(node) if ids is None else next(ids.batches(int(node), 1)).tolist()[0]
