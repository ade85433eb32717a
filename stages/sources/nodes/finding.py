"""Which nodes a type has, and in what order."""

import numpy as np

from hopstream.stages.sources.formats import words
from hopstream.stages.sources.formats.arrays.matrices import require_within_limits
from hopstream.stages.sources.join.blocks import Conversions, StoredIds
from hopstream.stages.sources.join.id_column import called_like_ids
from hopstream.stages.sources.join.listing import range_listing
from hopstream.stages.sources.join.nodes import Nodes
from hopstream.stages.sources.join.opened import ColumnSelection, Opened, arrays_among
from hopstream.stages.sources.nodes.ends import Ends
from hopstream.stages.sources.nodes.files import NodeFiles
from hopstream.storage.errors import InputError
from hopstream.storage.rows import RowArray


def rows_without_ids(files: NodeFiles, ends: Ends, cache: Conversions) -> int | None:
    """The number of nodes, if they are the rows of a file: of features, edges, labels or a mask."""
    if features := files.features:
        by_row = features.by_row(cache)
        return by_row.shape[0] if by_row and not features.row_ids else None
    if ends.only and ends.only.matrix:
        return ends.only.matrix.shape[0]
    for labels in arrays_among(files.targets.labels):
        return labels.shape[0]
    masks = (rows for rows in arrays_among(*files.targets.splits.values()) if rows.dtype == np.bool_)
    return next((max(mask.shape) for mask in masks), None)


def find_nodes(files: NodeFiles, ends: Ends, rows: int | None, cache: Conversions) -> Nodes:
    """They are in ascending order of id. `rows` is what `rows_without_ids` gave."""
    settings, features, first = files.settings, files.features, ends.first_id or 0
    origin, matrix = features.opened.name if features else ends.name, ends.only and ends.only.matrix
    if matrix and settings.missing_nodes == "error" and rows not in (None, matrix.shape[0]):
        raise InputError(
            f"{matrix.name} has {matrix.shape[0]:,} rows, but {origin} has {rows:,}. Give one for each node."
        )
    naming: list[Opened] = [] if rows is not None else [features.with_ids if features else ends]
    if settings.missing_nodes == "zeros":
        naming += [] if ends in naming else [ends]
        naming += [each for each in files.targets.labels_and_splits if each.has_ids]
    advice = _id_advice(features.opened.as_table if features else None)
    if rows is not None:
        require_within_limits(origin, rows, 1)
        advice = (
            f"The rows have no ids, so the nodes are {first:,} to {first + rows - 1:,} "
            f"({ends.files[0].file.setting}.first_id is the id of the first row). "
        )
    if not naming:
        return Nodes(rows or 0, None, origin, advice, first_id=first)
    recipe = {"files": [each.ids_identity for each in naming], "rows": rows, "ids": settings.ids}
    artefact = cache.artefact("ids", recipe | ({"first_id": first} if first else {}))
    if not artefact.finished:
        from hopstream.stages.sources.join.distinct import collect_ids

        listings = [range_listing(origin, rows, first)] if rows else []
        listings += [each.listing() for each in naming]
        collect_ids(listings, settings.text_ids, artefact.path, cache.workdir.scratch, cache.runtime)
    array = RowArray(artefact.path)
    counted = _count_from(first, array) if first else array.info["counts"]
    return Nodes(len(array), None if counted else StoredIds(array, origin), origin, advice, first_id=first)


def _count_from(first: int, ids: RowArray) -> bool:
    ends = [ids.read_rows(row, row + 1)[0] for row in (0, len(ids) - 1)]
    return ids.dtype.kind == "i" and ends == [first, first + len(ids) - 1]


def _id_advice(features: ColumnSelection | None) -> str:
    """Advice for the error about unknown ids, whose cause may be a wrong id column in the features."""
    if features is None or not features.ids:
        return ""
    table = features.table
    likely = {*called_like_ids(table, table.columns), *table.called(words.IDS)}
    others = sorted(likely - set(features.ids))
    hint = f", but {table.listed(others)} may hold them" if others else ""
    used = table.listed(features.ids)
    return f"The features' ids were taken from column {used}{hint} ({table.setting}.id). "
