"""Labels from a file, each as of the date in its row, or all as of one date."""

import copy
import logging
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from hopstream.stages.dataset import Rows, Timeline
from hopstream.stages.sources.dated.calendar import TOO_EARLY, Calendar
from hopstream.stages.sources.dated.events import ExampleBatch, first_times
from hopstream.stages.sources.dated.node_dates import TimeColumn
from hopstream.stages.sources.join.nodes import Nodes
from hopstream.stages.sources.join.opened import ColumnSelection
from hopstream.stages.sources.targets.annotations import with_nodes
from hopstream.stages.sources.targets.labels import Labels, read_labels
from hopstream.stages.sources.targets.node_values import NodeValueReader
from hopstream.stages.sources.targets.splits import read_splits
from hopstream.stages.targets import TEST, TRAIN, given_roles, user_id
from hopstream.storage.errors import InputError
from hopstream.storage.labels.coding import NO_SPLIT, kind_of, known, label_kind
from hopstream.storage.labels.default_split import roles_by_id

log = logging.getLogger("hopstream")

ROW_BYTES = 80  # beside its labels, while the rows are sorted


@dataclass(frozen=True)
class TableLabels:
    """`labels` has a row for each node if `dates` is one time, and else for each row of the table."""

    reader: NodeValueReader
    labels: Labels
    splits: Mapping[str, Rows] | None
    are_splits_by_row: bool
    dates: float | TimeColumn
    calendar: Calendar
    timeline: Timeline

    @classmethod
    def by_row(
        cls, reader: NodeValueReader, dates: TimeColumn, calendar: Calendar, timeline: Timeline
    ) -> Self:
        """The readers of labels and splits take each row of the table for a node."""
        files, table = copy.copy(reader.files), reader.files.labels
        assert isinstance(table, ColumnSelection)
        files.labels = replace(table, ids=[])
        of_rows = NodeValueReader(files, Nodes(dates.survey.rows, None, table.name), None, None, reader.cache)
        has_splits = bool(files.split_table and files.split_table.table.paths == table.table.paths)
        if files.split_table and has_splits:
            files.split_table = replace(files.split_table, ids=[])
        labels, splits = read_labels(of_rows), read_splits(of_rows if has_splits else reader, Labels())
        labels = replace(labels, description=labels.description | ({"split": "given"} if splits else {}))
        return cls(reader, labels, splits, has_splits, dates, calendar, timeline)

    @property
    def name(self) -> str:
        return f"The labels in {self.labels.rows and self.labels.rows.name}"

    @property
    def recipe(self) -> dict[str, Any]:
        files, labels = self.reader.files, self.labels.rows
        dates = self.dates.survey if isinstance(self.dates, TimeColumn) else self.dates
        return {
            "labels": [*(each and each.identity for each in (labels, files.labels)), self.labels.amounts],
            "time": [dates, files.time_column],
            "splits": {name: rows.identity for name, rows in (self.splits or {}).items()},
            "nodes": [self.reader.nodes.identity, files.settings.missing_nodes],
            "settings": [self.calendar, files.settings.seed],
        }

    def batches(self) -> Iterator[ExampleBatch]:
        given = self.labels.rows
        assert given is not None
        count, kind = given.shape[0], label_kind(given.shape, self.labels.amounts)
        row_bytes = ROW_BYTES + 24 * max(given.shape[1:], default=1)
        self.reader.cache.runtime.working_memory(
            "sorting the labels", count * row_bytes + 8 * self.reader.nodes.count
        )
        labels, (nodes, dates) = kind.coded(next(given.batches(0, count)), given.name), self._rows(count)
        rows = np.flatnonzero((nodes >= 0) & ~np.isnan(dates))
        rows = self._without_repeats(
            rows[np.lexsort((~known(labels[rows]), dates[rows], nodes[rows]))], nodes, dates, labels
        )
        nodes, dates, labels = nodes[rows], dates[rows], labels[rows]
        roles = self._roles(rows, nodes, dates, labels)
        roles[~known(labels) & (roles != TEST)] = NO_SPLIT
        self._require_earlier_events(dates[roles == TRAIN])
        self._warn_of_later_nodes(nodes, dates)
        previous = np.roll(labels, 1, axis=0)
        previous[np.diff(nodes, prepend=-1) != 0] = kind.unknown
        yield ExampleBatch(nodes, dates, labels, previous, roles)

    def _rows(self, count: int) -> tuple[np.ndarray, np.ndarray]:
        """Each one's node, which is negative if it is dropped, and its date."""
        if not isinstance(times := self.dates, TimeColumn):
            return np.arange(count), np.full(count, times)
        listing = times.selection.listing(lambda cells: times.read(cells.columns[0], cells.place))
        found = [(nodes, batch.values) for batch, nodes in with_nodes(listing, self.reader.numbering())]
        return np.concatenate([nodes for nodes, _ in found]), np.concatenate([dates for _, dates in found])

    def _without_repeats(
        self, rows: np.ndarray, nodes: np.ndarray, dates: np.ndarray, labels: np.ndarray
    ) -> np.ndarray:
        repeats = 1 + np.flatnonzero((np.diff(nodes[rows]) == 0) & (np.diff(dates[rows]) == 0))
        ours, theirs = rows[repeats], rows[repeats - 1]
        are_same = np.isclose(labels[ours], labels[theirs], 0, 0, True).all(axis=tuple(range(1, labels.ndim)))
        if (clashes := ours[~are_same & known(labels[ours])]).size:
            node = user_id(self.reader.nodes.user_ids, nodes[clashes[0]])
            raise InputError(
                f"{self.name}: node {node} has two labels as of {self.calendar.clock.show(dates[clashes[0]])}"
                ". Keep one row for each node and date, or correct source.labels.id or time."
            )
        return np.delete(rows, repeats)

    def _roles(
        self, rows: np.ndarray, nodes: np.ndarray, dates: np.ndarray, labels: np.ndarray
    ) -> np.ndarray:
        listed = self.reader.nodes
        if self.splits and self.are_splits_by_row:
            roles = given_roles(self.splits, next(iter(self.splits.values())).shape[0])
            return self.calendar.kept_apart(dates, roles[rows])
        if self.splits:
            return given_roles(self.splits, listed.count, listed.user_ids)[nodes]
        if self.calendar.valid_from is not None or len(np.unique(dates)) > 1:
            return self.calendar.roles(dates)
        ids = next(listed.user_ids.batches(0, listed.count))[nodes] if listed.user_ids else nodes
        classes = max(1, kind_of(labels).columns(labels))
        return next(roles_by_id(lambda: [(labels, ids)], classes, self.reader.files.settings.seed))

    def _require_earlier_events(self, dates: np.ndarray) -> None:
        """`dates` are those of the training labels. A few may be of the first day."""
        if early := int(np.count_nonzero(dates <= self.calendar.first)):
            show = self.calendar.clock.show
            problem = (
                f"{early:,} of the {len(dates):,} training labels are dated before any event: from "
                f"{show(dates.min())}, and the data begins on {show(self.calendar.first)}."
            )
            if 2 * early > len(dates):
                raise InputError(f"{problem} {TOO_EARLY}")
            log.warning("%s They have no history to learn from.", problem)

    def _warn_of_later_nodes(self, nodes: np.ndarray, dates: np.ndarray) -> None:
        """A node may be labelled as it comes to be, but not as of its first event, which no example sees."""
        first = first_times(self.timeline, range(self.reader.nodes.count))[nodes]
        is_dated = self.timeline.labelled in self.timeline.schema.dated_types
        if count := np.count_nonzero((first > dates if is_dated else first >= dates) & np.isfinite(first)):
            log.warning(
                "%s labels are of nodes that are first seen only later. If they are listed because of what "
                "came later, an empty history tells the answer and the score flatters: remove those rows.",
                f"{count:,} of the {len(nodes):,}",
            )
