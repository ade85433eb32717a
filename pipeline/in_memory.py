"""Arrays given to the Python API. They are saved, named by their contents, and then read as files."""

import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import scipy.sparse
import xxhash

from hopstream.config import as_overrides, load_settings
from hopstream.settings import Settings
from hopstream.storage import durable
from hopstream.storage.errors import InputError
from hopstream.storage.workdir import Workdir

# Stands for the folder of saved arrays until the workdir is known.
UNPLACED = Path("/<in memory>")
PYG_SPLITS = {"train": "train_mask", "valid": "val_mask", "test": "test_mask"}


class Arrays:
    def __init__(self, overrides: Mapping[str, Any]) -> None:
        self._files: dict[str, Any] = {}
        if hasattr(source := overrides.get("source"), "edge_index"):
            overrides = {**overrides, "source": source_of_data(source)}
        self.overrides = self._as_paths(overrides, "")

    def _as_paths(self, value: Any, key: str) -> Any:
        if isinstance(value, Mapping):
            return {
                name: self._as_paths(item, key if name == "path" else name) for name, item in value.items()
            }
        if hasattr(value, "detach"):
            value = value.detach().cpu().numpy()
        if scipy.sparse.issparse(value):
            value = scipy.sparse.csr_array(value)
            parts, suffix = (value.data, value.indices, value.indptr), "npz"
        elif np.ndim(value) if hasattr(value, "__array__") else False:
            value = _plain(np.asarray(value), key)
            parts, suffix = (value,), "npy"  # type: ignore[assignment]
        else:
            return value
        digest = xxhash.xxh3_64(f"{value.dtype}{value.shape}".encode())
        for part in parts:
            digest.update(np.ascontiguousarray(part).reshape(-1).view(np.uint8).data)
        name = f"{key.rpartition('.')[2]}-{digest.hexdigest()}.{suffix}"
        self._files[name] = value
        return UNPLACED / name

    def saved(self, settings: Settings) -> Settings:
        """Save the arrays in the workdir, where a later run with equal arrays finds them and resumes."""
        if not self._files:
            return settings
        workdir = Workdir(settings.workdir)
        with workdir.locked():
            self._write(workdir.inputs)
        return _placed(settings, workdir.inputs)

    @contextmanager
    def borrowed(self, settings: Settings) -> Iterator[Settings]:
        """As `saved`, but leaving the workdir as it is."""
        inputs = Workdir(settings.workdir).inputs
        if all((inputs / name).exists() for name in self._files):
            yield _placed(settings, inputs)
            return
        with tempfile.TemporaryDirectory() as folder:
            self._write(Path(folder))
            yield _placed(settings, Path(folder))

    def _write(self, folder: Path) -> None:
        for name, value in self._files.items():
            if not (folder / name).exists():
                with durable.replacing(folder / name) as file:
                    if scipy.sparse.issparse(value):
                        scipy.sparse.save_npz(file, value, compressed=False)
                    else:
                        np.save(file, value)


def _plain(values: np.ndarray, key: str) -> np.ndarray:
    if values.dtype.kind not in "OT":
        return values
    if not all(isinstance(value, str) for value in values.flat):
        raise InputError(
            f"The {key} array holds Python objects. Give numbers, or text with '' where unknown."
        )
    return np.array(values.tolist(), str)


def _placed(settings: Settings, folder: Path) -> Settings:
    def moved(value: Any) -> Any:
        if isinstance(value, dict):
            return {key: moved(item) for key, item in value.items()}
        return (
            folder / Path(value).name if isinstance(value, str) and Path(value).parent == UNPLACED else value
        )

    return load_settings(overrides=[moved(as_overrides(settings))])


def source_of_data(data: Any) -> dict[str, Any]:
    """The `source` settings for a PyG `Data`."""
    if data.x is None or data.edge_index is None:
        raise InputError(
            "The Data object needs `x` and `edge_index`. Set both, or pass the arrays in `source`."
        )
    # As (E, 2), which is also how an array of exactly two edges is read.
    source: dict[str, Any] = {"edges": {"path": data.edge_index.T}, "features": data.x}
    if getattr(data, "edge_weight", None) is not None:
        source["edges"]["weight_file"] = data.edge_weight
    if getattr(data, "y", None) is not None:
        source["labels"] = data.y
    splits = {name: getattr(data, mask) for name, mask in PYG_SPLITS.items() if hasattr(data, mask)}
    return source | ({"splits": splits} if splits else {})
