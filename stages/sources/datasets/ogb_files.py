"""An OGB data set's files, in the published zip or in the folder unpacked from it. Both are only read."""

import itertools
import math
from collections.abc import Iterator
from operator import itemgetter
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import xxhash

from hopstream.stages.dataset import file_identity
from hopstream.stages.sources.datasets import zipstream
from hopstream.stages.sources.datasets.zipstream import ArchiveError
from hopstream.stages.sources.formats.arrays.npy import read_npy_header
from hopstream.storage.machine.runtime import Runtime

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


def _copy_stamp(path: Path) -> list[int]:
    # The inode too, because wget and rsync give a fresh copy the old one's time.
    status = path.stat()
    return [status.st_size, status.st_mtime_ns, status.st_ino]


class OgbFolder:
    def __init__(self, path: Path) -> None:
        self.path = path

    def has(self, member: str) -> bool:
        return (self.path / member).is_file()

    def name(self, member: str) -> str:
        return str(self.path / member)

    def size(self, member: str) -> int:
        return file_identity(self.path / member)["bytes"]

    def content_stamp(self, member: str) -> str:
        """Identifies a member's contents by its size and its end, where gzip and zip keep their CRCs."""
        with (self.path / member).open("rb") as file:
            file.seek(max(0, self.size(member) - TAIL_BYTES))
            return f"{self.size(member)}-{xxhash.xxh3_64_hexdigest(file.read())}"

    def copy_stamp(self, member: str) -> list[int]:
        """Tells this copy of a member from another, which may be damaged differently."""
        return _copy_stamp(self.path / member)

    def pieces(self, member: str) -> Iterator[bytes]:
        with (self.path / member).open("rb") as file:
            yield from zipstream.pieces_of(file)

    def array_pieces(self, member: str, key: str, last: bool = False) -> Iterator[bytes]:
        """The .npy file of one array in an .npz."""
        return zipstream.read_ahead(self._array_pieces(member, key))

    def headers(self, member: str, keys: list[str], search_bytes: float) -> dict[str, ArrayHeader]:
        name = self.name(member)
        return {
            key: ArrayHeader.read(zipstream.as_file(self._array_pieces(member, key)), name) for key in keys
        }

    def _array_pieces(self, member: str, key: str) -> Iterator[bytes]:
        path = self.path / member
        with zipstream.open_zip(path, path) as archive:
            if f"{key}.npy" not in archive.namelist():
                raise ArchiveError(path, "incomplete or corrupt", f"it has no {key}.npy")
        return zipstream.member_pieces(path, f"{key}.npy", path)


class OgbArchive:
    """The same interface as `OgbFolder`. The top folder is the one that holds `known_member`."""

    def __init__(self, path: Path, known_member: str, shown_as: str | None = None) -> None:
        self.path = path
        self.shown_as = shown_as or str(path)
        with zipstream.open_zip(path, self.shown_as) as archive:
            listed = archive.infolist()
        names = [item.filename for item in listed]
        tops = (name.removesuffix(known_member) for name in names if name.endswith(known_member))
        top = min(tops, key=len, default="")
        self._members = {item.filename.removeprefix(top): item for item in listed}
        self._npz: dict[str, zipstream.ForwardZip] = {}

    def has(self, member: str) -> bool:
        return member in self._members

    def name(self, member: str) -> str:
        return f"{member} in {self.shown_as}"

    def size(self, member: str) -> int:
        return self._members[member].file_size

    def content_stamp(self, member: str) -> str:
        return f"{self.size(member)}-{self._members[member].CRC:08x}"

    def copy_stamp(self, member: str) -> list[int]:
        return _copy_stamp(self.path)

    def pieces(self, member: str) -> Iterator[bytes]:
        return zipstream.member_pieces(self.path, self._members[member].filename, self.name(member))

    def array_pieces(self, member: str, key: str, last: bool = False) -> Iterator[bytes]:
        """`last` says that no later array of this .npz will be asked for."""
        if member not in self._npz:
            self._npz[member] = zipstream.ForwardZip(lambda: self.pieces(member), self.name(member))
        return self._npz[member].pieces(f"{key}.npy", to_the_end=last)

    def headers(self, member: str, keys: list[str], search_bytes: float) -> dict[str, ArrayHeader]:
        """The headers that can be reached by inflating no more than `search_bytes` bytes."""
        name, found = self.name(member), {}
        stream = zipstream.streamed_members(self.pieces(member), name)
        for file, run in itertools.groupby(stream, itemgetter(0)):
            key, pieces = file.removesuffix(".npy"), map(itemgetter(1), run)
            if key in keys:
                found[key] = ArrayHeader.read(zipstream.as_file(pieces), name)
                if len(found) == len(keys) or found[key].bytes > search_bytes:
                    return found
            for piece in pieces:
                search_bytes -= len(piece)
                if search_bytes < 0:
                    return found
        absent = next(key for key in keys if key not in found)
        raise ArchiveError(name, "incomplete or corrupt", f"it has no {absent}.npy")

    def check(self, runtime: Runtime) -> None:
        """Test the CRC of every member."""
        with runtime.progress("check archive", sum(map(self.size, self._members)), "B") as advance:
            for member in self._members:
                for piece in self.pieces(member):
                    advance(len(piece))


OgbFiles = OgbFolder | OgbArchive
