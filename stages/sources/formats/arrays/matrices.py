"""Opens an array of any registered format, and checks its shape."""

from pathlib import Path

from hopstream.stages.dataset import MAX_NODES, MAX_WIDTH, Rows, file_identity
from hopstream.stages.file_settings import FileSettings
from hopstream.stages.sources.formats import FORMATS, find_format
from hopstream.stages.sources.formats.arrays.sparse import SparseRows
from hopstream.stages.sources.formats.arrays.views import MappedRows
from hopstream.stages.sources.formats.arrays.whole import WholeDense
from hopstream.storage.errors import InputError
from hopstream.storage.machine.file_system import paths_in


def is_array(file: FileSettings) -> bool:
    """Whether the file is an array and not a table. With `skip`, an array in text is read as a table."""
    entry = find_format(file.path, "array")
    registered = entry is not None and not (entry.is_text and file.skip is not None)
    return registered or file.shape is not None or file.dtype is not None


def open_array(file: FileSettings, scratch: Path | None = None) -> Rows:
    """The array as stored, of one or two dimensions. `scratch` is a folder for temporary copies."""
    if len(paths_in(file.path)) > 1:
        raise InputError(
            f"{file.path} lists arrays, but only tables are read as one. Save them as one array."
        )
    file_identity(file.path)  # refuses a path that does not exist
    entry = find_format(file.path, "array") or FORMATS["npy"]
    if file.path.is_dir() and not entry.marker_files:
        entry = FORMATS["zarr"]  # whose reader says what the folder lacks
    rows = entry.open(file, scratch)
    if len(rows.shape) not in (1, 2):
        raise InputError(f"{rows.name} has shape {rows.shape}. Save an array of one or two dimensions.")
    return rows


def open_edges(file: FileSettings, scratch: Path | None = None) -> Rows:
    """An array that holds edges: pairs of ids, or `SparseRows` for an adjacency matrix."""
    rows = open_array(file, scratch)
    if isinstance(rows, SparseRows):
        return rows.for_entries()
    return rows.as_edges() if isinstance(rows, WholeDense) else rows


def open_matrix(file: FileSettings, scratch: Path | None = None) -> Rows:
    """A matrix of numbers with a row for each node. A vector is one column."""
    rows = open_array(file, scratch)
    if rows.dtype.kind not in "fiub":
        raise InputError(f"{rows.name} holds {rows.dtype} values. Save it as real numbers.")
    if len(rows.shape) == 1:
        rows = MappedRows(rows, lambda batch: batch[:, None], "column")
    require_within_limits(rows.name, *rows.shape)
    return rows


def require_within_limits(name: object, nodes: int, width: int) -> None:
    if not 0 < nodes <= MAX_NODES:
        raise InputError(f"{name} has {nodes:,} nodes. Give a graph of 1 to {MAX_NODES:,}.")
    if not 0 < width <= MAX_WIDTH:
        raise InputError(f"{name} has {width:,} feature columns. Give 1 to {MAX_WIDTH:,}.")
