"""Edges as sortable keys: the row in the high 32 bits and the column in the low 32."""

import numpy as np

from hopstream.stages.compiling import compiled
from hopstream.stages.dataset import EdgeBatch
from hopstream.stages.graph.radix import sort_keys
from hopstream.stages.settings import GraphSettings
from hopstream.stages.sight import Sight
from hopstream.storage.errors import InputError

SHIFT = np.uint64(32)


def check_edges(batch: EdgeBatch, first: int, nodes: int, name: str) -> None:
    """Refuse unknown nodes and bad weights. `first` is the number of the batch's first edge in the file."""
    for ends in (batch.sources, batch.targets):
        if ends.dtype.kind not in "iu":
            raise InputError(f"{name} holds {ends.dtype} values. Save the edges as integer node ids.")
        if ends.min() < 0 or ends.max() >= nodes:
            bad = int(np.argmax((ends < 0) | (ends >= nodes)))
            raise InputError(
                f"{name}: edge {first + bad:,} (counting from 0) names node {ends[bad]}, but the features "
                f"have rows for nodes 0 to {nodes - 1:,}. Correct the edge, or give every node a feature row."
            )
    if batch.weights is not None:
        usable = (batch.weights >= 0) & (batch.weights <= np.float32(1e30))
        if not usable.all():
            bad = int(np.argmin(usable))
            raise InputError(
                f"{name}: edge {first + bad:,} (counting from 0) has weight {batch.weights[bad]}. "
                "Weights must be numbers from 0 to 1e30: correct it or leave the edge out."
            )


def keys_of(batch: EdgeBatch, settings: GraphSettings) -> tuple[np.ndarray, np.ndarray | None, int]:
    """The batch's keys and weights, reverse edges included, and its count of self loops."""
    rows, columns = (batch.sources, batch.targets) if settings.direction == "out" else batch[1::-1]
    mirrored = rows != columns
    loops = len(rows) - int(np.count_nonzero(mirrored))
    both = settings.direction == "both"
    keys = np.empty(2 * len(rows) - loops if both else len(rows), np.uint64)
    _pack(rows.astype(np.uint32), columns.astype(np.uint32), both, keys)
    if batch.weights is None:
        return keys, np.ones(len(keys), np.float32) if settings.repeats == "sum" else None, loops
    weights = batch.weights.astype(np.float32)
    return keys, np.concatenate([weights, weights[mirrored]]) if both else weights, loops


def seen_keys(
    batch: EdgeBatch, settings: GraphSettings, sight: Sight
) -> tuple[np.ndarray, np.ndarray | None, int]:
    """As `keys_of`, but only the entries that `sight` allows."""
    parts, ends = [], (batch.sources, batch.targets)
    for end, direction in enumerate(("out", "in")):
        if settings.direction in (direction, "both"):
            seen = sight.sees(ends[end], ends[1 - end], end)
            if settings.direction == "both" and end:  # a self loop is one entry
                seen &= batch.sources != batch.targets
            weights = None if batch.weights is None else batch.weights[seen]
            one_way = settings.model_copy(update={"direction": direction})
            parts.append(keys_of(EdgeBatch(ends[0][seen], ends[1][seen], weights), one_way))
    weighed = [own for _, own, _ in parts if own is not None]
    return np.concatenate([keys for keys, _, _ in parts]), np.concatenate(weighed) if weighed else None, 0


@compiled
def _pack(rows: np.ndarray, columns: np.ndarray, both: bool, keys: np.ndarray) -> None:
    reverse = len(rows)
    for edge in range(len(rows)):
        row, column = np.uint64(rows[edge]), np.uint64(columns[edge])
        keys[edge] = row << SHIFT | column
        if both and row != column:
            keys[reverse] = column << SHIFT | row
            reverse += 1


def sort_and_merge(
    keys: np.ndarray, weights: np.ndarray | None, add: bool
) -> tuple[np.ndarray, np.ndarray | None]:
    """Sort in place and merge equal keys, adding their weights or keeping the largest."""
    sort_keys(keys, weights)  # stable, so that repeats are added in the order listed
    if weights is None:
        return keys[: _drop_repeats(keys)], None
    count = _merge_repeats(keys, weights, add)
    return keys[:count], weights[:count]


@compiled
def _drop_repeats(keys: np.ndarray) -> int:
    count = min(1, len(keys))
    for key in keys[1:]:
        if key != keys[count - 1]:
            keys[count] = key
            count += 1
    return count


@compiled
def _merge_repeats(keys: np.ndarray, weights: np.ndarray, add: bool) -> int:
    count, merged = 0, 0.0
    for index in range(len(keys)):
        weight = np.float64(weights[index])
        if count and keys[index] == keys[count - 1]:
            merged = merged + weight if add else max(merged, weight)
        else:
            keys[count], merged = keys[index], weight
            count += 1
        weights[count - 1] = merged
    return count


# A row's totals within one part of the CSR: its entries off the diagonal, their weight, and its self loop.
ROW_SUMMARY = np.dtype([("row", "u4"), ("count", "u4"), ("weight", "f4"), ("loop", "f4")])


@compiled
def _count_rows(keys: np.ndarray) -> int:
    count = min(1, len(keys))
    for index in range(1, len(keys)):
        count += keys[index] >> SHIFT != keys[index - 1] >> SHIFT
    return count


@compiled
def _unpack(
    keys: np.ndarray, weights: np.ndarray, columns: np.ndarray, summaries: np.ndarray, is_square: bool
) -> int:
    entries, slot, total = 0, -1, 0.0
    for index in range(len(keys)):
        row, column = np.uint32(keys[index] >> SHIFT), np.uint32(keys[index])
        weight = weights[index] if len(weights) else np.float32(1)
        if slot < 0 or summaries[slot].row != row:
            slot, total = slot + 1, 0.0
            summaries[slot].row = row
        if is_square and row == column:
            summaries[slot].loop = weight
            continue
        columns[entries] = column
        if len(weights):
            weights[entries] = weight
        entries += 1
        total += float(weight)
        summaries[slot].count += 1
        summaries[slot].weight = total
    return entries


def unpack(
    keys: np.ndarray, weights: np.ndarray | None, is_square: bool
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Sorted keys as columns and weights off a square matrix's diagonal, and a summary of each row."""
    weights = np.empty(0, np.float32) if weights is None else weights
    columns = np.empty(len(keys), np.uint32)
    summaries = np.zeros(_count_rows(keys), ROW_SUMMARY)
    entries = _unpack(keys, weights, columns, summaries, is_square)
    return columns[:entries], weights[:entries], summaries
