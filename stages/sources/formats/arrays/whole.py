"""Arrays that their library can only read whole. Each is loaded anew for a pass, and the plan counts it."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from hopstream.stages.dataset import EdgeBatch
from hopstream.stages.sources.formats.arrays.sparse import ENTRIES_AT_ONCE, SparseRows
from hopstream.storage.errors import InputError
from hopstream.storage.machine.runtime import MIB

SCIPY_BYTES = 32 * MIB
# An entry's value and two indices: as read, as converted, and in the copies made between the two.
ENTRY_BYTES = 48
INDEX_BYTES = 8


def sparse_memory(shape: tuple[int, ...], entries: int) -> int:
    return SCIPY_BYTES + ENTRY_BYTES * entries + INDEX_BYTES * sum(shape)


def dense_memory(shape: tuple[int, ...], dtype: np.dtype) -> int:
    return SCIPY_BYTES + 2 * math.prod(shape) * dtype.itemsize


def checked(matrix: Any) -> Any:
    """Raises ValueError for indices out of range, with which SciPy's conversions would crash."""
    if hasattr(matrix, "check_format"):
        matrix.check_format()
    return matrix


@dataclass
class _Whole:
    name: str
    shape: tuple[int, ...]
    dtype: np.dtype
    identity: Any
    load: Callable[[], Any]
    reader_memory: int


@dataclass
class WholeSparse(_Whole, SparseRows):
    """`load` gives any matrix that SciPy can convert."""

    stored_entries: int
    reader_advice = "Save it with scipy.sparse.save_npz(path, matrix.tocsr()), which is read in pieces."

    def entries(self) -> Iterator[EdgeBatch]:
        from scipy.sparse import coo_array

        matrix = coo_array(self.load())
        for first in range(0, len(matrix.data), ENTRIES_AT_ONCE):
            piece = slice(first, first + ENTRIES_AT_ONCE)
            yield EdgeBatch(matrix.row[piece], matrix.col[piece], matrix.data[piece])

    def batches(self, start: int, size: int) -> Iterator[np.ndarray]:
        matrix = self.load().tocsr()
        for first in range(start, self.shape[0], size):
            yield matrix[first : first + size].toarray().astype(self.dtype, copy=False)


@dataclass
class WholeDense(_Whole):
    """`load` gives a NumPy array. A row or column vector has one dimension."""

    reader_advice = "Save it with numpy.save, which is read in pieces."

    def __post_init__(self) -> None:
        if len(self.shape) == 2 and 1 in self.shape:
            self.shape = (math.prod(self.shape),)

    def batches(self, start: int, size: int) -> Iterator[np.ndarray]:
        values = self.load().reshape(self.shape)
        for first in range(start, self.shape[0], size):
            yield values[first : first + size].astype(self.dtype, order="C")

    def transposed(self) -> "WholeDense":
        return replace(self, shape=self.shape[::-1], load=lambda: self.load().T)

    def as_edges(self) -> "WholeDense | WholeSparse":
        """An adjacency matrix if it is square, or else pairs of ids, which MATLAB keeps as floats."""
        if len(self.shape) == 2 and self.shape[0] == self.shape[1] > 2:
            memory = self.reader_memory + sparse_memory(self.shape, math.prod(self.shape))
            return WholeSparse(self.name, self.shape, self.dtype, self.identity, self.load, memory, 0)
        if self.dtype.kind != "f":
            return self
        return replace(self, dtype=np.dtype(np.int64), load=self._whole_numbers)

    def _whole_numbers(self) -> np.ndarray:
        values = self.load()
        if values.dtype.kind == "f":
            exact = 2.0 ** (np.finfo(values.dtype).nmant + 1)
            if (values % 1).any() or not -exact < values.min(initial=0) <= values.max(initial=0) < exact:
                raise InputError(f"{self.name} holds ids that are not whole numbers. Save them as integers.")
        return values
