"""Feather and Arrow IPC files. Arrow reads each record batch whole, at the size that its writer chose."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.feather

from hopstream.stages.dataset import file_identity, require_unchanged
from hopstream.stages.sources.formats.tables.arrow_table import ArrowPart, decoded
from hopstream.stages.sources.formats.tables.table_part import TableHints
from hopstream.storage.errors import InputError
from hopstream.storage.machine.runtime import MIB, show_bytes

# The first batch is unpacked to see the columns, before any plan could refuse it.
MAX_STORED_BATCH = 512 * MIB
# One that is being unpacked, and the one before it, whose last rows are still in use.
BATCHES_HELD = 3
END_OF_STREAM = b"\xff\xff\xff\xff\0\0\0\0"
ONE_THREAD = pa.ipc.IpcReadOptions(use_threads=False)


class Contents(NamedTuple):
    schema: Any
    batches: Iterator[Any]
    batch_count: int | None  # a stream does not say


def _ipc_file(source: Any) -> Contents:
    reader = pa.ipc.open_file(source, options=ONE_THREAD)
    count = reader.num_record_batches
    return Contents(reader.schema, map(reader.get_batch, range(count)), count)


def _ipc_stream(source: Any) -> Contents:
    if source.read_at(8, max(0, source.size() - 8)) != END_OF_STREAM:
        raise ValueError("it is cut short, or its writer was not closed")
    source.seek(0)
    reader = pa.ipc.open_stream(source, options=ONE_THREAD)
    return Contents(reader.schema, iter(reader), None)


def _first_version(source: Any) -> Contents:
    table = pyarrow.feather.read_table(source, use_threads=False)
    return Contents(table.schema, iter(table.to_batches()), 1)


# By a file's first bytes. The same suffixes are used for all three, and a stream has no signature.
LAYOUTS = {b"ARRO": _ipc_file, b"FEA1": _first_version}


@contextmanager
def _opened(path: Path, source: Any) -> Iterator[tuple[Contents, Any]]:
    identity = file_identity(path)
    try:
        with source(str(path)) as file:
            yield LAYOUTS.get(file.read(4), _ipc_stream)(file), file
    except (pa.ArrowException, OSError, ValueError) as error:
        raise InputError(
            f"{path} is not a readable Feather or Arrow file ({error}). Copy it again, or save it as Parquet."
        ) from None
    require_unchanged(path, identity)


class FeatherPart(ArrowPart):
    def __init__(self, path: Path, hints: TableHints) -> None:
        size = path.stat().st_size
        # Mapped, so that only the first rows of an uncompressed batch are read.
        with _opened(path, pa.memory_map) as ((schema, batches, count), file):
            if count and size > count * MAX_STORED_BATCH:
                raise InputError(
                    f"{path} has record batches of {show_bytes(size / count)}, but the limit is "
                    f"{show_bytes(MAX_STORED_BATCH)}. Save it as Parquet, or with chunksize=65536."
                )
            first = next((batch for batch in batches if batch.num_rows), None)
            count = count or max(1, size // file.tell())
        rows, unpacked = (len(first), first.get_total_buffer_size()) if first else (0, 0)
        super().__init__(path, hints, schema, first, rows * max(1, count - 1))
        self.reader_memory = min(count + 1, BATCHES_HELD) * max(unpacked, size // count)

    def count_rows(self) -> int:
        with _opened(self.path, pa.OSFile) as (contents, _):
            return sum(batch.num_rows for batch in contents.batches)

    def stored_batches(self, height: int, columns: list[int]) -> Iterator[list[Any]]:
        # Not mapped: every page that was read would count as memory.
        with _opened(self.path, pa.OSFile) as (contents, _):
            for batch in contents.batches:
                for first in range(0, batch.num_rows, height):
                    yield [decoded(batch.column(column).slice(first, height)) for column in columns]
