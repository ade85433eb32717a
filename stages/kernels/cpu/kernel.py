"""Runs the fused kernel over a band on a pool of threads."""

from concurrent.futures import Executor
from functools import cache, partial
from itertools import pairwise

import numpy as np
from numba.core.registry import cpu_target

from hopstream.stages.kernels.cpu.simd import GROUP
from hopstream.stages.kernels.cpu.sweep import (
    QUEUE,
    Addresses,
    Queue,
    Scratch,
    Sums,
    compare_rows,
    find_stops,
    sweep_for,
)
from hopstream.stages.kernels.interface import HUB_ENTRIES, MEASURES, Band, Entries, Panel, Rule
from hopstream.stages.parallel import Pool

PIECES_PER_THREAD = 8
MOST_BOUNDS = 1 << 13  # the evenly spaced rows at which a piece may end
SMALLEST_PIECE_VALUES = 1 << 20
ROW_COST_IN_ENTRIES = 4
LEAST_VALUES_TO_FIX_WIDTH = 1 << 26


@cache
def half_view() -> type:
    """The integer type that stands for float16. It selects the instructions: see lanes.py."""
    triple, _, features = cpu_target.target_context.codegen().magic_tuple()
    return np.uint16 if "+f16c" in features or triple.startswith(("aarch64", "arm64")) else np.int16


def aligned_empty(shape: tuple[int, ...], dtype: np.dtype | type) -> np.ndarray:
    """An array that starts on a page, so that a row spans few cache lines and can go straight to the disk."""
    size = int(np.prod(shape)) * np.dtype(dtype).itemsize
    raw = np.empty(size + 4096, np.uint8)
    skip = -raw.ctypes.data % 4096
    return raw[skip : skip + size].view(dtype).reshape(shape)


def width_to_fix(rows: int, width: int) -> int:
    """A kernel for one width is quicker, but only a large previous hop repays the seconds of compiling."""
    return width if rows * width >= LEAST_VALUES_TO_FIX_WIDTH else 0


@cache
def load_kernel(rule: Rule, itemsize: int, source_rows: int, width: int) -> None:
    """Compute one row, so that the compiler's memory is already counted when a tiling is chosen."""
    row, floats = np.zeros((1, width), f"f{itemsize}"), partial(np.ones, dtype=np.float32)
    with Pool(1) as pool:
        kernel = CpuKernel(rule, pool, 1, source_rows)
        kernel.begin(Band(row, floats((1, 2)), np.zeros(2, np.int64), row, floats((1, MEASURES))))
        kernel.load(Entries(0, np.empty(0, np.uint32), floats(0)))
        kernel.gather(Panel(0, 1, [row], floats(1)), last=True)


def measure_rows(rows: np.ndarray, previous: np.ndarray) -> np.ndarray:
    """As `Band.measures`, without the counts."""
    measures = np.zeros((len(rows), MEASURES), np.float32)
    compare_rows(_compilable(rows), _compilable(previous), measures)
    return measures


def _compilable(rows: np.ndarray) -> np.ndarray:
    return rows.view(half_view()) if rows.dtype == np.float16 else rows


class CpuKernel:
    def __init__(self, rule: Rule, pool: Executor, threads: int, source_rows: int = 0) -> None:
        self.rule, self.pool, self.threads, self.source_rows = rule, pool, threads, source_rows
        self._row_sums = np.empty((0, 0), np.float32)

    def begin(self, band: Band) -> None:
        self.band, self.first = band._replace(own=_compilable(band.own), out=_compilable(band.out)), True
        rows, width = band.own.shape
        self.sweep = sweep_for(width_to_fix(self.source_rows, width))
        hubs = np.flatnonzero(np.diff(band.offsets) > HUB_ENTRIES)
        hub_slots = np.empty(rows, np.int32)
        hub_slots[hubs] = np.arange(len(hubs))
        self.sums = Sums(
            rows=self._row_sums[:0],
            mass=np.zeros(rows if self.rule.renormalize else 0),
            starts=band.offsets[:-1].copy(),
            stops=np.empty(rows, np.int64),
            hub_slots=hub_slots,
            hubs=np.zeros((len(hubs), width)),
        )

    def load(self, entries: Entries) -> None:
        self.entries = entries
        rows, width = self.band.own.shape
        bounds = np.append(np.arange(0, rows, 1 + rows // MOST_BOUNDS), rows)
        loaded = np.clip(self.band.offsets[bounds] - entries.first, 0, len(entries.columns))
        work = loaded + ROW_COST_IN_ENTRIES * bounds
        worthwhile = 1 + int(work[-1]) * width // SMALLEST_PIECE_VALUES
        count = 1 if self.threads == 1 else min(worthwhile, self.threads * PIECES_PER_THREAD)
        # Pieces shrink towards the end, so that the threads finish together.
        shares = 1 - np.linspace(1, 0, count + 1) ** 2
        cuts = bounds[np.searchsorted(work, (shares * work[-1]).astype(np.int64))]
        self.pieces = list(pairwise(np.unique(cuts).tolist()))

    def gather(self, panel: Panel, last: bool) -> None:
        if self.first and not last:
            rows, width = self.band.own.shape
            if len(self._row_sums) < rows:
                self._row_sums = aligned_empty((rows, width), np.float32)
            self.sums = self.sums._replace(rows=self._row_sums[:rows])
        chunks = np.array([chunk.ctypes.data for chunk in panel.chunks], np.int64)
        addresses = Addresses(panel.first, (panel.height - 1).bit_length(), chunks, panel.column_scales)
        list(self.pool.map(partial(self._gather_piece, addresses, last), self.pieces))
        self.sums, self.first = self.sums._replace(starts=self.sums.stops, stops=self.sums.starts), False

    def _gather_piece(self, panel: Addresses, last: bool, rows: tuple[int, int]) -> None:
        band, entries, sums = self.band, self.entries, self.sums
        padded = -(-band.own.shape[1] // GROUP) * GROUP
        scratch = Scratch(aligned_empty((2, padded), np.float32), np.zeros((2, GROUP), np.float32))
        queue = Queue(*np.zeros((2, QUEUE), np.int64))
        find_stops(rows, band, entries, sums, panel.first + len(panel.column_scales))
        self.sweep(rows, band, entries, panel, sums, scratch, queue, self.rule, self.first, last)
