"""Classes, tasks and amounts from an array, in the order of its rows."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from hopstream.stages.dataset import Rows
from hopstream.stages.file_settings import LabelFile
from hopstream.stages.sources.formats.arrays.views import MappedRows, small_batches
from hopstream.stages.sources.formats.tables.table_part import Place
from hopstream.stages.sources.join.blocks import BlockWriter, Conversions, NotConvertedError
from hopstream.stages.sources.join.listing import placed_batches
from hopstream.stages.sources.targets.label_sets import LabelSets
from hopstream.storage.errors import InputError
from hopstream.storage.labels.classes import Classes, are_indices, known_amounts, spellings_of
from hopstream.storage.labels.coding import MAX_CLASSES
from hopstream.storage.labels.label_text import look_like_amounts

# The labels, and the names of their classes, tasks or targets.
NamedRows = tuple[Rows, list[str] | None]


def surveyed(rows: Rows, kind: str, survey: Callable[[], Any], cache: Conversions) -> Any:
    """What `survey` finds out about the labels, as JSON. A workdir that is open for writing keeps it."""
    recipe = {"labels": rows.identity, "kind": kind}
    try:
        return cache.converted("source-label-survey", recipe, lambda _: {"found": survey()}).info["found"]
    except NotConvertedError:
        return survey()


def array_classes(rows: Rows, file: LabelFile, cache: Conversions, doubt: Callable[[], None]) -> NamedRows:
    """Class indices. Numbers that already are such are read in place. `doubt` asks what -1 means."""
    if rows.dtype.kind == "b":
        return array_flags(rows, file), ["False", "True"]
    if rows.dtype.kind not in "iufUST":
        raise InputError(f"{rows.name} holds {rows.dtype} values. Save the labels as numbers or names.")
    plain = rows.dtype.kind in "iuf" and file.unknown is None
    if plain and surveyed(rows, file.kind, partial(_hold_indices, rows, file, doubt), cache):
        return rows, None

    def convert(writer: BlockWriter) -> dict[str, Any]:
        classes = Classes(rows.name, file.unknown, certain=file.kind == "class")
        for batch, place in placed_batches(rows):
            classes.codes(*spellings_of(batch), place)
        final, names = classes.settle()
        if classes.has_doubtful_minus_one:
            doubt()
        for batch in small_batches(rows):
            writer.add("labels", final[classes.codes(*spellings_of(batch), str)])
        return {"names": names}

    return _converted(rows, file, convert, cache)


def _hold_indices(rows: Rows, file: LabelFile, doubt: Callable[[], None]) -> bool:
    counts, least, negative = np.zeros(MAX_CLASSES, np.int64), 0, ""
    for batch, place in placed_batches(rows):
        values = batch.reshape(-1).astype(np.float64)
        known = values[~np.isnan(values)]
        if (known != np.floor(known)).any() or (known >= MAX_CLASSES).any():
            return False
        if not negative and (below := np.flatnonzero(values < -1)).size:
            negative = f"{place(below[0])} has the label {values[below[0]]:.0f}"
        least = known.min(initial=least)
        counts += np.bincount(known[known >= 0].astype(np.int64), minlength=MAX_CLASSES)
    numbers = np.flatnonzero(counts).tolist()
    if negative and file.kind != "class" and [-least] != numbers[-1:]:  # which would be a scale around 0
        raise InputError(
            f"{negative}. List it in source.labels.unknown if it means unlabelled, or set "
            "source.labels.kind=number for amounts, or source.labels.kind=class if it is a class."
        )
    if negative or not numbers:
        return not negative
    if (least, numbers) == (-1, [0, 1]):
        doubt()
    return are_indices(numbers) and (file.kind == "class" or not look_like_amounts(numbers, counts.sum()))


def array_flags(rows: Rows, file: LabelFile) -> Rows:
    if rows.dtype.kind == "b":
        return MappedRows(rows, lambda batch: batch.astype(np.int8), "int8")
    if rows.dtype.kind not in "iuf" or file.unknown not in (None, (), (-1,)):
        raise InputError(f"{rows.name} has shape {rows.shape}. Save one label a node, or only 0, 1 and -1.")
    if file.unknown == ():
        return MappedRows(rows, lambda batch: np.where(batch == -1, 0, batch), "-1 is no")
    return rows


def array_sets(rows: Rows, file: LabelFile, cache: Conversions) -> NamedRows:
    """Tasks, from text with several labels in a value."""

    def convert(writer: BlockWriter) -> dict[str, Any]:
        sets = LabelSets(rows.name, file)
        names = sets.survey((*spellings_of(batch), place) for batch, place in placed_batches(rows))
        for batch in rows.batches(0, max(1, (4 << 20) // max(len(names), rows.dtype.itemsize))):
            labels = np.full((len(batch), len(names)), -1, np.int8)
            sets.mark(labels, np.arange(len(batch)), *spellings_of(batch))
            writer.add("labels", labels)
        return {"names": names}

    return _converted(rows, file, convert, cache, separator=file.separator)


def array_amounts(rows: Rows, file: LabelFile, cache: Conversions) -> NamedRows:
    """(rows, targets) float64."""
    if rows.dtype.kind not in "biufUST":
        raise InputError(f"{rows.name} holds {rows.dtype} values. Save the amounts as real numbers.")

    def convert(writer: BlockWriter) -> dict[str, Any]:
        labelled = np.zeros(rows.shape[1:] or 1, bool)
        for batch, place in placed_batches(rows):
            values = batch.reshape(len(batch), -1)
            if values.dtype.kind in "UST":
                values = np.stack([_spelled_amounts(column, file, place) for column in values.T], axis=1)
            values = known_amounts(values, file.unknown)
            if (infinite := np.argwhere(np.isinf(values))).size:
                raise InputError(
                    f"{place(infinite[0, 0])} is infinite. Write NaN where the amount is unknown."
                )
            labelled |= ~np.isnan(values).all(axis=0)
            writer.add("labels", values)
        if not labelled.all():
            raise InputError(f"{rows.name} has no amount in column {labelled.argmin()}. Give some.")
        return {"names": None}

    return _converted(rows, file, convert, cache, amounts=True, decimal=file.decimal)


def _spelled_amounts(values: np.ndarray, file: LabelFile, place: Place) -> np.ndarray:
    import pyarrow as pa

    from hopstream.stages.sources.formats.values.amounts import read_amounts
    from hopstream.stages.sources.targets.label_tables import without_unknown

    return read_amounts(without_unknown(pa.array(values.astype("T").tolist()), file), file.decimal, place)


def _converted(rows: Rows, file: LabelFile, convert: Any, cache: Conversions, **more: Any) -> NamedRows:
    unknown = file.unknown
    recipe = {"labels": rows.identity, "unknown": unknown and list(unknown), "given": unknown is not None}
    coded = cache.rows("source-classes", recipe | more, convert, "labels", rows.name)
    return coded, coded.artefact.info["names"]
