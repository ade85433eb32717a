"""Questions about the labels and splits that only a look at the other tables raises."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from hopstream.stages.dataset import Rows
from hopstream.stages.sources.columns.selection import ColumnSelection
from hopstream.stages.sources.formats.arrays.views import small_batches
from hopstream.stages.sources.user.checks import Checks
from hopstream.stages.sources.user.labels import Labels
from hopstream.stages.sources.user.labels_and_splits import LabelAndSplitReader
from hopstream.stages.sources.user.nodes import Nodes, id_listing
from hopstream.stages.targets import given_roles
from hopstream.storage.labels.coding import label_kind


def require_no_leak(checks: Checks, reader: LabelAndSplitReader, labels: Labels) -> None:
    """Ask about the features that give the labels away, unless the user or a model chose them."""
    inputs, rows = checks.inputs, labels.rows
    features, file = inputs.features, inputs.settings.features
    if not (isinstance(features, ColumnSelection) and file and rows):
        return
    if file.columns or file.column is not None or inputs.like.get("encoders"):
        return

    def find() -> list[int]:
        from hopstream.stages.sources.join.leaks import leaking_columns

        return leaking_columns(features, rows, labels.amounts, reader.numbering(), inputs.text_ids)

    table, revised = features.table, checks.cache.revised
    files = [revised("features", features).identity, revised("labels", rows).identity]
    skipped = [name for name, kind in getattr(features, "kinds", {}).items() if kind == "skip"]
    if found := [i for i in checks.once("leaks", files, find) if table.title(i) not in skipped]:
        checks.ask(
            f"{table.name}: column {table.listed(found)} gives the labels away, so the score would mislead. "
            "If it is known only once the label is, list it in source.features.exclude. If it is known "
            "before, list it with the other features in source.features.columns."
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


def require_known_order(checks: Checks, reader: LabelAndSplitReader) -> None:
    """Ask whether rows without ids follow the ids or the rows of a table, where the two differ."""
    inputs = checks.inputs
    table = inputs.features or inputs.labels
    if reader.nodes.ids or not (isinstance(table, ColumnSelection) and table.ids):
        return
    if not (unsettled := dict(_without_ids(reader))):
        return
    files = [checks.cache.revised("features" if inputs.features else "labels", table).identity]
    if checks.once("order", files, partial(_is_shuffled, table, reader)):
        checks.ask(
            f"There are no ids in {' and '.join(dict.fromkeys(unsettled.values()))}, and the rows of "
            f"{table.name} are not in the order of their ids. If the rows follow that table's, give them its "
            f"ids in a column. If row i is node i, set {' and '.join(f'{key}.id=row' for key in unsettled)}."
        )


def _without_ids(reader: LabelAndSplitReader) -> Iterator[tuple[str, str]]:
    """The setting and the name of each file that has a row for every node, in an order that is not given."""
    inputs, labels, splits = reader.inputs, reader.inputs.settings.labels, reader.inputs.settings.splits
    if labels and inputs.labels and labels.id is None and not getattr(inputs.labels, "ids", None):
        yield "source.labels", inputs.labels.name
    if splits is None or splits.id is not None:
        return
    if inputs.split_table and not inputs.split_table.ids:
        yield "source.splits", inputs.split_table.name
    for name, opened in reader.as_masks_or_ids(inputs.splits).items():
        is_mask = not opened.ids if isinstance(opened, ColumnSelection) else opened.dtype == np.bool_
        if is_mask and splits.path:
            yield "source.splits", str(splits.path)
        elif is_mask and getattr(splits, name).id is None:
            yield f"source.splits.{name}", opened.name


def _is_shuffled(table: ColumnSelection, reader: LabelAndSplitReader) -> bool:
    """Whether it has a row for every node, in another order than theirs."""
    rows, moved = 0, False
    for _, (nodes,) in reader.numbering().look_up(id_listing(table, reader.inputs.text_ids)):
        moved |= not np.array_equal(nodes, rows + np.arange(len(nodes)))
        rows += len(nodes)
    return moved and rows == reader.nodes.count
