"""Hop 0: the input features, checked, normalised and stored in the hops' type."""

import logging
from typing import Any

import numpy as np

from hopstream.stages.dataset import Rows
from hopstream.stages.parallel import Committer, in_order
from hopstream.stages.settings import HopSettings
from hopstream.storage.errors import InputError
from hopstream.storage.machine.durable import Commit
from hopstream.storage.machine.runtime import Runtime
from hopstream.storage.rows import RowArray, chunk_height
from hopstream.storage.workdir import Workdir

log = logging.getLogger("hopstream")

# In float32, squared norms must stay finite at any width.
LARGEST = {"float16": 65504.0, "float32": 1e15}
SLICE_VALUES = 1 << 16
FLUSHED_SHARE_TO_WARN = 0.01


def features_recipe(features: Rows, settings: HopSettings) -> dict[str, Any]:
    return {
        "source.features": features.identity,
        "propagate.normalize": settings.normalize,
        "propagate.dtype": settings.dtype,
    }


def chunk_memory(nodes: int, width: int, itemsize: int, source_itemsize: int = 8) -> int:
    """Bytes per thread, and for the reader: a chunk as read and as stored, and float64 slices of it."""
    values = chunk_height(nodes, width * itemsize) * width
    return values * (source_itemsize + itemsize) + 32 * min(values, max(SLICE_VALUES, width))


def store_features(features: Rows, settings: HopSettings, workdir: Workdir, runtime: Runtime) -> RowArray:
    """Hop 0, of shape (nodes, width). Only the chunks that `workdir` lacks are computed."""
    if features.dtype.kind not in "biuf":
        raise InputError(f"{features.name} holds {features.dtype} values. Save the features as numbers.")
    path = workdir.artefact("hop", features_recipe(features, settings)).path
    hop = RowArray.create(path, features.shape, settings.dtype)
    if hop.finished:
        return hop
    each = chunk_memory(len(hop), hop.shape[1], hop.dtype.itemsize, features.dtype.itemsize)
    threads = min(runtime.threads, runtime.working_memory("reading the features", 2 * each) // each - 1)
    missing = set(hop.missing_chunks())
    # The last chunk is always read again: an archive's CRC is checked only at the stream's end.
    first = min(missing, default=hop.chunks - 1)

    def convert(numbered: tuple[int, np.ndarray]) -> tuple[Commit, int]:
        chunk, values = numbered
        if chunk not in missing:
            return lambda: None, len(values)
        stored, note = _converted(
            values, chunk * hop.height, features.name, settings.normalize, settings.dtype
        )
        return hop.begin_write_chunk(chunk, stored, note), len(values)

    batches = enumerate(features.batches(first * hop.height, hop.height), first)
    progress = runtime.progress("features", len(hop) - first * hop.height, "rows")
    with progress as advance, Committer() as committer:
        for commit, count in in_order(convert, batches, threads):
            committer.add(commit)
            advance(count)
    hop.seal()
    warn_if_flushed("the features", hop.notes())
    return hop


def warn_if_flushed(title: str, notes: list[dict[str, Any]]) -> None:
    flushed, nonzero = (sum(note[count] for note in notes) for count in ("flushed", "nonzero"))
    if flushed > FLUSHED_SHARE_TO_WARN * nonzero:
        log.warning(
            "float16 flushes %.1f%% of the non-zero values of %s to zero. Set propagate.dtype=float32, "
            "or scale the features up.",
            100 * flushed / nonzero,
            title,
        )


def _converted(
    values: np.ndarray, first_row: int, name: str, normalize: str, dtype: str
) -> tuple[np.ndarray, dict[str, int]]:
    """The rows as they are stored, and counts of the non-zero values and of those that round to 0."""
    stored = np.empty(values.shape, dtype)
    unchanged = normalize == "none" and values.dtype == dtype
    note = {"nonzero": 0, "flushed": 0}
    height = max(1, SLICE_VALUES // values.shape[1])
    for start in range(0, len(values), height):
        wide = normalize != "none" or values.dtype.itemsize > 4
        # In C order whatever the file's, because the order of a row's sum shows in the last bit.
        rows = np.ascontiguousarray(values[start : start + height], np.float64 if wide else np.float32)
        if normalize != "none":
            _require_within(rows, 1e150, first_row + start, name, dtype)
            norms = np.linalg.norm(rows, ord=1 if normalize == "l1" else 2, axis=1, keepdims=True)
            rows = rows / np.where(norms > 0, norms, 1)
        sizes = _require_within(rows, LARGEST[dtype], first_row + start, name, dtype)
        stored[start : start + height] = values[start : start + height] if unchanged else rows
        if dtype == "float16":
            nonzero = int(np.count_nonzero(sizes > 0))
            note["nonzero"] += nonzero
            note["flushed"] += nonzero - int(np.count_nonzero(sizes > 2.0**-25))
    return stored, note


def _require_within(rows: np.ndarray, largest: float, first_row: int, name: str, dtype: str) -> np.ndarray:
    """The absolute values of `rows`. Refuses any that is NaN or above `largest`."""
    sizes = np.abs(rows)
    if sizes.max() <= largest:
        return sizes
    place = first_cell_above(largest, rows, first_row, name)
    wider = "Set propagate.dtype=float32, set" if dtype == "float16" else "Set"
    raise InputError(
        f"{place}, too large for {dtype} hops (at most {largest:g}). "
        f"{wider} propagate.normalize=l2, or scale the features down."
    )


def first_cell_above(largest: float, rows: np.ndarray, first_row: int, name: str) -> str:
    """Its place and value, for a message. Refuses it at once if it is NaN or infinite."""
    row, column = np.argwhere(~(np.abs(rows) <= largest))[0]
    place = f"{name}: row {first_row + row:,}, column {column:,} (counting from 0) is {rows[row, column]:g}"
    if not np.isfinite(rows[row, column]):
        raise InputError(f"{place}. Features must be finite: replace NaN and infinite values.")
    return place
