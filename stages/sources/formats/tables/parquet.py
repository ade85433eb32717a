"""Parquet files, a batch of rows at a time."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from hopstream.stages.dataset import file_identity, require_unchanged
from hopstream.stages.sources.formats.tables.arrow_table import ArrowPart, decoded, sample_height
from hopstream.stages.sources.formats.tables.table_part import TableHints
from hopstream.storage.errors import InputError


@contextmanager
def _opened(path: Path) -> Iterator[Any]:
    identity = file_identity(path)
    try:
        # A file object, so that no path is ever taken for a URL.
        with path.open("rb") as file:
            yield pq.ParquetFile(file, buffer_size=1 << 16, pre_buffer=False, page_checksum_verification=True)
    except (pa.ArrowException, OSError, ValueError, KeyError) as error:
        raise InputError(f"{path} is not a readable Parquet file ({error}). Copy or save it again.") from None
    require_unchanged(path, identity)


class ParquetPart(ArrowPart):
    def __init__(self, path: Path, hints: TableHints) -> None:
        with _opened(path) as file:
            schema, rows = file.schema_arrow, file.metadata.num_rows
            head = next(file.iter_batches(sample_height(schema), use_threads=False), None)
            super().__init__(path, hints, schema, head, rows)

    def stored_batches(self, height: int, columns: list[int]) -> Iterator[list[Any]]:
        names = [self.schema.field(column).name for column in columns]
        with _opened(self.path) as file:
            for batch in file.iter_batches(height, columns=names, use_threads=False):
                yield [decoded(batch.column(name)) for name in names]
