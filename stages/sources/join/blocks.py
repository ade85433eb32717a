"""Converted input in the workdir's cache: arrays whose length is known only once they have been written."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np

from hopstream.stages.dataset import Dataset, Source
from hopstream.stages.sources.formats.arrays.views import from_row
from hopstream.stages.sources.join import revisions
from hopstream.storage.artefact import Artefact
from hopstream.storage.machine.runtime import Runtime
from hopstream.storage.migration import unrecorded_contents
from hopstream.storage.rows import RowArray, rebatch
from hopstream.storage.workdir import Workdir
from hopstream.storage.workdir_view import WorkdirView

BLOCK_BYTES = 8 << 20
# Raise this version when some files would be converted differently. Only their results are then redone.
CONVERSION = 1
# The same for one kind of artefact, so that a change in how labels are read does not convert the edges again.
REVISIONS = {"source-labels": 1, "source-classes": 1}


class NotConvertedError(Exception):
    """A conversion is needed, but the workdir is open for reading only."""


class ConvertingSource(ABC):
    """A `Source` whose `peek` is its `open`, stopped at the first conversion that is missing."""

    @abstractmethod
    def read(self, workdir: WorkdirView, runtime: Runtime) -> Dataset: ...

    def open(self, workdir: Workdir, runtime: Runtime) -> Dataset:
        return self.read(workdir, runtime)

    def peek(self, workdir: WorkdirView) -> Dataset | None:
        try:
            return self.read(WorkdirView(workdir.path), Runtime(0))
        except NotConvertedError:
            return None


def dataset_of(source: Source, workdir: WorkdirView, runtime: Runtime) -> Dataset:
    """Opens or peeks at the source that a `ConvertingSource` builds on."""
    dataset = source.open(workdir, runtime) if isinstance(workdir, Workdir) else source.peek(workdir)
    if dataset is None:
        raise NotConvertedError
    return dataset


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


Convert = Callable[[BlockWriter], dict[str, Any] | None]


class BlockRows:
    """One array that a `BlockWriter` wrote, as `Rows`."""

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


class StoredIds:
    """The sorted node ids in the cache, as `Rows`."""

    def __init__(self, array: RowArray, name: str) -> None:
        self.array, self.name, self.shape, self.dtype = array, name, array.shape, array.dtype
        self.identity = {"ids": array.info["digest"]}

    def batches(self, start: int, size: int) -> Iterator[np.ndarray]:
        # Read whole chunks, because a chunk of text cannot be decoded in part.
        skipped = start % self.array.height
        return rebatch(from_row(self.array.batches(start - skipped), skipped), size)


class Conversions:
    """Conversions of the user's files. Without the workdir's lock, only the finished ones."""

    def __init__(
        self, workdir: WorkdirView, runtime: Runtime, inputs: Iterable[revisions.Input] = ()
    ) -> None:
        self.workdir, self.runtime, self.is_writable = workdir, runtime, isinstance(workdir, Workdir)
        self._replaced = revisions.replaced_inputs(inputs, workdir)

    def artefact(self, kind: str, recipe: dict[str, Any]) -> Artefact:
        recipe = recipe | {"conversion": CONVERSION} | ({"samples": self._replaced} if self._replaced else {})
        revised = recipe | ({"revision": REVISIONS[kind]} if kind in REVISIONS else {})
        if isinstance(self.workdir, Workdir):
            return self.workdir.artefact(kind, revised)
        # An earlier conversion stands until a run has compared it with a new one.
        if (found := self.workdir.find(kind, revised) or self.workdir.find(kind, recipe)) is None:
            raise NotConvertedError
        return found

    def converted(self, kind: str, recipe: dict[str, Any], convert: Convert) -> Artefact:
        """The artefact, which `convert` fills if need be. What that returns becomes its info."""
        artefact = self.artefact(kind, recipe)
        if not artefact.finished:
            writer = BlockWriter(artefact)
            writer.seal(convert(writer) or {})
        return artefact

    def rows(self, kind: str, recipe: dict[str, Any], convert: Convert, array: str, name: str) -> BlockRows:
        """One array of `converted`. Its identity changes if the same files now convert to something else."""
        artefact = self.converted(kind, recipe, convert)
        digest = artefact.digest_with_info()
        first = revisions.first_contents(
            self.workdir,
            [kind, recipe],
            lambda: unrecorded_contents(self.workdir, kind, recipe, CONVERSION) or digest,
        )
        identity = recipe if digest == first else revisions.revised_identity(recipe, contents=digest)
        return BlockRows(artefact, array, name, identity)

    def revised(self, key: str, stream: Any) -> Any:
        """What was read from the `Input` with that key, under another identity if its files were replaced."""
        sample = self._replaced.get(key.removeprefix("source."))
        return revisions.RevisedStream(stream, sample) if stream and sample else stream
