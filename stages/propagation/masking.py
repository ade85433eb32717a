"""Training labels in folds, so that no walk of any length brings a node its own label.

Each fold has a copy of the labels that leaves it out, and the copies are propagated side by side. A
training node then reads its fold's copy. Any other node reads the copies' mean.
"""

from collections.abc import Iterator

import numpy as np

from hopstream.stages.propagation.labels import BATCH_ROWS
from hopstream.stages.sampling import node_draws
from hopstream.stages.targets import TRAIN, NodeTargets
from hopstream.storage.labels.coding import kind_of

NO_FOLD = -1
# All the copies of the classes that are propagated together.
SLAB_COLUMNS = 128


def fold_count(given: int | None, classes: int, sampled: bool = False) -> int:
    """More folds hide fewer labels from a node, but each costs a copy. A sampled series has one slab."""
    return given or min(8, max(4, SLAB_COLUMNS * (1 if sampled else 2) // classes))


def compact_fold_count(given: int | None, classes: int) -> int:
    """For a series that must fit in one slab."""
    return given or min(8, max(3, SLAB_COLUMNS // classes))


def class_slabs(classes: int, folds: int) -> list[range]:
    count = -(-classes // (SLAB_COLUMNS // folds))
    return [range(slab * classes // count, (slab + 1) * classes // count) for slab in range(count)]


def node_folds(targets: NodeTargets, folds: int) -> Iterator[np.ndarray]:
    """Each node's fold, or NO_FOLD, in int8 batches. It does not depend on the node's label."""
    for number, roles in enumerate(targets.roles.batches(size=BATCH_ROWS)):
        drawn = folds * node_draws(number * BATCH_ROWS + np.arange(len(roles)), purpose=0)
        yield np.where(roles == TRAIN, drawn, NO_FOLD).astype(np.int8)


def masked_seeds(
    targets: NodeTargets, folds: int, classes: range, codes: int, dtype: str
) -> Iterator[np.ndarray]:
    """Hop 0, in batches of (nodes, folds × classes), or of (nodes, folds × codes) if there are `codes`.

    With one fold, nothing is left out until it is read.
    """
    assert targets.labels is not None
    kind, width = kind_of(targets.labels), folds * (codes or len(classes))
    for labels, fold in zip(targets.labels.batches(size=BATCH_ROWS), node_folds(targets, folds), strict=True):
        batch, training = np.zeros((len(labels), width), dtype), np.flatnonzero(fold != NO_FOLD)
        if codes:
            slabs = class_slabs(len(classes), 1)
            seeds = sum(kind.seeds(labels[training], each) @ class_codes(each, codes) for each in slabs)
        else:
            seeds = kind.seeds(labels[training], classes)
        copies, seeds = batch.reshape(len(batch), folds, -1), np.asarray(seeds)
        copies[training] = seeds.astype(dtype)[:, None]
        if folds > 1:
            copies[training, fold[training]] = (0 * seeds).astype(dtype)  # a negative amount leaves -0.0
        yield batch


def class_codes(classes: range, codes: int) -> np.ndarray:
    """(classes, codes), with a 1 in each half of a row. The first (codes / 2)² rows all differ."""
    numbers, half = np.array(classes), max(1, codes // 2)
    second = half + (numbers + numbers // half) % max(1, codes - half)
    columns = np.arange(codes)
    return ((columns == numbers[:, None] % half) | (columns == second[:, None])).astype(np.float32)


def readable_copy(values: np.ndarray, readers: np.ndarray, folds: int) -> np.ndarray:
    """Of (rows, folds × classes) values, the (rows, classes) that nodes of the folds `readers` may see."""
    copies, others = values.reshape(len(values), folds, -1), np.flatnonzero(readers == NO_FOLD)
    visible = copies[np.arange(len(copies)), readers] if folds > 1 else np.zeros_like(values)
    visible[others] = copies[others].mean(axis=1, dtype=np.float32)
    return visible
