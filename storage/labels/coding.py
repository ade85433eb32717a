"""How labels and splits are coded, alike for the stages that store them and the trainer that reads them."""

import math
from collections.abc import Iterable
from functools import reduce
from typing import Any

import numpy as np

from hopstream.storage.errors import InputError

MAX_CLASSES = 100_000
# A node's role is a position in SPLITS, or this.
NO_SPLIT = -1
DEFAULT_SHARES = (0.6, 0.2)  # train and valid; the rest is test
# Sums of amounts are propagated as float32, and their squares must stay finite in float64.
LARGEST_AMOUNT = 1e30


class LabelKind:
    """How a label array is read. This base is for shape (rows,): a class index each, or -1 if unknown."""

    dtype: type = np.int32
    unknown: float = -1
    largest = MAX_CLASSES - 1
    seed_terms = 1  # the columns of `seeds` for each class
    noun, plural, agreement = "class", "classes", "have the same label"

    def counted(self, columns: int) -> str:
        return f"{columns:,} {self.noun if columns == 1 else self.plural}"

    def coded(self, values: np.ndarray, name: str, first_row: int = 0) -> np.ndarray:
        """Checked labels, in this kind's shape and type. `name` and `first_row` are for messages."""
        return class_indices(values, name, first_row)

    def columns(self, labels: np.ndarray) -> int:
        """How many classes these labels show that there are at least."""
        return int(labels.max()) + 1

    def known(self, labels: np.ndarray) -> np.ndarray:
        """Whether each row has a label."""
        return labels >= 0

    def strata(self, labels: np.ndarray) -> np.ndarray:
        """The group within which each row's split is drawn; -1 for an unlabelled row."""
        return labels

    def indicators(self, labels: np.ndarray, columns: range) -> np.ndarray:
        """(rows, columns) booleans: whether each row has each of these classes."""
        return labels[:, None] == np.array(columns)

    def seeds(self, labels: np.ndarray, columns: range) -> np.ndarray:
        """These columns of what is propagated, as float32. An unknown label gives zeros."""
        return self.indicators(labels, columns).astype(np.float32)

    def agree(self, left: np.ndarray, right: np.ndarray) -> np.ndarray:
        """Whether rows have the same label, pair by pair."""
        return left == right


class ManyLabels(LabelKind):
    """Labels of shape (rows, tasks): 0, 1, or -1 if it is unknown."""

    dtype: type = np.int8
    largest = 1
    noun, plural, agreement = "task", "tasks", "share at least half of their labels"

    def columns(self, labels: np.ndarray) -> int:
        return labels.shape[1]

    def known(self, labels: np.ndarray) -> np.ndarray:
        return labels.max(axis=1) >= 0

    def strata(self, labels: np.ndarray) -> np.ndarray:
        return self.known(labels).astype(np.int8) - 1

    def indicators(self, labels: np.ndarray, columns: range) -> np.ndarray:
        return labels[:, columns] == 1

    def agree(self, left: np.ndarray, right: np.ndarray) -> np.ndarray:
        """Rows agree if they share half or more of their labels, in the tasks known for both."""
        either = ((left == 1) | (right == 1)) & (left >= 0) & (right >= 0)
        return 2 * ((left == 1) & (right == 1)).sum(axis=1) >= either.sum(axis=1)


class Amounts(ManyLabels):
    """Labels of shape (rows, targets): any number, or NaN if it is unknown."""

    dtype: type = np.float64
    unknown = np.nan
    seed_terms = 3
    noun, plural, agreement = "target", "targets", "are on the same side of the median"

    def coded(self, values: np.ndarray, name: str, first_row: int = 0) -> np.ndarray:
        if values.dtype.kind not in "biuf":
            raise InputError(f"{name} holds {values.dtype} values. Save the amounts as numbers.")
        values = values.astype(np.float64, copy=False).reshape(len(values), math.prod(values.shape[1:]))
        if (bad := np.argwhere(np.abs(values) > LARGEST_AMOUNT)).size:
            raise InputError(
                f"{name}: row {first_row + bad[0, 0]:,} (counting from 0) has the amount "
                f"{values[tuple(bad[0])]:g}. Keep amounts within ±{LARGEST_AMOUNT:g}, and unknown ones NaN."
            )
        return values

    def known(self, labels: np.ndarray) -> np.ndarray:
        return ~np.isnan(labels).all(axis=1)

    def seeds(self, labels: np.ndarray, columns: range) -> np.ndarray:
        """For each target: the amount, its asinh, and 1. Nothing is fitted, so no label affects another's."""
        terms = np.stack([labels, np.arcsinh(labels), ~np.isnan(labels)], axis=2)
        return np.nan_to_num(terms.reshape(-1, labels.shape[1] * self.seed_terms)[:, columns]).astype(
            np.float32
        )

    def agree(self, left: np.ndarray, right: np.ndarray) -> np.ndarray:
        """Rows agree if half or more of the targets known for both do."""
        both = ~np.isnan(left + right)
        middle = np.ma.median(np.ma.masked_invalid(np.concatenate([left, right])), axis=0).filled(0)
        return 2 * (both & ((left > middle) == (right > middle))).sum(axis=1) >= both.sum(axis=1)


ONE_CLASS, MANY_LABELS, AMOUNTS = LabelKind(), ManyLabels(), Amounts()


def label_kind(shape: tuple[int, ...], amounts: bool = False) -> LabelKind:
    """The kind of labels as they are given. A single column holds classes, unless it holds amounts."""
    return AMOUNTS if amounts else MANY_LABELS if shape[1:] > (1,) else ONE_CLASS


def kind_of(labels: Any) -> LabelKind:
    """The kind of an array of labels that are coded already. Only amounts are then floats."""
    return label_kind(labels.shape, labels.dtype.kind == "f")


def known(labels: np.ndarray) -> np.ndarray:
    return kind_of(labels).known(labels)


def class_indices(values: np.ndarray, name: str, first_row: int = 0) -> np.ndarray:
    """Checked labels, in the shape and type of their kind. NaN becomes -1."""
    kind = label_kind(values.shape)
    if values.dtype.kind not in "biuf":
        raise InputError(f"{name} holds {values.dtype} values. Save the labels as class numbers.")
    values, largest = values.reshape(-1) if kind is ONE_CLASS else values, kind.largest
    if values.dtype.kind == "f":
        values = np.where(np.isnan(values), -1, values)
    bad = (values < np.int64(-1)) | (values > np.int64(largest))
    if values.dtype.kind == "f":
        bad |= values != np.floor(values)
    if bad.any():
        place = np.unravel_index(bad.argmax(), bad.shape)
        amounts = " Give amounts as source.labels, with kind=number." * (values.dtype.kind == "f")
        raise InputError(
            f"{name}: row {first_row + place[0]:,} (counting from 0) has the label {values[place]:g}. "
            f"Use whole numbers from 0 to {largest:,}, and -1 or NaN where the label is unknown.{amounts}"
        )
    return values.astype(kind.dtype)


def require_both_answers(batches: Iterable[np.ndarray], name: str, certain: bool = False) -> None:
    """Refuse tasks that are never 0, on which always saying yes is perfect. If `certain`, only if all are."""
    counts = (np.stack([batch == 0, batch == 1]).sum(axis=1) for batch in batches)
    zeros, ones = reduce(np.add, counts)
    suspect = (zeros == 0) & (ones >= (1 if not zeros.any() else math.inf if certain else 20))
    if suspect.any():
        raise InputError(
            f"{name}: task {suspect.argmax()} (counting from 0) has 1 but never 0, and -1 or an empty cell "
            "means unlabelled. Write 0 for no; or, if -1 means no, set source.labels.unknown=[]."
        )
