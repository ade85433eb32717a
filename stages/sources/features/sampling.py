"""Draws a sample of each column in one pass, in bounded memory.

A row's id decides whether it is drawn, so the sample does not depend on the order of the rows, on their
batches or on the file's format.
"""

from collections.abc import Iterable
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hopstream.stages.sources.encoders.interface import Sample
from hopstream.stages.sources.encoders.values import emptied
from hopstream.stages.sources.formats.tables.cells import is_text
from hopstream.stages.sources.join.id_keys import keys_of
from hopstream.stages.sources.join.listing import IdBatch

# In cells. One that is longer than CELL_BYTES counts as several.
COLUMN_CELLS, TABLE_CELLS, LEAST_CELLS, CELL_BYTES = 1 << 15, 1 << 20, 256, 128


def draw_samples(batches: Iterable[IdBatch], columns: int) -> list[Sample]:
    """The values of `batches` are Arrow record batches of `plain_cells`."""
    size = min(COLUMN_CELLS, max(LEAST_CELLS, TABLE_CELLS // columns))
    drawn, rows = [_LowestKeys(size) for _ in range(columns)], 0
    for batch in batches:
        keys = _random_keys(batch.ids[0] if batch.ids else pa.array(np.arange(rows, rows + batch.rows)))
        for column, cells in zip(drawn, batch.values.columns, strict=True):
            column.add(emptied(cells), keys)
        rows += batch.rows
    return [Sample(column.trimmed(), column.filled, rows) for column in drawn]


def sample_of(cells: Any) -> Sample:
    """All of a few cells."""
    filled = emptied(cells).drop_null()
    return Sample(filled, len(filled), len(cells))


def with_values(sample: Sample, cells: Any) -> Sample:
    """The sample, with one more cell for each value of the text `cells` that it lacks."""
    if not (is_text(sample.cells) and is_text(cells)):
        return sample
    values = emptied(cells).drop_null().unique()
    lacking = values.filter(pc.invert(pc.is_in(values, sample.cells)))
    return sample._replace(cells=pa.concat_arrays([sample.cells, lacking[: len(sample.cells)]]))


def _random_keys(ids: Any) -> np.ndarray:
    keys = np.zeros(len(ids), np.uint64)
    for word in (*keys_of(ids).T, np.uint64(0)):
        keys = (keys ^ (keys >> np.uint64(31)) ^ word) * np.uint64(0xBF58476D1CE4E5B9)
    return keys


class _LowestKeys:
    """The cells with the lowest keys, among those that are not empty."""

    def __init__(self, size: int) -> None:
        self.size, self.filled = size, 0
        self.limit = np.uint64(2**64 - 1)  # the lowest key that has been dropped
        self.keys: list[np.ndarray] = []
        self.cells: list[Any] = []
        self.held = 0

    def add(self, cells: Any, keys: np.ndarray) -> None:
        self.filled += len(cells) - cells.null_count
        rows = np.flatnonzero((keys < self.limit) & cells.is_valid().to_numpy(zero_copy_only=False))
        if rows.size:
            self.keys.append(keys[rows])
            self.cells.append(cells.take(rows))
            self.held += _sizes(self.cells[-1]).sum()
        if self.held > 1.5 * self.size or len(self.cells) > 16:
            self.trimmed()

    def trimmed(self) -> Any:
        """Drop what does not fit, and give the rest in the order of their keys."""
        if not self.cells:
            return pa.array([], pa.string())
        keys, cells = np.concatenate(self.keys), _joined(self.cells)
        order = np.argsort(keys, kind="stable")
        totals = np.cumsum(_sizes(cells)[order])
        count = max(1, int(np.searchsorted(totals, self.size, side="right")))
        if count < len(order):
            self.limit = keys[order[count]]
            count = max(1, int(np.count_nonzero(keys < self.limit)))  # equal keys stay or go together
        kept = order[:count]
        self.keys, self.cells, self.held = [keys[kept]], [cells.take(kept)], totals[count - 1]
        return self.cells[0]


def _sizes(cells: Any) -> np.ndarray:
    if is_text(cells):
        return 1 + pc.binary_length(cells).to_numpy() // CELL_BYTES
    return np.full(len(cells), 1 + cells.nbytes // len(cells) // CELL_BYTES)


def _joined(pieces: list[Any]) -> Any:
    """The parts of a table may give one column different types, such as integers and floats."""
    try:
        tables = [pa.table({"cells": piece}) for piece in pieces]
        return pa.concat_tables(tables, promote_options="permissive")["cells"].combine_chunks()
    except pa.ArrowException:
        return pa.concat_arrays([piece.cast(pa.string()) for piece in pieces])
