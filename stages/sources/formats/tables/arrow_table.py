"""What Parquet and Feather files share: Arrow's typed columns, and the index of a pandas frame."""

from abc import abstractmethod
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hopstream.stages.sources.formats.tables.table_part import SAMPLE_ROWS, Cells, TableHints, TablePart

# A cell that holds a list counts once for each item, and a long text once for each CELL_CHARACTERS.
BATCH_CELLS, CELL_CHARACTERS = 1 << 18, 24
VIEWS = {pa.string_view(): pa.large_string(), pa.binary_view(): pa.large_binary()}


def sample_height(schema: Any) -> int:
    return max(8, min(SAMPLE_ROWS, BATCH_CELLS // max(1, len(schema))))


class ArrowPart(TablePart):
    """A pandas index that may hold ids becomes the last column. With several parts, it must be named."""

    def __init__(self, path: Path, hints: TableHints, schema: Any, head: Any, rows: int) -> None:
        """`head` is a record batch of the first rows, or None if there are none."""
        self.path, self.schema, self.rows, names = path, schema, rows, schema.names
        indexes = (schema.pandas_metadata or {}).get("index_columns", [])
        named = [name for name in indexes if name in names and not name.startswith("__")]
        columns = head.slice(0, sample_height(schema)).columns if head else []
        cells = [_spelled(decoded(column)) for column in columns]
        self.index = range(0)  # the values of a last column that the file does not store
        # For evenly spaced integers, pandas stores only their range.
        for index in (index for index in indexes if isinstance(index, dict)):
            name, values = index["name"], range(index["start"], index["stop"], index["step"])
            telling = name not in names and (name or (hints.only_part and values != range(len(values))))
            if cells and telling and len(values) == self.count_rows():  # a filter may keep the old range
                names, named = [*names, str(name or "__index_level_0__")], [str(name)] if name else []
                cells.append([str(value) for value in values[: len(cells[0])]])
                self.index = values
        sample = [list(row) for row in zip(*cells, strict=True)]
        super().__init__(path, names, sample, rows, named, _categories(schema))

    def count_rows(self) -> int:
        """To be overridden where `rows` is an estimate."""
        return self.rows

    @abstractmethod
    def stored_batches(self, height: int, columns: list[int]) -> Iterator[list[Any]]:
        """These columns, `decoded`, at most `height` rows at a time."""

    def batches(self, columns: list[int], empty: list[int]) -> Iterator[Callable[[], Cells]]:
        cells = (row[column] for row in self.sample for column in columns)
        size = sum(1 + max(cell.count(","), len(cell) // CELL_CHARACTERS) for cell in cells)
        height = max(1, BATCH_CELLS * len(self.sample) // size)
        stored, first = sorted({column for column in columns if column < len(self.schema)}) or [0], 0
        for batch in self.stored_batches(height, stored):
            arrays, rows = dict(zip(stored, batch, strict=True)), len(batch[0])
            ids = self.index[first : first + rows]
            unstored = pa.array(np.arange(ids.start, ids.stop, ids.step))
            yield partial(Cells, [arrays.get(i, unstored) for i in columns], partial(self._place, first))
            first += rows

    def _place(self, first: int, row: int) -> str:
        return f"{self.path}, row {first + row + 1:,}"


def _categories(schema: Any) -> list[str]:
    """Parquet keeps only text as a dictionary. For a category of numbers, pandas leaves a note."""
    noted = (schema.pandas_metadata or {}).get("columns", [])
    names = [column.get("field_name") for column in noted if column.get("pandas_type") == "categorical"]
    return [field.name for field in schema if pa.types.is_dictionary(field.type) or field.name in names]


def _spelled(column: Any) -> list[str]:
    try:
        cells = column.to_pylist()
    except (OverflowError, ValueError):  # Python's dates end with the year 9999
        cells = column.cast(pa.string()).to_pylist()
    return ["" if cell is None else str(cell) for cell in cells]


def decoded(column: Any) -> Any:
    """Undoes the layouts that most of Arrow's functions lack: dictionaries, runs, views and extensions."""
    if isinstance(column.type, pa.UuidType):
        return pa.array([cell and str(cell) for cell in column.to_pylist()], pa.string())
    if isinstance(column.type, pa.BaseExtensionType):
        return decoded(column.storage)
    if pa.types.is_dictionary(column.type):
        return decoded(column.dictionary).take(column.indices)
    if pa.types.is_run_end_encoded(column.type):
        return decoded(pc.run_end_decode(column))
    return column.cast(VIEWS[column.type]) if column.type in VIEWS else column
