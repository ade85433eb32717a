"""The user's labels, splits and list of nodes to keep, by node number."""

from dataclasses import dataclass, field
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from hopstream.stages.dataset import Description, Rows
from hopstream.stages.sources.columns.selection import ColumnSelection
from hopstream.stages.sources.formats.arrays import MappedRows, row_place, small_batches
from hopstream.stages.sources.join.blocks import BlockWriter, Conversions
from hopstream.stages.sources.user.inputs import Opened, UserFiles
from hopstream.stages.sources.user.nodes import Nodes, id_listing
from hopstream.stages.sources.user.split_arrays import as_mask_or_ids, mask_of
from hopstream.storage.classes import Classes, spellings_of
from hopstream.storage.errors import InputError
from hopstream.storage.runtime import Runtime
from hopstream.storage.store import SPLITS

if TYPE_CHECKING:
    from hopstream.stages.sources.join.listing import Listing
    from hopstream.stages.sources.join.numbering import Numbering


@dataclass(frozen=True)
class Labels:
    """As a `Dataset` holds them."""

    rows: Rows | None = None
    names: list[str] | None = None  # of the classes, tasks or targets
    amounts: bool = False
    description: Description = field(default_factory=dict)


@dataclass(frozen=True)
class LabelAndSplitReader:
    """`feature_rows` is the length of the feature array, if any. Label and mask arrays share its order."""

    inputs: UserFiles
    nodes: Nodes
    feature_rows: int | None
    cache: Conversions
    runtime: Runtime
    arrays_follow_nodes: bool = False  # in a store, row i of an array is its row i, whatever the ids

    def labels(self) -> Labels:
        return Labels(*self._classes())

    def _classes(self) -> tuple[Rows | None, list[str] | None]:
        opened, file = self.inputs.labels, self.inputs.settings.labels
        if opened is None or file is None:
            return None, None
        if isinstance(opened, ColumnSelection):
            read = partial(self._table_labels, opened, file.unknown)
            return self._converted("labels", [opened], file.unknown, read)
        labels, names = self._array_classes(opened, file.unknown)
        if self._in_node_order(labels):
            return labels, names
        return self._converted("labels", [labels], None, partial(self._reordered_labels, labels))[0], names

    def splits(self) -> dict[str, Rows] | None:
        table, lists = self.inputs.split_table, self._as_masks_or_ids(self.inputs.splits)
        if table is None and (not lists or all(map(self._needs_no_join, lists.values()))):
            return lists or None
        files = [table] if table else list(lists.values())
        roles, present = self._converted("splits", files, list(lists), partial(self._roles, table, lists))
        return {split: mask_of(roles, split) for split in SPLITS if split in present or split != "test"}

    def kept(self) -> Rows | None:
        if self.inputs.kept is None:
            return None
        lists = self._as_masks_or_ids({"train": self.inputs.kept})
        if self._needs_no_join(lists["train"]):
            return lists["train"]
        roles, _ = self._converted("keep", list(lists.values()), None, partial(self._roles, None, lists))
        return mask_of(roles, "train")

    def _numbering(self) -> "Numbering":
        return self.nodes.numbering(self.inputs.settings.missing_nodes, self.cache, self.runtime)

    def _converted(self, kind: str, files: list[Any], options: Any, read: Any) -> tuple[Rows, Any]:
        settings, row_ids = self.inputs.settings, self.inputs.row_ids
        recipe = {
            kind: [opened.identity for opened in files],
            "options": options and list(options),
            "nodes": self.nodes.identity,
            "row_ids": row_ids and row_ids.identity,
            "settings": [settings.ids, settings.missing_nodes, options is None],
        }

        def convert(writer: BlockWriter) -> dict[str, Any]:
            values, names = read()
            writer.add(kind, values)
            return {"names": names}

        name = " and ".join(dict.fromkeys(opened.name for opened in files))
        rows = self.cache.rows(f"source-{kind}", recipe, convert, kind, name)
        return rows, rows.artefact.info["names"]

    def _in_node_order(self, rows: Rows) -> bool:
        """Whether row i of an array that has no ids of its own is node i. Refuses one of a wrong length."""
        if self.inputs.row_ids is not None:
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

    def _with_ids(self, rows: Rows) -> "Listing":
        from hopstream.stages.sources.join.listing import range_listing, with_rows

        ids = self.nodes.ids if self.arrays_follow_nodes else self.inputs.row_ids
        if ids:
            return with_rows(id_listing(ids, self.inputs.text_ids), rows)
        return with_rows(range_listing(rows.name, rows.shape[0]), rows)

    def _array_classes(self, rows: Rows, unknown: Any) -> tuple[Rows, list[str] | None]:
        if rows.dtype.kind == "b":
            names = None if rows.shape[1:] > (1,) else ["False", "True"]
            return MappedRows(rows, lambda batch: batch.astype(np.int8), "int8"), names
        if rows.dtype.kind not in "UST" and unknown is None:
            return rows, None
        if rows.shape[1:] > (1,):
            raise InputError(
                f"{rows.name} has shape {rows.shape}. Save one label a node, or only 0, 1 and -1."
            )

        def convert(writer: BlockWriter) -> dict[str, Any]:
            classes, first = Classes(rows.name, unknown), 0
            for batch in small_batches(rows):
                classes.codes(*spellings_of(batch), partial(row_place, rows.name, first))
                first += len(batch)
            final, names = classes.settle()
            for batch in small_batches(rows):
                writer.add("labels", final[classes.codes(*spellings_of(batch), str)])
            return {"names": names}

        recipe = {"labels": rows.identity, "unknown": unknown and list(unknown), "given": unknown is not None}
        coded = self.cache.rows("source-classes", recipe, convert, "labels", rows.name)
        return coded, coded.artefact.info["names"]

    def _table_labels(self, selection: ColumnSelection, unknown: Any) -> tuple[np.ndarray, list[str] | None]:
        from hopstream.stages.sources.join.annotations import read_labels

        return read_labels(selection, unknown, self._numbering(), self.inputs.text_ids)

    def _reordered_labels(self, labels: Rows) -> tuple[np.ndarray, None]:
        from hopstream.stages.sources.join.annotations import TWO_LABELS, fill, per_node

        numbering = self._numbering()
        moved = per_node(numbering, np.float32 if labels.dtype.kind == "f" else np.int64, *labels.shape[1:])
        fill(moved, self._with_ids(labels), numbering, lambda b: np.nan_to_num(b.values, nan=-1), TWO_LABELS)
        return moved, None

    def _as_masks_or_ids(self, lists: dict[str, Opened]) -> dict[str, Any]:
        rows = self.feature_rows or self.nodes.count
        return {
            name: f if isinstance(f, ColumnSelection) else as_mask_or_ids(f, rows)
            for name, f in lists.items()
        }

    def _needs_no_join(self, opened: Opened) -> bool:
        if isinstance(opened, ColumnSelection):
            return False
        if opened.dtype == np.bool_:
            return self._in_node_order(opened)
        numbered = self.nodes.ids is None and opened.dtype.kind not in "UST"
        return numbered and self.inputs.settings.missing_nodes != "drop"

    def _roles(self, table: ColumnSelection | None, lists: dict[str, Opened]) -> tuple[np.ndarray, list[str]]:
        """(nodes,) int8 of each node's index into `SPLITS`, or -1; and the splits that have nodes."""
        from hopstream.stages.sources.join import annotations

        numbering = self._numbering()
        roles = annotations.per_node(numbering, np.int8)
        if table:
            annotations.read_split_table(roles, table, numbering, self.inputs.text_ids)
        for split, opened in lists.items():
            if isinstance(opened, ColumnSelection):
                if not opened.table.sample:
                    continue
                listing = annotations.flag_listing(opened, self.inputs.text_ids)
            elif opened.dtype == np.bool_:
                self._in_node_order(opened)
                listing = self._with_ids(opened)
            else:
                listing = id_listing(opened, self.inputs.text_ids)
            annotations.add_members(roles, SPLITS.index(split), listing, numbering)
        return roles, [split for role, split in enumerate(SPLITS) if role in roles]
