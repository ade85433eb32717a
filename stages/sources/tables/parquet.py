"""Parquet files, a batch of rows at a time."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from hopstream.stages.sources.base import file_identity, require_unchanged
from hopstream.storage.errors import InputError

BATCH_CELLS = 1 << 18


@contextmanager
def _opened(path: Path) -> Iterator[Any]:
    identity = file_identity(path)
    try:
        # A file object, so that no path is ever taken for a URL.
        with path.open("rb") as file:
            yield pq.ParquetFile(file, buffer_size=1 << 16, pre_buffer=False, page_checksum_verification=True)
    except (pa.ArrowException, OSError) as error:
        raise InputError(f"{path} is not a readable Parquet file ({error}). Copy or save it again.") from None
    require_unchanged(path, identity)


def describe(path: Path, rows: int) -> tuple[list[str] | None, list[list[str]], int]:
    """Column names, the first rows as text, and the number of rows."""
    with _opened(path) as file:
        names = file.schema_arrow.names
        height = max(8, min(rows, BATCH_CELLS // max(1, len(names))))
        columns: list[Any] = next(
            (batch.columns for batch in file.iter_batches(height, use_threads=False)), []
        )
        cells = [["" if cell is None else str(cell) for cell in column.to_pylist()] for column in columns]
        return names, [list(row) for row in zip(*cells, strict=True)], file.metadata.num_rows


def batches(path: Path, columns: list[int], cells_a_row: int) -> Iterator[tuple[int, list[Any]]]:
    """The number of each batch's first row, from 1, and its columns."""
    with _opened(path) as file:
        names, first = [file.schema_arrow.names[column] for column in columns], 1
        for batch in file.iter_batches(max(1, BATCH_CELLS // cells_a_row), columns=names, use_threads=False):
            arrays = [batch.column(name) for name in names]
            yield first, [a.dictionary_decode() if pa.types.is_dictionary(a.type) else a for a in arrays]
            first += batch.num_rows
