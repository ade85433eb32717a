"""Computes bands of one hop in this process: load, sweep the panels, write whole chunks."""

from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import partial
from queue import SimpleQueue
from typing import cast

import numpy as np

from hopstream.stages.kernels import interface
from hopstream.stages.kernels.cpu.kernel import aligned_empty
from hopstream.stages.kernels.devices import make_kernel
from hopstream.stages.kernels.interface import Band, Entries, Panel, Rule
from hopstream.stages.parallel import Committer, Pool, in_order, read_in_parallel
from hopstream.stages.propagation.engine.held import HeldHops
from hopstream.stages.propagation.engine.operator import Operator
from hopstream.stages.propagation.engine.panels import CopiedPanels, MappedPanels, ResidentPanel, StoredPanels
from hopstream.stages.propagation.engine.statistics import summarise_chunk
from hopstream.stages.propagation.engine.tiling import Tiling
from hopstream.storage.column_groups import HopRows, HopTarget
from hopstream.storage.errors import DivergedError
from hopstream.storage.machine.durable import Commit
from hopstream.storage.machine.runtime import Advance, Runtime
from hopstream.storage.rows import RowArray


@dataclass(frozen=True)
class Hop:
    """`own` holds the previous values of `out`'s rows. It is `source` unless the hop is pruned."""

    title: str
    operator: Operator
    rule: Rule
    source: HopRows
    own: HopRows
    out: HopTarget
    held: HeldHops = field(default_factory=HeldHops)
    is_followed: bool = False  # by a hop that could take `out` from `held`
    is_standardised: bool = False  # so that values which round to 0 are negligible
    is_read_back: bool = True  # soon, unless it is held: so it is best left in the page cache


def compute_bands(
    hop: Hop, bands: Iterable[range], tiling: Tiling, runtime: Runtime, advance: Advance
) -> None:
    """Compute and write `bands`, each a range of `hop.out`'s chunks. `advance` counts rows."""
    scales, idle = hop.operator.column_scales, SimpleQueue[BandWorker]()

    def compute(chunks: range) -> None:
        worker = idle.get()
        try:
            for commit in worker.compute(chunks, advance):
                committer.add(commit)
        finally:
            idle.put(worker)

    with (
        # Two bands that each computed on their own thread would use more than `runtime.threads`.
        (Pool if tiling.bands_at_once == 1 else ThreadPoolExecutor)(runtime.threads) as pool,
        ThreadPoolExecutor(1) as reader,
        Committer(hop.out.chunks == 1) as committer,
    ):
        panels: ResidentPanel | StoredPanels
        if tiling.resident:
            panels = ResidentPanel(hop.held.load(hop.source, pool), scales)
        else:  # a slab that does not fit is a single group, and so an ordinary array
            kind = MappedPanels if tiling.maps_panels else CopiedPanels
            panels = kind(cast(RowArray, hop.source), scales, tiling.panel_chunks, pool)
        result = hop.held.room_for_next(hop.out) if tiling.holds_result else None
        for _ in range(tiling.bands_at_once):
            idle.put(BandWorker(hop, panels, result, tiling, runtime, pool, reader))
        if tiling.bands_at_once == 1:  # on this thread, so that an interruption need not wait for a tall band
            list(map(compute, bands))
        else:
            list(in_order(compute, bands, tiling.bands_at_once))


class BandWorker:
    """Computes one band at a time: into the `result` if all of that is held, and else into its own buffer."""

    def __init__(
        self,
        hop: Hop,
        panels: ResidentPanel | StoredPanels,
        result: np.ndarray | None,
        tiling: Tiling,
        runtime: Runtime,
        pool: ThreadPoolExecutor,
        reader: ThreadPoolExecutor,
    ) -> None:
        self.hop, self.panels, self.result, self.pool, self.csr = hop, panels, result, pool, hop.operator.csr
        self.kernel, self.device = make_kernel(hop.rule, len(hop.source), runtime, pool, tiling.buffers)
        self.device_holds_hop, self.swept = bool(tiling.buffers and tiling.buffers.holds_hop), False
        self.reader = reader if tiling.bands_at_once == 1 else None  # two bands hide each other's reads
        self.uncached = tiling.bands_at_once > 1 and (result is not None or not hop.is_read_back)
        rows = min(len(hop.out), tiling.band_chunks * hop.out.height)
        self.values = aligned_empty((rows if result is None else 0, hop.out.shape[1]), hop.out.dtype)
        self.measures = np.empty((rows, interface.MEASURES), np.float32)
        self.columns = np.empty(max(1, tiling.band_entries), np.uint32)
        self.weights = np.empty(len(self.columns) if self.csr.weighted else 0, np.float32)

    def compute(self, chunks: range, advance: Advance) -> Iterable[Commit]:
        hop = self.hop
        start, stop = hop.out.chunk_rows(chunks[0])[0], hop.out.chunk_rows(chunks[-1])[1]
        out = self.values[: stop - start] if self.result is None else self.result[start:stop]
        if isinstance(self.panels, ResidentPanel) and hop.own is hop.source:
            own = self.panels.rows[start:stop]
        else:
            own = read_in_parallel(hop.own, start, stop, out, self.pool)
        offsets = self.csr.offsets.read_rows(start, stop + 1)
        base = int(offsets[0])
        offsets -= base
        scales = hop.operator.row_scales.read_rows(start, stop)
        band = Band(own, scales, offsets, out, self.measures[: len(out)])
        self.kernel.begin(band)
        firsts = range(0, max(1, int(offsets[-1])), len(self.columns))
        reported = 0
        for number, first in enumerate(firsts):
            end = min(int(offsets[-1]), first + len(self.columns))
            self.kernel.load(self._entries(base, first, end))
            if self.reader and base + end < self.csr.entries:  # as many entries again
                self.reader.submit(self.csr.warm, base + end, base + 2 * end - first)
            for panel in self._sweep():
                self.kernel.gather(panel, last=panel.stop == len(hop.source) and first == firsts[-1])
                swept = number + panel.stop / len(hop.source)
                done = int(len(out) * swept / len(firsts))
                advance(done - reported)
                reported = done
        self._require_in_range(band, start)
        # A few at a time: each chunk holds a file open until it is committed.
        # Writing past the page cache waits for the disk, which would idle a thread of the pool.
        for at in range(0, len(chunks), 16):
            yield from (map if self.uncached else self.pool.map)(
                partial(self._begin_write, band, start), chunks[at : at + 16]
            )

    def _sweep(self) -> Iterable[Panel]:
        """A GPU that holds the previous hop is sent it once. Later bands get one empty panel."""
        if self.device_holds_hop and self.swept:
            return [Panel(len(self.hop.source), 1, [], np.empty(0, np.float32))]
        self.swept = True
        return self.panels.sweep()

    def _entries(self, base: int, first: int, stop: int) -> Entries:
        entries = Entries(first, self.columns[: stop - first], self.weights[: stop - first])

        def read(piece: tuple[int, int]) -> None:
            place = slice(piece[0] - base - first, piece[1] - base - first)
            self.csr.read_into(piece[0], entries.columns[place], entries.weights[place])

        list(self.pool.map(read, self.csr.pieces(base + first, base + stop)))
        return entries

    def _require_in_range(self, band: Band, start: int) -> None:
        too_large = band.measures[:, interface.OVERFLOWED] > 0
        too_large |= ~np.isfinite(band.measures[:, interface.SQUARED_NORM])
        too_large |= ~np.isfinite(band.measures[:, interface.COSINE_WITH_PREVIOUS])
        if too_large.any():
            wider = "Set propagate.dtype=float32, set" if band.out.dtype == np.float16 else "Set"
            # A pruned hop numbers its rows in its own way, which would point to the wrong node.
            row = f"Row {start + int(too_large.argmax()):,}" if self.hop.own is self.hop.source else "A row"
            raise DivergedError(
                f"{row} of {self.hop.title} grows too large for "
                f"{band.out.dtype}. {wider} propagate.normalize=l2, or scale the features down."
            )

    def _begin_write(self, band: Band, start: int, chunk: int) -> Commit:
        low, high = self.hop.out.chunk_rows(chunk)
        rows = slice(low - start, high - start)
        note = summarise_chunk(band.measures[rows], low, len(self.hop.out)) | {"device": self.device}
        return self.hop.out.begin_write_chunk(chunk, band.out[rows], note, self.uncached)
