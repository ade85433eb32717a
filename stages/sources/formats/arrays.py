"""`Rows` and `Edges` over arrays in memory, and over other `Rows`."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import xxhash

from hopstream.stages.dataset import EdgeBatch, Rows


class MemoryRows:
    """A small dense or SciPy CSR array. Its identity is its contents, unless one is given."""

    def __init__(self, name: str, values: Any, identity: Any = None) -> None:
        self.name = name
        self.values = values
        self.shape: tuple[int, ...] = values.shape
        self.dtype: np.dtype = values.dtype
        self.identity = identity or {"shape": list(self.shape), "contents": _digest(values)}

    def batches(self, start: int, size: int) -> Iterator[np.ndarray]:
        for first in range(start, self.shape[0], size):
            batch = self.values[first : first + size]
            yield batch.toarray() if hasattr(batch, "toarray") else batch.copy()


def _digest(values: Any) -> str:
    digest = xxhash.xxh3_64(str(values.dtype).encode())
    for part in (values.data, values.indices, values.indptr) if hasattr(values, "indptr") else (values,):
        digest.update(repr(part.tolist()).encode() if part.dtype.kind in "OT" else part.tobytes())
    return digest.hexdigest()


@dataclass(frozen=True)
class MappedRows:
    """`rows` with a function applied to each batch, which keeps its length. `change` joins the identity."""

    rows: Rows
    function: Callable[[np.ndarray], np.ndarray]
    change: Any

    @property
    def name(self) -> str:
        return self.rows.name

    @property
    def identity(self) -> Any:
        return [self.rows.identity, self.change]

    @property
    def shape(self) -> tuple[int, ...]:
        return (self.rows.shape[0], *self._nothing().shape[1:])

    @property
    def dtype(self) -> np.dtype:
        return self._nothing().dtype

    @property
    def reader_memory(self) -> int:
        return getattr(self.rows, "reader_memory", 0)

    def _nothing(self) -> np.ndarray:
        return self.function(np.empty((0, *self.rows.shape[1:]), self.rows.dtype))

    def batches(self, start: int, size: int) -> Iterator[np.ndarray]:
        return map(self.function, self.rows.batches(start, size))


def modest_batches(rows: Rows) -> Iterator[np.ndarray]:
    """All the rows, in batches that fit any budget and do not depend on it."""
    row_bytes = math.prod(rows.shape[1:]) * max(8, rows.dtype.itemsize)
    return rows.batches(0, max(1, min(1 << 17, (4 << 20) // max(1, row_bytes))))


def row_place(name: str, first: int, row: int) -> str:
    return f"{name}, row {first + row:,} (counting from 0)"


@dataclass(frozen=True)
class PairEdges:
    """Edges from rows of (source, target), with optional weights in the same order."""

    pairs: Rows
    weights: Rows | None = None

    @property
    def name(self) -> str:
        return self.pairs.name

    @property
    def identity(self) -> Any:
        return [self.pairs.identity, self.weights.identity] if self.weights else self.pairs.identity

    @property
    def count(self) -> int:
        return self.pairs.shape[0]

    @property
    def weighted(self) -> bool:
        return self.weights is not None

    def batches(self, start: int, size: int) -> Iterator[EdgeBatch]:
        if self.weights is None:
            for pairs in self.pairs.batches(start, size):
                yield EdgeBatch(pairs[:, 0], pairs[:, 1])
        else:
            streams = self.pairs.batches(start, size), self.weights.batches(start, size)
            for pairs, weights in zip(*streams, strict=True):
                yield EdgeBatch(pairs[:, 0], pairs[:, 1], weights.reshape(-1))
