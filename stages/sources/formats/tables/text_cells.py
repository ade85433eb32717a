"""Parses a block of a text table into Arrow columns of text."""

from itertools import islice
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from hopstream.stages.sources.formats import words
from hopstream.stages.sources.formats.tables.cells import first_true
from hopstream.stages.sources.formats.tables.table_part import Cells, TablePart
from hopstream.stages.sources.formats.tables.text import SPACES, Syntax, TextBlock, rows_of
from hopstream.storage.errors import InputError


def parse_block(
    block: TextBlock, part: TablePart, syntax: Syntax, wanted: list[int], empty: list[int]
) -> Cells:
    def place(row: int) -> str:
        line, _ = next(islice(rows_of(block, syntax), row, None))
        return f"{block.path}, line {line:,}"

    columns = _parse_regular(block, part, syntax) or _parse_line_by_line(block, part, syntax)
    for column in empty:
        if (row := first_true(pc.not_equal(columns[column], ""))) is not None:
            raise InputError(
                f"{place(row)} has a value in column {column}, which is empty above. Correct it."
            )
    return Cells([columns[column] for column in wanted], place)


def _parse_regular(block: TextBlock, part: TablePart, syntax: Syntax) -> list[Any] | None:
    """The columns by Arrow's fast parser, or None unless every line is a plain row."""
    data, names = block.text.encode(), [str(column) for column in range(part.width)]
    if syntax.delimiter == SPACES and (b"\t" in data or b"  " in data or b" \n" in data):
        return None
    try:
        parsed = pyarrow.csv.read_csv(
            pa.BufferReader(data),
            pyarrow.csv.ReadOptions(column_names=names, use_threads=False, block_size=len(data) + 1),
            pyarrow.csv.ParseOptions(delimiter=syntax.delimiter),
            pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string()), check_utf8=False),
        )
    except pa.ArrowInvalid:
        return None
    quotes = data.count(b'"') if b'"' in data else 0
    lines = data.count(b"\n") + (data[-1:] != b"\n")
    if parsed.num_rows != lines or quotes % 2 or (quotes and b' "' in data):
        return None
    columns = [column.combine_chunks() for column in parsed.columns]
    if b" " in data or not data.isascii() or (syntax.delimiter != "\t" and b"\t" in data):
        columns = [pc.utf8_trim_whitespace(column) for column in columns]
    first = columns[0]
    marked = [pc.starts_with(first, mark) for mark in "#%" if mark.encode() in data]
    if pc.min(pc.binary_length(first)).as_py() == 0 or any(pc.any(found).as_py() for found in marked):
        return None
    if part.names and pc.any(pc.equal(first, part.names[0])).as_py():
        return None
    return columns


def _parse_line_by_line(block: TextBlock, part: TablePart, syntax: Syntax) -> list[Any]:
    rows = []
    for line, cells in rows_of(block, syntax):
        if len(cells) < part.width or any(cells[part.width :]):
            raise InputError(
                f"{block.path}, line {line:,} has {len(cells)} cell(s), but the table has {part.width} "
                f"column(s) separated by {syntax.delimiter!r}: {words.show(syntax.delimiter.join(cells))}. "
                "Correct the line, or set the file's `delimiter` or `skip`."
            )
        if cells == part.names and not words.is_number(cells[-1]):
            raise InputError(f"{block.path}, line {line:,} repeats the header. Remove it.")
        rows.append(cells[: part.width])
    columns = zip(*rows, strict=True) if rows else [()] * part.width
    return [pa.array(column, pa.string()) for column in columns]
