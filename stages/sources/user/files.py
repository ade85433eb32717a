"""A graph given as the user's own files. Numbered arrays are read in place; the rest is converted once."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from hopstream.stages.dataset import Dataset, Description, Edges, Sizes
from hopstream.stages.source_settings import SourceSettings
from hopstream.stages.sources.columns.selection import ColumnSelection
from hopstream.stages.sources.formats.arrays import PairEdges
from hopstream.stages.sources.formats.json_lists import JsonLists
from hopstream.stages.sources.formats.sparse import SparseRows
from hopstream.stages.sources.join.blocks import BlockRows, BlockWriter, Conversions, NotConvertedError
from hopstream.stages.sources.user.checks import Checks
from hopstream.stages.sources.user.edge_arrays import Adjacency, count_entries
from hopstream.stages.sources.user.features import FeatureReader, encoded_sizes
from hopstream.stages.sources.user.first_id import RenumberedEdges, require_known_first_id
from hopstream.stages.sources.user.generated import generated_features
from hopstream.stages.sources.user.inputs import UserFiles
from hopstream.stages.sources.user.labels_and_splits import LabelAndSplitReader
from hopstream.stages.sources.user.nodes import Nodes, find_nodes, id_listing, rows_without_features
from hopstream.stages.sources.user.reader_needs import reader_needs
from hopstream.stages.sources.user.remarks import remark_on
from hopstream.stages.sources.user.shared_ids import require_one_kind_of_id
from hopstream.stages.sources.user.summary_rows import require_no_summary_rows
from hopstream.storage.earlier_work import earlier_work
from hopstream.storage.runtime import MIB, Runtime
from hopstream.storage.workdir import Workdir
from hopstream.storage.workdir_view import WorkdirView

# Arrow's libraries, one reading thread and the smallest table of ids.
TABLE_READER_BYTES = 96 * MIB
# Used to estimate the node count before the file is read. The estimates are low, so that they refuse no run.
EDGES_PER_NODE, JSON_BYTES_PER_NODE = 100, 1000


class FileSource:
    def __init__(
        self, settings: SourceSettings, keep: Path | None = None, like: Description | None = None
    ) -> None:
        self.settings, self.keep, self.like = settings, keep, like or {}
        self.inputs = UserFiles(settings, keep, None, self.like)
        self._known: Dataset | None = None

    def sizes(self) -> Sizes:
        """Exact once `open` or `peek` has given the data set."""
        inputs, data = self.inputs, self._known
        sizes = _estimate(inputs)
        if data is None:
            return encoded_sizes(sizes, inputs)
        tasks = data.labels.shape[1] if data.labels and len(data.labels.shape) == 2 else 1
        return replace(
            sizes,
            nodes=data.nodes,
            edges=data.edges.count,
            width=data.features.shape[1],
            weighted=data.edges.weighted,
            classes=len(data.class_names or ()),
            tasks=tasks,
            split_rows=_listed_rows(list((data.splits or {}).values())),
            kept_rows=_listed_rows([data.kept] if data.kept else []),
            staged_bytes=0,
            reader_memory=reader_needs(inputs).memory,
            exact=True,
        )

    def open(self, workdir: Workdir, runtime: Runtime) -> Dataset:
        self.inputs.unpack_in(workdir.scratch)
        cache = Conversions(workdir, self.settings, self.keep)
        checks = Checks(self.inputs, cache, runtime)
        self._known = _DatasetBuilder(self.inputs, cache, runtime, checks).dataset(self.like)
        remark_on(self.inputs, self._known)
        return self._known

    def peek(self, workdir: WorkdirView) -> Dataset | None:
        cache = Conversions(WorkdirView(workdir.path), self.settings, self.keep)
        try:
            self._known = _DatasetBuilder(self.inputs, cache, Runtime(0)).dataset(self.like)
        except NotConvertedError:
            return None
        return self._known


def _listed_rows(lists: list[Any]) -> int | None:
    """How many nodes these arrays of ids list. None if a table or a mask would have to be read."""
    countable = lists and not any(
        isinstance(rows, ColumnSelection) or rows.dtype == np.bool_ for rows in lists
    )
    return sum(rows.shape[0] for rows in lists) if countable else None


def _estimate(inputs: UserFiles) -> Sizes:
    edges, features = inputs.edges, inputs.features
    if isinstance(edges, ColumnSelection):
        count, weighted = edges.table.estimated_rows, bool(edges.values)
    elif isinstance(edges, SparseRows):
        count, weighted = edges.stored_entries, False
    else:
        count, weighted = edges.count, edges.weighted
    if features is None:
        nodes, width = max(1, count // EDGES_PER_NODE), inputs.settings.random_features or 1
    elif isinstance(features, JsonLists):
        nodes, width = 1 + features.identity["bytes"] // JSON_BYTES_PER_NODE, 1
    elif isinstance(features, ColumnSelection):
        nodes, width = features.table.estimated_rows, sum(features.widths)
    else:
        nodes, width = features.shape
    copied = isinstance(features, ColumnSelection | JsonLists) or inputs.row_ids is not None
    joined = copied or isinstance(edges, ColumnSelection) or inputs.settings.missing_nodes != "error"
    needs = reader_needs(inputs)
    return Sizes(
        nodes,
        count,
        width,
        weighted,
        split_rows=_listed_rows(list(inputs.splits.values())),
        kept_rows=_listed_rows([inputs.kept] if inputs.kept else []),
        labelled=inputs.labels is not None,
        staged_bytes=joined * count * (8 + 4 * weighted) + copied * nodes * (8 + 4 * width),
        reader_memory=joined * TABLE_READER_BYTES + needs.memory,
        reader_advice=needs.advice,
        exact=not (joined or features is None or isinstance(edges, SparseRows)),
    )


@dataclass(frozen=True)
class _DatasetBuilder:
    """Makes the `Dataset`, converting what is not yet in the cache."""

    inputs: UserFiles
    cache: Conversions
    runtime: Runtime
    checks: Checks | None = None  # none when the workdir is only looked at

    def dataset(self, like: Description) -> Dataset:
        inputs, checks, earlier = self.inputs, self.checks, earlier_work(self.cache.workdir)
        columns = FeatureReader(inputs, self.cache, self.runtime)
        listed, by_row = self._listed_edges(), columns.by_row()
        rows = by_row.shape[0] if by_row else None
        nodes = self._nodes(listed, None if inputs.row_ids else rows)
        # The small files first, so that a mistake in one shows before the edges are read.
        reader = LabelAndSplitReader(inputs, nodes, rows, self.cache, self.runtime)
        labels = reader.labels()
        splits, kept = reader.splits(labels), reader.kept()
        revised = self.cache.revised
        if inputs.features is None:
            features, description = generated_features(inputs.settings, nodes, like, earlier)
        else:
            features, description = columns.prepared(
                revised("features", columns.in_node_order(nodes, by_row)), like
            )
        edges = revised("edges", self._edges(listed, nodes))
        if checks:
            require_one_kind_of_id(checks, edges, nodes)
        return Dataset(
            nodes.count,
            edges,
            features,
            revised("labels", labels.rows),
            splits and {name: revised("splits", rows) for name, rows in splits.items()},
            nodes.user_ids,
            revised("kept", kept),
            labels.names,
            description | labels.description,
            amounts=labels.amounts,
        )

    def _nodes(self, listed: Edges | ColumnSelection, rows: int | None) -> Nodes:
        """`rows` is the length of the features if they have no ids."""
        inputs = self.inputs
        origin, rows = (
            (inputs.features, rows) if inputs.features else (inputs.labels, rows_without_features(inputs))
        )
        if self.checks and rows:
            require_known_first_id(self.checks, origin.name if origin else "source.splits", rows)
        nodes = find_nodes(inputs, listed, rows, self.cache, self.runtime)
        if self.checks:
            require_no_summary_rows(self.checks, listed, nodes)
        return nodes

    def _listed_edges(self) -> Edges | ColumnSelection:
        edges, file = self.inputs.edges, self.inputs.settings.edges
        if not isinstance(edges, SparseRows):
            return edges
        recipe = {"matrix": edges.identity}
        info = self.cache.converted("adjacency", recipe, lambda _: count_entries(edges)).info
        assert file is not None
        return Adjacency(edges, info["count"], info["weighted"] and file.weight != "none", file.first_id or 0)

    def _edges(self, listed: Edges | ColumnSelection, nodes: Nodes) -> Edges:
        settings = self.inputs.settings
        numbers = not isinstance(listed, PairEdges) or listed.pairs.dtype.kind not in "US"
        if (
            not isinstance(listed, ColumnSelection)
            and numbers
            and not nodes.ids
            and settings.missing_nodes != "drop"
        ):
            return RenumberedEdges(listed, nodes) if nodes.first_id else listed

        def convert(writer: BlockWriter) -> None:
            from hopstream.stages.sources.join.listing import edge_table_listing

            read: Any = edge_table_listing if isinstance(listed, ColumnSelection) else id_listing
            writer.add("pairs", np.empty((0, 2), np.uint32))
            numbering = nodes.numbering(settings.missing_nodes, self.cache, self.runtime)
            for batch, ends in numbering.number(read(listed, self.inputs.text_ids)):
                kept = (ends >= 0).all(axis=0) if numbering.drop_missing else slice(None)
                writer.add("pairs", ends[:, kept].T.astype(np.uint32, order="C"))
                if batch.values is not None:
                    writer.add("weights", batch.values[kept].astype(np.float32))

        recipe = {"edges": listed.identity, "nodes": nodes.identity, "ids": settings.ids}
        recipe["dropping"] = settings.missing_nodes == "drop"
        pairs = self.cache.rows("source-edges", recipe, convert, "pairs", listed.name)
        if "weights" not in pairs.artefact.info["arrays"]:
            return PairEdges(pairs)
        return PairEdges(pairs, BlockRows(pairs.artefact, "weights", pairs.name, "weights"))
