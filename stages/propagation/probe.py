"""Whether one more hop tells more about the labels, judged by a linear model on validation rows."""

from collections.abc import Sequence

import numpy as np

from hopstream.stages.selection import Selection
from hopstream.stages.targets import NodeTargets
from hopstream.storage.labels.coding import ONE_CLASS, kind_of
from hopstream.storage.rows import CHUNK_BYTES, RowArray
from hopstream.storage.store import SPLITS

MOST_ROWS, MOST_VALUES = 16_384, 1 << 23  # of each split
# A hop of labels that is zero for more rows than this has yet to reach them.
LEAST_REACH = 0.5
PENALTY = 0.3  # times the mean eigenvalue of the inputs' Gram matrix


def _most_rows(columns: int) -> int:
    return min(MOST_ROWS, max(256, MOST_VALUES // columns))


def probe_memory(nodes: int, inputs: int, outputs: int) -> int:
    """Bytes for the roles and two masks, two copies of the rows, the Gram matrix and some chunks."""
    rows = min(nodes, 2 * _most_rows(inputs + outputs))
    return 3 * nodes + 8 * rows * (inputs + outputs) + 24 * inputs**2 + 2 * CHUNK_BYTES


def gain_of_last(hops: Sequence[RowArray], targets: NodeTargets, kept: Selection | None) -> float:
    """What the last of `hops` may add to the others, at the top of its standard error.

    That is in accuracy with over two classes, and else in R². It is 1 where the rows cannot tell.
    """
    assert targets.labels is not None
    widths = [hop.shape[1] for hop in hops]
    most = _most_rows(sum(widths) + targets.seed_columns)
    (train, train_nodes), (valid, valid_nodes) = (
        _spaced(targets, kept, split, most) for split in ("train", "valid")
    )
    if not (len(train) and len(valid)):
        return 1
    kind, rows = kind_of(targets.labels), np.concatenate([train, valid])
    labels = targets.labels.take(np.concatenate([train_nodes, valid_nodes]))
    outputs = kind.seeds(labels, range(targets.seed_columns))
    inputs = np.empty((len(rows), sum(widths)), np.float32)
    parts = np.hsplit(inputs, np.cumsum(widths[:-1]))
    for hop, part in zip(hops, parts, strict=True):
        part[:] = hop.take(rows)
    if parts[-1].any(axis=1).mean() < LEAST_REACH:
        return 1
    for part in parts:
        _standardise(part)
    merits = _hits if kind is ONE_CLASS and targets.classes > 2 else _negative_errors
    with_last, without = (
        merits(_ridge(inputs[:, :width], outputs[: len(train)]), outputs[len(train) :])
        for width in (sum(widths), sum(widths[:-1]))
    )
    gains = with_last - without
    return float(gains.mean() + np.sqrt((gains.var() + 1 / len(gains)) / len(gains)))


def _spaced(targets: NodeTargets, kept: Selection | None, split: str, most: int) -> tuple[np.ndarray, ...]:
    """Evenly spaced nodes of a split: their rows among the kept ones, and their numbers."""
    chosen = targets.roles.read_rows() == SPLITS.index(split)
    rows = np.flatnonzero(chosen[kept.mask()] if kept else chosen)
    nodes = np.flatnonzero(chosen & kept.mask()) if kept else rows
    stride = max(1, -(-len(rows) // most))
    return rows[::stride], nodes[::stride]


def _standardise(values: np.ndarray) -> None:
    """Deeper hops are smaller, and must count as much."""
    values -= values.mean(axis=0)
    values /= np.maximum(values.std(axis=0), 1e-20)
    values.clip(-5, 5, out=values)


def _ridge(inputs: np.ndarray, known: np.ndarray) -> np.ndarray:
    """Fitted to the first rows, whose outputs are `known`. Returns the outputs of the others."""
    train, valid, mean = inputs[: len(known)], inputs[len(known) :], known.mean(axis=0)
    gram = (train.T @ train).astype(np.float64)
    gram += PENALTY * (gram.diagonal().mean() or 1) * np.eye(len(gram))
    return valid @ np.linalg.solve(gram, train.T @ (known - mean)).astype(np.float32) + mean


def _hits(predicted: np.ndarray, truth: np.ndarray) -> np.ndarray:
    return (predicted.argmax(axis=1) == truth.argmax(axis=1)).astype(np.float64)


def _negative_errors(predicted: np.ndarray, truth: np.ndarray) -> np.ndarray:
    """Each row's squared errors, in units of the variance of each column that varies."""
    spreads = truth.var(axis=0, dtype=np.float64)
    errors = np.square(predicted - truth, dtype=np.float64)[:, spreads > 0] / spreads[spreads > 0]
    return -errors.sum(axis=1) / max(1, errors.shape[1])
