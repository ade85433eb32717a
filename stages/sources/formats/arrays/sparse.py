"""What the readers of sparse matrices return."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import Any

import numpy as np

from hopstream.stages.dataset import EdgeBatch

ENTRIES_AT_ONCE = 1 << 18


class SparseRows(ABC):
    """A sparse matrix: `Rows` of dense batches, and also its entries, which may be edges."""

    name: str
    shape: tuple[int, ...]
    dtype: np.dtype
    identity: Any
    stored_entries: int  # as the header says; a symmetric matrix may store only half

    @abstractmethod
    def entries(self) -> Iterator[EdgeBatch]:
        """The row, column and value of each entry, in stored order."""

    @abstractmethod
    def batches(self, start: int, size: int) -> Iterator[np.ndarray]: ...

    def values(self) -> Iterator[np.ndarray]:
        return (batch.weights for batch in self.entries() if batch.weights is not None)

    def for_entries(self) -> "SparseRows":
        """The same matrix, for a caller that reads no rows. It may then need less memory."""
        return self
