"""What the reader of a table format is given, and what it returns."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from hopstream.stages.file_settings import TextFormat

SAMPLE_ROWS = 300
# From a row's position in its batch to its place in the file, such as "edges.csv, line 7", for messages.
Place = Callable[[int], str]


class TableHints(NamedTuple):
    text_format: TextFormat
    column_names: set[str]  # those that the settings use, as `words.plain` spells them
    only_part: bool  # whether this file is the whole table


class Cells(NamedTuple):
    columns: list[Any]  # Arrow arrays of equal length
    place: Place


@dataclass
class TablePart(ABC):
    """One file of a table, of which only the first rows have been read."""

    path: Path
    names: list[str] | None  # None if it has no header
    sample: list[list[str]]  # up to `SAMPLE_ROWS` first rows as text, with "" for an empty cell
    rows: int  # exact, or else a low estimate
    index_names: Sequence[str] = ()  # the columns that were the named index of a pandas frame
    categories: Sequence[str] = ()  # the columns that the file declares to be categories
    decimal: str = "."
    delimiter: str | None = None
    reader_memory: int = 0  # bytes that reading it takes beside the batches

    @property
    def width(self) -> int:
        return len(self.names or (self.sample[0] if self.sample else ()))

    @abstractmethod
    def batches(self, columns: list[int], empty: list[int]) -> Iterator[Callable[[], Cells]]:
        """For each batch of a few MiB, in order, a function that gives these columns on any thread.

        The `empty` columns have no name and no value in `sample`. A reader may refuse a later value there.
        """
