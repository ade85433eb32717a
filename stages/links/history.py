"""What a pair and its ends did before a date, from one pass over the events in any order."""

from collections.abc import Iterable

import numpy as np

from hopstream.stages.links.adjacency import kernel
from hopstream.stages.links.view import HISTORY_WINDOWS

# In spans. Ages are given as logarithms, and an event that never came has the greatest.
LEAST_AGE, GREATEST_AGE = 1e-5, 1e4


@kernel
def _first_after(keys: np.ndarray, dates: np.ndarray, low: int, high: int, key: int, time: float) -> int:
    """The first row from `low` to `high` that is greater than (key, time)."""
    while low < high:
        middle = (low + high) // 2
        if keys[middle] < key or (keys[middle] == key and dates[middle] <= time):
            low = middle + 1
        else:
            high = middle
    return low


@kernel
def _tally(
    asked: tuple[np.ndarray, np.ndarray, np.ndarray],
    events: tuple[np.ndarray, np.ndarray, np.ndarray],
    windows: np.ndarray,
    changes: np.ndarray,
    latest: np.ndarray,
    earliest: np.ndarray,
) -> None:
    """An event is added at the first row that sees it, and taken off at the first beyond each window."""
    (offsets, keys, dates), (nodes, event_keys, times) = asked, events
    for event in range(len(nodes)):
        node, key, time = nodes[event], event_keys[event], times[event]
        stop = offsets[node + 1]
        row = _first_after(keys, dates, offsets[node], stop, key, time)
        if row < stop and keys[row] == key:
            latest[row], earliest[row] = max(latest[row], time), min(earliest[row], time)
            for column, window in enumerate(windows):
                changes[row, column] += 1
                changes[_first_after(keys, dates, row, stop, key, time + window), column] -= 1


class _Tally:
    """Of the events that have each row's node and key, before its date."""

    def __init__(self, nodes: np.ndarray, keys: np.ndarray, dates: np.ndarray, span: float) -> None:
        order = np.lexsort((dates, keys, nodes))
        nodes, keys, dates = nodes[order], keys[order], dates[order]
        is_new = np.ones(len(order), bool)
        is_new[1:] = (nodes[1:] != nodes[:-1]) | (keys[1:] != keys[:-1]) | (dates[1:] != dates[:-1])
        self.rows = np.empty(len(order), np.int32)
        self.rows[order] = np.cumsum(is_new) - 1
        self.nodes, self.keys, self.dates, self.span = nodes[is_new], keys[is_new], dates[is_new], span
        self.offsets = np.cumsum(np.bincount(self.nodes + 1, minlength=1), dtype=np.int32)
        self.has_rows = np.append(np.diff(self.offsets) > 0, False)  # the last stands for all greater nodes
        self.windows = span * np.array([*HISTORY_WINDOWS.values()])
        self.changes = np.zeros((len(self.nodes) + 1, len(self.windows)), np.int32)
        self.latest, self.earliest = np.full(len(self.nodes), -np.inf), np.full(len(self.nodes), np.inf)

    def add(self, nodes: np.ndarray, keys: np.ndarray, times: np.ndarray) -> None:
        """Most events are of nodes that have no row, and a mask drops those sooner than the kernel would."""
        kept = np.flatnonzero(self.has_rows.take(nodes, mode="clip"))
        asked, events = (self.offsets, self.keys, self.dates), (nodes[kept], keys[kept], times[kept])
        _tally(asked, events, self.windows, self.changes, self.latest, self.earliest)

    def columns(self) -> np.ndarray:
        """The count in each window, then the ages of the latest and the earliest event."""
        continues = np.append(False, (self.nodes[1:] == self.nodes[:-1]) & (self.keys[1:] == self.keys[:-1]))
        _carry_on(continues, self.latest, self.earliest)
        ages = np.abs(self.dates[:, None] - np.column_stack([self.latest, self.earliest])) / self.span
        counts = np.cumsum(self.changes[:-1], axis=0)
        columns = [np.log1p(counts), np.log(ages.clip(LEAST_AGE, GREATEST_AGE))]
        return np.hstack(columns, dtype=np.float32)[self.rows]


@kernel
def _carry_on(continues: np.ndarray, latest: np.ndarray, earliest: np.ndarray) -> None:
    for row in range(1, len(latest)):
        if continues[row]:
            latest[row], earliest[row] = (
                max(latest[row], latest[row - 1]),
                min(earliest[row], earliest[row - 1]),
            )


def pair_history(
    events: Iterable[tuple[np.ndarray, np.ndarray, np.ndarray]],
    nodes: np.ndarray,
    others: np.ndarray,
    dates: np.ndarray | float,
    span: float,
) -> np.ndarray:
    """The columns of `view.history_names`. `events` are batches of sources, targets and times.

    A pair sees only the events strictly before its date.
    """
    ends, opposite = (np.concatenate(each, dtype=np.int64) for each in ((nodes, others), (others, nodes)))
    dates = np.tile(np.broadcast_to(dates, len(nodes)), 2).astype(np.float64)
    between, sent, received = (_Tally(ends, keys, dates, span) for keys in (opposite, 0 * ends, 0 * ends))
    for sources, targets, times in events:
        anyone, times = np.zeros_like(sources), times.astype(np.float64, copy=False)
        between.add(sources, targets, times)
        sent.add(sources, anyone, times)
        received.add(targets, anyone, times)
    (forth, back), (node_sent, other_sent), (node_received, other_received) = (
        np.split(tally.columns(), 2) for tally in (between, sent, received)
    )
    return np.hstack([forth, back, node_sent, node_received, other_sent, other_received])
