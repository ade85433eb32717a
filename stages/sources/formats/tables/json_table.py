"""JSON as a table: an object from ids to values, or a list of records, of rows or of values. Read whole."""

import json
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import pyarrow as pa

from hopstream.stages.sources.formats.compression import size_of_contents
from hopstream.stages.sources.formats.tables import text
from hopstream.stages.sources.formats.tables.table_part import SAMPLE_ROWS, Cells, TableHints, TablePart
from hopstream.storage.errors import InputError

# Python's objects, for each byte of a file of short values.
MEMORY_PER_BYTE = 32
HEAD_CHARACTERS, BATCH_ROWS = 1 << 16, 1 << 14
SHAPES = 'Save one object from ids to values, such as {"7": "retail"}, or a list of records.'


class _Object(list[tuple[str, Any]]):
    """Keys and values, with repeated keys kept so that two labels of one node are noticed."""


@dataclass(kw_only=True)
class JsonPart(TablePart):
    encoding: str | None

    def batches(self, columns: list[int], empty: list[int]) -> Iterator[Callable[[], Cells]]:
        with text.opened(self.path, self.encoding) as file:
            entries = _parsed(self.path, file.read())
        for first in range(0, len(entries), BATCH_ROWS):
            rows = _rows(self.path, entries, slice(first, first + BATCH_ROWS), self.names, self.width)
            cells = [pa.array([row[column] for row in rows], pa.string()) for column in columns]
            yield partial(Cells, cells, partial(self._place, first))

    def _place(self, first: int, row: int) -> str:
        return f"{self.path}, entry {first + row + 1:,}"


def open_json_table(path: Path, hints: TableHints) -> TablePart:
    encoding, size = hints.text_format.encoding, size_of_contents(path)
    with text.opened(path, encoding) as file:
        head = file.read(HEAD_CHARACTERS)
    entries = _parsed(path, head if len(head) < HEAD_CHARACTERS else _closed(head))
    top = entries[:SAMPLE_ROWS]
    names = None
    if isinstance(entries, _Object):
        names = ["id", "value"]
    elif top and all(isinstance(record, _Object) for record in top):
        names = list(dict.fromkeys(key for record in entries for key, _ in record))
    width = len(names or (top[0] if top and isinstance(top[0], list) else [None]))
    sample = _rows(path, entries, slice(SAMPLE_ROWS), names, width)
    rows = len(entries) * size // max(1, len(head.encode(errors="replace")))
    return JsonPart(path, names, sample, rows, reader_memory=MEMORY_PER_BYTE * size, encoding=encoding)


def _closed(head: str) -> str:
    """The whole entries at the start of a longer file."""
    end, bracket = len(head), "}" if head.lstrip().startswith("{") else "]"
    while (end := head.rfind(",", 0, end)) > len(head) // 2:
        with suppress(ValueError, RecursionError):
            json.loads(head[:end] + bracket)
            return head[:end] + bracket
    return head


def _parsed(path: Path, contents: str) -> list[Any]:
    text.require_text(text.TextBlock(path, 1, contents))
    try:
        entries = json.loads(contents, object_pairs_hook=_Object)
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} cannot be read as a JSON table ({error}). {SHAPES}") from None
    if not isinstance(entries, list):
        raise InputError(f"{path} holds a single value. {SHAPES}")
    return entries


def _rows(
    path: Path, entries: list[Any], span: slice, names: list[str] | None, width: int
) -> list[list[str]]:
    rows = []
    for number, entry in enumerate(entries[span], (span.start or 0) + 1):
        if isinstance(entry, _Object) and names:
            record = dict(entry)
            entry = [record.pop(name, None) for name in names] + list(record)
        values = entry if isinstance(entry, list | tuple) else [entry]
        if not 0 < len(values) == width or any(isinstance(each, _Object) for each in (entry, *values)):
            raise InputError(
                f"{path}, entry {number:,} is nested, empty, or unlike those before it. {SHAPES}"
            )
        rows.append(["" if value is None else _spelled(value) for value in values])
    return rows


def _spelled(value: Any) -> str:
    """Text that was cut within an emoji ends in half of a pair of escapes, which is no Unicode."""
    return value.strip().encode(errors="backslashreplace").decode() if isinstance(value, str) else str(value)
