"""A user's file about nodes, read as far as its header. The readers see every kind of file through this."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from hopstream.stages.dataset import Rows
from hopstream.stages.sources.formats import words
from hopstream.stages.sources.formats.tables.table import Table
from hopstream.stages.sources.formats.tables.table_part import Cells
from hopstream.stages.sources.formats.tables.vectors import are_vectors, vector_width
from hopstream.stages.sources.join.listing import Listing, array_listing
from hopstream.storage.errors import InputError


class Opened(ABC):
    name: str
    identity: Any
    has_ids = False  # beside its values
    in_place: Rows | None = None  # the file as it lies, if it is an array
    as_table: "ColumnSelection | None" = None

    @abstractmethod
    def listing(self) -> Listing:
        """The ids that it names."""

    @property
    def estimated_shape(self) -> tuple[int, ...]:
        """Its rows, and the numbers in each. The estimate is low, so that it refuses no run."""
        return self.in_place.shape if self.in_place else (1, 1)

    @property
    def ids_identity(self) -> Any:
        return self.identity


class OpenedArray(Opened):
    def __init__(self, rows: Rows) -> None:
        self.in_place: Rows = rows
        self.name, self.identity = rows.name, rows.identity

    def listing(self) -> Listing:
        return array_listing(self.in_place)


@dataclass(frozen=True)
class ColumnSelection(Opened):
    """A table, with the positions of its columns of ids and of values."""

    table: Table
    ids: list[int]  # none if row i is node i
    values: list[int]

    def __post_init__(self) -> None:
        if not self.ids and self.table.partition_columns:
            raise InputError(
                f"{self.table.name} has no column of ids, and partitioning has reordered its rows. Save it "
                f"with one, and name that in {self.table.setting}.id."
            )
        identity = self.table.identity | {"ids": self.ids, "values": self.values}
        vars(self).update(name=self.table.name, identity=identity, has_ids=bool(self.ids), as_table=self)

    def listing(self, convert: Callable[[Cells], Any] | None = None) -> Listing:
        """Its ids, with what `convert` makes of each batch of its columns of values."""
        from hopstream.stages.sources.join.arrow_listings import table_listing

        return table_listing(self.table, self.ids, self.values if convert else [], convert)

    @property
    def ids_identity(self) -> Any:
        return self.identity | {"values": None}

    @property
    def estimated_shape(self) -> tuple[int, ...]:
        return self.table.estimated_rows, sum(self.widths)

    @property
    def titles(self) -> list[str]:
        """What messages call the columns of values."""
        return [f"column {words.show(self.table.title(column))}" for column in self.values]

    @cached_property
    def widths(self) -> list[int]:
        """How many numbers each column of values holds in a row: more than 1 for a list."""
        lists = [i for i in self.values if are_vectors(self.table.cells(i))]
        lengths = {i: vector_width(next(filter(None, self.table.cells(i)))) for i in lists}
        return [lengths.get(i) or 1 for i in self.values]


def tables_among(*files: Opened | None) -> list[ColumnSelection]:
    return [file.as_table for file in files if file and file.as_table]


def arrays_among(*files: Opened | None) -> list[Rows]:
    return [file.in_place for file in files if file and file.in_place]
