"""The previous hop, served panel by panel."""

import resource
from collections.abc import Iterator
from concurrent.futures import Executor, ThreadPoolExecutor
from contextlib import suppress

import numpy as np

from hopstream.stages.kernels.interface import Panel
from hopstream.stages.parallel import read_in_parallel
from hopstream.storage.rows import RowArray

READ_AHEAD_THREADS = 2


class ReusedArray:
    """One array reused for each hop held in memory: a new one costs the time to zero all its pages."""

    def __init__(self) -> None:
        self._array: np.ndarray | None = None

    def shaped_like(self, source: RowArray) -> np.ndarray:
        from hopstream.stages.kernels.cpu.kernel import aligned_empty  # here, so that `plan` loads no Numba

        if self._array is None:
            self._array = aligned_empty(source.shape, source.dtype)
        return self._array

    def drop(self) -> None:
        self._array = None


class ResidentPanel:
    """A hop that fits, copied once into memory, where huge pages make gathering quickest."""

    def __init__(self, source: RowArray, scales: RowArray, pool: Executor, reused: ReusedArray) -> None:
        self.rows = read_in_parallel(source, 0, len(source), reused.shaped_like(source), pool)
        self._panel = Panel(0, len(source), [self.rows], scales.read_rows())

    def sweep(self) -> Iterator[tuple[Panel, bool]]:
        yield self._panel, True


class MappedPanels:
    """Maps one panel at a time, while the next is read sequentially into the page cache."""

    def __init__(self, source: RowArray, scales: RowArray, panel_chunks: int) -> None:
        self.source, self.scales = source, scales
        chunks = range(source.chunks)
        self._panels = [chunks[at : at + panel_chunks] for at in chunks[::panel_chunks]]
        self._scales = np.empty(min(len(source), panel_chunks * source.height), np.float32)
        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        if soft < panel_chunks + 256:  # each mapping holds a file open
            with suppress(ValueError):
                resource.setrlimit(resource.RLIMIT_NOFILE, (panel_chunks + 256, hard))

    def sweep(self) -> Iterator[tuple[Panel, bool]]:
        """Each panel, and whether it is the last. A panel is unmapped when the next is asked for."""
        with ThreadPoolExecutor(READ_AHEAD_THREADS) as readers:

            def read_ahead(number: int) -> Iterator[None]:
                chunks = self._panels[number] if number < len(self._panels) else ()
                return readers.map(self.source.warm, map(self.source.chunk_name, chunks))

            reading = read_ahead(0)
            for number, chunks in enumerate(self._panels):
                list(reading)
                reading = read_ahead(number + 1)
                first, stop = self.source.chunk_rows(chunks[0])[0], self.source.chunk_rows(chunks[-1])[1]
                mapped = [self.source.map_chunk(chunk) for chunk in chunks]
                scales = self.scales.read_rows(first, stop, self._scales)
                yield Panel(first, self.source.height, mapped, scales), number == len(self._panels) - 1
                mapped.clear()
