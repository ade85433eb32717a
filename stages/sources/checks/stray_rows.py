"""Rows that are no data, which only the nodes can show: a header or counts above the edges, and totals."""

import re
from functools import partial
from typing import Any

import numpy as np

from hopstream.stages.dataset import Rows
from hopstream.stages.sources.checks.first_id import natural_ids
from hopstream.stages.sources.checks.once import Checks
from hopstream.stages.sources.edges.columns import EdgeSelection
from hopstream.stages.sources.formats import words
from hopstream.stages.sources.formats.arrays.views import MemoryRows, small_batches
from hopstream.stages.sources.formats.tables.text_table import TextPart
from hopstream.stages.sources.join.nodes import Nodes
from hopstream.stages.sources.join.opened import ColumnSelection, OpenedArray
from hopstream.storage.errors import InputError

# How far a table's rows may be from their estimate, which is low for a compressed file.
ESTIMATE_ERROR = 16
LAST_ROWS = 3


def require_clear_first_rows(checks: Checks, nodes: Nodes) -> None:
    for file, side in checks.ends.sides:
        if (table := file.table) is None:
            continue
        if table.header_question and checks.files.features and _is_header_a_node(checks, table, side, nodes):
            raise InputError(table.header_question)
        part, setting = table.table.first, file.file.setting
        if side == 0 and isinstance(part, TextPart) and (counts := _counts_on_top(checks, table, nodes)):
            raise InputError(
                f"{table.name}: its first row seems to count the {counts[0]:,} nodes and {counts[1]:,} "
                f"edges below it. Set {setting}.skip={part.skip + 1} to leave it out, or "
                f"{setting}.skip=0 if it is an edge."
            )


def _is_header_a_node(checks: Checks, edges: EdgeSelection, side: int, nodes: Nodes) -> bool:
    name = OpenedArray(MemoryRows(edges.name, np.array([edges.table.names[edges.ids[side]]])))
    found = nodes.numbering("drop", checks.cache).look_up(name.listing())
    return any(numbers.max() >= 0 for _, numbers in found)


def _counts_on_top(checks: Checks, edges: EdgeSelection, nodes: Nodes) -> tuple[int, int] | None:
    """The numbers of nodes and of edges, if the first row has them. Matrix Market gives the first twice."""
    table, cells = edges.table, [cell for cell in edges.table.sample[0] if cell]
    is_settled = table.has_header or table.file.skip is not None
    if is_settled or len(cells) not in (2, 3) or not all(map(str.isdecimal, cells)):
        return None
    first = list(map(int, cells))
    for *sides, rows in (first, first[::-1]):
        is_likely = 1 / ESTIMATE_ERROR <= rows / table.estimated_rows <= ESTIMATE_ERROR
        if not is_likely or nodes.count > sides[0] + 2:
            continue
        below = checks.once("first row", edges.identity, partial(_rows_below, checks, edges))
        is_exact = sides[0] in (nodes.count, nodes.count - below["lacking"])
        is_bound = sides[0] / 2 < below["largest"] <= max(sides)  # some nodes may have no edge
        if [*sides, rows] == first and rows == below["rows"] and (is_exact or is_bound):
            return sides[0], rows
        # The other order, or each edge in both directions, only if the row would add a node.
        if below["rows"] in (rows, 2 * rows) and is_exact and below["lacking"] and rows > 2:
            return sides[0], rows
    return None


def _rows_below(checks: Checks, edges: EdgeSelection) -> dict[str, Any]:
    """Their number, their largest id, and how many of the first row's ids they lack."""
    lacking = {int(edges.table.sample[0][column]) for column in edges.ids}
    rows = largest = 0
    for batch in edges.listing().batches(checks.cache.runtime):
        ids = natural_ids([ends[0 if rows else 1 :] for ends in batch.ids])
        lacking = {node for node in lacking if node not in ids}
        rows, largest = rows + batch.rows, max(largest, int(ids.max(initial=0)))
    return {"rows": rows - 1, "largest": largest, "lacking": len(lacking)}


def require_no_summary_rows(checks: Checks, nodes: Nodes) -> None:
    """A spreadsheet's row of totals would be a node without edges, and skew the features' statistics."""
    features, ids = checks.files.features, nodes.ids
    tables = checks.files.tables_by_id(features.with_ids if features else None)
    if ids is None or ids.dtype.kind in "iu" or not tables:
        return
    inputs = [nodes.identity, [each.identity for each in tables]]
    if found := checks.once("outer rows", inputs, lambda: _without_edges(checks, ids, tables)):
        raise InputError(
            f"{found[1]}: {words.show(found[0])} has no edges, and looks like a spreadsheet's row of "
            "totals. Remove such rows from every file. If it is a node, give it an edge, if only to itself."
        )


def _without_edges(checks: Checks, ids: Rows, tables: list[ColumnSelection]) -> tuple[str, str] | None:
    """The id and the place of such a row."""
    import pyarrow as pa
    import pyarrow.compute as pc

    names = (pa.array(batch.tolist(), pa.string()) for batch in small_batches(ids))
    if not any(pc.any(pc.match_substring_regex(each, words.SUMMARY)).as_py() for each in names):
        return None
    outer = (row for table in tables for row in _outer_rows(checks, table))
    suspects = {name: place for name, place in outer if re.match(words.SUMMARY, name)}
    for batch in checks.ends.listing().batches(checks.cache.runtime):
        for ends in batch.ids:
            ends = pc.cast(ends, pa.string())
            suspects = {name: place for name, place in suspects.items() if pc.index(ends, name).as_py() < 0}
        if not suspects:
            break
    return next(iter(suspects.items()), None)


def _outer_rows(checks: Checks, table: ColumnSelection) -> list[tuple[str, str]]:
    """The id and the place of the first row and of the last few."""
    rows: list[Any] = []
    for batch in table.listing().batches(checks.cache.runtime):
        outer = sorted({*range(batch.rows)[:1], *range(batch.rows)[-LAST_ROWS:]})
        rows += [(str(batch.ids[0][row]), batch.place(row)) for row in outer]
    return rows[:1] + rows[-LAST_ROWS:]
