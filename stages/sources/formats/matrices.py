"""Arrays whose row i belongs to node i: .npy, .npz, headerless files and Zarr."""

import math
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from hopstream.stages.dataset import MAX_NODES, MAX_WIDTH, Rows, file_identity
from hopstream.stages.source_settings import FileSettings
from hopstream.stages.sources.formats.arrays import FileRows, MappedRows
from hopstream.stages.sources.formats.npz import MemberRows, SparseRows, array_names, is_sparse
from hopstream.storage.artefact import fingerprint
from hopstream.storage.codecs import require_plain_codecs
from hopstream.storage.errors import InputError
from hopstream.storage.rows import rebatch
from hopstream.storage.store import require_intact

ZARR_METADATA = ("zarr.json", ".zarray", ".zgroup")


def is_array(file: FileSettings) -> bool:
    """Whether the file is an array and not a table."""
    headerless = file.shape is not None or file.dtype is not None
    return headerless or file.path.suffix.lower() in (".npy", ".npz", ".zarr") or _is_zarr(file.path)


def _is_zarr(path: Path) -> bool:
    return any((path / name).exists() for name in ZARR_METADATA)


def open_array(file: FileSettings, scratch: Path | None = None) -> Rows:
    """The array as stored, of one or two dimensions."""
    path = file.path
    file_identity(path)
    rows: Rows
    if path.is_dir():
        rows = ZarrRows(path, file.key)
    elif path.suffix.lower() == ".npz":
        rows = _open_npz(path, file.key, scratch)
    elif path.suffix.lower() == ".npy" and not (file.shape and file.dtype and not _has_npy_magic(path)):
        rows = FileRows.npy(path)
    else:
        rows = _open_headerless(file)
    if len(rows.shape) not in (1, 2):
        raise InputError(f"{rows.name} has shape {rows.shape}. Save an array of one or two dimensions.")
    return rows


def open_matrix(file: FileSettings, scratch: Path | None = None) -> Rows:
    """A matrix of numbers with a row for each node. A vector is one column."""
    rows = open_array(file, scratch)
    if rows.dtype.kind not in "fiub":
        raise InputError(f"{rows.name} holds {rows.dtype} values. Save it as real numbers.")
    if isinstance(rows, SparseRows) and rows.format != "csr":
        raise rows.wrong_format()
    if len(rows.shape) == 1:
        rows = MappedRows(rows, lambda batch: batch[:, None], "column")
    require_within_limits(rows.name, *rows.shape)
    return rows


def require_within_limits(name: object, nodes: int, width: int) -> None:
    if not 0 < nodes <= MAX_NODES:
        raise InputError(f"{name} has {nodes:,} nodes. Give a graph of 1 to {MAX_NODES:,}.")
    if not 0 < width <= MAX_WIDTH:
        raise InputError(f"{name} has {width:,} feature columns. Give 1 to {MAX_WIDTH:,}.")


def _has_npy_magic(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(6) == np.lib.format.MAGIC_PREFIX


def _open_npz(path: Path, key: str | None, scratch: Path | None) -> Rows:
    if key is None and is_sparse(path):
        return SparseRows(path)
    names = array_names(path)
    if key is None and len(names) != 1:
        raise InputError(f"{path} holds {len(names)} arrays. Set its `key` to one of: {', '.join(names)}.")
    return MemberRows.open(path, key or names[0], scratch)


def _open_headerless(file: FileSettings) -> Rows:
    if file.shape is None or file.dtype is None:
        raise InputError(
            f"{file.path} is not an .npy, .npz or Zarr array. If it is a headerless array, set both its "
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
    return FileRows.headerless(file.path, file.shape, dtype)


class ZarrRows:
    """A local Zarr array, read a band of whole chunks at a time."""

    def __init__(self, path: Path, key: str | None) -> None:
        self.path = path / key if key else path
        self.name = str(self.path)
        if not _is_zarr(self.path):
            raise InputError(f"{self.path} is not a Zarr array or group. Check its `path` and `key`.")
        if not self._holds_array(self.path):
            arrays = sorted(child for child in self.path.iterdir() if self._holds_array(child))
            if len(arrays) != 1:
                names = ", ".join(child.name for child in arrays)
                raise InputError(f"{self.path} is a Zarr group. Set its `key` to one of: {names}.")
            self.path = arrays[0]
        self.identity = self._listing()
        self.array = self._open()
        self.shape: tuple[int, ...] = self.array.shape
        self.dtype = np.dtype(self.array.dtype)
        self.band_rows: int = self.array.chunks[0] if self.shape else 1
        # The band, its chunks while they are decoded, and their compressed bytes.
        self.reader_memory = 3 * self.band_rows * math.prod(self.shape[1:]) * self.dtype.itemsize

    @staticmethod
    def _holds_array(path: Path) -> bool:
        described = path / "zarr.json"
        return (path / ".zarray").exists() or (
            described.is_file() and b"chunk_grid" in described.read_bytes()
        )

    def _listing(self) -> dict[str, Any]:
        files = sorted(Path(folder, name) for folder, _, names in os.walk(self.path) for name in names)
        listing = [[str(file.relative_to(self.path)), file_identity(file)] for file in files]
        return {"file": self.path.name, "files": fingerprint(listing)}

    def _open(self) -> Any:
        import zarr

        try:
            array = zarr.open_array(zarr.storage.LocalStore(self.path, read_only=True), mode="r")
        except (ValueError, TypeError, KeyError) as error:
            raise InputError(f"{self.path} is not a readable Zarr array ({error}). Save it again.") from None
        require_plain_codecs(array, self.path)
        return array

    def batches(self, start: int, size: int) -> Iterator[np.ndarray]:
        require_intact(self.path)
        yield from rebatch(self._bands(start, max(1, size // self.band_rows) * self.band_rows), size)
        if self._listing() != self.identity:
            raise InputError(f"{self.path} changed while it was being read. Run again once it is complete.")

    def _bands(self, start: int, height: int) -> Iterator[np.ndarray]:
        for first in range(start - start % self.band_rows, self.shape[0], height):
            try:
                band = self.array[max(start, first) : first + height]
            except (ValueError, RuntimeError) as error:
                raise InputError(
                    f"{self.path} has a damaged chunk at or after row {first:,} ({error}). Copy it again."
                ) from None
            yield band.astype(self.dtype.newbyteorder("="), copy=False) if self.dtype.kind != "T" else band
