"""Label and split files for a store that is already propagated."""

from collections.abc import Callable, Sequence

import numpy as np

from hopstream.stages.dataset import Rows
from hopstream.stages.source_settings import SourceSettings
from hopstream.stages.sources.formats import words
from hopstream.stages.sources.formats.arrays.views import content_identity, numbered_batches, small_batches
from hopstream.stages.sources.join.blocks import Conversions
from hopstream.stages.sources.join.nodes import ComputedRows, Nodes, counted_ids
from hopstream.stages.sources.join.opened import ColumnSelection, tables_among
from hopstream.stages.sources.join.revisions import target_inputs
from hopstream.stages.sources.targets.columns import DateSelection
from hopstream.stages.sources.targets.files import TargetFiles
from hopstream.stages.sources.targets.labels import read_labels
from hopstream.stages.sources.targets.node_values import NodeValueReader
from hopstream.stages.sources.targets.splits import read_splits
from hopstream.stages.targets import node_numbers
from hopstream.storage.errors import InputError
from hopstream.storage.labels.coding import class_indices
from hopstream.storage.machine.runtime import Runtime
from hopstream.storage.schema import StoreSchema, split_member
from hopstream.storage.workdir import Workdir


def store_ids(rows: int, ids_of: Callable[[np.ndarray], np.ndarray]) -> Rows:
    """`ids_of` gives the ids of ascending row positions."""
    ids = ComputedRows("the store's node_id", rows, ids_of, None)
    ids.identity = content_identity(ids.shape, ids.dtype, small_batches(ids))
    return ids


def _are_row_numbers(ids: Rows) -> bool:
    pairs = zip(ids.batches(0, 1 << 17), counted_ids(0, ids.shape[0]).batches(0, 1 << 17), strict=True)
    return ids.dtype.kind in "iu" and all(np.array_equal(*pair) for pair in pairs)


def targets_for_store(
    settings: SourceSettings,
    ids: Rows,
    schemas: Sequence[StoreSchema],
    workdir: Workdir,
    runtime: Runtime,
) -> tuple[np.ndarray | None, dict[str, np.ndarray] | None, list[str] | None]:
    """Labels, the rows of each split and class names for a store. Arrays without ids follow its rows.

    Amounts are (rows, targets) float64, and classes are integers. `schemas` are those of the hopstream
    stores that the model will read.
    """
    if settings.missing_nodes == "zeros":
        raise InputError("Nodes cannot be added to a store. Set source.missing_nodes to drop or error.")
    splits_have_no_file = settings.splits and not (settings.splits.path or settings.splits.train)
    if settings.has_dated_labels or settings.predicts_links or splits_have_no_file:
        raise InputError(
            "A store's hops have read all its edges, whatever their dates. For labels with dates, or for "
            "links, give the edges to `hopstream run`."
        )
    files, rows = TargetFiles(settings), ids.shape[0]
    files.open(settings.label_file, settings.splits, None, None)
    files.unpack_in(workdir.scratch)
    for table in tables_among(*files.labels_and_splits):
        for schema in [] if isinstance(table, DateSelection) else schemas:
            _require_no_feature(table, schema)
    nodes = Nodes(rows, None if _are_row_numbers(ids) else ids, "the store", can_grow=False)
    cache = Conversions(workdir, runtime, target_inputs(settings, None))
    has_splits = any(split_member("train") in each.members for each in schemas[:1])  # they show what -1 means
    reader = NodeValueReader(
        files, nodes, None, rows, cache, arrays_follow_nodes=True, asks_about_minus_one=not has_splits
    )
    labels = read_labels(reader)
    splits = read_splits(reader, labels)
    positions = {name: _positions(listed, rows) for name, listed in splits.items()} if splits else None
    read = _amounts if labels.amounts else _class_indices
    return read(labels.rows, runtime) if labels.rows else None, positions, labels.names


def _require_no_feature(selection: ColumnSelection, schema: StoreSchema) -> None:
    """Refuse the columns that a run would have left out of the features: by name, or by place in one file."""
    table, features = selection.table, (schema.inputs.features or {}).get("source.features", {})
    while isinstance(features, list):  # scaled or filled in
        features = features[0]
    read = features.get("features", {})
    places = read.get("values", ()) if read.get("parts") == table.identity["parts"] else ()
    names = {words.plain(name) for name in schema.dataset.get("columns", ()) if not name.isdigit()}
    if leaked := [i for i in selection.values if i in places or words.plain(table.names[i]) in names - {""}]:
        raise InputError(
            f"{table.name}: column {table.listed(leaked)} is one of the store's features, so a model would "
            f"read its own answers. Propagate again with `hopstream run` and {table.setting}, which leaves "
            "the column out of the features, or list it in source.features.exclude."
        )


def _positions(listed: Rows, rows: int) -> np.ndarray:
    return np.unique(np.concatenate([np.empty(0, np.int64), *node_numbers(listed, rows)]))


def _amounts(labels: Rows, runtime: Runtime) -> np.ndarray:
    runtime.working_memory("reading the labels", 8 * labels.shape[0] * labels.shape[1])
    return next(labels.batches(0, labels.shape[0]))


def _class_indices(labels: Rows, runtime: Runtime) -> np.ndarray:
    tasks = labels.shape[1:] if labels.shape[1:] > (1,) else ()
    runtime.working_memory("reading the labels", labels.shape[0] * (tasks[0] if tasks else 4))
    indices = np.empty((labels.shape[0], *tasks), np.int8 if tasks else np.int32)
    for first, batch in numbered_batches(labels):
        indices[first : first + len(batch)] = class_indices(batch, labels.name, first)
    return indices
