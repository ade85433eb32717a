"""Zarr v3 arrays whose chunks are whole rows, uncompressed and checksummed."""

import json
import math
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, Self

import numpy as np

from hopstream.storage.artefact import Artefact
from hopstream.storage.machine.durable import Commit

CHUNK_BYTES = 16 << 20
# Per-node scratch arrays grow with a chunk's height, so narrow arrays get no more rows than this.
MAX_CHUNK_ROWS = 1 << 20
TEXT_CHUNK_ROWS = 1 << 16
METADATA = "zarr.json"
TEXT = np.dtypes.StringDType()
PAGE_BYTES, LEAST_UNCACHED_BYTES = 4096, 4 << 20


def chunk_height(rows: int, row_bytes: int) -> int:
    """Rows per chunk: the power of two that gives 8 to 16 MiB, or all the rows if there are fewer."""
    fitting = min(max(1, CHUNK_BYTES // max(1, row_bytes)), MAX_CHUNK_ROWS)
    return max(1, min(rows, 1 << (fitting.bit_length() - 1)))


class RowArray(Artefact):
    """An array of one or two dimensions. A one-dimensional one may hold text (`TEXT`)."""

    def __init__(self, path: Path) -> None:
        super().__init__(path)
        metadata = json.loads(self.read(METADATA).tobytes())
        self.shape: tuple[int, ...] = tuple(metadata["shape"])
        self.is_text = metadata["data_type"] == "string"
        self.dtype: np.dtype = TEXT if self.is_text else np.dtype(metadata["data_type"])
        self.height: int = metadata["chunk_grid"]["configuration"]["chunk_shape"][0]
        self.attributes: dict[str, Any] = metadata["attributes"]
        self.dimensions: tuple[str, ...] = tuple(metadata["dimension_names"])
        self.row_bytes = math.prod(self.shape[1:]) * self.dtype.itemsize
        self.chunks = -(-self.shape[0] // self.height)

    @classmethod
    def create(
        cls,
        path: Path,
        shape: tuple[int, ...],
        dtype: Any,
        dimensions: tuple[str, ...] = ("node", "feature"),
        attributes: dict[str, Any] | None = None,
        height: int | None = None,
    ) -> Self:
        """Start an array at `path`, or carry on with the one begun there."""
        artefact = Artefact(path)
        if METADATA not in artefact.blocks:
            metadata = _metadata(shape, np.dtype(dtype), dimensions[: len(shape)], attributes or {}, height)
            artefact.write(METADATA, json.dumps(metadata, indent=2).encode())
        return cls(path)

    def __len__(self) -> int:
        return self.shape[0]

    def chunk_name(self, chunk: int) -> str:
        return f"c/{chunk}" + "/0" * (len(self.shape) - 1)

    def chunk_rows(self, chunk: int) -> tuple[int, int]:
        """The chunk's first row, and the row after its last."""
        return chunk * self.height, min(len(self), (chunk + 1) * self.height)

    def missing_chunks(self) -> list[int]:
        return [chunk for chunk in range(self.chunks) if self.chunk_name(chunk) not in self.blocks]

    def notes(self) -> list[Any]:
        """The JSON note that was written with each chunk."""
        return [self.blocks[self.chunk_name(chunk)].note for chunk in range(self.chunks)]

    def write_chunk(self, chunk: int, values: np.ndarray) -> None:
        self.begin_write_chunk(chunk, values)()

    def begin_write_chunk(
        self, chunk: int, values: np.ndarray, note: Any = None, uncached: bool = False
    ) -> Commit:
        """Start a `write_chunk`. Calling the result finishes it, as with `durable.begin_write`.

        `uncached` says that the chunk will not be read again soon.
        """
        start, stop = self.chunk_rows(chunk)
        if values.shape != (stop - start, *self.shape[1:]):
            raise ValueError(f"chunk {chunk} of {self.path} cannot hold an array of shape {values.shape}")
        if self.is_text:
            from numcodecs import VLenUTF8

            padded = np.full(self.height, "", object)
            padded[: len(values)] = values
            return self.begin_write(self.chunk_name(chunk), bytes(VLenUTF8().encode(padded)), note=note)
        values = values.astype(self.dtype, copy=False)
        is_whole_pages = values.flags.c_contiguous and not (values.ctypes.data | values.nbytes) % PAGE_BYTES
        uncached &= is_whole_pages and values.nbytes >= LEAST_UNCACHED_BYTES
        size = self.height * self.row_bytes
        return self.begin_write(self.chunk_name(chunk), values, pad_to=size, note=note, uncached=uncached)

    def first_missing_row(self) -> int:
        return min(len(self), self.height * min(self.missing_chunks(), default=self.chunks))

    def fill(self, batches: Iterable[np.ndarray], start: int = 0) -> None:
        """Write the missing chunks. `batches` give the rows from `start`, where a chunk begins."""
        missing = set(self.missing_chunks())
        for chunk, values in enumerate(rebatch(batches, self.height), start // self.height):
            if chunk in missing:
                self.write_chunk(chunk, values)

    def seal(self, info: dict[str, Any] | None = None) -> None:
        if missing := self.missing_chunks():
            raise ValueError(f"{self.path} cannot be sealed without chunk {missing[0]}")
        super().seal(info)

    def read_rows(self, start: int = 0, stop: int | None = None, out: np.ndarray | None = None) -> np.ndarray:
        """Rows `start` to `stop`, in the first rows of the contiguous `out` if it is given."""
        stop = len(self) if stop is None else stop
        out = np.empty((stop - start, *self.shape[1:]), self.dtype) if out is None else out[: stop - start]
        for chunk in range(start // self.height, -(-stop // self.height)):
            first = chunk * self.height
            low, high = max(start, first), min(stop, first + self.height)
            target = out[low - start : high - start]
            if self.is_text:
                from numcodecs import VLenUTF8

                target[:] = VLenUTF8().decode(self.read(self.chunk_name(chunk)))[low - first : high - first]
            else:
                self.read_into(self.chunk_name(chunk), target, (low - first) * self.row_bytes)
        return out

    def read_chunk(self, chunk: int) -> np.ndarray:
        return self.read_rows(*self.chunk_rows(chunk))

    def map_chunk(self, chunk: int) -> np.ndarray:
        """A chunk, as `map` gives it."""
        start, stop = self.chunk_rows(chunk)
        return self.map(self.chunk_name(chunk)).view(self.dtype).reshape(-1, *self.shape[1:])[: stop - start]

    def batches(self, start: int = 0, size: int | None = None) -> Iterator[np.ndarray]:
        """The rows from `start` on, `size` rows at a time (by default, a chunk's height)."""
        size = size or self.height
        for first in range(start, len(self), size):
            yield self.read_rows(first, min(len(self), first + size))

    def take(self, rows: np.ndarray) -> np.ndarray:
        """The given rows, in any order, holding one chunk at a time."""
        if self.chunks == 1 and len(rows):  # spares the sorting
            return self.read_rows()[rows]
        out = np.empty((len(rows), *self.shape[1:]), self.dtype)
        order = np.argsort(rows, kind="stable")
        bounds = np.searchsorted(rows[order], np.arange(self.chunks + 1) * self.height)
        for chunk in np.flatnonzero(np.diff(bounds)).tolist():
            wanted = order[bounds[chunk] : bounds[chunk + 1]]
            out[wanted] = self.read_chunk(chunk)[rows[wanted] - chunk * self.height]
        return out


def rebatch(batches: Iterable[np.ndarray], size: int) -> Iterator[np.ndarray]:
    """The same rows in batches of exactly `size` rows, except the last."""
    held: list[np.ndarray] = []
    count = 0
    for batch in batches:
        while count + len(batch) >= size:
            head, batch = batch[: size - count], batch[size - count :]
            whole = np.concatenate([*held, head]) if held else head
            held, count = [], 0
            yield whole
        if len(batch):
            held.append(batch)
            count += len(batch)
    if held:
        yield np.concatenate(held)


def _metadata(
    shape: tuple[int, ...],
    dtype: np.dtype,
    dimensions: tuple[str, ...],
    attributes: dict[str, Any],
    height: int | None,
) -> dict[str, Any]:
    if dtype == TEXT:
        data_type, height = "string", max(1, min(shape[0], TEXT_CHUNK_ROWS))
        codec = {"name": "vlen-utf8", "configuration": {}}
    else:
        data_type = dtype.name
        height = height or chunk_height(shape[0], math.prod(shape[1:]) * dtype.itemsize)
        codec = {"name": "bytes", "configuration": {"endian": "little"}}
    return {
        "zarr_format": 3,
        "node_type": "array",
        "shape": [int(size) for size in shape],
        "data_type": data_type,
        "chunk_grid": {"name": "regular", "configuration": {"chunk_shape": [int(height), *shape[1:]]}},
        "chunk_key_encoding": {"name": "default", "configuration": {"separator": "/"}},
        "fill_value": {"f": "NaN", "i": -1, "u": 0, "T": ""}[dtype.kind],
        "codecs": [codec],
        "attributes": attributes,
        "dimension_names": list(dimensions),
    }


def side_by_side(arrays: list[RowArray], start: int = 0) -> Iterator[np.ndarray]:
    """Batches of the rows from `start` on, with the arrays' columns joined."""
    size = max(1, (1 << 20) // sum(array.shape[1] for array in arrays))
    return map(np.hstack, zip(*(array.batches(start, size) for array in arrays), strict=True))
