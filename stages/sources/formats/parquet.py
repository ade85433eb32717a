"""Parquet files, a batch of rows at a time."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from hopstream.stages.dataset import file_identity, require_unchanged
from hopstream.stages.sources.formats.table_part import SAMPLE_ROWS, Cells, TableHints, TablePart
from hopstream.storage.errors import InputError

BATCH_CELLS = 1 << 18


@contextmanager
def _opened(path: Path) -> Iterator[Any]:
    identity = file_identity(path)
    try:
        # A file object, so that no path is ever taken for a URL.
        with path.open("rb") as file:
            yield pq.ParquetFile(file, buffer_size=1 << 16, pre_buffer=False, page_checksum_verification=True)
    except (pa.ArrowException, OSError, ValueError) as error:
        raise InputError(f"{path} is not a readable Parquet file ({error}). Copy or save it again.") from None
    require_unchanged(path, identity)


def _pandas_index(file: Any) -> list[Any]:
    """Column names or, for evenly spaced integers, which pandas does not store, a mapping of their range."""
    return (file.schema_arrow.pandas_metadata or {}).get("index_columns", [])


def _index_range(file: Any) -> tuple[str | None, range]:
    for index in _pandas_index(file):
        if isinstance(index, dict):
            values = range(index["start"], index["stop"], index["step"])
            if len(values) == file.metadata.num_rows:  # a tool that filters rows may keep the old range
                return index["name"], values
    return None, range(0)


def open_parquet(path: Path, hints: TableHints) -> TablePart:
    """A pandas index that may hold ids becomes the last column. With several parts, it must be named."""
    with _opened(path) as file:
        names = file.schema_arrow.names
        index = [name for name in _pandas_index(file) if name in names and not name.startswith("__")]
        height = max(8, min(SAMPLE_ROWS, BATCH_CELLS // max(1, len(names))))
        columns = next(file.iter_batches(height, use_threads=False), pa.record_batch([])).columns
        cells = [["" if cell is None else str(cell) for cell in column.to_pylist()] for column in columns]
        name, values = _index_range(file)
        if cells and name not in names and (name or (hints.only_part and values != range(len(values)))):
            names, index = [*names, str(name or "__index_level_0__")], [str(name)] if name else []
            cells.append([str(value) for value in values[: len(cells[0])]])
        sample = [list(row) for row in zip(*cells, strict=True)]
        return ParquetPart(path, names, sample, file.metadata.num_rows, index)


class ParquetPart(TablePart):
    def batches(self, columns: list[int], empty: list[int]) -> Iterator[Callable[[], Cells]]:
        # A cell that holds a list counts once for each of its items.
        height = max(1, BATCH_CELLS // sum(1 + self.sample[0][column].count(",") for column in columns))
        with _opened(self.path) as file:
            stored, (_, index), first = file.schema_arrow.names, _index_range(file), 0
            names = [stored[column] for column in columns if column < len(stored)] or stored[:1]
            for batch in file.iter_batches(height, columns=names, use_threads=False):
                ids = index[first : first + batch.num_rows]
                unstored = pa.array(np.arange(ids.start, ids.stop, ids.step))
                arrays = [batch.column(stored[i]) if i < len(stored) else unstored for i in columns]
                arrays = [a.dictionary_decode() if pa.types.is_dictionary(a.type) else a for a in arrays]
                yield partial(Cells, arrays, partial(self._place, first))
                first += batch.num_rows

    def _place(self, first: int, row: int) -> str:
        return f"{self.path}, row {first + row + 1:,}"
