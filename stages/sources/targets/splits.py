"""The user's splits and list of nodes to keep, by node number."""

from functools import partial
from typing import Any

import numpy as np

from hopstream.stages.dataset import Rows
from hopstream.stages.sources.join.opened import ColumnSelection, Opened, OpenedArray
from hopstream.stages.sources.targets.columns import DateSelection
from hopstream.stages.sources.targets.labels import Labels
from hopstream.stages.sources.targets.node_values import NodeValueReader
from hopstream.stages.sources.targets.split_arrays import as_mask_or_ids, mask_of, one_fold
from hopstream.storage.store import SPLITS


def read_splits(reader: NodeValueReader, labels: Labels) -> dict[str, Rows] | None:
    table, lists = reader.files.split_table, masks_or_ids(reader, reader.files.splits)
    if isinstance(table, DateSelection):
        roles, present = _by_date(reader, table, labels)
    elif table is None and (numbered := _in_place(reader, lists)) is not None:
        return numbered or None
    else:
        files = [table] if table else list(lists.values())
        roles, present = reader.converted("splits", files, list(lists), partial(_roles, reader, table, lists))
    return {split: mask_of(roles, split) for split in SPLITS if split in present or split != "test"}


def read_kept(reader: NodeValueReader) -> Rows | None:
    if reader.files.kept is None:
        return None
    lists = masks_or_ids(reader, {"train": reader.files.kept})
    if numbered := _in_place(reader, lists):
        return numbered["train"]
    roles, _ = reader.converted("keep", list(lists.values()), None, partial(_roles, reader, None, lists))
    return mask_of(roles, "train")


def masks_or_ids(reader: NodeValueReader, lists: dict[str, Opened]) -> dict[str, Opened]:
    """With one fold of each array, which is boolean if it is a mask."""
    rows, fold = reader.feature_rows or reader.nodes.count, reader.files.settings.fold
    return lists | {
        name: OpenedArray(as_mask_or_ids(one_fold(each.in_place, rows, fold), rows))
        for name, each in lists.items()
        if each.in_place
    }


def _in_place(reader: NodeValueReader, lists: dict[str, Opened]) -> dict[str, Rows] | None:
    """The arrays themselves, if all are by node number already."""
    nodes, dropping = reader.nodes, reader.files.settings.missing_nodes == "drop"

    def needs_no_join(rows: Rows) -> bool:
        if rows.dtype == np.bool_:
            return reader.in_node_order(rows)
        return nodes.user_ids is None and rows.dtype.kind not in "UST" and not dropping

    arrays = {name: each.in_place for name, each in lists.items() if each.in_place}
    return arrays if len(arrays) == len(lists) and all(map(needs_no_join, arrays.values())) else None


def _by_date(reader: NodeValueReader, table: DateSelection, labels: Labels) -> tuple[Rows, list[str]]:
    def read() -> tuple[np.ndarray, list[str]]:
        from hopstream.stages.sources.targets.date_splits import roles_by_date

        dated: Any = reader.with_matching_ids(table)
        roles = roles_by_date(dated, labels.rows, labels.amounts, reader.numbering())
        return roles, _present(roles)

    dates = table.splits.model_dump(mode="json", include={"valid_from", "test_from", "dates"})
    return reader.converted(
        "splits", [table], None, read, labels=labels.rows and labels.rows.identity, **dates
    )


def _roles(
    reader: NodeValueReader, table: ColumnSelection | None, lists: dict[str, Opened]
) -> tuple[np.ndarray, list[str]]:
    """(nodes,) int8 of each node's index into `SPLITS`, or -1; and the splits that have nodes."""
    from hopstream.stages.sources.targets import annotations

    numbering = reader.numbering()
    roles = annotations.per_node(numbering, np.int8)
    if table:
        annotations.read_split_table(roles, reader.with_matching_ids(table), numbering)
    for split, opened in lists.items():
        if members := opened.as_table:
            if not members.table.sample:
                continue
            listing = annotations.flag_listing(members)
        elif (array := opened.in_place) and array.dtype == np.bool_:
            reader.in_node_order(array)
            listing = reader.with_ids(array)
        else:
            listing = opened.listing()
        annotations.add_members(roles, SPLITS.index(split), listing, numbering)
    return roles, _present(roles)


def _present(roles: np.ndarray) -> list[str]:
    return [split for role, split in enumerate(SPLITS) if role in roles]
