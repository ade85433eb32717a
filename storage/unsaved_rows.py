"""An intermediate result that stays in memory, since making it again costs less than saving it."""

from pathlib import Path
from typing import Any

import numpy as np

from hopstream.storage.artefact import Block
from hopstream.storage.machine.durable import Commit
from hopstream.storage.rows import RowArray, chunk_height


class UnsavedRows(RowArray):
    """A hop's target or source, whose rows are `values`. Nothing is ever at its `path`."""

    def __init__(self, path: Path, values: np.ndarray) -> None:
        self.path, self.values, self.shape, self.dtype = path, values, values.shape, values.dtype
        self.row_bytes = values.shape[1] * values.itemsize
        self.height = chunk_height(len(values), self.row_bytes)
        self.chunks = -(-len(values) // self.height)
        self.blocks, self.info, self.finished = {}, {}, False

    def begin_write_chunk(
        self, chunk: int, values: np.ndarray, note: Any = None, uncached: bool = False
    ) -> Commit:
        self.values[slice(*self.chunk_rows(chunk))] = values
        self.blocks[self.chunk_name(chunk)] = Block(values.nbytes, "", note)
        return lambda: None

    def seal(self, info: dict[str, Any] | None = None) -> None:
        self.info, self.finished = info or {}, True

    def read_rows(self, start: int = 0, stop: int | None = None, out: np.ndarray | None = None) -> np.ndarray:
        """Without `out`, they are not copied."""
        rows = self.values[start:stop]
        if out is None:
            return rows
        out[: len(rows)] = rows
        return out[: len(rows)]

    def maps_in_huge_pages(self) -> bool:
        return False

    def warm(self, name: str) -> None:
        """The rows are in memory already."""
