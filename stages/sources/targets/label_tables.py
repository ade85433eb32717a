"""Classes, tasks and amounts from a table, for every node."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hopstream.stages.file_settings import LabelFile
from hopstream.stages.sources.formats import words
from hopstream.stages.sources.formats.tables.cells import is_text
from hopstream.stages.sources.formats.tables.table_part import Cells, Place
from hopstream.stages.sources.formats.values.amounts import amount_clues, amount_style, read_amounts
from hopstream.stages.sources.formats.values.shapes import Clues
from hopstream.stages.sources.join.id_keys import ABSENT
from hopstream.stages.sources.join.listing import IdBatch, in_column
from hopstream.stages.sources.join.numbering import Numbering
from hopstream.stages.sources.join.opened import ColumnSelection
from hopstream.stages.sources.targets.annotations import (
    fill,
    flag_listing,
    per_node,
    with_nodes,
    word_listing,
)
from hopstream.stages.sources.targets.columns import is_time
from hopstream.stages.sources.targets.label_sets import FLAG, LabelSets, flag_count, list_items
from hopstream.storage.errors import Faults, InputError
from hopstream.storage.labels.classes import Classes, known_amounts
from hopstream.storage.labels.label_text import WRITTEN_AMOUNT

TWO_LABELS = "already has another label. Keep one row for each node, or correct source.labels.id."
LONG_FORM = " If a node has a row for each of its labels, set source.labels.kind=multilabel."
NO_FLAG = "Write 0 or 1, or set source.labels.kind=number for several amounts."

# A row for each node, and the names of the classes, tasks or targets.
NamedRows = tuple[np.ndarray, list[str] | None]


def read_classes(
    selection: ColumnSelection, file: LabelFile, numbering: Numbering, doubt: Callable[[], None]
) -> NamedRows:
    """`doubt` asks what -1 means."""
    labels, listing = per_node(numbering, np.int32), word_listing(selection)
    classes = Classes(selection.name, file.unknown, certain=file.kind == "class")

    def codes(batch: IdBatch) -> np.ndarray:
        spellings, indices = batch.values
        return classes.codes(spellings, indices, batch.place)

    with Faults() as faults:
        for batch in listing.batches(numbering.runtime):
            codes(batch)
        with faults.noting():
            final, names = classes.settle()
            if classes.has_doubtful_minus_one:
                doubt()
        fill(labels, listing, numbering, codes, _two_labels(selection, LONG_FORM))
    for first in range(0, len(labels), 1 << 20):
        labels[first : first + (1 << 20)] = final[labels[first : first + (1 << 20)]]
    return labels, names


def read_flags(selection: ColumnSelection, file: LabelFile, numbering: Numbering) -> NamedRows:
    """Reads a column of 0 and 1 for each class or task."""
    for column, title in zip(selection.values, selection.titles, strict=True):
        for cell in selection.table.cells(column):
            if WRITTEN_AMOUNT.fullmatch(cell) and not words.is_whole(cell):
                raise InputError(f"{selection.name}: {title} has {words.show(cell)}. {NO_FLAG}")
    labels = per_node(numbering, np.int8, len(selection.values))
    listing = flag_listing(selection, NO_FLAG, minus_one=0 if file.unknown == () else -1)
    fill(labels, listing, numbering, lambda batch: batch.values, _two_labels(selection))
    return labels, [selection.table.title(column) for column in selection.values]


def read_flag_lists(selection: ColumnSelection, file: LabelFile, numbering: Numbering) -> NamedRows:
    """Reads one column whose cells are lists with a 0 or 1 for each class or task."""
    width = flag_count(selection.table.cells(selection.values[0]))

    def flags(batch: IdBatch) -> np.ndarray:
        cells, indices = batch.values
        rows = np.full((len(cells), width), -1, np.int8)
        for index, cell in enumerate(cells):
            if len(items := list_items(cell)) == width and all(map(FLAG.fullmatch, items)):
                rows[index] = [item[0] in "1tT" for item in items]
            elif not words.is_missing(cell):
                place = batch.place(int(np.argmax(indices == index)))
                raise InputError(f"{place} has {words.show(cell)}. Write 0 or 1 {width} times, as above.")
        return rows[indices]

    labels = per_node(numbering, np.int8, width)
    fill(labels, word_listing(selection), numbering, flags, _two_labels(selection))
    return labels, None


def read_sets(selection: ColumnSelection, file: LabelFile, numbering: Numbering) -> NamedRows:
    """Reads one column with several labels in a cell, or several rows for a node."""
    sets, listing = LabelSets(selection.name, file), word_listing(selection)
    batches = listing.batches(numbering.runtime)
    names = sets.survey((batch.values[0], batch.values[1], batch.place) for batch in batches)
    labels = per_node(numbering, np.int8, len(names))
    for batch, nodes in with_nodes(listing, numbering):
        cells, indices = batch.values
        sets.mark(labels, nodes[nodes != ABSENT], cells, indices[nodes != ABSENT])
    return labels, names


def read_targets(selection: ColumnSelection, file: LabelFile, numbering: Numbering) -> NamedRows:
    """Amounts, with a column for each target."""
    table, titles = selection.table, selection.titles

    def known(cells: Cells) -> list[tuple[Any, Place]]:
        places = (in_column(cells.place, title) for title in titles)
        return [(without_unknown(c, file), place) for c, place in zip(cells.columns, places, strict=True)]

    clues: list[Clues] = [{} for _ in titles]
    for parse in table.batches(selection.values):
        clues = [amount_clues(*cells) | earlier for cells, earlier in zip(known(parse()), clues, strict=True)]
    marks = [amount_style(found, table)["decimal"] for found in clues]

    def amounts(cells: Cells) -> np.ndarray:
        columns = [read_amounts(c, mark, place) for (c, place), mark in zip(known(cells), marks, strict=True)]
        return known_amounts(np.stack(columns, axis=1), file.unknown)

    labels = per_node(numbering, np.float64, len(titles))
    listing = selection.listing(amounts)
    fill(labels, listing, numbering, lambda batch: batch.values, _two_labels(selection))
    for title, column in zip(titles, labels.T, strict=True):
        if np.isnan(column).all():
            raise InputError(f"{table.name}: {title} has no amount. Check source.labels.column.")
    return labels, [table.title(column) for column in selection.values] if table.has_header else None


def without_unknown(cells: Any, file: LabelFile) -> Any:
    """An Arrow column with null for the text that means unlabelled."""
    if not (file.unknown and is_text(cells)):
        return cells
    cells, unknown = cells.cast(pa.string()), pa.array([str(value) for value in file.unknown])
    return pc.if_else(pc.is_in(pc.utf8_trim_whitespace(cells), unknown), None, cells)


def _two_labels(selection: ColumnSelection, otherwise: str = "") -> str:
    """The error for a node with two labels. A column of dates is the likeliest cause."""
    table = selection.table
    if dated := [i for i in table.columns if i not in selection.ids + selection.values and is_time(table, i)]:
        return (
            f"already has another label, and column {table.listed(dated[:1])} seems to say as of when. Name "
            "it in source.labels.time; or keep the rows of one date, or each node's latest."
        )
    return TWO_LABELS + otherwise


READERS = {"flags": read_flags, "flag lists": read_flag_lists, "sets": read_sets, "amounts": read_targets}
