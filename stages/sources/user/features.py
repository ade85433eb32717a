"""The user's features, by node number."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from hopstream.stages.dataset import Description, Rows, Sizes
from hopstream.stages.sources.columns.features import EncodedSelection
from hopstream.stages.sources.columns.selection import ColumnSelection
from hopstream.stages.sources.formats.arrays.matrices import require_within_limits
from hopstream.stages.sources.formats.tables.json_lists import JsonLists, json_width
from hopstream.stages.sources.join.blocks import BlockWriter, Conversions
from hopstream.stages.sources.user import derived
from hopstream.stages.sources.user.encoded import Encoding, array_encoding
from hopstream.stages.sources.user.inputs import UserFiles
from hopstream.stages.sources.user.nodes import Nodes, id_listing
from hopstream.storage.artefact import fingerprint
from hopstream.storage.errors import InputError
from hopstream.storage.machine.runtime import Runtime

if TYPE_CHECKING:
    from hopstream.stages.sources.join.listing import Listing

# In the workdir's state: the tables that were found not to be all numbers below their first rows.
STATE_KEY = "encoded_tables"


def _encoding_of(inputs: UserFiles, features: Any) -> Encoding | None:
    """`features` is the opened file, or an array's rows in node order."""
    file = inputs.settings.features
    if file and isinstance(features, EncodedSelection):
        return Encoding(features, file, inputs.like.get("encoders"), inputs.text_ids)
    if file is None or isinstance(inputs.features, ColumnSelection | JsonLists):
        return None
    return array_encoding(features, file, inputs.like)


def encoded_sizes(sizes: Sizes, inputs: UserFiles) -> Sizes:
    """Corrects an estimate that counts the columns of the features as they are in their file."""
    encoding = _encoding_of(inputs, inputs.features)
    return encoding.sizes(sizes) if encoding else sizes


@dataclass(frozen=True)
class FeatureReader:
    inputs: UserFiles
    cache: Conversions
    runtime: Runtime

    @property
    def _table_encoding(self) -> Encoding | None:
        features = self.inputs.features
        return _encoding_of(self.inputs, features) if isinstance(features, ColumnSelection) else None

    def _encoding_if_needed(self, convert: Callable[[], Rows]) -> Rows:
        """A table is taken for numbers until a cell is none, so that one of numbers is read only once."""
        plain, file, workdir = self.inputs.features, self.inputs.settings.features, self.cache.workdir
        if type(plain) is not ColumnSelection or file is None or file.encodes is not None:
            return convert()
        key = fingerprint([self.cache.revised("features", plain).identity, self._allows_empty])
        if not workdir.recall(STATE_KEY, key):
            try:
                return convert()
            except InputError as error:
                from hopstream.stages.sources.formats.tables.cells import NotNumberError

                if not isinstance(error, NotNumberError):
                    raise
            workdir.remember(STATE_KEY, key, True)
        self.inputs.features = EncodedSelection.of(plain, {})
        return convert()

    @property
    def _allows_empty(self) -> bool:
        file = self.inputs.settings.features
        return bool(file and file.empty != "error")

    @cached_property
    def _needs_float64(self) -> bool:
        """Whether float32 would round away what `standardize` is to magnify."""
        features, file = self.inputs.features, self.inputs.settings.features
        if not (isinstance(features, ColumnSelection) and file and file.standardize):
            return False
        trained = self.inputs.like.get("scaling")
        return "float64" in trained if trained else _is_narrow(features)

    @property
    def _dtype(self) -> type:
        """Of the converted rows."""
        return np.float64 if not self._table_encoding and self._needs_float64 else np.float32

    def _recipe(self, features: Any) -> dict[str, Any]:
        if self._table_encoding:
            return self._table_encoding.recipe(self.cache, self.runtime)
        recipe = {"features": features.identity, "empty_cells": self._allows_empty}
        return recipe | ({"float64": True} if self._dtype is np.float64 else {})

    def _table_listing(self, features: ColumnSelection) -> tuple["Listing", int]:
        """The table's rows as numbers, and their width."""
        from hopstream.stages.sources.join.features import feature_listing

        if self._table_encoding:
            return self._table_encoding.packed(self.cache, self.runtime)
        listing = feature_listing(features, self._allows_empty, self.inputs.text_ids, self._dtype)
        return listing, sum(features.widths)

    def by_row(self) -> Rows | None:
        """The features, if their file has no ids."""
        features = self.inputs.features
        if not isinstance(features, ColumnSelection):
            return None if isinstance(features, JsonLists) else features
        if features.ids:
            return None

        def convert(writer: BlockWriter) -> None:
            for batch in self._table_listing(features)[0].batches(self.runtime):
                writer.add("features", batch.values)

        return self._encoding_if_needed(
            lambda: self.cache.rows("source-rows", self._recipe(features), convert, "features", features.name)
        )

    def in_node_order(self, nodes: Nodes, by_row: Rows | None) -> Rows:
        features, row_ids = self.inputs.features, self.inputs.row_ids
        assert features is not None
        if by_row and not row_ids and not nodes.ids and by_row.shape[0] == nodes.count:
            return by_row

        def convert(writer: BlockWriter) -> None:
            from hopstream.stages.sources.join import listing
            from hopstream.stages.sources.join.features import write_in_node_order

            dtype: Any = self._dtype
            if by_row:
                ids = id_listing(row_ids, self.inputs.text_ids) if row_ids else None
                rows = listing.with_rows(ids or nodes.row_listing(by_row.name, by_row.shape[0]), by_row)
                width, dtype = by_row.shape[1], by_row.dtype.newbyteorder("=")
            elif isinstance(features, JsonLists):
                width, dtype = json_width(features.file), np.uint8
                rows = listing.json_listing(features.file, width)
            else:
                assert isinstance(features, ColumnSelection)
                rows, width = self._table_listing(features)
            require_within_limits(rows.name, nodes.count, width)
            numbering = nodes.numbering("error", self.cache, self.runtime)
            write_in_node_order(rows, numbering, writer, width, dtype)

        def converted() -> Rows:
            recipe = self._recipe(features) | {
                "nodes": nodes.identity,
                "row_ids": row_ids and row_ids.identity,
            }
            return self.cache.rows("source-features", recipe, convert, "features", features.name)

        return converted() if by_row else self._encoding_if_needed(converted)

    def prepared(self, rows: Rows, like: Description) -> tuple[Rows, Description]:
        """The features as the settings ask, and the data set's description."""
        file, opened = self.inputs.settings.features, self.inputs.features
        description: Description = {}
        if file is None:
            return rows, description
        if isinstance(opened, JsonLists):
            rows = derived.select_columns(rows, file)
        encoding = self._table_encoding or _encoding_of(self.inputs, rows)
        if isinstance(opened, ColumnSelection) and opened.table.has_header and not encoding:
            description["columns"] = [opened.table.title(column) for column in opened.values]
        rows, about = derived.prepare(rows, file, encoding, like, self.cache, self.runtime)
        if self._dtype is np.float64:
            about["scaling"]["float64"] = True
        return rows, description | about


def _is_narrow(features: ColumnSelection) -> bool:
    """Whether a column's first rows span under a thousand steps of float32, as Unix times of one day do."""
    for column in features.values:
        cells = (cell.replace(",", ".") for cell in features.table.cells(column))
        values = [float(cell) for cell in cells if re.fullmatch(r"-?\d+(\.\d+)?([eE][-+]?\d+)?", cell)]
        if values and 2**-23 * abs(values[0]) > (1e-3 * np.ptp(values) or 1):
            return True
    return False
