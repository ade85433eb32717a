"""Which columns of a table hold labels, splits or a list of nodes."""

import logging
import re
from dataclasses import dataclass

from hopstream.stages.file_settings import Column, LabelFile, NodeFile, SplitFiles
from hopstream.stages.sources.formats import words
from hopstream.stages.sources.formats.tables.table import Table
from hopstream.stages.sources.join.id_column import called_like_ids, id_column, index_columns, require_data
from hopstream.stages.sources.join.opened import ColumnSelection
from hopstream.stages.timeline import is_overwritten
from hopstream.storage.errors import Faults, InputError
from hopstream.storage.labels.label_text import WRITTEN_AMOUNT
from hopstream.storage.labels.splits import split_of

log = logging.getLogger("hopstream")

DATE = re.compile(r"\d{4}[-/][QW]?\d{1,2}([-/T ].*)?|\d{1,2}[-/.]\d{1,2}[-/.]\d{2,4}( .*)?")
TIME_NAME = re.compile(r".*(date|time|timestamp)|year|quarter|month|week|day|period|snapshot|asof")
AT_NAME = re.compile(r"(?i:[\W_](at|on))$|[a-z](At|On)$")


@dataclass(frozen=True)
class DateSelection(ColumnSelection):
    """The dates that decide the splits. They reveal no label, so they may be features too."""

    splits: SplitFiles


def _free_columns(table: Table, ids: list[int]) -> list[int]:
    return [column for column in table.columns if column not in (*ids, *index_columns(table))]


def _value_column(table: Table, ids: list[int], names: tuple[str, ...], what: str) -> list[int]:
    free = _free_columns(table, ids)
    named = [column for column in table.called(names) if column in free]
    if len(named) != 1 and len(free) != 1:
        raise InputError(
            f"{table.name}: it is unclear which column holds the {what}. Set {table.setting}.column to "
            f"one of {table.listed(free or None)}, and {table.setting}.id to the column of node ids."
        )
    return named or free


def _node_ids(table: Table, given: Column | None, values: list[int], hints: list[str]) -> list[int]:
    ids = id_column(table, given, values, hints)
    free = [column for column in table.columns if column not in values]
    # Of two columns one is the id, even if some ids repeat.
    return free[:1] if not ids and given is None and len(table.columns) == 2 else ids


def label_columns(table: Table, file: LabelFile, hints: list[str]) -> ColumnSelection:
    require_data(table, (*words.IDS, *words.LABELS))
    wanted = file.columns or ([] if file.column is None else [file.column])
    values = [table.find(column, "column") for column in wanted]
    if not values and not table.called(words.LABELS):
        values = _only_amounts(table, file, hints) if file.kind == "number" else _only_flags(table, file)
    with Faults() as faults:
        ids = faults.attempt(_node_ids, table, file.id, values or table.called(words.LABELS), hints)
        if ids is not None or not table.called(words.LABELS):
            values = values or _label_column(table, ids or [], file)
    selection = ColumnSelection(table, ids or [], values)
    if file.kind == "multilabel" and not wanted:
        _refuse_marked_rows(selection)
    return selection


def label_time_column(table: Table, file: LabelFile) -> int | None:
    """None if `source.labels.time` is one date for all, or is not set."""
    time = file.time
    if isinstance(time, int) and not table.has_header and abs(time) < table.width:
        return table.find(time, "time")
    is_name = isinstance(time, str) and (table.called([words.plain(time)]) or not re.match(r"-?\d", time))
    return table.find(str(time), "time") if is_name else None


def with_dated_columns(table: Table, file: LabelFile, time: int, hints: list[str]) -> LabelFile:
    """`file` with its columns of ids and of labels, where names settle them. Here the ids may repeat."""
    wanted = file.columns or ([] if file.column is None else [file.column])
    values = [table.find(column, "column") for column in wanted] or table.called(words.LABELS)[:1]
    free = [
        column for column in _free_columns(table, [time, *values]) if column not in table.called(words.SPLITS)
    ]
    ids = [] if file.id is None else id_column(table, file.id, [], [])
    if file.id is None:
        named = [column for column in table.called([*hints, *words.IDS]) if column in free][:1]
        ids = named or [column for column in free if words.is_called_id(table.names[column])]
        ids = ids or (free[:1] if len(free) + bool(values) == 2 else [])
        if len(ids) != 1:
            raise InputError(
                f"{table.name}: it is unclear which column holds the node ids. Set source.labels.id to one "
                f"of {table.listed(free or None)}."
            )
    others = [column for column in free if column not in ids]
    changes: dict[str, Column] = {"id": table.names[ids[0]] or ids[0]} if file.id is None else {}
    return file.model_copy(
        update=changes | ({"column": others[0]} if len(others) == 1 and not values else {})
    )


def _label_column(table: Table, ids: list[int], file: LabelFile) -> list[int]:
    """The one that is called so or is the only one; or the last, if no other could hold such labels."""
    free = _free_columns(table, ids)
    named = [column for column in table.called(words.LABELS) if column in free]
    if len(named) == 1 or len(free) == 1:
        return named or free
    aside = {*called_like_ids(table, free), *table.called(words.SPLITS)}
    others = [i for i in free if not (i in aside or split_of(table.names[i]) or is_time(table, i))]
    fits = _could_be_amounts if file.kind == "number" else _could_be_classes
    likely = named or [column for column in others if fits(table.cells(column))]
    if len(likely) == 1 and likely == others[-1:] and table.has_header and file.kind != "multilabel":
        log.info("%s: taking column %s for the labels.", table.name, table.listed(likely))
        return likely
    choices = table.listed([column for column in free if column not in aside] or None)
    hint = f" The likeliest: {table.listed(likely)}." if 0 < len(likely) < len(free) else ""
    raise InputError(
        f"{table.name}: it is unclear which column holds the labels. Set source.labels.column to one of "
        f"{choices}.{hint} For amounts, or 0 and 1, in several columns, list them in "
        "source.labels.columns."
    )


def _could_be_classes(cells: list[str]) -> bool:
    filled = [cell for cell in cells if not words.is_missing(cell)]
    fractions = any(words.is_number(cell) and not words.is_whole(cell) for cell in filled)
    return not fractions and len(set(filled)) <= min(20, max(2, len(filled) / 4))


def _could_be_amounts(cells: list[str]) -> bool:
    return all(
        words.is_missing(cell) or words.is_number(cell) or WRITTEN_AMOUNT.fullmatch(cell) for cell in cells
    )


def is_time(table: Table, column: int) -> bool:
    cells = list(filter(None, table.cells(column)))
    is_called_so = TIME_NAME.fullmatch(words.plain(table.names[column])) is not None
    return is_called_so or (bool(cells) and all(map(DATE.fullmatch, cells)))


def is_called_time(name: str) -> bool:
    """Such as order_date, shipped_at, last_order, joined or event_ts."""
    is_stamp = re.search(r"(?i:ed|epoch|(^|[\W_])ts)$|[a-z]Ts$", name)
    is_usual = TIME_NAME.fullmatch(words.plain(name)) or AT_NAME.search(name)
    return bool(is_usual or is_stamp) or is_overwritten(name)


def holds_numbered_dates(table: Table, column: int) -> bool:
    """Whether its first rows are like 20240131, or are Unix times under a name that no id or amount has."""
    from hopstream.stages.sources.formats.values.times import COMPACT_DATE, holds_times_or_never

    cells = [cell for cell in table.cells(column) if not words.is_missing(cell)]
    is_compact = bool(cells) and all(map(COMPACT_DATE.fullmatch, cells))
    return is_compact or (is_called_time(table.names[column]) and holds_times_or_never(table, column))


def _only_amounts(table: Table, file: LabelFile, hints: list[str]) -> list[int]:
    """All the columns of a frame that has no ids but its index."""
    ids = id_column(table, file.id, [], hints)
    is_frame = table.first.delimiter is None and set(ids) <= {*table.named_index, *index_columns(table)}
    return _free_columns(table, ids) if is_frame else []


def _only_flags(table: Table, file: LabelFile) -> list[int]:
    """The columns of 0 and 1, if the rest is ids. Without a `kind`, only if each row marks one of them."""
    free = _free_columns(table, [])
    others = table.called(words.IDS) + [i for i in free if split_of(table.names[i])]
    flags = [i for i in free if i not in others and words.is_mask(table.cells(i))]
    if len(flags) < 2 or len(free) > len(flags) + 1:
        return []
    marks = (sum(row[i].lower().startswith(("1", *words.TRUE)) for i in flags) for row in table.sample)
    return flags if file.kind != "auto" or max(marks) == 1 else []


def _refuse_marked_rows(selection: ColumnSelection) -> None:
    """A third column may say of each pair of node and label whether it holds."""
    table, others = selection.table, _free_columns(selection.table, selection.ids + selection.values)
    if not len(others) == 1 == len(selection.ids):
        return
    marks, ids = table.cells(others[0]), table.cells(selection.ids[0])
    if words.is_mask(marks) and len(set(marks)) > 1 and len(set(ids)) < len(ids):
        raise InputError(
            f"{table.name}: column {table.listed(others)} may say which rows hold. Keep only the rows that "
            "do, or set source.labels.column if all do."
        )


def split_columns(table: Table, file: NodeFile, hints: list[str]) -> ColumnSelection:
    """One column of split names, or a column of 0 and 1 for each split."""
    require_data(table, (*words.IDS, *words.SPLITS))
    if file.column is not None:
        values = [table.find(file.column, "column")]
    else:
        masks = [i for i in table.columns if split_of(table.names[i])]
        values = table.called(words.SPLITS)[:1] or (masks if len(masks) > 1 else [])
    ids = _node_ids(table, file.id, values, hints)
    return ColumnSelection(table, ids, values or _value_column(table, ids, words.SPLITS, "splits"))


def date_column(table: Table, splits: SplitFiles, hints: list[str]) -> DateSelection:
    require_data(table, words.IDS)
    values = [] if splits.column is None else [table.find(splits.column, "column")]
    ids = _node_ids(table, splits.id, values, hints)
    return DateSelection(table, ids, values or _value_column(table, ids, (), "dates"), splits)


def member_columns(table: Table, file: NodeFile, hints: list[str]) -> ColumnSelection:
    """A list of ids, or a mask."""
    if not table.sample:
        return ColumnSelection(table, [0], [])
    if file.column is not None:
        values = [table.find(file.column, "column")]
        if words.is_mask(table.cells(values[0])) or file.id is not None:
            return ColumnSelection(table, _node_ids(table, file.id, values, hints), values)
        return ColumnSelection(table, values, [])
    free = [column for column in table.columns if column not in index_columns(table)] or table.columns
    if len(free) == 1 and file.id in (None, "row"):
        if not words.is_mask(table.cells(free[0])):
            return ColumnSelection(table, free, [])
        index = [] if file.id else [column for column in table.columns if column not in free][:1]
        return ColumnSelection(table, index, free)
    if file.id is None and not table.has_header and all(map(words.is_whole, table.sample[0])):
        raise InputError(
            f"{table.name} has {table.width} numbers in a row. Write one id a line, or set "
            f"{table.setting}.id to the column of ids (and `column` to the one that marks them, if any)."
        )
    ids = _node_ids(table, file.id, [], hints)
    others = [column for column in free if column not in ids]
    masks = [i for i in others if words.is_mask(table.cells(i)) and i not in table.called(words.LABELS)]
    ours = [i for i in masks if split_of(table.names[i]) == table.setting.rpartition(".")[2]]
    if ids and len(ours) == 1 and file.id is None:
        return ColumnSelection(table, ids, ours)
    if (masks and file.id is None) or not ids:
        raise InputError(
            f"{table.name}: it is unclear whether this lists nodes or marks them. Set {table.setting}.column "
            f"to the column that marks them, or {table.setting}.id alone if every row counts."
        )
    return ColumnSelection(table, ids, [])
