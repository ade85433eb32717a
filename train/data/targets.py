"""Labels and splits: from the store or the user, checked, and read only for the rows asked for."""

import logging
import math
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial, reduce
from typing import Any

import numpy as np
import xxhash

from hopstream.storage.errors import InputError
from hopstream.storage.labels.classes import MINUS_ONE, Classes, spellings_of
from hopstream.storage.labels.coding import MANY_LABELS, ONE_CLASS, label_kind, require_both_answers
from hopstream.storage.labels.default_split import ID_BATCH_ROWS, drawn_roles, roles_by_id
from hopstream.storage.labels.splits import is_numeric_mask, roles_of_words
from hopstream.storage.store import SPLITS
from hopstream.training.data.matrices import Matrix, MemoryMatrix, in_pieces, spans
from hopstream.training.data.store import SPLIT_COLUMN, Store

log = logging.getLogger("hopstream")

BATCH_VALUES = 1 << 18


@dataclass(frozen=True)
class Targets:
    """Labels and splits that take the place of a store's own.

    `labels` has a class index or name for each row of the store, or is (rows, tasks) of 0 and 1; -1 and NaN
    mean unknown. With `amounts`, it has one or several numbers for each row, and only NaN means unknown.
    `splits` maps train, valid and perhaps test to row positions or boolean masks.
    `seed` is that of the stratified split that is used if neither this nor the store has any. It follows
    a hash of the ids, unless it is `drawn` as versions 0.1 and 0.2 drew it.
    """

    labels: np.ndarray | None = None
    splits: dict[str, np.ndarray] | None = None
    class_names: list[str] | None = None
    seed: int = 0
    amounts: bool = False
    drawn: bool = False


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
    } | ({"amounts": True} if targets.amounts else {})


def _digest(values: np.ndarray) -> str:
    values = np.asarray(values)
    content = repr(values.tolist()).encode() if values.dtype.kind in "OT" else values.tobytes()
    return f"{values.dtype}{values.shape}{xxhash.xxh3_64_hexdigest(content)}"


def _batches(matrix: Matrix) -> Iterator[tuple[int, np.ndarray]]:
    """All the rows, each batch with the number of its first."""
    for rows in spans(matrix.shape[0], _batch_rows(matrix)):
        yield int(rows[0]), matrix.take(rows)


def _batch_rows(matrix: Matrix) -> int:
    return max(1, BATCH_VALUES // max(1, math.prod(matrix.shape[1:])))


class Labels:
    """Classes, tasks or amounts, coded by their `kind` as they are read."""

    def __init__(self, store: Store, targets: Targets | None = None) -> None:
        targets = targets or Targets()
        matrix = store.labels if targets.labels is None else MemoryMatrix("source.labels", targets.labels)
        if matrix is None:
            raise InputError(
                f"{store.location} has no labels. Give them as source.labels, or as an array named `labels`."
            )
        if len(matrix.shape) not in (1, 2) or matrix.shape[0] != store.rows or 0 in matrix.shape:
            raise InputError(
                f"{matrix.name} has shape {matrix.shape}, but {store.location} has {store.rows:,} rows. "
                "Give one label, or one row of 0 and 1, for each."
            )
        is_ours = matrix is store.labels and store.schema is not None
        self.amounts = matrix.dtype.kind == "f" if is_ours else targets.amounts
        self._matrix, self.name, self.kind = matrix, matrix.name, label_kind(matrix.shape, self.amounts)
        self.multilabel = self.kind is MANY_LABELS
        self._spellings: Classes | None = None
        found = None
        if is_ours:
            count = matrix.attributes["classes"]
        elif self.amounts:
            count = math.prod(matrix.shape[1:])
        elif matrix.dtype.kind in "OSTU" and not self.multilabel:
            count, found = self._code_text()
        else:
            count = self._count_classes()
            found = ["False", "True"] if matrix.dtype == bool and not self.multilabel else None
        self.class_names: list[str] | None = (
            found or targets.class_names or matrix.attributes.get("class_names")
        )
        self.classes: int = count if self.multilabel else max(count, len(self.class_names or ()))
        if self.class_names and len(self.class_names) != self.classes:
            raise InputError(
                f"{self.name} has {self.classes} classes but {len(self.class_names)} class names. "
                "Name them all."
            )

    def _code_text(self) -> tuple[int, list[str] | None]:
        self._spellings = Classes(self.name)
        for first, batch in _batches(self._matrix):
            self._spellings.codes(*spellings_of(batch), partial(_place, self.name, first))
        with _as_source_labels():
            self._class_of_code, names = self._spellings.settle()
        return int(self._class_of_code.max()) + 1, names

    def _count_classes(self) -> int:
        def batches() -> Iterator[np.ndarray]:
            return (self._coded(batch, first) for first, batch in _batches(self._matrix))

        if not self.multilabel:
            found = reduce(np.union1d, batches(), np.zeros(1, np.int32))
            if (largest := int(found[-1])) > 2 * len(found):
                message = "%s has labels up to %d, and most lower ones never occur. Write -1 for unlabelled."
                log.warning(message, self.name, largest)
            return largest + 1
        tasks, most_in_a_row = self._matrix.shape[1], max((each == 1).sum(axis=1).max() for each in batches())
        with _as_source_labels():
            require_both_answers(batches(), self.name, certain=True)
        if most_in_a_row <= 1:
            reading = f"{self.name} is read as {tasks} separate tasks, though no row has two."
            log.warning("%s If it is one-hot, give class indices.", reading)
        return tasks

    def require_clear_minus_one(self) -> None:
        """In a foreign store with no split, -1 may be a class or mean unlabelled."""
        if self.kind is ONE_CLASS and self.classes == 2 and self._matrix.attributes.get("_FillValue") != -1:
            spelled = self._spellings and self._spellings.has_doubtful_minus_one
            is_signed = self._matrix.dtype.kind in "if" and not self.class_names
            if spelled or (is_signed and any((batch == -1).any() for _, batch in _batches(self._matrix))):
                with _as_source_labels():
                    raise InputError(f"{self.name} {MINUS_ONE}")

    def _coded(self, values: np.ndarray, first_row: int = 0) -> np.ndarray:
        if self._spellings:
            return self._class_of_code[self._spellings.codes(*spellings_of(values), str)]
        # Where xarray saves NaN as an integer, it names that integer in `_FillValue`.
        if values.dtype.kind in "iu" and (fill := self._matrix.attributes.get("_FillValue")) is not None:
            values = np.where(values == fill, np.array(self.kind.unknown), values)
        return self.kind.coded(values, self.name, first_row)

    def take(self, rows: np.ndarray) -> np.ndarray:
        """The labels of ascending `rows`."""
        return in_pieces(lambda piece: self._coded(self._matrix.take(piece)), rows, _batch_rows(self._matrix))


@contextmanager
def _as_source_labels() -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(f"{error} That setting needs the array itself as source.labels.") from None


def _place(name: str, first: int, row: int) -> str:
    return f"{name}, row {first + row:,} (counting from 0)"


def read_splits(store: Store, targets: Targets | None, labels: Labels) -> dict[str, np.ndarray]:
    """Ascending, disjoint row positions for train, valid and test. Only test may be empty."""
    where, given = store.location, store.splits
    if targets and targets.splits:
        where = "source.splits"
        given = {name: MemoryMatrix(where, rows) for name, rows in targets.splits.items()}
    if given is store.splits and SPLIT_COLUMN in given:
        splits = _positions_by_role(_named_roles(given[SPLIT_COLUMN], store.rows))
    elif unknown := set(given) - set(SPLITS):
        raise InputError(f"{where} has a split named {min(unknown)}. Name them train, valid and test.")
    elif given:
        splits = {
            name: _positions(given.get(name), store.rows, f"The {name} split of {where}") for name in SPLITS
        }
    else:
        if store.schema is None and not replaces_any(targets):
            labels.require_clear_minus_one()
        where, splits = labels.name, _positions_by_role(_default_roles(store, labels, targets or Targets()))
        if not len(splits["valid"]):
            raise InputError(
                f"{where} has no class with three labelled nodes, so it cannot be split. Check the labels, "
                "or give source.splits."
            )
        if unlabelled := store.rows - sum(map(len, splits.values())):
            log.info("%s leaves %s of %s nodes unlabelled.", where, f"{unlabelled:,}", f"{store.rows:,}")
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


def _default_roles(store: Store, labels: Labels, targets: Targets) -> Iterator[np.ndarray]:
    if targets.drawn:
        return drawn_roles(
            lambda size: map(labels.take, spans(store.rows, size)), labels.classes, targets.seed
        )

    def with_ids() -> Iterator[tuple[np.ndarray, np.ndarray]]:
        return ((labels.take(rows), store.ids(rows)) for rows in spans(store.rows, ID_BATCH_ROWS))

    return roles_by_id(with_ids, labels.classes, targets.seed)


def _named_roles(column: Matrix, rows: int) -> Iterator[np.ndarray]:
    if column.dtype.kind not in "OSTU" or column.shape != (rows,):
        raise InputError(
            f"{column.name} does not name each row's split in words. Give the splits as source.splits."
        )
    return (roles_of_words(batch, column.name) for _, batch in _batches(column))


def _positions_by_role(batches: Iterable[np.ndarray]) -> dict[str, np.ndarray]:
    found: dict[str, list[np.ndarray]] = {name: [] for name in SPLITS}
    first = 0
    for roles in batches:
        for role, name in enumerate(SPLITS):
            found[name].append(first + np.flatnonzero(roles == role))
        first += len(roles)
    return {name: np.concatenate(pieces) for name, pieces in found.items()}


def _positions(split: Matrix | None, rows: int, name: str) -> np.ndarray:
    """A split, given as row positions or as a mask, as ascending positions."""
    if split is None or 0 in split.shape:
        return np.empty(0, np.int64)
    is_list = split.shape[1:] in ((), (1,)) and len(split.shape) > 0
    if is_list and (
        (split.dtype == bool and split.shape[0] == rows)
        or is_numeric_mask(split.dtype, split.shape[0], rows, (batch for _, batch in _batches(split)))
    ):
        return np.concatenate([first + np.flatnonzero(batch) for first, batch in _batches(split)])
    if not is_list or split.dtype.kind not in "iu":
        raise InputError(
            f"{name} is {split.dtype} of shape {split.shape}. "
            f"Give a list of row positions, or a mask of {rows:,} booleans."
        )
    ordered = np.sort(split.take(np.arange(split.shape[0])).reshape(-1))
    if ordered[0] < 0 or ordered[-1] >= rows:
        wrong = ordered[0] if ordered[0] < 0 else ordered[-1]
        raise InputError(
            f"{name} names row {wrong:,}, but the rows are 0 to {rows - 1:,}. Correct the split."
        )
    if len(repeats := np.flatnonzero(ordered[1:] == ordered[:-1])):
        raise InputError(f"{name} lists row {ordered[repeats[0]]:,} twice. List each row once.")
    return ordered.astype(np.int64, copy=False)
