"""Which columns of a table hold ids, labels and splits: as the settings say, or else as its top shows."""

import logging
import re
from dataclasses import dataclass

from hopstream.stages.source_settings import Column, LabelFile, NodeFile
from hopstream.stages.sources.formats import words
from hopstream.stages.sources.formats.table import Table
from hopstream.storage.errors import InputError
from hopstream.storage.splits import split_of

log = logging.getLogger("hopstream")


@dataclass(frozen=True)
class Chosen:
    table: Table
    ids: list[int]  # none if row i is node i
    values: list[int]

    def __post_init__(self) -> None:
        if not self.ids and self.table.partition_columns:
            raise InputError(
                f"{self.table.name} has no column of ids, and partitioning has reordered its rows. Save it "
                f"with one, and name that in {self.table.setting}.id."
            )

    @property
    def name(self) -> str:
        return self.table.name

    @property
    def identity(self) -> dict[str, object]:
        return self.table.identity | {"ids": self.ids, "values": self.values}


def require_data(table: Table, needed: tuple[str, ...]) -> None:
    """`needed` are the usual names of the columns that will be looked for."""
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


def _is_distinct(cells: list[str]) -> bool:
    return len(set(cells)) >= 0.9 * len(cells)


def _could_be_ids(cells: list[str]) -> bool:
    whole = all(words.is_whole(cell) for cell in cells if cell)
    worded = not any(words.is_number(cell) or is_list(cell) for cell in cells)
    return _is_distinct(cells) and (whole or worded)


def id_column(table: Table, given: Column | None, taken: list[int], hints: list[str]) -> list[int]:
    """The id column of a table of nodes, or none. `hints` are what other files call theirs."""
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
    guess, rivals = ([], []) if lone else _guess_ids(table, others, indexes)
    if not guess:  # reset_index() leaves the old index beside the new one
        rivals += [column for column in indexes[1:] if table.cells(column) != table.cells(indexes[0])]
    if rivals:
        otherwise = f"{indexes[0]} if the index holds them" if indexes else "row if row i is node i"
        raise InputError(
            f"{table.name}: it is unclear whether column {table.listed(rivals[:1])} holds the node ids. Set "
            f"{table.setting}.id to the column of ids, or to {otherwise}."
        )
    if guess:
        log.info("%s: taking column %s for the node ids.", table.name, table.listed(guess))
    return guess or indexes[:1]


def called_like_ids(table: Table, columns: list[int]) -> list[int]:
    """Those such as user_id or userId whose values could be ids."""
    called = [i for i in columns if re.search(r"[\W_](?i:id)$|[a-z]I[dD]$", table.names[i])]
    return [column for column in called if _could_be_ids(table.cells(column))]


def _guess_ids(table: Table, columns: list[int], indexes: list[int]) -> tuple[list[int], list[int]]:
    """The likeliest of these columns if there is one, and those that leave a doubt."""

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


def _value_column(table: Table, ids: list[int], names: tuple[str, ...], what: str) -> list[int]:
    free = [column for column in table.columns if column not in (*ids, *index_columns(table))]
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


def label_columns(table: Table, file: LabelFile, hints: list[str]) -> Chosen:
    require_data(table, (*words.IDS, *words.LABELS))
    wanted = file.columns or ([] if file.column is None else [file.column])
    values = [table.find(column, "column") for column in wanted]
    ids = _node_ids(table, file.id, values or table.called(words.LABELS), hints)
    return Chosen(table, ids, values or _value_column(table, ids, words.LABELS, "labels"))


def split_columns(table: Table, file: NodeFile, hints: list[str]) -> Chosen:
    """One column of split names, or a column of 0 and 1 for each split."""
    require_data(table, (*words.IDS, *words.SPLITS))
    if file.column is not None:
        values = [table.find(file.column, "column")]
    else:
        masks = [i for i in table.columns if split_of(table.names[i])]
        values = table.called(words.SPLITS)[:1] or (masks if len(masks) > 1 else [])
    ids = _node_ids(table, file.id, values, hints)
    return Chosen(table, ids, values or _value_column(table, ids, words.SPLITS, "splits"))


def member_columns(table: Table, file: NodeFile, hints: list[str]) -> Chosen:
    """A list of ids, or a mask."""
    if not table.sample:
        return Chosen(table, [0], [])
    if file.column is not None:
        values = [table.find(file.column, "column")]
        if is_mask(table.cells(values[0])) or file.id is not None:
            return Chosen(table, _node_ids(table, file.id, values, hints), values)
        return Chosen(table, values, [])
    free = [column for column in table.columns if column not in index_columns(table)] or table.columns
    if len(free) == 1 and file.id is None:
        index = [column for column in table.columns if column not in free][:1]
        return Chosen(table, index, free) if is_mask(table.cells(free[0])) else Chosen(table, free, [])
    if file.id is None and not table.has_header and all(map(words.is_whole, table.sample[0])):
        raise InputError(
            f"{table.name} has {table.width} numbers in a row. Write one id a line, or set "
            f"{table.setting}.id to the column of ids (and `column` to the one that marks them, if any)."
        )
    ids = _node_ids(table, file.id, [], hints)
    others = [column for column in free if column not in ids]
    masks = [i for i in others if is_mask(table.cells(i)) and i not in table.called(words.LABELS)]
    ours = [i for i in masks if split_of(table.names[i]) == table.setting.rpartition(".")[2]]
    if ids and len(ours) == 1 and file.id is None:
        return Chosen(table, ids, ours)
    if (masks and file.id is None) or not ids:
        raise InputError(
            f"{table.name}: it is unclear whether this lists nodes or marks them. Set {table.setting}.column "
            f"to the column that marks them, or {table.setting}.id alone if every row counts."
        )
    return Chosen(table, ids, [])


def is_mask(cells: list[str]) -> bool:
    spelled = {cell.lower() for cell in cells}
    binary = len(cells) > 2 and all(re.fullmatch(r"([01]([.,]0+(e\+00)?)?)?", cell) for cell in spelled)
    return binary or spelled <= {*words.TRUE, *words.FALSE, ""}


def list_items(cell: str) -> list[str]:
    return cell.strip("[]() ").replace(",", " ").replace(";", " ").split()


def is_list(cell: str) -> bool:
    items = list_items(cell)
    return cell.startswith("[") or (len(items) > 1 and all(map(words.is_number, items)))


def is_list_column(table: Table, column: int) -> bool:
    """Not `1,5` or `1 234 567`, which may be single numbers."""
    cells = [cell for cell in table.cells(column)[:20] if cell]
    ungrouped = (cell for cell in cells if not re.fullmatch(words.GROUPED_NUMBER, cell))
    plainly = any(cell.startswith(("[", "(")) or len(list_items(cell)) > 2 for cell in ungrouped)
    return plainly and all(map(is_list, cells))
