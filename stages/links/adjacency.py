"""The rows of a CSR that walks read: all of them if they fit in memory, and else those that are asked for."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from hopstream.stages.compiling import compiled
from hopstream.stages.parallel import in_order
from hopstream.storage.csr import Csr

READ_ENTRIES = 1 << 16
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
    starts: np.ndarray  # int64: of each row in `columns`, or ABSENT
    columns: np.ndarray  # uint32
    most: int
    missed: np.ndarray  # bool: the absent rows that a kernel asked for


Work = Callable[[Rows, np.ndarray], np.ndarray]


@kernel
def row_of(rows: Rows, node: int) -> tuple[int, int]:
    """Where it starts and stops in `rows.columns`. An absent row is noted as missed, and stops at ABSENT."""
    start, length = rows.starts[node], min(np.int64(rows.degrees[node]), rows.most)
    if start == ABSENT and length:
        rows.missed[node] = True
        return 0, ABSENT
    return start, start + length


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
    begins, ends = csr.offsets.take(np.concatenate([nodes, nodes + 1])).reshape(2, -1)
    offsets = np.concatenate([[0], np.cumsum(np.minimum(ends - begins, most))])
    values, order = np.empty(offsets[-1], np.uint32), np.argsort(nodes)
    _read_rows(csr, begins[order], ends[order], most, offsets[order], values)
    return Lists(offsets, values)


def _read_rows(
    csr: Csr, begins: np.ndarray, ends: np.ndarray, most: int, starts: np.ndarray, out: np.ndarray
) -> None:
    """Copy the entries from each of the ascending `begins` to its end, to its start in `out`."""
    no_weights = np.empty(0, np.float32)
    cuts = np.flatnonzero(np.diff(begins // READ_ENTRIES, prepend=-1, append=-1)).tolist()
    for here in map(slice, cuts[:-1], cuts[1:]):
        first = int(begins[here.start])
        entries = np.empty(ends[here.stop - 1] - first, np.uint32)
        csr.read_into(first, entries, no_weights)
        _copy_thinned(entries, begins[here] - first, ends[here] - first, most, starts[here], out)


@kernel
def _copy_thinned(
    entries: np.ndarray, begins: np.ndarray, ends: np.ndarray, most: int, starts: np.ndarray, out: np.ndarray
) -> None:
    for row in range(len(begins)):
        degree = ends[row] - begins[row]
        for place in range(min(degree, most)):
            out[starts[row] + place] = entries[
                begins[row] + (place * degree // most if degree > most else place)
            ]


class Adjacency:
    """Runs kernels on a graph of which at most `room` entries are in memory."""

    def __init__(self, csr: Csr, most: int, room: int, threads: int) -> None:
        self.csr, self.threads, self.degrees = csr, threads, degrees_of(csr)
        entries = int(np.minimum(self.degrees, most).sum(dtype=np.int64))
        columns = np.empty(min(entries, room), np.uint32)
        self.rows = Rows(self.degrees, np.full(csr.rows, ABSENT), columns, most, np.zeros(csr.rows, bool))
        self._is_whole, self._used, self._together = entries <= room, 0, UNCUT
        if self._is_whole:
            self.rows.missed[:] = True
            self._read_missed()

    def run(self, work: Work, tasks: int) -> None:
        """`work(rows, tasks)` says which of the tasks missed a row. They run again once it has been read."""
        done = 0
        while done < tasks:
            group = np.arange(done, min(tasks, done + self._together))
            if not self._finish(work, group):
                self._together = (len(group) + 1) // 2
                continue
            done += len(group)
            if 3 * self._used < len(self.rows.columns):
                self._together = max(self._together, 2 * len(group))

    def _finish(self, work: Work, tasks: np.ndarray) -> bool:
        """False if the rows that they need do not fit together. Those of one task always do."""
        if not self._is_whole:
            self.rows.starts[:], self.rows.missed[:], self._used = ABSENT, False, 0
        while True:
            shares = [tasks[thread :: self.threads].copy() for thread in range(min(self.threads, len(tasks)))]
            failed = in_order(lambda share: share[work(self.rows, share)], shares, self.threads)
            tasks = np.concatenate(list(failed))
            if not len(tasks) or not self._read_missed():
                return not len(tasks)

    def _read_missed(self) -> bool:
        """False if there is no room for them."""
        rows = self.rows
        for first, offsets in self.csr.offset_batches():
            missed = np.flatnonzero(rows.missed[first : first + len(offsets) - 1])
            lengths = np.minimum(self.degrees[first + missed], rows.most).astype(np.int64)
            if self._used + lengths.sum() > len(rows.columns):
                return False
            rows.starts[first + missed] = starts = self._used + np.cumsum(lengths) - lengths
            _read_rows(self.csr, offsets[missed], offsets[missed + 1], rows.most, starts, rows.columns)
            self._used += int(lengths.sum())
        rows.missed[:] = False
        return True
