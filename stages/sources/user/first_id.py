"""Ids that count from 1, as in R, MATLAB and Julia, beside files whose rows have no ids."""

import logging
from collections.abc import Iterator
from typing import Any

import numpy as np

from hopstream.stages.dataset import EdgeBatch, Edges
from hopstream.stages.sources.columns.selection import ColumnSelection, index_columns
from hopstream.stages.sources.formats.arrays.sparse import SparseRows
from hopstream.stages.sources.formats.arrays.views import PairEdges, small_batches
from hopstream.stages.sources.join.revisions import revised_identity
from hopstream.stages.sources.user.checks import Checks
from hopstream.stages.sources.user.nodes import Nodes, id_listing, row_advice
from hopstream.storage.errors import InputError

log = logging.getLogger("hopstream")


class RenumberedEdges:
    """Edges whose ids count from `nodes.first_id`, by node number. They are still read in place."""

    def __init__(self, edges: Edges, nodes: Nodes) -> None:
        self.edges, self.nodes = edges, nodes
        self.name, self.count, self.weighted = edges.name, edges.count, edges.weighted
        self.identity = revised_identity(edges.identity, nodes=nodes.identity)

    def batches(self, start: int, size: int) -> Iterator[EdgeBatch]:
        first, count = self.nodes.first_id, self.nodes.count
        for number, batch in enumerate(self.edges.batches(start, size)):
            for ends in (batch.sources, batch.targets):
                if ends.min() < first or ends.max() >= first + count:
                    bad = int(np.argmax((ends < first) | (ends >= first + count)))
                    raise InputError(
                        f"{self.name}: edge {start + number * size + bad:,} (counting from 0) names node "
                        f"{ends[bad]}, which is not in {self.nodes.origin}. {row_advice(first, count)}"
                        "Correct the edge or that setting."
                    )
            yield EdgeBatch(batch.sources - first, batch.targets - first, batch.weights)


def require_known_first_id(checks: Checks, origin: str, rows: int) -> None:
    """Ask where ids count from, if the nodes are the `rows` of the file `origin` and no file names node 0."""
    inputs = checks.inputs
    edges, file = inputs.edges, inputs.settings.edges
    if not file or file.first_id is not None or isinstance(edges, SparseRows):
        return
    # Where an id beyond the last row is an error anyway, there is no need to read on for a 0.
    enough = rows if inputs.settings.missing_nodes == "error" else None
    span = checks.once("first_id", enough, lambda: _span(checks, edges, enough))
    if span is None or span[0] <= 0:
        return
    least, most = span
    question = (
        f"{edges.name} seems to have ids counted from 1: it names {least:,} and {most:,} but not 0, and "
        f"{origin} has {rows:,} rows without ids. Set source.edges.first_id=1 if its first row is node 1, or "
        "source.edges.first_id=0 if that is node 0, which has no edge."
    )
    if most == rows:
        raise InputError(question)
    if most > rows and least > 1:  # they count from neither, as the error about unknown ids will say
        return
    lists = _lists_of_ids(checks, rows)
    if checks.once("node 0", [each.identity for each in lists], lambda: _name_node_0(checks, lists)):
        return
    if least == 1:
        checks.ask(question)
    else:
        message = "%s names no node below %d. Row 0 of %s is taken for node 0 (see source.edges.first_id)."
        log.warning(message, edges.name, least, origin)


def _lists_of_ids(checks: Checks, rows: int) -> list[Any]:
    """The labels, splits and kept nodes that are given by id: not by a mask, nor by pandas' row numbers."""

    def has_ids(opened: Any) -> bool:
        if isinstance(opened, ColumnSelection):
            return bool(opened.ids) and opened.ids[0] not in index_columns(opened.table)
        return len(getattr(opened, "shape", ())) == 1 and opened.dtype.kind in "iu" and opened.shape[0] < rows

    inputs = checks.inputs
    return list(filter(has_ids, (inputs.labels, inputs.split_table, *inputs.splits.values(), inputs.kept)))


def _name_node_0(checks: Checks, lists: list[Any]) -> bool:
    return any((span := _span(checks, each, None)) and span[0] == 0 for each in lists)


def _span(checks: Checks, opened: Any, enough: int | None) -> list[int] | None:
    """The least and greatest integer id, as far as the first batch that has 0 or reaches `enough`."""
    seen: list[int] = []
    for ids in _integer_ids(checks, opened):
        if ids.size:
            seen += [int(ids.min()), int(ids.max())]
            seen = [min(seen), max(seen)]
        if not seen or seen[0] <= 0 or (enough and seen[1] >= enough):
            break
    return seen or None


def _integer_ids(checks: Checks, opened: Any) -> Iterator[np.ndarray]:
    array = opened.pairs if isinstance(opened, PairEdges) else opened
    if hasattr(array, "dtype") and array.dtype.kind in "iu":
        with checks.runtime.progress("Looking for node 0", array.shape[0], "rows") as advance:
            for ids in small_batches(array):
                yield ids
                advance(len(ids))
        return
    from hopstream.stages.sources.join.id_keys import NATURAL, keys_of

    for batch in id_listing(opened, checks.inputs.text_ids).batches(checks.runtime):
        keys = np.concatenate([keys_of(ids) for ids in batch.ids])
        yield keys[keys[:, 1] == NATURAL, 0]
