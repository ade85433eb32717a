"""The kept rows, and the store's members that describe them: ids, labels and splits."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from hopstream.stages.dataset import Dataset, Members
from hopstream.stages.examples import id_batches
from hopstream.stages.selection import Selection, filtered
from hopstream.stages.targets import BATCH_VALUES, NO_SPLIT, NodeTargets, labels_recipe, node_numbers
from hopstream.storage.errors import InputError
from hopstream.storage.schema import LABELS, NODE_IDS, split_member
from hopstream.storage.store import SPLITS
from hopstream.storage.workdir import Batches, Workdir


def kept_recipe(dataset: Dataset, targets: dict[str, Any], keep: str | Path) -> Any:
    if keep == "all":
        return dataset.typed and {"first": dataset.labelled_nodes, "nodes": dataset.nodes}
    if dataset.kept is not None:
        return {"propagate.keep": dataset.kept.identity, "nodes": dataset.nodes}
    # Given splits decide the rows by themselves, so that new labels leave the hops alone.
    return {"propagate.keep": targets["source.splits"] if dataset.splits else targets, "nodes": dataset.nodes}


def kept_rows(
    dataset: Dataset, targets: NodeTargets | None, keep: str | Path, workdir: Workdir
) -> Selection | None:
    """The nodes that `propagate.keep` selects; None if all are kept."""
    if keep == "all" and not dataset.typed:
        return None
    if keep == "splits" and targets is None:
        raise InputError("propagate.keep=splits needs source.labels or source.splits. Give one, or keep all.")
    recipe = kept_recipe(dataset, targets.recipe if targets else {}, keep)
    if found := Selection.reuse(recipe, workdir):
        return found
    mask = np.zeros(dataset.nodes, np.bool_)
    if keep == "all":
        mask[: dataset.labelled_nodes] = True
    elif dataset.kept is not None:
        for nodes in node_numbers(dataset.kept, dataset.labelled_nodes):
            mask[nodes] = True
    elif targets is not None:
        np.not_equal(targets.roles.read_rows(), NO_SPLIT, out=mask)
    if not mask.any():
        raise InputError(f"propagate.keep={keep} names no node. List at least one, or keep all.")
    return Selection.save(recipe, mask, workdir)


def node_members(
    dataset: Dataset, targets: NodeTargets | None, kept: Selection | None, workdir: Workdir
) -> Members:
    members: Members = {}
    mask = kept.mask() if kept else None
    rows = kept.count if kept else dataset.nodes

    def add(
        name: str, source: Any, shape: tuple[int, ...], dtype: Any, read: Batches, **options: Any
    ) -> None:
        recipe = {name: source, "rows": kept and kept.recipe}
        members[name] = recipe, workdir.array("member", recipe, shape, dtype, read, **options)

    ids = dataset.node_ids
    identity, dtype = (ids.identity, ids.dtype) if ids else (dataset.nodes, np.int64)
    add(NODE_IDS, identity, (rows,), dtype, lambda: filtered(id_batches(ids, dataset.nodes), mask))
    if targets is None:
        return members
    if (labels := targets.labels) is not None:
        source, shape = [labels_recipe(dataset), dataset.class_names], (rows, *labels.shape[1:])
        attributes = {"classes": targets.classes, "class_names": dataset.class_names}
        metadata = {"dimensions": ("node", "task"), "attributes": attributes}
        add(LABELS, source, shape, labels.dtype, lambda: filtered(labels.batches(), mask), **metadata)
    roles = np.concatenate(list(filtered(targets.roles.batches(), mask)))
    for role, name in enumerate(SPLITS):
        count = sum(map(len, _positions(roles, role)))
        positions = partial(_positions, roles, role)
        add(split_member(name), targets.recipe, (count,), np.int64, positions, dimensions=(f"{name}_row",))
    return members


def _positions(roles: np.ndarray, role: int) -> Iterator[np.ndarray]:
    for start in range(0, len(roles), BATCH_VALUES):
        yield start + np.flatnonzero(roles[start : start + BATCH_VALUES] == role)
