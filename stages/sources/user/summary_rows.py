"""A spreadsheet's row of totals or averages would be a node, and skew every statistic of the features."""

import logging
from typing import Any

from hopstream.stages.dataset import Rows
from hopstream.stages.sources.columns.selection import ColumnSelection
from hopstream.stages.sources.formats import words
from hopstream.stages.sources.formats.arrays.views import small_batches
from hopstream.stages.sources.user.checks import Checks
from hopstream.stages.sources.user.nodes import Nodes, id_listing
from hopstream.storage.errors import InputError

log = logging.getLogger("hopstream")

LAST_ROWS = 3
MOST_SUSPECTS = 1000  # the shortest are kept


def require_no_summary_rows(checks: Checks, edges: Any, nodes: Nodes) -> None:
    """Refuse a first or last row that is called like a summary and has no edges. Warn of one elsewhere."""
    inputs, ids = checks.inputs, nodes.ids
    files = [inputs.row_ids or inputs.features, inputs.labels, inputs.split_table]
    tables = [each for each in files if isinstance(each, ColumnSelection) and each.ids]
    if ids is None or ids.dtype.kind in "iu" or not tables:
        return
    found = checks.once(
        "summary rows",
        [nodes.identity, [each.identity for each in tables]],
        lambda: _first_summary_row(checks, edges, ids, tables),
    )
    if found is None:
        return
    message = (
        f"{found['place']}: {words.show(found['id'])} has no edges, and looks like a spreadsheet's row of "
        "totals. Remove such rows from every file. If it is a node, give it an edge, if only to itself."
    )
    if found["outermost"]:
        raise InputError(message)
    log.warning("%s", message)


def _first_summary_row(checks: Checks, edges: Any, ids: Rows, tables: list[Any]) -> dict[str, Any] | None:
    if not (suspects := _called_like_summaries(ids)):
        return None
    for batch in id_listing(edges, checks.inputs.text_ids).batches(checks.runtime):
        suspects -= {name for ends in batch.ids for name in _among(ends, suspects).values()}
        if not suspects:
            return None
    found = [row for table in tables for row in _rows_of(checks, table, suspects)]
    return max(found, key=lambda row: row["outermost"], default=None)


def _called_like_summaries(ids: Rows) -> set[str]:
    import pyarrow as pa
    import pyarrow.compute as pc

    found: list[str] = []
    for batch in small_batches(ids):
        names = pa.array(batch.tolist(), pa.string())
        found += names.filter(pc.match_substring_regex(names, words.SUMMARY)).to_pylist()
        found = sorted(found, key=len)[:MOST_SUSPECTS]
    return set(found)


def _among(ids: Any, names: set[str]) -> dict[int, str]:
    """The rows of an Arrow array that hold one of the names."""
    import pyarrow as pa
    import pyarrow.compute as pc

    rows = pc.indices_nonzero(pc.is_in(pc.cast(ids, pa.string()), pa.array(names, pa.string())))
    return dict(zip(rows.to_pylist(), ids.take(rows).to_pylist(), strict=True))


def _rows_of(checks: Checks, table: ColumnSelection, names: set[str]) -> list[dict[str, Any]]:
    found, rows = {}, 0
    for batch in id_listing(table, checks.inputs.text_ids).batches(checks.runtime):
        for row, name in _among(batch.ids[0], names).items():
            found[rows + row] = {"id": name, "place": batch.place(row)}
        rows += batch.rows
    return [each | {"outermost": row == 0 or row >= rows - LAST_ROWS} for row, each in found.items()]
