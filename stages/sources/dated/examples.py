"""Labelled nodes at dates, from the edges ahead of each cut or from a table."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np

from hopstream.stages.dataset import Examples
from hopstream.stages.sources.join.blocks import BlockRows, BlockWriter, Conversions
from hopstream.stages.sources.targets.split_arrays import mask_of
from hopstream.storage.errors import InputError
from hopstream.storage.labels.coding import NO_SPLIT
from hopstream.storage.store import SPLITS

# Raise this when the same files would give other examples.
VERSION = 1


class ExampleBatch(NamedTuple):
    nodes: np.ndarray
    dates: np.ndarray
    labels: np.ndarray
    previous: np.ndarray
    roles: np.ndarray


def saved_examples(
    recipe: dict[str, Any], batches: Callable[[], Iterable[ExampleBatch]], name: str, cache: Conversions
) -> tuple[Examples, dict[str, Any]]:
    """The examples that are in a split, and the `sizes` of the splits and the number of `cuts`."""

    def convert(writer: BlockWriter) -> dict[str, Any]:
        sizes, cuts = np.zeros(len(SPLITS), np.int64), np.empty(0)
        for batch in _in_splits(batches()):
            for array, rows in batch._asdict().items():
                writer.add(array, rows)
            sizes += np.bincount(batch.roles, minlength=len(SPLITS))
            cuts = np.union1d(cuts, batch.dates)
        if empty := [split for split, size in zip(SPLITS[:2], sizes, strict=False) if not size]:
            raise InputError(
                f"{name} give no example in the {empty[0]} split. Check source.splits, or shorten "
                "source.labels.ahead."
            )
        return {"sizes": sizes.tolist(), "cuts": len(cuts)}

    nodes = cache.rows("source-examples", recipe | {"version": VERSION}, convert, "nodes", name)
    info = nodes.artefact.info
    dates, labels, previous, roles = (
        BlockRows(nodes.artefact, array, name, {array: nodes.identity}) for array in ExampleBatch._fields[1:]
    )
    splits = {split: mask_of(roles, split) for split, size in zip(SPLITS, info["sizes"], strict=True) if size}
    return Examples(nodes, dates, labels, previous, splits), info


def _in_splits(batches: Iterable[ExampleBatch]) -> Iterator[ExampleBatch]:
    for batch in batches:
        kept = batch.roles != NO_SPLIT
        yield ExampleBatch(*(rows[kept] for rows in batch._replace(nodes=batch.nodes.astype(np.uint32))))
