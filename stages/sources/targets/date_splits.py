"""Splits by date: the earliest nodes train, later ones validate, and the latest test."""

import logging

import numpy as np

from hopstream.stages.dataset import Rows
from hopstream.stages.sources.formats.arrays.views import numbered_batches
from hopstream.stages.sources.formats.tables.table_part import Cells
from hopstream.stages.sources.formats.values.dates import date_clues, date_order, read_dates
from hopstream.stages.sources.formats.values.shapes import Clues
from hopstream.stages.sources.join.listing import IdBatch
from hopstream.stages.sources.join.numbering import Numbering
from hopstream.stages.sources.targets.annotations import fill, per_node
from hopstream.stages.sources.targets.columns import DateSelection
from hopstream.stages.targets import TEST, TRAIN, VALID
from hopstream.stages.timeline import Clock
from hopstream.storage.errors import InputError
from hopstream.storage.labels.coding import NO_SPLIT, label_kind
from hopstream.storage.store import SPLITS

log = logging.getLogger("hopstream")

TWO_DATES = "already has a date in another split. Keep one row for each node."


def roles_by_date(
    selection: DateSelection, labels: Rows | None, amounts: bool, numbering: Numbering
) -> np.ndarray:
    """Each node's index into `SPLITS`, or `NO_SPLIT`. Only a test node may lack its label."""
    splits = selection.splits
    clues: Clues = {}
    for columns, place in (parse() for parse in selection.table.batches(selection.values)):
        clues = date_clues(columns[0], place) | clues
    order = date_order(clues, splits.dates, "source.splits.dates")
    starts = [
        Clock().time_of(start, "source.splits") for start in (splits.valid_from, splits.test_from) if start
    ]
    extremes: list[float] = []

    def dates(cells: Cells) -> np.ndarray:
        return read_dates(cells.columns[0], order, cells.place)

    def roles_of(batch: IdBatch) -> np.ndarray:
        dated = ~np.isnan(batch.values)
        extremes.extend((batch.values[dated].min(), batch.values[dated].max()) if dated.any() else ())
        return np.where(dated, np.searchsorted(starts, batch.values, side="right"), NO_SPLIT)

    roles = per_node(numbering, np.int8)
    fill(roles, selection.listing(dates), numbering, roles_of, TWO_DATES)
    if labels is not None:
        _leave_out_unlabelled(roles, labels, amounts, selection.name)
    for role, side in ((TRAIN, "before source.splits.valid_from"), (VALID, "in the validation period")):
        if role not in roles:
            days = [np.datetime64(int(second), "s").astype("datetime64[D]") for second in extremes]
            span = f"Its dates run from {min(days)} to {max(days)}" if days else "It has no dates"
            raise InputError(
                f"{selection.name} has no labelled node {side}. {span}: correct source.splits.valid_from, "
                "test_from or column."
            )
    counts = (f"{np.count_nonzero(roles == role):,} {name}" for role, name in enumerate(SPLITS))
    log.info("Split by date: %s.", ", ".join(counts))
    return roles


def _leave_out_unlabelled(roles: np.ndarray, labels: Rows, amounts: bool, name: str) -> None:
    kind, undated = label_kind(labels.shape, amounts), 0
    for first, batch in numbered_batches(labels):
        labelled, piece = kind.known(kind.coded(batch, labels.name, first)), roles[first : first + len(batch)]
        undated += int((labelled & (piece == NO_SPLIT)).sum())
        piece[~labelled & (piece != TEST)] = NO_SPLIT
    if undated:
        log.warning("%s has no date for %s labelled node(s), which are in no split.", name, f"{undated:,}")
