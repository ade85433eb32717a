"""Local Zarr arrays."""

import base64
import math
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import zarr

from hopstream.stages.dataset import Rows, file_identity
from hopstream.stages.file_settings import FeatureFile, FileSettings, LabelFile
from hopstream.stages.sources.formats import ZARR_METADATA
from hopstream.storage.artefact import fingerprint
from hopstream.storage.codecs import require_plain_codecs, warn_of_absent_chunks
from hopstream.storage.errors import InputError
from hopstream.storage.rows import rebatch
from hopstream.storage.store import require_intact

GROUP = re.compile(rb'"node_type"\s*:\s*"group"')


def open_zarr(file: FileSettings, scratch: Path | None) -> Rows:
    """The array that the path and `key` name, or the only array of that group."""
    path = file.path / (file.key or "")
    if not any((path / name).exists() for name in ZARR_METADATA):
        raise InputError(f"{path} is not a Zarr array or group. Check its `path` and `key`.")
    arrays = [path] if _holds_array(path) else sorted(filter(_holds_array, path.iterdir()))
    if len(arrays) != 1:
        names = ", ".join(child.name for child in arrays)
        raise InputError(f"{path} is a Zarr group. Set its `key` to one of: {names}.")
    return ZarrRows(arrays[0], str(path), isinstance(file, FeatureFile | LabelFile))


def _holds_array(path: Path) -> bool:
    metadata = path / "zarr.json"
    # A consolidated group's metadata has that of its arrays too.
    return (path / ".zarray").exists() or (metadata.is_file() and not GROUP.search(metadata.read_bytes()))


def _marks_of_missing(array: Any) -> list[float]:
    """What xarray saved in place of NaN. In format 2 that is the fill value, unless it is the usual 0."""
    marks = [array.attrs.get("_FillValue"), array.attrs.get("missing_value")]
    if "_ARRAY_DIMENSIONS" in array.attrs and array.fill_value:
        marks.append(np.asarray(array.fill_value).item())
    if array.dtype.kind == "f" and isinstance(marks[0], str) and marks[0].endswith("="):
        marks[0] = np.frombuffer(base64.b64decode(marks[0]), "<f8").item()
    numbers = [mark for mark in marks if isinstance(mark, int | float) and math.isfinite(mark)]
    return numbers if array.dtype.kind in "iuf" else []


class ZarrRows:
    """A local Zarr array, read in rows of whole chunks. A missing value is NaN if `may_lack`, or refused."""

    def __init__(self, path: Path, name: str, may_lack: bool) -> None:
        self.path, self.name, self.may_lack = path, name, may_lack
        self.identity = self._files = self._current_identity()
        try:
            self.array: Any = zarr.open_array(zarr.storage.LocalStore(path, read_only=True), mode="r")
        except (ValueError, TypeError, KeyError) as error:
            raise InputError(f"{path} is not a readable Zarr array ({error}). Save it again.") from None
        require_plain_codecs(self.array, path)
        warn_of_absent_chunks(self.array, path)
        self.shape: tuple[int, ...] = self.array.shape
        self.dtype, self.marks = np.dtype(self.array.dtype), _marks_of_missing(self.array)
        if self.marks and may_lack:
            self.dtype = np.result_type(self.dtype, np.float32)
            self.identity = self._files | {"missing": self.marks}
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
        if self._current_identity() != self._files:
            raise InputError(f"{self.path} changed while it was being read. Run again once it is complete.")

    def _pieces(self, start: int, height: int) -> Iterator[np.ndarray]:
        for first in range(start - start % self.chunk_rows, self.shape[0], height):
            try:
                rows = self.array[max(start, first) : first + height]
            except (ValueError, RuntimeError) as error:
                raise InputError(
                    f"{self.path} has a damaged chunk at or after row {first:,} ({error}). Copy it again."
                ) from None
            values = rows.astype(self.dtype.newbyteorder("="), copy=False) if self.dtype.kind != "T" else rows
            for mark in self.marks:
                if self.may_lack:
                    values[rows == mark] = np.nan
                elif (rows == mark).any():
                    raise InputError(
                        f"{self.path} has missing values, marked {mark}. Fill in or remove them."
                    )
            yield values
