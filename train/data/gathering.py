"""Filling a file with rows at scattered positions, so that an interrupted pass can go on."""

import os
import time
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import IO

import numpy as np
import xxhash

from hopstream.storage.errors import DamageError
from hopstream.storage.machine import durable
from hopstream.training.data.matrices import PIECE_BYTES, runs_of_equal, spans

SAVE_SECONDS = 30.0


class ScatteredWriter:
    """The n-th row given goes to `positions[n]`. The first `done` are already in the file.

    Its record holds their count, and their checksum in the order given.
    """

    def __init__(self, folder: Path, positions: np.ndarray, row_bytes: int) -> None:
        self.path, self.record = folder / "draft.bin", folder / "draft.json"
        self.positions, self.row_bytes = positions, row_bytes
        self.done, self.digest = 0, xxhash.xxh3_64()
        durable.make_folder(folder)
        with suppress(DamageError, FileNotFoundError):
            self._resume()
        if not self.done:
            self.path.write_bytes(b"")

    def _resume(self) -> None:
        with durable.parsing_json(self.record) as record:
            done, checksum = min(record["rows"], len(self.positions)), record["checksum"]
        digest = xxhash.xxh3_64()
        with self.path.open("rb", buffering=0) as file:
            for piece in spans(done, max(1, PIECE_BYTES // self.row_bytes)):
                values = np.empty((len(piece), self.row_bytes), np.uint8)
                for rows in self._stretches(file, self.positions[piece]):
                    stretch = np.zeros((len(rows), self.row_bytes), np.uint8)
                    file.readinto(stretch.data)
                    values[rows] = stretch
                digest.update(values.data)
        if digest.hexdigest() == checksum:
            self.done, self.digest = done, digest

    def fill(self, pieces: Iterable[np.ndarray]) -> None:
        """Write the rows from `done` on."""
        due = time.monotonic() + SAVE_SECONDS
        with self.path.open("r+b") as file:
            for values in pieces:
                for rows in self._stretches(file, self.positions[self.done : self.done + len(values)]):
                    file.write(values[rows].data)
                self.digest.update(np.ascontiguousarray(values).data)
                self.done += len(values)
                if self.done == len(self.positions) or time.monotonic() >= due:
                    file.flush()
                    os.fsync(file.fileno())
                    durable.write_json(self.record, {"rows": self.done, "checksum": self.digest.hexdigest()})
                    due = time.monotonic() + SAVE_SECONDS

    def _stretches(self, file: IO[bytes], positions: np.ndarray) -> Iterator[np.ndarray]:
        """Seeks to each run of neighbouring positions, and yields which of `positions` make it up."""
        order = np.argsort(positions)
        ascending = positions[order]
        for low, high in runs_of_equal(ascending - np.arange(len(order))):
            file.seek(int(ascending[low]) * self.row_bytes)
            yield order[low:high]
