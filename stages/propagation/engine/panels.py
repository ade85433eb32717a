"""The previous hop, served panel by panel."""

import resource
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import numpy as np

from hopstream.stages.kernels.interface import Panel
from hopstream.storage.rows import RowArray

READ_AHEAD_THREADS = 2


class ResidentPanel:
    """A hop that is whole in memory, where huge pages make gathering quickest."""

    def __init__(self, rows: np.ndarray, scales: RowArray) -> None:
        self.rows, self._panel = rows, Panel(0, len(rows), [rows], scales.read_rows())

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
