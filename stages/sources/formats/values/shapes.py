"""Groups a column's cells by shape: the text with every digit as 9, such as `$9,999.99` or `99 Jan 9999`.

A column has few shapes. So Python matches each shape once, and Arrow cuts all its cells at the same places.
"""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hopstream.stages.sources.formats import words
from hopstream.stages.sources.formats.tables.cells import as_text, is_text
from hopstream.stages.sources.formats.tables.table_part import Place

# For each fact about how a column is written, the first cell that shows it. Merge as `later | earlier`.
Clues = dict[str, str]

EMPTY = frozenset((*words.MISSING, "none", "nil", "nat", "n.a.", "?", "#na", "#nv", "#div/0!", "#null!"))
PADDING = " \t\r\n\u00a0\u2007\u2009\u202f\u3000\u200b\u200e\u200f\ufeff"


def is_empty(shape: str) -> bool:
    return shape.lower().replace("9", "0") in EMPTY


def are_empty(cells: Any) -> np.ndarray:
    """Which cells hold no amount or date: null, NaN, blank, NA and the like."""
    if not is_text(cells):
        return cells.is_null(nan_is_null=True).to_numpy(zero_copy_only=False)
    text = pc.ascii_lower(pc.utf8_trim(cells.cast(pa.string()).fill_null(""), PADDING))
    return pc.is_in(text, pa.array(EMPTY)).to_numpy(zero_copy_only=False)


class Shapes:
    def __init__(self, cells: Any, place: Place = str, leading_zeros: bool = False) -> None:
        """With `leading_zeros`, a zero that follows no digit stays 0, which tells 0,125 from 1,125."""
        self.text, self.place = pc.utf8_trim(as_text(cells, place), PADDING), place
        _, offsets, data = self.text.buffers()
        starts = np.frombuffer(offsets, np.int32)[: len(cells) + 1]
        spelled = np.frombuffer(data, np.uint8)[: starts[-1]]
        digits = (spelled >= ord("0")) & (spelled <= ord("9"))
        if leading_zeros:
            follows_digit = np.concatenate([[False], digits])
            follows_digit[starts] = False
            digits &= follows_digit[:-1] | (spelled != ord("0"))
        nines = pa.py_buffer(np.where(digits, np.uint8(ord("9")), spelled))
        encoded = pa.StringArray.from_buffers(len(cells), offsets, nines).dictionary_encode()
        self._shapes: list[str] = encoded.dictionary.to_pylist()
        self._shape_of_row = encoded.indices.to_numpy()

    def where(self, test: Callable[[str], object]) -> np.ndarray:
        return np.array([bool(test(shape)) for shape in self._shapes], bool)[self._shape_of_row]

    def __iter__(self) -> Iterator[tuple[str, np.ndarray]]:
        """Each shape that is not empty with its rows, in the order of their first rows."""
        rows = np.argsort(self._shape_of_row, kind="stable")
        counts = np.bincount(self._shape_of_row)
        for shape, end, count in zip(self._shapes, np.cumsum(counts), counts, strict=True):
            if not is_empty(shape):
                yield shape, rows[end - count : end]

    def cut(self, rows: np.ndarray, span: tuple[int, int]) -> Any:
        return pc.utf8_slice_codeunits(self.text.take(rows), *span)

    def quote(self, row: int) -> str:
        """A cell's place and value, to begin a message."""
        return f"{self.place(int(row))}: {words.show(self.text[row])}"
