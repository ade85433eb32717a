"""MATLAB files up to version 7. SciPy reads one variable whole."""

import struct
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import scipy.io
from scipy.io.matlab import MatReadError, matfile_version

from hopstream.stages.dataset import Rows, file_identity, require_unchanged
from hopstream.stages.file_settings import FileSettings
from hopstream.stages.sources.formats.arrays import whole
from hopstream.stages.sources.formats.arrays.views import chosen_key
from hopstream.storage.errors import InputError

DTYPES = {"double": "f8", "sparse": "f8", "single": "f4", "logical": "?"}
DTYPES |= {f"{sign}int{bits}": f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)}
HEADER_BYTES, COMPRESSED_ELEMENT, SPARSE_CLASS = 128, 15, 5
DAMAGE = (MatReadError, ValueError, TypeError, IndexError, OSError, zlib.error, struct.error)


class Variable(NamedTuple):
    shape: tuple[int, ...]
    kind: str  # MATLAB's class
    entries: int | None  # None unless it is sparse


def variable_names(path: Path) -> list[str]:
    return list(_read(_variables, path))


def open_matlab(file: FileSettings, scratch: Path | None) -> Rows:
    path, identity, variables = file.path, file_identity(file.path), _read(_variables, file.path)
    key = chosen_key(file, list(variables))
    name, (shape, kind, entries) = f"{path} ({key})", variables[key]
    if kind not in DTYPES:
        raise InputError(
            f"{name} is a MATLAB {kind}, not a matrix of numbers. Save a struct's fields with "
            "save(file, '-struct', name), and text or a table as CSV with writetable or writecell."
        )

    def load() -> Any:
        values = _read(lambda file: whole.checked(scipy.io.loadmat(file, variable_names=[key])[key]), path)
        require_unchanged(path, identity)
        if values.dtype.kind == "c":
            raise InputError(f"{name} holds complex values. Save it as real numbers.")
        return values

    dtype, keyed = np.dtype(DTYPES[kind]), identity | {"key": key}
    if entries is None:
        return whole.WholeDense(name, shape, dtype, keyed, load, whole.dense_memory(shape, dtype))
    return whole.WholeSparse(name, shape, dtype, keyed, load, whole.sparse_memory(shape, entries), entries)


def _read(reader: Callable[[Any], Any], path: Path) -> Any:
    try:
        with path.open("rb") as file:
            return reader(file)
    except NotImplementedError:
        raise InputError(
            f"{path} is a MATLAB 7.3 file, which is not read. Save it with save(file, '-v7'), or as .npy."
        ) from None
    except DAMAGE as error:
        raise InputError(
            f"{path} is truncated or not a MATLAB file ({error}). Copy it again, or save it with "
            "save(file, '-v7')."
        ) from None


def _variables(file: Any) -> dict[str, Variable]:
    listed = scipy.io.whosmat(file)
    if matfile_version(file)[0] == 0:  # version 4 is never compressed, and has three doubles for an entry
        counts = [file.seek(0, 2) // 24 if kind == "sparse" else None for _, _, kind in listed]
    else:
        counts = list(_sparse_entries(file))
    found = zip(listed, counts, strict=True)
    return {name: Variable(shape, kind, count) for (name, shape, kind), count in found if name[:2] != "__"}


def _sparse_entries(file: Any) -> Iterator[int | None]:
    """Reads each header, since `whosmat` gives no count, nor says whether a logical matrix is sparse."""
    file.seek(HEADER_BYTES - 2)
    order = "<" if file.read(2) == b"IM" else ">"
    while tag := file.read(8):
        element, size = struct.unpack(f"{order}II", tag)
        start = file.read(min(size, 4096))
        header = zlib.decompressobj().decompress(start, 24) if element == COMPRESSED_ELEMENT else tag + start
        flags, entries = struct.unpack_from(f"{order}II", header, 16)
        yield entries if flags & 0xFF == SPARSE_CLASS else None
        file.seek(size - len(start), 1)
