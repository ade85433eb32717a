"""Exact pruning: the last hops compute only the rows that the kept ones depend on."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np

from hopstream.stages.parallel import Committer, write_rows
from hopstream.stages.propagation.engine.operator import Operator
from hopstream.stages.selection import Ranks, Selection, selected_batches
from hopstream.storage.artefact import Artefact
from hopstream.storage.column_groups import HopRows
from hopstream.storage.csr import Csr
from hopstream.storage.machine import durable
from hopstream.storage.machine.runtime import MIB
from hopstream.storage.rows import RowArray
from hopstream.storage.workdir import Workdir


def pruning_memory(nodes: int) -> int:
    """Bytes for up to four masks, and a window of entries."""
    return 4 * nodes + min(64 * MIB, 400 * nodes)


def pruned_bytes(rows: float, entries: float, row_bytes: int, weighted: bool) -> float:
    """Bytes on disk for a pruned hop: its rows before and after, and its own CSR and scales."""
    return rows * (2 * row_bytes + 20) + entries * (8 if weighted else 4)


def frontier_recipe(graph: Any, kept: Any, depth: int) -> dict[str, Any]:
    return {"within": depth, "of": kept, "graph": graph}


def frontiers(
    csr: Csr, graph: Any, kept: Selection, hops: int, row_bytes: int, workdir: Workdir
) -> list[Selection]:
    """The rows needed 0, 1, … hops before the last, while together they take less disk than a full hop."""
    found: list[Selection] = []
    disk_left = float(csr.rows * row_bytes)
    for depth in range(hops):
        recipe = frontier_recipe(graph, kept.recipe, depth)
        frontier = Selection.reuse(recipe, workdir)
        if frontier is None:
            mask = _with_neighbours(csr, found[-1].mask()) if found else kept.mask()
            entries = sum(int(counts.sum()) for counts in _row_lengths(csr, mask))
            frontier = Selection.save(recipe, mask, workdir, entries=entries)
        disk_left -= pruned_bytes(frontier.count, frontier.flags.info["entries"], row_bytes, csr.weighted)
        if disk_left < 0:
            break
        found.append(frontier)
    return found


def _with_neighbours(csr: Csr, mask: np.ndarray) -> np.ndarray:
    reached = mask.copy()
    for window in csr.windows(mask):
        reached[window.columns] = True
    return reached


def _row_lengths(csr: Csr, mask: np.ndarray) -> Iterator[np.ndarray]:
    for first, offsets in csr.offset_batches():
        yield np.diff(offsets)[mask[first : first + len(offsets) - 1]]


def restrict(
    operator: Operator,
    source: HopRows,
    rows: Selection,
    columns: Selection | None,
    folder: Path,
    held: np.ndarray | None,
    threads: int,
) -> tuple[Operator, RowArray]:
    """The operator from `columns` (None: all nodes) to `rows`, and those rows of `source`, in scratch.

    `held` is `source` in memory, if it is there. Renumbering keeps the columns' order, so every row sums
    exactly as in a full hop. Each thread needs `pruning_memory`.
    """
    durable.remove_folder(folder)
    mask = rows.mask()

    def restricted_operator() -> Operator:
        csr = _restricted_csr(operator.csr, mask, rows.count, columns, folder)
        row_scales = _selected(operator.row_scales, mask, folder / "row-scales")
        column_scales = operator.column_scales
        if columns is not None:
            column_scales = _selected(column_scales, columns.mask(), folder / "column-scales")
        return Operator(csr, row_scales, column_scales)

    def own_rows() -> RowArray:
        return _selected(source, mask if columns is None else mask[columns.mask()], folder / "own", held)

    if threads == 1:
        return restricted_operator(), own_rows()
    with ThreadPoolExecutor(1) as beside:
        own = beside.submit(own_rows)
        return restricted_operator(), own.result()


def _selected(array: HopRows, mask: np.ndarray, path: Path, held: np.ndarray | None = None) -> RowArray:
    out = RowArray.create(path, (int(np.count_nonzero(mask)), *array.shape[1:]), array.dtype)
    write_rows(out, selected_batches(array, mask, held))
    out.seal()
    return out


def _restricted_csr(csr: Csr, mask: np.ndarray, rows: int, columns: Selection | None, folder: Path) -> Csr:
    def running_offsets() -> Iterator[np.ndarray]:
        total = 0
        yield np.zeros(1, np.int64)
        for counts in _row_lengths(csr, mask):
            yield total + np.cumsum(counts)
            total += int(counts.sum())

    offsets = RowArray.create(folder / "offsets", (rows + 1,), np.int64)
    write_rows(offsets, running_offsets())
    offsets.seal()
    ranks = None if columns is None else Ranks(columns.mask())
    parts = Artefact(folder / "parts")
    sizes: list[int] = []
    with Committer() as committer:
        for found, weights in _gathered(csr, mask):
            renumbered = found if ranks is None else ranks.of(found)
            committer.add(parts.begin_write(f"columns/{len(sizes)}", renumbered))
            if csr.weighted:
                committer.add(parts.begin_write(f"weights/{len(sizes)}", weights))
            sizes.append(len(found))
    parts.seal({"weighted": csr.weighted, "part_entries": sizes})
    return Csr(parts, offsets)


def _gathered(csr: Csr, mask: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """The wanted rows' columns and weights, joined into pieces large enough for a file each."""
    columns: list[np.ndarray] = []
    weights: list[np.ndarray] = []
    for window in csr.windows(mask):
        columns.append(window.columns)
        weights.append(window.weights)
        if sum(map(len, columns)) >= MIB:
            yield np.concatenate(columns), np.concatenate(weights)
            columns, weights = [], []
    if columns:
        yield np.concatenate(columns), np.concatenate(weights)
