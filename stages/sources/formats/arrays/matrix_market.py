"""Matrix Market files, compressed or not, which SciPy reads whole."""

import re
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np
import scipy.io

from hopstream.stages.dataset import Rows, file_identity, require_unchanged
from hopstream.stages.file_settings import FileSettings
from hopstream.stages.sources.formats import words
from hopstream.stages.sources.formats.arrays.whole import WholeDense, WholeSparse, dense_memory, sparse_memory
from hopstream.stages.sources.formats.compression import unpacked
from hopstream.storage.errors import InputError
from hopstream.storage.machine.runtime import MIB

DTYPES = {"integer": np.int64, "unsigned-integer": np.uint64, "complex": np.complex128}
WHOLE = rb"[-+]?\d++(?:\.0*+)?(?:[eE][-+]?0+)?"
REAL = rb"[-+]?(?:(?:\d++\.?\d*+|\.\d++)(?:[eE][-+]?\d++)?|(?i:nan|inf|infinity))"
VALUES = {"pattern": [], "integer": [WHOLE], "unsigned-integer": [WHOLE], "complex": [REAL, REAL]}
ADVICE = (
    "Correct it or copy it again. To read its lines as a table instead, set its `skip` to the number of "
    "lines above the first entry."
)


def open_matrix_market(file: FileSettings, scratch: Path | None) -> Rows:
    path, identity = file.path, file_identity(file.path)
    rows, columns, entries, layout, field, symmetry = _read(scipy.io.mminfo, path, identity)
    shape, dtype = (rows, columns), np.dtype(DTYPES.get(field, np.float64))
    check = cache(partial(_require_plain_entries, path, layout, field))

    def load() -> Any:
        check()
        return _read(scipy.io.mmread, path, identity)

    if layout == "array":
        return WholeDense(str(path), shape, dtype, identity, load, dense_memory(shape, dtype))
    memory = sparse_memory(shape, entries if symmetry == "general" else 2 * entries)
    return WholeSparse(str(path), shape, dtype, identity, load, memory, entries)


def _require_plain_entries(path: Path, layout: str, field: str) -> None:
    """SciPy ignores whatever follows a number, so it reads 1.5D+02 as 1.5, and an integer 0.5 as 0."""
    numbers = [rb"\d++"] * 2 * (layout == "coordinate") + VALUES.get(field, [REAL])
    entries = re.compile(rb"(?:[ \t]*+(?:%b)?[ \t\r]*+(?:%%.*+)?\n)*+" % rb"[ \t]++".join(numbers))
    with unpacked(path) as stream:
        line = next(number for number, text in enumerate(stream, 2) if text.strip()[:1] not in b"%")
        while block := stream.read(MIB) + stream.readline():
            if rest := (block + b"\n")[entries.match(block + b"\n").end() :]:  # type: ignore[union-attr]
                line += block.count(b"\n") + 1 - rest.count(b"\n")
                entry = words.show(rest.splitlines()[0].decode(errors="replace"))
                raise InputError(
                    f"{path}, line {line:,} has {entry}, which is no entry of the kind that its first line "
                    f"declares ({field}). {ADVICE}"
                )
            line += block.count(b"\n")


def _read(reader: Callable[[Any], Any], path: Path, identity: dict[str, Any]) -> Any:
    require_unchanged(path, identity)
    with unpacked(path) as stream:
        try:
            # Without `seek`: SciPy calls it when its reader is freed, and aborts the process if that fails.
            return reader(SimpleNamespace(read=stream.read))
        except (ValueError, OverflowError) as error:
            problem = str(error)
    raise InputError(f"{path} is not a valid Matrix Market file ({problem}). {ADVICE}")
