"""A stable radix sort of edge keys. NumPy's AVX-512 sort is several times slower on AMD's Zen 4."""

import numpy as np

from hopstream.stages.compiling import compiled

U64 = np.uint64
MOST_DIGIT_BITS = 12
# Smaller buckets are left to one insertion sort at the end.
FEWEST_DISTRIBUTED = 16


def sort_keys(keys: np.ndarray, weights: np.ndarray | None) -> None:
    """Sort in place, and the weights along with the keys."""
    weights = np.empty(0, np.float32) if weights is None else weights
    _sort(keys, weights, np.empty_like(keys), np.empty_like(weights))


@compiled
def _sort(keys: np.ndarray, weights: np.ndarray, spare_keys: np.ndarray, spare_weights: np.ndarray) -> None:
    # Shift out the column's unused high bits: they are 0 in every key, so sorting by them is wasted work.
    used = U64(0)
    for index in range(len(keys)):
        used |= keys[index] & U64(0xFFFFFFFF)
    column_bits = U64(_bit_length(used))
    _move_rows(keys, U64(32), column_bits)
    ends = np.empty(1 << MOST_DIGIT_BITS, np.uint32)
    todo = [(0, len(keys))]
    while todo:
        start, stop = todo.pop()
        first = start
        for end in ends[
            : _distribute(keys[start:stop], weights[start:stop], spare_keys, spare_weights, ends)
        ]:
            if start + end - first >= FEWEST_DISTRIBUTED:
                todo.append((first, start + end))
            first = start + end
    _insertion_sort(keys, weights)
    _move_rows(keys, column_bits, U64(32))


@compiled
def _bit_length(value: np.uint64) -> int:
    bits = 0
    while value:
        value, bits = value >> U64(1), bits + 1
    return bits


@compiled
def _move_rows(keys: np.ndarray, source: np.uint64, target: np.uint64) -> None:
    columns = (U64(1) << source) - U64(1)
    for index in range(len(keys)):
        keys[index] = keys[index] >> source << target | keys[index] & columns


@compiled
def _distribute(
    keys: np.ndarray, weights: np.ndarray, spare_keys: np.ndarray, spare_weights: np.ndarray, ends: np.ndarray
) -> int:
    """Bucket by the top digit of the keys' range, filling `ends`. Returns the buckets left to sort."""
    low, high = ~U64(0), U64(0)
    for index in range(len(keys)):
        low, high = min(low, keys[index]), max(high, keys[index])
    if low >= high:
        return 0
    digit_bits = min(MOST_DIGIT_BITS, _bit_length(U64(len(keys))) + 1)
    shift = U64(max(0, _bit_length(high - low) - digit_bits))
    buckets = int(np.int64((high - low) >> shift)) + 1
    ends[:buckets] = 0
    for index in range(len(keys)):
        ends[(keys[index] - low) >> shift] += 1
    total = 0
    for bucket in range(buckets):
        ends[bucket], total = total, total + ends[bucket]
    for index in range(len(keys)):
        digit = (keys[index] - low) >> shift
        place = ends[digit]
        ends[digit], spare_keys[place] = place + 1, keys[index]
        if len(weights):
            spare_weights[place] = weights[index]
    for index in range(len(keys)):
        keys[index] = spare_keys[index]
    for index in range(len(weights)):
        weights[index] = spare_weights[index]
    return buckets if shift else 0


@compiled
def _insertion_sort(keys: np.ndarray, weights: np.ndarray) -> None:
    for index in range(1, len(keys)):
        key, place = keys[U64(index)], index
        while place and keys[U64(place - 1)] > key:
            keys[U64(place)] = keys[U64(place - 1)]
            if len(weights):
                weights[place], weights[place - 1] = weights[place - 1], weights[place]
            place -= 1
        keys[U64(place)] = key
