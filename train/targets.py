"""Labels and splits: from the store or the user, checked, and read only for the rows asked for."""

import logging
from dataclasses import dataclass
from typing import Any

import numpy as np
import xxhash

from hopstream.storage.errors import InputError
from hopstream.storage.store import SPLITS
from hopstream.storage.targets import class_indices, stratified_roles
from hopstream.training.matrices import Matrix, read_all, spans
from hopstream.training.stores import SPLIT_COLUMN, SPLIT_WORDS, Store

log = logging.getLogger("hopstream")


@dataclass(frozen=True)
class Targets:
    """Labels and splits that take the place of a store's own.

    `labels` has a class index or name for each row of the store, or is (rows, tasks) of 0 and 1; -1 and NaN
    mean unknown. `splits` maps train, valid and perhaps test to row positions or boolean masks.
    `seed` is that of the stratified split that is used if neither this nor the store has any.
    """

    labels: np.ndarray | None = None
    splits: dict[str, np.ndarray] | None = None
    class_names: list[str] | None = None
    seed: int = 0


def replaces_any(targets: Targets | None) -> bool:
    return targets is not None and (targets.labels is not None or bool(targets.splits))


def targets_identity(store: Store, targets: Targets | None) -> Any:
    targets = targets or Targets()
    own_labels = store.labels.identity if store.labels else None
    return {
        "labels": own_labels if targets.labels is None else _digest(targets.labels),
        "splits": {name: _digest(rows) for name, rows in (targets.splits or {}).items()}
        or {name: rows.identity for name, rows in store.splits.items()}
        or targets.seed,
        "class_names": targets.class_names,
    }


def _digest(values: np.ndarray) -> str:
    values = np.asarray(values)
    content = repr(values.tolist()).encode() if values.dtype.kind in "OT" else values.tobytes()
    return f"{values.dtype}{values.shape}{xxhash.xxh3_64_hexdigest(content)}"


class Labels:
    """Class indices as int32, or tasks as int8 columns; -1 is unknown."""

    def __init__(self, store: Store, targets: Targets | None = None) -> None:
        targets = targets or Targets()
        self._stored, self._values = store.labels, None
        if targets.labels is not None:
            self.name, names = "source.labels", None
            self._values, found = _coded(np.asarray(targets.labels), self.name, store)
        elif store.labels is None:
            raise InputError(
                f"{store.location} has no labels. Give them as source.labels, or as an array named `labels`."
            )
        else:
            self.name, names, found = store.labels.name, store.labels.attributes.get("class_names"), None
            if not store.description:
                self._values, found = _coded(_unmasked(store.labels), self.name, store)
        self.class_names: list[str] | None = found or targets.class_names or names
        held: Any = self._stored if self._values is None else self._values
        self.multilabel = len(held.shape) == 2
        if self.multilabel:
            self.classes: int = held.shape[1]
        elif self._values is None:
            self.classes = held.attributes["classes"]
        else:
            self.classes = max(int(held.max(initial=0)) + 1, len(self.class_names or ()))
        if self.class_names and len(self.class_names) != self.classes:
            raise InputError(
                f"{self.name} has {self.classes} classes but {len(self.class_names)} class names. "
                "Name them all."
            )

    def take(self, rows: np.ndarray) -> np.ndarray:
        """The labels of ascending `rows`."""
        if self._values is not None:
            return self._values[rows]
        assert self._stored is not None
        return self._stored.take(rows)


def _unmasked(labels: Matrix) -> np.ndarray:
    """Where xarray saves NaN as an integer, it names that integer in `_FillValue`."""
    values = read_all(labels)
    if values.dtype.kind in "iu" and "_FillValue" in labels.attributes:
        return np.where(values == labels.attributes["_FillValue"], np.int64(-1), values)
    return values


def _coded(values: np.ndarray, name: str, store: Store) -> tuple[np.ndarray, list[str] | None]:
    if values.ndim not in (1, 2) or len(values) != store.rows:
        raise InputError(
            f"{name} has shape {values.shape}, but {store.location} has {store.rows:,} rows. "
            "Give one label, or one row of 0 and 1, for each."
        )
    if values.ndim == 2 and values.shape[1] == 1:
        values = values[:, 0]
    if values.dtype.kind in "OSTU" and values.ndim == 1:
        text = np.char.decode(values) if values.dtype.kind == "S" else values
        names, codes = np.unique(text.astype(np.dtypes.StringDType()), return_inverse=True)
        blank = int(names[0] == "")
        return (codes - blank).astype(np.int32), names[blank:].tolist()
    found = ["False", "True"] if values.dtype == bool and values.ndim == 1 else None
    values = class_indices(values, name)
    if values.ndim == 2 and ((values == 1).sum(axis=1) <= 1).all():
        log.warning(
            "%s is read as %d separate tasks, though no row has two. If it is one-hot, give class indices.",
            name,
            values.shape[1],
        )
    return values, found


def read_splits(store: Store, targets: Targets | None, labels: Labels) -> dict[str, np.ndarray]:
    """Ascending, disjoint row positions for train, valid and test. Only test may be empty."""
    if targets and targets.splits:
        where, given = "source.splits", targets.splits
    elif SPLIT_COLUMN in store.splits:
        where, given = store.location, _masks_of(store.splits[SPLIT_COLUMN], store)
    elif store.splits:
        where, given = store.location, {name: read_all(rows) for name, rows in store.splits.items()}
    else:
        log.info("%s has no splits: using a seeded, stratified 60/20/20.", store.location)
        where, given = labels.name, _default_splits(labels, store.rows, targets.seed if targets else 0)
    if unknown := set(given) - set(SPLITS):
        raise InputError(f"{where} has a split named {min(unknown)}. Name them train, valid and test.")
    splits = {
        name: positions(np.asarray(given.get(name, [])), store.rows, f"The {name} split of {where}")
        for name in SPLITS
    }
    for name in ("train", "valid"):
        if not len(splits[name]):
            raise InputError(f"The {name} split of {where} is missing or empty. Give it in source.splits.")
    for first, second in (("train", "valid"), ("train", "test"), ("valid", "test")):
        if len(shared := np.intersect1d(splits[first], splits[second], assume_unique=True)):
            raise InputError(
                f"The {first} and {second} splits of {where} share {len(shared):,} rows, such as row "
                f"{shared[0]:,}. Put each node in one split."
            )
    return splits


def _masks_of(column: Matrix, store: Store) -> dict[str, np.ndarray]:
    if column.dtype.kind not in "OSTU" or column.shape != (store.rows,):
        raise InputError(
            f"{column.name} does not name each row's split in words. Give the splits as source.splits."
        )
    codes, names = _coded(read_all(column), column.name, store)
    words = [name.lower() for name in names or ()]
    if unknown := set(words).difference(*SPLIT_WORDS.values()):
        raise InputError(
            f"{column.name} holds {min(unknown)[:80]!r}. Write train, valid or test, or nothing."
        )
    return {
        split: np.isin(codes, [code for code, word in enumerate(words) if word in spellings])
        for split, spellings in SPLIT_WORDS.items()
    }


def positions(values: np.ndarray, rows: int, name: str) -> np.ndarray:
    """A split, given as row positions or as a mask, as ascending positions."""
    if not values.size:
        return np.empty(0, np.int64)
    if values.ndim == 2 and values.shape[1] == 1:
        values = values[:, 0]
    if values.ndim != 1 or values.dtype.kind not in "biu" or (values.dtype == bool and len(values) != rows):
        raise InputError(
            f"{name} is {values.dtype} of shape {values.shape}. "
            f"Give a list of row positions, or a mask of {rows:,} booleans."
        )
    if len(values) == rows and values.min() >= 0 and values.max() <= 1:
        return np.flatnonzero(values)
    if values.min() < 0 or values.max() >= rows:
        wrong = values.min() if values.min() < 0 else values.max()
        raise InputError(
            f"{name} names row {wrong:,}, but the rows are 0 to {rows - 1:,}. Correct the split."
        )
    ordered = np.sort(values).astype(np.int64, copy=False)
    if len(repeats := np.flatnonzero(ordered[1:] == ordered[:-1])):
        raise InputError(f"{name} lists row {ordered[repeats[0]]:,} twice. List each row once.")
    return ordered


def _default_splits(labels: Labels, rows: int, seed: int) -> dict[str, np.ndarray]:
    dealt = stratified_roles(lambda size: map(labels.take, spans(rows, size)), labels.classes, seed)
    roles = np.concatenate(list(dealt))
    return {name: roles == role for role, name in enumerate(SPLITS)}
