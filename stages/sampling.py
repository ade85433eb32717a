"""Seeded samples of a graph's edges, the same under any budget."""

import numpy as np

from hopstream.storage.csr import WINDOW_ENTRIES, Csr, Window

SEED = 0


def node_draws(nodes: np.ndarray, purpose: int) -> np.ndarray:
    """A number in [0, 1) for each node that depends on nothing else, by SplitMix64."""
    bits = (nodes.astype(np.uint64) + np.uint64(1 + (purpose << 32))) * np.uint64(0x9E3779B97F4A7C15)
    for shift, multiplier in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        bits = (bits ^ bits >> np.uint64(shift)) * np.uint64(multiplier)
    return (bits >> np.uint64(11)) / 2.0**53


def sample_edges(csr: Csr, count: int, among: np.ndarray | None = None) -> Window:
    """Up to `count` entries without replacement, with both ends in the mask `among` if it is given."""
    return _uniform(csr, count) if among is None else _within(csr, count, among)


def _uniform(csr: Csr, count: int) -> Window:
    random = np.random.default_rng(SEED)
    few = csr.entries <= count
    entries = np.arange(csr.entries) if few else np.unique(random.integers(csr.entries, size=count))
    rows = np.empty(len(entries), np.uint32)
    for first, offsets in csr.offset_batches():
        here = slice(*np.searchsorted(entries, offsets[[0, -1]]))
        rows[here] = first + np.searchsorted(offsets, entries[here], side="right") - 1
    return Window(rows, *entries_at(csr, entries))


def entries_at(csr: Csr, entries: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """As `Csr.read`, for any ascending `entries`."""
    columns, done = np.empty(len(entries), np.uint32), 0
    weights = np.empty(len(entries) if csr.weighted else 0, np.float32)
    while done < len(entries):
        low = int(entries[done])
        stop = int(np.searchsorted(entries, low + WINDOW_ENTRIES))
        for out, values in zip((columns, weights), csr.read(low, int(entries[stop - 1]) + 1), strict=True):
            if len(out):
                out[done:stop] = values[entries[done:stop] - low]
        done = stop
    return columns, weights


def _within(csr: Csr, count: int, among: np.ndarray) -> Window:
    """Give each entry a random key, and keep the `count` smallest."""
    random = np.random.default_rng(SEED)
    rows, columns = np.empty((2, 0), np.uint32)
    weights, keys = np.empty(0, np.float32), np.empty(0, np.float64)
    for window in csr.windows(among):
        drawn = random.random(len(window.columns))
        # Skip entries whose random key is too large for the sample before reading `among`, which is slow.
        chosen = np.flatnonzero(drawn < (keys.max() if len(keys) == count else 1))
        chosen = chosen[among[window.columns[chosen]]]
        keys = np.concatenate([keys, drawn[chosen]])
        best = np.sort(np.argsort(keys, kind="stable")[:count])
        keys = keys[best]
        rows = np.concatenate([rows, window.rows[chosen]])[best]
        columns = np.concatenate([columns, window.columns[chosen]])[best]
        if csr.weighted:
            weights = np.concatenate([weights, window.weights[chosen]])[best]
    return Window(rows, columns, weights)
