"""The user's features, by node number."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from hopstream.stages.dataset import Description, Rows
from hopstream.stages.sources.columns.selection import ColumnSelection
from hopstream.stages.sources.formats.json_lists import JsonLists, json_width
from hopstream.stages.sources.formats.matrices import require_within_limits
from hopstream.stages.sources.join.blocks import BlockWriter, Conversions
from hopstream.stages.sources.user import derived
from hopstream.stages.sources.user.inputs import UserFiles
from hopstream.stages.sources.user.nodes import Nodes, id_listing
from hopstream.storage.runtime import Runtime


@dataclass(frozen=True)
class FeatureReader:
    inputs: UserFiles
    cache: Conversions
    runtime: Runtime

    def _feature_listing(self, features: ColumnSelection) -> Any:
        from hopstream.stages.sources.join.features import feature_listing

        return feature_listing(features, self._allows_empty, self.inputs.text_ids)

    @property
    def _allows_empty(self) -> bool:
        file = self.inputs.settings.features
        return bool(file and file.empty != "error")

    def by_row(self) -> Rows | None:
        """The features, if their file has no ids."""
        features = self.inputs.features
        if not isinstance(features, ColumnSelection):
            return None if isinstance(features, JsonLists) else features
        if features.ids:
            return None

        def convert(writer: BlockWriter) -> None:
            for batch in self._feature_listing(features).batches(self.runtime):
                writer.add("features", batch.values)

        recipe = {"features": features.identity, "empty_cells": self._allows_empty}
        return self.cache.rows("source-rows", recipe, convert, "features", features.name)

    def in_node_order(self, nodes: Nodes, by_row: Rows | None) -> Rows:
        features, row_ids = self.inputs.features, self.inputs.row_ids
        assert features is not None
        if by_row and not row_ids and not nodes.ids and by_row.shape[0] == nodes.count:
            return by_row

        def convert(writer: BlockWriter) -> None:
            from hopstream.stages.sources.join import listing
            from hopstream.stages.sources.join.features import write_in_node_order

            dtype: Any = np.float32
            if by_row:
                ids = id_listing(row_ids, self.inputs.text_ids) if row_ids else None
                rows = listing.with_rows(ids or listing.range_listing(by_row.name, by_row.shape[0]), by_row)
                width, dtype = by_row.shape[1], by_row.dtype.newbyteorder("=")
            elif isinstance(features, JsonLists):
                width, dtype = json_width(features.file), np.uint8
                rows = listing.json_listing(features.file, width)
            else:
                assert isinstance(features, ColumnSelection)
                rows, width = self._feature_listing(features), sum(features.widths)
            require_within_limits(rows.name, nodes.count, width)
            numbering = nodes.numbering("error", self.cache, self.runtime)
            write_in_node_order(rows, numbering, writer, width, dtype)

        recipe = {"features": features.identity, "empty_cells": self._allows_empty}
        recipe |= {"nodes": nodes.identity, "row_ids": row_ids and row_ids.identity}
        return self.cache.rows("source-features", recipe, convert, "features", features.name)

    def prepared(self, rows: Rows, like: Description) -> tuple[Rows, dict[str, Any]]:
        """The features as the settings ask, and the data set's description."""
        file, opened = self.inputs.settings.features, self.inputs.features
        description: dict[str, Any] = {}
        if file is None:
            return rows, description
        if isinstance(opened, JsonLists):
            rows = derived.select_columns(rows, file)
        if isinstance(opened, ColumnSelection) and opened.table.has_header:
            description["columns"] = [opened.table.title(column) for column in opened.values]
        rows, about = derived.fill_and_scale(rows, file, like.get("scaling"), self.cache)
        return rows, description | about
