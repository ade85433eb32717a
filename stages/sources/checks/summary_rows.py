"""A spreadsheet's row of totals or averages would be a node, and skew every statistic of the features."""

import re
from typing import Any

from hopstream.stages.dataset import Rows
from hopstream.stages.sources.checks.once import Checks
from hopstream.stages.sources.formats import words
from hopstream.stages.sources.formats.arrays.views import small_batches
from hopstream.stages.sources.join.nodes import Nodes
from hopstream.stages.sources.join.opened import ColumnSelection
from hopstream.storage.errors import InputError

LAST_ROWS = 3


def require_no_summary_rows(checks: Checks, nodes: Nodes) -> None:
    """Refuse a first or last row that is called like a summary and has no edges."""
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
