"""The user's features, by node number."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from hopstream.stages.dataset import Description, Rows, Sizes
from hopstream.stages.file_settings import FeatureFile
from hopstream.stages.sources.features import derived
from hopstream.stages.sources.features.columns import EncodedSelection
from hopstream.stages.sources.features.encoded import Encoding, array_encoding, in_file_order
from hopstream.stages.sources.formats.arrays.matrices import require_within_limits
from hopstream.stages.sources.formats.tables.json_lists import json_width
from hopstream.stages.sources.join.blocks import BlockWriter, Conversions
from hopstream.stages.sources.join.listing import Listing, with_rows
from hopstream.stages.sources.join.nodes import Nodes
from hopstream.stages.sources.join.opened import ColumnSelection, Opened
from hopstream.storage.artefact import fingerprint
from hopstream.storage.errors import InputError
from hopstream.storage.preparation import FeaturePreparation

# In the workdir's state: the tables that were found not to be all numbers below their first rows.
STATE_KEY = "encoded_tables"


@dataclass
class FeatureReader:
    file: FeatureFile
    opened: Opened
    row_ids: Opened | None  # of an array's rows
    like: FeaturePreparation
    early_rows: Rows | None = None  # of dated nodes: a mask of the file's rows on which encoders are fitted
    _planned: Encoding | None = None  # kept, since planning one reads the top of the file

    @property
    def with_ids(self) -> Opened:
        """The file that names the rows' nodes, if any does."""
        return self.row_ids or self.opened

    def sizes(self, sizes: Sizes) -> Sizes:
        """Corrects an estimate that counts the columns as they are in the file."""
        self._planned = self._planned or self._encoding(self.opened.in_place)
        return self._planned.sizes(sizes) if self._planned else sizes

    def by_row(self, cache: Conversions) -> Rows | None:
        """The features in the order of their file, if that has no ids."""
        if self.opened.has_ids or self.opened.in_place:
            return self.opened.in_place

        def converted() -> Rows:
            recipe = self._recipe(cache)
            return in_file_order(lambda: self._listing(cache)[0], recipe, self.opened.name, cache)

        return self._encoded_if_needed(converted, cache)

    def in_node_order(self, nodes: Nodes, cache: Conversions) -> Rows:
        by_row, row_ids = self.by_row(cache), self.row_ids
        if by_row and not row_ids and not nodes.ids and by_row.shape[0] == nodes.count:
            return by_row

        def convert(writer: BlockWriter) -> None:
            from hopstream.stages.sources.features.rows import write_in_node_order

            if by_row:
                ids = row_ids.listing() if row_ids else nodes.row_listing(by_row.name, by_row.shape[0])
                rows, width, dtype = with_rows(ids, by_row), by_row.shape[1], by_row.dtype.newbyteorder("=")
            else:
                rows, width, dtype = self._listing(cache)
            require_within_limits(rows.name, nodes.count, width)
            write_in_node_order(rows, nodes.numbering("error", cache), writer, width, dtype)

        def converted() -> Rows:
            recipe = self._recipe(cache) | {"nodes": nodes.identity, "row_ids": row_ids and row_ids.identity}
            return cache.rows("source-features", recipe, convert, "features", self.opened.name)

        return converted() if by_row else self._encoded_if_needed(converted, cache)

    def prepared(self, rows: Rows, cache: Conversions, early: Rows | None = None) -> tuple[Rows, Description]:
        """What `in_node_order` gave, as the settings ask, and the description of that."""
        rows, table = cache.revised(self.file.setting, rows), self.opened.as_table
        if not (table or self.opened.in_place):
            rows = derived.select_columns(rows, self.file)
        encoding = self._encoding(self.opened.in_place and rows, early)
        rows, description = derived.prepare(rows, self.file, encoding, self.like, cache, early)
        if table and table.table.has_header and not encoding:
            description["columns"] = [table.table.title(column) for column in table.values]
            description |= {"column_widths": table.widths} if max(table.widths) > 1 else {}
        if self._in_float64:
            description["scaling"]["float64"] = True
        return rows, description

    def _encoding(self, array: Rows | None = None, early: Rows | None = None) -> Encoding | None:
        """`array` is given if the features are no table. `early` is a mask of its rows to fit on."""
        if isinstance(self.opened, EncodedSelection):
            return Encoding(self.opened, self.file, self.like.encoders, self.early_rows)
        return array_encoding(array, self.file, self.like.encoders, early) if array else None

    def _encoded_if_needed(self, convert: Callable[[], Rows], cache: Conversions) -> Rows:
        """A table is taken for numbers until a cell is none, so that one of numbers is read only once."""
        if (table := self.opened.as_table) is None or self._encoding() or self.file.encodes is not None:
            return convert()
        key = fingerprint([cache.revised(self.file.setting, table).identity, self.file.empty != "error"])
        if not cache.workdir.recall(STATE_KEY, key):
            try:
                return convert()
            except InputError as error:
                from hopstream.stages.sources.formats.tables.cells import NotNumberError

                if not isinstance(error, NotNumberError):
                    raise
            cache.workdir.remember(STATE_KEY, key, True)
        self.opened = EncodedSelection.of(table, {})
        return convert()

    @property
    def _in_float64(self) -> bool:
        return not self._encoding() and self._needs_float64

    @cached_property
    def _needs_float64(self) -> bool:
        """Whether float32 would round away what `standardize` is to magnify."""
        if not (self.opened.as_table and self.file.standardize):
            return False
        return "float64" in self.like.scaling if self.like.scaling else _is_narrow(self.opened.as_table)

    def _recipe(self, cache: Conversions) -> dict[str, Any]:
        if encoding := self._encoding():
            return encoding.recipe(cache)
        recipe = {"features": self.opened.identity, "empty_cells": self.file.empty != "error"}
        return recipe | ({"float64": True} if self._in_float64 else {})

    def _listing(self, cache: Conversions) -> tuple[Listing, int, Any]:
        """The rows of a file that is no array as numbers, with their width and type."""
        from hopstream.stages.sources.features.rows import feature_listing
        from hopstream.stages.sources.join.arrow_listings import json_listing

        if encoding := self._encoding():
            return *encoding.packed(cache), np.float32
        if table := self.opened.as_table:
            dtype = np.float64 if self._in_float64 else np.float32
            return feature_listing(table, self.file.empty != "error", dtype), sum(table.widths), dtype
        width = json_width(self.file)
        return json_listing(self.file, width), width, np.uint8


def _is_narrow(features: ColumnSelection) -> bool:
    """Whether a column's first rows span under a thousand steps of float32, as Unix times of one day do."""
    for column in features.values:
        cells = (cell.replace(",", ".") for cell in features.table.cells(column))
        values = [float(cell) for cell in cells if re.fullmatch(r"-?\d+(\.\d+)?([eE][-+]?\d+)?", cell)]
        if values and 2**-23 * abs(values[0]) > (1e-3 * np.ptp(values) or 1):
            return True
    return False
