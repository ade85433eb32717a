"""Edges given as an array of pairs or as a SciPy adjacency matrix."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from hopstream.stages.dataset import EdgeBatch, Rows
from hopstream.stages.file_settings import EdgeFile, FileSettings
from hopstream.stages.sources.formats.arrays.matrices import open_array, open_edges
from hopstream.stages.sources.formats.arrays.sparse import SparseRows
from hopstream.stages.sources.formats.arrays.views import PairEdges, from_row
from hopstream.stages.sources.join.blocks import Conversions
from hopstream.storage.errors import InputError
from hopstream.storage.rows import rebatch

EDGE_RECORD = np.dtype([("source", np.int64), ("target", np.int64), ("weight", np.float64)])
NEIGHBOUR_ADVICE = (
    "whose row i lists those of node i, save `np.column_stack([np.arange(len(a)).repeat(a.shape[1]), "
    "a.ravel()])`."
)


class Adjacency:
    """Entry (i, j) is an edge from i to j. A stored 0 is no edge; the rest are weights unless all 1."""

    def __init__(self, matrix: SparseRows, file: EdgeFile, cache: Conversions) -> None:
        self.matrix, self.name, self.first_id = matrix, matrix.name, file.first_id or 0
        info = cache.converted("adjacency", {"matrix": matrix.identity}, lambda _: self._counted()).info
        self.count, self.weighted = info["count"], info["weighted"] and file.weight != "none"
        self.identity = matrix.identity | {"weighted": self.weighted}

    def batches(self, start: int, size: int) -> Iterator[EdgeBatch]:
        for batch in rebatch(from_row(self._records(), start), size):
            sources, targets = batch["source"] + self.first_id, batch["target"] + self.first_id
            yield EdgeBatch(sources, targets, batch["weight"] if self.weighted else None)

    def _records(self) -> Iterator[np.ndarray]:
        for sources, targets, weights in self.matrix.entries():
            records = np.empty(len(sources), EDGE_RECORD)
            records["source"], records["target"], records["weight"] = sources, targets, weights
            yield records[records["weight"] != 0]

    def _counted(self) -> dict[str, Any]:
        count, weighted = 0, False
        for values in self.matrix.values():
            count += int(np.count_nonzero(values))
            weighted |= bool(((values != 0) & (values != 1)).any())
        return {"count": count, "weighted": weighted}


def _layout_advice(rows: Rows) -> str:
    if len(rows.shape) != 2 or rows.shape[1] < 3 or rows.dtype.kind not in "iu":
        return ""
    triples = " If its rows are triples of head, relation and tail, save `a[:, [0, 2]]`."
    return f" If it is a table of nearest neighbours, {NEIGHBOUR_ADVICE}" + triples * (rows.shape[1] == 3)


def open_edge_array(file: EdgeFile, scratch: Path | None) -> PairEdges | SparseRows:
    """Edges from an array of shape (edges, 2) or (2, edges), or else a sparse (nodes, nodes) matrix."""
    rows: Any = open_edges(file, scratch)
    if file.source is not None or file.target is not None or file.weight not in (None, "none"):
        raise InputError(
            f"{rows.name} is an array, which has no columns to choose. Leave out {file.setting}.source, "
            f"target and weight; give weights as {file.setting}.weight_file."
        )
    if file.type is not None:
        raise InputError(
            f"{rows.name} is an array, which has no column of types. Leave {file.setting}.type out."
        )
    if isinstance(rows, SparseRows):
        is_misshapen = rows.shape[0] != rows.shape[1] and file.source_type == file.target_type
        if is_misshapen or rows.dtype.kind not in "fiub" or file.weight_file:
            raise InputError(
                f"{rows.name} is a {rows.dtype} matrix of shape {rows.shape}. An adjacency matrix must be "
                "square and real, and holds its own weights. One that joins two types of node needs "
                f"{file.setting}.source_type and target_type."
            )
        return rows
    transposable = hasattr(rows, "transposed")
    if len(rows.shape) != 2 or not (rows.shape[1] == 2 or (rows.shape[0] == 2 and transposable)):
        raise InputError(
            f"{rows.name} has shape {rows.shape}. Save edges as an .npy of shape (E, 2) or (2, E), or an "
            f"adjacency matrix with scipy.sparse.save_npz. Weights go in {file.setting}.weight_file."
            + _layout_advice(rows)
        )
    if rows.dtype.kind not in "iuUS" and 0 not in rows.shape:
        raise InputError(f"{rows.name} holds {rows.dtype} values. Save the node ids as integers.")
    pairs: Rows = rows if rows.shape[1] == 2 else rows.transposed()
    if file.weight_file is None:
        return PairEdges(pairs)
    weights = open_array(FileSettings(path=file.weight_file), scratch)
    if weights.shape not in ((pairs.shape[0],), (pairs.shape[0], 1)) or weights.dtype.kind not in "fiub":
        raise InputError(
            f"{weights.name} holds {weights.dtype} values of shape {weights.shape}, but {pairs.name} has "
            f"{pairs.shape[0]:,} edges. Give one number for each edge."
        )
    return PairEdges(pairs, weights)
