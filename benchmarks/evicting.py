"""The hopstream command as on a machine short of memory: each panel leaves the page cache after use."""

import os
from collections.abc import Iterator
from typing import Any

from hopstream.cli import main
from hopstream.stages.kernels.interface import Panel
from hopstream.stages.propagation.engine import panels, tiling
from hopstream.storage.rows import RowArray

cached_sweep, cached_load = panels.MappedPanels.sweep, panels.ResidentPanel.__init__


def evict(array: RowArray, chunks: range) -> None:
    for chunk in chunks:
        with (array.path / array.chunk_name(chunk)).open("rb") as file:
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def cold_sweep(self: panels.MappedPanels) -> Iterator[tuple[Panel, bool]]:
    evict(self.source, range(self.source.chunks))
    for panel, last in cached_sweep(self):
        evict(self.source, range(panel.first // panel.height))
        yield panel, last


def cold_load(self: panels.ResidentPanel, source: RowArray, *rest: Any) -> None:
    evict(source, range(source.chunks))
    cached_load(self, source, *rest)


if __name__ == "__main__":
    panels.MappedPanels.sweep, panels.ResidentPanel.__init__ = cold_sweep, cold_load
    choose_tiling = tiling.choose_tiling
    tiling.choose_tiling = lambda shape, memory, threads, page_cache=0: choose_tiling(shape, memory, threads)
    main()
