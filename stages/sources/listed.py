"""The rows that a user asks about with `--for`: ids, perhaps with other ids or dates."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from hopstream.stages.file_settings import DateOrder, LabelFile
from hopstream.stages.sources.formats import words
from hopstream.stages.sources.formats.arrays.matrices import is_array, open_array
from hopstream.stages.sources.formats.tables.cells import flat_numbers, id_reader
from hopstream.stages.sources.formats.tables.table import Table
from hopstream.stages.sources.formats.tables.table_part import Place
from hopstream.stages.sources.formats.values.dates import are_dates, date_clues, date_order, read_dates
from hopstream.stages.sources.join.id_column import index_columns
from hopstream.stages.sources.join.id_keys import ABSENT, matching_keys, new_table, probe
from hopstream.stages.sources.join.listing import arrow_ids
from hopstream.stages.sources.targets.columns import is_time
from hopstream.storage.errors import InputError

NODE_ID, OTHER_ID, DATE = "node_id", "other_id", "date"
USUAL_NAMES = {
    NODE_ID: ("nodeid", *words.IDS, *(source for source, _ in words.ENDPOINTS)),
    OTHER_ID: ("otherid", *(target for _, target in words.ENDPOINTS)),
    DATE: ("date", "time", "timestamp"),
}
# Columns that `predict` writes, so that its output can be asked about.
WRITTEN = re.compile(rf"rank|score|{OTHER_ID}|(prediction|probability)(_.*)?")
EXAMPLES = 5


@dataclass(frozen=True)
class Listed:
    """A table's rows in its order, with any repeats."""

    name: str
    columns: dict[str, np.ndarray]  # `node_id`, and perhaps `other_id` or `date` (datetime64[us], or float64)
    advice: str = ""  # for an unknown id

    def __len__(self) -> int:
        return len(self.columns[NODE_ID])

    def rows_among(
        self, ids: Iterable[np.ndarray], column: str = NODE_ID, of: str = "the graph"
    ) -> np.ndarray:
        """Where each of a column's ids is among the batches of `ids`. Refuses one that is not there."""
        rows = positions(self.columns[column], ids)
        if len(unknown := self.columns[column][rows == ABSENT]):
            examples = ", ".join(map(words.show, list(dict.fromkeys(unknown[:1000].tolist()))[:EXAMPLES]))
            raise InputError(
                f"{self.name}: {len(unknown):,} of {len(rows):,} rows name a node that is not in {of}, such "
                f"as {examples}.{self.advice if rows[0] == ABSENT else ''} Correct or remove them; or, to "
                "score new nodes, give their edges and features as source settings."
            )
        return rows


def positions(wanted: np.ndarray, ids: Iterable[np.ndarray]) -> np.ndarray:
    """Where each wanted id is among the batches of `ids`, or -1. As in every join, 7 and "7" are one id."""
    keys, table = _keys(wanted), new_table(len(wanted))
    firsts = np.arange(len(wanted))  # of each id, where it is first wanted
    probe(table, keys, firsts, 0)
    found, start = np.full(len(wanted), ABSENT), 0
    for batch in ids:
        places = np.full(len(batch), ABSENT)
        probe(table, _keys(batch), places, ABSENT)
        found[places[places != ABSENT]] = start + np.flatnonzero(places != ABSENT)
        start += len(batch)
    return found[firsts]


def _keys(ids: np.ndarray) -> np.ndarray:
    return matching_keys(arrow_ids(ids, "The list of nodes"))


def as_time(given: Any, name: str) -> Any:
    """A number as a float, and a date as a datetime64[us] in UTC."""
    return _times([(pa.array([str(given)]), lambda _: name)], None, name)[0]


def read_listed(
    path: Path,
    wanted: Mapping[str, Sequence[str]],
    name: str | None = None,
    text_ids: bool = False,
    order: DateOrder | None = None,
) -> Listed:
    """`wanted` has the columns that may be there, each with the names that it had in training.

    Only `node_id` must be there. Other columns than the wanted ones are not read.
    """
    known = tuple(title for role, names in wanted.items() for title in (role, *names))
    file, name = LabelFile(path=path, columns=known), name or str(path)
    if is_array(file):
        return _from_array(file, list(wanted), name)
    table = Table(file, "--for", text_ids)
    if not table.sample:
        raise InputError(f"{name} lists no nodes. Give at least one id.")
    chosen = _chosen_columns(table, wanted, name)
    batches = [parse() for parse in table.batches(list(chosen.values()))]
    columns = {}
    for index, (role, column) in enumerate(chosen.items()):
        cells = [(batch.columns[index], batch.place) for batch in batches]
        if role == DATE:
            columns[role] = _times(cells, order, name)
        else:
            read = id_reader(table, column, text_ids)
            columns[role] = joined_ids([read(*each) for each in cells])
    return Listed(name, columns, table.header_advice.replace("set header=true", f"call it {NODE_ID}"))


def _from_array(file: LabelFile, roles: list[str], name: str) -> Listed:
    rows = open_array(file)
    if not rows.shape[0] or rows.shape[1:] > (len(roles),):
        raise InputError(f"{name} has the shape {rows.shape}. Give rows of {', '.join(roles)}.")
    values = np.concatenate(list(rows.batches(0, rows.shape[0]))).reshape(rows.shape[0], -1)
    columns = {
        role: column.astype(np.float64) if role == DATE else joined_ids([arrow_ids(column, name)])
        for role, column in zip(roles, values.T, strict=False)
    }
    return Listed(name, columns)


def _chosen_columns(table: Table, wanted: Mapping[str, Sequence[str]], name: str) -> dict[str, int]:
    """By name; then the only column of dates; then by position, if no other column could be meant."""
    chosen: dict[str, int] = {}

    def free(columns: Iterable[int]) -> list[int]:
        return [column for column in columns if column not in chosen.values()]

    for role, names in wanted.items():
        titles = [words.plain(role), *map(words.plain, names), *USUAL_NAMES[role]]
        if called := free(table.called(titles)):
            chosen[role] = called[0]
    others = [column for column in table.columns if column not in index_columns(table)] or table.columns
    dated = [column for column in free(others) if are_dates(pa.array(table.cells(column))).any()]
    if DATE in wanted and DATE not in chosen and len(dated) == 1:
        chosen[DATE] = dated[0]
    lacking, left = [role for role in wanted if role not in chosen], free(others)
    left = [column for column in left if not WRITTEN.fullmatch(table.names[column])]
    if NODE_ID in lacking and len(left) > len(lacking):
        left = free(table.named_index) or [i for i in left if words.is_called_id(table.names[i])] or left
    placed = dict(zip(lacking, left, strict=False))
    unclear = lacking if len(left) > len(lacking) else []
    # A column of labels would pass for times that are numbers.
    if DATE in placed and not (table.title(placed[DATE]).isdecimal() or is_time(table, placed[DATE])):
        unclear = unclear or [DATE]
    if unclear:
        raise InputError(
            f"{name} has the columns {table.listed()}, and it is unclear which is meant. Call one "
            f"{unclear[0]}, or leave the others out."
        )
    chosen |= placed
    if NODE_ID not in chosen:
        raise InputError(f"{name} has no column of ids. Add one called {NODE_ID}.")
    return {role: chosen[role] for role in wanted if role in chosen}


def joined_ids(ids: list[Any]) -> np.ndarray:
    if all(pa.types.is_integer(each.type) and each.type == ids[0].type for each in ids):
        return np.concatenate([each.to_numpy() for each in ids])
    return np.concatenate([np.array(each.cast(pa.string()).to_pylist(), "T") for each in ids])


def _times(cells: list[tuple[Any, Place]], order: DateOrder | None, name: str) -> np.ndarray:
    is_dated = any(are_dates(column).any() for column, _ in cells)
    if is_dated:
        clues = {fact: cell for each in reversed(cells) for fact, cell in date_clues(*each).items()}
        try:
            order = date_order(clues, None, "", order)
        except InputError:
            raise InputError(f"{name}: the order of day and month is unclear. Write 2024-01-31.") from None
    times = []
    for column, place in cells:
        if not is_dated and not any(map(words.is_number, map(str, column[:100].to_pylist()))):
            raise InputError(f"{place(0)}: {words.show(column[0])} is no date or number. Write 2024-01-31.")
        times.append(read_dates(column, order, place) if is_dated else flat_numbers(column, ".", place))
        if not (are_finite := np.isfinite(times[-1])).all():
            raise InputError(f"{place(int(are_finite.argmin()))} has no date. Fill it in, or remove the row.")
    joined = np.concatenate(times)
    return np.round(joined * 1e6).astype("datetime64[us]") if is_dated else joined
