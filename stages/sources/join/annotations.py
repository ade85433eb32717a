"""Labels, splits and lists of nodes from files that name them by id. Each result is a few bytes a node."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from hopstream.stages.sources.columns.selection import Chosen
from hopstream.stages.sources.formats import words
from hopstream.stages.sources.formats.cells import as_text, numbers
from hopstream.stages.sources.formats.table_part import Cells
from hopstream.stages.sources.join.keys import ABSENT
from hopstream.stages.sources.join.listing import Batch, Listing, table_listing
from hopstream.stages.sources.join.numbering import Numbering
from hopstream.storage.classes import Classes
from hopstream.storage.errors import InputError
from hopstream.storage.labels import NO_SPLIT
from hopstream.storage.splits import role_of_word, split_of
from hopstream.storage.store import SPLITS


def _coded(cells: Cells) -> tuple[list[str], np.ndarray]:
    """A column's distinct values in order of appearance, and each row's place among them."""
    coded = as_text(cells.columns[0], cells.place).dictionary_encode()
    return coded.dictionary.to_pylist(), coded.indices.to_numpy()


def word_listing(chosen: Chosen, always_text: bool) -> Listing:
    return table_listing(chosen.table, chosen.ids, chosen.values, _coded, always_text)


def flag_listing(chosen: Chosen, always_text: bool) -> Listing:
    """Columns of 0 and 1, as int8 with -1 for an empty cell."""
    titles = [f"column {words.show(chosen.table.title(column))}" for column in chosen.values]

    def convert(cells: Cells) -> np.ndarray:
        values = np.nan_to_num(numbers(cells.columns, chosen.table.decimal, titles, cells.place), nan=-1)
        if (bad := np.argwhere(~np.isin(values, (-1, 0, 1)))).size:
            row, column = bad[0]
            raise InputError(
                f"{cells.place(row)}, {titles[column]} is {values[row, column]:g}. Write 0 or 1."
            )
        return values.astype(np.int8)

    return table_listing(chosen.table, chosen.ids, chosen.values, convert if titles else None, always_text)


def _placed(listing: Listing, numbering: Numbering, by_row: bool) -> Iterator[tuple[Batch, np.ndarray]]:
    if not by_row:
        yield from ((batch, nodes[0]) for batch, nodes in numbering.number(listing))
        return
    if numbering.ids is not None:
        raise InputError(
            f"{listing.name} has no column of ids, but the nodes are not numbered from 0. Add one, "
            "and name it with the file's `id` setting."
        )
    first = 0
    for batch in listing.batches(numbering.runtime):
        count = batch.rows
        if (first := first + count) <= numbering.nodes:
            yield batch, np.arange(first - count, first)
    if first != numbering.nodes:
        raise InputError(
            f"{listing.name} has {first:,} rows and no ids, but there are {numbering.nodes:,} nodes. Give "
            "a row for every node (blank lines do not count), or a column of ids."
            + (listing.table.header_advice if listing.table and first > numbering.nodes else "")
        )


def fill(
    out: np.ndarray,
    listing: Listing,
    numbering: Numbering,
    by_row: bool,
    values_of: Callable[[Batch], Any],
    clash: str,
) -> None:
    """Put each row's values at its node in `out`, where -1 is nothing. A node may not get two values."""
    for batch, nodes in _placed(listing, numbering, by_row):
        values = np.broadcast_to(values_of(batch), (len(nodes), *out.shape[1:]))
        across = tuple(range(1, out.ndim))
        rows = np.flatnonzero((nodes != ABSENT) & (values != -1).any(axis=across))
        nodes, values = nodes[rows], values[rows]
        fresh = np.flatnonzero((out[nodes] == -1).all(axis=across))[::-1]
        out[nodes[fresh]] = values[fresh]
        if (bad := rows[(out[nodes] != values).any(axis=across)]).size:
            node = f"node {words.show(batch.ids[0][bad[0]])}" if batch.ids else "this node"
            advice = listing.table.header_advice if listing.table and bad[0] == 0 else ""
            raise InputError(f"{batch.place(bad[0])}: {node} {clash}{advice}")


def per_node(numbering: Numbering, dtype: Any, *width: int) -> np.ndarray:
    size = numbering.nodes * np.dtype(dtype).itemsize * (width[0] if width else 1)
    numbering.runtime.working_memory("joining the labels and splits", size)
    return np.full((numbering.nodes, *width), -1, dtype)


TWO_LABELS = "already has another label. Keep one row for each node, or correct source.labels.id."
TWO_SPLITS = "is already in another split. Splits may not overlap: remove it from one."


def read_labels(
    chosen: Chosen, unknown: tuple[Any, ...] | None, numbering: Numbering, always_text: bool
) -> tuple[np.ndarray, list[str] | None]:
    if len(chosen.values) > 1:
        labels = per_node(numbering, np.int8, len(chosen.values))
        fill(
            labels,
            flag_listing(chosen, always_text),
            numbering,
            not chosen.ids,
            lambda b: b.values,
            TWO_LABELS,
        )
        return labels, [chosen.table.title(column) for column in chosen.values]
    labels, classes = per_node(numbering, np.int32), Classes(chosen.table.name, unknown)

    def codes(batch: Batch) -> np.ndarray:
        spellings, indices = batch.values
        return classes.codes(spellings, indices, batch.place)

    fill(labels, word_listing(chosen, always_text), numbering, not chosen.ids, codes, TWO_LABELS)
    final, names = classes.settle()
    for first in range(0, len(labels), 1 << 20):
        labels[first : first + (1 << 20)] = final[labels[first : first + (1 << 20)]]
    return labels, names


def add_members(roles: np.ndarray, role: int, listing: Listing, by_row: bool, numbering: Numbering) -> None:
    """Give the role to the nodes that are listed or, if the listing has values, marked."""

    def marked(batch: Batch) -> Any:
        return role if batch.values is None else np.where(batch.values.reshape(-1) > 0, role, NO_SPLIT)

    fill(roles, listing, numbering, by_row, marked, TWO_SPLITS)


def read_split_table(roles: np.ndarray, chosen: Chosen, numbering: Numbering, always_text: bool) -> None:
    if len(chosen.values) > 1:
        for column in chosen.values:
            listing = flag_listing(Chosen(chosen.table, chosen.ids, [column]), always_text)
            role = SPLITS.index(split_of(chosen.table.names[column]) or "")
            add_members(roles, role, listing, not chosen.ids, numbering)
        return

    def named(batch: Batch) -> np.ndarray:
        spellings, indices = batch.values
        known = [
            role_of_word(word, lambda code=code: batch.place(int(np.argmax(indices == code))))  # type: ignore[misc]
            for code, word in enumerate(spellings)
        ]
        return np.array(known, np.int8)[indices]

    fill(roles, word_listing(chosen, always_text), numbering, not chosen.ids, named, TWO_SPLITS)
    if roles.max() == NO_SPLIT:
        raise InputError(
            f"{chosen.table.name} puts no node in a split. Check source.splits.column, or give no splits."
        )
