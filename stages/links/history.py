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
        if node + 1 >= len(offsets):
            continue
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
        self.windows = span * np.array([*HISTORY_WINDOWS.values()])
        self.changes = np.zeros((len(self.nodes) + 1, len(self.windows)), np.int32)
        self.latest, self.earliest = np.full(len(self.nodes), -np.inf), np.full(len(self.nodes), np.inf)

    def add(self, nodes: np.ndarray, keys: np.ndarray, times: np.ndarray) -> None:
        asked = self.offsets, self.keys, self.dates
        _tally(asked, (nodes, keys, times), self.windows, self.changes, self.latest, self.earliest)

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
    nodes, others = nodes.astype(np.int64), others.astype(np.int64)
    dates, anyone = np.broadcast_to(dates, len(nodes)).astype(np.float64), np.zeros_like(nodes)
    asked = [(nodes, others)] * 2 + [(nodes, anyone)] * 2 + [(others, anyone)] * 2
    tallies = [_Tally(*ends, dates, span) for ends in asked]
    for sources, targets, times in events:
        sources, targets, times = sources.astype(np.int64), targets.astype(np.int64), times.astype(np.float64)
        anyone = np.zeros_like(sources)
        seen = [(sources, targets), (targets, sources)] + [(sources, anyone), (targets, anyone)] * 2
        for tally, ends in zip(tallies, seen, strict=True):
            tally.add(*ends, times)
    return np.hstack([tally.columns() for tally in tallies])
