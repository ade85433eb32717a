"""Which columns of a table are features: never its ids, labels, splits or text."""

import logging

from hopstream.stages.source_settings import FeatureFile
from hopstream.stages.sources.columns.selection import ColumnSelection, id_column, index_columns, require_data
from hopstream.stages.sources.formats import words
from hopstream.stages.sources.formats.table import Table
from hopstream.stages.sources.formats.words import is_list, is_mask
from hopstream.storage.errors import InputError
from hopstream.storage.splits import split_of

log = logging.getLogger("hopstream")


def feature_columns(table: Table, file: FeatureFile, others: list[ColumnSelection]) -> ColumnSelection:
    """`others` are the labels and splits, whose columns must stay out wherever they appear."""
    require_data(table, words.IDS)
    hints = [words.plain(other.table.names[i]) for other in others for i in other.ids if other.table.sample]
    target_like = set(table.called([*words.LABELS, *words.SPLITS, *words.MASKS]))
    target_like.update(i for i in table.columns if split_of(table.names[i]) and is_mask(table.cells(i)))
    targets = set()
    for other in others:
        if other.table.paths == table.paths:
            targets.update(other.values)
        targets.update(table.called([words.plain(other.table.names[i]) for i in other.values]))
    if all(name.isdigit() for name in table.names[1:]):  # pandas' default names match by chance
        targets = {i for other in others if other.table.paths == table.paths for i in other.values}
    wanted = file.columns or ([] if file.column is None else [file.column])
    values = [table.find(column, "columns") for column in wanted]
    excluded = [table.find(column, "exclude") for column in file.exclude]
    ids = id_column(table, file.id, [*values, *excluded, *target_like, *targets], hints)
    if leaking := [column for column in values if column in targets or column in ids]:
        raise InputError(
            f"{table.name}: column {table.listed(leaking)} holds ids, labels or splits, so it cannot be a "
            "feature. Take it out of source.features.columns."
        )
    if not values:
        id_like = {*index_columns(table), *table.named_index, *table.called([*hints, *words.IDS])}
        hidden = (target_like | targets | id_like) - {*ids, *excluded}
        if hidden:
            shown = table.listed(sorted(hidden))
            log.info("%s: leaving out %s, as ids, labels or splits.", table.name, shown)
        values = [column for column in table.columns if column not in hidden and column not in ids]
    values = _without_text(table, [column for column in values if column not in excluded], file)
    if not values:
        raise InputError(
            f"{table.name} has no column of features. Check source.features.columns and delimiter."
        )
    return ColumnSelection(table, ids, values)


def _without_text(table: Table, columns: list[int], file: FeatureFile) -> list[int]:
    def is_text(column: int) -> bool:
        cells = [cell.lower() for cell in table.cells(column)[:30] if not words.is_missing(cell)]
        values = (words.is_number(c) or c in (*words.TRUE, *words.FALSE, "inf") or is_list(c) for c in cells)
        return 2 * sum(values) < len(cells)

    textual = [column for column in columns if is_text(column)]
    if textual and file.text == "error":
        example = next(cell for cell in table.cells(textual[0]) if cell and not words.is_number(cell))
        raise InputError(
            f"{table.name}: column {table.listed(textual)} holds text, such as {words.show(example)}, not "
            "numbers. Set source.features.text=drop, or list it in source.features.exclude."
        )
    if textual:
        log.info("%s: leaving out the text in %s.", table.name, table.listed(textual))
    position = {column: i for i, column in enumerate(columns)}
    return sorted(set(columns) - set(textual), key=position.__getitem__)
