"""The user's labels, splits and list of nodes to keep, by node number."""

from functools import partial
from typing import Any

import numpy as np

from hopstream.stages.dataset import Rows
from hopstream.stages.sources.columns.selection import ColumnSelection
from hopstream.stages.sources.columns.targets import DateSelection
from hopstream.stages.sources.user.inputs import Opened
from hopstream.stages.sources.user.labels import Labels, read_labels
from hopstream.stages.sources.user.node_values import NodeValueReader
from hopstream.stages.sources.user.nodes import id_listing
from hopstream.stages.sources.user.split_arrays import as_mask_or_ids, mask_of, one_fold
from hopstream.storage.store import SPLITS


class LabelAndSplitReader(NodeValueReader):
    def labels(self) -> Labels:
        return read_labels(self)

    def splits(self, labels: Labels) -> dict[str, Rows] | None:
        table, lists = self.inputs.split_table, self.as_masks_or_ids(self.inputs.splits)
        if isinstance(table, DateSelection):
            roles, present = self._by_date(table, labels)
        elif table is None and (not lists or all(map(self._needs_no_join, lists.values()))):
            return lists or None
        else:
            files = [table] if table else list(lists.values())
            roles, present = self.converted("splits", files, list(lists), partial(self._roles, table, lists))
        return {split: mask_of(roles, split) for split in SPLITS if split in present or split != "test"}

    def _by_date(self, table: DateSelection, labels: Labels) -> tuple[Rows, list[str]]:
        def read() -> tuple[np.ndarray, list[str]]:
            from hopstream.stages.sources.join.date_splits import roles_by_date

            dated: Any = self.with_matching_ids(table)
            roles = roles_by_date(dated, labels.rows, labels.amounts, self.numbering(), self.inputs.text_ids)
            return roles, _present(roles)

        dates = table.splits.model_dump(mode="json", include={"valid_from", "test_from", "dates"})
        return self.converted(
            "splits", [table], None, read, labels=labels.rows and labels.rows.identity, **dates
        )

    def kept(self) -> Rows | None:
        if self.inputs.kept is None:
            return None
        lists = self.as_masks_or_ids({"train": self.inputs.kept})
        if self._needs_no_join(lists["train"]):
            return lists["train"]
        roles, _ = self.converted("keep", list(lists.values()), None, partial(self._roles, None, lists))
        return mask_of(roles, "train")

    def as_masks_or_ids(self, lists: dict[str, Opened]) -> dict[str, Any]:
        rows, fold = self.feature_rows or self.nodes.count, self.inputs.settings.fold
        return {
            name: f if isinstance(f, ColumnSelection) else as_mask_or_ids(one_fold(f, rows, fold), rows)
            for name, f in lists.items()
        }

    def _needs_no_join(self, opened: Opened) -> bool:
        if isinstance(opened, ColumnSelection):
            return False
        if opened.dtype == np.bool_:
            return self.in_node_order(opened)
        numbered = self.nodes.ids is None and not self.nodes.first_id and opened.dtype.kind not in "UST"
        return numbered and self.inputs.settings.missing_nodes != "drop"

    def _roles(self, table: ColumnSelection | None, lists: dict[str, Opened]) -> tuple[np.ndarray, list[str]]:
        """(nodes,) int8 of each node's index into `SPLITS`, or -1; and the splits that have nodes."""
        from hopstream.stages.sources.join import annotations

        numbering = self.numbering()
        roles = annotations.per_node(numbering, np.int8)
        if table:
            annotations.read_split_table(
                roles, self.with_matching_ids(table), numbering, self.inputs.text_ids
            )
        for split, opened in lists.items():
            if isinstance(opened, ColumnSelection):
                if not opened.table.sample:
                    continue
                listing = annotations.flag_listing(opened, self.inputs.text_ids)
            elif opened.dtype == np.bool_:
                self.in_node_order(opened)
                listing = self.with_ids(opened)
            else:
                listing = id_listing(opened, self.inputs.text_ids)
            annotations.add_members(roles, SPLITS.index(split), listing, numbering)
        return roles, _present(roles)


def _present(roles: np.ndarray) -> list[str]:
    return [split for role, split in enumerate(SPLITS) if role in roles]
