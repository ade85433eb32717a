"""The words for splits, and splits given as arrays."""

import re
from collections.abc import Callable

import numpy as np

from hopstream.stages.sources.archives import array_names
from hopstream.stages.sources.arrays import MappedRows, modest_batches
from hopstream.stages.sources.base import Rows
from hopstream.stages.sources.matrices import open_array
from hopstream.stages.sources.settings import NodeFile
from hopstream.storage.errors import InputError
from hopstream.storage.store import SPLITS
from hopstream.storage.targets import NO_SPLIT

SPLIT_WORDS = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("valid", "val", "validation", "dev"), "valid"),
    **dict.fromkeys(("test", "testing"), "test"),
}
UNUSED_WORDS = ("", "none", "na", "n/a", "nan", "null", "unused", "unlabeled", "unlabelled", "-")


def split_of(name: str) -> str | None:
    """The split that a column or array called train_mask, val_idx or the like stands for."""
    return SPLIT_WORDS.get(re.sub(r"[\W_]|mask|idx|index|ids|nodes|^is", "", name.lower()))


def role_of_word(word: str, place: Callable[[], str]) -> int:
    spelled = word.strip().lower()
    if spelled in UNUSED_WORDS:
        return NO_SPLIT
    if spelled not in SPLIT_WORDS:
        raise InputError(f"{place()}: {word[:80]!r} is not a split. Write train, valid or test, or nothing.")
    return SPLITS.index(SPLIT_WORDS[spelled])


def arrays_of_splits(file: NodeFile) -> dict[str, Rows]:
    """From an .npz with an array for each split, or an array of each node's split name."""
    if file.path.suffix.lower() == ".npz" and len(names := array_names(file.path)) > 1:
        keys = {split: key for key in names if (split := split_of(key))}
        if not {"train", "valid"} <= keys.keys() or len(keys) != sum(bool(split_of(key)) for key in names):
            raise InputError(
                f"{file.path} holds {', '.join(names)}. Name its arrays train, valid and test, or give "
                "source.splits.train, valid and test each a `path` and a `key`."
            )
        return {
            split: open_array(file.model_copy(update={"key": keys[split]}))
            for split in SPLITS
            if split in keys
        }
    named = open_array(file)
    if named.dtype.kind not in "UST":
        raise InputError(
            f"{named.name} holds {named.dtype} values. Save the words train, valid and test, or set "
            "source.splits.train, valid and test to a file each."
        )

    def roles(batch: np.ndarray) -> np.ndarray:
        spellings, indices = np.unique(batch.reshape(-1), return_inverse=True)
        known = [role_of_word(word, lambda: named.name) for word in texts(spellings)]
        return np.array(known, np.int8)[indices]

    return {split: mask_of(MappedRows(named, roles, "roles"), split) for split in SPLITS}


def texts(values: np.ndarray) -> list[str]:
    return [v.decode(errors="replace") if isinstance(v, bytes) else str(v) for v in values.tolist()]


def mask_of(roles: Rows, split: str) -> Rows:
    return MappedRows(roles, lambda batch: batch == SPLITS.index(split), split)


def as_mask_or_ids(rows: Rows, nodes: int) -> Rows:
    """Numbers are a mask if there is a 0 or 1 for every node, of three or more."""
    fits = rows.dtype.kind in "iuf" and rows.shape[0] == nodes > 2
    if fits and all(np.isin(batch, (0, 1)).all() for batch in modest_batches(rows)):
        return MappedRows(rows, lambda batch: batch != 0, "mask")
    return rows
