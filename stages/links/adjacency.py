"""The rows of a CSR that walks read: all of them if they fit in memory, and else those that are asked for."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from hopstream.stages.compiling import compiled
from hopstream.stages.parallel import in_order
from hopstream.storage.csr import Csr

READ_NODES = 1 << 17
# If a graph does not fit, so many entries of the room are for rows that come and go. One walk needs fewer.
PASSING_ENTRIES = 1 << 25
UNCUT = 1 << 32
ABSENT = -1

# Without Numba's reference counts, which threads that share an array would contend for.
kernel = partial(compiled, _nrt=False, error_model="numpy")


class Lists(NamedTuple):
    """List i is `values[offsets[i] : offsets[i + 1]]`."""

    offsets: np.ndarray  # int64
    values: np.ndarray  # uint32, ascending within a list of neighbours

    def hold(self, lists: np.ndarray, values: np.ndarray) -> np.ndarray:
        """Whether each of the `lists`, which are given by number, holds its one of `values`."""
        out = np.empty(len(lists), bool)
        _hold(self, lists, values, out)
        return out


class Rows(NamedTuple):
    """What a kernel sees of a graph. A row has its node's degree in entries, or `most` if that is less."""

    degrees: np.ndarray  # uint32
    starts: np.ndarray  # int64: of each row in `columns`; of an absent row, ~ its start in the CSR
    columns: np.ndarray  # uint32
    most: int
    missed: np.ndarray  # bool: the absent rows that a kernel asked for


Work = Callable[[Rows, Any, np.ndarray], np.ndarray]


@kernel
def row_of(rows: Rows, node: int) -> tuple[int, int]:
    """Where it starts and stops in `rows.columns`. An absent row is noted as missed, and stops at ABSENT."""
    start, length = rows.starts[node], min(np.int64(rows.degrees[node]), rows.most)
    if start >= 0:
        return start, start + length
    if not length:
        return 0, 0
    rows.missed[node] = True
    return 0, ABSENT


@kernel
def holds(ascending: np.ndarray, value: int) -> bool:
    low, high = 0, len(ascending)
    while low < high:
        middle = (low + high) // 2
        if ascending[middle] < value:
            low = middle + 1
        else:
            high = middle
    return low < len(ascending) and ascending[low] == value


@kernel
def _hold(lists: Lists, numbers: np.ndarray, values: np.ndarray, out: np.ndarray) -> None:
    for row, number in enumerate(numbers):
        out[row] = holds(lists.values[lists.offsets[number] : lists.offsets[number + 1]], values[row])


def degrees_of(csr: Csr) -> np.ndarray:
    return np.concatenate([np.diff(offsets).astype(np.uint32) for _, offsets in csr.offset_batches()])


def read_lists(csr: Csr, nodes: np.ndarray, most: int = UNCUT) -> Lists:
    """The rows of `nodes`, in any order, each thinned evenly to `most` entries."""
    begins, ends = csr.row_bounds(nodes)
    offsets = np.concatenate([[0], np.cumsum(np.minimum(ends - begins, most))])
    values, order = np.empty(offsets[-1], np.uint32), np.argsort(nodes)
    _read_rows(csr, begins[order], ends[order], most, offsets[order], values)
    return Lists(offsets, values)


def _read_rows(
    csr: Csr, begins: np.ndarray, ends: np.ndarray, most: int, starts: np.ndarray, out: np.ndarray
) -> None:
    """Copy the entries from each of the ascending `begins` to its end, to its start in `out`."""
    for first, last in csr.pieces(0, csr.entries):
        here = slice(np.searchsorted(ends, first, side="right"), np.searchsorted(begins, last))
        if here.start < here.stop:
            part = csr.map_part(first)
            _copy_thinned(part, begins[here] - first, ends[here] - first, most, starts[here], out)


@kernel
def _copy_thinned(
    part: np.ndarray, begins: np.ndarray, ends: np.ndarray, most: int, starts: np.ndarray, out: np.ndarray
) -> None:
    """A row may begin before the part, or end after it."""
    for row in range(len(begins)):
        degree = ends[row] - begins[row]
        for place in range(min(degree, most)):
            entry = begins[row] + (place * degree // most if degree > most else place)
            if 0 <= entry < len(part):
                out[starts[row] + place] = part[entry]


class Adjacency:
    """Runs kernels on a graph of which at most `room` entries are in memory.

    The rows of the first nodes stay. If the others do not fit too, they are read as kernels miss them.
    """

    def __init__(self, csr: Csr, degrees: np.ndarray, most: int, room: int, scratch: Sequence[Any]) -> None:
        """`scratch` has an item for each thread."""
        self.csr, self.degrees, self.scratch = csr, degrees, scratch
        entries = int(np.minimum(degrees, most).sum(dtype=np.int64))
        columns = np.empty(min(entries, room), np.uint32)
        self.rows = Rows(degrees, np.empty(csr.rows, np.int64), columns, most, np.zeros(csr.rows, bool))
        self._staying_rows = self._staying_entries = self._used = 0
        self._together = UNCUT
        self._forget()
        limit = room if entries <= room else room - PASSING_ENTRIES
        for first in range(0, csr.rows, READ_NODES):
            nodes = np.arange(first, min(csr.rows, first + READ_NODES))
            if not self._read(nodes, limit):
                break
            self._staying_rows, self._staying_entries = first + len(nodes), self._used

    def run(self, work: Work, tasks: int) -> None:
        """`work(rows, scratch, tasks)` says which tasks missed a row. They run again once it is read."""
        pending, passing_room = np.arange(tasks), len(self.rows.columns) - self._staying_entries
        while len(pending):
            group, had_all_room = pending[: self._together], self._used == self._staying_entries
            if len(left := self._attempt(work, group)):
                self._forget()
                self._together = (len(group) + 1) // 2 if had_all_room else self._together
            elif had_all_room and 3 * (self._used - self._staying_entries) < passing_room:
                self._together = max(self._together, 2 * len(group))
            pending = np.concatenate([left, pending[len(group) :]])

    def _attempt(self, work: Work, tasks: np.ndarray) -> np.ndarray:
        """The tasks that are left when the room runs out. The rows of one task always fit."""
        while len(tasks := self._failed(work, tasks)):
            for first in range(self._staying_rows, self.csr.rows, READ_NODES):
                missed = first + np.flatnonzero(self.rows.missed[first : first + READ_NODES])
                if not self._read(missed, len(self.rows.columns)):
                    return tasks
                self.rows.missed[missed] = False
        return tasks

    def _failed(self, work: Work, tasks: np.ndarray) -> np.ndarray:
        """Run them all once, and give those that missed a row."""
        threads = min(len(self.scratch), len(tasks))

        def failed_in(thread: int) -> np.ndarray:
            share = tasks[thread::threads].copy()
            return share[work(self.rows, self.scratch[thread], share)]

        return np.concatenate(list(in_order(failed_in, range(threads), threads)))

    def _read(self, nodes: np.ndarray, limit: int) -> bool:
        """The absent rows of the ascending `nodes`. False if they would go beyond entry `limit`."""
        rows, degrees = self.rows, self.degrees[nodes].astype(np.int64)
        ends = self._used + np.cumsum(lengths := np.minimum(degrees, rows.most))
        if len(nodes):
            if ends[-1] > limit:
                return False
            begins = ~rows.starts[nodes]
            _read_rows(self.csr, begins, begins + degrees, rows.most, ends - lengths, rows.columns)
            rows.starts[nodes], self._used = ends - lengths, int(ends[-1])
        return True

    def _forget(self) -> None:
        """All the rows that do not stay."""
        for first, offsets in self.csr.offset_batches():
            skipped = max(0, self._staying_rows - first)
            self.rows.starts[first + skipped : first + len(offsets) - 1] = ~offsets[skipped:-1]
        self.rows.missed[:], self._used = False, self._staying_entries
