"""What an encoder is given, and what it must provide."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from hopstream.stages.file_settings import FeatureFile
from hopstream.stages.sources.encoders.values import emptied, joined
from hopstream.stages.sources.formats import words
from hopstream.stages.sources.formats.tables.table import Table
from hopstream.stages.sources.formats.tables.table_part import Place
from hopstream.storage.machine.libraries import Libraries
from hopstream.storage.machine.runtime import Runtime

# JSON. It is saved with the store, and `propagate.like` applies it to other files.
State = dict[str, Any]


class Sample(NamedTuple):
    """Cells from all over one column. The same cells are drawn whatever the order of the rows."""

    cells: Any  # an Arrow array, with no empty cell
    filled: int  # cells in the whole column that are not empty
    rows: int


@dataclass
class ColumnEncoder(ABC):
    """Encodes one column. Cells come as Arrow arrays of any type, with null for every empty cell."""

    name: str
    file: FeatureFile
    table: Table | None  # None if the column is an array's
    spelling: Any = None  # what `settle` gave for this file

    # A costly encoder runs on one thread, after `load`, and each block of its results is saved at once.
    costly = False

    def anywhere(self, row: int) -> str:
        """The `Place` of a sample's cells, whose lines are not kept."""
        return f"{self.file.path}, column {words.show(self.name)}"

    @property
    def is_declared_category(self) -> bool:
        """Whether the file's own types call the column a category."""
        return bool(self.table and self.name in self.table.first.categories)

    def prepared(self, cells: Any) -> Any:
        """The cells as the other methods get them, from `plain_cells`."""
        return emptied(joined(cells))

    def accepts(self, sample: Sample) -> bool:
        """Whether the column is of this kind, when `source.features.kinds` does not say."""
        return False

    def substitute(self) -> str | None:
        """The kind that the settings ask for in place of this one, if any."""
        return None

    def clues(self, cells: Any, place: Place) -> dict[str, str]:
        """What a batch shows of how the column is written. Refuses a cell of another kind."""
        return {}

    def settle(self, clues: dict[str, str], saved: Any) -> Any:
        """The `spelling`, as JSON, from the clues of every batch. `saved` is that of `propagate.like`."""
        return None

    @abstractmethod
    def fit(self, sample: Sample) -> State: ...

    @abstractmethod
    def width(self, state: State) -> int: ...

    @abstractmethod
    def transform(self, cells: Any, state: State, place: Place) -> np.ndarray:
        """(rows, `packed_width`) float32. Each row depends on its own cell alone."""

    @abstractmethod
    def summary(self, state: State) -> str:
        """A few words on what the column became."""

    def marks(self, state: State) -> dict[str, int]:
        """Which of its columns is 1 for an `empty` cell, and which for any `other` value, if it has them."""
        return {"empty": self.width(state) - 1} if state.get("marks_empty") else {}

    def packed_width(self, state: State) -> int:
        """Less than `width` if `transform` gives a short form, which takes less disk."""
        return self.width(state)

    def unpack(self, packed: np.ndarray, state: State, out: np.ndarray) -> None:
        """Fill `out`, which is (rows, `width`) of zeros. A packed row of zeros must leave zeros."""
        out[:] = packed

    def planned_state(self, sample: Sample) -> State:
        """Enough of a state for `width` and `memory`, without downloading or loading anything."""
        return self.fit(sample)

    def libraries(self) -> Libraries:
        """Those that `load` imports."""
        return {}

    def memory(self, state: State) -> int:
        """Bytes that `load` and `transform` need beside their results and `libraries`."""
        return 0

    def load(self, state: State, runtime: Runtime) -> None:  # noqa: B027
        """Called once before a costly encoder's first `transform`, and not at all if every block is saved."""
