"""What a candidate is, what its method must do, and the rows that it is fitted to."""

import pkgutil
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from hopstream.training.candidates import METHODS
from hopstream.training.candidates.blocks import Block
from hopstream.training.candidates.part import Effects
from hopstream.training.data.matrices import piece_rows
from hopstream.training.data.table import RowTable, TableOrder
from hopstream.training.tasks import Task

State = dict[str, np.ndarray]
Function = Callable[[np.ndarray], np.ndarray]  # from (rows, columns) inputs to (rows, classes) outputs


def joined(parts: Mapping[Any, State]) -> State:
    """Several states as the arrays of one .npz file."""
    return {f"{part}:{name}": values for part, state in parts.items() for name, values in state.items()}


def part_of(arrays: Mapping[str, np.ndarray], part: object) -> State:
    return {name.partition(":")[2]: values for name, values in arrays.items() if name.startswith(f"{part}:")}


class Candidate(NamedTuple):
    """Saved as JSON with the model, so it says all that its method needs."""

    name: str
    method: str
    blocks: list[Block]
    settings: dict[str, Any] = {}
    most_rows: int | None = None  # of the training split


@dataclass(frozen=True)
class FitRows:
    """Training and validation rows in a table. `labels` are the training rows', in the table's order."""

    table: RowTable
    order: TableOrder
    labels: np.ndarray
    class_weights: np.ndarray | None
    seed: int

    def pieces(self, part: str) -> Iterator[tuple[slice, np.ndarray]]:
        """Float32 rows, each time with their positions in the table."""
        (start, stop), size = self.order.parts[part], piece_rows(2 * self.table.columns)
        for low in range(start, stop, size):
            high = min(stop, low + size)
            yield slice(low, high), self.table.read(low, high).astype(np.float32, copy=False)

    def training_outputs(self, function: Function) -> np.ndarray:
        return np.concatenate([function(values) for _, values in self.pieces("train")])

    def validation_outputs(self, function: Function) -> np.ndarray:
        """They come in the order of the store's rows."""
        outputs = np.concatenate([function(values) for _, values in self.pieces("valid")])
        return outputs[np.argsort(self.order.rows[slice(*self.order.parts["valid"])])]


@dataclass(frozen=True)
class Method(ABC):
    """Fits a path of models, such as one for each epoch. Validation data then picks a point of it."""

    candidate: Candidate
    widths: list[int]  # of the blocks
    task: Task
    classes: int
    threads: int

    @property
    def patience(self) -> int:
        """The path ends after this many points that are no better; 0: never."""
        return 0

    @property
    def slowing_points(self) -> int:
        """The length of a path on which each point gains less than the one before; 0 for any other."""
        return 0

    @abstractmethod
    def path(self, rows: FitRows, state: State, done: int) -> Iterator[tuple[State, np.ndarray]]:
        """Each point after the first `done`, which led to `state`, with its validation outputs."""

    @abstractmethod
    def function(self, state: State) -> Function: ...

    @abstractmethod
    def effects(self, state: State) -> Effects:
        """What each input adds to the outputs of `function`."""

    def learnt(self, state: State) -> State:
        """The part of a state that `function` needs."""
        return state


def method_of(candidate: Candidate, widths: list[int], task: Task, classes: int, threads: int) -> Method:
    return pkgutil.resolve_name(METHODS[candidate.method])(candidate, widths, task, classes, threads)
