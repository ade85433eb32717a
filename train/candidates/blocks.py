"""A candidate's input: blocks of columns, each made from one series and fitted to the training rows."""

import operator
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, reduce
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse

from hopstream.storage.outliers import Typical, sample_height
from hopstream.storage.schema import SAMPLED_NEIGHBOURS
from hopstream.training.data.matrices import Matrix, finite_rows, piece_rows, sample_rows, spans
from hopstream.training.data.scaling import standardising
from hopstream.training.data.store import StoredSeries
from hopstream.training.tasks import Task
from hopstream.training.tree_sizes import TABLE_COLUMNS

# Principal components are found among at most this many columns. More are hashed first.
GRAM_COLUMNS = 1024
FITTED_VALUES, FITTED_ROWS = 1 << 24, 20_000
LARGEST_SCORE = 100

Terms = dict[str, np.ndarray]


def _divided(values: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    return values / np.maximum(sizes, 1e-20)[:, None]


def _neighbour_label_inputs(values: np.ndarray, task: Task) -> np.ndarray:
    return task.label_inputs(values.reshape(len(values) * SAMPLED_NEIGHBOURS, -1)).reshape(values.shape)


FORMS: dict[str, Callable[[np.ndarray, Task], np.ndarray]] = {
    "as is": lambda values, _: values,
    "unit rows": lambda values, _: _divided(values, np.linalg.norm(values, axis=1)),
    "shares": lambda values, _: _divided(values, values.sum(axis=1)),
    "label inputs": lambda values, task: task.label_inputs(values),
    "neighbour label inputs": _neighbour_label_inputs,
    "present": lambda values, _: np.asarray(
        values.reshape(len(values), SAMPLED_NEIGHBOURS, -1).any(axis=2), np.float32
    ),
}


class Block(NamedTuple):
    """The sum of `hops`, in a `form`, scaled, and cut, hashed or projected to `columns` if it has more."""

    series: str
    hops: tuple[int, ...]
    form: str = "as is"
    scale: str = "whole"  # or "columns", "neighbour columns" or "none"
    columns: int | None = None
    reduce: str = "project"  # or "cut" or "hash"


@dataclass(frozen=True)
class BlockReader:
    block: Block
    hops: list[Matrix]
    task: Task
    is_table: bool = False  # the user's own columns, which may be on any scale

    def raw(self, rows: np.ndarray) -> np.ndarray:
        first, *others = (finite_rows(hop, rows, np.float32) for hop in self.hops)
        values = FORMS[self.block.form](sum(others, first), self.task)
        return values[:, : self.block.columns] if self.block.reduce == "cut" else values

    def read(self, rows: np.ndarray, terms: Terms) -> np.ndarray:
        return self.reduced(self.scaled(rows, terms), terms)

    def scaled(self, rows: np.ndarray, terms: Terms) -> np.ndarray:
        values = self.raw(rows)
        if "shift" in terms:
            values -= terms["shift"]
            values *= terms["factor"]
            values.clip(-LARGEST_SCORE, LARGEST_SCORE, out=values)
        return values

    def reductions(self, terms: Terms) -> list[Any]:
        """The matrices, dense or sparse, that scaled rows are multiplied by in turn."""
        return [matrix for matrix in (self._hashing, terms.get("basis")) if matrix is not None]

    def reduced(self, scaled: np.ndarray, terms: Terms) -> np.ndarray:
        return reduce(operator.matmul, self.reductions(terms), scaled)

    def gain(self, rows: np.ndarray, terms: Terms) -> np.ndarray:
        """About how far a scaled column of these rows moves when its stored one moves by 1."""
        is_unit = self.block.form == "unit rows"
        length = np.linalg.norm(finite_rows(self.hops[0], rows, np.float32), axis=1).mean() if is_unit else 1
        return np.asarray(terms.get("factor", 1) / (length or 1))

    def in_stored_columns(self, values: np.ndarray) -> np.ndarray:
        """A value for each scaled column, put under the stored column that it comes from."""
        stored = np.zeros(self.hops[0].shape[1])
        step = len(stored) // len(values) if self.block.form == "present" else 1
        stored[::step][: len(values)] = values
        return stored

    def columns(self, terms: Terms) -> int:
        """The width of what `read` gives. It reads no row, since one outside the splits may hold NaN."""
        last = terms.get("basis", self._hashing)
        return self._width if last is None else last.shape[1]

    def pieces(self, rows: np.ndarray) -> Iterator[np.ndarray]:
        return (rows[piece] for piece in spans(len(rows), piece_rows(2 * self.hops[0].shape[1])))

    def fit(self, train_rows: np.ndarray) -> Terms:
        rows = train_rows[:: -(-len(train_rows) // min(FITTED_ROWS, max(64, FITTED_VALUES // self._width)))]
        terms = self._scaling(rows)
        if self.block.reduce == "project" and self._width > (self.block.columns or self._width):
            gram = np.zeros((min(self._width, GRAM_COLUMNS),) * 2)
            for piece in self.pieces(rows):
                gram += (values := self.read(piece, terms)).T @ values
            variances, vectors = (part[..., ::-1][..., : self.block.columns] for part in np.linalg.eigh(gram))
            terms["basis"] = (vectors / (np.sqrt(variances.mean() / len(rows)) or 1)).astype(np.float32)
        return terms

    def _scaling(self, rows: np.ndarray) -> Terms:
        if self.block.scale == "none":
            return {}
        if self.block.scale == "whole":
            sums, squares = np.zeros((2, self._width))
            for values in map(self.raw, self.pieces(rows)):
                sums += values.sum(0, np.float64)
                squares += np.square(values).sum(0, np.float64)
            mean = sums / len(rows)
            spread = np.sqrt(max(np.mean(squares / len(rows) - mean**2), 1e-6 * np.mean(mean**2))) or 1
            return {"shift": mean.astype(np.float32), "factor": np.array(1 / spread, np.float32)}
        if self.is_table and self.block.scale == "columns":
            return self._table_scaling(rows)
        parts = SAMPLED_NEIGHBOURS if self.block.scale == "neighbour columns" else 1
        scaling = standardising(
            lambda: (self.raw(piece).reshape(parts * len(piece), -1) for piece in self.pieces(rows)), 1
        )
        return {name: np.tile(values, parts) for name, values in vars(scaling).items()}

    def _table_scaling(self, rows: np.ndarray) -> Terms:
        """Neither a wild cell nor another column's unit flattens a column."""
        typical = Typical.of(self.raw(sample_rows(rows, sample_height(self._width))))
        has_own_unit = typical.out_of_scale & (typical.distance > 0)
        units = np.where(has_own_unit, typical.distance / typical.usual_distance, 1)
        scaling = standardising(
            lambda: (typical.tamed(self.raw(piece)) / units for piece in self.pieces(rows)), 1
        )
        return {"shift": scaling.shift * units, "factor": scaling.factor / units}

    @cached_property
    def _width(self) -> int:
        values = FORMS[self.block.form](np.zeros((1, self.hops[0].shape[1]), np.float32), self.task)
        return len(values[0, : self.block.columns if self.block.reduce == "cut" else None])

    @cached_property
    def _hashing(self) -> scipy.sparse.csr_array | None:
        """Adds each column, with a sign, to one of fewer. It is part of the model format."""
        block, width = self.block, self._width
        count = block.columns if block.reduce == "hash" else GRAM_COLUMNS
        if block.columns is None or count is None or width <= max(count, block.columns):
            return None
        columns = np.arange(width)
        signs = 1 - 2 * (columns * 2654435761 >> 13 & 1).astype(np.float32)
        return scipy.sparse.csr_array((signs, (columns, columns % count)), (width, count))


def reader_of(block: Block, series: Mapping[str, StoredSeries], task: Task) -> BlockReader:
    info, hops = series[block.series].info, series[block.series].hops
    is_table = info.of == "features" and (info.width <= TABLE_COLUMNS or block.hops == (0,))
    return BlockReader(block, [hops[hop] for hop in block.hops], task, is_table)


class BlockMatrix(Matrix):
    """Fitted blocks side by side."""

    def __init__(self, readers: Sequence[BlockReader], terms: Sequence[Terms]) -> None:
        self._blocks = list(zip(readers, terms, strict=True))
        self.widths = [reader.columns(each) for reader, each in self._blocks]
        self.name, self.dtype = readers[0].hops[0].name, np.dtype(np.float32)
        self.shape = (readers[0].hops[0].shape[0], sum(self.widths))
        self.identity = [[reader.block, [hop.identity for hop in reader.hops]] for reader in readers]

    def take(self, rows: np.ndarray) -> np.ndarray:
        out = np.empty((len(rows), self.shape[1]), np.float32)
        parts = np.hsplit(out, np.cumsum(self.widths[:-1], dtype=int))
        for (reader, terms), part in zip(self._blocks, parts, strict=True):
            done = 0
            for piece in reader.pieces(rows):
                part[done : done + len(piece)] = reader.read(piece, terms)
                done += len(piece)
        return out
