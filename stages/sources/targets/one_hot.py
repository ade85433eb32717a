"""Tells one class a node, written as a column of 0 and 1 for each class, from several tasks."""

import numpy as np

from hopstream.stages.dataset import Rows
from hopstream.stages.file_settings import LabelFile
from hopstream.stages.sources.formats.arrays.views import MappedRows, small_batches
from hopstream.stages.sources.join.blocks import Conversions
from hopstream.stages.sources.join.listing import placed_batches
from hopstream.stages.sources.targets.label_arrays import NamedRows, surveyed
from hopstream.storage.errors import InputError
from hopstream.storage.labels.classes import are_indices
from hopstream.storage.labels.coding import require_both_answers


def classes_or_tasks(flags: Rows, names: list[str] | None, file: LabelFile, cache: Conversions) -> NamedRows:
    """`flags` is (nodes, columns)."""

    def survey() -> list[int]:
        if not (used := [] if file.kind == "multilabel" else _used_columns(flags, names, file.kind)):
            require_both_answers(small_batches(flags), flags.name, certain=file.unknown is not None)
        return used

    if not (used := surveyed(flags, file.kind, survey, cache)):
        return flags, names
    columns = np.arange(flags.shape[1])
    if names is None and not are_indices(used):  # such as the empty first column of classes counted from 1
        columns, names = np.array(used), list(map(str, used))

    def classes(batch: np.ndarray) -> np.ndarray:
        marked = batch[:, columns] == 1
        return np.where(marked.any(axis=1), marked.argmax(axis=1), -1).astype(np.int32)

    return MappedRows(flags, classes, "one-hot"), names


def _used_columns(flags: Rows, names: list[str] | None, kind: str) -> list[int]:
    """The columns that some node has, if the nodes have one class each. None of them for tasks."""
    used, unmarked = np.zeros(flags.shape[1], bool), 0
    for batch, place in placed_batches(flags):
        ones, zeros = batch == 1, batch == 0
        if (bad := np.argwhere(~(ones | zeros | (batch == -1) | np.isnan(batch)))).size:
            raise InputError(
                f"{place(bad[0, 0])} has the label {batch[tuple(bad[0])]:g}. Use 0, 1, and -1 or NaN where "
                "it is unknown, or set source.labels.kind=number for several amounts."
            )
        marks, answers = ones.sum(axis=1), (ones | zeros).sum(axis=1)
        if kind == "class" and (several := np.flatnonzero(marks > 1)).size:
            together = " and ".join(
                names[i] if names else str(i) for i in np.flatnonzero(ones[several[0]])[:2]
            )
            raise InputError(
                f"{flags.name} marks both columns {together} for a node. Mark one class for each, or set "
                "source.labels.kind=multilabel."
            )
        if kind != "class" and ((marks > 1) | ((answers > 0) & (answers < flags.shape[1]))).any():
            return []
        used |= ones.any(axis=0)
        unmarked += int(((marks == 0) & (answers > 0)).sum())
    if kind == "class" and not used.any():
        raise InputError(f"{flags.name} labels no node. Mark each labelled node's class with a 1.")
    if kind != "class" and unmarked and used.any():
        raise InputError(
            f"{flags.name} marks at most one column for each node, and none for {unmarked:,}. Set "
            "source.labels.kind=class if the columns are classes and those nodes are unlabelled, or "
            "source.labels.kind=multilabel if each column is a task of its own."
        )
    return np.flatnonzero(used).tolist()
