"""The default split: 60/20/20 within each class. Roles are int8 positions in `SPLITS`, in batches."""

from collections.abc import Callable, Iterable, Iterator

import numpy as np
import xxhash

from hopstream.storage.labels.coding import DEFAULT_SHARES, MAX_CLASSES, NO_SPLIT, kind_of
from hopstream.storage.store import SPLITS

ID_BATCH_ROWS, DRAWN_BATCH_ROWS = 1 << 16, 1 << 19
# A node's key is its class, and below that a hash of its id.
HASH_BITS = 63 - MAX_CLASSES.bit_length()
MOST_SORTED_KEYS = 1 << 21


def roles_by_id(
    batches: Callable[[], Iterable[tuple[np.ndarray, np.ndarray]]], classes: int, seed: int
) -> Iterator[np.ndarray]:
    """Each class is cut in the order of its ids' hashes, so more labels move few nodes to another split.

    `batches` gives labels with their nodes' ids. Where the nodes are too many to sort, the large classes are
    cut at fixed hashes, which gives them nearly the same shares.
    """

    def keyed() -> Iterator[tuple[np.ndarray, np.ndarray]]:
        for labels, ids in batches():
            strata = kind_of(labels).strata(labels).astype(np.int64)
            rows = np.flatnonzero(strata >= 0)
            yield strata >= 0, strata[rows] << HASH_BITS | _hashes(ids[rows], seed)

    sizes = _class_sizes((labels for labels, _ in batches()), classes)
    is_sorted = (sizes.sum() <= MOST_SORTED_KEYS) | (sizes <= MOST_SORTED_KEYS // classes)
    sizes *= is_sorted
    ordered = np.concatenate([*(keys[is_sorted[keys >> HASH_BITS]] for _, keys in keyed()), [2**63 - 1]])
    ordered.sort()
    exact = ordered[(sizes.cumsum() - sizes)[:, None] + _split_sizes(sizes)[:, :2].cumsum(axis=1)]
    fixed = (np.arange(classes)[:, None] << HASH_BITS) + (np.cumsum(DEFAULT_SHARES) * 2**HASH_BITS).astype(
        np.int64
    )
    cuts = np.where(is_sorted[:, None], exact, fixed)
    for labelled, keys in keyed():
        roles = np.full(len(labelled), NO_SPLIT, np.int8)
        roles[labelled] = (keys[:, None] >= cuts[keys >> HASH_BITS]).sum(axis=1)
        yield roles


def _hashes(ids: np.ndarray, seed: int) -> np.ndarray:
    """An id's hash is the same whether it is stored as a number or as text."""
    if ids.dtype.kind not in "iu":
        ids = np.array([_as_number(str(text)) for text in ids.tolist()], np.uint64)
    mixed = ids.astype(np.uint64) + np.uint64(xxhash.xxh3_64_intdigest(str(seed).encode()))
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):  # SplitMix64
        mixed = (mixed ^ mixed >> np.uint64(shift)) * np.uint64(factor)
    return (mixed >> np.uint64(64 - HASH_BITS)).astype(np.int64)


def _as_number(text: str) -> int:
    is_number = text.isdecimal() and len(text) < 20 and str(int(text)) == text
    return int(text) if is_number else xxhash.xxh3_64_intdigest(text.encode())


def _class_sizes(batches: Iterable[np.ndarray], classes: int) -> np.ndarray:
    sizes = np.zeros(classes, np.int64)
    for strata in (kind_of(labels).strata(labels) for labels in batches):
        sizes += np.bincount(strata[strata >= 0], minlength=classes)
    return sizes


def _split_sizes(sizes: np.ndarray) -> np.ndarray:
    """(classes, splits)."""
    train, valid = (np.rint(sizes * share).astype(np.int64) for share in DEFAULT_SHARES)
    return np.stack([train, valid, sizes - train - valid], axis=1)


def drawn_roles(
    batches: Callable[[int], Iterable[np.ndarray]], classes: int, seed: int
) -> Iterator[np.ndarray]:
    """The split that workdirs of versions 0.1 and 0.2 hold. `batches(size)` gives the labels."""
    remaining = _split_sizes(_class_sizes(batches(DRAWN_BATCH_ROWS), classes))
    random = np.random.default_rng(seed)
    for batch in (kind_of(labels).strata(labels) for labels in batches(DRAWN_BATCH_ROWS)):
        roles = np.full(len(batch), NO_SPLIT, np.int8)
        order = np.argsort(batch, kind="stable")
        bounds = np.searchsorted(batch[order], np.arange(classes + 1))
        for stratum in np.flatnonzero(np.diff(bounds)):
            members = order[bounds[stratum] : bounds[stratum + 1]]
            drawn = random.multivariate_hypergeometric(remaining[stratum], len(members))
            remaining[stratum] -= drawn
            roles[members] = random.permutation(np.repeat(np.arange(len(SPLITS)), drawn))
        yield roles
