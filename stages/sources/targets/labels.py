"""Chooses how the user's labels are read: as classes, as several tasks or as amounts."""

from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np

from hopstream.stages.dataset import Description, Rows
from hopstream.stages.file_settings import LabelFile
from hopstream.stages.sources.formats import find_format, words
from hopstream.stages.sources.join.opened import ColumnSelection, Opened
from hopstream.stages.sources.targets import label_arrays
from hopstream.stages.sources.targets.label_arrays import NamedRows
from hopstream.stages.sources.targets.label_sets import flag_count
from hopstream.stages.sources.targets.node_values import NodeValueReader
from hopstream.stages.sources.targets.one_hot import classes_or_tasks
from hopstream.storage.errors import InputError
from hopstream.storage.labels.classes import MINUS_ONE
from hopstream.storage.labels.label_text import LIST


@dataclass(frozen=True)
class Labels:
    rows: Rows | None = None
    names: list[str] | None = None  # of the classes, tasks or targets
    amounts: bool = False
    description: Description = field(default_factory=dict)


def read_labels(reader: NodeValueReader) -> Labels:
    opened, file = reader.files.labels, reader.files.label_file
    if opened is None or file is None:
        return Labels()
    if file.separator is not None:
        if file.kind in ("class", "number"):
            raise InputError(
                f"source.labels.separator stands between several labels, but source.labels.kind is "
                f"{file.kind}. Leave one of the two out."
            )
        file = file.model_copy(update={"kind": "multilabel"})
    if table := opened.as_table:
        rows, names = _from_table(table, file, reader)
    elif array := opened.in_place:
        in_order = reader.in_node_order(array)
        rows, names = _from_array(array, file, reader)
        if not in_order:
            reorder = partial(_reordered, rows, file.kind == "number", reader)
            rows, _ = reader.converted("labels", [rows], None, reorder)
    return Labels(rows, names, file.kind == "number", _described(opened, file, names))


def _described(opened: Opened, file: LabelFile, names: list[str] | None) -> Description:
    """The columns' names, and whether classes that look like numbers or booleans were saved as text."""
    about: Description = {}
    if (table := opened.as_table) and table.table.has_header:
        about["label_columns"] = [table.table.title(column) for column in table.values]
    if file.kind in ("auto", "class") and all(map(words.is_value, names or ())) and _is_saved_as_text(opened):
        about["text_classes"] = True
    return about


def _is_saved_as_text(opened: Opened) -> bool:
    """A text table has no types, so its numbers are numbers."""
    if (selection := opened.as_table) is None:
        return bool(opened.in_place and opened.in_place.dtype.kind in "UST")
    table, columns = selection.table, selection.values
    entry = find_format(table.first.path, "table")
    if len(columns) > 1 or entry is None or entry.is_text:
        return False
    from hopstream.stages.sources.formats.tables.cells import is_text

    is_list = LIST.fullmatch(table.cells(columns[0])[0])
    return not is_list and is_text(next(table.batches(columns))().columns[0])


def _ask_about_minus_one(reader: NodeValueReader) -> None:
    """Given splits settle it: they are refused if a training or validation node has no label."""
    labels, splits = reader.files.labels, reader.files.settings.splits
    if labels and reader.asks_about_minus_one and (splits is None or splits.valid_from):
        raise InputError(f"{labels.name} {MINUS_ONE}")


def _from_table(selection: ColumnSelection, file: LabelFile, reader: NodeValueReader) -> NamedRows:
    recipe: dict[str, Any] = {}  # auto and class give the same classes, so they share one
    if file.kind == "number":
        form, recipe = "amounts", {"amounts": True}
    elif len(selection.values) > 1:
        form = "flags"
    elif flag_count(selection.table.cells(selection.values[0])):
        form, recipe = "flag lists", {"flag lists": True}
    elif file.kind == "multilabel":
        form, recipe = "sets", {"separator": file.separator}
    else:
        form = "classes"

    def read() -> tuple[np.ndarray, list[str] | None]:
        from hopstream.stages.sources.targets.label_tables import READERS, read_classes

        chosen: Any = READERS.get(form, partial(read_classes, doubt=partial(_ask_about_minus_one, reader)))
        return chosen(reader.with_matching_ids(selection), file, reader.numbering())

    rows, names = reader.converted("labels", [selection], file.unknown, read, **recipe)
    return classes_or_tasks(rows, names, file, reader.cache) if "flag" in form else (rows, names)


def _from_array(rows: Rows, file: LabelFile, reader: NodeValueReader) -> NamedRows:
    if file.kind == "number":
        if file.column is not None or file.columns is not None:
            raise InputError(f"{rows.name} is an array, all of whose columns are targets. Save only those.")
        return label_arrays.array_amounts(rows, file, reader.cache)
    if rows.shape[1:] > (1,):
        return classes_or_tasks(label_arrays.array_flags(rows, file), None, file, reader.cache)
    if file.kind == "multilabel":
        return label_arrays.array_sets(rows, file, reader.cache)
    return label_arrays.array_classes(rows, file, reader.cache, partial(_ask_about_minus_one, reader))


def _reordered(labels: Rows, amounts: bool, reader: NodeValueReader) -> tuple[np.ndarray, None]:
    from hopstream.stages.sources.targets.annotations import fill, per_node
    from hopstream.stages.sources.targets.label_tables import TWO_LABELS

    numbering = reader.numbering()
    dtype = np.float64 if amounts else np.float32 if labels.dtype.kind == "f" else np.int64
    moved = per_node(numbering, dtype, *labels.shape[1:])
    fill(moved, reader.with_ids(labels), numbering, lambda batch: batch.values, TWO_LABELS)
    return moved if amounts else np.nan_to_num(moved, copy=False, nan=-1), None
