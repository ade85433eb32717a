"""Finds the columns of a table that give the labels away by themselves, on a sample of the nodes."""

import math
from contextlib import suppress
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hopstream.stages.dataset import Rows
from hopstream.stages.sources.formats.arrays.views import small_batches
from hopstream.stages.sources.formats.values.amounts import read_amounts
from hopstream.stages.sources.formats.values.shapes import are_empty
from hopstream.stages.sources.join.numbering import Numbering
from hopstream.stages.sources.join.opened import ColumnSelection
from hopstream.stages.sources.targets.annotations import with_nodes
from hopstream.storage.errors import InputError
from hopstream.storage.labels.coding import label_kind

# The bounds of the sample.
MOST_CELLS, MOST_ROWS, ROWS_IF_WIDE, MOST_TARGETS, CELL_CHARACTERS = 1 << 19, 1 << 14, 128, 16, 40
# Fewer nodes may match by chance.
LEAST_ROWS, LEAST_IN_CLASS, LEAST_WITH_VALUE = 50, 10, 3
# A column may make this share of the errors that always the same answer makes.
ERROR_SHARE = 0.01
CORRELATION, CHANCE = 0.9999, 1e-7
SEED = 0x1EA4  # not a small one, from which the data themselves may have been drawn


def leaking_columns(
    features: ColumnSelection, labels: Rows, amounts: bool, numbering: Numbering
) -> list[int]:
    size = min(MOST_ROWS, max(ROWS_IF_WIDE, MOST_CELLS // len(features.values)))
    drawn, answers = _drawn_labels(labels, amounts, size)
    if len(drawn) < LEAST_ROWS:
        return []
    names, pieces, found = list(map(str, features.values)), [], []
    listing = features.listing(lambda cells: pa.record_batch(cells.columns, names))
    for batch, nodes in with_nodes(listing, numbering):
        if (rows := np.flatnonzero(np.isin(nodes, drawn))).size:
            pieces.append(_short_texts(batch.values.take(rows).columns))
            found.append(nodes[rows])
    if not found:
        return []
    answers = answers[np.searchsorted(drawn, np.concatenate(found))]
    known = ~np.isnan(answers) if amounts else answers >= 0
    gives = _gives_amounts if amounts else _gives_classes

    def leaks(texts: tuple[Any, ...]) -> bool:
        codes, numbers = _codes_and_numbers(pa.concat_arrays(texts), features.table.decimal)
        targets = zip(answers.T, known.T, strict=True)
        return any(gives(codes[at], numbers[at], each[at]) for each, at in targets if at.sum() >= LEAST_ROWS)

    return [i for i, texts in zip(features.values, zip(*pieces, strict=True), strict=True) if leaks(texts)]


def _drawn_labels(labels: Rows, amounts: bool, size: int) -> tuple[np.ndarray, np.ndarray]:
    """About `size` labelled nodes, ascending, and their (nodes, targets) labels."""
    kind, random, first = label_kind(labels.shape, amounts), np.random.default_rng(SEED), 0
    labelled = sum(kind.known(kind.coded(batch, labels.name)).sum() for batch in small_batches(labels))
    nodes, answers = [], []
    for batch in (kind.coded(batch, labels.name) for batch in small_batches(labels)):
        rows = np.flatnonzero(kind.known(batch) & (labelled * random.random(len(batch)) < size))
        nodes.append(first + rows)
        answers.append(batch.reshape(len(batch), -1)[rows, :MOST_TARGETS])
        first += len(batch)
    return np.concatenate(nodes), np.concatenate(answers)


def _short_texts(columns: list[Any]) -> list[Any]:
    """With null for an empty cell. The columns are joined meanwhile, as a table may have thousands."""
    text = pc.utf8_slice_codeunits(pa.concat_arrays(list(map(_text, columns))), 0, CELL_CHARACTERS)
    text, rows = pc.if_else(are_empty(text), None, text), len(columns[0])
    return [text.slice(first, rows) for first in range(0, len(text), rows)]


def _text(cells: Any) -> Any:
    """A column that has no text form, such as one of lists, counts as empty."""
    with suppress(pa.ArrowException):
        return cells.cast(pa.string())
    return pa.nulls(len(cells), pa.string())


def _codes_and_numbers(cells: Any, decimal: str) -> tuple[np.ndarray, np.ndarray]:
    """A code for each distinct cell, with 0 for an empty one; and the amounts, which are all NaN for text."""
    codes = cells.dictionary_encode().indices.fill_null(-1).to_numpy().astype(np.int64) + 1
    with suppress(pa.ArrowException):
        return codes, cells.cast(pa.float64()).to_numpy(zero_copy_only=False)
    with suppress(InputError):
        return codes, read_amounts(cells, decimal, str)
    return codes, np.full(len(cells), np.nan)


def _gives_classes(codes: np.ndarray, numbers: np.ndarray, classes: np.ndarray) -> bool:
    sizes = np.bincount(classes)
    if (others := len(classes) - sizes.max()) < LEAST_IN_CLASS:
        return False
    # Rare values count as one, or ids would make no error.
    common = np.where(np.bincount(codes)[codes] < LEAST_WITH_VALUE, 0, codes + 1)
    by_range = _errors_by_value(codes, classes) + _changes_along(numbers, classes)
    errors = min(_errors_by_value(common, classes), by_range)
    return errors <= ERROR_SHARE * others or _is_filled_for_one(classes[codes > 0], sizes)


def _errors_by_value(groups: np.ndarray, classes: np.ndarray) -> int:
    """How many rows lack the commonest class of their group."""
    width = int(classes.max()) + 1
    pairs, counts = np.unique(groups * width + classes, return_counts=True)
    right = np.zeros(groups.max() + 1, np.int64)
    np.maximum.at(right, pairs // width, counts)
    return len(classes) - right.sum()


def _changes_along(numbers: np.ndarray, classes: np.ndarray) -> float:
    """How often the class changes along the sorted numbers, beyond once for each class."""
    present = np.count_nonzero(np.bincount(classes))
    if np.isnan(numbers).all() or _are_like_ids(numbers) or present * LEAST_IN_CLASS > len(classes):
        return math.inf
    return max(0, int(np.count_nonzero(np.diff(classes[np.argsort(numbers)])) - (present - 1)))


def _is_filled_for_one(filled: np.ndarray, sizes: np.ndarray) -> bool:
    """`filled` has the classes of the rows with a value. They must be half or more of one class."""
    if len(filled) < LEAST_IN_CLASS or np.ptp(filled):
        return False
    return 2 * len(filled) >= sizes[filled[0]] and (sizes[filled[0]] / sizes.sum()) ** len(filled) < CHANCE


def _gives_amounts(_: np.ndarray, numbers: np.ndarray, amounts: np.ndarray) -> bool:
    """Whether the numbers are the amounts in another unit or on another scale."""
    filled = np.isfinite(numbers)
    numbers, amounts = numbers[filled], amounts[filled]
    if 2 * len(numbers) < len(filled) or not _correlate(_ranks(numbers), _ranks(amounts)):
        return False
    return not _are_like_ids(numbers) or _correlate(numbers, amounts)


def _are_like_ids(numbers: np.ndarray) -> bool:
    """Those of a file that was sorted by label before it was numbered follow the labels too."""
    return bool((numbers == np.floor(numbers)).all()) and len(np.unique(numbers)) == len(numbers)


def _ranks(values: np.ndarray) -> np.ndarray:
    _, places, counts = np.unique(values, return_inverse=True, return_counts=True)
    return (counts.cumsum() - counts / 2)[places]


def _correlate(left: np.ndarray, right: np.ndarray) -> bool:
    return bool(np.ptp(left) and np.ptp(right)) and abs(np.corrcoef(left, right)[0, 1]) >= CORRELATION
