"""One file of edges between two types of node."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from hopstream.stages.dataset import Edges
from hopstream.stages.sources.edges.arrays import Adjacency, open_edge_array
from hopstream.stages.sources.edges.columns import EdgeSelection, open_edge_table
from hopstream.stages.sources.formats.arrays.matrices import is_array
from hopstream.stages.sources.formats.arrays.sparse import SparseRows
from hopstream.stages.sources.formats.arrays.views import PairEdges
from hopstream.stages.sources.formats.tables.table_part import Cells
from hopstream.stages.sources.join.blocks import Conversions
from hopstream.stages.sources.join.listing import Listing, edge_listing
from hopstream.stages.sources.layout import EdgeInput
from hopstream.stages.timeline import ONLY_RELATION
from hopstream.storage.errors import InputError


class Dating(NamedTuple):
    """How to read the times and the own columns of a table of edges."""

    recipe: dict[str, Any]
    columns: list[int]
    convert: Callable[[Cells], tuple[np.ndarray, np.ndarray]]


class RelationFile:
    """Once open, it is a `table`, an array of `pairs` or a `matrix`.

    A table with a column of types holds a relation for each of that column's values.
    """

    table: EdgeSelection | None = None
    type_column: int | None = None
    pairs: PairEdges | None = None
    matrix: SparseRows | None = None
    in_place: Edges | None = None  # after `prepare`, unless it is a table
    identity: Any = None  # after `prepare`
    dating: Dating | None = None  # in a dated run, once the times are surveyed

    def __init__(self, given: EdgeInput, text_ids: bool) -> None:
        self.name, self.file, self.types = given
        self.text_ids = text_ids

    def open(self, nodes_are_listed: bool, is_dated: bool = False) -> None:
        file = self.file
        if is_array(file):
            if file.time not in (None, "none"):
                raise InputError(
                    f"{file.path} is an array, which has no column of times. Save it as a table."
                )
            return self._open_array(None)
        if file.weight_file:
            raise InputError(
                f"{file.path} is a table. Name its column of weights with {file.setting}.weight."
            )
        self.table = open_edge_table(file, self.text_ids, nodes_are_listed, is_dated)
        self.type_column = None if file.type is None else self.table.table.find(file.type, "type")

    def _open_array(self, scratch: Path | None) -> None:
        """`scratch` is a folder in which the array may be unpacked."""
        edges = open_edge_array(self.file, scratch)
        self.matrix, self.pairs = (edges, None) if isinstance(edges, SparseRows) else (None, edges)

    def prepare(self, cache: Conversions) -> None:
        if cache.is_writable and not self.table:
            self._open_array(cache.workdir.scratch)
        self.in_place = Adjacency(self.matrix, self.file, cache) if self.matrix else self.pairs
        self.identity = cache.revised(self.file.setting, self.opened).identity

    @property
    def opened(self) -> Any:
        """What has its `name` and its plain `identity`. None if it could not be opened."""
        return self.table or self.in_place or self.pairs or self.matrix

    @property
    def time(self) -> int | None:
        return self.table.time if self.table else None

    @property
    def first_id(self) -> int | None:
        return self.file.first_id or 0 if self.matrix else self.file.first_id

    @property
    def estimated_edges(self) -> int:
        if self.table:
            return self.table.table.estimated_rows
        return self.matrix.stored_entries if self.matrix else self.opened.count

    @property
    def seems_weighted(self) -> bool:
        return bool(self.table.values if self.table else self.pairs and self.pairs.weighted)

    def relation_name(self, value: str) -> str:
        return value if self.name == ONLY_RELATION else f"{self.name}:{value}"

    def holds(self, relation: str) -> bool:
        """Whether a relation of this name would be in this file."""
        return (
            relation == self.name if self.file.type is None else relation.startswith(self.relation_name(""))
        )

    def listing(self, weights: bool = False) -> Listing:
        """With `weights`, the values of a dated table are its weights, times and own columns."""
        if self.table and self.dating and weights:
            columns = [*self.table.values, *self.dating.columns]
            return replace(self.table, values=columns).listing(partial(_dated, self.table, self.dating))
        if self.table:
            return self.table.listing(self.table.weights if weights else None)
        return replace(edge_listing(self.opened), setting=self.file.setting)


def _dated(
    table: EdgeSelection, dating: Dating, cells: Cells
) -> tuple[np.ndarray | None, np.ndarray, np.ndarray]:
    weights = table.weights(Cells(cells.columns[:1], cells.place)) if table.values else None
    return weights, *dating.convert(Cells(cells.columns[len(table.values) :], cells.place))
