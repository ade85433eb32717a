"""The columns of dates in a table of features. In a dated run they become ages at each example's date."""

from hopstream.stages.file_settings import FeatureFile
from hopstream.stages.sources.formats import words
from hopstream.stages.sources.formats.arrays.matrices import is_array
from hopstream.stages.sources.formats.tables.json_lists import holds_lists
from hopstream.stages.sources.formats.tables.table import Table
from hopstream.stages.sources.join.id_column import id_column, index_columns
from hopstream.stages.sources.join.opened import ColumnSelection
from hopstream.stages.sources.targets.columns import holds_numbered_dates
from hopstream.stages.timeline import Clock, is_overwritten
from hopstream.storage.errors import InputError


def open_dates(
    file: FeatureFile, clock: Clock, trained: list[str] | None, text_ids: bool
) -> tuple[Table, list[int]] | None:
    """The table and those columns, if it has any. `file.time` comes first."""
    time = [] if file.time is None or file.time == "none" else [file.time]
    if is_array(file) or holds_lists(file):
        if time:
            raise InputError(
                f"{file.path} is no table, so it has no column for {file.setting}.time. Save it as one."
            )
        return None
    table = Table(file, file.setting, text_ids)
    columns = [table.find(column, "time") for column in time]
    if trained is not None:
        columns += [table.find(words.name_or_position(name), "columns") for name in trained[len(time) :]]
    else:
        wanted = file.columns or (table.columns if file.column is None else [])
        unused = {
            table.find(each, "exclude") for each in (*file.exclude, file.id) if each not in (None, "row")
        }
        kinds = {words.plain(name): kind for name, kind in file.kinds.items()}
        for column in (table.find(each, "columns") for each in wanted):
            kind = kinds.get(words.plain(table.title(column)))
            if column not in unused and _holds_times(table, column, kind, clock):
                columns.append(column)
    return (table, list(dict.fromkeys(columns))) if columns else None


def _holds_times(table: Table, column: int, kind: str | None, clock: Clock) -> bool:
    """`kind` is the user's. Where the times are numbers, only a date that must be left out counts."""
    from hopstream.stages.sources.formats.values.times import holds_dates

    if not clock.has_dates:
        return not kind and is_overwritten(table.names[column]) and holds_numbered_dates(table, column)
    return kind == "date" if kind else holds_dates(table, column) or holds_numbered_dates(table, column)


def only_ids(table: Table, file: FeatureFile, dates: list[int], targets: list[ColumnSelection]) -> list[int]:
    """The column of ids, if the table has no other than those of the `dates` and the `targets`."""
    unused = [*dates, *(table.find(column, "exclude") for column in file.exclude)]
    unused += [column for each in targets if each.table.paths == table.paths for column in each.values]
    if file.columns:
        has_features = any(table.find(column, "columns") not in unused for column in file.columns)
    else:
        has_features = len({*table.columns} - {*unused, *index_columns(table)}) > 1
    if has_features or not (ids := id_column(table, file.id, unused, [])):
        return []
    return ids if file.columns or {*table.columns} <= {*ids, *unused, *index_columns(table)} else []
