"""Splits given as arrays."""

import numpy as np

from hopstream.stages.dataset import Rows
from hopstream.stages.file_settings import NodeFile
from hopstream.stages.sources.formats import find_format
from hopstream.stages.sources.formats.arrays.matrices import open_array
from hopstream.stages.sources.formats.arrays.views import MappedRows, MemoryRows, small_batches
from hopstream.storage.errors import InputError
from hopstream.storage.labels.splits import is_numeric_mask, roles_of_words, split_of
from hopstream.storage.store import SPLITS


def arrays_of_splits(file: NodeFile) -> dict[str, Rows]:
    """From a file with an array for each split, or an array of each node's split name."""
    entry = find_format(file.path, "array")
    if entry and len(names := entry.array_keys(file.path)) > 1:
        keys = {split: key for key in names if (split := split_of(key))}
        if not {"train", "valid"} <= keys.keys() or len(keys) != sum(bool(split_of(key)) for key in names):
            raise InputError(
                f"{file.path} holds {', '.join(names)}. Name its arrays train, valid and test, or give "
                "source.splits.train, valid and test each a `path` and a `key`."
            )
        present = [split for split in SPLITS if split in keys]
        return {split: open_array(file.model_copy(update={"key": keys[split]})) for split in present}
    named = open_array(file)
    if named.dtype.kind not in "UST":
        raise InputError(
            f"{named.name} holds {named.dtype} values. Save the words train, valid and test, or set "
            "source.splits.train, valid and test to a file each."
        )
    roles = MappedRows(named, lambda batch: roles_of_words(batch, named.name).reshape(batch.shape), "roles")
    return {split: mask_of(roles, split) for split in SPLITS}


def mask_of(roles: Rows, split: str) -> Rows:
    """(nodes,) bool from `roles`, which holds each node's index into `SPLITS`."""
    return MappedRows(roles, lambda batch: batch == SPLITS.index(split), split)


def has_folds(rows: Rows) -> bool:
    return rows.shape[1:] > (1,)


def one_fold(rows: Rows, nodes: int, fold: int) -> Rows:
    """One of the masks or lists of ids that are the columns of an array, or its rows."""
    if not has_folds(rows):
        return rows
    height, width = rows.shape
    if height == width:
        raise InputError(f"{rows.name} is square, so its rows or its columns may be splits. Save only one.")
    by_column = height == nodes if nodes in rows.shape else width < height
    if fold >= (folds := width if by_column else height):
        raise InputError(f"{rows.name} holds {folds} split(s). Set source.fold to one from 0 to {folds - 1}.")
    if by_column:
        return MappedRows(rows, lambda batch: np.ascontiguousarray(batch[:, fold]), {"fold": fold})
    return MemoryRows(rows.name, next(rows.batches(fold, 1))[0], [rows.identity, {"fold": fold}])


def as_mask_or_ids(rows: Rows, nodes: int) -> Rows:
    """A mask that was saved as 0 and 1 becomes boolean. Any other array stays as it is."""
    if is_numeric_mask(rows.dtype, rows.shape[0], nodes, small_batches(rows)):
        return MappedRows(rows, lambda batch: batch != 0, "mask")
    return rows
