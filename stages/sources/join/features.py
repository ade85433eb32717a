"""Reads feature rows from a table, and sorts feature rows by node number."""

import logging
import tempfile
from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hopstream.stages.sources.columns.selection import ColumnSelection, is_list_column
from hopstream.stages.sources.formats import words
from hopstream.stages.sources.formats.cells import FLOAT32_MAX, first_true, flat_numbers, is_text, numbers
from hopstream.stages.sources.formats.table_part import Cells, Place
from hopstream.stages.sources.join.blocks import BlockWriter
from hopstream.stages.sources.join.listing import Listing, table_listing
from hopstream.stages.sources.join.numbering import Numbering
from hopstream.storage.errors import InputError

log = logging.getLogger("hopstream")

BUCKET_BYTES = 8 << 20


def feature_listing(selection: ColumnSelection, allow_empty: bool, text_ids: bool) -> Listing:
    """Batches of (rows, features) float32, with NaN for an empty cell if those are allowed."""
    table, titles, widths = selection.table, selection.titles, selection.widths
    lists = [is_list_column(table, column) for column in selection.values]
    owners = np.repeat(np.arange(len(titles)), widths)

    def convert(cells: Cells) -> np.ndarray:
        if any(lists):
            pieces = [
                _list_values(column, width, title, cells.place)
                if is_list
                else numbers([column], table.decimal, [title], cells.place)
                for column, width, title, is_list in zip(cells.columns, widths, titles, lists, strict=True)
            ]
            values = np.hstack(pieces)
        else:
            values = numbers(cells.columns, table.decimal, titles, cells.place)
        bad = abs(values) > FLOAT32_MAX if allow_empty else ~(abs(values) <= FLOAT32_MAX)
        if bad.any():
            row, column = np.argwhere(bad)[0]
            problem = (
                "is empty or NaN. Fill it in, or set source.features.empty to zero or mean."
                if np.isnan(values[row, column])
                else "is infinite or too large for float32. Correct it."
            )
            raise InputError(f"{cells.place(row)}, {titles[owners[column]]} {problem}")
        return values.astype(np.float32, order="C")

    return table_listing(selection, convert, text_ids)


def _list_values(column: Any, width: int, title: str, place: Place) -> np.ndarray:
    if is_text(column):
        inner = pc.utf8_trim(column, "[]() \t\n")
        column = pc.split_pattern_regex(pc.if_else(pc.equal(inner, ""), None, inner), r"\s*[,;]\s*|\s+")
    present = np.flatnonzero(column.is_valid().to_numpy(zero_copy_only=False))
    if (row := first_true(pc.not_equal(pc.list_value_length(column), pa.scalar(width)))) is not None:
        raise InputError(
            f"{place(row)}, {title} lists {len(column[row])} values, but the first row lists {width}. "
            "Give every node as many, or give lists of active indices as JSON."
        )
    values = np.full((len(column), width), np.nan)
    flat = flat_numbers(column.flatten(), ".", lambda index: f"{place(present[index // width])}, {title}")
    values[present] = flat.reshape(-1, width)
    return values


def write_in_node_order(
    listing: Listing, numbering: Numbering, writer: BlockWriter, width: int, dtype: Any
) -> None:
    """Spill the rows by range of nodes, then sort each range in memory. Nodes without a row get zeros."""
    record = np.dtype([("node", np.uint32), ("values", dtype, (width,))])
    height = max(1, BUCKET_BYTES // record.itemsize)
    numbering.runtime.working_memory("ordering the features", numbering.nodes + 4 * BUCKET_BYTES)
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
        for bucket, first in enumerate(range(0, numbering.nodes, height)):
            rows = np.zeros((min(height, numbering.nodes - first), width), dtype)
            with open(f"{folder}/{bucket}", "a+b") as file:
                file.seek(0)
                records = np.frombuffer(file.read(), record)
                file.truncate(0)
            rows[records["node"] - first] = records["values"]
            writer.add("features", rows)


def _refusing_repeats(listing: Listing, numbering: Numbering) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    seen = np.full(numbering.nodes, False)
    for batch, (nodes,) in numbering.number(listing):
        repeated = np.ones(len(nodes), bool)
        repeated[np.unique(nodes, return_index=True)[1]] = False
        if (rows := np.flatnonzero(repeated | seen[nodes])).size:
            raise InputError(
                f"{batch.place(rows[0])} gives node {words.show(batch.ids[0][rows[0]])} features a "
                "second time. Keep one row for each node, or set source.features.id to the right column."
            )
        seen[nodes] = True
        yield nodes, batch.values
    if lacking := numbering.nodes - np.count_nonzero(seen):
        share = f"{lacking:,} of {numbering.nodes:,} nodes"
        log.warning("%s has no row for %s, which get zeros. %s", listing.name, share, numbering.advice)
