"""`Rows` and `Edges` over arrays in memory, and over other `Rows`."""

import math
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np
import xxhash

from hopstream.stages.dataset import EdgeBatch, Rows
from hopstream.stages.file_settings import FileSettings
from hopstream.storage.errors import InputError
from hopstream.storage.rows import rebatch


class MemoryRows:
    """A small dense or SciPy CSR array. Its identity is its contents, unless one is given."""

    def __init__(self, name: str, values: Any, identity: Any = None) -> None:
        self.name = name
        self.values = values
        self.shape: tuple[int, ...] = values.shape
        self.dtype: np.dtype = values.dtype
        parts = (values.data, values.indices, values.indptr) if hasattr(values, "indptr") else (values,)
        self.identity = identity or content_identity(self.shape, self.dtype, parts)

    def batches(self, start: int, size: int) -> Iterator[np.ndarray]:
        for first in range(start, self.shape[0], size):
            batch = self.values[first : first + size]
            yield batch.toarray() if hasattr(batch, "toarray") else batch.copy()


def content_identity(shape: tuple[int, ...], dtype: np.dtype, parts: Iterable[np.ndarray]) -> Any:
    """The identity of an array that has no file: its shape and a digest of the `parts` that hold it."""
    digest = xxhash.xxh3_64(str(dtype).encode())
    for part in parts:
        digest.update(repr(part.tolist()).encode() if part.dtype.kind in "OT" else part.tobytes())
    return {"shape": list(shape), "contents": digest.hexdigest()}


class MappedRows:
    """`rows` with a function applied to each batch, which keeps its length. `change` joins the identity."""

    def __init__(self, rows: Rows, function: Callable[[np.ndarray], np.ndarray], change: Any) -> None:
        self.rows, self.function, self.name = rows, function, rows.name
        self.identity: Any = [rows.identity, change]
        empty = function(np.empty((0, *rows.shape[1:]), rows.dtype))
        self.shape, self.dtype = (rows.shape[0], *empty.shape[1:]), empty.dtype
        self.reader_memory = getattr(rows, "reader_memory", 0)
        self.reader_advice = getattr(rows, "reader_advice", "")

    def batches(self, start: int, size: int) -> Iterator[np.ndarray]:
        return map(self.function, self.rows.batches(start, size))


class ChosenRows:
    """The `count` rows whose mark is `mark`."""

    def __init__(self, rows: Rows, marks: Rows, mark: int, count: int, identity: Any) -> None:
        self.rows, self.marks, self.mark, self.name, self.dtype = rows, marks, mark, rows.name, rows.dtype
        self.shape, self.identity = (count, *rows.shape[1:]), identity

    def batches(self, start: int, size: int) -> Iterator[np.ndarray]:
        chosen = (
            rows[next(self.marks.batches(first, len(rows))) == self.mark]
            for first, rows in numbered_batches(self.rows)
        )
        return rebatch(from_row(chosen, start), size)


def marked_rows(rows: Rows, mask: Rows | None) -> Rows:
    """All of them, if there is no mask."""
    if mask is None:
        return rows
    count = sum(int(np.count_nonzero(batch)) for batch in small_batches(mask))
    return ChosenRows(rows, mask, True, count, {"rows": mask.identity, "of": rows.identity})


def from_row(batches: Iterable[np.ndarray], start: int) -> Iterator[np.ndarray]:
    for batch in batches:
        yield batch[start:]
        start = max(0, start - len(batch))


def chosen_key(file: FileSettings, names: list[str]) -> str:
    """The name that `key` gives, or else that of the file's only array."""
    if file.key in names or (file.key is None and len(names) == 1):
        return file.key or names[0]
    problem = f"holds {len(names)} arrays" if file.key is None else f"has no array {file.key!r}"
    raise InputError(f"{file.path} {problem}. Set its `key` to one of: {', '.join(names)}.")


def small_batches(rows: Rows) -> Iterator[np.ndarray]:
    """All the rows, in batches of about 4 MiB, so that they fit any budget and do not depend on it."""
    row_bytes = math.prod(rows.shape[1:]) * max(8, rows.dtype.itemsize)
    return rows.batches(0, max(1, min(1 << 17, (4 << 20) // max(1, row_bytes))))


def numbered_batches(rows: Rows) -> Iterator[tuple[int, np.ndarray]]:
    """The `small_batches`, each after the number of its first row."""
    first = 0
    for batch in small_batches(rows):
        yield first, batch
        first += len(batch)


def row_place(name: str, first: int, row: int) -> str:
    return f"{name}, row {first + row:,} (counting from 0)"


class PairEdges:
    """Edges from (edges, 2) rows of source and target, with optional weights in the same order."""

    def __init__(self, pairs: Rows, weights: Rows | None = None) -> None:
        self.pairs, self.weights, self.name = pairs, weights, pairs.name
        self.identity = [pairs.identity, weights.identity] if weights else pairs.identity
        self.count, self.weighted = pairs.shape[0], weights is not None
        self.reader_memory = sum(getattr(rows, "reader_memory", 0) for rows in (pairs, weights))
        self.reader_advice = getattr(pairs, "reader_advice", "")

    def batches(self, start: int, size: int) -> Iterator[EdgeBatch]:
        if self.weights is None:
            for pairs in self.pairs.batches(start, size):
                yield EdgeBatch(pairs[:, 0], pairs[:, 1])
        else:
            streams = self.pairs.batches(start, size), self.weights.batches(start, size)
            for pairs, weights in zip(*streams, strict=True):
                yield EdgeBatch(pairs[:, 0], pairs[:, 1], weights.reshape(-1))
