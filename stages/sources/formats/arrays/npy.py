"""NumPy's .npy files, and arrays that have no header."""

import math
import shutil
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from tokenize import TokenError
from typing import IO, Any

import numpy as np

from hopstream.stages.dataset import Rows, file_identity, require_unchanged
from hopstream.stages.file_settings import FileSettings
from hopstream.storage.errors import InputError
from hopstream.storage.machine import durable
from hopstream.storage.machine.runtime import MIB, show_bytes

PIECE_BYTES = 4 * MIB


def open_npy(file: FileSettings, scratch: Path | None) -> Rows:
    """An .npy file, or a headerless array if the settings give its shape and type."""
    with file.path.open("rb") as opened:
        has_header = opened.read(6) == np.lib.format.MAGIC_PREFIX
    if file.path.suffix.lower() == ".npy" and (has_header or not (file.shape and file.dtype)):
        return FileRows.npy(file.path)
    return _open_headerless(file)


def _open_headerless(file: FileSettings) -> Rows:
    if file.shape is None or file.dtype is None:
        raise InputError(
            f"{file.path} is in no known format of arrays. If it is a headerless array, set both its "
            "`shape` and its `dtype`."
        )
    try:
        dtype = np.dtype(file.dtype)
    except (TypeError, ValueError, SyntaxError):
        dtype = np.dtype(object)
    if dtype.kind not in "fiub":
        raise InputError(f"{file.path}: {file.dtype!r} is not a type of number. Set `dtype` to e.g. float16.")
    if min(file.shape, default=0) < 1:
        raise InputError(f"{file.path}: shape {list(file.shape)} is not valid. Give positive sizes.")
    identity, expected = file_identity(file.path), math.prod(file.shape) * dtype.itemsize
    if identity["bytes"] != expected:
        raise InputError(
            f"{file.path} has {identity['bytes']:,} bytes, but shape {list(file.shape)} of {dtype} takes "
            f"{expected:,}. Correct its `shape` or `dtype` setting."
        )
    return FileRows(file.path, file.shape, dtype, False, 0, identity)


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


def streamed_batches(
    file: Any, shape: tuple[int, ...], dtype: np.dtype, start: int, size: int
) -> Iterator[np.ndarray]:
    """As `Rows.batches`, from a compressed stream at its first value. Raises EOFError if that ends early."""
    skipped = min(start, shape[0]) * math.prod(shape[1:]) * dtype.itemsize
    for done in range(0, skipped, MIB):
        file.read(min(MIB, skipped - done))
    for first in range(start, shape[0], size):
        batch = np.empty((min(size, shape[0] - first), *shape[1:]), dtype)
        raw = batch.reshape(-1).view(np.uint8).data
        for done in range(0, len(raw), PIECE_BYTES):  # in pieces, because zipfile copies all that it reads
            piece = raw[done : done + PIECE_BYTES]
            if file.readinto(piece) < len(piece):
                raise EOFError("it is shorter than its header says")
        yield batch.astype(dtype.newbyteorder("="), copy=False)


def spooled_batches(
    file: IO[bytes], rows: Rows, dtype: np.dtype, scratch: Path | None, start: int, size: int
) -> Iterator[np.ndarray]:
    """The same for `rows` that are stored by column. None is complete before the end, so all go to disk."""
    needed = math.prod(rows.shape) * dtype.itemsize
    if scratch:
        durable.make_folder(scratch)
    with tempfile.NamedTemporaryFile(dir=scratch) as spool:
        path = Path(spool.name)
        if shutil.disk_usage(path).free < needed:
            raise InputError(
                f"{rows.name} is stored by column and needs {show_bytes(needed)} of scratch space in "
                f"{path.parent}. Free that much, or set workdir to a larger disk."
            )
        shutil.copyfileobj(file, spool, MIB)
        spool.flush()
        if spool.tell() < needed:
            raise EOFError("it is shorter than its header says")
        yield from FileRows(path, rows.shape, dtype, True, 0, file_identity(path)).batches(start, size)


@dataclass
class FileRows:
    """An uncompressed array of one or two dimensions. Not mapped: that would count as memory."""

    path: Path
    shape: tuple[int, ...]
    dtype: np.dtype
    fortran: bool  # stored by column
    offset: int  # bytes before the first value
    file: dict[str, Any]  # its `file_identity` when it was opened
    key: str | None = None  # if the file holds several arrays

    def __post_init__(self) -> None:
        self.name = str(self.path) if self.key is None else f"{self.path} ({self.key})"
        self.identity = self.file | {"shape": list(self.shape), "dtype": self.dtype.str}
        if self.key is not None:
            self.identity["key"] = self.key

    @classmethod
    def npy(cls, path: Path) -> "FileRows":
        identity = file_identity(path)
        with path.open("rb") as file:
            shape, fortran, dtype = read_npy_header(file, path)
            offset = file.tell()
        expected = offset + math.prod(shape) * dtype.itemsize
        if identity["bytes"] < expected:
            raise InputError(
                f"{path} is truncated: its header promises {expected:,} bytes but it has "
                f"{identity['bytes']:,}. Copy or save it again."
            )
        return cls(path, shape, dtype, fortran, offset, identity)

    def transposed(self) -> "FileRows":
        return replace(self, shape=self.shape[::-1], fortran=not self.fortran)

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
