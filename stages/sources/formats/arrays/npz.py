"""Streams over the arrays in an .npz file, dense or saved by SciPy."""

import copy
import errno
import lzma
import math
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from hopstream.stages.dataset import EdgeBatch, Rows, file_identity, require_unchanged
from hopstream.stages.file_settings import FileSettings
from hopstream.stages.sources.formats.arrays.npy import read_npy_header, spooled_batches, streamed_batches
from hopstream.stages.sources.formats.arrays.sparse import ENTRIES_AT_ONCE, SparseRows
from hopstream.stages.sources.formats.arrays.views import chosen_key
from hopstream.stages.sources.formats.arrays.whole import WholeSparse, checked, sparse_memory
from hopstream.storage.errors import InputError
from hopstream.storage.rows import rebatch

# zipfile raises RuntimeError for a password or an unknown method, and KeyError for an absent member.
DAMAGE = (zipfile.BadZipFile, zlib.error, lzma.LZMAError, EOFError, RuntimeError, KeyError, UnicodeError)
# The `errno` of bytes that are not bzip2's, and of a seek to before the start.
DAMAGE_NUMBERS = (None, errno.EINVAL)


@contextmanager
def _opened(path: Path) -> Iterator[zipfile.ZipFile]:
    try:
        with zipfile.ZipFile(path) as archive:
            yield archive
    except (*DAMAGE, OSError) as error:
        if isinstance(error, OSError) and error.errno not in DAMAGE_NUMBERS:
            raise
        raise InputError(f"{path} is truncated or corrupt ({error}). Copy or save it again.") from None


def array_names(path: Path) -> list[str]:
    with _opened(path) as archive:
        if any(b"PK\x01\x02" in entry.comment for entry in archive.infolist()):
            raise zipfile.BadZipFile("an entry of its directory hides the next ones")
        return [name.removesuffix(".npy") for name in archive.namelist() if name.endswith(".npy")]


def open_npz(file: FileSettings, scratch: Path | None) -> Rows:
    """The array that `key` names; without one, a SciPy sparse matrix or the only array."""
    path, names = file.path, array_names(file.path)
    if file.key is None and {"format", "shape", "data"} <= set(names):
        return _open_sparse(path)
    return MemberRows(path, chosen_key(file, names), scratch)


class MemberRows:
    """One array of an .npz. One that is stored by column is first unpacked into `scratch`."""

    def __init__(self, path: Path, key: str, scratch: Path | None = None) -> None:
        self.path, self.key, self.scratch = path, key, scratch
        self.name, self.file = f"{path} ({key})", file_identity(path)
        with _opened(path) as archive, archive.open(f"{key}.npy") as member:
            self.shape, self.fortran, self.dtype = read_npy_header(member, self.name)
            value_bytes = archive.getinfo(f"{key}.npy").file_size - member.tell()
        if value_bytes != math.prod(self.shape) * self.dtype.itemsize:
            raise InputError(f"{self.name} is not as long as its header says. Save it again.")
        self.identity = self.file | {"key": key, "shape": list(self.shape)}

    def transposed(self) -> "MemberRows":
        other = copy.copy(self)
        other.shape, other.fortran = self.shape[::-1], not self.fortran
        other.identity = self.identity | {"shape": list(other.shape)}
        return other

    def batches(self, start: int, size: int) -> Iterator[np.ndarray]:
        """Reading to the end checks the CRC."""
        with _opened(self.path) as archive, archive.open(f"{self.key}.npy") as member:
            read_npy_header(member, self.name)
            if self.fortran and len(self.shape) == 2:
                yield from spooled_batches(member, self, self.dtype, self.scratch, start, size)
            else:
                yield from streamed_batches(member, self.shape or (1,), self.dtype, start, size)
        require_unchanged(self.path, self.file)


def _metadata(path: Path, key: str) -> list[Any]:
    """The `format` or the `shape` of a sparse matrix."""
    rows = MemberRows(path, key)
    if not 0 < math.prod(rows.shape) * rows.dtype.itemsize <= 1024:
        raise InputError(f"{path} was not written by scipy.sparse.save_npz. Save it with that.")
    return np.ravel(list(rows.batches(0, 1))).tolist()


def _open_sparse(path: Path) -> SparseRows:
    stored, shape = _metadata(path, "format")[0], tuple(_metadata(path, "shape"))
    layout = stored.decode(errors="replace") if isinstance(stored, bytes) else str(stored)
    if layout not in ("csr", "csc", "coo", "bsr", "dia") or len(shape) != 2:
        raise InputError(
            f"{path} is a sparse {layout} array of shape {shape}. "
            "Save a matrix with scipy.sparse.save_npz(path, matrix.tocsr())."
        )
    return StreamedSparse(path, layout, shape) if layout == "csr" else UnorderedSparse(path, layout, shape)


class UnorderedSparse(WholeSparse):
    """A matrix that is not stored row by row, so that SciPy must load it whole to give its rows."""

    def __init__(self, path: Path, layout: str, shape: tuple[int, ...]) -> None:
        self.path, self.layout, data = path, layout, MemberRows(path, "data")
        entries, dtype = math.prod(data.shape), data.dtype.newbyteorder("=")
        super().__init__(
            str(path), shape, dtype, data.file, self._load, sparse_memory(shape, entries), entries
        )

    def _load(self) -> Any:
        from scipy.sparse import load_npz

        try:
            with _opened(self.path):
                return checked(load_npz(self.path))
        except (ValueError, TypeError) as error:
            raise InputError(f"{self.path} is truncated or corrupt ({error}). Save it again.") from None
        finally:
            require_unchanged(self.path, self.identity)

    def for_entries(self) -> SparseRows:
        return StreamedSparse(self.path, self.layout, self.shape) if self.layout in ("csc", "coo") else self


class StreamedSparse(SparseRows):
    """A matrix that is read in pieces. Any of CSR, CSC and COO gives entries; CSR gives rows."""

    def __init__(self, path: Path, layout: str, shape: tuple[int, ...]) -> None:
        self.path, self.format, self.shape = path, layout, shape
        self.name, self.identity = str(path), file_identity(path)
        self.data = MemberRows(path, "data")
        self.dtype, self.stored_entries = self.data.dtype, math.prod(self.data.shape)
        keys = ("row", "col") if self.format == "coo" else ("indptr", "indices")
        self.major, self.minor = (MemberRows(path, key) for key in keys)
        lines = self.shape[self.format == "csc"]
        expected = self.data.shape if self.format == "coo" else (lines + 1,)
        integers = self.major.dtype.kind in "iu" and self.minor.dtype.kind in "iu"
        if not integers or (self.major.shape, self.minor.shape) != (expected, self.data.shape):
            raise self._inconsistent()

    def _inconsistent(self) -> InputError:
        return InputError(f"{self.path} has indices that do not fit its shape {self.shape}. Save it again.")

    def values(self) -> Iterator[np.ndarray]:
        return self.data.batches(0, ENTRIES_AT_ONCE)

    def entries(self) -> Iterator[EdgeBatch]:
        streams = self._majors(), *(part.batches(0, ENTRIES_AT_ONCE) for part in (self.minor, self.data))
        for major, minor, values in zip(*streams, strict=True):
            rows, columns = (minor, major) if self.format == "csc" else (major, minor)
            for indices, limit in zip((rows, columns), self.shape, strict=True):
                if indices.min() < 0 or indices.max() >= limit:
                    raise self._inconsistent()
            yield EdgeBatch(rows, columns, values)

    def _majors(self) -> Iterator[np.ndarray]:
        """Each entry's row, or its column in CSC."""
        if self.format == "coo":
            return self.major.batches(0, ENTRIES_AT_ONCE)
        return rebatch(self._expanded_offsets(), ENTRIES_AT_ONCE)

    def _expanded_offsets(self) -> Iterator[np.ndarray]:
        line, done = -1, 0
        for ends in self.major.batches(0, ENTRIES_AT_ONCE):
            ends = ends.astype(np.int64)
            if (np.diff(ends, prepend=done) < 0).any() or ends[-1] > self.data.shape[0]:
                raise self._inconsistent()
            for first in range(done, ends[-1], ENTRIES_AT_ONCE):
                bounds = np.clip(ends, first, min(ends[-1], first + ENTRIES_AT_ONCE))
                yield np.repeat(np.arange(line, line + len(ends)), np.diff(bounds, prepend=first))
            line, done = line + len(ends), int(ends[-1])
        if done != self.data.shape[0]:
            raise self._inconsistent()

    def batches(self, start: int, size: int) -> Iterator[np.ndarray]:
        assert self.format == "csr"
        entries = self.entries()
        held = next(entries, None)
        for first in range(start, self.shape[0], size):
            batch = np.zeros((min(size, self.shape[0] - first), self.shape[1]), self.dtype.newbyteorder("="))
            while held is not None:
                rows, columns, values = held
                assert values is not None
                low, high = np.searchsorted(rows, [first, first + len(batch)])
                np.add.at(batch, (rows[low:high] - first, columns[low:high]), values[low:high])
                if high < len(rows):
                    break
                held = next(entries, None)
            yield batch
