"""Which column of a table holds the ids: as the settings say, or else from its first rows."""

import logging
import re

from hopstream.stages.file_settings import Column
from hopstream.stages.sources.formats import words
from hopstream.stages.sources.formats.tables.table import Table
from hopstream.stages.sources.formats.tables.vectors import is_vector
from hopstream.storage.errors import InputError

log = logging.getLogger("hopstream")


def require_data(table: Table, needed: tuple[str, ...]) -> None:
    """Refuse an empty table, or one that is partitioned by a column with one of the `needed` names."""
    if not table.sample:
        raise InputError(f"{table.name} has no rows of data. Check the file, and its `header` and `skip`.")
    for name in table.partition_columns:
        problem = f"{table.name}: column {words.show(name)} is only in the folders' names, and is not read."
        if words.plain(name) in needed:
            raise InputError(f"{problem} Save the table without partitioning by it.")
        log.warning("%s", problem)


def index_columns(table: Table) -> list[int]:
    """Row numbers that pandas or R wrote."""
    nameless = [0] if table.has_header and not table.names[0] and 0 in table.columns else []
    return nameless + table.called(words.ROW_INDEXES)


def _could_be_ids(cells: list[str]) -> bool:
    # A row of totals is refused by name once its column is known.
    whole = all(words.is_whole(cell) or re.match(words.SUMMARY, cell) for cell in cells if cell)
    textual = not any(words.is_number(cell) or is_vector(cell) for cell in cells)
    distinct = len(set(cells)) >= 0.9 * len(cells)
    return distinct and (whole or textual)


def id_column(table: Table, given: Column | None, taken: list[int], hints: list[str]) -> list[int]:
    """The id column of a table of nodes, or none. `hints` are other files' names for theirs."""
    if given == "row" and not table.called(["row"]):
        return []
    if given is not None:
        return [table.find(given, "id")]
    free = [column for column in table.columns if column not in taken]
    if named := [column for column in table.called([*hints, *words.IDS]) if column in free]:
        return named[:1]
    if len(table.columns) == 1:
        return []
    indexes = [column for column in index_columns(table) if column in free]
    others = [column for column in free if column not in indexes]
    lone = bool(indexes) and len(others) + len(taken) == 1
    guess, unclear = ([], []) if lone else _guess_ids(table, others, indexes)
    if not guess:  # reset_index() leaves the old index beside the new one
        unclear += [column for column in indexes[1:] if table.cells(column) != table.cells(indexes[0])]
    if unclear:
        otherwise = f"{indexes[0]} if the index holds them" if indexes else "row if row i is node i"
        raise InputError(
            f"{table.name}: it is unclear whether column {table.listed(unclear[:1])} holds the node ids. Set "
            f"{table.setting}.id to the column of ids, or to {otherwise}."
        )
    if guess:
        log.info("%s: taking column %s for the node ids.", table.name, table.listed(guess))
    return guess or indexes[:1]


def called_like_ids(table: Table, columns: list[int]) -> list[int]:
    """Of these columns, those named like user_id or userId whose values could be ids."""
    called = [i for i in columns if words.is_called_id(table.names[i])]
    return [column for column in called if _could_be_ids(table.cells(column))]


def _guess_ids(table: Table, columns: list[int], indexes: list[int]) -> tuple[list[int], list[int]]:
    """The likeliest of these columns if there is one, and any others that may be the ids."""

    def possible(among: list[int]) -> list[int]:
        return [column for column in among if _could_be_ids(table.cells(column))]

    if indexed := [i for i in columns if [i] == table.named_index]:
        return indexed, []
    first = possible(columns[:1])
    called = called_like_ids(table, columns)
    if first and first[0] in called:
        return first, []
    if first and (not indexes or words.plain(table.names[first[0]]).endswith("name")):
        return first, called
    if not indexes:
        return [], called or possible(columns if len(table.sample) > 4 else [])
    # An index of integers may only count the rows of a frame whose ids come next.
    counts = all(map(words.is_integer, table.cells(indexes[0])))
    return [], called + [i for i in first if not table.names[i].isdigit()] if counts else []
