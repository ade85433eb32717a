"""Converts Arrow columns to ids or numbers. A bad cell is reported with its place in the file."""

import re
from bisect import bisect_left
from collections.abc import Callable
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hopstream.stages.sources.formats import words
from hopstream.stages.sources.formats.tables.table import Table
from hopstream.stages.sources.formats.tables.table_part import Place
from hopstream.storage.errors import InputError

# Includes the short form of a spreadsheet or R, which may have dropped digits.
FLOAT_LIKE = rf"{words.WHOLE_FLOAT}|-?\d([.,]\d+)?[eE]\+\d+"
LARGEST_EXACT_FLOAT = 2**53
FLOAT32_MAX = float(np.finfo(np.float32).max)

# Arrow's own allocator keeps freed memory, which the budget would count.
pa.set_memory_pool(pa.system_memory_pool())


class NotNumberError(InputError):
    """A cell is not the plain number, or list of numbers, that was expected."""


def first_true(flags: Any) -> int | None:
    index = pc.index(flags, True).as_py()
    return None if index < 0 else index


def is_text(column: Any) -> bool:
    return pa.types.is_string(column.type) or pa.types.is_large_string(column.type)


def as_text(column: Any, place: Place) -> Any:
    try:
        return pc.cast(column, pa.string()).fill_null("")
    except pa.ArrowException:
        raise InputError(f"{place(0)} holds {column.type} values. Save text or numbers.") from None


def id_reader(
    table: Table, column: int, text_ids: bool, blanks: tuple[str, ...] = ()
) -> Callable[[Any, Place], Any]:
    """A function from a batch of this column to its ids, as integers or text.

    `blanks` stand for no id, so that an NA does not make a column of `3.0` look like text.
    """
    cells = [cell for cell in table.cells(column) if cell and cell.lower() not in blanks]
    decimal = "," if any("," in cell for cell in cells) else "."
    floats = not text_ids and all(re.fullmatch(words.WHOLE_FLOAT, cell) for cell in cells)
    numeric = not text_ids and all(re.fullmatch(rf"-?\d*|{FLOAT_LIKE}", cell) for cell in cells)
    mixed = numeric and not floats and any(re.fullmatch(FLOAT_LIKE, cell) for cell in cells)
    title = f"column {words.show(table.title(column))}"

    def read(ids: Any, place: Place) -> Any:
        empty = pc.equal(ids.fill_null(""), "") if is_text(ids) else ids.is_null(nan_is_null=True)
        if (row := first_true(empty)) is not None:
            raise InputError(f"{place(row)} has no id in {title}. Fill it in, or remove the row.")
        if pa.types.is_integer(ids.type):
            return ids
        if pa.types.is_decimal(ids.type):  # as databases export their integers
            return pc.replace_substring_regex(as_text(ids, place), r"\.0*$|^(0)E-\d+$", r"\1")
        if mixed and is_text(ids):
            _refuse_floats(ids, title, place)
        if not (pa.types.is_floating(ids.type) or (floats and is_text(ids))):
            return as_text(ids, place)
        values = numbers([ids], decimal, [title], place)[:, 0]
        exact = 2**24 if ids.type == pa.float32() else LARGEST_EXACT_FLOAT
        if (bad := np.flatnonzero((values != np.floor(values)) | (abs(values) >= exact))).size:
            raise InputError(
                f"{place(bad[0])}: the id {ids[bad[0]]} in {title} is not an exact whole number. "
                f"Save ids as integers or text{', or set source.ids=text' if is_text(ids) else ''}."
            )
        return pa.array(values.astype(np.int64))

    return read


def _refuse_floats(ids: Any, title: str, place: Place) -> None:
    if (row := first_true(pc.match_substring_regex(ids, f"^({FLOAT_LIKE})$"))) is not None:
        raise InputError(
            f"{place(row)}: the id {words.show(ids[row])} in {title} is written as a float, which may have "
            "been rounded. Save every id as a plain integer, or set source.ids=text to take them as spelled."
        )


def numbers(columns: list[Any], decimal: str, titles: list[str], place: Place) -> np.ndarray:
    """(rows, columns) float64, with NaN for an empty cell and 0 or 1 for a boolean."""
    rows = len(columns[0])

    def where(index: int) -> str:
        return f"{place(index % rows)}, {titles[index // rows]}"

    if all(pa.types.is_string(column.type) for column in columns):
        return flat_numbers(pa.concat_arrays(columns), decimal, where).reshape(len(columns), rows).T
    pieces = [
        flat_numbers(column, decimal, lambda row, first=index * rows: where(first + row))  # type: ignore[misc]
        for index, column in enumerate(columns)
    ]
    return np.stack(pieces, axis=1)


def flat_numbers(cells: Any, decimal: str, place: Place) -> np.ndarray:
    """(cells,) float64 from one Arrow array, as `numbers` reads it."""
    spelled = cells
    if is_text(cells) and decimal == ",":  # 1.234 must fail, as it may mean a thousand
        spelled = pc.replace_substring(pc.replace_substring(cells, ".", "?"), ",", ".")
    if (values := _floats(spelled)) is not None:
        return values
    spelled = pc.replace_substring(pc.utf8_lower(as_text(spelled, place)), "−", "-")
    for spellings, meaning in ((words.MISSING, "nan"), (words.TRUE, "1"), (words.FALSE, "0")):
        spelled = pc.if_else(pc.is_in(spelled, pa.array(spellings)), meaning, spelled)
    if (values := _floats(spelled)) is not None:
        return values
    # Arrow does not say which cell is the first bad one.
    bad = bisect_left(range(len(cells)), True, key=lambda row: _floats(spelled[: row + 1]) is None)
    raise NotNumberError(
        f"{place(bad)}: {words.show(cells[bad])} is not a number with the decimal mark {decimal!r}. Write it "
        "without units or thousands separators, set the file's `decimal`, or leave the column out."
    )


def _floats(cells: Any) -> np.ndarray | None:
    try:
        return pc.cast(cells, pa.float64(), safe=False).to_numpy(zero_copy_only=False, writable=True)
    except pa.ArrowException:
        return None
