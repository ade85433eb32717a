"""Any file that names nodes, as batches of ids with whatever it says about them."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple, TypeVar

import numpy as np
import pyarrow as pa

from hopstream.stages.dataset import Edges, Rows
from hopstream.stages.parallel import in_order
from hopstream.stages.source_settings import FileSettings
from hopstream.stages.sources.formats.arrays import modest_batches, row_place
from hopstream.stages.sources.formats.cells import id_reader
from hopstream.stages.sources.formats.json_lists import Entry, read_entries
from hopstream.stages.sources.formats.table import Table
from hopstream.stages.sources.formats.table_part import Cells, Place
from hopstream.storage.errors import InputError
from hopstream.storage.libraries import TABLES
from hopstream.storage.runtime import MIB, Runtime

Result = TypeVar("Result")
# A block of short cells parsed line by line, with its keys and numbers.
THREAD_BYTES = 64 * MIB
EDGES_AT_ONCE = 1 << 17
JSON_BATCH_VALUES = 1 << 19


class Batch(NamedTuple):
    ids: list[Any]  # Arrow arrays: two for edges, none if row i is node i, else one
    values: Any
    place: Place

    @property
    def rows(self) -> int:
        if self.ids:
            return len(self.ids[0])
        return len(self.values[1] if isinstance(self.values, tuple) else self.values)


@dataclass(frozen=True)
class Listing:
    name: str
    tasks: Callable[[], Iterator[Callable[[], Batch]]]
    estimated_rows: int
    table: Table | None = None
    id_columns: tuple[int, ...] = ()

    def each(self, work: Callable[[Batch], Result], runtime: Runtime) -> Iterator[tuple[Batch, Result]]:
        """Every batch in order, with the result of `work` on it."""

        def parse(task: Callable[[], Batch]) -> tuple[Batch, Result]:
            batch = task()
            return batch, work(batch)

        title = f"Reading {self.name.rpartition('/')[2]}"
        with runtime.progress(title, self.estimated_rows, "rows") as advance:
            for batch, result in in_order(parse, self.tasks(), reader_threads(runtime)):
                advance(batch.rows)
                yield batch, result

    def batches(self, runtime: Runtime) -> Iterator[Batch]:
        return (batch for batch, _ in self.each(lambda batch: None, runtime))


def reader_threads(runtime: Runtime) -> int:
    fitting = runtime.working_memory("reading tables", 0, TABLES) // THREAD_BYTES - 1
    return max(1, min(runtime.threads, 8, runtime.memory // (6 * THREAD_BYTES), fitting))


def table_listing(
    table: Table,
    ids: list[int],
    columns: list[int],
    convert: Callable[[Cells], Any] | None,
    always_text: bool,
) -> Listing:
    readers = [id_reader(table, column, always_text) for column in ids]

    def batch(parse: Callable[[], Cells]) -> Batch:
        cells, place = parse()
        named = [read(column, place) for read, column in zip(readers, cells, strict=False)]
        return Batch(named, convert(Cells(cells[len(ids) :], place)) if convert else None, place)

    def tasks() -> Iterator[Callable[[], Batch]]:
        return (partial(batch, parse) for parse in table.batches(ids + columns))

    return Listing(table.name, tasks, table.estimated_rows, table, tuple(ids))


def arrow_ids(ids: np.ndarray, name: str) -> Any:
    if ids.ndim == 2 and ids.shape[1] == 1:
        ids = ids[:, 0]
    if ids.ndim != 1 or (len(ids) and ids.dtype.kind not in "iuUSTO"):
        raise InputError(f"{name} holds {ids.dtype} values in {ids.ndim} dimension(s). Save a list of ids.")
    return pa.array(ids) if ids.dtype.kind in "iu" else pa.array(ids.tolist(), pa.string())


def array_listing(ids: Rows) -> Listing:
    def tasks() -> Iterator[Callable[[], Batch]]:
        first = 0
        for batch in modest_batches(ids):
            yield partial(Batch, [arrow_ids(batch, ids.name)], None, partial(row_place, ids.name, first))
            first += len(batch)

    return Listing(ids.name, tasks, ids.shape[0])


def range_listing(name: str, nodes: int) -> Listing:
    def tasks() -> Iterator[Callable[[], Batch]]:
        for first in range(0, nodes, EDGES_AT_ONCE):
            ids = pa.array(np.arange(first, min(nodes, first + EDGES_AT_ONCE)))
            yield partial(Batch, [ids], None, partial(row_place, name, first))

    return Listing(name, tasks, nodes)


def edge_listing(edges: Edges) -> Listing:
    def tasks() -> Iterator[Callable[[], Batch]]:
        for number, batch in enumerate(edges.batches(0, EDGES_AT_ONCE)):
            ids = [arrow_ids(batch.sources, edges.name), arrow_ids(batch.targets, edges.name)]
            yield partial(Batch, ids, batch.weights, partial(row_place, edges.name, number * EDGES_AT_ONCE))

    return Listing(edges.name, tasks, edges.count)


def json_listing(file: FileSettings, width: int | None) -> Listing:
    """Rows of 0 and 1, or only the ids if no `width` is given."""

    def batch(entries: list[Entry]) -> Batch:
        values: Any = None
        if width is not None:
            values = np.zeros((len(entries), width), np.uint8)
            for row, (_, _, indices) in zip(values, entries, strict=True):
                row[indices] = 1
        ids = pa.array([name for _, name, _ in entries], pa.string())
        return Batch([ids], values, lambda row: f"{file.path}, line {entries[row][0]:,}")

    def tasks() -> Iterator[Callable[[], Batch]]:
        entries, size = [], 0
        for entry in read_entries(file):
            entries.append(entry)
            if (size := size + 32 + 4 * len(entry[2]) + (width or 0) // 8) > JSON_BATCH_VALUES:
                yield partial(batch, entries)
                entries, size = [], 0
        yield partial(batch, entries)

    return Listing(str(file.path), tasks, max(1, file.path.stat().st_size // 100))


def with_rows(ids: Listing, rows: Rows) -> Listing:
    """Each id with the row of `rows` in the same position."""

    def tasks() -> Iterator[Callable[[], Batch]]:
        pieces, values, count = modest_batches(rows), np.empty(0), 0
        for batch in (task() for task in ids.tasks()):
            done, total = 0, len(batch.ids[0])
            while done < total and len(values := values if len(values) else next(pieces, values)):
                size = min(total - done, len(values))
                place = partial(_shifted, batch.place, done)
                yield partial(Batch, [batch.ids[0][done : done + size]], values[:size], place)
                done, values = done + size, values[size:]
            count += total
        if count != rows.shape[0] or next(pieces, None) is not None:
            raise InputError(
                f"{ids.name} has {count:,} ids, but {rows.name} has {rows.shape[0]:,} rows. "
                "Give one id for every row, under no header or the header `id`."
            )

    return Listing(rows.name, tasks, rows.shape[0])


def _shifted(place: Place, first: int, row: int) -> str:
    return place(first + row)
