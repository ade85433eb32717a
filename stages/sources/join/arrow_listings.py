"""The listings of tables and of JSON lists. Importing this loads Arrow, which numbered arrays never need."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hopstream.stages.file_settings import FileSettings
from hopstream.stages.sources.formats import words
from hopstream.stages.sources.formats.tables.cells import id_reader, is_text
from hopstream.stages.sources.formats.tables.json_lists import Entry, JsonLists, read_entries
from hopstream.stages.sources.formats.tables.table import Table
from hopstream.stages.sources.formats.tables.table_part import Cells
from hopstream.stages.sources.join.listing import IdBatch, Listing, LooseEnds

JSON_BATCH_VALUES = 1 << 19


def table_listing(
    table: Table, ids: list[int], columns: list[int], convert: Callable[[Cells], Any] | None
) -> Listing:
    blanks = _blank_spellings(table, ids) if len(ids) == 2 else ()
    readers = [id_reader(table, column, table.text_ids, blanks) for column in ids]
    titles = [words.show(table.title(column)) for column in dict.fromkeys(ids)]

    def batch(parse: Callable[[], Cells]) -> IdBatch:
        (cells, place), loose = _without_loose_ends(parse(), titles, blanks) if blanks else (parse(), None)
        named = [read(column, place) for read, column in zip(readers, cells, strict=False)]
        values = convert(Cells(cells[len(ids) :], place)) if convert and columns else None
        return IdBatch(named, values, place, loose)

    def tasks() -> Iterator[Callable[[], IdBatch]]:
        return (partial(batch, parse) for parse in table.batches(ids + columns))

    return Listing(table.name, tasks, table.estimated_rows, table, tuple(ids), table.setting)


def _blank_spellings(table: Table, ends: list[int]) -> tuple[str, ...]:
    """What stands for no id in an edge. Among text ids, NA or NULL may be a node that the features list."""
    numeric = all(words.is_whole(cell) or words.is_missing(cell) for i in ends for cell in table.cells(i))
    return words.MISSING if numeric and not table.text_ids else ("",)


def _are_blank(ids: Any, spellings: tuple[str, ...]) -> np.ndarray:
    if not is_text(ids):
        return ids.is_null(nan_is_null=True).to_numpy(zero_copy_only=False)
    spelled = pc.ascii_lower(ids) if len(spellings) > 1 else ids
    return pc.is_in(spelled, pa.array([*spellings, None], ids.type)).to_numpy(zero_copy_only=False)


def _without_loose_ends(
    cells: Cells, titles: list[str], blanks: tuple[str, ...]
) -> tuple[Cells, LooseEnds | None]:
    """`titles` are those of the columns of sources and targets, which come first in `cells`."""
    lacking = np.stack([_are_blank(ids, blanks) for ids in cells.columns[: len(titles)]])
    if not lacking.any():
        return cells, None
    row, side = np.argwhere(lacking.T)[0]
    kept, title = np.flatnonzero(~lacking.any(axis=0)), titles[side]
    loose = LooseEnds(lacking.shape[1] - len(kept), lambda: f"{cells.place(row)} has no id in column {title}")
    return Cells([column.take(kept) for column in cells.columns], lambda i: cells.place(kept[i])), loose


def without_placeholders(edges: IdBatch) -> IdBatch:
    """The ends that can be nodes though no other file lists them. NA can, among codes such as FR and DE."""
    if not all(map(is_text, edges.ids)):
        return edges
    ids = pa.concat_arrays(edges.ids)
    lacking = pc.is_in(ids, pa.array(words.PLACEHOLDERS))
    if not pc.any(lacking).as_py():
        return edges
    are_codes = pc.match_substring_regex(ids, "^[A-Z]{2}$")
    if pc.all(pc.or_(lacking, are_codes)).as_py():
        lacking = pc.and_not(lacking, are_codes)
    kept = pc.indices_nonzero(pc.invert(lacking)).to_numpy()
    return IdBatch([ids.take(kept)], None, lambda i: edges.place(int(kept[i]) % edges.rows))


def json_listing(file: FileSettings, width: int | None) -> Listing:
    """Rows of 0 and 1, or only the ids if no `width` is given."""

    def batch(entries: list[Entry]) -> IdBatch:
        values: Any = None
        if width is not None:
            values = np.zeros((len(entries), width), np.uint8)
            for row, (_, indices) in zip(values, entries, strict=True):
                row[indices] = 1
        ids = pa.array([name for name, _ in entries], pa.string())
        return IdBatch([ids], values, lambda row: f"{file.path}, node {words.show(entries[row][0])}")

    def tasks() -> Iterator[Callable[[], IdBatch]]:
        entries, size = [], 0
        for entry in read_entries(file):
            entries.append(entry)
            if (size := size + 32 + 4 * len(entry[1]) + (width or 0) // 8) > JSON_BATCH_VALUES:
                yield partial(batch, entries)
                entries, size = [], 0
        yield partial(batch, entries)

    return Listing(str(file.path), tasks, max(1, JsonLists(file).identity["bytes"] // 100))
