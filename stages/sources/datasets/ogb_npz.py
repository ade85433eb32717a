"""The arrays in OGB's deflated .npz files, streamed in whichever memory order they were saved."""

import logging
import math
import shutil
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import IO

import numpy as np

from hopstream.stages.dataset import file_identity
from hopstream.stages.sources.datasets import zipstream
from hopstream.stages.sources.datasets.ogb_files import ArrayHeader, OgbFiles
from hopstream.stages.sources.formats.arrays.npy import FileRows, read_values
from hopstream.storage.errors import InputError
from hopstream.storage.machine import durable
from hopstream.storage.machine.runtime import MIB, show_bytes

log = logging.getLogger("hopstream")

SPOOLED_ID = np.dtype(np.uint32)
SPOOL_ROWS = 1 << 17
# Inflating more than this without progress gets a message.
NOTICEABLE_BYTES = 512 * MIB


@dataclass(frozen=True)
class NpzArray:
    """`expected` may be an assumption. If it proves wrong, `on_mismatch` is given the real header."""

    files: OgbFiles
    member: str
    key: str
    expected: ArrayHeader
    scratch: Path
    on_mismatch: Callable[[str, ArrayHeader], None]

    @property
    def name(self) -> str:
        return f"{self.key} of {self.files.name(self.member)}"

    def verify(self) -> None:
        zipstream.drain(self.files.array_pieces(self.member, self.key))

    def rows(self, start: int, size: int) -> Iterator[np.ndarray]:
        """As `Rows.batches`."""
        file, header = self._open(last=True)
        if header.fortran:
            yield from self._transposed_rows(file, header, start, size)
        else:
            yield from self._values(file, header.shape, start, size)
        zipstream.drain(zipstream.pieces_of(file))

    def pairs(self, nodes: int, start: int, size: int) -> Iterator[np.ndarray]:
        """The columns of a (2, edges) array, as rows of source and target."""
        file, header = self._open(last=False)
        if header.fortran:
            yield from self._values(file, header.shape[::-1], start, size)
        else:
            yield from self._joined_halves(file, nodes, start, size)
        zipstream.drain(zipstream.pieces_of(file))

    def _open(self, last: bool) -> tuple[IO[bytes], ArrayHeader]:
        file = zipstream.as_file(self.files.array_pieces(self.member, self.key, last))
        header = ArrayHeader.read(file, self.name)
        if (header.shape, header.dtype) != (self.expected.shape, self.expected.dtype):
            self.on_mismatch(self.key, header)
            raise InputError(
                f"{self.name} is {header.shape} of {np.dtype(header.dtype)}, but the run was planned for "
                f"{self.expected.shape} of {np.dtype(self.expected.dtype)}. Run again to plan for it."
            )
        return file, header

    def _values(self, file: IO[bytes], shape: tuple[int, ...], start: int, size: int) -> Iterator[np.ndarray]:
        dtype = np.dtype(self.expected.dtype)
        skipped = min(start, shape[0]) * math.prod(shape[1:]) * dtype.itemsize
        if skipped > NOTICEABLE_BYTES:
            log.info("Passing over the %s of %s that is already done", show_bytes(skipped), self.name)
        for done in range(0, skipped, MIB):
            file.read(min(MIB, skipped - done))
        truncated = zipstream.ArchiveError(self.name, "truncated", "it is shorter than its header says")
        for first in range(start, shape[0], size):
            yield read_values(file, (min(size, shape[0] - first), *shape[1:]), dtype, truncated)

    def _joined_halves(self, file: IO[bytes], nodes: int, start: int, size: int) -> Iterator[np.ndarray]:
        """In C order all sources come before the first target, so they are spooled to disk, in 32 bits."""
        half = self.expected.shape[1:]
        if self.expected.bytes > NOTICEABLE_BYTES:
            log.info("Reading the sources of %s, which come before all the targets", self.name)
        durable.make_folder(self.scratch)
        with tempfile.TemporaryFile(dir=self.scratch) as spool:
            for sources in self._values(file, half, start, SPOOL_ROWS):
                if (outside := sources[(sources < 0) | (sources >= nodes)]).size:
                    raise InputError(
                        f"{self.name} names node {outside[0]}, but the nodes are 0 to {nodes - 1:,}. "
                        "Replace it with the file that OGB publishes."
                    )
                spool.write(sources.astype(SPOOLED_ID).data)
            spool.seek(0)
            for targets in self._values(file, half, start, size):
                pairs = np.empty((len(targets), 2), np.int64, order="F")
                pairs[:, 0] = np.frombuffer(spool.read(len(targets) * SPOOLED_ID.itemsize), SPOOLED_ID)
                pairs[:, 1] = targets
                yield pairs

    def _transposed_rows(
        self, file: IO[bytes], header: ArrayHeader, start: int, size: int
    ) -> Iterator[np.ndarray]:
        """In Fortran order no row is complete before the last column, so the array is spooled to disk."""
        durable.make_folder(self.scratch)
        if shutil.disk_usage(self.scratch).free < header.bytes:
            raise InputError(
                f"{self.name} is stored by column and needs {show_bytes(header.bytes)} of scratch space in "
                f"{self.scratch}. Free that much, or set workdir to a larger disk."
            )
        with tempfile.NamedTemporaryFile(dir=self.scratch) as spool:
            for values in self._values(file, (math.prod(header.shape),), 0, SPOOL_ROWS):
                spool.write(values.data)
            spool.flush()
            zipstream.drain(zipstream.pieces_of(file))
            path, dtype = Path(spool.name), np.dtype(header.dtype).newbyteorder("=")
            yield from FileRows(path, header.shape, dtype, True, 0, file_identity(path)).batches(start, size)
