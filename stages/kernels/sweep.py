"""The fused CPU kernel. Serial and without the GIL; `cpu.py` runs it on several threads."""

import math
from typing import NamedTuple

import numpy as np
from numba import njit

from hopstream.stages.kernels import simd
from hopstream.stages.kernels.interface import (
    COSINE,
    GATE,
    HUB_ENTRIES,
    MEASURES,
    NORM_EPSILON,
    RBF,
    RESIDUAL,
    Band,
    Entries,
    Rule,
)
from hopstream.stages.kernels.simd import GROUP

# Numba's cache watches this file alone. A test keeps this digest of simd.py and interface.py current.
INLINED_SOURCES = "cc9b59de01ff"

QUEUE = 1024
BLOCK_BYTES = 128 << 10  # of sums, zeroed, filled and finished while they stay in cache
PREFETCH_BYTES = 1024
FLUSH_EVERY = HUB_ENTRIES // 2
CACHE_LINE = 64

compiled = njit(nogil=True, cache=True, error_model="numpy")
# Without reference counts, passing arrays costs no atomic operation that threads would contend for.
helper = njit(nogil=True, error_model="numpy", _nrt=False)


class Sums(NamedTuple):
    """What a band carries from panel to panel."""

    rows: np.ndarray  # (rows, width) float32; empty when one sweep does everything
    mass: np.ndarray  # (rows,) float64: the weights' sum, for `renormalize`
    cursors: np.ndarray  # (rows,) int64: each row's next entry
    hub_slots: np.ndarray  # (rows,) int32: a hub's row of `hubs`
    hubs: np.ndarray  # (hubs, width) float64


class Addresses(NamedTuple):
    """A panel as the addresses of its chunks, which need not lie together."""

    first: int
    shift: int
    chunks: np.ndarray
    column_scales: np.ndarray


class Queue(NamedTuple):
    """Edges listed ahead of their turn, so that prefetching runs across the ends of rows."""

    rows: np.ndarray
    columns: np.ndarray
    addresses: np.ndarray
    weights: np.ndarray
    flush: np.ndarray
    factors: np.ndarray


@compiled
def sweep(
    start: int,
    stop: int,
    band: Band,
    entries: Entries,
    panel: Addresses,
    sums: Sums,
    rule: Rule,
    first: bool,
    last: bool,
) -> None:
    """Gather one panel into rows `start` to `stop`. The `first` sweep clears them, the `last` ends them."""
    width = band.own.shape[1]
    height = max(1, BLOCK_BYTES // (4 * width))
    queue = Queue(
        np.empty(QUEUE, np.int64),
        np.empty(QUEUE, np.int64),
        np.empty(QUEUE, np.int64),
        np.empty(QUEUE, np.float32),
        np.zeros(QUEUE, np.bool_),
        np.zeros(QUEUE + GROUP, np.float32),
    )
    scratch = np.empty((height if first and last else 0, width), np.float32)
    if not (first or last):
        height = stop - start
    for low in range(start, stop, max(1, height)):
        high = min(stop, low + height)
        block = scratch[: high - low] if first and last else sums.rows[low:high]
        if first:
            block.fill(0)
        row = low
        while row < high:
            row, count = _list_edges(row, high, band, entries, panel, sums, queue)
            _add_edges(count, queue, band.own, panel.column_scales, block, low, sums, rule)
        if last:
            _finish(low, band, block, sums, rule)


@helper
def _list_edges(
    row: int, stop: int, band: Band, entries: Entries, panel: Addresses, sums: Sums, queue: Queue
) -> tuple[int, int]:
    """Fill the queue from `row` on. Returns the row to go on from and the number listed."""
    row_bytes = band.own.strides[0]
    within_chunk = (1 << panel.shift) - 1
    loaded_end = entries.first + len(entries.columns)
    count = 0
    while row < stop:
        at = np.uint64(row)  # unsigned indices spare Numba's test for negative ones
        begin, end, cursor = band.offsets[at], band.offsets[at + np.uint64(1)], sums.cursors[at]
        is_hub = end - begin > HUB_ENTRIES
        end = min(end, loaded_end, cursor + QUEUE - count)
        while cursor < end:
            entry, slot = np.uint64(cursor - entries.first), np.uint64(count)
            column = np.int64(entries.columns[entry]) - panel.first
            if column >= len(panel.column_scales):
                break
            cursor += 1
            count += 1
            queue.rows[slot] = row
            queue.columns[slot] = column
            chunk = panel.chunks[np.uint64(column >> panel.shift)]
            queue.addresses[slot] = chunk + (column & within_chunk) * row_bytes
            queue.flush[slot] = is_hub and (cursor - begin) & (FLUSH_EVERY - 1) == 0
            queue.weights[slot] = entries.weights[entry] if len(entries.weights) else 1
        sums.cursors[at] = cursor
        if count == QUEUE:
            break
        row += 1
    return row, count


@helper
def _add_edges(
    count: int,
    queue: Queue,
    own: np.ndarray,
    column_scales: np.ndarray,
    block: np.ndarray,
    block_start: int,
    sums: Sums,
    rule: Rule,
) -> None:
    """Three stages run a group apart: fetch a neighbour's row, compare it, add it."""
    width, row_bytes = own.shape[1], own.strides[0]
    own_base = np.int64(own.ctypes.data)
    block_base = np.int64(block.ctypes.data) - block_start * width * 4
    factors_base = np.int64(queue.factors.ctypes.data)
    fetched_bytes = min(row_bytes, PREFETCH_BYTES)
    ahead = GROUP if row_bytes <= 256 else GROUP // 2
    for listed in range(count):
        queue.weights[listed] *= column_scales[np.uint64(queue.columns[listed])]
    for step in range(-ahead, count + 2 * GROUP):
        # A page-table miss stalls the processor even in a prefetch. Back to back, several share one stall.
        if (step + ahead) & (GROUP - 1) == 0:
            for coming in range(step + ahead, min(count, step + ahead + GROUP)):
                simd.prefetch(queue.addresses[np.uint64(coming)])
        if step + ahead < count:
            address = queue.addresses[np.uint64(step + ahead)]
            line = (address & -CACHE_LINE) + CACHE_LINE
            while line < address + fetched_bytes:
                simd.prefetch(line)
                line += CACHE_LINE
        if step < 0:
            continue
        if step < count and rule.similarity:
            edge = np.uint64(step)
            mine = simd.pointer(own, own_base + queue.rows[edge] * row_bytes)
            other = simd.pointer(own, queue.addresses[edge])
            if rule.similarity == COSINE:
                dot, my_square, other_square = simd.inner_products(mine, other, width)
                queue.factors[edge] = max(0.0, _cosine(dot, my_square, other_square))
            else:
                queue.factors[edge] = simd.squared_distance(mine, other, width)
        if rule.similarity == RBF and step & (GROUP - 1) == GROUP - 1 and step - GROUP + 1 < count:
            group = simd.pointer(queue.factors, factors_base + 4 * (step - GROUP + 1))
            simd.rbf_group(group, np.float32(rule.decay))
        due = step - 2 * GROUP if rule.similarity else step
        if 0 <= due < count:
            edge = np.uint64(due)
            row = queue.rows[edge]
            weight = queue.weights[edge]
            if rule.similarity:
                weight *= queue.factors[edge]
            total = simd.pointer(block, block_base + row * width * 4)
            simd.add_scaled(total, weight, simd.pointer(own, queue.addresses[edge]), width)
            if rule.renormalize:
                sums.mass[row] += weight
            if queue.flush[edge]:
                for column in range(width):
                    sums.hubs[sums.hub_slots[row], column] += total[column]
                    total[column] = 0


@helper
def _cosine(dot: float, left_square: float, right_square: float) -> float:
    left, right = math.sqrt(np.float64(left_square)), math.sqrt(np.float64(right_square))
    return dot / ((left + NORM_EPSILON) * (right + NORM_EPSILON))


@helper
def _finish(start: int, band: Band, block: np.ndarray, sums: Sums, rule: Rule) -> None:
    width, row_bytes = band.own.shape[1], band.own.strides[0]
    for row in range(start, start + len(block)):
        total = simd.pointer(block, np.int64(block.ctypes.data) + (row - start) * width * 4)
        own = simd.pointer(band.own, np.int64(band.own.ctypes.data) + row * row_bytes)
        out = simd.pointer(band.out, np.int64(band.out.ctypes.data) + row * row_bytes)
        if band.offsets[row + 1] - band.offsets[row] > HUB_ENTRIES:
            for column in range(width):
                total[column] += sums.hubs[sums.hub_slots[row], column]
        scale, loop = np.float64(band.scales[row, 0]), band.scales[row, 1]
        simd.add_scaled(total, loop, own, width)
        if rule.renormalize:
            # Divided here, in float64: the squares of a tiny sum, and 1 / mass, are beyond float32.
            mass, scale = sums.mass[row] + loop, 1.0
            for column in range(width):
                total[column] = total[column] / mass if mass > 0 else 0.0
        dot, total_square, own_square = simd.inner_products(total, own, width)
        cosine = _cosine(scale * dot, scale * scale * total_square, np.float64(own_square))
        new, old = 1.0, 0.0
        if rule.mix == GATE:
            new = 1 / (1 + math.exp((2 * cosine - 1) / rule.temperature))
            old = 1 - new
        elif rule.mix == RESIDUAL:
            new, old = rule.residual, 1.0
        measures = simd.blend(out, np.float32(new * scale), total, np.float32(old), own, width)
        band.measures[row, 0] = cosine
        for index in range(1, MEASURES):
            band.measures[row, index] = measures[index - 1]
