"""Streams over arrays in memory, .npy files and headerless files."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from tokenize import TokenError
from typing import IO, Any

import numpy as np
import xxhash

from hopstream.stages.dataset import EdgeBatch, Rows, file_identity, require_unchanged
from hopstream.storage.errors import InputError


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


def read_npy_header(file: IO[bytes], name: object) -> tuple[tuple[int, ...], bool, np.dtype]:
    """Shape, Fortran order and type, leaving `file` at the first value."""
    try:
        old = np.lib.format.read_magic(file) == (1, 0)
        reader = np.lib.format.read_array_header_1_0 if old else np.lib.format.read_array_header_2_0
        shape, fortran, dtype = reader(file)
    except (ValueError, SyntaxError, TokenError) as error:
        raise InputError(f"{name} is not a NumPy .npy array ({error}). Save it with numpy.save.") from None
    if dtype.hasobject or dtype.names:
        raise InputError(f"{name} holds Python objects or records. Save it as an array of plain numbers.")
    if min(shape, default=0) < 0:
        raise InputError(f"{name} has a damaged header, with shape {shape}. Save it again.")
    return shape, fortran, dtype


@dataclass(frozen=True)
class FileRows:
    """An uncompressed array of one or two dimensions. Read, as mapped pages count as memory."""

    path: Path
    shape: tuple[int, ...]
    dtype: np.dtype
    fortran: bool
    offset: int
    file: dict[str, Any]

    @classmethod
    def npy(cls, path: Path) -> "FileRows":
        identity = file_identity(path)
        with path.open("rb") as file:
            shape, fortran, dtype = read_npy_header(file, path)
            offset = file.tell()
        if len(shape) not in (1, 2):
            raise InputError(f"{path} has shape {shape}. Save an array of one or two dimensions.")
        expected = offset + math.prod(shape) * dtype.itemsize
        if identity["bytes"] < expected:
            raise InputError(
                f"{path} is truncated: its header promises {expected:,} bytes but it has "
                f"{identity['bytes']:,}. Copy or save it again."
            )
        return cls(path, shape, dtype, fortran, offset, identity)

    @classmethod
    def headerless(cls, path: Path, shape: tuple[int, ...], dtype: np.dtype) -> "FileRows":
        identity = file_identity(path)
        expected = math.prod(shape) * dtype.itemsize
        if identity["bytes"] != expected:
            raise InputError(
                f"{path} has {identity['bytes']:,} bytes, but shape {list(shape)} of {dtype} takes "
                f"{expected:,}. Correct its `shape` or `dtype` setting."
            )
        return cls(path, shape, dtype, False, 0, identity)

    @property
    def name(self) -> str:
        return str(self.path)

    @property
    def identity(self) -> Any:
        return self.file | {"shape": list(self.shape), "dtype": self.dtype.str}

    def transposed(self) -> "FileRows":
        return FileRows(self.path, self.shape[::-1], self.dtype, not self.fortran, self.offset, self.file)

    def batches(self, start: int, size: int) -> Iterator[np.ndarray]:
        rows, row_items = self.shape[0], math.prod(self.shape[1:])
        with self.path.open("rb") as file:

            def read(out: np.ndarray, first_item: int) -> None:
                file.seek(self.offset + first_item * self.dtype.itemsize)
                file.readinto(out.reshape(-1).view(np.uint8).data)

            for first in range(start, rows, size):
                shape = (min(size, rows - first), *self.shape[1:])
                if self.fortran and len(shape) == 2:
                    batch = np.empty(shape, self.dtype, order="F")
                    for column in range(row_items):
                        read(batch[:, column], column * rows + first)
                else:
                    batch = np.empty(shape, self.dtype)
                    read(batch, first * row_items)
                require_unchanged(self.path, self.file)
                yield batch.astype(self.dtype.newbyteorder("="), copy=False)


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
