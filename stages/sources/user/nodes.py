"""Which nodes a user's graph has, and in what order."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from hopstream.stages.dataset import Edges, Rows
from hopstream.stages.sources.columns.selection import ColumnSelection, called_like_ids
from hopstream.stages.sources.formats import words
from hopstream.stages.sources.formats.arrays.matrices import require_within_limits
from hopstream.stages.sources.formats.arrays.sparse import SparseRows
from hopstream.stages.sources.formats.tables.json_lists import JsonLists
from hopstream.stages.sources.join.blocks import Conversions, StoredIds
from hopstream.stages.sources.user.inputs import UserFiles
from hopstream.storage.errors import InputError
from hopstream.storage.machine.runtime import Runtime
from hopstream.storage.rows import RowArray

if TYPE_CHECKING:
    from hopstream.stages.sources.join.listing import Listing
    from hopstream.stages.sources.join.numbering import Numbering


class CountedIds:
    """The ids `first`, `first` + 1, ... as `Rows`."""

    def __init__(self, first: int, count: int) -> None:
        self.name, self.first, self.identity = "the node ids", first, {"first_id": first, "ids": count}
        self.shape: tuple[int, ...] = (count,)
        self.dtype: np.dtype = np.dtype(np.int64)

    def batches(self, start: int, size: int) -> Iterator[np.ndarray]:
        for row in range(start, self.shape[0], size):
            yield self.first + np.arange(row, min(self.shape[0], row + size))


@dataclass(frozen=True)
class Nodes:
    count: int
    ids: Rows | None  # None: the numbers from `first_id`
    origin: str  # the file that defines them; this and the rest are for `Numbering`'s messages
    advice: str = ""
    can_grow: bool = True
    first_id: int = 0  # of row 0 of the files that have no ids

    @property
    def identity(self) -> Any:
        """Depends on the ids alone, so that an edited file with the same nodes redoes nothing else."""
        ids = self.ids.identity if self.ids else self.count
        return {"ids": ids, "first_id": self.first_id} if self.first_id else ids

    @property
    def user_ids(self) -> Rows | None:
        """As `Dataset.node_ids`."""
        return self.ids or (CountedIds(self.first_id, self.count) if self.first_id else None)

    def row_listing(self, name: str, rows: int) -> "Listing":
        """The ids of the rows of a file that has none."""
        from hopstream.stages.sources.join.listing import range_listing

        return range_listing(name, rows, self.first_id)

    def numbering(self, missing: str, cache: Conversions, runtime: Runtime) -> "Numbering":
        from hopstream.stages.sources.join.numbering import Numbering

        drop, scratch = missing == "drop", cache.workdir.scratch
        return Numbering(
            self.count,
            self.ids,
            self.origin,
            drop,
            scratch,
            runtime,
            self.advice,
            self.can_grow,
            self.first_id,
        )


def id_listing(opened: Any, text_ids: bool) -> "Listing":
    """Only the ids of an opened file."""
    from hopstream.stages.sources.join import listing

    if hasattr(opened, "listing"):
        return opened.listing()
    if isinstance(opened, JsonLists):
        return listing.json_listing(opened.file, None)
    if isinstance(opened, ColumnSelection):
        return listing.table_listing(replace(opened, values=[]), None, text_ids)
    return listing.edge_listing(opened) if hasattr(opened, "weighted") else listing.array_listing(opened)


def named_nodes(edges: Any, text_ids: bool) -> "Listing":
    """The ids in opened edges, without those that only stand for an empty end."""
    from hopstream.stages.sources.join.listing import without_placeholders

    ids = id_listing(edges, text_ids)
    return ids if text_ids or hasattr(edges, "listing") else without_placeholders(ids)


def find_nodes(
    inputs: UserFiles, edges: Edges | ColumnSelection, rows: int | None, cache: Conversions, runtime: Runtime
) -> Nodes:
    """The graph's nodes, by ascending id. `rows` is their number if a file without ids has a row for each."""
    settings, features = inputs.settings, inputs.features
    first = (settings.edges and settings.edges.first_id) or 0
    defining: Any = None
    if features is None:
        origin = edges.name
        defining = edges if rows is None else None
    else:
        origin = features.name
        defining = (inputs.row_ids or features) if rows is None else None
    matrix, strict = inputs.edges, settings.missing_nodes == "error"
    if strict and isinstance(matrix, SparseRows) and rows not in (None, matrix.shape[0]):
        raise InputError(
            f"{matrix.name} has {matrix.shape[0]:,} rows, but {origin} has {rows:,}. Give one for each node."
        )
    named = [defining] if defining else []
    if settings.missing_nodes == "zeros":
        annotations = [inputs.labels, inputs.split_table, *inputs.splits.values()]
        named += [] if defining is edges else [edges]
        named += [opened for opened in annotations if isinstance(opened, ColumnSelection) and opened.ids]
    advice = "" if rows is None else row_advice(first, rows)
    if isinstance(features, ColumnSelection) and features.ids:
        advice = _id_advice(features)
    if rows is not None:
        require_within_limits(origin, rows, 1)
        if not named:
            return Nodes(rows, None, origin, advice, first_id=first)
    files = [f.identity | {"values": None} if isinstance(f, ColumnSelection) else f.identity for f in named]
    recipe = {"files": files, "rows": rows, "ids": settings.ids}
    artefact = cache.artefact("ids", recipe | ({"first_id": first} if first else {}))
    if not artefact.finished:
        from hopstream.stages.sources.join.distinct import collect_ids
        from hopstream.stages.sources.join.listing import range_listing

        listings = [range_listing(origin, rows, first)] if rows else []
        listings += [(named_nodes if each is edges else id_listing)(each, inputs.text_ids) for each in named]
        collect_ids(listings, inputs.text_ids, artefact.path, cache.workdir.scratch, runtime)
    array = RowArray(artefact.path)
    counted = _count_from(first, array) if first else array.info["counts"]
    return Nodes(len(array), None if counted else StoredIds(array, origin), origin, advice, first_id=first)


def row_advice(first: int, rows: int) -> str:
    """For an error about unknown ids, if the nodes are the rows of a file."""
    return (
        f"The rows have no ids, so the nodes are {first:,} to {first + rows - 1:,} "
        "(source.edges.first_id is the id of the first row). "
    )


def _count_from(first: int, ids: RowArray) -> bool:
    ends = [ids.read_rows(row, row + 1)[0] for row in (0, len(ids) - 1)]
    return ids.dtype.kind == "i" and ends == [first, first + len(ids) - 1]


def _id_advice(features: ColumnSelection) -> str:
    """Advice for the error about unknown ids, whose cause may be a wrong id column in the features."""
    table = features.table
    likely = {*called_like_ids(table, table.columns), *table.called(words.IDS)}
    others = sorted(likely - set(features.ids))
    hint = f", but {table.listed(others)} may hold them" if others else ""
    used = table.listed(features.ids)
    return f"The features' ids were taken from column {used}{hint} (source.features.id). "


def rows_without_features(inputs: UserFiles) -> int | None:
    """An adjacency matrix, or an array with a row for each node, says how many there are."""
    if isinstance(inputs.edges, SparseRows):
        return inputs.edges.shape[0]
    splits = [rows for rows in inputs.splits.values() if not isinstance(rows, ColumnSelection)]
    if inputs.labels is not None and not isinstance(inputs.labels, ColumnSelection):
        return inputs.labels.shape[0]
    return next((max(rows.shape) for rows in splits if rows.dtype == np.bool_), None)
