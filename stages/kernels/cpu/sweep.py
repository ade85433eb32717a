"""The fused CPU kernel. Serial and without the GIL; `kernel.py` runs it on several threads."""

import math
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numba import njit

from hopstream.stages import compiling
from hopstream.stages.kernels.cpu import simd
from hopstream.stages.kernels.cpu.simd import GROUP, SPREAD_PREFETCH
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

# A digest of simd.py and interface.py, checked by a test: Numba recompiles only when this file changes.
INLINED_SOURCES = "306500b017d0"

QUEUE = 1024
BLOCK_BYTES = 128 << 10  # of sums, zeroed, filled and finished while they stay in cache
QUAD = 4
FLUSH_EVERY = HUB_ENTRIES // 2
CACHE_LINE = 64

compiled = partial(compiling.compiled, error_model="numpy")
# Without reference counts, passing arrays costs no atomic operation that threads would contend for.
UNCOUNTED: dict[str, Any] = {"nogil": True, "error_model": "numpy", "_nrt": False}
helper, inlined = njit(**UNCOUNTED), njit(**UNCOUNTED, forceinline=True)


class Sums(NamedTuple):
    """What a band carries from panel to panel."""

    rows: np.ndarray  # (rows, width) float32; empty when one sweep does everything
    mass: np.ndarray  # (rows,) float64: the weights' sum, for `renormalize`
    cursors: np.ndarray  # (rows,) int64: each row's next entry
    hub_slots: np.ndarray  # (rows,) int32: a hub's row of `hubs`
    hubs: np.ndarray  # (hubs, width) float64


class Addresses(NamedTuple):
    """A panel as the addresses of its chunks, which need not be contiguous."""

    first: int
    shift: int
    chunks: np.ndarray
    column_scales: np.ndarray


class Queue(NamedTuple):
    """Edges listed before they are added, so that prefetching continues from one row into the next.

    Four edges of one row make a quad, which loads that row and its sum once. A quad is filled up with
    `zeros` of weight −0, since adding −0 changes no bit of any sum.
    """

    rows: np.ndarray  # of each quad
    flush: np.ndarray  # after each quad
    columns: np.ndarray
    addresses: np.ndarray
    weights: np.ndarray
    factors: np.ndarray
    zeros: np.ndarray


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
        np.empty(QUEUE // QUAD, np.int64),
        np.zeros(QUEUE // QUAD, np.bool_),
        np.zeros(QUEUE + QUAD, np.uint32),
        np.zeros(QUEUE + 4 * GROUP, np.int64),
        np.empty(QUEUE + QUAD, np.float32),
        np.zeros(QUEUE + GROUP, np.float32),
        np.zeros(width, np.float32),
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
    zeros = np.int64(queue.zeros.ctypes.data)
    count = 0
    while row < stop and count < QUEUE:
        at = np.uint64(row)  # unsigned indices avoid Numba's test for negative ones
        begin, end, cursor = band.offsets[at], band.offsets[at + np.uint64(1)], sums.cursors[at]
        flush_at = cursor + FLUSH_EVERY - (cursor - begin) % FLUSH_EVERY if end - begin > HUB_ENTRIES else -1
        end = min(end, loaded_end)
        pause = min(end, cursor + QUEUE - count, flush_at if flush_at > 0 else end)
        listed = count
        while cursor < pause:
            entry, slot = np.uint64(cursor - entries.first), np.uint64(count)
            column = np.int64(entries.columns[entry]) - panel.first
            if column >= len(panel.column_scales):
                end = cursor
                break
            cursor += 1
            count += 1
            queue.columns[slot] = column
            chunk = panel.chunks[np.uint64(column >> panel.shift)]
            queue.addresses[slot] = chunk + (column & within_chunk) * row_bytes
            queue.weights[slot] = entries.weights[entry] if len(entries.weights) else 1
        if count > listed:
            for spare in range(QUAD - 1):
                slot = np.uint64(count + spare)
                queue.columns[slot], queue.addresses[slot], queue.weights[slot] = 0, zeros, -0.0
            count = (count + QUAD - 1) & -QUAD
            for quad in range(np.uint64(listed) >> 2, np.uint64(count) >> 2):
                queue.rows[quad], queue.flush[quad] = row, False
            queue.flush[np.uint64(count // QUAD - 1)] = cursor == flush_at
            sums.cursors[at] = cursor
        row += cursor >= end
    return row, count


@inlined
def _four(values: np.ndarray, first: int) -> tuple[Any, ...]:
    at = np.uint64(first)
    return values[at], values[at + np.uint64(1)], values[at + np.uint64(2)], values[at + np.uint64(3)]


@inlined
def _four_rows(like: np.ndarray, addresses: np.ndarray, first: int) -> tuple[Any, ...]:
    a, b, c, d = _four(addresses, first)
    return simd.pointer(like, a), simd.pointer(like, b), simd.pointer(like, c), simd.pointer(like, d)


@inlined
def _prefetch_four(addresses: tuple[int, ...], offset: int) -> None:
    simd.prefetch(addresses[0] + offset)
    simd.prefetch(addresses[1] + offset)
    simd.prefetch(addresses[2] + offset)
    simd.prefetch(addresses[3] + offset)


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
    """Per neighbour, each GROUP edges after the last: prefetch its first line, the rest, compare, add."""
    width, row_bytes = own.shape[1], own.strides[0]
    own_base = np.int64(own.ctypes.data)
    block_base = np.int64(block.ctypes.data) - block_start * width * 4
    factors = queue.factors
    for listed in range(count):
        queue.weights[listed] *= column_scales[queue.columns[listed]]
    for step in range(-2 * GROUP, count + GROUP, QUAD):
        # A page-table miss stalls the processor even in a prefetch. Back to back, several share one stall.
        if not step & QUAD:
            _prefetch_four(_four(queue.addresses, step + 2 * GROUP), 0)
            _prefetch_four(_four(queue.addresses, step + 2 * GROUP + QUAD), 0)
        coming = _four(queue.addresses, max(0, step + GROUP))
        if 0 <= step + GROUP < count:
            offset = 0
            while not SPREAD_PREFETCH and offset + CACHE_LINE < row_bytes:
                offset += CACHE_LINE
                _prefetch_four(coming, offset)
            if row_bytes & (CACHE_LINE - 1):
                _prefetch_four(coming, row_bytes - 1)
        if rule.similarity and 0 <= step < count:
            at = np.uint64(step)
            mine = simd.pointer(own, own_base + queue.rows[at >> np.uint64(2)] * row_bytes)
            if rule.similarity == COSINE:
                for edge in range(step, step + QUAD):
                    other = simd.pointer(own, queue.addresses[edge])
                    dot, my_square, other_square = simd.inner_products(mine, other, width)
                    factors[edge] = max(0.0, _cosine(dot, my_square, other_square))
            else:
                others = _four_rows(own, queue.addresses, step)
                a, b, c, d = simd.squared_distances(mine, others, width, coming[:2])
                found = simd.pointer(factors, np.int64(factors.ctypes.data) + 4 * step)
                found[0], found[1], found[2], found[3] = a, b, c, d
        due = step - GROUP if rule.similarity else step
        if 0 <= due < count:
            quad = np.uint64(due) >> np.uint64(2)
            row, weights = queue.rows[quad], _four(queue.weights, due)
            if rule.similarity:
                a, b, c, d = _four(factors, due)
                weights = weights[0] * a, weights[1] * b, weights[2] * c, weights[3] * d
            total = simd.pointer(block, block_base + row * width * 4)
            others = _four_rows(own, queue.addresses, due)
            if rule.similarity == RBF:
                simd.add_scaled(total, weights, others, width, coming[2:])
            else:
                simd.add_scaled(total, weights, others, width, coming)
            if rule.renormalize:
                sums.mass[row] = sums.mass[row] + weights[0] + weights[1] + weights[2] + weights[3]
            if queue.flush[quad]:
                for column in range(width):
                    sums.hubs[sums.hub_slots[row], column] += total[column]
                    total[column] = 0
        if rule.similarity == RBF and step & QUAD and 0 < step < count + QUAD:
            group = simd.pointer(factors, np.int64(factors.ctypes.data) + 4 * (step - QUAD))
            simd.rbf_group(group, np.float32(rule.decay))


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
        simd.add_scaled(total, (loop,), (own,), width, ())
        if rule.renormalize:
            # Divided here, in float64: the squares of a tiny sum, and 1 / mass, are beyond float32.
            mass, scale = sums.mass[row] + loop, np.float64(1)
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
