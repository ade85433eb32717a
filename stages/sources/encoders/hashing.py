"""Hashes of cells and of their words. Saved encoders depend on them, so they must never change."""

import unicodedata
from functools import cache
from typing import Any

import numpy as np
from numba import njit, uint64

from hopstream.stages.compiling import compiled

SEPARATOR, LETTER, UNSPACED, SYMBOL = range(4)
# Written without spaces between words: Thai and Lao, Myanmar, Khmer, kana, and Chinese characters.
UNSPACED_RANGES = ((0xE00, 0xEFF), (0x1000, 0x109F), (0x1780, 0x17FF), (0x3040, 0x30FF), (0x3400, 0x9FFF))
FNV_START, FNV_PRIME = np.uint64(0xCBF29CE484222325), np.uint64(0x100000001B3)


def cell_hashes(text: Any) -> np.ndarray:
    """(cells,) int64 from an Arrow array of text without nulls."""
    return _cell_hashes(*_buffers(text))


def word_hashes(text: Any) -> tuple[np.ndarray, np.ndarray]:
    """The hash of every word, in order, and the row of each.

    A word is a run of letters and digits, or a symbol such as an emoji. In a script without spaces, it is
    each character and each pair of characters.
    """
    bounds, data = _buffers(text)
    hashes, counts = _word_hashes(bounds, data, _character_classes())
    return hashes, np.repeat(np.arange(len(text)), counts)


def _buffers(text: Any) -> tuple[np.ndarray, np.ndarray]:
    _, offsets, data = text.buffers()
    bounds = np.frombuffer(offsets or bytes(4), np.int32, len(text) + 1, 4 * text.offset).astype(np.int64)
    return bounds - bounds[0], np.frombuffer(data or b"", np.uint8)[bounds[0] : bounds[-1]].copy()


@cache
def _character_classes() -> np.ndarray:
    """By code point. The last entry stands for all higher ones, which are rare Chinese characters."""
    names = np.array([unicodedata.category(chr(point)) for point in range(0x20001)])
    classes = np.where(np.isin(names.astype("U1"), ["L", "M", "N"]), LETTER, SEPARATOR).astype(np.uint8)
    for first, last in (*UNSPACED_RANGES, (0x20000, 0x20000)):
        classes[first : last + 1] *= UNSPACED
    classes[names == "So"] = SYMBOL
    classes[0x1F300:0x1FB00] = SYMBOL  # with the emoji that this Python's Unicode does not know yet
    return classes


@njit(inline="always")
def _extended(state: Any, value: Any) -> Any:
    return (state ^ uint64(value)) * FNV_PRIME


@njit(inline="always")
def _finished(state: Any) -> Any:
    """48 well-mixed bits, which JSON holds exactly."""
    state = (state ^ (state >> uint64(32))) * uint64(0xBF58476D1CE4E5B9)
    return np.int64(state >> uint64(16))


@compiled
def _cell_hashes(bounds: np.ndarray, data: np.ndarray) -> np.ndarray:
    hashes = np.empty(len(bounds) - 1, np.int64)
    for row in range(len(hashes)):
        state = FNV_START
        for index in range(bounds[row], bounds[row + 1]):
            state = _extended(state, data[index])
        hashes[row] = _finished(state)
    return hashes


@njit(inline="always")
def _decoded(data: np.ndarray, index: int, stop: int) -> tuple[Any, int]:
    """The UTF-8 character at `index`, and where the next begins."""
    lead = np.int64(data[index])
    size = 1 if lead < 0xC0 else 2 if lead < 0xE0 else 3 if lead < 0xF0 else 4
    point = lead if size == 1 else lead & (0x7F >> size)
    for following in range(index + 1, min(index + size, stop)):
        point = point << 6 | data[following] & 0x3F
    return point, index + size


@compiled
def _word_hashes(bounds: np.ndarray, data: np.ndarray, classes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    hashes, counts, found = np.empty(len(data), np.int64), np.empty(len(bounds) - 1, np.int64), 0
    for row in range(len(counts)):
        index, stop, first = bounds[row], bounds[row + 1], found
        word, previous = FNV_START, SEPARATOR
        while index < stop:
            point, index = _decoded(data, index, stop)
            kind = int(classes[min(point, len(classes) - 1)])
            if kind == previous == LETTER:
                word = _extended(word, point)
                hashes[found - 1] = _finished(word)
            elif kind != SEPARATOR:
                if kind == previous == UNSPACED:
                    hashes[found] = _finished(_extended(word, point))
                    found += 1
                word = _extended(FNV_START, point)
                hashes[found] = _finished(word)
                found += 1
            previous = kind
        counts[row] = found - first
    return hashes[:found].copy(), counts
