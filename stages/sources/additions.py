"""Users' files that add to a named data set or a finished store."""

from pathlib import Path

import numpy as np

from hopstream.stages.sources.annotated import Annotated
from hopstream.stages.sources.arrays import MemoryRows, read_whole
from hopstream.stages.sources.base import MAX_NODES, Rows
from hopstream.stages.sources.blocks import BlockRows, BlockWriter, Cache
from hopstream.stages.sources.inputs import Inputs
from hopstream.stages.sources.nodes import Nodes
from hopstream.stages.sources.settings import SourceSettings
from hopstream.stages.sources.tables.columns import Chosen
from hopstream.stages.targets import _class_indices, node_numbers
from hopstream.storage.errors import InputError
from hopstream.storage.runtime import Runtime
from hopstream.storage.workdir import Workdir


def read_node_numbers(path: Path, workdir: Workdir, runtime: Runtime) -> Rows:
    """A list of node numbers, or a mask, for a named data set. The stages check their range."""
    opened = Inputs(SourceSettings(), path, workdir.scratch).kept
    if not isinstance(opened, Chosen):
        assert opened is not None
        return opened

    def convert(writer: BlockWriter) -> None:
        from hopstream.stages.sources.tables.annotations import flag_listing

        listing = flag_listing(opened, False)
        writer.add("nodes", np.empty(0, np.int64 if opened.ids else bool))
        if not opened.ids:
            for batch in listing.batches(runtime):
                writer.add("nodes", batch.values[:, 0] > 0)
            return
        numbering = Nodes(MAX_NODES, None, "the data set").numbering("error", cache, runtime)
        for _, (numbers,) in numbering.number(listing):
            writer.add("nodes", numbers)

    cache, recipe = Cache(workdir, True), {"keep": opened.identity}
    return BlockRows(cache.converted("source-keep", recipe, convert), "nodes", str(path), recipe)


def read_targets(
    settings: SourceSettings, rows: int, node_ids: np.ndarray | None, workdir: Workdir, runtime: Runtime
) -> tuple[np.ndarray | None, dict[str, np.ndarray] | None, list[str] | None]:
    """Labels, the rows of each split and class names for a store. Arrays without ids follow its rows."""
    counted = node_ids is None or (node_ids.dtype.kind in "iu" and np.array_equal(node_ids, np.arange(rows)))
    ids = None if counted else MemoryRows("the store's node_id", node_ids)
    if settings.missing_nodes == "zeros":
        raise InputError("Nodes cannot be added to a store. Set source.missing_nodes to drop or error.")
    inputs = Inputs(settings.model_copy(update={"features": None}), None, workdir.scratch)
    nodes, cache = Nodes(rows, ids, "the store"), Cache(workdir, True)
    annotated = Annotated(inputs, nodes, rows, cache, runtime, arrays_follow_nodes=True)
    (labels, class_names), splits = annotated.labels(), annotated.splits()
    positions = {name: _positions(listed, rows) for name, listed in splits.items()} if splits else None
    return _whole_labels(labels) if labels else None, positions, class_names


def _positions(listed: Rows, rows: int) -> np.ndarray:
    return np.unique(np.concatenate([np.empty(0, np.int64), *node_numbers(listed, rows)]))


def _whole_labels(labels: Rows) -> np.ndarray:
    values = read_whole(labels)
    return _class_indices(values[:, 0] if values.shape[1:] == (1,) else values, 0, labels.name).astype(
        np.int32
    )
