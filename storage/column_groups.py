"""Some columns of a hop, kept as an array for each group of columns.

The groups follow from the hop's width alone, so any run can go on with them, however many it takes at once.
"""

from pathlib import Path
from typing import Any

import numpy as np

from hopstream.storage.machine.durable import Commit
from hopstream.storage.rows import RowArray, chunk_height

KIND = "hop-group"
GROUP_BYTES = 64  # of a row: one cache line
# A chunk of a group is as high as this many chunks of the whole hop, so that its file is not tiny.
CHUNKS_JOINED = 4


def column_groups(width: int, itemsize: int) -> list[range]:
    size = GROUP_BYTES // itemsize
    return [range(width)[first : first + size] for first in range(0, width, size)]


def group_height(rows: int, whole_row_bytes: int) -> int:
    return chunk_height(rows, max(GROUP_BYTES, whole_row_bytes // CHUNKS_JOINED))


class _Columns:
    """Reads like a `RowArray` with the rows and chunks of `like`."""

    def __init__(self, like: RowArray, width: int, path: Path) -> None:
        self.path, self.dtype, self.height, self.chunks = path, like.dtype, like.height, like.chunks
        self.shape: tuple[int, ...] = (len(like), width)
        self.chunk_rows, self.info = like.chunk_rows, like.info

    def __len__(self) -> int:
        return self.shape[0]

    def read_rows(self, start: int, stop: int, out: np.ndarray | None = None) -> np.ndarray:
        out = np.empty((stop - start, self.shape[1]), self.dtype) if out is None else out[: stop - start]
        self._fill(out, start, stop)
        return out

    def read_chunk(self, chunk: int) -> np.ndarray:
        return self.read_rows(*self.chunk_rows(chunk))

    def _fill(self, out: np.ndarray, start: int, stop: int) -> None:
        raise NotImplementedError


class ColumnRange(_Columns):
    """The columns as they lie in the whole hop. Reading them reads all the others too."""

    def __init__(self, whole: RowArray, columns: range) -> None:
        super().__init__(whole, len(columns), whole.path / str(columns.start))
        self.whole, self.columns = whole, slice(columns.start, columns.stop)

    def _fill(self, out: np.ndarray, start: int, stop: int) -> None:
        out[:] = self.whole.read_rows(start, stop)[:, self.columns]


class ZeroRows(_Columns):
    """The previous values of nodes that have none, since they gather from nodes of another type."""

    def __init__(self, like: RowArray) -> None:
        super().__init__(like, like.shape[1], like.path / "zeros")

    def _fill(self, out: np.ndarray, start: int, stop: int) -> None:
        out[:] = 0


class ColumnGroups(_Columns):
    """Groups side by side, which are also written like one array. Each commits its own chunks."""

    def __init__(self, groups: list[RowArray]) -> None:
        ends = np.cumsum([group.shape[1] for group in groups]).tolist()
        super().__init__(groups[0], ends[-1], groups[0].path)
        self.groups = groups
        self._places = {
            group: slice(end - group.shape[1], end) for group, end in zip(groups, ends, strict=True)
        }

    def _fill(self, out: np.ndarray, start: int, stop: int) -> None:
        for group, columns in self._places.items():
            out[:, columns] = group.read_rows(start, stop)

    @property
    def finished(self) -> bool:
        return all(group.finished for group in self.groups)

    def missing_chunks(self) -> list[int]:
        return sorted({chunk for group in self.groups for chunk in group.missing_chunks()})

    def begin_write_chunk(
        self, chunk: int, values: np.ndarray, note: Any = None, uncached: bool = False
    ) -> Commit:
        commits = [
            group.begin_write_chunk(chunk, values[:, columns], note, uncached)
            for group, columns in self._places.items()
            if group.chunk_name(chunk) not in group.blocks
        ]

        def commit() -> None:
            for each in commits:
                each()

        return commit

    def notes(self) -> list[Any]:
        return self.groups[0].notes()

    def seal(self, info: dict[str, Any] | None = None) -> None:
        for group in self.groups:
            if not group.finished:
                group.seal(info)


# What a hop is read from, and what it is written to.
HopRows = RowArray | ColumnRange | ColumnGroups | ZeroRows
HopTarget = RowArray | ColumnGroups
