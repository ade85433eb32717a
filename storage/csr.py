"""The CSR format: int64 offsets and uint32 columns, ascending within each row, without the diagonal.

The entries lie in parts of a few million, `columns/N` and, for a weighted graph, `weights/N`. Each is a bare
little-endian array that can be mapped. The rest are row arrays in folders of their own.
"""

from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from hopstream.storage.artefact import Artefact
from hopstream.storage.rows import RowArray

WINDOW_ENTRIES = 1 << 20


class Window(NamedTuple):
    """Entries of the matrix as arrays of shape (entries,). `weights` is empty if the graph has none."""

    rows: np.ndarray
    columns: np.ndarray
    weights: np.ndarray


class Csr:
    """`offsets` has one more row than the matrix."""

    def __init__(self, parts: Artefact, offsets: RowArray) -> None:
        self.parts, self.offsets = parts, offsets
        self.rows = len(offsets) - 1
        self.weighted: bool = parts.info["weighted"]
        self._bounds = np.cumsum([0, *parts.info["part_entries"]])
        self.entries = int(self._bounds[-1])

    def pieces(self, start: int, stop: int) -> list[tuple[int, int]]:
        """Entries `start` to `stop`, cut where the parts end."""
        cuts = np.unique(np.clip(self._bounds, start, stop)).tolist()
        return list(pairwise(cuts))

    def read_into(self, start: int, columns: np.ndarray, weights: np.ndarray) -> None:
        """Fill `columns` from entry `start` on, and `weights` too unless it is empty."""
        for low, high in self.pieces(start, start + len(columns)):
            part = self._part_of(low)
            for kind, out in (("columns", columns), ("weights", weights)):
                if len(out):
                    offset = 4 * (low - int(self._bounds[part]))
                    self.parts.read_into(f"{kind}/{part}", out[low - start : high - start], offset)

    def map_part(self, entry: int) -> np.ndarray:
        """The columns of the part that holds `entry`. Only the pages that are used are read."""
        return self.parts.map(f"columns/{self._part_of(entry)}").view(np.uint32)

    def warm(self, start: int, stop: int) -> None:
        """Bring entries `start` to `stop`, as far as there are any, into the page cache."""
        for low, _ in self.pieces(min(start, self.entries), min(stop, self.entries)):
            for kind in ("columns", "weights") if self.weighted else ("columns",):
                self.parts.warm(f"{kind}/{self._part_of(low)}")

    def _part_of(self, entry: int) -> int:
        return int(np.searchsorted(self._bounds, entry, side="right")) - 1

    def read(self, start: int, stop: int) -> tuple[np.ndarray, np.ndarray]:
        """Columns and weights. The weights are empty if the graph has none."""
        columns = np.empty(stop - start, np.uint32)
        weights = np.empty(stop - start if self.weighted else 0, np.float32)
        self.read_into(start, columns, weights)
        return columns, weights

    def row_bounds(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The entries at which the `rows`, in any order, start and stop."""
        starts, stops = np.split(self.offsets.take(np.concatenate([rows, rows + 1])), 2)
        return starts, stops

    def offset_batches(self) -> Iterator[tuple[int, np.ndarray]]:
        """For each batch of n rows: the number of its first row, and its n + 1 offsets."""
        for first in range(0, self.rows, self.offsets.height):
            yield first, self.offsets.read_rows(first, min(self.rows, first + self.offsets.height) + 1)

    def windows(self, wanted: np.ndarray | None = None) -> Iterator[Window]:
        """The entries of the `wanted` rows (a mask; None: all) in order, in bounded pieces."""
        for first, offsets in self.offset_batches():
            for low in range(int(offsets[0]), int(offsets[-1]), WINDOW_ENTRIES):
                high = min(int(offsets[-1]), low + WINDOW_ENTRIES)
                top, bottom = np.searchsorted(offsets, [low, high - 1], side="right")
                counts = np.diff(np.clip(offsets[top - 1 : bottom + 1], low, high))
                rows = np.arange(first + top - 1, first + bottom, dtype=np.uint32)
                if wanted is None:
                    yield Window(np.repeat(rows, counts), *self.read(low, high))
                elif (chosen := wanted[first + top - 1 : first + bottom]).any():
                    columns, weights = self.read(low, high)
                    entries = np.repeat(chosen, counts)
                    weights = weights[entries] if self.weighted else weights
                    yield Window(np.repeat(rows[chosen], counts[chosen]), columns[entries], weights)
