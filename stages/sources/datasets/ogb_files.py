"""An OGB data set's files, in the published zip or in the folder unpacked from it. Both are only read."""

import itertools
import math
import zipfile
from collections.abc import Iterator
from operator import itemgetter
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import xxhash

from hopstream.stages.sources.datasets import zipstream
from hopstream.stages.sources.datasets.zipstream import ArchiveError
from hopstream.stages.sources.formats.arrays.npy import read_npy_header

TAIL_BYTES = 1 << 16


class ArrayHeader(NamedTuple):
    shape: tuple[int, ...]
    fortran: bool
    dtype: str

    @classmethod
    def read(cls, file: Any, name: str) -> "ArrayHeader":
        shape, fortran, dtype = read_npy_header(file, name)
        return cls(shape, fortran and len(shape) == 2 and min(shape) > 1, dtype.str)

    @property
    def bytes(self) -> int:
        return math.prod(self.shape) * np.dtype(self.dtype).itemsize


class LooseFile:
    def __init__(self, path: Path) -> None:
        self.path, self.name, self.size = path, str(path), path.stat().st_size

    def content_stamp(self) -> str:
        """Identifies the contents by their size and their end, where gzip and zip keep their CRCs."""
        with self.path.open("rb") as file:
            file.seek(max(0, self.size - TAIL_BYTES))
            return f"{self.size}-{xxhash.xxh3_64_hexdigest(file.read())}"

    def pieces(self) -> Iterator[bytes]:
        with self.path.open("rb") as file:
            yield from zipstream.pieces_of(file)

    def array_pieces(self, key: str, last: bool = False) -> Iterator[bytes]:
        """The .npy file of one array in an .npz. `last` says that no later one will be asked for."""
        return zipstream.read_ahead(zipstream.member_pieces(self.path, f"{key}.npy", self.name))

    def headers(self, keys: list[str], search_bytes: float) -> dict[str, ArrayHeader]:
        arrays = {key: zipstream.member_pieces(self.path, f"{key}.npy", self.name) for key in keys}
        return {key: ArrayHeader.read(zipstream.as_file(pieces), self.name) for key, pieces in arrays.items()}


class ArchivedFile:
    """The same interface as `LooseFile`. `path` is that of the archive."""

    def __init__(self, path: Path, entry: zipfile.ZipInfo, name: str) -> None:
        self.path, self.name, self.size, self._entry = path, name, entry.file_size, entry
        self._npz = zipstream.ForwardZip(self.pieces, name)

    def content_stamp(self) -> str:
        return f"{self.size}-{self._entry.CRC:08x}"

    def pieces(self) -> Iterator[bytes]:
        return zipstream.member_pieces(self.path, self._entry.filename, self.name)

    def array_pieces(self, key: str, last: bool = False) -> Iterator[bytes]:
        return self._npz.pieces(f"{key}.npy", to_the_end=last)

    def headers(self, keys: list[str], search_bytes: float) -> dict[str, ArrayHeader]:
        """The headers that can be reached by inflating no more than `search_bytes` bytes."""
        found = {}
        stream = zipstream.streamed_members(self.pieces(), self.name)
        for file, run in itertools.groupby(stream, itemgetter(0)):
            key, pieces = file.removesuffix(".npy"), map(itemgetter(1), run)
            if key in keys:
                found[key] = ArrayHeader.read(zipstream.as_file(pieces), self.name)
                if len(found) == len(keys) or found[key].bytes > search_bytes:
                    return found
            for piece in pieces:
                search_bytes -= len(piece)
                if search_bytes < 0:
                    return found
        absent = next(key for key in keys if key not in found)
        raise ArchiveError(self.name, "incomplete or corrupt", f"it has no {absent}.npy")


Member = LooseFile | ArchivedFile
Members = dict[str, Member]  # by their paths inside the data set's folder


def folder_members(folder: Path, wanted: list[str]) -> Members:
    return {name: LooseFile(folder / name) for name in wanted if (folder / name).is_file()}


def archive_members(path: Path, known_member: str, shown_as: object) -> Members:
    """The data set's folder is the one that holds `known_member`."""
    with zipstream.open_zip(path, shown_as) as archive:
        entries = archive.infolist()
    tops = (
        each.filename.removesuffix(known_member) for each in entries if each.filename.endswith(known_member)
    )
    top = min(tops, key=len, default="")
    named = {entry.filename.removeprefix(top): entry for entry in entries}
    return {name: ArchivedFile(path, entry, f"{name} in {shown_as}") for name, entry in named.items()}
