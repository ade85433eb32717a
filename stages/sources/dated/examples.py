"""Labelled nodes at dates, from the edges ahead of each cut or from a table."""

from dataclasses import replace
from typing import Any

import numpy as np

from hopstream.stages.dataset import Dataset, Examples, Timeline
from hopstream.stages.sources.dated.cut_labels import CutLabels
from hopstream.stages.sources.dated.events import ExampleBatch
from hopstream.stages.sources.dated.table_labels import TableLabels
from hopstream.stages.sources.join.blocks import BlockRows, BlockWriter, Conversions
from hopstream.stages.sources.targets.split_arrays import mask_of
from hopstream.storage.errors import InputError
from hopstream.storage.labels.coding import NO_SPLIT
from hopstream.storage.store import SPLITS

# Raise this when the same files would give other examples.
VERSION = 1


def with_examples(
    dataset: Dataset, timeline: Timeline, given: CutLabels | TableLabels, cache: Conversions
) -> tuple[Dataset, Timeline]:
    """Saves the examples that are in a split. They take the place of the data set's labels and splits."""
    name = given.name

    def convert(writer: BlockWriter) -> dict[str, Any]:
        sizes, cuts = np.zeros(len(SPLITS), np.int64), np.empty(0)
        for listed in given.batches():
            kept = listed.roles != NO_SPLIT
            batch = ExampleBatch(listed.nodes[kept].astype(np.uint32), *(rows[kept] for rows in listed[1:]))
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
