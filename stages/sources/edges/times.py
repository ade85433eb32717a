"""Which columns of a table of edges hold the times, and the edges' own values."""

import re

from hopstream.stages.file_settings import Column, EdgeFile
from hopstream.stages.sources.formats import words
from hopstream.stages.sources.formats.tables.table import Table
from hopstream.stages.sources.join.id_column import index_columns
from hopstream.stages.sources.targets.columns import AT_NAME, holds_numbered_dates, is_called_time, is_time
from hopstream.storage.errors import InputError

# A column of numbers is taken for the times only under one of these names, or if it holds Unix times.
TIME_NAMES = ("time", "timestamp", "ts", "date", "datetime", "unixtime")
NUMBERING_NAME = re.compile(r"(?i:[\W_](no|nr|number|key))$|[a-z](No|Nr|Number|Key)$")


def possible_times(table: Table, file: EdgeFile) -> list[int]:
    """The column that is given; or else those of dates; or else the numbers that may be times."""
    from hopstream.stages.sources.formats.values.times import holds_dates

    if file.time is not None:
        return [] if file.time == "none" else [table.find(file.time, "time")]
    given = {key: getattr(file, key) for key in ("source", "target", "weight", "type")}
    taken = [table.find(name, key) for key, name in given.items() if name not in (None, "none")]
    free = [column for column in table.columns if column not in taken]
    if dates := [column for column in free if holds_dates(table, column)]:
        # They may be an attribute of an end, such as a film's release.
        return dates + [i for i in free if is_called_time(table.names[i]) and holds_numbered_dates(table, i)]
    return [
        i for i in free if _is_surely_time(table, i) or is_time(table, i) or AT_NAME.search(table.names[i])
    ]


def _is_surely_time(table: Table, column: int) -> bool:
    """Ids may be as large as Unix times, and mostly stand in the first two columns."""
    from hopstream.stages.sources.formats.values.times import holds_dates, holds_unix_times

    name = table.names[column]
    is_named_id = words.is_called_id(name) or NUMBERING_NAME.search(name) or column in table.called(words.IDS)
    may_be_id = is_named_id or (column < 2 and not (AT_NAME.search(name) or is_time(table, column)))
    is_numbered = holds_numbered_dates(table, column) or (not may_be_id and holds_unix_times(table, column))
    return is_numbered or holds_dates(table, column) or column in table.called(TIME_NAMES)


def time_column(table: Table, file: EdgeFile) -> int | None:
    """Asks rather than take edges for undated, as every example would then see them all."""
    if not (found := possible_times(table, file)):
        return None
    likely = found if file.time is not None else [i for i in found if _is_surely_time(table, i)]
    if len(likely) != 1:
        raise InputError(
            f"{table.name}: it is unclear which column says when each edge came to be. Set "
            f"{file.setting}.time to one of {table.listed(found)}, or to none if the edges were always there."
        )
    return likely[0]


def own_columns(
    table: Table, file: EdgeFile, taken: list[int], summed: int | None, labels: list[int]
) -> list[int]:
    """`taken` hold the ends, the times and the types. `summed` gives the labels, and `labels` hold them.

    They are in the order of their names, so that the order in the file changes no model.
    """
    asked = [] if summed is None else [summed]
    if file.columns is None:
        aside = {*taken, *labels, *index_columns(table), *table.called(words.IDS)}
        columns = [
            i
            for i in table.columns
            if i in asked or not (i in aside or NUMBERING_NAME.search(table.names[i]))
        ]
    else:
        columns = [*(table.find(column, "columns") for column in file.columns), *asked]
    if twice := [column for column in columns if column in taken]:
        raise InputError(
            f"{table.name}: column {table.listed(twice)} holds the edges' ends, times or types. Take it out "
            f"of {file.setting}.columns, or source.labels.of."
        )
    return sorted(set(columns), key=lambda column: (words.plain(table.names[column]), column))


def summed_column(table: Table, name: Column) -> int:
    if isinstance(name, str) and not table.called([words.plain(name)]):
        raise InputError(
            f"source.labels.of cannot be {words.show(name)}. Expected: any, none, count, or a column of "
            f"{table.name} to sum: {table.listed()}."
        )
    return table.find(name, "columns")
