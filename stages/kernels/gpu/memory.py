"""Everything that the GPU kernel allocates, as sizes. Planning reads this without loading torch."""

import math
from typing import NamedTuple

import numpy as np

from hopstream.stages.kernels.interface import HUB_ENTRIES, MEASURES

PINNED_BUFFER_BYTES = 16 << 20
PINNED_BYTES = 2 * PINNED_BUFFER_BYTES
MOST_BAND_ROWS = 2**31 - 1  # the programs of one launch

Arrays = dict[str, tuple[tuple[int, ...], str]]


class Buffers(NamedTuple):
    """The most that the device holds at once. A strip is a range of the previous hop's rows."""

    rows: int
    entries: int
    hubs: int
    strip_rows: int
    source_rows: int
    width: int
    itemsize: int
    weighted: bool

    @property
    def dtype(self) -> str:
        return f"float{8 * self.itemsize}"

    @property
    def holds_hop(self) -> bool:
        """The previous hop is copied once and stays for all bands."""
        return self.strip_rows >= self.source_rows

    @property
    def strips(self) -> int:
        return 1 if self.holds_hop else 2

    def band_arrays(self) -> Arrays:
        """Shapes and types by name. No array is empty, so that a kernel never gets a null pointer."""
        entries = max(1, self.entries)
        return {
            "own": ((self.rows, self.width), self.dtype),
            "sums": ((self.rows, self.width), "float32"),
            "masses": ((self.rows,), "float32"),
            "scales": ((self.rows, 2), "float32"),
            "measures": ((self.rows, MEASURES), "float32"),
            "offsets": ((self.rows + 1,), "int64"),
            "hub_slots": ((self.rows,), "int32"),
            "hub_sums": ((max(1, self.hubs), self.width + 1), "float64"),
            "pieces": ((entries // HUB_ENTRIES + self.hubs + 1, 2), "int64"),
            "columns": ((entries,), "int32"),  # the bits of uint32, which torch supports only in part
            "weights": ((entries if self.weighted else 1,), "float32"),
        }

    def strip_arrays(self) -> Arrays:
        return {
            "strip": ((self.strip_rows, self.width), self.dtype),
            "strip_scales": ((self.strip_rows,), "float32"),
        }

    def device_bytes(self) -> int:
        return _bytes(self.band_arrays()) + self.strips * _bytes(self.strip_arrays())


def _bytes(arrays: Arrays) -> int:
    return sum(math.prod(shape) * np.dtype(dtype).itemsize for shape, dtype in arrays.values())
