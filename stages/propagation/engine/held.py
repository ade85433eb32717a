"""Hops that stay in memory between the steps of a chain."""

from concurrent.futures import Executor

import numpy as np

from hopstream.stages.parallel import read_in_parallel
from hopstream.storage.column_groups import HopRows


class HeldHops:
    """The latest hop, and perhaps room for the next. Arrays are reused, as a new one must first be zeroed."""

    def __init__(self) -> None:
        self.drop()

    def drop(self) -> None:
        self._rows: np.ndarray | None = None
        self._spare: np.ndarray | None = None
        self._contents: object = None

    @property
    def nbytes(self) -> int:
        return sum(array.nbytes for array in (self._rows, self._spare) if array is not None)

    @property
    def has_spare(self) -> bool:
        return self._spare is not None

    def rows_of(self, hop: HopRows) -> np.ndarray | None:
        return self._rows if self._contents == (hop.path, hop.shape) else None

    def drop_unless_like(self, hop: HopRows) -> None:
        if self._rows is not None and self._rows.shape != hop.shape:
            self.drop()

    def drop_spare(self) -> None:
        self._spare = None

    def room_for(self, hop: HopRows) -> np.ndarray:
        """The array that is to hold `hop` from now on. The caller fills it."""
        self.drop_unless_like(hop)
        self._rows, self._contents = _reused(self._rows, hop), (hop.path, hop.shape)
        return self._rows

    def adopt(self, hop: HopRows, rows: np.ndarray) -> None:
        """`rows` are the values of `hop`."""
        self._rows, self._contents = rows, (hop.path, hop.shape)

    def load(self, hop: HopRows, pool: Executor) -> np.ndarray:
        rows = self.rows_of(hop)
        return read_in_parallel(hop, 0, len(hop), self.room_for(hop), pool) if rows is None else rows

    def room_for_next(self, hop: HopRows) -> np.ndarray:
        """As `room_for`, but the latest hop's values stay where they are until the call after this."""
        self._rows, self._spare = self._spare, self._rows
        return self.room_for(hop)


def _reused(array: np.ndarray | None, hop: HopRows) -> np.ndarray:
    from hopstream.stages.kernels.cpu.kernel import aligned_empty  # here, so that `plan` loads no Numba

    return aligned_empty(hop.shape, hop.dtype) if array is None else array
