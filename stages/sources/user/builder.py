"""Makes the `Dataset` of the user's files, converting what is not yet in the cache."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from hopstream.stages.dataset import Dataset, Description, Edges, Rows
from hopstream.stages.sources.columns.selection import ColumnSelection
from hopstream.stages.sources.formats.arrays.views import PairEdges
from hopstream.stages.sources.join.blocks import BlockRows, BlockWriter, Conversions
from hopstream.stages.sources.user.checks import Checks
from hopstream.stages.sources.user.edge_arrays import listed_edges
from hopstream.stages.sources.user.features import FeatureReader
from hopstream.stages.sources.user.first_id import RenumberedEdges, require_known_first_id
from hopstream.stages.sources.user.generated import generated_features
from hopstream.stages.sources.user.inputs import UserFiles
from hopstream.stages.sources.user.label_checks import (
    require_known_order,
    require_no_leak,
    require_usable_splits,
)
from hopstream.stages.sources.user.labels import Labels
from hopstream.stages.sources.user.labels_and_splits import LabelAndSplitReader
from hopstream.stages.sources.user.node_checks import check_nodes
from hopstream.stages.sources.user.nodes import Nodes, find_nodes, id_listing, rows_without_features
from hopstream.stages.sources.user.shared_ids import require_one_kind_of_id
from hopstream.storage.errors import Faults
from hopstream.storage.machine.runtime import Runtime
from hopstream.storage.migration import earlier_work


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
        """Goes on after a fault as far as the other files can be read, to name all faults at once."""
        inputs, earlier, revised = self.inputs, earlier_work(self.cache.workdir), self.cache.revised
        with Faults() as faults:
            faults.attempt(inputs.open_all)
            if faults.attempt(self._listed_edges) is None:
                self.check_without_edges(faults)
                faults.stop_if_any()
            inputs.stop_before_long_work(faults)
            nodes = self.nodes()
            labels, splits, kept, rows = self._node_files(nodes, faults)
            inputs.stop_before_long_work(faults)
            edges = revised("edges", self.edges(self._listed_edges(), nodes))
            if self.checks:
                require_one_kind_of_id(self.checks, edges, nodes)
        if inputs.features is None:
            features, description = generated_features(inputs.settings, nodes, like, earlier)
        else:
            features, description = self._columns.prepared(revised("features", rows), like)
        if labels.rows:
            dated = inputs.settings.splits and inputs.settings.splits.valid_from
            description |= labels.description | {
                "split": "date" if dated else "given" if splits else "random"
            }
        return Dataset(
            nodes.count,
            edges,
            features,
            revised("labels", labels.rows),
            splits and {name: revised("splits", rows) for name, rows in splits.items()},
            nodes.user_ids,
            revised("kept", kept),
            labels.names,
            description,
            amounts=labels.amounts,
        )

    def check_without_edges(self, faults: Faults) -> Nodes | None:
        """If the edges cannot be opened, the other files can still be checked against the features' ids."""
        inputs = self.inputs.without_edges()
        inputs.stop_before_long_work(faults)
        with faults.noting():
            if getattr(inputs.features, "ids", None) and inputs.settings.missing_nodes != "zeros":
                edges: Any = inputs.edges
                checks = self.checks and replace(self.checks, inputs=inputs)
                nodes = find_nodes(inputs, edges, None, self.cache, self.runtime)
                replace(self, inputs=inputs, checks=checks)._node_files(nodes, faults)
                return nodes
        return None

    def _node_files(
        self, nodes: Nodes, faults: Faults
    ) -> tuple[Labels, dict[str, Rows] | None, Rows | None, Any]:
        """The labels, the splits, the kept nodes and the features, with the small files read first."""
        inputs, checks, by_row = self.inputs, self.checks, self._columns.by_row()
        ask, rows = checks.ask if checks else lambda _: None, by_row.shape[0] if by_row else None
        reader = LabelAndSplitReader(inputs, nodes, rows, self.cache, self.runtime, ask=ask)
        labels = faults.attempt(reader.labels) or Labels()
        splits, kept = faults.attempt(reader.splits, labels), faults.attempt(reader.kept)
        inputs.stop_before_long_work(faults)
        if checks:
            with faults.noting():  # the later checks rely on the order
                require_known_order(checks, reader)
                faults.attempt(require_usable_splits, checks, nodes, labels, splits)
                require_no_leak(checks, reader, labels)
        inputs.stop_before_long_work(faults)
        file, label_file = inputs.settings.features, inputs.settings.labels
        # Which of a shared table's columns are features is unknown until those of the labels are known.
        is_shared = file and label_file and file.path == label_file.path
        if file is None or (is_shared and inputs.labels is None):
            return labels, splits, kept, None
        return labels, splits, kept, faults.attempt(self._columns.in_node_order, nodes, by_row)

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
            check_nodes(self.checks, listed, nodes)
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
