"""The memory that one hop needs, in bytes: how tall a band and how large a panel the budget allows."""

import math
from bisect import bisect
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
import psutil

from hopstream.stages.kernels.gpu.memory import MOST_BAND_ROWS, PINNED_BYTES, Buffers
from hopstream.stages.kernels.interface import HUB_ENTRIES
from hopstream.storage.csr import Csr
from hopstream.storage.machine.runtime import Runtime, resident_bytes
from hopstream.storage.machine.speeds import PROBED_BYTES, Speeds
from hopstream.storage.rows import chunk_height

# Offsets, cursors, scales, measures, hub slots, mass and the temporaries that cut a band into pieces.
ROW_OVERHEAD_BYTES = 88
THREAD_BYTES = 1 << 20
# Threads after the first may take this share of the memory above the minimum.
THREAD_SHARE = 1 / 4
FEWEST_ENTRIES = 1 << 20
ENTRY_HEADROOM = 1.15
RESIDENT_CHUNKS_PER_THREAD = 2
# A result is held only if it leaves this much more than the least for bands.
HELD_MARGIN = 128 << 20
# A strip's share of a GPU's memory, and a panel's share of its host's. Bands get the rest.
STRIP_SHARE, GPU_PANEL_SHARE = 1 / 16, 1 / 8
GPU_PANEL_CHUNKS = 16
# Coming back to a row for another panel costs an entry of the graph, and so many of the narrowest rows.
VISIT_ENTRIES = 1.5
# In the same unit: finding that a row has nothing in a panel, and each doubling of what is gathered from.
SCAN_ENTRIES, DOUBLING_ENTRIES = 0.4, 0.2
# One thread's time to map a byte in huge pages and release it, in copies of it.
MAPPING_COPIES = 0.03
# Bands keep the rest of the memory, which bounds the reads if the page cache proves smaller than it seemed.
MOST_PANEL_SHARE = 4 / 5
# A panel is read ahead into the page cache, which is taken to have room for this much in any case.
LEAST_READ_AHEAD = 128 << 20


class Machine(NamedTuple):
    memory: int  # that a hop may allocate
    threads: int
    page_cache: int = 0  # the memory outside the budget, which may keep files off the disk
    speeds: Speeds = Speeds()

    @classmethod
    def here(cls, runtime: Runtime, memory: int) -> Self:
        available = min(psutil.virtual_memory().available + resident_bytes(), runtime.memory_limit)
        return cls(memory, runtime.threads, int(available) - runtime.memory, runtime.speeds)

    def mapping_huge_pages(self, does: bool) -> Self:
        return self._replace(speeds=self.speeds._replace(maps_huge_pages=does))


@dataclass(frozen=True)
class HopShape:
    """A hop of (rows, width) values of `itemsize` bytes, gathered from (source_rows, width)."""

    rows: int
    source_rows: int
    width: int
    itemsize: int
    entries: int
    weighted: bool
    chunk_hubs: int = 0  # the most hubs in one chunk of rows
    heights: tuple[int, int] | None = None  # of its chunks and the source's, if not the usual ones

    @property
    def row_bytes(self) -> int:
        return self.width * self.itemsize

    @property
    def height(self) -> int:
        return self.heights[0] if self.heights else chunk_height(self.rows, self.row_bytes)

    @property
    def chunks(self) -> int:
        return -(-self.rows // self.height)

    @property
    def source_height(self) -> int:
        return self.heights[1] if self.heights else chunk_height(self.source_rows, self.row_bytes)

    @property
    def source_chunks(self) -> int:
        return -(-self.source_rows // self.source_height)

    @property
    def entry_bytes(self) -> int:
        return 8 if self.weighted else 4

    @property
    def thread_bytes(self) -> int:
        """A stack, and two rows of float32."""
        return THREAD_BYTES + 8 * self.width

    def threads_within(self, memory: int, wanted: int) -> int:
        return min(wanted, 1 + int(THREAD_SHARE * (memory - self.least_memory()) / self.thread_bytes))

    def panel_bytes(self, chunks: int) -> int:
        return min(self.source_rows, chunks * self.source_height) * (self.row_bytes + 4)

    def band_bytes(self, chunks: int, entries: int) -> int:
        rows = min(self.rows, chunks * self.height)
        hub_sums = min(rows, chunks * self.chunk_hubs) * 8 * self.width
        bytes_per_row = self.row_bytes + 4 * self.width + ROW_OVERHEAD_BYTES
        return rows * bytes_per_row + entries * self.entry_bytes + hub_sums

    def usual_entries(self, chunks: int) -> int:
        """The entries to allow for in a band of `chunks` chunks: the average, with some headroom."""
        expected = int(ENTRY_HEADROOM * self.entries * chunks / self.chunks)
        return min(self.entries, max(FEWEST_ENTRIES, expected))

    def usual_band_bytes(self, chunks: int) -> int:
        return self.band_bytes(chunks, self.usual_entries(chunks))

    def least_memory(self, threads: int = 1) -> int:
        smallest_band = self.band_bytes(1, min(self.entries, FEWEST_ENTRIES))
        return self.panel_bytes(1) + smallest_band + threads * self.thread_bytes

    def resident_memory(self, threads: int) -> int:
        """The least with which the source is held whole."""
        return self.least_memory(threads) - self.panel_bytes(1) + self.panel_bytes(self.source_chunks)

    def buffers(self, chunks: int, entries: int, strip_rows: int) -> Buffers:
        rows = min(self.rows, chunks * self.height)
        hubs = min(rows, chunks * self.chunk_hubs)
        return Buffers(
            rows, entries, hubs, strip_rows, self.source_rows, self.width, self.itemsize, self.weighted
        )

    def least_buffers(self) -> Buffers:
        return self.buffers(1, min(self.entries, FEWEST_ENTRIES), max(1, self.source_height // 4))


class Tiling(NamedTuple):
    band_chunks: int
    band_entries: int  # held at once; a band with more goes through the panels again
    panel_chunks: int
    resident: bool  # the previous hop is read once and held whole
    memory: int
    buffers: Buffers | None = None  # what the GPU holds, if one computes the hop
    bands_at_once: int = 1  # with two, one is computed while the other is read or written
    holds_result: bool = False  # the new hop stays in memory for the next
    maps_panels: bool = False  # from the page cache; else they are copied out of it

    def passes(self, shape: HopShape) -> int:
        """About how often the previous hop is read through."""
        bands = max(-(-shape.chunks // self.band_chunks), -(-shape.entries // max(1, self.band_entries)))
        return 1 if self.resident or (self.buffers and self.buffers.holds_hop) else bands

    def panels(self, shape: HopShape) -> int:
        return -(-shape.source_chunks // self.panel_chunks)

    def cut_bands(self, missing: list[int], entries: np.ndarray) -> list[range]:
        """Group the `missing` chunks into ranges that fit a band. `entries` counts each chunk's entries."""
        bands: list[range] = []
        held = 0
        for chunk in missing:
            held += int(entries[chunk])
            adjoins = bands and bands[-1].stop == chunk and len(bands[-1]) < self.band_chunks
            if adjoins and held <= self.band_entries:
                bands[-1] = range(bands[-1].start, chunk + 1)
            else:
                bands.append(range(chunk, chunk + 1))
                held = int(entries[chunk])
        return bands


def choose_tiling(shape: HopShape, machine: Machine, most_band_chunks: int | None = None) -> Tiling:
    """The quickest tiling within the machine's memory, which is at least `shape.least_memory`.

    `most_band_chunks` is for a cluster, whose workers hold nothing from one band to the next.
    """
    memory, threads = machine.memory, machine.threads
    tallest = min(shape.chunks, most_band_chunks or shape.chunks)

    def tallest_band(panel_chunks: int, resident: bool = False) -> Tiling | None:
        fixed = shape.panel_bytes(panel_chunks) + threads * shape.thread_bytes
        # With the hop in memory, short bands cost no reads, and each is written while the next is computed.
        limit = min(tallest, RESIDENT_CHUNKS_PER_THREAD * threads) if resident else tallest
        chunks = max(1, bisect(range(1, limit + 1), memory - fixed, key=shape.usual_band_bytes))
        most_entries = (memory - fixed - shape.band_bytes(chunks, 0)) // shape.entry_bytes
        if most_entries < min(shape.entries, FEWEST_ENTRIES):
            return None
        entries = min(most_entries, shape.usual_entries(2 * chunks))
        used, maps = fixed + shape.band_bytes(chunks, entries), machine.speeds.maps_huge_pages
        return Tiling(chunks, entries, panel_chunks, resident, used, maps_panels=maps)

    if not most_band_chunks and (whole := tallest_band(shape.source_chunks, resident=True)):
        return whole
    largest = min(MOST_PANEL_SHARE * memory, max(LEAST_READ_AHEAD, machine.page_cache / 2))
    even = {-(-shape.source_chunks // panels) for panels in range(1, shape.source_chunks + 1)}
    sizes = sorted(size for size in even if size == 1 or shape.panel_bytes(size) <= largest)
    tilings = filter(None, map(tallest_band, sizes))
    return min(tilings, key=lambda tiling: sum(tiling_seconds(shape, tiling, machine)))


def tile(
    shape: HopShape, machine: Machine, may_hold_result: bool, may_map: bool = True
) -> tuple[Tiling, int]:
    """The tiling for this machine's own processor, and the threads that fit. `plan` and `run` share it."""
    threads = shape.threads_within(machine.memory, machine.threads)
    memory = machine.memory if may_map else max(machine.memory, shape.resident_memory(threads))
    result = shape.rows * shape.row_bytes
    held = (
        result if may_hold_result and shape.resident_memory(threads) + HELD_MARGIN + result <= memory else 0
    )
    tiling = choose_tiling(shape, machine._replace(memory=memory - held, threads=threads))
    tiling = tiling._replace(resident=tiling.resident or not may_map)
    if tiling.resident and tiling.band_chunks > 1 and shape.chunks > 2 * threads:
        chunks, entries = tiling.band_chunks // 2, tiling.band_entries // 2
        tiling = tiling._replace(band_chunks=chunks, band_entries=entries, bands_at_once=2)
    return tiling._replace(holds_result=tiling.resident and held > 0, memory=tiling.memory + held), threads


def choose_gpu_tiling(
    shape: HopShape, memory: int, device_memory: int, threads: int, most_band_chunks: int | None = None
) -> Tiling:
    """The previous hop stays on the device if it can. Otherwise every band copies it, so bands are tall.

    `memory` is at least `shape.least_memory` plus the pinned buffers, and `device_memory` holds
    `shape.least_buffers`. `most_band_chunks` is for a cluster, where a worker with no GPU may take a band.
    """
    least, fixed = shape.least_buffers(), PINNED_BYTES + threads * shape.thread_bytes
    limit = min(shape.chunks, most_band_chunks or shape.chunks, MOST_BAND_ROWS // shape.height)
    strip_rows = shape.source_rows
    if holds_hop := least._replace(strip_rows=strip_rows).device_bytes() <= device_memory:
        limit = limit if most_band_chunks else min(limit, RESIDENT_CHUNKS_PER_THREAD * threads)
    else:
        share = min(STRIP_SHARE * device_memory, (device_memory - least.device_bytes()) / 2)
        strip_rows = min(strip_rows - 1, max(least.strip_rows, int(share / (shape.row_bytes + 4))))
    share = min(GPU_PANEL_SHARE * memory, memory - PINNED_BYTES - shape.least_memory(threads))
    panel_chunks = max(1, min(GPU_PANEL_CHUNKS, shape.source_chunks, int(share / shape.panel_bytes(1))))

    def host_bytes(chunks: int, entries: int, panel_chunks: int) -> int:
        sums_on_device = 0 if most_band_chunks else min(shape.rows, chunks * shape.height) * 4 * shape.width
        return fixed + shape.panel_bytes(panel_chunks) + shape.band_bytes(chunks, entries) - sums_on_device

    def too_large(chunks: int, entries: int) -> bool:
        on_device = shape.buffers(chunks, entries, strip_rows).device_bytes()
        return on_device > device_memory or host_bytes(chunks, entries, panel_chunks) > memory

    chunks = max(1, bisect(range(1, limit + 1), False, key=lambda n: too_large(n, shape.usual_entries(n))))
    entries = bisect(range(1, shape.usual_entries(2 * chunks) + 1), False, key=lambda n: too_large(chunks, n))
    resident = not holds_hop and host_bytes(chunks, entries, shape.source_chunks) <= memory
    panel_chunks = shape.source_chunks if resident else panel_chunks
    used, buffers = host_bytes(chunks, entries, panel_chunks), shape.buffers(chunks, entries, strip_rows)
    return Tiling(chunks, entries, panel_chunks, resident, used, buffers)


def tiling_seconds(shape: HopShape, tiling: Tiling, machine: Machine) -> tuple[float, float]:
    """The part of a hop's time that depends on its tiling: the processor's seconds, and the disk's."""
    speeds, threads, panels = machine.speeds, machine.threads, tiling.panels(shape)
    entry, narrow = (speeds.entry_seconds(False, shape.itemsize, size) for size in (shape.row_bytes, 0))
    doublings = math.log2(max(1, shape.panel_bytes(tiling.panel_chunks) / PROBED_BYTES))
    gathering = shape.entries * doublings * DOUBLING_ENTRIES * narrow
    if tiling.resident:
        return gathering / threads, 0

    touched = -math.expm1(-shape.entries / shape.rows / panels)
    visit = SCAN_ENTRIES * narrow + touched * (entry + VISIT_ENTRIES * narrow)
    gathering += (panels - 1) * shape.rows * visit

    hop_bytes, passes = shape.source_rows * shape.row_bytes, tiling.passes(shape)
    mapped = passes * hop_bytes * tiling.maps_panels
    copied = passes * shape.panel_bytes(shape.source_chunks) - mapped
    from_disk = passes * hop_bytes * (hop_bytes > machine.page_cache)
    fetching = copied * speeds.copied_byte + from_disk * speeds.uncached_byte

    # A thread reads and writes whole chunks of a band, so with few chunks some threads wait.
    waiting = -tiling.band_chunks % threads / tiling.band_chunks
    waiting *= shape.rows * shape.row_bytes * (speeds.copied_byte + speeds.written_byte)
    processor = (gathering + fetching + waiting) / threads + mapped * MAPPING_COPIES * speeds.copied_byte
    return processor, from_disk * speeds.disk_read_byte


def chunk_loads(csr: Csr, height: int) -> tuple[np.ndarray, int]:
    """The entries in each chunk of `height` rows, and the most hubs in any."""
    chunks = -(-csr.rows // height)
    entries, hubs = np.zeros(chunks, np.int64), np.zeros(chunks, np.int64)
    for first, offsets in csr.offset_batches():
        last = first + len(offsets) - 1
        touched = np.arange(first // height, -(-last // height) + 1)
        entries[touched[:-1]] += np.diff(offsets[np.clip(touched * height, first, last) - first])
        hub_rows = first + np.flatnonzero(np.diff(offsets) > HUB_ENTRIES)
        hubs += np.bincount(hub_rows // height, minlength=chunks)
    return entries, int(hubs.max())
