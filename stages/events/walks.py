"""The nodes that an example reaches along its latest edges before its date."""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple, Self

import numpy as np

from hopstream.stages.events.sorting import SortedEvents

# Of one example along one path, so that neither a hub nor the number of dates makes it cost more.
MOST_WALKS = 64
PIECE_ROWS = 1 << 9


class Walks(NamedTuple):
    """Each goes from a row, in ascending order, to a node. `times` are those of their last edges."""

    rows: np.ndarray
    nodes: np.ndarray
    times: np.ndarray

    @classmethod
    def joined(cls, pieces: Iterable["Walks"]) -> Self:
        none = np.empty(0, np.int64), np.empty(0, np.uint32), np.empty(0)
        return cls(*map(np.concatenate, zip(none, *pieces, strict=True)))


def edges_per_step(length: int) -> int:
    return max(1, int(MOST_WALKS ** (1 / length) + 1e-9))


def walks_along(
    path: Sequence[SortedEvents], nodes: np.ndarray, dates: np.ndarray, room: int
) -> Iterator[tuple[slice, Walks]]:
    """For one slice of the examples after another, about `room` walks at most, with rows from 0.

    The examples are sorted by node and date. Every edge of a walk is before its example's date.
    """
    count, start, begun = edges_per_step(len(path)), 0, 0
    held: list[Walks] = []
    for stop, piece in latest_edges(path[0], nodes, dates, count):
        held.append(piece._replace(rows=piece.rows - start))
        begun += len(piece.rows)
        if begun * count ** (len(path) - 1) + stop - start >= room or stop == len(nodes):
            walks, held, begun = Walks.joined(held), [], 0
            for events in path[1:]:
                walks = _extended(walks, events, dates[start:stop], count)
            yield slice(start, stop), walks
            start = stop


def in_node_order(nodes: np.ndarray, dates: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The different pairs of a node and a date, sorted, and each given pair's place among them."""
    return distinct_ends(Walks(np.arange(len(nodes)), nodes, dates), dates)


def distinct_ends(walks: Walks, dates: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """As `in_node_order`, for the nodes at which walks end and the `dates` of their rows."""
    days, day_of_row = np.unique(dates, return_inverse=True)
    keys = walks.nodes.astype(np.uint64) << np.uint64(32) | day_of_row.astype(np.uint64)[walks.rows]
    keys, places = np.unique(keys, return_inverse=True)
    return (keys >> np.uint64(32)).astype(np.uint32), days[keys.astype(np.uint32)], places


def _extended(walks: Walks, events: SortedEvents, dates: np.ndarray, count: int) -> Walks:
    nodes, their_dates, places = distinct_ends(walks, dates)
    onward = Walks.joined(piece for _, piece in latest_edges(events, nodes, their_dates, count))
    counts = np.bincount(onward.rows, minlength=len(nodes))
    chosen = _ranges(counts.cumsum()[places], counts[places])
    return Walks(walks.rows.repeat(counts[places]), onward.nodes[chosen], onward.times[chosen])


def latest_edges(
    events: SortedEvents, nodes: np.ndarray, dates: np.ndarray, count: int
) -> Iterator[tuple[int, Walks]]:
    """Each row's last `count` edges before its date, in pieces, each with the row that follows it.

    The rows are sorted by node and date. Among edges of one time, the greater partner counts as later.
    """
    if not len(nodes):
        return
    asked, done = _ordered(nodes, dates), 0
    keys, partners = np.empty(0, complex), np.empty(0, np.uint32)

    def pieces(stop: int) -> Iterator[tuple[int, Walks]]:
        for first in range(done, stop, PIECE_ROWS):
            rows = np.arange(first, min(stop, first + PIECE_ROWS))
            ends = keys.searchsorted(asked[rows])
            counts = np.minimum(count, ends - keys.searchsorted(_ordered(nodes[rows], -np.inf)))
            chosen = _ranges(ends, counts)
            yield int(rows[-1]) + 1, Walks(rows.repeat(counts), partners[chosen], keys.imag[chosen])

    is_asked = np.zeros(int(nodes[-1]) - int(nodes[0]) + 1, bool)
    is_asked[nodes - nodes[0]] = True
    for records in events.batches(int(nodes[0]), int(nodes[-1]) + 1):
        if not len(records := records[is_asked[records["node"] - nodes[0]]]):
            continue
        # A node's edges may go on in the next block, so the last few are carried over.
        keys = np.concatenate([keys[-count:], _ordered(records["node"], records["time"])])
        partners = _sorted_within_ties(keys, np.concatenate([partners[-count:], records["partner"]]))
        complete = int(asked.searchsorted(keys[-1], "right"))
        yield from pieces(complete)
        done = complete
    yield from pieces(len(nodes))


def _ordered(nodes: np.ndarray, times: np.ndarray | float) -> np.ndarray:
    """NumPy orders complex numbers by their real part and then their imaginary part."""
    keys = np.empty(len(nodes), complex)
    keys.real, keys.imag = nodes, times
    return keys


def _sorted_within_ties(keys: np.ndarray, partners: np.ndarray) -> np.ndarray:
    groups = np.concatenate([[False], keys[1:] != keys[:-1]]).cumsum(dtype=np.uint64)
    return np.sort(groups << np.uint64(32) | partners).astype(np.uint32)


def _ranges(ends: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """The `counts[i]` numbers before each `ends[i]`, end to end."""
    return np.arange(counts.sum()) + (ends - counts.cumsum()).repeat(counts)
