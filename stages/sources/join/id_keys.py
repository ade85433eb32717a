"""Ids as 128-bit keys, and a hash table of them.

An integer, however it was stored, is its value and sign. Text of up to 15 bytes is its bytes. Longer text
is a 120-bit hash: among four billion ids, the chance that two share one is below 1e-17.
"""

from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numba import njit, uint64

from hopstream.stages.compiling import compiled

# Second words of keys. Those of text have a non-zero top byte, and 0 marks a free slot.
NATURAL, NEGATIVE = 1, 2
SLOT_BYTES = 24
LOAD = 0.6  # the share of slots in use when a table is full
ABSENT = -1  # the number of an id that is not a node
GROUP = 64  # keys looked up together


def keys_of(ids: Any) -> np.ndarray:
    """(ids, 2) uint64 from an Arrow array of integers or text without nulls."""
    keys = np.empty((len(ids), 2), np.uint64)
    if pa.types.is_integer(ids.type):
        values = ids.to_numpy()
        keys[:, 0] = values.astype(np.uint64)
        keys[:, 1] = np.where(values < 0, NEGATIVE, NATURAL)
    elif len(ids):
        _, offsets, data = ids.buffers()
        bounds = np.frombuffer(offsets, np.int32, len(ids) + 1, 4 * ids.offset).astype(np.int64)
        _text_keys(bounds, np.frombuffer(data or b"", np.uint8).copy(), keys)
    return keys


def matching_keys(ids: Any) -> np.ndarray:
    """As `keys_of`, but the same for an accent in either of its Unicode forms."""
    is_plain = pa.types.is_integer(ids.type) or pc.all(pc.string_is_ascii(ids), min_count=0).as_py()
    return keys_of(ids if is_plain else pc.utf8_normalize(ids, "NFC"))


def new_table(ids: int) -> np.ndarray:
    """(slots, 3) uint64 with room for this many ids. A slot is a key's two words and its number."""
    return np.zeros((int(ids / LOAD) + 2, 3), np.uint64)


def table_capacity(memory: int) -> int:
    """How many ids a table of this many bytes holds."""
    return min(1 << 31, int(memory / SLOT_BYTES * LOAD))


@njit(inline="always")
def _mix(word: Any) -> Any:
    word = (word ^ (word >> uint64(30))) * uint64(0xBF58476D1CE4E5B9)
    word = (word ^ (word >> uint64(27))) * uint64(0x94D049BB133111EB)
    return word ^ (word >> uint64(31))


@njit(inline="always")
def _word(data: np.ndarray, start: int, stop: int) -> Any:
    word = uint64(0)
    for index in range(start, min(stop, start + 8)):
        word = (word << uint64(8)) | uint64(data[index])
    return word


@njit(inline="always")
def _integer(data: np.ndarray, start: int, stop: int) -> tuple[Any, Any]:
    """The key of an integer as Python would print it, or a second word of 0."""
    negative = stop - start > 1 and data[start] == 45
    first = start + 1 if negative else start
    if first == stop or stop - first > 20 or (data[first] == 48 and stop - start > 1):
        return uint64(0), uint64(0)
    value, tenth = uint64(0), uint64(1844674407370955161)
    for index in range(first, stop):
        digit = uint64(data[index]) - uint64(48)
        if digit > uint64(9) or value > tenth or (value == tenth and digit > uint64(5)):
            return uint64(0), uint64(0)
        value = value * uint64(10) + digit
    if not negative:
        return value, uint64(NATURAL)
    return uint64(0) - value, uint64(NEGATIVE) if value <= uint64(1) << uint64(63) else uint64(0)


@compiled
def _text_keys(bounds: np.ndarray, data: np.ndarray, keys: np.ndarray) -> None:
    for row in range(len(keys)):
        start, stop = bounds[row], bounds[row + 1]
        low, high = _integer(data, start, stop)
        if high == uint64(0) and stop - start < 16:
            low = _word(data, start, stop)
            high = _word(data, start + 8, stop) | (uint64(stop - start + 1) << uint64(56))
        elif high == uint64(0):
            low, high = uint64(stop - start), uint64(0x9E3779B97F4A7C15)
            for index in range(start, stop, 8):
                word = _word(data, index, stop)
                low = _mix(low ^ word) + high
                high = _mix(high + word) ^ low
            high |= uint64(0xFF) << uint64(56)
        keys[row, 0], keys[row, 1] = low, high


@compiled
def probe(table: np.ndarray, keys: np.ndarray, numbers: np.ndarray, first_number: int) -> None:
    """Put the number of each key that the table holds into `numbers`, leaving the other entries alone.

    With a `first_number` of 0 or more, keys that it lacks are added, numbered by their place from there.
    """
    size = uint64(len(table))
    slots, heads = np.empty(GROUP, np.uint64), np.empty(GROUP, np.uint64)
    for start in range(0, len(keys), GROUP):
        count = min(GROUP, len(keys) - start)
        for i in range(count):
            hashed = _mix(keys[start + i, 0] ^ _mix(keys[start + i, 1]))
            slots[i] = ((hashed >> uint64(32)) * size) >> uint64(32)
        for i in range(count):  # independent loads, so that their cache misses overlap
            heads[i] = table[slots[i], 1]
        for i in range(count):
            row, slot = start + i, slots[i]
            if heads[i] == uint64(0) and first_number < 0:
                continue
            low, high = keys[row, 0], keys[row, 1]
            while table[slot, 1] != uint64(0) and (table[slot, 0] != low or table[slot, 1] != high):
                slot = slot + uint64(1) if slot + uint64(1) < size else uint64(0)
            if table[slot, 1] != uint64(0):
                numbers[row] = table[slot, 2]
            elif first_number >= 0:
                table[slot, 0], table[slot, 1], table[slot, 2] = low, high, first_number + row
