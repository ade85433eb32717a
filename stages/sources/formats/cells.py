"""A table's cells as Arrow columns, and those as ids or numbers. Bad cells are reported by line."""

import re
from collections.abc import Callable, Iterator
from functools import partial
from itertools import islice
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from hopstream.stages.sources.formats import parquet, text, words
from hopstream.stages.sources.formats.layout import Layout
from hopstream.stages.sources.formats.table import Part, Table
from hopstream.storage.errors import InputError

Place = Callable[[int], str]
# Includes the short form of a spreadsheet or R, which may have dropped digits.
FLOAT_LIKE = rf"{words.WHOLE_FLOAT}|-?\d([.,]\d+)?[eE]\+\d+"
LARGEST_EXACT_FLOAT = 2**53

# Arrow's own allocator keeps freed memory, which the budget would count.
pa.set_memory_pool(pa.system_memory_pool())


class Cells(NamedTuple):
    columns: list[Any]
    place: Place  # of a row of this batch, such as "edges.csv, line 7"


def read_cells(table: Table, columns: list[int]) -> Iterator[Callable[[], Cells]]:
    """Tasks that each parse one batch of the chosen columns, on any thread."""
    for part, positions in table.parts():
        wanted = [positions[column] for column in columns]
        if part.layout is None:
            cells = sum(1 + part.sample[0][column].count(",") for column in wanted)
            for first, arrays in parquet.batches(part.path, wanted, cells):
                yield partial(Cells, arrays, partial(_row_place, part, first))
        else:
            unused = [positions[i] for i in sorted(set(range(table.width)) - set(table.columns))]
            for block in text.blocks(part.path, table.file.encoding, part.layout.skip):
                yield partial(_parse, block, part, part.layout, wanted, unused)


def _row_place(part: Part, first: int, row: int) -> str:
    return f"{part.path}, row {first + row:,}"


def _parse(block: text.Block, part: Part, layout: Layout, wanted: list[int], unused: list[int]) -> Cells:
    def place(row: int) -> str:
        line, _ = next(islice(text.rows(block, layout.delimiter, layout.comment), row, None))
        return f"{block.path}, line {line:,}"

    columns = _parse_regular(block, part, layout) or _parse_line_by_line(block, part, layout)
    for column in unused:
        if (row := first_true(pc.not_equal(columns[column], ""))) is not None:
            raise InputError(
                f"{place(row)} has a value in column {column}, which is empty above. Correct it."
            )
    return Cells([columns[column] for column in wanted], place)


def _parse_regular(block: text.Block, part: Part, layout: Layout) -> list[Any] | None:
    """Quickly, if every line is a plain row."""
    data, names = block.text.encode(), [str(column) for column in range(part.width)]
    if layout.delimiter == text.SPACES and (b"\t" in data or b"  " in data or b" \n" in data):
        return None
    try:
        parsed = pyarrow.csv.read_csv(
            pa.BufferReader(data),
            pyarrow.csv.ReadOptions(column_names=names, use_threads=False, block_size=len(data) + 1),
            pyarrow.csv.ParseOptions(delimiter=layout.delimiter),
            pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string()), check_utf8=False),
        )
    except pa.ArrowInvalid:
        return None
    quotes = data.count(b'"') if b'"' in data else 0
    if (
        parsed.num_rows != data.count(b"\n") + (data[-1:] != b"\n")
        or quotes % 2
        or (quotes and b' "' in data)
    ):
        return None
    columns = [column.combine_chunks() for column in parsed.columns]
    if b" " in data or not data.isascii() or (layout.delimiter != "\t" and b"\t" in data):
        columns = [pc.utf8_trim_whitespace(column) for column in columns]
    first = columns[0]
    marked = [pc.starts_with(first, mark) for mark in "#%" if mark.encode() in data]
    if pc.min(pc.binary_length(first)).as_py() == 0 or any(pc.any(found).as_py() for found in marked):
        return None
    if part.names and pc.any(pc.equal(first, part.names[0])).as_py():
        return None
    return columns


def _parse_line_by_line(block: text.Block, part: Part, layout: Layout) -> list[Any]:
    rows = []
    for line, cells in text.rows(block, layout.delimiter, layout.comment):
        if len(cells) < part.width or any(cells[part.width :]):
            raise InputError(
                f"{block.path}, line {line:,} has {len(cells)} cell(s), but the table has {part.width} "
                f"column(s) separated by {layout.delimiter!r}: {words.show(layout.delimiter.join(cells))}. "
                "Correct the line, or set the file's `delimiter` or `skip`."
            )
        if cells == part.names and not words.is_number(cells[-1]):
            raise InputError(f"{block.path}, line {line:,} repeats the header. Remove it.")
        rows.append(cells[: part.width])
    return [
        pa.array(column, pa.string()) for column in (zip(*rows, strict=True) if rows else [()] * part.width)
    ]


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


def id_reader(table: Table, column: int, always_text: bool) -> Callable[[Any, Place], Any]:
    """A function from a batch of this column to its ids, as integers or text."""
    cells = table.cells(column)
    floats = not always_text and all(re.fullmatch(words.WHOLE_FLOAT, cell) for cell in cells if cell)
    numeric = not always_text and all(re.fullmatch(rf"-?\d*|{FLOAT_LIKE}", cell) for cell in cells)
    mixed = numeric and not floats and any(re.fullmatch(FLOAT_LIKE, cell) for cell in cells)
    title = f"column {words.show(table.title(column))}"

    def read(ids: Any, place: Place) -> Any:
        empty = (
            pc.equal(pc.binary_length(ids).fill_null(0), 0) if is_text(ids) else ids.is_null(nan_is_null=True)
        )
        if (row := first_true(empty)) is not None:
            raise InputError(f"{place(row)} has no id in {title}. Fill it in, or remove the row.")
        if pa.types.is_integer(ids.type):
            return ids
        if mixed and is_text(ids):
            _refuse_floats(ids, title, place)
        if not (pa.types.is_floating(ids.type) or (floats and is_text(ids))):
            return as_text(ids, place)
        values = numbers([ids], "," if "," in cells[0] else ".", [title], place)[:, 0]
        exact = 2**24 if ids.type == pa.float32() else LARGEST_EXACT_FLOAT
        if (bad := np.flatnonzero((values != np.floor(values)) | (abs(values) >= exact))).size:
            raise InputError(
                f"{place(bad[0])}: the id {ids[bad[0]]} in {title} is not an exact whole number. "
                "Save ids as integers or text, or set source.ids=text."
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
    low, high = 0, len(cells)
    while high - low > 1:
        middle = (low + high) // 2
        low, high = (low, middle) if _floats(spelled[low:middle]) is None else (middle, high)
    raise InputError(
        f"{place(low)}: {words.show(cells[low])} is not a number with the decimal mark {decimal!r}. Write it "
        "without units or thousands separators, set the file's `decimal`, or leave the column out."
    )


def _floats(cells: Any) -> np.ndarray | None:
    try:
        return pc.cast(cells, pa.float64(), safe=False).to_numpy(zero_copy_only=False, writable=True)
    except pa.ArrowException:
        return None
