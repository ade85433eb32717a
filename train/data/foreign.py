"""Stores that hopstream did not write. They are only ever read."""

import math
import posixpath
import re
from collections import defaultdict
from functools import cached_property
from pathlib import Path
from typing import Any

import fsspec
import numpy as np
import zarr

from hopstream.storage.artefact import fingerprint
from hopstream.storage.codecs import require_plain_codecs, warn_of_absent_chunks
from hopstream.storage.errors import HopstreamError, InputError
from hopstream.storage.labels.splits import SPLIT_WORDS
from hopstream.storage.store import SPLITS, require_intact
from hopstream.training.data.matrices import Matrix
from hopstream.training.data.remote import open_remote
from hopstream.training.data.store import SPLIT_COLUMN, Store, is_url

LABEL_NAMES = ("labels", "label", "y")
ID_NAMES = ("node_id", "node_ids")
# Each name is tried, since a store behind HTTP cannot be listed.
SPLIT_FORMS = ("split/{}", "splits/{}", "{}", "{}_mask", "{}_idx", "{}_index", "split_idx/{}", "idx_{}")
# These list rows only if the store has no ids of its own.
ID_FORMS = ("{}_ids", "{}_nodes")
NOT_HOPS = re.compile(r"labels?|y|edge_.*|label_hop_\d+|.*_(mask|idx|index)")
HOP_DIMENSIONS = ("hop", "hops", "k")
DECODING_BYTES = 8 << 20


class ZarrMatrix(Matrix):
    """A Zarr array, or with `hop` = (axis, index) one slice of a three-dimensional one."""

    def __init__(self, array: Any, name: str, hop: tuple[int, int] | None = None) -> None:
        require_plain_codecs(array, name)
        self.array, self.url, self.hop = array, name, hop
        self.name = f"{name} (hop {hop[1]})" if hop else name
        self.shape = tuple(size for axis, size in enumerate(array.shape) if not hop or axis != hop[0])
        self.dtype: np.dtype = array.dtype
        self.attributes: dict[str, Any] = dict(array.attrs)
        unit = math.prod(array.shards or array.chunks) * array.dtype.itemsize
        self.concurrency = max(1, min(8, DECODING_BYTES // max(1, unit)))
        self.reader_memory = 3 * unit * self.concurrency  # as stored, decoded, and selected from

    @cached_property
    def identity(self) -> Any:
        return self._present_identity()

    def require_unchanged(self) -> None:
        if "identity" in vars(self) and self.identity != self._present_identity():
            raise InputError(f"{self.name} changed while it was being read. Run again once it is complete.")

    def _present_identity(self) -> Any:
        marks = [self.shape, str(self.dtype), self.hop, self.attributes]
        if self.url.startswith(("http://", "https://")):  # which cannot be listed
            ends = self.take(np.unique([0, self.shape[0] - 1])).tolist() if self.shape[0] else []
            return fingerprint([*marks, self.url, repr(ends)])
        # In a chained URL, such as an archive's, the member's path does not come last.
        system, folder = fsspec.url_to_fs(self.url.removesuffix(f"/{self.array.path}"))
        root = posixpath.join(folder, self.array.path)
        listing = sorted(system.find(root, detail=True).items())
        stamps = ("size", "mtime", "ETag", "etag", "LastModified", "updated", "CRC")
        files = [[path.removeprefix(root), *(str(info.get(key)) for key in stamps)] for path, info in listing]
        return fingerprint([*marks, files])

    def take(self, rows: np.ndarray) -> np.ndarray:
        if not len(rows):
            return np.empty((0, *self.shape[1:]), self.dtype)
        unbroken = (np.diff(rows) == 1).all()
        selection: list[Any] = [slice(None)] * len(self.shape)
        selection[0] = slice(int(rows[0]), int(rows[-1]) + 1) if unbroken else rows
        if self.hop:
            selection.insert(self.hop[0], slice(self.hop[1], self.hop[1] + 1))
        try:
            with zarr.config.set({"async.concurrency": self.concurrency}):
                values = self.array.oindex[tuple(selection)]
        except (HopstreamError, MemoryError):
            raise
        except Exception as error:  # each codec and file system has errors of its own
            raise InputError(
                f"{self.name} cannot be read in rows {rows[0]:,} to {rows[-1]:,} ({error}). "
                "Check that it is reachable and whole, or copy it again."
            ) from error
        return np.ascontiguousarray(values.squeeze(self.hop[0]) if self.hop else values)


def open_foreign(location: str, arrays: list[str], hop_axis: int | None) -> Store:
    try:
        root = zarr.open(location, mode="r")
    except Exception as error:
        raise InputError(
            f"{location} cannot be opened as a Zarr group or array ({error}). Check the path or URL."
        ) from error
    if isinstance(root, zarr.Array):
        require_intact(Path(location))
        return Store(location, _checked(_hops_of(root, location, hop_axis)))
    if "hopstream" in root.attrs:
        return open_remote(location, root.attrs["hopstream"])
    try:
        return _open_group(root, location, arrays, hop_axis)
    except (ValueError, TypeError) as error:
        raise InputError(
            f"{location} has an array that zarr cannot open ({error}). Save it again as plain numbers or "
            "text; if it is not needed, name the hops in train.arrays."
        ) from error


def _open_group(root: Any, location: str, arrays: list[str], hop_axis: int | None) -> Store:
    def first(*names: str) -> Matrix | None:
        for name in names:
            if isinstance(array := root.get(name), zarr.Array):
                return ZarrMatrix(array, f"{location}/{name}")
        return None

    hops, names = [], arrays or _hop_names(root, location)
    for name in names:
        if not isinstance(array := root.get(name), zarr.Array):
            raise InputError(f"{location} has no array named {name}. Correct train.arrays.")
        hops += _hops_of(array, f"{location}/{name}", hop_axis)
    ids = first(*ID_NAMES, *_row_dimension(root[names[0]], hop_axis))
    forms = SPLIT_FORMS if ids else SPLIT_FORMS + ID_FORMS
    spellings = [(form.format(word), split) for form in forms for word, split in SPLIT_WORDS.items()]
    splits = {split: first(*(name for name, means in spellings if means == split)) for split in SPLITS}
    if not any(splits.values()):
        splits = {SPLIT_COLUMN: first("split", "splits")}
    found = {name: rows for name, rows in splits.items() if rows is not None}
    store = Store(location, _checked(hops), first(*LABEL_NAMES), found, ids)
    if store.node_ids and store.node_ids.shape != (store.rows,):
        raise InputError(
            f"{store.node_ids.name} has shape {store.node_ids.shape}, but the hops have {store.rows:,} rows. "
            "Give one id for each row."
        )
    return store


def _hop_names(root: Any, location: str) -> list[str]:
    """The one family of arrays whose names differ only in a number, in numeric order: x, x1, x2, x10."""
    families, shapes = defaultdict(list), {}
    for name, array in root.arrays():
        if array.ndim in (2, 3) and not NOT_HOPS.fullmatch(name):
            families[re.sub(r"[_-]?\d+", "", name)].append(name)
            shapes[name] = array.shape
    likely = [names for names in families.values() if len(names) > 1] or list(families.values())
    # Beside x1 and x2, an array of their shape may well be hop 0.
    if len(likely) != 1 or any(shapes[name] == shapes[likely[0][0]] for name in shapes.keys() - likely[0]):
        found = ", ".join(sorted(shapes)) or "none can be listed at its top level"
        raise InputError(
            f"It is unclear which arrays of {location} are the hops ({found}). "
            "Name them, hop 0 first, as in train.arrays=[x0,x1]."
        )
    return sorted(likely[0], key=lambda name: [int(number) for number in re.findall(r"\d+", name)])


def _hops_of(array: Any, name: str, hop_axis: int | None) -> list[Matrix]:
    if array.ndim not in (2, 3) or array.dtype.kind not in "biuf" or not array.size:
        raise InputError(
            f"{name} is {array.dtype} of shape {array.shape}. Hops are numbers, in two or three dimensions."
        )
    if not is_url(name):
        warn_of_absent_chunks(array, name)
    if array.ndim == 2:
        return [ZarrMatrix(array, name)]
    axis = _hop_axis(array, name) if hop_axis is None else hop_axis
    return [ZarrMatrix(array, name, (axis, index)) for index in range(array.shape[axis])]


def _dimensions(array: Any) -> list[str]:
    names = getattr(array.metadata, "dimension_names", None) or array.attrs.get("_ARRAY_DIMENSIONS", ())
    return [str(name) for name in names]


def _row_dimension(array: Any, hop_axis: int | None) -> list[str]:
    """Its name, if it has one. Under that name xarray keeps the rows' coordinate."""
    names = _dimensions(array)
    if len(names) == 3:
        del names[_hop_axis(array, array.path) if hop_axis is None else hop_axis]
    return names[:1]


def _hop_axis(array: Any, name: str) -> int:
    """The dimension named as hops, or else the shortest if that is one of the first two."""
    for axis, dimension in enumerate(_dimensions(array)):
        if dimension.lower() in HOP_DIMENSIONS:
            return axis
    shortest = min(array.shape)
    if array.shape.count(shortest) > 1 or array.shape[2] == shortest:
        raise InputError(
            f"{name} has shape {array.shape}: it is unclear which axis is the hops. Set train.hop_axis."
        )
    return array.shape.index(shortest)


def _checked(hops: list[Matrix]) -> list[Matrix]:
    for hop in hops:
        if hop.shape != hops[0].shape:
            raise InputError(
                f"{hop.name} has shape {hop.shape}, but {hops[0].name} has {hops[0].shape}. "
                "Hops share one shape: name the right arrays in train.arrays."
            )
    return hops
