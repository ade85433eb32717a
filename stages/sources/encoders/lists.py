"""A vector in each cell, such as an embedding. Its values are kept as they are."""

import re
from collections import Counter
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hopstream.stages.sources.encoders.interface import ColumnEncoder, Sample, State
from hopstream.stages.sources.formats import words
from hopstream.stages.sources.formats.tables.cells import (
    FLOAT32_MAX,
    NotNumberError,
    first_true,
    flat_numbers,
    is_text,
)
from hopstream.stages.sources.formats.tables.table_part import Place
from hopstream.stages.sources.formats.tables.vectors import are_vectors, vector_width
from hopstream.storage.errors import InputError

TELEPHONE = re.compile(r"[+(]*\d+\)?( \d{2,4}){2,4}")


class ListEncoder(ColumnEncoder):
    def accepts(self, sample: Sample) -> bool:
        if _is_nested(sample.cells):
            return False
        cells = _first_cells(sample)
        tags = any(cell.startswith("[") and not words.is_number(_first_item(cell)) for cell in cells)
        if tags or not are_vectors(cells) or all(map(TELEPHONE.fullmatch, cells)):
            return False
        # Whole numbers in lists of many lengths are tags. One list that is cut short is refused later.
        [(length, count)] = Counter(map(vector_width, cells)).most_common(1)
        whole = all(words.is_integer(item) for cell in cells for item in words.list_items(cell))
        return not whole or (length > 0 and count >= min(len(cells) - 1, 0.8 * len(cells)))

    def fit(self, sample: Sample) -> State:
        length = max(map(vector_width, _first_cells(sample)), default=0) or 1
        return {"length": length, "marks_empty": sample.filled < sample.rows}

    def width(self, state: State) -> int:
        return state["length"] + state["marks_empty"]

    def transform(self, cells: Any, state: State, place: Place) -> np.ndarray:
        values = list_values(cells, state["length"], place)
        if (bad := np.argwhere(abs(values) > FLOAT32_MAX)).size:
            raise InputError(f"{place(bad[0, 0])} is infinite or too large for float32. Correct it.")
        marker = [np.isnan(values).all(axis=1)] if state["marks_empty"] else []
        return np.column_stack([np.nan_to_num(values), *marker]).astype(np.float32)

    def summary(self, state: State) -> str:
        return "as it is" + ", empty cells marked" * state["marks_empty"]


def _is_nested(cells: Any) -> bool:
    """Whether a cell is a map, or a list of lists or of records."""
    return pa.types.is_map(cells.type) or pa.types.is_nested(getattr(cells.type, "value_type", pa.null()))


def _first_cells(sample: Sample) -> list[str]:
    return [str(cell) for cell in sample.cells[:20].to_pylist()]


def _first_item(cell: str) -> str:
    return next((item for item in words.list_items(cell) if item.lower() not in ("nan", "none")), "0")


def list_values(cells: Any, width: int, place: Place) -> np.ndarray:
    """(rows, width) float64 from lists, their text or Spark's vectors, with NaN for an empty cell."""
    if pa.types.is_struct(cells.type):
        return _spark_values(cells, width, place)
    values = np.full((len(cells), width), np.nan)
    if cells.null_count == len(cells):
        return values
    if is_text(cells):
        inner = pc.utf8_trim(cells, "[]() \t\n")
        cells = pc.split_pattern_regex(pc.if_else(pc.equal(inner, ""), None, inner), r"\s*[,;]\s*|\s+")
    elif _is_nested(cells) or not hasattr(cells, "flatten"):
        raise NotNumberError(
            f"{place(0)} holds {cells.type} values. Save a list of {width} numbers in each cell."
        )
    _require_length(pc.list_value_length(cells), width, place)
    present = np.flatnonzero(cells.is_valid().to_numpy(zero_copy_only=False))
    flat = flat_numbers(cells.flatten(), ".", lambda index: place(present[index // width]))
    values[present] = flat.reshape(-1, width)
    return values


def _require_length(lengths: Any, width: int, place: Place) -> None:
    if (row := first_true(pc.not_equal(lengths, pa.scalar(width)))) is not None:
        raise NotNumberError(
            f"{place(row)} lists {lengths[row]} values, but the first row lists {width}. "
            "Give every node as many, or give lists of active indices as JSON."
        )


def _spark_values(cells: Any, width: int, place: Place) -> np.ndarray:
    """A sparse vector has a size and indices. A dense one has only values."""
    size, indices, listed = (pc.struct_field(cells, name) for name in ("size", "indices", "values"))
    _require_length(size, width, place)
    values = list_values(pc.if_else(size.is_null(), listed, pa.scalar(None, listed.type)), width, place)
    sparse = np.flatnonzero(size.is_valid().to_numpy(zero_copy_only=False))
    indices, listed = indices.take(sparse), listed.take(sparse)
    counts, given = (pc.list_value_length(each).fill_null(0).to_numpy() for each in (indices, listed))
    rows, columns = np.repeat(sparse, counts), indices.flatten().fill_null(-1).to_numpy()
    if (bad := np.union1d(sparse[counts != given], rows[(columns < 0) | (columns >= width)])).size:
        raise InputError(f"{place(bad[0])} is a sparse vector whose indices do not fit it. Save it again.")
    values[sparse] = 0
    values[rows, columns] = listed.flatten().to_numpy(zero_copy_only=False)
    return values
