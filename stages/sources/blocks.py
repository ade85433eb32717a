"""Converted input in the workdir's cache: arrays whose length is known only once they have been written."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from hopstream.storage.artefact import Artefact
from hopstream.storage.rows import RowArray, rebatch
from hopstream.storage.workdir import Workdir

BLOCK_BYTES = 8 << 20
# Part of every recipe. Raise it when the same files would be converted differently.
CONVERSION = 1


class NotConvertedError(Exception):
    """Raised to a caller that only peeks."""


class BlockWriter:
    """Appends to named arrays. Blocks that an interrupted run finished are not written again."""

    def __init__(self, artefact: Artefact) -> None:
        self.artefact = artefact
        self.arrays: dict[str, dict[str, Any]] = {}
        self._buffers: dict[str, np.ndarray] = {}

    def add(self, name: str, rows: np.ndarray) -> None:
        if name not in self.arrays:
            height = max(1, BLOCK_BYTES // (math.prod(rows.shape[1:]) * rows.dtype.itemsize))
            self.arrays[name] = {"shape": [0, *rows.shape[1:]], "dtype": rows.dtype.str, "height": height}
            self._buffers[name] = np.empty((height, *rows.shape[1:]), rows.dtype)
        shape, buffer = self.arrays[name]["shape"], self._buffers[name]
        while len(rows):
            block, held = divmod(shape[0], len(buffer))
            head, rows = rows[: len(buffer) - held], rows[len(buffer) - held :]
            buffer[held : held + len(head)] = head
            shape[0] += len(head)
            if held + len(head) == len(buffer):
                self._write(name, block, buffer)

    def _write(self, name: str, block: int, rows: np.ndarray) -> None:
        if f"{name}/{block}" not in self.artefact.blocks:
            self.artefact.write(f"{name}/{block}", rows)

    def seal(self, info: dict[str, Any]) -> None:
        for name, buffer in self._buffers.items():
            block, held = divmod(self.arrays[name]["shape"][0], len(buffer))
            if held:
                self._write(name, block, buffer[:held])
        self.artefact.seal(info | {"arrays": self.arrays})


class BlockRows:
    def __init__(self, artefact: Artefact, array: str, name: str, identity: Any) -> None:
        self.artefact, self.array, self.name, self.identity = artefact, array, name, identity
        described = artefact.info["arrays"][array]
        self.shape: tuple[int, ...] = tuple(described["shape"])
        self.dtype: np.dtype = np.dtype(described["dtype"])
        self.height: int = described["height"]

    def batches(self, start: int, size: int) -> Iterator[np.ndarray]:
        row_bytes = math.prod(self.shape[1:]) * self.dtype.itemsize
        for first in range(start, self.shape[0], size):
            batch = np.empty((min(size, self.shape[0] - first), *self.shape[1:]), self.dtype)
            done = 0
            while done < len(batch):
                block, offset = divmod(first + done, self.height)
                piece = batch[done : done + self.height - offset]
                self.artefact.read_into(f"{self.array}/{block}", piece, offset * row_bytes)
                done += len(piece)
            yield batch


@dataclass(frozen=True)
class StoredIds:
    array: RowArray
    name: str

    @property
    def identity(self) -> Any:
        return {"ids": self.array.info["digest"]}

    @property
    def shape(self) -> tuple[int, ...]:
        return self.array.shape

    @property
    def dtype(self) -> np.dtype:
        return self.array.dtype

    def batches(self, start: int, size: int) -> Iterator[np.ndarray]:
        # By whole chunks, as one of text is decoded whole.
        first, skipped = divmod(start, self.array.height)
        chunks = range(first, self.array.chunks)
        return rebatch((self.array.read_chunk(i)[skipped if i == first else 0 :] for i in chunks), size)


@dataclass(frozen=True)
class Cache:
    """The workdir's artefacts. Unless `writable`, only the finished ones, and nothing is changed."""

    workdir: Workdir
    writable: bool

    def artefact(self, kind: str, recipe: dict[str, Any]) -> Artefact:
        recipe = recipe | {"conversion": CONVERSION}
        if self.writable:
            return self.workdir.artefact(kind, recipe)
        if not self.workdir.has(kind, recipe):
            raise NotConvertedError
        return Artefact(self.workdir.locate(kind, recipe))

    def converted(
        self, kind: str, recipe: dict[str, Any], convert: Callable[[BlockWriter], dict[str, Any] | None]
    ) -> Artefact:
        """The artefact, which `convert` fills if need be. What that returns becomes its info."""
        artefact = self.artefact(kind, recipe)
        if not artefact.finished:
            writer = BlockWriter(artefact)
            writer.seal(convert(writer) or {})
        return artefact
