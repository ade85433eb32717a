"""Arrays and frames given to the Python API. They are saved under a hash, and then read as files."""

import os
import re
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import scipy.sparse
import xxhash

from hopstream.config.loading import as_overrides, load_settings
from hopstream.config.pyg import source_of_data
from hopstream.config.settings import Settings
from hopstream.storage.errors import InputError
from hopstream.storage.machine import durable
from hopstream.storage.machine.file_system import one_path, paths_in
from hopstream.storage.workdir import Workdir
from hopstream.storage.workdir_view import WorkdirView

# Stands for the folder of saved arrays until the workdir is known.
PLACEHOLDER_FOLDER = Path("/<in memory>")
# A file's modification time enters its fingerprint. With a fixed time, saving an array again redoes nothing.
SAVED_TIME = 1_000_000_000
FILE_SETTINGS = (
    r"source\.(edges|relations\.[^.]+|nodes\.[^.]+\.(features|ids)|features|labels)(\.path)?"
    r"|source\.splits(\.(train|valid|test))?(\.path)?|propagate\.keep"
)


class GivenArrays:
    """`overrides` is the given settings, with a placeholder path for each array among them."""

    def __init__(self, overrides: Mapping[str, Any]) -> None:
        self._files: dict[str, Any] = {}
        if hasattr(source := overrides.get("source"), "edge_stores"):
            overrides = {**overrides, "source": source_of_data(source, overrides.get("source.labelled_type"))}
        self.overrides = self._as_paths(overrides, ())

    def _as_paths(self, value: Any, keys: tuple[str, ...]) -> Any:
        if isinstance(value, Mapping):
            return {
                name: self._as_paths(item, keys if name == "path" else (*keys, str(name)))
                for name, item in value.items()
            }
        is_file = re.fullmatch(FILE_SETTINGS, setting := ".".join(keys))
        if isinstance(value, list | tuple | range) and is_file:
            if len(value) and all(isinstance(each, str | os.PathLike) or _is_table(each) for each in value):
                return [self._as_paths(each, keys) for each in value]
            raise InputError(
                f"{setting} is a {type(value).__name__}. Give a path, or a NumPy array. A list may hold only "
                "paths, and frames with named columns."
            )
        if not (scipy.sparse.issparse(value) or (hasattr(value, "__array__") and getattr(value, "ndim", 1))):
            return value
        if not (is_file or setting.endswith("_file")) and np.ndim(value) == 1:  # such as a frame's columns
            return np.asarray(value).tolist()
        value, suffix, parts = _saveable(value, setting)
        digest = xxhash.xxh3_64(f"{value.dtype}{value.shape}".encode())
        for part in parts:
            digest.update(np.ascontiguousarray(part).reshape(-1).view(np.uint8).data)
        stem = re.sub(r"[^a-z_]", "", keys[-1].rpartition(".")[2])[:40] or "array"
        name = f"{stem}-{digest.hexdigest()}.{suffix}"
        self._files[name] = value
        return PLACEHOLDER_FOLDER / name

    def saved(self, settings: Settings) -> Settings:
        """Save the arrays in the workdir, under names from their contents, so that a later run resumes."""
        if not self._files:
            return settings
        with Workdir.locked(settings.workdir) as workdir:
            self._write(workdir.inputs)
        return _with_folder(settings, workdir.inputs)

    @contextmanager
    def saved_temporarily(self, settings: Settings) -> Iterator[Settings]:
        """As `saved`, but without changing the workdir: if it lacks any, all go to a temporary folder."""
        inputs = WorkdirView(settings.workdir).inputs
        if all((inputs / name).exists() for name in self._files):
            yield _with_folder(settings, inputs)
            return
        with tempfile.TemporaryDirectory() as folder:
            self._write(Path(folder))
            yield _with_folder(settings, Path(folder))

    def _write(self, folder: Path) -> None:
        for name, value in self._files.items():
            if not (folder / name).exists():
                with durable.replacing(folder / name) as file:
                    if scipy.sparse.issparse(value):
                        scipy.sparse.save_npz(file, value, compressed=False)
                    elif name.endswith(".parquet"):
                        file.write(value.data)
                    else:
                        np.save(file, value)
                    file.flush()
                    os.utime(file.fileno(), (SAVED_TIME, SAVED_TIME))


def _saveable(value: Any, setting: str) -> tuple[Any, str, tuple[np.ndarray, ...]]:
    """What to save, its file's suffix, and the arrays that make up its contents."""
    if hasattr(value, "detach"):
        value = _from_torch(value, setting)
    if scipy.sparse.issparse(value):
        matrix = scipy.sparse.csr_array(value)
        return matrix, "npz", (matrix.data, matrix.indices, matrix.indptr)
    if _is_table(value) and not setting.endswith("weight_file"):
        contents = as_parquet(value, setting)
        return contents, "parquet", (contents,)
    if np.ma.isMaskedArray(value) and value.mask.any():
        raise InputError(f"{setting} has masked values. Fill them: with -1 for labels, or NaN for features.")
    array = _without_objects(np.asarray(value), setting)
    return array, "npy", (array,)


def _from_torch(tensor: Any, setting: str) -> Any:
    import torch

    tensor = tensor.detach().cpu()
    if tensor.dtype == torch.bfloat16:  # which NumPy lacks
        tensor = tensor.float()
    if tensor.layout == torch.strided:
        return tensor.numpy()
    entries = tensor.to_sparse_coo().coalesce()
    if (entries.sparse_dim(), entries.dense_dim()) != (2, 0):
        raise InputError(f"{setting} is a sparse tensor but no plain matrix. Give its to_dense().")
    values = entries.values().to(torch.promote_types(entries.dtype, torch.float32))
    return scipy.sparse.coo_array((values.numpy(), tuple(entries.indices().numpy())), shape=tensor.shape)


def _is_table(value: Any) -> bool:
    """Whether an array would lose something: the names of columns, a pandas index, or missing values."""
    if not hasattr(value, "iloc"):
        return hasattr(value, "columns")
    if not all(axis.name is None and np.array_equal(axis, np.arange(len(axis))) for axis in value.axes):
        return True
    return value.ndim == 1 and value.hasnans


def as_parquet(frame: Any, setting: str) -> np.ndarray:
    import pyarrow as pa
    import pyarrow.parquet as pq

    if getattr(frame, "ndim", 2) == 1:
        frame = frame.to_frame("value")
    if hasattr(frame, "iloc"):
        frame = _with_plain_columns(frame.rename(columns=str))
    sink = pa.BufferOutputStream()
    try:
        pq.write_table(pa.table(frame, nthreads=1), sink)
    except (pa.ArrowException, ValueError, OverflowError) as error:
        raise InputError(
            f"{setting} cannot be saved as a table ({error}). Give each column one type and its own name."
        ) from None
    return np.frombuffer(sink.getvalue(), np.uint8)


def _with_plain_columns(frame: Any) -> Any:
    """Parquet has no sparse columns, and no intervals such as those of `pandas.cut`. Changes `frame`."""
    import pandas as pd

    for place, kind in enumerate(frame.dtypes):
        if isinstance(kind, pd.SparseDtype):
            frame.isetitem(place, frame.iloc[:, place].sparse.to_dense())
        elif isinstance(getattr(kind, "categories", None), pd.IntervalIndex):
            frame.isetitem(place, frame.iloc[:, place].cat.rename_categories(str))
    return frame


def _without_objects(values: np.ndarray, setting: str) -> np.ndarray:
    if values.dtype.kind not in "OT":
        return values
    if not all(isinstance(value, str) for value in values.flat):
        raise InputError(f"{setting} holds Python objects. Give numbers, or text with '' where unknown.")
    return np.array(values.tolist(), str)


def _with_folder(settings: Settings, folder: Path) -> Settings:
    def moved(value: Any) -> Any:
        if isinstance(value, dict):
            return {key: moved(item) for key, item in value.items()}
        if not (isinstance(value, str) and PLACEHOLDER_FOLDER.name in value):
            return value
        listed = paths_in(Path(value))
        return one_path(
            [folder / path.name if path.parent == PLACEHOLDER_FOLDER else path for path in listed]
        )

    return load_settings(overrides=[moved(as_overrides(settings))])
