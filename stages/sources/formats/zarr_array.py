"""Local Zarr arrays."""

import math
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import zarr

from hopstream.stages.dataset import Rows, file_identity
from hopstream.stages.source_settings import FileSettings
from hopstream.stages.sources.formats import ZARR_METADATA
from hopstream.storage.artefact import fingerprint
from hopstream.storage.codecs import require_plain_codecs
from hopstream.storage.errors import InputError
from hopstream.storage.rows import rebatch
from hopstream.storage.store import require_intact


def open_zarr(file: FileSettings, scratch: Path | None) -> Rows:
    """The array that the path and `key` name, or the only array of that group."""
    path = file.path / (file.key or "")
    if not any((path / name).exists() for name in ZARR_METADATA):
        raise InputError(f"{path} is not a Zarr array or group. Check its `path` and `key`.")
    arrays = [path] if _holds_array(path) else sorted(filter(_holds_array, path.iterdir()))
    if len(arrays) != 1:
        names = ", ".join(child.name for child in arrays)
        raise InputError(f"{path} is a Zarr group. Set its `key` to one of: {names}.")
    return ZarrRows(arrays[0], str(path))


def _holds_array(path: Path) -> bool:
    metadata = path / "zarr.json"
    return (path / ".zarray").exists() or (metadata.is_file() and b"chunk_grid" in metadata.read_bytes())


class ZarrRows:
    """A local Zarr array, read in rows of whole chunks."""

    def __init__(self, path: Path, name: str) -> None:
        self.path, self.name = path, name
        self.identity = self._current_identity()
        try:
            self.array: Any = zarr.open_array(zarr.storage.LocalStore(path, read_only=True), mode="r")
        except (ValueError, TypeError, KeyError) as error:
            raise InputError(f"{path} is not a readable Zarr array ({error}). Save it again.") from None
        require_plain_codecs(self.array, path)
        self.shape: tuple[int, ...] = self.array.shape
        self.dtype = np.dtype(self.array.dtype)
        self.chunk_rows: int = self.array.chunks[0] if self.shape else 1
        # Bytes for one row of chunks three times: as the result, while decoded, and compressed.
        self.reader_memory = 3 * self.chunk_rows * math.prod(self.shape[1:]) * self.dtype.itemsize

    def _current_identity(self) -> dict[str, Any]:
        files = sorted(Path(folder, name) for folder, _, names in os.walk(self.path) for name in names)
        listing = [[str(file.relative_to(self.path)), file_identity(file)] for file in files]
        return {"file": self.path.name, "files": fingerprint(listing)}

    def batches(self, start: int, size: int) -> Iterator[np.ndarray]:
        require_intact(self.path)
        yield from rebatch(self._pieces(start, max(1, size // self.chunk_rows) * self.chunk_rows), size)
        if self._current_identity() != self.identity:
            raise InputError(f"{self.path} changed while it was being read. Run again once it is complete.")

    def _pieces(self, start: int, height: int) -> Iterator[np.ndarray]:
        for first in range(start - start % self.chunk_rows, self.shape[0], height):
            try:
                rows = self.array[max(start, first) : first + height]
            except (ValueError, RuntimeError) as error:
                raise InputError(
                    f"{self.path} has a damaged chunk at or after row {first:,} ({error}). Copy it again."
                ) from None
            yield rows.astype(self.dtype.newbyteorder("="), copy=False) if self.dtype.kind != "T" else rows
