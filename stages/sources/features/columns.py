"""Which columns of a table are features: never its ids, labels or splits, and its text only if encoded."""

import logging
from collections import Counter
from dataclasses import dataclass
from itertools import pairwise
from typing import Self

from hopstream.stages.file_settings import FeatureFile
from hopstream.stages.sources.features.long_form import refuse_long_form
from hopstream.stages.sources.formats import words
from hopstream.stages.sources.formats.tables.table import Table
from hopstream.stages.sources.formats.tables.vectors import is_vector
from hopstream.stages.sources.formats.words import is_mask
from hopstream.stages.sources.join.id_column import id_column, index_columns, require_data
from hopstream.stages.sources.join.opened import ColumnSelection
from hopstream.stages.sources.targets.columns import DateSelection
from hopstream.storage.errors import InputError
from hopstream.storage.labels.splits import split_of

log = logging.getLogger("hopstream")


@dataclass(frozen=True)
class EncodedSelection(ColumnSelection):
    """Columns that are to be encoded."""

    names: list[str]  # of the columns of values; under `propagate.like`, as that run spelled them
    kinds: dict[str, str]  # by those names, where the settings give them

    @classmethod
    def of(cls, plain: ColumnSelection, kinds: dict[int, str]) -> Self:
        table = plain.table
        names = [table.title(column) for column in plain.values]
        if repeated := [name for name, count in Counter(names).items() if count > 1]:
            raise InputError(
                f"{table.name} has several columns called {words.show(repeated[0])}, and encoders are saved "
                f"by name. Rename them, or list the positions of all but one in {table.setting}.exclude."
            )
        return cls(table, plain.ids, plain.values, names, {table.title(i): kind for i, kind in kinds.items()})


def feature_columns(table: Table, file: FeatureFile, others: list[ColumnSelection]) -> ColumnSelection:
    """`others` are the labels and splits, whose columns must stay out wherever they appear.

    A table whose first rows hold only numbers may still be encoded, once all of it is read.
    """
    wanted = file.columns or ([] if file.column is None else [file.column])
    kinds = {_named_in_kinds(table, name): kind for name, kind in file.kinds.items()}
    ids, values = _ids_and_values(
        table, file, others, [table.find(each, "columns") for each in wanted], kinds
    )
    values = _without_text(table, values, file) if file.encodes is False else values
    if not values:
        raise InputError(
            f"{table.name} has no column of features. Check {table.setting}.columns and delimiter."
        )
    selection = ColumnSelection(table, ids, values)
    declared = file.encodes is None and any(table.names[i] in table.first.categories for i in values)
    if file.encodes or declared or any(_is_text(table, column) for column in values):
        return EncodedSelection.of(selection, kinds)
    return selection


def trained_columns(
    table: Table, file: FeatureFile, others: list[ColumnSelection], names: list[str]
) -> EncodedSelection:
    """The columns with the `names` that the encoders of `propagate.like` read, wherever they are."""
    titles = [table.title(column) for column in range(table.width)]
    found = {name: [i for i, title in enumerate(titles) if title == name] for name in names}
    found = {name: exact or table.called([words.plain(name)]) for name, exact in found.items()}
    for name, columns in found.items():
        if len(columns) != 1:
            raise InputError(
                f"{table.name} has {len(columns) or 'no'} columns called {words.show(name)}, a feature of "
                f"the trained model. Give it exactly one; its cells may be empty. It has {table.listed()}."
            )
    file = file.model_copy(update={"exclude": ()})
    ids, values = _ids_and_values(table, file, others, [found[name][0] for name in names], {})
    return EncodedSelection(table, ids, values, names, {})


def _named_in_kinds(table: Table, name: str) -> int:
    is_position = words.is_integer(name) and not table.called([name])
    return table.find(int(name) if is_position else name, "kinds")


def _ids_and_values(
    table: Table, file: FeatureFile, others: list[ColumnSelection], wanted: list[int], kinds: dict[int, str]
) -> tuple[list[int], list[int]]:
    """With no `wanted` columns, the values are all that do not look like ids, labels or splits."""
    require_data(table, words.IDS)
    hints = [words.plain(other.table.names[i]) for other in others for i in other.ids if other.table.sample]
    target_like = {i for i in table.called(words.LABELS) if _may_be_labels(table, i, others)}
    target_like.update(i for i in table.called(words.SPLITS) if _may_be_splits(table.cells(i)))
    target_like.update(table.called(words.MASKS))
    target_like.update(i for i in table.columns if split_of(table.names[i]) and is_mask(table.cells(i)))
    targets = _target_columns(table, [other for other in others if not isinstance(other, DateSelection)])
    target_like |= set() if file.vectorize else _target_columns(table, others)
    excluded = [table.find(column, "exclude") for column in file.exclude]
    refuse_long_form(table, file, hints)
    ids = id_column(table, file.id, [*wanted, *excluded, *target_like, *targets], hints)
    if leaking := [column for column in wanted if column in targets or column in ids]:
        raise InputError(
            f"{table.name}: column {table.listed(leaking)} holds ids, labels or splits, so it cannot be a "
            f"feature. Take it out of {table.setting}.columns."
        )
    if not wanted:
        id_like = {i for i in index_columns(table) if not _is_measured_index(table, i)}
        id_like.update(table.named_index, table.called([*hints, *words.IDS]))
        hidden = ((target_like | id_like) - kinds.keys() | targets) - {*ids, *excluded}
        if hidden:
            shown = table.listed(sorted(hidden))
            log.info("%s: leaving out %s, as ids, labels or splits.", table.name, shown)
        wanted = [column for column in table.columns if column not in hidden and column not in ids]
    return ids, [column for column in wanted if column not in excluded]


def _may_be_labels(table: Table, column: int, others: list[ColumnSelection]) -> bool:
    """Whether a column called `class` or the like may repeat the labels, rather than be a feature."""
    labels = next((each for each in others if each.table.setting == "source.labels"), None)
    if labels is None or not labels.table.has_header:
        return True
    if labels.table.file.model_dump(include={"column", "columns"}, exclude_none=True):
        return False
    known = {cell for i in labels.values for cell in labels.table.cells(i)}
    is_called_so = set(labels.values) & set(labels.table.called(words.LABELS))
    return bool(is_called_so) or set(table.cells(column)) <= known | {""}


def _may_be_splits(cells: list[str]) -> bool:
    """Whether the cells are names of splits, numbers of folds or a mask."""
    filled = [cell for cell in cells if not words.is_missing(cell)]
    return any(map(split_of, filled)) or all(map(words.is_whole, filled)) or is_mask(cells)


def _is_measured_index(table: Table, column: int) -> bool:
    """A column called `index` that does not number the rows, such as a price index."""
    cells = [cell for cell in table.cells(column) if not words.is_missing(cell)]
    if column not in table.called(["index"]) or not all(map(words.is_number, cells)):
        return False
    if not all(map(words.is_whole, cells)):
        return True
    # Frames that were joined end to end repeat their row numbers, but still count up.
    numbers = [float(cell.replace(",", ".")) for cell in cells]
    counts_up = sum(after == before + 1 for before, after in pairwise(numbers)) > len(numbers) / 2
    return len(set(numbers)) < 0.9 * len(numbers) and not counts_up


def _target_columns(table: Table, others: list[ColumnSelection]) -> set[int]:
    """The columns that `others` read from this table, and those with the same names."""
    targets = {i for other in others if other.table.paths == table.paths for i in other.values}
    if all(name.isdigit() for name in table.names[1:]):  # pandas' default names match by chance
        return targets
    return targets | {
        *table.called([words.plain(each.table.names[i]) for each in others for i in each.values])
    }


def _is_text(table: Table, column: int) -> bool:
    cells = [cell for cell in table.cells(column)[:30] if not words.is_missing(cell)]
    flags = (*words.TRUE, *words.FALSE, "inf")
    return 2 * sum(words.is_number(c) or c.lower() in flags or is_vector(c) for c in cells) < len(cells)


def _without_text(table: Table, columns: list[int], file: FeatureFile) -> list[int]:
    textual = [column for column in columns if _is_text(table, column)]
    if textual and file.text == "error":
        cells = table.cells(textual[0])
        example = next(cell for cell in cells if not words.is_missing(cell) and not words.is_number(cell))
        raise InputError(
            f"{table.name}: column {table.listed(textual)} holds text, such as {words.show(example)}, not "
            f"numbers. Set {table.setting}.vectorize=true to encode categories, dates, amounts and text. To "
            f"leave it out, set {table.setting}.text=drop, or list it in {table.setting}.exclude."
        )
    if textual:
        log.info("%s: leaving out the text in %s.", table.name, table.listed(textual))
    position = {column: i for i, column in enumerate(columns)}
    return sorted(set(columns) - set(textual), key=position.__getitem__)
