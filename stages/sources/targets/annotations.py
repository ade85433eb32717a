"""Labels, splits and lists of nodes from files that name them by id. Each result is a few bytes a node."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import pyarrow as pa

from hopstream.stages.sources.formats import words
from hopstream.stages.sources.formats.tables.cells import as_text, numbers
from hopstream.stages.sources.formats.tables.table_part import Cells
from hopstream.stages.sources.join.id_keys import ABSENT
from hopstream.stages.sources.join.listing import IdBatch, Listing
from hopstream.stages.sources.join.numbering import Numbering
from hopstream.stages.sources.join.opened import ColumnSelection
from hopstream.storage.errors import InputError
from hopstream.storage.labels.coding import NO_SPLIT
from hopstream.storage.labels.splits import role_of_word, split_of
from hopstream.storage.store import SPLITS

ValuesOf = Callable[[IdBatch], Any]
TWO_SPLITS = "is already in another split. Splits may not overlap: remove it from one."


def _coded(cells: Cells) -> tuple[list[str], np.ndarray]:
    """A column's distinct values in order of appearance, and each row's place among them."""
    column = cells.columns[0]
    if hasattr(column.type, "value_type"):  # lists are spelled as in a text file
        column = pa.array(["" if items is None else str(items) for items in column.to_pylist()], pa.string())
    coded = as_text(column, cells.place).dictionary_encode()
    return coded.dictionary.to_pylist(), coded.indices.to_numpy()


def word_listing(selection: ColumnSelection) -> Listing:
    """One column of text, as each batch's distinct values and (rows,) indices into them."""
    return selection.listing(_coded)


def flag_listing(selection: ColumnSelection, remedy: str = "Write 0 or 1.", minus_one: int = -1) -> Listing:
    """Columns of 0 and 1, as int8 with -1 for an empty cell. A cell of -1 is read as `minus_one`."""
    titles = selection.titles

    def convert(cells: Cells) -> np.ndarray:
        values = numbers(cells.columns, selection.table.decimal, titles, cells.place)
        values = np.nan_to_num(np.where(values == -1, minus_one, values), nan=-1)
        if (bad := np.argwhere(~np.isin(values, (-1, 0, 1)))).size:
            row, column = bad[0]
            cell = f"{cells.place(row)}, {titles[column]}"
            raise InputError(f"{cell} is {values[row, column]:g}. {remedy}")
        return values.astype(np.int8)

    return selection.listing(convert)


def with_nodes(listing: Listing, numbering: Numbering) -> Iterator[tuple[IdBatch, np.ndarray]]:
    """Each batch with its (rows,) node numbers. In a table without ids, row i is node i."""
    if listing.table is None or listing.id_columns:
        yield from ((batch, nodes[0]) for batch, nodes in numbering.number(listing))
        return
    if numbering.ids is not None:
        raise InputError(
            f"{listing.name} has no column of ids, but the nodes are not numbered from 0. Add one, "
            "and name it with the file's `id` setting. For labels with a row for each node and date, set "
            "source.labels.time."
        )
    first = 0
    for batch in listing.batches(numbering.runtime):
        count = batch.rows
        if (first := first + count) <= numbering.count:
            yield batch, np.arange(first - count, first)
    if first != numbering.count:
        raise InputError(
            f"{listing.name} has {first:,} rows and no ids, but there are {numbering.count:,} nodes. Give "
            "a row for every node (blank lines do not count), or a column of ids."
            + (listing.table.header_advice if first > numbering.count else "")
        )


def _is_set(values: np.ndarray) -> np.ndarray:
    """For each row, whether it has any value."""
    given = ~np.isnan(values) if values.dtype.kind == "f" else values != -1
    return given.any(axis=tuple(range(1, values.ndim)))


def fill(out: np.ndarray, listing: Listing, numbering: Numbering, values_of: ValuesOf, clash: str) -> None:
    """Put each row's values at its node in `out`, from `per_node`. `clash` is the error for two values."""
    for batch, nodes in with_nodes(listing, numbering):
        values = np.broadcast_to(values_of(batch), (len(nodes), *out.shape[1:]))
        rows = np.flatnonzero((nodes != ABSENT) & _is_set(values))
        nodes, values = nodes[rows], values[rows]
        fresh = np.flatnonzero(~_is_set(out[nodes]))[::-1]
        out[nodes[fresh]] = values[fresh]
        same = np.isclose(out[nodes], values, 0, 0, True) if out.dtype.kind == "f" else out[nodes] == values
        if (bad := rows[~same.all(axis=tuple(range(1, out.ndim)))]).size:
            node = f"node {words.show(batch.ids[0][bad[0]])}" if batch.ids else "this node"
            advice = listing.table.header_advice if listing.table and bad[0] == 0 else ""
            raise InputError(f"{batch.place(bad[0])}: {node} {clash}{advice}")


def per_node(numbering: Numbering, dtype: Any, *width: int) -> np.ndarray:
    """(nodes, *width) of no value, which is NaN among floats and else -1, if the budget allows."""
    size = numbering.count * np.dtype(dtype).itemsize * (width[0] if width else 1)
    numbering.runtime.working_memory("joining the labels and splits", size)
    return np.full((numbering.count, *width), np.nan if np.dtype(dtype).kind == "f" else -1, dtype)


def add_members(roles: np.ndarray, role: int, listing: Listing, numbering: Numbering) -> None:
    """Set `role`, an index into `SPLITS`, for the listed nodes; if the listing has values, where it is 1."""

    def marked(batch: IdBatch) -> Any:
        return role if batch.values is None else np.where(batch.values.reshape(-1) > 0, role, NO_SPLIT)

    fill(roles, listing, numbering, marked, TWO_SPLITS)


def read_split_table(roles: np.ndarray, selection: ColumnSelection, numbering: Numbering) -> None:
    if len(selection.values) > 1:
        for column in selection.values:
            listing = flag_listing(ColumnSelection(selection.table, selection.ids, [column]))
            role = SPLITS.index(split_of(selection.table.names[column]) or "")
            add_members(roles, role, listing, numbering)
        return

    def named(batch: IdBatch) -> np.ndarray:
        spellings, indices = batch.values
        known = [
            role_of_word(word, lambda code=code: batch.place(int(np.argmax(indices == code))))  # type: ignore[misc]
            for code, word in enumerate(spellings)
        ]
        return np.array(known, np.int8)[indices]

    fill(roles, word_listing(selection), numbering, named, TWO_SPLITS)
    if roles.max() == NO_SPLIT:
        raise InputError(
            f"{selection.table.name} puts no node in a split. Check source.splits.column, or give no splits."
        )
