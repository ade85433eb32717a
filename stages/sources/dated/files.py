"""What the settings and the tops of the files show about time, before anything is read."""

import logging
from dataclasses import dataclass
from datetime import datetime
from functools import cached_property
from typing import Any

from hopstream.stages.file_settings import EdgeFile
from hopstream.stages.source_settings import SourceSettings
from hopstream.stages.sources.edges.files import RelationFile
from hopstream.stages.sources.edges.times import own_columns, possible_times, summed_column
from hopstream.stages.sources.formats import words
from hopstream.stages.sources.formats.tables.table import Table
from hopstream.stages.sources.join.opened import tables_among
from hopstream.stages.sources.layout import which_relation
from hopstream.stages.sources.nodes.files import NodeFiles
from hopstream.stages.timeline import DAY, Clock, DatedRelation, EventColumn, TimeSchema, span_of
from hopstream.storage.errors import InputError

log = logging.getLogger("hopstream")

AS_OF_WHEN = (
    "Set source.labels.time to the date, or the column of dates, as of which each label is predicted; or "
    "make the labels from the edges, with source.labels.ahead."
)


def require_no_unused_times(
    settings: SourceSettings, relations: list[RelationFile], types: list[NodeFiles]
) -> None:
    """For a run whose labels have no dates."""
    splits = settings.splits
    is_split_by_date = settings.label_file and splits and splits.valid_from is not None
    for own in types:
        if not (own.feature_file and own.feature_file.is_dated):
            continue
        if is_split_by_date and own is not types[0]:
            raise InputError(f"With {own.feature_file.setting}.time, the labels need dates too. {AS_OF_WHEN}")
        if settings.label_file and not is_split_by_date:
            message = "%s.time hides nothing, as the labels have no dates and are not split by date."
            log.warning(message, own.feature_file.setting)
    for file in relations:
        if not file.file.has_targets:
            raise InputError(f"With {file.file.setting}.target=none, the labels need dates. {AS_OF_WHEN}")
        if not (is_split_by_date and file.table):
            continue
        if dated := possible_times(file.table.table, file.file):
            raise InputError(
                f"The split is by date, and {file.table.name} has times in column "
                f"{file.table.table.listed(dated)}, but the labels have none. Each node would see edges from "
                f"after its label, and the score would flatter. As of when are they predicted? {AS_OF_WHEN} "
                f"If every edge was there before every label, set {file.file.setting}.time=none."
            )
    if splits and not (splits.path or splits.train):
        raise InputError(
            f"source.splits.valid_from has no dates to split by. {AS_OF_WHEN} Or give a table of the nodes' "
            "dates in source.splits.path."
        )


@dataclass(frozen=True)
class DatedFiles:
    """`trained` is the schema of `propagate.like`. The relations must be open before `clock` is asked for."""

    settings: SourceSettings
    relations: list[RelationFile]
    types: list[NodeFiles]
    trained: TimeSchema | None

    def trained_relation(self, file: RelationFile) -> DatedRelation | None:
        """The file's relation in training, or the first of those into which its column of types splits it."""
        relations = self.trained.relations if self.trained else {}
        return next((each for name, each in relations.items() if file.holds(name)), None)

    def as_trained(self, file: RelationFile) -> EdgeFile:
        """The file's settings, with the columns that were read in training."""
        if self.trained is None:
            return file.file
        if not ((relation := self.trained_relation(file)) and relation.time):
            return file.file.model_copy(update={"time": "none"})
        names: list[Any] = [relation.time, *(each.name for each in relation.columns)]
        # Without a header, the titles are positions.
        time, *columns = map(words.name_or_position, names) if relation.time.isdecimal() else names
        given = time if file.file.time in (None, "none") else file.file.time
        return file.file.model_copy(update={"time": given, "columns": tuple(columns)})

    @cached_property
    def time_columns(self) -> list[tuple[Table, int]]:
        found = [(own.table.table, own.time) for own in self.relations if own.table and own.time is not None]
        for features in self.settings.feature_files:
            if features.time is not None and features.time != "none":
                table = Table(features, features.setting)
                found.append((table, table.find(features.time, "time")))
        return found

    @cached_property
    def clock(self) -> Clock:
        """Times are numbers only if all are, and no setting speaks of days. Unix times can be either."""
        from hopstream.stages.sources.formats.values.times import (
            holds_numbers,
            holds_unix_times,
            reads_as_dates,
        )

        labels, splits = self.settings.labels, self.settings.splits
        ahead = labels and labels.ahead
        numeric = [each for each in self.time_columns if holds_numbers(*each)]
        has_dates = len(numeric) < len(self.time_columns) or isinstance(ahead, str)
        has_dates |= bool(splits and not splits.path and isinstance(splits.valid_from, datetime))
        if self.settings.predicts_links and not (ahead or splits):  # no setting speaks of numbers either
            has_dates |= all(holds_unix_times(*each) for each in numeric)
        if labels and labels.time is not None and not has_dates:
            has_dates = self.types[0].targets.has_dates
        clock = self.trained.clock if self.trained else Clock(has_dates)
        if clock.has_dates and isinstance(ahead, float):
            raise InputError(
                f"source.labels.ahead is {ahead:g}, but the times are dates. Give a unit: {ahead:g}d."
            )
        for table, column in numeric if clock.has_dates else ():
            if not reads_as_dates(table, column):
                raise InputError(
                    f"{table.name}: column {table.listed([column])} holds numbers such as "
                    f"{words.show(max(table.cells(column)))}, which are no dates or Unix times. Write them "
                    "as dates; or give all times as such numbers, source.labels.ahead and the splits' too."
                )
        return clock

    @property
    def span(self) -> float | None:
        ahead = self.settings.labels and self.settings.labels.ahead
        return span_of(ahead)[0] if ahead else self.trained and self.trained.span

    @property
    def starts(self) -> list[float | None]:
        """Of validation and of the test, if the labels' or the edges' own dates are split."""
        splits = None if self.types[0].targets.split_table else self.settings.splits
        given = {key: splits and getattr(splits, key) for key in ("valid_from", "test_from")}
        return [
            None if each is None else self.clock.time_of(each, f"source.splits.{key}")
            for key, each in given.items()
        ]

    @cached_property
    def labelling(self) -> RelationFile | None:
        """The file whose edges give the labels, if any does."""
        labels, labelled = self.settings.labels, self.types[0].name
        if not (labels and self.settings.has_dated_labels) or labels.path:
            return None
        possible = [file for file in self.relations if file.time is not None and labelled in file.types]
        meant = [file for file in possible if not labels.relation or file.holds(labels.relation)]
        if len(meant) == 1:
            return meant[0]
        if possible:
            raise InputError(which_relation([file.name for file in possible]))
        raise InputError(
            f"source.labels.ahead needs dated edges of the type {labelled}. Name their column of times in "
            f"{self.relations[0].file.setting}.time."
        )

    def _summed(self, file: RelationFile) -> int | None:
        of = self.settings.labels.of if self.settings.labels and file is self.labelling else "any"
        if of in ("any", "none", "count") or not file.table:
            return None
        return summed_column(file.table.table, of)

    def summed_name(self, file: RelationFile) -> str | None:
        """The column whose sums are the labels, if this file has it."""
        column = self._summed(file)
        return file.table.table.title(column) if file.table and column is not None else None

    def own_columns(self, file: RelationFile) -> list[int]:
        if not file.table or file.time is None:
            return []
        taken = [each for each in (*file.table.ids, file.time, file.type_column) if each is not None]
        # A label may become known long after its edge. Events of one node are the way to give past labels.
        tables = tables_among(self.types[0].targets.labels) if file.file.has_targets else []
        labels = [i for each in tables if each.table.paths == file.table.table.paths for i in each.values]
        return own_columns(file.table.table, file.file, taken, self._summed(file), labels)

    def described(self, file: RelationFile, count: int, columns: tuple[EventColumn, ...]) -> DatedRelation:
        time = file.table.table.title(file.time) if file.table and file.time is not None else None
        target = file.types[1] if file.file.has_targets else None
        return DatedRelation(file.types[0], target, count, 0.0, 0.0, time, columns=columns)

    def schema(self, relations: dict[str, DatedRelation]) -> TimeSchema:
        """Its times and counts are still to be filled in."""
        tables = {own.name: own.dates for own in self.types if own.dates}
        names = {name: list(map(dates.table.title, dates.values)) for name, dates in tables.items()}
        dated = [own.name for own in self.types if own.is_dated]
        valid_from, test_from = self.starts
        return TimeSchema(
            self.clock, relations, names, dated, 0.0, self.span, self.span or DAY, valid_from, test_from
        )

    def estimated_schema(self, nodes: int) -> TimeSchema:
        """Every own column is taken for a number. Making one refuses settings that do not fit the files."""
        relations, dated = {}, {own.name for own in self.types if own.is_dated}
        for file in self.relations:
            if file.time is not None or dated & {*file.types}:
                columns = tuple(EventColumn(str(column)) for column in self.own_columns(file))
                relations[file.name] = self.described(file, file.estimated_edges, columns)
        labels, cuts = self.types[0].targets.labels, 3 * self.settings.has_dated_labels
        examples = labels.estimated_shape[0] if labels else nodes * cuts
        return self.schema(relations)._replace(examples=examples, cuts=cuts)

    def require_usable(self) -> None:
        targets, splits = self.types[0].targets, self.settings.splits
        if not self.time_columns:
            raise InputError(
                f"The labels have dates, but no edge or node has. Set {self.relations[0].file.setting}.time "
                "to the column that says when each edge came to be."
            )
        by_date = "Set only source.splits.valid_from and test_from, or leave source.splits out."
        if self.labelling and splits and (splits.path or splits.train):
            raise InputError(
                f"Labels from source.labels.ahead are split by their cuts, not by files. {by_date}"
            )
        if targets.time_column is not None and splits and splits.train:
            raise InputError(
                "Dated labels cannot be split by lists of nodes. Give the labels of all splits in "
                f"source.labels, for instance as a glob. {by_date}"
            )
        if targets.labels and targets.time_column is None and self.starts[0] is not None:
            raise InputError(
                "All labels have one date, so source.splits.valid_from cannot split them. Leave it out, or "
                "give a table of the nodes' dates in source.splits.path."
            )
        self.estimated_schema(1)
