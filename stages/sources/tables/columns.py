"""Which columns of a table hold what: as the settings say, or else as their names and first rows show."""

import logging
from dataclasses import dataclass

from hopstream.stages.sources.settings import Column, EdgeFile, FeatureFile, LabelFile, NodeFile
from hopstream.stages.sources.splits import split_of
from hopstream.stages.sources.tables import words
from hopstream.stages.sources.tables.table import Table
from hopstream.storage.errors import InputError

log = logging.getLogger("hopstream")


@dataclass(frozen=True)
class Chosen:
    table: Table
    ids: list[int]  # none if row i is node i
    values: list[int]

    @property
    def identity(self) -> dict[str, object]:
        return self.table.identity | {"ids": self.ids, "values": self.values}


def require_rows(table: Table) -> None:
    if not table.sample:
        raise InputError(f"{table.name} has no rows of data. Check the file, and its `header` and `skip`.")


def _indexes(table: Table) -> list[int]:
    """Row numbers that pandas or R wrote."""
    nameless = [0] if table.has_header and not table.names[0] and 0 in table.columns else []
    return nameless + table.called(words.ROW_INDEXES)


def edge_columns(table: Table, file: EdgeFile) -> Chosen:
    require_rows(table)
    ignored = file.weight == "none" and not table.called(["none"])
    if file.weight is not None and not ignored:
        weights = [table.find(file.weight, "weight")]
    else:
        weights = table.called(words.WEIGHTS)[:1]
    given = {
        key: table.find(name, key) for key in ("source", "target") if (name := getattr(file, key)) is not None
    }
    free = [i for i in table.columns if i not in (*weights, *given.values(), *_indexes(table))]
    named = next((found for pair in words.ENDPOINTS if len(found := table.called(pair)) == 2), None)
    ends = [given.get(key, named[side] if named else None) for side, key in enumerate(("source", "target"))]
    spare = len(free) > ends.count(None)
    if None in ends and spare and file.weight is None and not given:
        raise InputError(
            f"{table.name} has the columns {table.listed()}, and it is unclear what they hold. Set "
            "source.edges.weight to the column of weights or to none; set source.edges.source and "
            "source.edges.target too unless those come first."
        )
    ids = [end if end is not None else free.pop(0) for end in ends if end is not None or free]
    if len(set(ids)) < 2:
        raise InputError(
            f"{table.name} needs a source and a target column, but has {table.listed()}. "
            "Check the file, and source.edges.delimiter."
        )
    return Chosen(table, ids, [] if ignored else weights)


def _is_distinct(cells: list[str]) -> bool:
    return len(set(cells)) >= 0.9 * len(cells)


def _could_be_ids(cells: list[str]) -> bool:
    whole = all(words.is_integer(cell.removesuffix(".0")) for cell in cells if cell)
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
    indexes = [column for column in _indexes(table) if column in free]
    first = next((column for column in free if column not in indexes), None)
    outranks = first is not None and (not indexes or words.plain(table.names[first]).endswith(("id", "name")))
    if first is not None and outranks and _could_be_ids(table.cells(first)):
        log.info("%s: taking column %s for the node ids.", table.name, table.listed([first]))
        return [first]
    if indexes:
        return indexes[:1]
    likely = [i for i in free if len(table.sample) > 4 and _could_be_ids(table.cells(i))]
    if likely:
        raise InputError(
            f"{table.name}: it is unclear whether column {table.listed(likely[:1])} holds the node ids. Set "
            f"{table.setting}.id to the column of ids, or to row if row i is node i."
        )
    return []


def _value_column(table: Table, ids: list[int], names: tuple[str, ...], what: str) -> list[int]:
    free = [column for column in table.columns if column not in (*ids, *_indexes(table))]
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
    require_rows(table)
    wanted = file.columns or ([] if file.column is None else [file.column])
    values = [table.find(column, "column") for column in wanted]
    ids = _node_ids(table, file.id, values or table.called(words.LABELS), hints)
    return Chosen(table, ids, values or _value_column(table, ids, words.LABELS, "labels"))


def split_columns(table: Table, file: NodeFile, hints: list[str]) -> Chosen:
    """One column of split names, or a column of 0 and 1 for each split."""
    require_rows(table)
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
        if _is_mask(table.cells(values[0])) or file.id is not None:
            return Chosen(table, _node_ids(table, file.id, values, hints), values)
        return Chosen(table, values, [])
    free = [column for column in table.columns if column not in _indexes(table)] or table.columns
    if len(free) == 1 and file.id is None:
        return Chosen(table, [], free) if _is_mask(table.cells(free[0])) else Chosen(table, free, [])
    ids = _node_ids(table, file.id, [], hints)
    others = [column for column in free if column not in ids]
    masks = [i for i in others if _is_mask(table.cells(i)) and i not in table.called(words.LABELS)]
    if (masks and file.id is None) or not ids:
        raise InputError(
            f"{table.name}: it is unclear whether this lists nodes or marks them. Set {table.setting}.column "
            f"to the column that marks them, or {table.setting}.id alone if every row counts."
        )
    return Chosen(table, ids, [])


def _is_mask(cells: list[str]) -> bool:
    spelled = {cell.lower() for cell in cells}
    binary = len(cells) > 2 and spelled <= {"0", "1", "0.0", "1.0", ""}
    return binary or spelled <= {*words.TRUE, *words.FALSE, ""}


def is_list(cell: str) -> bool:
    items = cell.replace(",", " ").replace(";", " ").split()
    return cell.startswith("[") or (len(items) > 1 and all(map(words.is_number, items)))


def is_list_column(table: Table, column: int) -> bool:
    """Not `1,5` or `1 234`, which may be single numbers."""
    cells = [cell for cell in table.cells(column)[:20] if cell]
    plainly = any(
        cell.startswith("[") or len(cell.replace(",", " ").replace(";", " ").split()) > 2 for cell in cells
    )
    return plainly and all(map(is_list, cells))


def feature_columns(table: Table, file: FeatureFile, others: list[Chosen]) -> Chosen:
    """`others` are the labels and splits, whose columns must stay out wherever they appear."""
    require_rows(table)
    hints = [words.plain(other.table.names[i]) for other in others for i in other.ids if other.table.sample]
    secret = set(table.called([*words.LABELS, *words.SPLITS, *words.MASKS]))
    banned = set()
    for other in others:
        if other.table.paths == table.paths:
            banned.update(other.values)
        banned.update(table.called([words.plain(other.table.names[i]) for i in other.values]))
    if all(name.isdigit() for name in table.names[1:]):  # pandas' numbering names nothing
        banned = {i for other in others if other.table.paths == table.paths for i in other.values}
    wanted = file.columns or ([] if file.column is None else [file.column])
    values = [table.find(column, "columns") for column in wanted]
    excluded = [table.find(column, "exclude") for column in file.exclude]
    ids = id_column(table, file.id, [*values, *excluded, *secret, *banned], hints)
    if leaking := [column for column in values if column in banned or column in ids]:
        raise InputError(
            f"{table.name}: column {table.listed(leaking)} holds ids, labels or splits, so it cannot be a "
            "feature. Take it out of source.features.columns."
        )
    if not values:
        hidden = {*secret, *banned, *_indexes(table), *table.called([*hints, *words.IDS])} - {*ids, *excluded}
        if hidden:
            log.info(
                "%s: leaving out %s, as ids, labels or splits.", table.name, table.listed(sorted(hidden))
            )
        values = [column for column in table.columns if column not in hidden and column not in ids]
    values = _without_text(table, [column for column in values if column not in excluded], file)
    if not values:
        raise InputError(
            f"{table.name} has no column of features. Check source.features.columns and delimiter."
        )
    return Chosen(table, ids, values)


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
    return sorted(
        set(columns) - set(textual), key={column: i for i, column in enumerate(columns)}.__getitem__
    )
