"""The fused CPU kernel. Serial and without the GIL; `kernel.py` runs it on several threads."""

import math
from collections.abc import Callable
from functools import cache, partial
from typing import Any, NamedTuple

import numpy as np
from numba import njit, uint64

from hopstream.stages import compiling
from hopstream.stages.kernels.cpu import simd
from hopstream.stages.kernels.cpu.lanes import CACHE_LINE
from hopstream.stages.kernels.cpu.simd import FAR, GROUP, NEAR
from hopstream.stages.kernels.interface import (
    COSINE,
    COSINE_WITH_PREVIOUS,
    GATE,
    HUB_ENTRIES,
    MEASURES,
    NORM_EPSILON,
    RBF,
    RESIDUAL,
    SQUARED_NORM,
    Band,
    Entries,
    Rule,
)

# A digest of lanes.py, simd.py and interface.py, checked by a test: Numba notices changes to this file only.
INLINED_SOURCES = "363d11fd0b52"

ROWS_AHEAD = 4  # between the row whose own values and sum are prefetched and the one that is computed
QUEUE = 256
FLUSH_EVERY = HUB_ENTRIES // 2

# Without reference counts, passing arrays costs no atomic operation that threads would contend for.
UNCOUNTED: dict[str, Any] = {"error_model": "numpy", "_nrt": False}
compiled: Callable[..., Any] = partial(compiling.compiled, **UNCOUNTED)
inlined = njit(**UNCOUNTED, forceinline=True)


class Sums(NamedTuple):
    """What a band carries from panel to panel."""

    rows: np.ndarray  # (rows, width) float32; empty when one sweep does everything
    mass: np.ndarray  # (rows,) float64: the weights' sum, for `renormalize`
    starts: np.ndarray  # (rows,) int64: each row's first entry in this panel
    stops: np.ndarray  # and the one after its last
    hub_slots: np.ndarray  # (rows,) int32: a hub's row of `hubs`
    hubs: np.ndarray  # (hubs, width) float64


class Addresses(NamedTuple):
    """A panel as the addresses of its chunks, which need not be contiguous."""

    first: int
    shift: int
    chunks: np.ndarray
    column_scales: np.ndarray


class Scratch(NamedTuple):
    """One thread's. It stays in the first-level cache."""

    rows: np.ndarray  # (2, width) float32: the row being computed, and its sum
    weights: np.ndarray  # (2, GROUP) float32: a group's weights, and its similarities


class Queue(NamedTuple):
    """The addresses of a thread's next neighbours, in order and across rows. Each array has QUEUE int64."""

    rows: np.ndarray
    scales: np.ndarray


class Group(NamedTuple):
    """Up to GROUP neighbours of one row."""

    entry: int  # of the first
    place: int  # of the first, in the queue
    size: int


@compiled
def find_stops(rows: tuple[int, int], band: Band, entries: Entries, sums: Sums, column_stop: int) -> None:
    """Where the loaded entries of each row reach `column_stop`."""
    for row in range(*rows):
        stop = max(sums.starts[row], min(band.offsets[row + 1], entries.first + len(entries.columns)))
        if stop > sums.starts[row] and entries.columns[stop - 1 - entries.first] >= column_stop:
            stop = sums.starts[row]
            while entries.columns[uint64(stop - entries.first)] < column_stop:
                stop += 1
        sums.stops[row] = stop


@cache
def sweep_for(fixed_width: int) -> Callable[..., None]:
    """The kernel, compiled for rows of one width, or with 0 for any. The bits are the same."""

    def sweep(
        rows: tuple[int, int],
        band: Band,
        entries: Entries,
        panel: Addresses,
        sums: Sums,
        scratch: Scratch,
        queue: Queue,
        rule: Rule,
        first: bool,
        last: bool,
    ) -> None:
        """Gather one panel into the rows. The `first` sweep clears them, and the `last` ends them."""
        width = fixed_width or band.own.shape[1]
        row_bytes = width * simd.itemsize(band.own)
        own, coming, used = _row(scratch.rows, 0), (rows[0], sums.starts[rows[0]]), QUEUE
        for row in range(*rows):
            if not (first and last):
                _prefetch_row(min(row + ROWS_AHEAD, rows[1] - 1), band, sums, rule, width)
            total = _row(scratch.rows, 1) if first and last else _row(sums.rows, row)
            for column in range(width if first else 0):
                total[column] = 0
            entry, stop, begin = sums.starts[row], sums.stops[row], band.offsets[row]
            if last or (rule.similarity and entry < stop):
                simd.copy(own, _row(band.own, row), width)
            while entry < stop:
                if used + GROUP + FAR > QUEUE:
                    coming, used = _refill(queue, used, coming, rows[1], entries, panel, sums, row_bytes), 0
                group = Group(
                    entry, used, min(stop - entry, GROUP, FLUSH_EVERY - (entry - begin) % FLUSH_EVERY)
                )
                _weigh_group(group, band, entries, scratch, queue, rule, width)
                _add_group(group, total, band, scratch, queue, rule, width)
                for index in range(group.size if rule.renormalize else 0):
                    sums.mass[row] += scratch.weights[0, index]
                entry, used = entry + group.size, used + group.size
                if (entry - begin) % FLUSH_EVERY == 0 and _is_hub(band, row):
                    for column in range(width):
                        sums.hubs[sums.hub_slots[row], column] += total[column]
                        total[column] = 0
            if last:
                _finish(row, own, total, band, sums, rule, width)

    sweep.__qualname__ = f"sweep_{fixed_width}"  # Numba names cache files and machine code by this
    return compiled(sweep)


@compiled
def compare_rows(rows: np.ndarray, previous: np.ndarray, measures: np.ndarray) -> None:
    """The cosines and squared norms of rows that were computed a few columns at a time."""
    for row in range(len(rows)):
        dot, square, earlier = simd.inner_products(_row(rows, row), _row(previous, row), rows.shape[1])
        measures[row, COSINE_WITH_PREVIOUS], measures[row, SQUARED_NORM] = (
            _cosine(dot, square, earlier),
            square,
        )


@inlined
def _address(array: np.ndarray, row: int) -> Any:
    return np.int64(array.ctypes.data) + row * array.strides[0]


@inlined
def _row(array: np.ndarray, row: int) -> Any:
    return simd.pointer(array, _address(array, row))


@inlined
def _is_hub(band: Band, row: int) -> bool:
    return band.offsets[row + 1] - band.offsets[row] > HUB_ENTRIES


@inlined
def _refill(
    queue: Queue,
    used: int,
    coming: tuple[int, int],
    row_stop: int,
    entries: Entries,
    panel: Addresses,
    sums: Sums,
    row_bytes: int,
) -> tuple[int, int]:
    """Drop the `used` neighbours and add those from `coming`, a row and an entry. Returns the next such."""
    (row, entry), rows, scales = coming, _row(queue.rows, 0), _row(queue.scales, 0)
    for place in range(QUEUE - used):
        rows[place], scales[place] = rows[used + place], scales[used + place]
    place, shift = QUEUE - used, panel.shift
    chunks, first_scale = _row(panel.chunks, 0), _address(panel.column_scales, 0)
    while True:
        stop = sums.stops[uint64(row)]  # unsigned indices avoid Numba's test for negative ones
        count, columns = min(stop - entry, QUEUE - place), _row(entries.columns, entry - entries.first)
        for index in range(count):
            neighbour = np.int64(columns[index]) - panel.first
            rows[place + index] = chunks[neighbour >> shift] + (neighbour & ((1 << shift) - 1)) * row_bytes
            scales[place + index] = first_scale + 4 * neighbour
        place += count
        if place == QUEUE or row + 1 == row_stop:
            return row, entry + count
        row += 1
        entry = sums.starts[uint64(row)]


@inlined
def _weigh_group(
    group: Group, band: Band, entries: Entries, scratch: Scratch, queue: Queue, rule: Rule, width: int
) -> None:
    """Put the group's weights into `scratch`."""
    own, row_bytes = _row(scratch.rows, 0), width * simd.itemsize(band.own)
    weights, similarities = _row(scratch.weights, 0), _row(scratch.weights, 1)
    rows, scales = _row(queue.rows, group.place), _row(queue.scales, group.place)
    for index in range(GROUP):  # an unused weight would shrink with every group, into slow subnormals
        weights[index] = 0
    for index in range(group.size):
        other = simd.pointer(band.own, rows[index])
        simd.prefetch(scales[index + NEAR])
        simd.prefetch(scales[index + FAR])
        weights[index] = simd.pointer(scratch.weights, scales[index])[0]
        if len(entries.weights):
            weights[index] *= entries.weights[uint64(group.entry + index - entries.first)]
        if row_bytes % CACHE_LINE:  # such a row may reach into one more line
            simd.prefetch(rows[index + NEAR] + row_bytes - 1)
            simd.prefetch(rows[index + FAR] + row_bytes - 1)
        # The other halves are fetched while this group is added, so that memory is never idle.
        if rule.similarity == RBF:
            coming = _row(queue.rows, group.place + index)
            similarities[index] = simd.squared_distance(own, other, coming, width)
        elif rule.similarity == COSINE:
            _prefetch_bytes(rows[index + NEAR], row_bytes)
            _prefetch_bytes(rows[index + FAR], row_bytes // 2)
            weights[index] *= max(0.0, _cosine(*simd.inner_products(own, other, width)))
    if rule.similarity == RBF:
        simd.rbf_group(weights, similarities, rule.decay)


@inlined
def _prefetch_bytes(address: int, size: int) -> None:
    for offset in range(0, size, CACHE_LINE):
        simd.prefetch(address + offset)


@inlined
def _prefetch_row(row: int, band: Band, sums: Sums, rule: Rule, width: int) -> None:
    """A panel skips many rows, so the processor cannot foresee which sums are needed."""
    if sums.starts[row] < sums.stops[row]:
        row_bytes = width * simd.itemsize(band.own)
        _prefetch_bytes(_address(sums.rows, row), 4 * width)
        _prefetch_bytes(_address(band.own, row), row_bytes if rule.similarity else 0)


@inlined
def _add_group(
    group: Group, total: Any, band: Band, scratch: Scratch, queue: Queue, rule: Rule, width: int
) -> None:
    terms = _row(scratch.weights, 0), _row(queue.rows, group.place)
    if rule.similarity:
        simd.add_compared_rows(total, _row(band.own, 0), terms, group.size, width)
    else:
        simd.add_rows(total, _row(band.own, 0), terms, group.size, width)


@inlined
def _cosine(dot: float, left_square: float, right_square: float) -> float:
    left, right = math.sqrt(np.float64(left_square)), math.sqrt(np.float64(right_square))
    return dot / ((left + NORM_EPSILON) * (right + NORM_EPSILON))


@inlined
def _finish(row: int, own: Any, total: Any, band: Band, sums: Sums, rule: Rule, width: int) -> None:
    for column in range(width if _is_hub(band, row) else 0):
        total[column] += sums.hubs[sums.hub_slots[row], column]
    scale, loop = np.float64(band.scales[row, 0]), band.scales[row, 1]
    simd.add_scaled(total, loop, own, width)
    if rule.renormalize:
        # Divided here, in float64: the squares of a tiny sum, and 1 / mass, are beyond float32.
        mass, scale = sums.mass[row] + loop, np.float64(1)
        for column in range(width):
            total[column] = total[column] / mass if mass > 0 else 0.0
    dot, total_square, own_square = simd.inner_products(total, own, width)
    cosine = _cosine(scale * dot, scale * scale * total_square, np.float64(own_square))
    row_bytes = width * simd.itemsize(band.own)  # memory would be idle now, so fetch a later row's values
    _prefetch_bytes(_address(band.own, row + 2), row_bytes)
    _prefetch_bytes(_address(band.out, row + 2), row_bytes)
    new, old = 1.0, 0.0
    if rule.mix == GATE:
        new = 1 / (1 + math.exp((2 * cosine - 1) / rule.temperature))
        old = 1 - new
    elif rule.mix == RESIDUAL:
        new, old = rule.residual, 1.0
    measures = simd.blend(_row(band.out, row), new * scale, total, old, own, width)
    band.measures[row, COSINE_WITH_PREVIOUS] = cosine
    for index in range(1, MEASURES):
        band.measures[row, index] = measures[index - 1]
