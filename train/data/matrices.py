"""The arrays of a store, read a few rows at a time."""

import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping
from itertools import pairwise
from typing import Any

import numpy as np

from hopstream.storage.artefact import SPOT_READING
from hopstream.storage.errors import InputError
from hopstream.storage.rows import RowArray

# The least and the most that is read from a store at once, as float32, and the copies held of it.
PIECE_BYTES, MOST_PIECE_BYTES, PIECE_COPIES = 8 << 20, 256 << 20, 5
SPAN_BYTES = 4 << 20
# Reading one row by itself costs about as much as copying this many bytes.
SEEK_BYTES = 8 << 10

RowFunction = Callable[[np.ndarray], np.ndarray]


class Matrix(ABC):
    """An array with one row for each node, or a list of rows."""

    name: str
    shape: tuple[int, ...]
    dtype: np.dtype
    attributes: Mapping[str, Any] = {}
    identity: Any = None  # a JSON value that changes with the contents
    reader_memory = 0  # the bytes that `take` holds beside its result

    @abstractmethod
    def take(self, rows: np.ndarray) -> np.ndarray:
        """A fresh array of `rows`, which are ascending and may repeat."""

    def require_unchanged(self) -> None:  # noqa: B027
        """A matrix that has no checksums refuses contents that no longer match `identity`."""


class OwnMatrix(Matrix):
    """An array that hopstream wrote. Read, not mapped, since mapped pages count against the budget."""

    reader_memory = SPAN_BYTES

    def __init__(self, array: RowArray) -> None:
        self.array, self.name, self.identity = array, str(array.path), array.digest()
        self.shape, self.dtype, self.attributes = array.shape, array.dtype, array.attributes

    def take(self, rows: np.ndarray) -> np.ndarray:
        if self.array.is_text:
            return self.array.take(rows)
        if len(rows) == 1:
            return self.array.read_rows(int(rows[0]), int(rows[0]) + 1)
        out = np.empty((len(rows), *self.shape[1:]), self.dtype)
        seek = 2 * self.array.row_bytes if SPOT_READING.get() else SEEK_BYTES
        for low, high in runs_of_equal(rows // self.array.height):
            wanted = rows[low:high]
            if len(wanted) * seek < (wanted[-1] - wanted[0]) * self.array.row_bytes:
                self._read_singly(wanted, out[low:high])
            else:
                self._read_spans(wanted, out[low:high])
        return out

    def _read_singly(self, rows: np.ndarray, out: np.ndarray) -> None:
        array, size = self.array, self.array.row_bytes
        with array.checked_path(array.chunk_name(int(rows[0]) // array.height)).open("rb", 0) as file:
            target, descriptor = out.reshape(-1).view(np.uint8).data, file.fileno()
            offsets = (rows % array.height * size).tolist()
            for low, high in runs_of_equal(rows - np.arange(len(rows))):  # of consecutive rows
                target[low * size : high * size] = os.pread(descriptor, (high - low) * size, offsets[low])

    def _read_spans(self, rows: np.ndarray, out: np.ndarray) -> None:
        for low, high in runs_of_equal(rows // max(1, SPAN_BYTES // self.array.row_bytes)):
            first = int(rows[low])
            span = self.array.read_rows(first, int(rows[high - 1]) + 1)
            np.take(span, rows[low:high] - first, axis=0, out=out[low:high], mode="clip")


class MemoryMatrix(Matrix):
    def __init__(self, name: str, values: Any) -> None:
        self.name, self.values = name, np.asarray(values)
        self.shape, self.dtype = self.values.shape, self.values.dtype

    def take(self, rows: np.ndarray) -> np.ndarray:
        return self.values[rows]


def runs_of_equal(keys: np.ndarray) -> Iterator[tuple[int, int]]:
    """Start and stop of each stretch of equal values."""
    if len(keys):
        bounds = [0, *(np.flatnonzero(np.diff(keys)) + 1).tolist(), len(keys)]
        yield from pairwise(bounds)


def spans(count: int, size: int) -> Iterator[np.ndarray]:
    """The rows 0 to `count`, `size` at a time."""
    for first in range(0, count, size):
        yield np.arange(first, min(count, first + size))


def in_pieces(function: RowFunction, rows: np.ndarray, size: int) -> np.ndarray:
    """`function(rows)`, computed for `size` rows at a time."""
    return np.concatenate([function(piece) for piece in np.split(rows, range(size, len(rows), size))])


def take_any(matrix: Matrix, rows: np.ndarray) -> np.ndarray:
    """`rows` may repeat, and come in any order."""
    distinct, back = np.unique(rows, return_inverse=True)
    return matrix.take(distinct)[back]


def places_in(ascending: Matrix, values: np.ndarray) -> np.ndarray:
    """The row of each value, or -1. It bisects, and so reads only a few rows for each."""
    low, high = np.zeros(len(values), np.int64), np.full(len(values), ascending.shape[0] - 1)
    if not ascending.shape[0]:
        return high
    while (low < high).any():
        middle = (low + high) // 2
        is_above = (take_any(ascending, middle) < values) & (low < high)
        low, high = np.where(is_above, middle + 1, low), np.where(is_above, high, middle)
    return np.where(take_any(ascending, low) == values, low, -1)


def finite_rows(matrix: Matrix, rows: np.ndarray, dtype: Any) -> np.ndarray:
    with np.errstate(over="ignore"):
        values = matrix.take(rows).astype(dtype, copy=False)
    # NumPy has no vector loops for float16, so its exponent is tested as an integer.
    finite = (values.view(np.uint16) & 0x7C00) != 0x7C00 if values.itemsize == 2 else np.isfinite(values)
    if not finite.all():
        row, column = np.unravel_index(finite.argmin(), finite.shape)
        raise InputError(
            f"{matrix.name} has NaN, infinity or a value beyond float32 at row {rows[row]:,}, column "
            f"{column:,}. A chunk that is missing may read as NaN. Repair the store, or copy it again."
        )
    return values


def piece_rows(columns: int, spare: int = 0) -> int:
    """Rows to read at once. Larger pieces decode a compressed store's chunks less often."""
    size = min(MOST_PIECE_BYTES, PIECE_BYTES + max(0, spare) // PIECE_COPIES)
    return max(1, size // (4 * columns))


def pieces(matrix: Matrix, rows: np.ndarray, spare: int = 0) -> Iterator[tuple[slice, np.ndarray]]:
    """The ascending `rows` a piece at a time, each with its place among them."""
    size = piece_rows(matrix.shape[1], spare)
    for first in range(0, len(rows), size):
        place = slice(first, min(len(rows), first + size))
        yield place, matrix.take(rows[place])


def sample_rows(rows: np.ndarray, most: int) -> np.ndarray:
    """Up to `most` of the ascending `rows`, always the same ones."""
    return rows if len(rows) <= most else np.sort(np.random.default_rng(0).choice(rows, most, replace=False))


class MappedMatrix(Matrix):
    """Another's rows after a function that keeps their shape and type."""

    def __init__(self, matrix: Matrix, function: RowFunction) -> None:
        self.name, self.shape, self.dtype = matrix.name, matrix.shape, matrix.dtype
        self._matrix, self._function, self.identity = matrix, function, matrix.identity

    def take(self, rows: np.ndarray) -> np.ndarray:
        return self._function(self._matrix.take(rows))


class Zeros(MemoryMatrix):
    def __init__(self, name: str, shape: tuple[int, int], dtype: str) -> None:
        super().__init__(name, np.broadcast_to(np.zeros((), dtype), shape))
        self.identity = {"zeros": shape}
