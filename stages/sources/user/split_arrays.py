"""Splits given as arrays."""

from hopstream.stages.dataset import Rows
from hopstream.stages.source_settings import NodeFile
from hopstream.stages.sources.formats import find_format
from hopstream.stages.sources.formats.arrays import MappedRows, small_batches
from hopstream.stages.sources.formats.matrices import open_array
from hopstream.storage.errors import InputError
from hopstream.storage.splits import is_numeric_mask, roles_of_words, split_of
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
    roles = MappedRows(named, lambda batch: roles_of_words(batch, named.name), "roles")
    return {split: mask_of(roles, split) for split in SPLITS}


def mask_of(roles: Rows, split: str) -> Rows:
    """(nodes,) bool from `roles`, which holds each node's index into `SPLITS`."""
    return MappedRows(roles, lambda batch: batch == SPLITS.index(split), split)


def as_mask_or_ids(rows: Rows, nodes: int) -> Rows:
    """A mask that was saved as 0 and 1 becomes boolean. Any other array stays as it is."""
    if is_numeric_mask(rows.dtype, rows.shape[0], nodes, small_batches(rows)):
        return MappedRows(rows, lambda batch: batch != 0, "mask")
    return rows
