"""Matrix Market files, compressed or not, which SciPy reads whole."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import IO, Any

import numpy as np
import scipy.io

from hopstream.stages.dataset import Rows, file_identity, require_unchanged
from hopstream.stages.source_settings import FileSettings
from hopstream.stages.sources.formats.compression import unpacked
from hopstream.stages.sources.formats.whole import SCIPY_BYTES, WholeDense, WholeSparse, sparse_memory
from hopstream.storage.errors import InputError

DTYPES = {"integer": np.int64, "unsigned-integer": np.uint64, "complex": np.complex128}


def open_matrix_market(file: FileSettings, scratch: Path | None) -> Rows:
    path, identity = file.path, file_identity(file.path)
    rows, columns, entries, layout, field, symmetry = _read(scipy.io.mminfo, path, identity)
    shape, dtype = (rows, columns), np.dtype(DTYPES.get(field, np.float64))
    load = partial(_read, scipy.io.mmread, path, identity)
    common: dict[str, Any] = dict(name=str(path), shape=shape, dtype=dtype, identity=identity, load=load)
    if layout == "array":
        return WholeDense(**common, reader_memory=SCIPY_BYTES + 2 * rows * columns * dtype.itemsize)
    memory = sparse_memory(shape, entries if symmetry == "general" else 2 * entries)
    return WholeSparse(**common, reader_memory=memory, stored_entries=entries)


class _ForwardOnly:
    """Hides `seek`. SciPy calls it when its reader is freed, and aborts the process if that fails."""

    def __init__(self, stream: IO[bytes]) -> None:
        self.read = stream.read


def _read(reader: Callable[[Any], Any], path: Path, identity: dict[str, Any]) -> Any:
    require_unchanged(path, identity)
    with unpacked(path) as stream:
        try:
            return reader(_ForwardOnly(stream))
        except (ValueError, OverflowError) as error:
            problem = str(error)
    raise InputError(
        f"{path} is not a valid Matrix Market file ({problem}). Correct it or copy it again. To read its "
        "lines as a table instead, set its `skip` to the number of lines above the first entry."
    )
