"""Labelled nodes at dates, from the edges ahead of each cut or from a table."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any, NamedTuple, Protocol

import numpy as np

from hopstream.stages.dataset import Dataset, Examples, Timeline
from hopstream.stages.sources.join.blocks import BlockRows, BlockWriter, Conversions
from hopstream.stages.sources.targets.labels import Labels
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


class DatedLabels(Protocol):
    @property
    def name(self) -> str: ...

    @property
    def recipe(self) -> dict[str, Any]: ...

    @property
    def labels(self) -> Labels:
        """What they mean. Its `rows` are not read."""

    def batches(self) -> Iterator[ExampleBatch]:
        """In the order of node and date."""


def with_examples(
    dataset: Dataset, timeline: Timeline, given: DatedLabels, cache: Conversions
) -> tuple[Dataset, Timeline]:
    """Saves the examples that are in a split. They take the place of the data set's labels and splits."""
    name = given.name

    def convert(writer: BlockWriter) -> dict[str, Any]:
        sizes, cuts = np.zeros(len(SPLITS), np.int64), np.empty(0)
        for batch in _in_splits(given.batches()):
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

    nodes = cache.rows("source-examples", given.recipe | {"version": VERSION}, convert, "nodes", name)
    info = nodes.artefact.info
    dates, labels, previous, roles = (
        BlockRows(nodes.artefact, array, name, {array: nodes.identity}) for array in ExampleBatch._fields[1:]
    )
    splits = {split: mask_of(roles, split) for split, size in zip(SPLITS, info["sizes"], strict=True) if size}
    schema = timeline.schema._replace(examples=nodes.shape[0], cuts=info["cuts"])
    meaning, by_dates = given.labels, {"split": "date" if info["cuts"] > 1 else "random"}
    described = replace(
        dataset,
        labels=None,
        splits=None,
        class_names=meaning.names,
        amounts=meaning.amounts,
        classes=0 if meaning.amounts else 2,
        description=by_dates | meaning.description | dataset.description,
    )
    return described, timeline._replace(
        schema=schema, examples=Examples(nodes, dates, labels, previous, splits)
    )


def _in_splits(batches: Iterable[ExampleBatch]) -> Iterator[ExampleBatch]:
    for batch in batches:
        kept = batch.roles != NO_SPLIT
        yield ExampleBatch(*(rows[kept] for rows in batch._replace(nodes=batch.nodes.astype(np.uint32))))
