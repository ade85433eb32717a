"""What the readers of labels and splits share: putting a file's values in the order of the nodes."""

import logging
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

from hopstream.stages.dataset import Rows
from hopstream.stages.sources.formats import words
from hopstream.stages.sources.join.blocks import BlockWriter, Conversions
from hopstream.stages.sources.join.id_column import called_like_ids
from hopstream.stages.sources.join.listing import Listing, with_rows
from hopstream.stages.sources.join.nodes import Nodes
from hopstream.stages.sources.join.opened import ColumnSelection, Opened, OpenedArray
from hopstream.stages.sources.targets.files import TargetFiles
from hopstream.storage.errors import InputError

if TYPE_CHECKING:
    from hopstream.stages.sources.join.numbering import Numbering

log = logging.getLogger("hopstream")


@dataclass(frozen=True)
class NodeValueReader:
    """Arrays of labels and masks share the order of the features' rows, if those have no column of ids."""

    files: TargetFiles
    nodes: Nodes
    row_ids: Opened | None
    feature_rows: int | None
    cache: Conversions
    arrays_follow_nodes: bool = False  # in a store, row i of an array is its row i, whatever the ids
    asks_about_minus_one: bool = True

    def numbering(self) -> "Numbering":
        return self.nodes.numbering(self.files.settings.missing_nodes, self.cache)

    def converted(
        self, kind: str, files: list[Any], options: Any, read: Any, **more: Any
    ) -> tuple[Rows, Any]:
        """What `read` gives: a value for each node, and names. `options` and `more` enter the recipe."""
        settings, row_ids = self.files.settings, self.row_ids
        recipe = {
            kind: [opened.identity for opened in files],
            "options": options and list(options),
            "nodes": self.nodes.identity,
            "row_ids": row_ids and row_ids.identity,
            "settings": [settings.ids, settings.missing_nodes, options is None],
        } | more

        def convert(writer: BlockWriter) -> dict[str, Any]:
            values, names = read()
            writer.add(kind, values)
            return {"names": names}

        name = " and ".join(dict.fromkeys(opened.name for opened in files))
        rows = self.cache.rows(f"source-{kind}", recipe, convert, kind, name)
        return rows, rows.artefact.info["names"]

    def with_matching_ids(self, selection: ColumnSelection) -> ColumnSelection:
        """Where a table has several columns of ids and none was chosen, the only one that names the nodes."""
        table = selection.table
        called = {*called_like_ids(table, table.columns), *table.called(words.IDS)} - {*selection.values}
        if getattr(table.file, "id", None) is not None or not selection.ids or called <= {*selection.ids}:
            return selection

        def found_share(column: int) -> float:
            listing = ColumnSelection(table, [column], []).listing()
            with suppress(InputError):
                return (next(self.numbering().look_up(listing))[1] >= 0).mean()
            return 0

        if found_share(selection.ids[0]) > 0.5:
            return selection
        if len(matching := [column for column in called if found_share(column) == 1]) != 1:
            return selection
        message = "%s: taking column %s for the ids, as only it names the nodes."
        log.info(message, table.name, table.listed(matching))
        return replace(selection, ids=matching)

    def in_node_order(self, rows: Rows) -> bool:
        """Whether row i of an array that has no ids of its own is node i. Refuses one of a wrong length."""
        if self.row_ids is not None:
            return False
        if rows.shape[0] not in (self.nodes.count, self.feature_rows):
            raise InputError(
                f"{rows.name} has {rows.shape[0]:,} rows, but {self.nodes.origin} has "
                f"{self.feature_rows or self.nodes.count:,} nodes. Give one row for every node."
            )
        if self.nodes.ids is not None and self.feature_rows != rows.shape[0]:
            raise InputError(
                f"{rows.name} has no ids, but the nodes of {self.nodes.origin} are not numbered from 0. "
                "Give it as a table with a column of ids."
            )
        return (self.nodes.ids is None or self.arrays_follow_nodes) and rows.shape[0] == self.nodes.count

    def with_ids(self, rows: Rows) -> Listing:
        ids = self.nodes.ids and OpenedArray(self.nodes.ids) if self.arrays_follow_nodes else self.row_ids
        return with_rows(ids.listing() if ids else self.nodes.row_listing(rows.name, rows.shape[0]), rows)
