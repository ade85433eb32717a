"""A table of one or more files, its parts. Opening one reads only its first rows."""

import glob
import os
import re
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

from hopstream.stages.dataset import file_identity, require_unchanged
from hopstream.stages.file_settings import Column, FileSettings
from hopstream.stages.sources.formats import FORMATS, find_format, words
from hopstream.stages.sources.formats.tables.table_part import Cells, TableHints, TablePart
from hopstream.storage.errors import InputError
from hopstream.storage.machine.file_system import paths_in

# The settings that enter a table's identity, when they are set.
TEXT_SETTINGS = {"delimiter", "header", "skip", "decimal", "encoding"}
# Those whose values are likely to be in its header.
NAMING_SETTINGS = {
    *("source", "target", "source_type", "target_type", "weight"),
    *("id", "column", "columns", "exclude", "time"),
}


def find_parts(path: Path) -> list[Path]:
    """The file, the files under a folder or those that match a glob, with part-2 before part-10."""
    if path.is_file():
        return [path]
    if len(listed := paths_in(path)) > 1:
        return list({part.resolve(): part for each in listed for part in find_parts(each)}.values())
    if (path / "_delta_log").is_dir():
        raise InputError(f"{path} is a Delta table, whose files include deleted rows. Export it as Parquet.")
    found = _files_under(path) if path.is_dir() else map(Path, glob.glob(str(path), recursive=True))
    parts: dict[Path, Path] = {}  # by real path, as a link such as `latest` leads to a part a second time
    for part in sorted(found, key=lambda part: re.sub(r"\d+", lambda digits: digits[0].zfill(20), str(part))):
        # Spark keeps unfinished parts under _temporary.
        hidden = any(name.startswith((".", "_")) and name not in path.parts for name in part.parts)
        if part.is_file() and not hidden:
            parts.setdefault(part.resolve(), part)
    if not parts:
        raise InputError(f"{path} does not exist or matches no file. Check the path.")
    return list(parts.values())


def _files_under(folder: Path) -> Iterator[Path]:
    for parent, folders, names in os.walk(folder, followlinks=True):
        here = Path(parent).resolve()
        folders[:] = [name for name in folders if not here.is_relative_to(Path(parent, name).resolve())]
        yield from (Path(parent, name) for name in names)


class Table:
    reader_advice = "Save it as Parquet, which is read in pieces."

    def __init__(self, file: FileSettings, setting: str, text_ids: bool = False) -> None:
        """`setting` is the file's dotted key, for messages. With `text_ids`, no id is read as a number."""
        self.file, self.setting, self.name, self.text_ids = file, setting, str(file.path), text_ids
        self.paths = find_parts(file.path)
        given = file.model_dump(include=NAMING_SETTINGS)
        chosen = [
            item for value in given.values() for item in (value if isinstance(value, tuple) else [value])
        ]
        self._named = {words.plain(item) for item in chosen if isinstance(item, str)} - {"none", "row", ""}
        self.reader_memory = 0
        if len(self.paths) > 1:  # a part with few rows or none cannot show by itself that it has a header
            largest = self._part(max(self.paths, key=lambda path: path.stat().st_size))
            names, self.reader_memory = largest.names or (), largest.reader_memory
            self._named |= {words.plain(name) for name in names if not words.is_number(name)} - {""}
        filled = (part for part in map(self._part, self.paths) if part.sample)
        self.first = next(filled, None) or self._part(self.paths[0])
        self.reader_memory = max(self.reader_memory, self.first.reader_memory)
        self.width = self.first.width
        self.has_header = self.first.names is not None
        self.names = self.first.names or [""] * self.width
        self.sample = [row for row in self.first.sample if len(row) == self.width]
        self.decimal = self.first.decimal
        self.identity: Any = {
            "parts": [file_identity(path) for path in self.paths],
            "format": file.model_dump(include=TEXT_SETTINGS, exclude_none=True),
        }

    def _part(self, path: Path) -> TablePart:
        entry = find_format(path, "table") or FORMATS["text"]
        return entry.open(path, TableHints(self.file, self._named, len(self.paths) == 1))

    @property
    def header_advice(self) -> str:
        """Ends the message of an error whose cause may be a header that was read as data."""
        if self.has_header or self.file.header is not None or not self.sample:
            return ""
        first = words.show(",".join(self.sample[0]))
        return f" Its first row, {first}, is read as data: if that is a header, remove it or set header=true."

    @cached_property
    def partition_columns(self) -> list[str]:
        """Columns that are in no part, but only in the names of folders such as `day=1`."""
        depth = len(Path(os.path.commonpath(self.paths)).parts)
        folders = {name for path in self.paths for name in path.parts[depth:-1] if "=" in name}
        keys = {name.partition("=")[0] for name in folders}
        return sorted(key for key in keys if not self.called([words.plain(key)]))

    @property
    def estimated_rows(self) -> int:
        total = sum(part["bytes"] for part in self.identity["parts"])
        return max(1, self.first.rows * total // max(1, self.first.path.stat().st_size))

    @cached_property
    def columns(self) -> list[int]:
        """All but the nameless, empty columns that a separator at the start or end of every line makes."""
        filled = [i for i in range(self.width) if self.names[i] or any(row[i] for row in self.sample)]
        return filled if self.sample else list(range(self.width))

    def cells(self, column: int) -> list[str]:
        """A column's first rows, as text."""
        return [row[column] for row in self.sample]

    def title(self, column: int) -> str:
        return self.names[column] or str(column)

    def listed(self, columns: Sequence[int] | None = None) -> str:
        columns = self.columns if columns is None else columns
        return ", ".join(words.show(self.title(i)) for i in columns[:12]) + (", ..." if columns[12:] else "")

    def called(self, names: Sequence[str]) -> list[int]:
        """The columns with one of these plain names, in the order of the names."""
        return [column for name in names for column in self._by_plain_name.get(name, ())]

    @property
    def named_index(self) -> list[int]:
        """The columns that were the named index of a pandas frame."""
        return [self.names.index(name) for name in self.first.index_names]

    @cached_property
    def _by_plain_name(self) -> dict[str, list[int]]:
        found: dict[str, list[int]] = {}
        for column, name in enumerate(self.names):
            for plain in words.plain_names(name) if name else ():
                found.setdefault(plain, []).append(column)
        return found

    def find(self, column: Column, key: str) -> int:
        """A column by name, whatever its letter case, or by position from 0 (from -1 at the end)."""
        if isinstance(column, str):
            alike = self.called([words.plain(column)])
            matches = [i for i in alike if self.names[i] == column] or alike
            if len(matches) > 1:
                raise InputError(
                    f"{self.name} has {len(matches)} columns called {words.show(column)}. "
                    f"Set {self.setting}.{key} to a position: {' or '.join(map(str, matches))}."
                )
            if matches:
                return matches[0]
        elif -self.width <= column < self.width:
            return column % self.width
        raise InputError(
            f"{self.name} has no column {words.show(column)}. Set {self.setting}.{key} to one of "
            f"{self.listed()}, or to a position from 0."
        )

    def batches(self, columns: list[int]) -> Iterator[Callable[[], Cells]]:
        """For each batch of rows, in order, a function that gives these columns on any thread."""
        empty = sorted(set(range(self.width)) - set(self.columns))
        for path, identity in zip(self.paths, self.identity["parts"], strict=True):
            require_unchanged(path, identity)
            part = self.first if path == self.first.path else self._part(path)
            if part.sample:
                yield from part.batches(self._positions(part, columns), self._positions(part, empty))

    def _positions(self, part: TablePart, columns: list[int]) -> list[int]:
        """Where a part has these columns."""
        ours = [name.casefold() for name in self.names]
        theirs = [name.casefold() for name in part.names or ()]
        if part.width == self.width and (ours == theirs or not (self.has_header and theirs)):
            return columns
        position = {name: index for index, name in enumerate(theirs)}
        are_distinct = len(set(ours)) == len(ours) and len(position) == len(theirs)
        # pandas stores an unnamed index only where it is uneven, as after a filter.
        unread = {"__index_level_0__"} - {ours[column] for column in columns}
        if self.has_header and are_distinct and {*ours} ^ {*theirs} <= unread:
            return [position[ours[column]] for column in columns]
        raise InputError(
            f"{part.path} has the columns {words.show(', '.join(part.names or ()) or part.width)}, but "
            f"{self.first.path} has {self.listed()}. Give every part the same columns, or narrow "
            f"{self.setting}."
        )
