"""Makes the `Dataset` of the user's files, converting what is not yet in the cache."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from hopstream.stages.dataset import Dataset, Description, Edges
from hopstream.stages.sources.columns.selection import ColumnSelection
from hopstream.stages.sources.formats.arrays import PairEdges
from hopstream.stages.sources.join.blocks import BlockRows, BlockWriter, Conversions
from hopstream.stages.sources.user.checks import Checks
from hopstream.stages.sources.user.edge_arrays import listed_edges
from hopstream.stages.sources.user.features import FeatureReader
from hopstream.stages.sources.user.first_id import RenumberedEdges, require_known_first_id
from hopstream.stages.sources.user.generated import generated_features
from hopstream.stages.sources.user.inputs import UserFiles
from hopstream.stages.sources.user.labels_and_splits import LabelAndSplitReader
from hopstream.stages.sources.user.nodes import Nodes, find_nodes, id_listing, rows_without_features
from hopstream.stages.sources.user.shared_ids import require_one_kind_of_id
from hopstream.stages.sources.user.summary_rows import require_no_summary_rows
from hopstream.storage.earlier_work import earlier_work
from hopstream.storage.runtime import Runtime


@dataclass(frozen=True)
class DatasetBuilder:
    inputs: UserFiles
    cache: Conversions
    runtime: Runtime
    checks: Checks | None = None  # none when the workdir is only looked at

    @cached_property
    def _columns(self) -> FeatureReader:
        return FeatureReader(self.inputs, self.cache, self.runtime)

    def dataset(self, like: Description) -> Dataset:
        inputs, checks, earlier = self.inputs, self.checks, earlier_work(self.cache.workdir)
        columns = self._columns
        listed, by_row = self._listed_edges(), columns.by_row()
        rows, nodes = by_row.shape[0] if by_row else None, self.nodes()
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
        edges = revised("edges", self.edges(listed, nodes))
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

    def nodes(self) -> Nodes:
        inputs, listed, by_row = self.inputs, self._listed_edges(), self._columns.by_row()
        rows = by_row.shape[0] if by_row and not inputs.row_ids else None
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
        assert self.inputs.settings.edges is not None
        return listed_edges(self.inputs.edges, self.inputs.settings.edges, self.cache)

    def edges(self, listed: Edges | ColumnSelection, nodes: Nodes) -> Edges:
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
