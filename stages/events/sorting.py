"""An external sort of a relation's events by one of their ends, and then by time."""

import math
from bisect import bisect_left
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from hopstream.stages.dataset import EventBatch, Events
from hopstream.stages.parallel import in_order, write_rows
from hopstream.stages.timeline import DatedRelation
from hopstream.storage.machine.runtime import MIB, Runtime
from hopstream.storage.rows import CHUNK_BYTES, RowArray
from hopstream.storage.workdir import Workdir

KIND = "events"
RUN_BYTES, BLOCK_BYTES = 16 * MIB, 4 * MIB
LEAST_PAGE_EVENTS = 1 << 10
# For each event of a run that is being sorted: its keys and their order.
KEY_BYTES = 40
SECONDS_PER_EVENT = 250e-9


def record_type(columns: int) -> np.dtype:
    fields = [("node", "u4"), ("partner", "u4"), ("time", "f8"), ("values", "f4", (columns,))]
    return np.dtype(fields, align=True)


def sorted_recipe(events: Events, end: int) -> dict[str, Any]:
    """`end` is 0 to sort by source, and 1 by target."""
    return {"events": events.identity, "sorted by": end}


def sorted_bytes(relation: DatedRelation) -> int:
    """The sort needs as much again while it runs."""
    return relation.events * record_type(len(relation.columns)).itemsize


def sorting_memory(relation: DatedRelation) -> int:
    return _memory(relation.events, record_type(len(relation.columns)))


def sorting_seconds(relation: DatedRelation) -> float:
    return relation.events * SECONDS_PER_EVENT


def _run_events(count: int, record: np.dtype) -> int:
    """Follows from the data alone, so that a sort resumes under any budget."""
    return max(1, min(count, max(RUN_BYTES // record.itemsize, math.isqrt(count * LEAST_PAGE_EVENTS))))


def _memory(count: int, record: np.dtype) -> int:
    writing = 2 * min(CHUNK_BYTES, count * record.itemsize)
    return _run_events(count, record) * (4 * record.itemsize + KEY_BYTES) + writing


class SortedEvents:
    """The events are rows of 32-bit words, which hold a `record_type` each."""

    def __init__(self, path: Path) -> None:
        self.array = RowArray(path)
        self.record = record_type(self.array.attributes["columns"])

    def batches(self, low: int = 0, high: int | None = None) -> Iterator[np.ndarray]:
        """The records of the nodes from `low` up to `high`."""
        start, stop = self._first_of(low), len(self.array) if high is None else self._first_of(high)
        size = max(1, BLOCK_BYTES // self.record.itemsize)
        for first in range(start, stop, size):
            yield self.array.read_rows(first, min(stop, first + size)).view(self.record)[:, 0]

    def _first_of(self, node: int) -> int:
        array = self.array
        return bisect_left(range(len(array)), node, key=lambda row: int(array.read_rows(row, row + 1)[0, 0]))


def sort_events(events: Events, end: int, workdir: Workdir, runtime: Runtime) -> SortedEvents:
    """Does only what `workdir` lacks."""
    recipe, record = sorted_recipe(events, end), record_type(events.columns)
    shape = (events.count, record.itemsize // 4)
    path = workdir.artefact(KIND, recipe).path
    merged = RowArray.create(path, shape, np.uint32, attributes={"columns": events.columns})
    if not merged.finished:
        least = _memory(events.count, record)
        threads = min(runtime.threads, runtime.working_memory("sorting the events", least) // least)
        height = _run_events(events.count, record)
        runs = RowArray.create(workdir.artefact("spill", recipe).path, shape, np.uint32, height=height)
        start = runs.first_missing_row()
        batches = events.batches(start, height)
        sorted_runs = in_order(lambda batch: _sorted(_words(batch, end, record)), batches, threads)
        write_rows(runs, _shown(sorted_runs, "events: sort", events.count - start, runtime), start)
        write_rows(merged, _shown(_merged(runs), "events: merge", events.count, runtime))
        merged.seal()
    workdir.discard(workdir.locate("spill", recipe))
    return SortedEvents(path)


def _shown(batches: Iterator[np.ndarray], title: str, total: int, runtime: Runtime) -> Iterator[np.ndarray]:
    with runtime.progress(title, total, "events") as advance:
        for batch in batches:
            yield batch
            advance(len(batch))


def _words(batch: EventBatch, end: int, record: np.dtype) -> np.ndarray:
    records = np.zeros(len(batch.times), record)
    records["node"], records["partner"] = batch[end], batch[1 - end]
    records["time"], records["values"] = batch.times, batch.values
    return records.view(np.uint32).reshape(len(records), -1)


def _times(words: np.ndarray) -> np.ndarray:
    return words.view(np.float64)[:, 1]


def _sorted(words: np.ndarray) -> np.ndarray:
    """A node and the rank of a time fit one 64-bit key."""
    by_time = np.argsort(np.ascontiguousarray(_times(words)))
    keys = words[:, 0].astype(np.uint64).take(by_time) << np.uint64(32)
    keys |= np.arange(len(keys), dtype=np.uint64)
    keys.sort()
    return words.take(by_time.take(keys.astype(np.uint32)), axis=0)


def _merged(runs: RowArray) -> Iterator[np.ndarray]:
    """Holds a page of each run, and gives whatever no unread event can precede. A hub spans many rounds."""
    size = max(1, runs.height // max(1, runs.chunks))
    left = {run: range(*runs.chunk_rows(run)) for run in range(runs.chunks)}
    pages = {run: runs.read_rows(rows.start, rows[:size].stop) for run, rows in left.items()}
    while pages:
        ends = {run: _key(page, -1) for run, page in pages.items()}
        limit = min((end for run, end in ends.items() if left[run][size:]), default=max(ends.values()))
        taken = {run: _up_to(page, *limit) for run, page in pages.items() if _key(page, 0) <= limit}
        yield _sorted(np.concatenate(list(taken.values())))
        for run, words in taken.items():
            if rows := left[run][len(words) :]:
                left[run], pages[run] = rows, runs.read_rows(rows.start, rows[:size].stop)
            else:
                del pages[run]


def _key(words: np.ndarray, row: int) -> tuple[int, float]:
    return int(words[row, 0]), float(_times(words)[row])


def _up_to(words: np.ndarray, node: int, time: float) -> np.ndarray:
    nodes = words[:, 0].astype(np.int64)
    first, last = nodes.searchsorted(node), nodes.searchsorted(node, "right")
    return words[: first + _times(words)[first:last].searchsorted(time, "right")]
