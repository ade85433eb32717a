"""How labels and splits are coded, alike for the stages that store them and the trainer that reads them."""

from collections.abc import Callable, Iterable, Iterator

import numpy as np

from hopstream.storage.errors import InputError
from hopstream.storage.store import SPLITS

MAX_CLASSES = 100_000
# A node's role is a position in SPLITS, or this.
NO_SPLIT = -1
DEFAULT_SHARES = (0.6, 0.2)
DEALT_AT_ONCE = 1 << 19


def class_indices(values: np.ndarray, name: str, first_row: int = 0) -> np.ndarray:
    """Checked labels: a class a row as int32, or columns of 0 and 1 as int8. -1 is unknown."""
    if values.dtype.kind not in "biuf":
        raise InputError(f"{name} holds {values.dtype} values. Save the labels as class numbers.")
    largest = 1 if values.ndim == 2 else MAX_CLASSES - 1
    if values.dtype.kind == "f":
        values = np.where(np.isnan(values), -1, values)
    bad = (values < np.int64(-1)) | (values > np.int64(largest))
    if values.dtype.kind == "f":
        bad |= values != np.floor(values)
    if bad.any():
        place = np.unravel_index(bad.argmax(), bad.shape)
        raise InputError(
            f"{name}: row {first_row + place[0]:,} (counting from 0) has the label {values[place]:g}. "
            f"Use whole numbers from 0 to {largest:,}, and -1 or NaN where the label is unknown."
        )
    return values.astype(np.int8 if values.ndim == 2 else np.int32)


def known(labels: np.ndarray) -> np.ndarray:
    """Whether each row has a label."""
    return (labels.max(axis=1) if labels.ndim == 2 else labels) >= 0


def stratified_roles(
    batches: Callable[[int], Iterable[np.ndarray]], classes: int, seed: int
) -> Iterator[np.ndarray]:
    """The default split, of labels that `batches` gives in batches of the size asked for.

    Each class's roles are dealt from an urn, so that no list of all its nodes is needed.
    """

    def strata() -> Iterator[np.ndarray]:
        for batch in batches(DEALT_AT_ONCE):
            yield batch if batch.ndim == 1 else known(batch).astype(np.int8) - 1

    sizes = np.zeros(classes, np.int64)
    for batch in strata():
        sizes += np.bincount(batch[batch >= 0], minlength=len(sizes))
    train, valid = (np.rint(sizes * share).astype(np.int64) for share in DEFAULT_SHARES)
    urns = np.stack([train, valid, sizes - train - valid], axis=1)
    random = np.random.default_rng(seed)
    for batch in strata():
        roles = np.full(len(batch), NO_SPLIT, np.int8)
        order = np.argsort(batch, kind="stable")
        bounds = np.searchsorted(batch[order], np.arange(len(sizes) + 1))
        for stratum in np.flatnonzero(np.diff(bounds)):
            members = order[bounds[stratum] : bounds[stratum + 1]]
            drawn = random.multivariate_hypergeometric(urns[stratum], len(members))
            urns[stratum] -= drawn
            roles[members] = random.permutation(np.repeat(np.arange(len(SPLITS)), drawn))
        yield roles
