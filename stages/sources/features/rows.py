"""Reads feature rows from a table, and sorts feature rows by node number."""

import logging
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from hopstream.stages.sources.encoders.lists import list_values
from hopstream.stages.sources.features import long_form
from hopstream.stages.sources.formats import words
from hopstream.stages.sources.formats.tables.cells import FLOAT32_MAX, NotNumberError, numbers
from hopstream.stages.sources.formats.tables.table import Table
from hopstream.stages.sources.formats.tables.table_part import Cells, Place
from hopstream.stages.sources.formats.tables.vectors import are_vectors
from hopstream.stages.sources.join.blocks import BlockWriter
from hopstream.stages.sources.join.listing import IdBatch, Listing, in_column
from hopstream.stages.sources.join.numbering import Numbering
from hopstream.stages.sources.join.opened import ColumnSelection
from hopstream.stages.sources.targets.columns import is_time
from hopstream.storage.errors import InputError

log = logging.getLogger("hopstream")

BUCKET_BYTES = 8 << 20
SLICE_VALUES = 1 << 20


def feature_listing(selection: ColumnSelection, allow_empty: bool, dtype: Any) -> Listing:
    """Batches of (rows, features), with NaN for an empty cell if those are allowed."""
    table, titles, widths = selection.table, selection.titles, selection.widths
    lists = [are_vectors(table.cells(column)) for column in selection.values]
    owners = np.repeat(np.arange(len(titles)), widths)

    def checked(values: np.ndarray, place: Place) -> np.ndarray:
        bad = abs(values) > FLOAT32_MAX if allow_empty else ~(abs(values) <= FLOAT32_MAX)
        if bad.any():
            row, column = np.argwhere(bad)[0]
            cell = f"{place(row)}, {titles[owners[column]]}"
            if not np.isnan(values[row, column]):
                raise InputError(f"{cell} is infinite or too large for float32. Correct it.")
            raise NotNumberError(
                f"{cell} is empty or NaN. Fill it in, or set {table.setting}.empty to zero or mean, or "
                f"{table.setting}.vectorize=true to mark such cells."
            )
        return values.astype(dtype, order="C")

    def only_numbers(cells: Cells) -> np.ndarray:
        return checked(numbers(cells.columns, table.decimal, titles, cells.place), cells.place)

    def with_lists(batch: IdBatch) -> np.ndarray:
        pieces = [
            list_values(column, width, in_column(batch.place, title))
            if is_list
            else numbers([column], table.decimal, [title], batch.place)
            for column, width, title, is_list in zip(batch.values.columns, widths, titles, lists, strict=True)
        ]
        return checked(np.hstack(pieces), batch.place)

    if not any(lists):
        return selection.listing(only_numbers)
    unconverted = selection.listing(lambda cells: pa.record_batch(cells.columns, titles))
    return in_slices(unconverted, with_lists, sum(widths))


def in_slices(
    listing: Listing, convert: Callable[[IdBatch], np.ndarray], width: int, step: int = 1
) -> Listing:
    """Converts a multiple of `step` rows at a time, for cells that each become many numbers."""
    height = max(1, SLICE_VALUES // width // step) * step

    def converted(whole: IdBatch, first: int) -> IdBatch:
        rows = slice(first, first + height)
        batch = IdBatch(
            [ids[rows] for ids in whole.ids], whole.values[rows], lambda i: whole.place(first + i)
        )
        return batch._replace(values=convert(batch))

    def tasks() -> Iterator[Callable[[], IdBatch]]:
        for whole in (task() for task in listing.tasks()):
            yield from (partial(converted, whole, first) for first in range(0, whole.rows, height))

    return replace(listing, tasks=tasks)


def write_in_node_order(
    listing: Listing, numbering: Numbering, writer: BlockWriter, width: int, dtype: Any
) -> None:
    """Spill the rows by range of nodes, then sort each range in memory. Nodes without a row get zeros."""
    record = np.dtype([("node", np.uint32), ("values", dtype, (width,))])
    height = max(1, BUCKET_BYTES // record.itemsize)
    numbering.runtime.working_memory("ordering the features", numbering.count + 4 * BUCKET_BYTES)
    numbering.scratch.mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory(dir=numbering.scratch) as folder:
        for nodes, values in _refusing_repeats(listing, numbering):
            order = np.argsort(nodes // height, kind="stable")
            records = np.empty(len(nodes), record)
            records["node"], records["values"] = nodes[order], values[order]
            buckets, starts = np.unique(records["node"] // height, return_index=True)
            for bucket, piece in zip(buckets, np.split(records, starts[1:]), strict=False):
                with open(f"{folder}/{bucket}", "ab") as file:
                    file.write(piece.tobytes())
        for bucket, first in enumerate(range(0, numbering.count, height)):
            rows = np.zeros((min(height, numbering.count - first), width), dtype)
            with open(f"{folder}/{bucket}", "a+b") as file:
                file.seek(0)
                records = np.frombuffer(file.read(), record)
                file.truncate(0)
            rows[records["node"] - first] = records["values"]
            writer.add("features", rows)


def _refusing_repeats(listing: Listing, numbering: Numbering) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    seen = np.full(numbering.count, False)
    for batch, (nodes,) in numbering.number(listing):
        repeated = np.ones(len(nodes), bool)
        repeated[np.unique(nodes, return_index=True)[1]] = False
        if (rows := np.flatnonzero(repeated | seen[nodes])).size:
            raise InputError(
                f"{batch.place(rows[0])} gives node {words.show(batch.ids[0][rows[0]])} features a "
                "second time. Keep one row for each node, or set the file's `id` to the right column."
                + (_why_rows_repeat(listing.table) if listing.table else "")
            )
        seen[nodes] = True
        yield nodes, batch.values
    if lacking := numbering.count - np.count_nonzero(seen):
        share = f"{lacking:,} of {numbering.count:,} nodes"
        log.warning("%s has no row for %s, which get zeros. %s", listing.name, share, numbering.advice)


def _why_rows_repeat(table: Table) -> str:
    if dated := [column for column in table.columns if is_time(table, column)]:
        return f" If column {table.listed(dated[:1])} says as of when, keep the rows of one date."
    is_narrow = len(table.columns) in (3, 4)
    return f" Is it in long form, with a row for each feature? {long_form.ADVICE}" if is_narrow else ""
