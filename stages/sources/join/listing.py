"""A listing is any file that names nodes, read as batches of ids with the values beside them."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple, TypeVar

import numpy as np

from hopstream.stages.dataset import Edges, Rows
from hopstream.stages.parallel import in_order
from hopstream.stages.sources.formats.arrays.views import numbered_batches, row_place, small_batches
from hopstream.stages.sources.formats.tables.table import Table
from hopstream.stages.sources.formats.tables.table_part import Place
from hopstream.storage.errors import InputError
from hopstream.storage.machine.libraries import TABLES
from hopstream.storage.machine.runtime import MIB, Runtime

Result = TypeVar("Result")
# The most that one reading thread holds: a block of short cells parsed line by line, with keys and numbers.
THREAD_BYTES = 64 * MIB
BATCH_ROWS = 1 << 17


class LooseEnds(NamedTuple):
    """The rows of a batch of edges that lack a source or a target, and are left out of it."""

    rows: int
    first: Callable[[], str]  # says where the first one is


class IdBatch(NamedTuple):
    ids: list[Any]  # Arrow arrays: [source, target] for edges, [] if row i is node i, else [node id]
    values: Any
    place: Place
    loose_ends: LooseEnds | None = None

    @property
    def rows(self) -> int:
        if self.ids:
            return len(self.ids[0])
        return len(self.values[1] if isinstance(self.values, tuple) else self.values)


@dataclass(frozen=True)
class Listing:
    name: str
    tasks: Callable[[], Iterator[Callable[[], IdBatch]]]  # starts a pass; each task parses one batch
    estimated_rows: int
    table: Table | None = None
    id_columns: tuple[int, ...] = ()
    setting: str = ""  # the key of a table or a file of edges

    def map(self, work: Callable[[IdBatch], Result], runtime: Runtime) -> Iterator[tuple[IdBatch, Result]]:
        """Every batch in order, with the result of `work` on it."""

        def parse(task: Callable[[], IdBatch]) -> tuple[IdBatch, Result]:
            batch = task()
            return batch, work(batch)

        title = f"Reading {self.name.rpartition('/')[2]}"
        with runtime.progress(title, self.estimated_rows, "rows") as advance:
            for batch, result in in_order(parse, self.tasks(), reader_threads(runtime)):
                advance(batch.rows)
                yield batch, result

    def batches(self, runtime: Runtime) -> Iterator[IdBatch]:
        return (batch for batch, _ in self.map(lambda batch: None, runtime))

    def changed(self, change: Callable[[IdBatch], IdBatch]) -> "Listing":
        """With `change` applied to each batch, on the thread that parses it."""
        return replace(self, tasks=lambda: (partial(lambda t: change(t()), task) for task in self.tasks()))

    def one_side(self, side: int) -> "Listing":
        """Only the sources (0) or the targets (1). Rows that lack an end are reported with the sources."""

        def of_side(both: IdBatch) -> IdBatch:
            return both._replace(ids=[both.ids[side]], loose_ends=None if side else both.loose_ends)

        return replace(self.changed(of_side), id_columns=())


def in_column(place: Place, title: str) -> Place:
    return lambda row: f"{place(row)}, {title}"


def placed_batches(rows: Rows) -> Iterator[tuple[np.ndarray, Place]]:
    return ((batch, partial(row_place, rows.name, first)) for first, batch in numbered_batches(rows))


def reader_threads(runtime: Runtime) -> int:
    fitting = runtime.working_memory("reading tables", 0, TABLES) // THREAD_BYTES - 1
    return max(1, min(runtime.threads, 8, runtime.memory // (6 * THREAD_BYTES), fitting))


def arrow_ids(ids: np.ndarray, name: str) -> Any:
    """An Arrow array of integers or text from ids of shape (rows,) or (rows, 1)."""
    import pyarrow as pa

    if ids.ndim == 2 and ids.shape[1] == 1:
        ids = ids[:, 0]
    if ids.ndim != 1 or (len(ids) and ids.dtype.kind not in "iuUSTO"):
        raise InputError(f"{name} holds {ids.dtype} values in {ids.ndim} dimension(s). Save a list of ids.")
    try:
        return pa.array(ids) if ids.dtype.kind in "iu" else pa.array(ids.tolist(), pa.string())
    except ValueError as error:
        raise InputError(f"{name} has an id that is not UTF-8 ({error}). Save the ids as text.") from None


def _numpy_listing(name: str, rows: int, batches: Callable[[], Iterable[tuple[Any, Any]]]) -> Listing:
    """`batches` gives pairs of the columns of ids, as NumPy arrays, and their values."""

    def tasks() -> Iterator[Callable[[], IdBatch]]:
        first = 0
        for columns, values in batches():
            ids = [arrow_ids(column, name) for column in columns]
            yield partial(IdBatch, ids, values, partial(row_place, name, first))
            first += len(ids[0])

    return Listing(name, tasks, rows)


def array_listing(ids: Rows) -> Listing:
    return _numpy_listing(ids.name, ids.shape[0], lambda: (([batch], None) for batch in small_batches(ids)))


def range_listing(name: str, nodes: int, first_id: int = 0) -> Listing:
    """`nodes` ids that count from `first_id`."""
    spans = [(first, min(nodes, first + BATCH_ROWS)) for first in range(0, nodes, BATCH_ROWS)]
    return _numpy_listing(name, nodes, lambda: (([first_id + np.arange(*span)], None) for span in spans))


def edge_listing(edges: Edges) -> Listing:
    batches = partial(edges.batches, 0, BATCH_ROWS)
    return _numpy_listing(edges.name, edges.count, lambda: ((ends, weights) for *ends, weights in batches()))


def with_rows(ids: Listing, rows: Rows) -> Listing:
    """Each id with the row of `rows` in the same position."""

    def tasks() -> Iterator[Callable[[], IdBatch]]:
        pieces, values, count = small_batches(rows), np.empty(0), 0
        for batch in (task() for task in ids.tasks()):
            done, total = 0, len(batch.ids[0])
            while done < total and len(values := values if len(values) else next(pieces, values)):
                size = min(total - done, len(values))
                place = partial(_shifted, batch.place, done)
                yield partial(IdBatch, [batch.ids[0][done : done + size]], values[:size], place)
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
