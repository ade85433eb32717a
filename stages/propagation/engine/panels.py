"""The previous hop, served panel by panel, and always from huge pages, where gathering is quickest."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from concurrent.futures import Executor, ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager

import numpy as np

from hopstream.stages.kernels.cpu.kernel import aligned_empty
from hopstream.stages.kernels.interface import Panel
from hopstream.stages.parallel import read_in_parallel
from hopstream.storage.column_groups import HopRows
from hopstream.storage.machine import pages
from hopstream.storage.rows import RowArray

READ_AHEAD_THREADS = 2


def is_mappable(source: HopRows) -> bool:
    return isinstance(source, RowArray) and source.maps_in_huge_pages()


class ResidentPanel:
    """A hop that is whole in memory."""

    def __init__(self, rows: np.ndarray, scales: RowArray) -> None:
        self.rows, self._panel = rows, Panel(0, len(rows), [rows], scales.read_rows())

    def sweep(self) -> Iterator[Panel]:
        yield self._panel


class StoredPanels(ABC):
    """One panel is in memory at a time, while the next is read sequentially into the page cache."""

    def __init__(self, source: RowArray, scales: RowArray, panel_chunks: int, pool: Executor) -> None:
        self.source, self.scales, self.pool = source, scales, pool
        chunks = range(source.chunks)
        self._panels = [chunks[at : at + panel_chunks] for at in chunks[::panel_chunks]]
        self._scales = np.empty(min(len(source), panel_chunks * source.height), np.float32)

    def sweep(self) -> Iterator[Panel]:
        """A panel may be used until the next is asked for."""
        with ThreadPoolExecutor(READ_AHEAD_THREADS) as readers:

            def read_ahead(chunks: range) -> Iterator[list[None]]:
                shares = (chunks[reader::READ_AHEAD_THREADS] for reader in range(READ_AHEAD_THREADS))
                return readers.map(lambda share: list(map(self._read_ahead, share)), shares)

            reading = read_ahead(self._panels[0])
            for chunks, following in zip(self._panels, [*self._panels[1:], range(0)], strict=True):
                first, stop = self.source.chunk_rows(chunks[0])[0], self.source.chunk_rows(chunks[-1])[1]
                scales = read_in_parallel(self.scales, first, stop, self._scales, self.pool)
                list(reading)
                reading = read_ahead(following)
                with self._in_memory(chunks, first, stop) as arrays:
                    yield Panel(first, self.source.height, arrays, scales)

    @abstractmethod
    def _read_ahead(self, chunk: int) -> None: ...

    @abstractmethod
    def _in_memory(self, chunks: range, first: int, stop: int) -> AbstractContextManager[list[np.ndarray]]:
        """The values of each of the `chunks`, which hold rows `first` to `stop`."""


class MappedPanels(StoredPanels):
    """For a hop that the page cache holds in huge pages."""

    def __init__(self, source: RowArray, scales: RowArray, panel_chunks: int, pool: Executor) -> None:
        super().__init__(source, scales, panel_chunks, pool)
        self._mapped: dict[int, np.ndarray] = {}

    def _read_ahead(self, chunk: int) -> None:
        if chunk not in self._mapped:
            self._mapped[chunk] = self.source.map_chunk(chunk)
        pages.read_ahead(self._mapped[chunk])

    @contextmanager
    def _in_memory(self, chunks: range, first: int, stop: int) -> Iterator[list[np.ndarray]]:
        yield [self._mapped[chunk] for chunk in chunks]
        for chunk in chunks:
            pages.release(self._mapped[chunk])


class CopiedPanels(StoredPanels):
    """For any other hop. Mapping small pages costs nearly as much as a copy, and gathering from them more."""

    def __init__(self, source: RowArray, scales: RowArray, panel_chunks: int, pool: Executor) -> None:
        super().__init__(source, scales, panel_chunks, pool)
        self._rows = aligned_empty((len(self._scales), source.shape[1]), source.dtype)

    def _read_ahead(self, chunk: int) -> None:
        self.source.warm(self.source.chunk_name(chunk))

    @contextmanager
    def _in_memory(self, chunks: range, first: int, stop: int) -> Iterator[list[np.ndarray]]:
        rows, height = read_in_parallel(self.source, first, stop, self._rows, self.pool), self.source.height
        yield [rows[start : start + height] for start in range(0, len(rows), height)]
