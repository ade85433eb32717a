"""Questions about the labels and splits that only a look at the other tables raises."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from hopstream.stages.dataset import Rows
from hopstream.stages.sources.checks.once import Checks
from hopstream.stages.sources.formats.arrays.views import small_batches
from hopstream.stages.sources.join.nodes import Nodes
from hopstream.stages.sources.join.opened import ColumnSelection
from hopstream.stages.sources.targets.labels import Labels
from hopstream.stages.sources.targets.node_values import NodeValueReader
from hopstream.stages.sources.targets.splits import masks_or_ids
from hopstream.stages.targets import given_roles
from hopstream.storage.errors import InputError
from hopstream.storage.labels.coding import label_kind


def require_no_leak(checks: Checks, reader: NodeValueReader, labels: Labels) -> None:
    """Ask about the features that give the labels away, unless the user or a model chose them."""
    own, rows = checks.files.features, labels.rows
    if not (own and rows and (features := own.opened.as_table)):
        return
    if own.file.columns or own.file.column is not None or own.like.encoders:
        return

    def find() -> list[int]:
        from hopstream.stages.sources.checks.leaks import leaking_columns

        return leaking_columns(features, rows, labels.amounts, reader.numbering())

    table, revised = features.table, checks.cache.revised
    files = [revised(table.setting, features).identity, revised("labels", rows).identity]
    skipped = [name for name, kind in getattr(features, "kinds", {}).items() if kind == "skip"]
    if found := [i for i in checks.once("leaks", files, find) if table.title(i) not in skipped]:
        raise InputError(
            f"{table.name}: column {table.listed(found)} gives the labels away, so the score would mislead. "
            f"If it is known only once the label is, list it in {table.setting}.exclude. If it is known "
            f"before, list it with the other features in {table.setting}.columns."
        )


def require_usable_splits(
    checks: Checks, nodes: Nodes, labels: Labels, splits: dict[str, Rows] | None
) -> None:
    def check() -> None:
        rows = labels.rows
        kind = label_kind(rows.shape if rows else (), labels.amounts)
        coded = (kind.coded(batch, rows.name) for batch in small_batches(rows)) if rows else None
        given_roles(splits or {}, nodes.count, nodes.user_ids, rows and rows.name, coded)

    if splits:
        checks.once("splits", [each and each.identity for each in (labels.rows, *splits.values())], check)


def require_known_order(checks: Checks, reader: NodeValueReader) -> None:
    """Ask whether rows without ids follow the ids or the rows of a table, where the two differ."""
    opened = checks.files.features.opened if checks.files.features else reader.files.labels
    if reader.nodes.ids or not (opened and (table := opened.as_table) and table.ids):
        return
    if not (unsettled := dict(_without_ids(reader))):
        return
    files = [checks.cache.revised(table.table.setting, table).identity]
    if checks.once("order", files, partial(_is_shuffled, table, reader)):
        raise InputError(
            f"There are no ids in {' and '.join(dict.fromkeys(unsettled.values()))}, and the rows of "
            f"{table.name} are not in the order of their ids. If the rows follow that table's, give them its "
            f"ids in a column. If row i is node i, set {' and '.join(f'{key}.id=row' for key in unsettled)}."
        )


def _without_ids(reader: NodeValueReader) -> Iterator[tuple[str, str]]:
    """The setting and the name of each file that has a row for every node, in an order that is not given."""
    files, splits = reader.files, reader.files.settings.splits
    if files.label_file and files.labels and files.label_file.id is None and not files.labels.has_ids:
        yield "source.labels", files.labels.name
    if splits is None or splits.id is not None:
        return
    if files.split_table and not files.split_table.ids:
        yield "source.splits", files.split_table.name
    for name, opened in masks_or_ids(reader, files.splits).items():
        is_mask = opened.in_place.dtype == np.bool_ if opened.in_place else not opened.has_ids
        if is_mask and splits.path:
            yield "source.splits", str(splits.path)
        elif is_mask and getattr(splits, name).id is None:
            yield f"source.splits.{name}", opened.name


def _is_shuffled(table: ColumnSelection, reader: NodeValueReader) -> bool:
    """Whether it has a row for every node, in another order than theirs."""
    rows, moved = 0, False
    for _, (nodes,) in reader.numbering().look_up(table.listing()):
        moved |= not np.array_equal(nodes, rows + np.arange(len(nodes)))
        rows += len(nodes)
    return moved and rows == reader.nodes.count
