"""The rows of the splits, gathered once into a shuffled table, in memory or on disk.

Each split's rows are assigned at random to blocks. An epoch shuffles the blocks into windows, and the rows
within each window. That order depends on sizes and seeds alone, so the budget never changes a result.
"""

import hashlib
import shutil
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import pairwise
from pathlib import Path

import numpy as np
import xxhash

from hopstream.storage.artefact import Block
from hopstream.storage.errors import DamageError, InputError
from hopstream.storage.machine.runtime import Runtime, show_bytes
from hopstream.storage.store import SPLITS
from hopstream.storage.workdir import Workdir
from hopstream.training.data.gathering import ScatteredWriter
from hopstream.training.data.matrices import Matrix, pieces

BLOCKS_IN_WINDOW = 32
CACHE_FORMAT = 1
CACHE_FILE = "rows.bin"

Span = tuple[int, int]


class TableOrder:
    """`rows[position]` is the store's row at each position of the table; `parts` gives each split's span."""

    def __init__(self, splits: Mapping[str, np.ndarray], window_rows: int) -> None:
        self.window_rows = window_rows
        self.parts: dict[str, Span] = {}
        self.blocks: dict[str, list[Span]] = {}
        self.rows = np.empty(sum(map(len, splits.values())), np.int64)
        start = 0
        for name, rows in splits.items():
            self.parts[name] = (start, start + len(rows))
            windows = -(-len(rows) // window_rows)
            count = min(len(rows), BLOCKS_IN_WINDOW * windows) if windows > 1 else windows
            bounds = start + np.arange(count + 1) * len(rows) // max(1, count)
            self.blocks[name] = list(pairwise(bounds.tolist()))
            self.rows[start : start + len(rows)] = np.random.default_rng(SPLITS.index(name)).permutation(rows)
            for low, high in self.blocks[name]:
                self.rows[low:high].sort()  # so that reading the store in order appends to each block
            start += len(rows)
        self.store_order = np.argsort(self.rows)

    def windows(self, parts: Sequence[str], rng: np.random.Generator | None = None) -> list[list[Span]]:
        """The blocks of `parts`, grouped into windows of nearly equal size; shuffled if `rng` is given."""
        blocks = [block for name in parts for block in self.blocks[name]]
        if rng is not None and len(blocks) > 1:
            blocks = [blocks[index] for index in rng.permutation(len(blocks))]
        count = min(len(blocks), -(-sum(high - low for low, high in blocks) // self.window_rows))
        return [blocks[i * len(blocks) // count : (i + 1) * len(blocks) // count] for i in range(count)]


class MemoryTable:
    def __init__(self, matrix: Matrix, order: TableOrder, runtime: Runtime, spare: int) -> None:
        self.columns, self.dtype = matrix.shape[1], matrix.dtype
        self.values = np.empty((len(order.rows), self.columns), self.dtype)
        for positions, values in _placed(matrix, order, runtime, spare):
            self.values[positions] = values

    def read(self, start: int, stop: int) -> np.ndarray:
        """The caller must not change these rows."""
        return self.values[start:stop]


class DiskTable:
    """A file in the workdir's cache, which a run that resumes finds again."""

    def __init__(
        self, matrix: Matrix, order: TableOrder, runtime: Runtime, spare: int, workdir: Workdir
    ) -> None:
        self.columns, self.dtype = matrix.shape[1], matrix.dtype
        self.row_bytes = self.columns * self.dtype.itemsize
        digest = xxhash.xxh3_64_hexdigest(order.rows.data)
        self.artefact = workdir.artefact("shuffled", [CACHE_FORMAT, matrix.identity, digest])
        try:
            self.artefact.checked_path(CACHE_FILE)
        except DamageError:
            self._write(matrix, order, runtime, spare)

    def _write(self, matrix: Matrix, order: TableOrder, runtime: Runtime, spare: int) -> None:
        folder = self.artefact.path
        (folder / CACHE_FILE).unlink(missing_ok=True)
        draft = ScatteredWriter(folder, order.store_order, self.row_bytes)
        size = (len(order.rows) - draft.done) * self.row_bytes
        if (free := shutil.disk_usage(folder).free) < size:
            raise InputError(
                f"Training needs {show_bytes(size)} in {folder.parent} for rows that do not fit in memory, "
                f"but {show_bytes(free)} is free. Free some disk, move workdir, or raise resources.memory."
            )
        draft.fill(values for _, values in _placed(matrix, order, runtime, spare, draft.done))
        with draft.path.open("rb") as written:
            digest = hashlib.file_digest(written, xxhash.xxh3_64)
        self.artefact.blocks[CACHE_FILE] = Block(draft.path.stat().st_size, digest.hexdigest())
        draft.path.rename(folder / CACHE_FILE)
        draft.record.unlink()
        self.artefact.seal()

    def read(self, start: int, stop: int) -> np.ndarray:
        out = np.empty((stop - start, self.columns), self.dtype)
        self.artefact.read_into(CACHE_FILE, out, start * self.row_bytes)
        return out


RowTable = MemoryTable | DiskTable


class Gatherer:
    """Makes the tables of one fit: on the disk of `workdir`, or without one in memory."""

    def __init__(self, order: TableOrder, runtime: Runtime, spare: int, workdir: Workdir | None) -> None:
        self._arguments, self._workdir = (order, runtime, spare), workdir
        self._folders: list[Path] = []

    def table(self, matrix: Matrix) -> RowTable:
        if self._workdir is None:
            return MemoryTable(matrix, *self._arguments)
        table = DiskTable(matrix, *self._arguments, self._workdir)
        self._folders.append(table.artefact.path)
        return table

    @contextmanager
    def temporarily(self) -> Iterator[None]:
        """Delete the tables made within, unless an error ends the block: a resumed fit needs them."""
        earlier = self._folders.copy()
        yield
        if self._workdir:
            self._workdir.discard(*set(self._folders) - set(earlier))
        self._folders = earlier


def _placed(
    matrix: Matrix, order: TableOrder, runtime: Runtime, spare: int, done: int = 0
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """One pass over the store, after `done` rows: pieces of rows, each with their positions in the table."""
    positions = order.store_order[done:]
    with runtime.progress("Gathering rows", len(order.rows), "rows") as advance:
        advance(skipped=done)
        for place, values in pieces(matrix, order.rows[positions], spare):
            yield positions[place], values
            advance(len(values))
