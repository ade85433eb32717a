"""How splits are named and marked, alike in users' files and in stores made elsewhere."""

import re
from collections.abc import Callable, Iterable

import numpy as np

from hopstream.storage.errors import InputError
from hopstream.storage.labels.classes import spellings_of
from hopstream.storage.labels.coding import NO_SPLIT
from hopstream.storage.store import SPLITS

SPLIT_WORDS = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("valid", "val", "validation", "dev"), "valid"),
    **dict.fromkeys(("test", "testing"), "test"),
}
UNUSED_WORDS = ("", "none", "na", "n/a", "nan", "null", "unused", "unlabeled", "unlabelled", "-")


def split_of(name: str) -> str | None:
    """The split that a column or array called train_mask, val_idx or the like stands for."""
    return SPLIT_WORDS.get(re.sub(r"[\W_]|masks?|idxs?|index|indices|ids|nodes|^is", "", name.lower()))


def role_of_word(word: str, place: Callable[[], str]) -> int:
    spelled = word.strip().lower()
    if spelled in UNUSED_WORDS:
        return NO_SPLIT
    if spelled not in SPLIT_WORDS:
        dated = " To split by date, set source.splits.valid_from." if re.search(r"\d\d", word) else ""
        raise InputError(
            f"{place()}: {word[:80]!r} is not a split. Write train, valid or test, or nothing.{dated}"
        )
    return SPLITS.index(SPLIT_WORDS[spelled])


def roles_of_words(words: np.ndarray, name: str) -> np.ndarray:
    spellings, indices = spellings_of(words)
    return np.array([role_of_word(word, lambda: name) for word in spellings], np.int8)[indices]


def is_numeric_mask(dtype: np.dtype, length: int, nodes: int, batches: Iterable[np.ndarray]) -> bool:
    """Numbers are a mask, and not a list of nodes, if there is a 0 or 1 for every node, of three or more."""
    fits = dtype.kind in "iuf" and length == nodes > 2
    return fits and all(np.isin(batch, (0, 1)).all() for batch in batches)
