"""The sizes that a plan needs and that no header gives, counted from an opened source."""

import math
from dataclasses import replace

import numpy as np

from hopstream.stages.dataset import Dataset, Rows, Sizes
from hopstream.stages.sources.formats.arrays.views import numbered_batches, small_batches
from hopstream.storage.labels.coding import DEFAULT_SHARES, LabelKind
from hopstream.training.models.appnp import SPARSE_BELOW


def counted(sizes: Sizes, dataset: Dataset) -> Sizes:
    """`sizes` with the classes, and the rows that are kept, in any split and in the training split."""
    if dataset.kept and sizes.kept_rows is None:
        sizes = replace(sizes, kept_rows=_listed(dataset.kept))
    if dataset.splits:
        listed = {name: _listed(rows) for name, rows in dataset.splits.items()}
        sizes = replace(sizes, split_rows=sum(listed.values()), train_rows=listed.get("train"))
    if dataset.labels and not (dataset.splits and max(sizes.classes, sizes.tasks) > 1):
        labelled, classes = _labelled_and_classes(dataset.labels, dataset.label_kind)
        sizes = replace(sizes, classes=max(classes, sizes.classes))
        if not dataset.splits:  # the default split rounds each class's share
            train_rows = math.ceil(DEFAULT_SHARES[0] * labelled + classes / 2)
            sizes = replace(sizes, split_rows=labelled, train_rows=train_rows)
    return sizes


def sparse_values(features: Rows) -> int | None:
    """How many are non-zero; None unless under half the limit for sparse storage, to leave a margin."""
    filled = sum(int(np.count_nonzero(batch)) for batch in small_batches(features))
    return filled if filled < SPARSE_BELOW / 2 * math.prod(features.shape) else None


def _listed(rows: Rows) -> int:
    if rows.dtype != np.bool_:
        return rows.shape[0]
    return sum(int(np.count_nonzero(batch)) for batch in small_batches(rows))


def _labelled_and_classes(labels: Rows, kind: LabelKind) -> tuple[int, int]:
    labelled = classes = 0
    for first, batch in numbered_batches(labels):
        values = kind.coded(batch, labels.name, first)
        labelled, classes = labelled + int(kind.known(values).sum()), max(classes, kind.columns(values))
    return labelled, classes
