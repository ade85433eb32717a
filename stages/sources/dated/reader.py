"""Reads the times of a dated run, in three steps that enclose the reading of its nodes and edges."""

import logging
import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from hopstream.stages.dataset import Dataset, Description, Edges, Rows, Timeline
from hopstream.stages.source_settings import SourceSettings
from hopstream.stages.sources.dated.calendar import TOO_EARLY, Calendar
from hopstream.stages.sources.dated.cut_labels import CutLabels
from hopstream.stages.sources.dated.event_columns import OwnColumns
from hopstream.stages.sources.dated.events import RelationEvents
from hopstream.stages.sources.dated.examples import DatedLabels, with_examples
from hopstream.stages.sources.dated.files import DatedFiles
from hopstream.stages.sources.dated.node_dates import NodeDates, surveyed
from hopstream.stages.sources.dated.table_labels import TableLabels
from hopstream.stages.sources.edges.files import Dating, RelationFile
from hopstream.stages.sources.formats import words
from hopstream.stages.sources.formats.tables.table_part import Cells
from hopstream.stages.sources.formats.values.times import TimeSurvey, time_reader
from hopstream.stages.sources.join.blocks import BlockWriter, Conversions
from hopstream.stages.sources.join.nodes import Nodes
from hopstream.stages.sources.join.opened import ColumnSelection
from hopstream.stages.sources.targets.labels import Labels
from hopstream.stages.sources.targets.node_values import NodeValueReader
from hopstream.stages.timeline import DAY, TIME, DatedRelation, EventColumn, TimeSchema
from hopstream.storage.encoded_columns import original_columns
from hopstream.storage.errors import InputError
from hopstream.storage.node_types import TYPE_FEATURES

log = logging.getLogger("hopstream")

# Without a span, the windows follow from a month; or, among numbers, from what precedes the first example.
USUAL_PERIOD, PERIODS_BEFORE_EXAMPLES = 30 * DAY, 4


class TimelineReader:
    """Making one surveys the times, which refuses a wrong span or date before any long work."""

    def __init__(self, files: DatedFiles, cache: Conversions) -> None:
        self.files, self.cache, self.clock = files, cache, files.clock
        self.settings: SourceSettings = files.settings
        self.surveys: dict[str, TimeSurvey] = {}
        for file in files.relations:
            if file.table and file.time is not None:
                trained = files.trained_relation(file)
                self.surveys[file.name] = self._surveyed(file.table, file.time, trained and trained.order)
                if trained:
                    self._warn_if_cut_short(file, trained)
        self.node_dates = {
            own.name: NodeDates(own.dates, self.clock, cache) for own in files.types if own.dates
        }
        self.births = {own.name: self.node_dates[own.name].surveys[0] for own in files.types if own.is_dated}
        for name, survey in self.births.items():
            self._report_undated(self.node_dates[name].table, survey, "They begin with their first edge.")
        # A table of nodes may list some that are still to come, so those do not move the end of the data.
        self.calendar = self._calendar(list((self.surveys or self.births).values()))
        first = min(each.first for each in (*self.surveys.values(), *self.births.values()))
        self.calendar = self.calendar._replace(first=first)
        self.first_example = self._first_example()
        self.columns = {file.name: self._own_columns(file) for file in files.relations}
        for own in files.types:
            if own.features and own.is_dated:
                dates = self.node_dates[own.name]
                own.features.early_rows = dates.early(dates.by_row, self.first_example)

    def _surveyed(self, table: ColumnSelection, column: int, order: Any) -> TimeSurvey:
        survey = surveyed(table, column, self.clock, order, self.cache)
        self._report_undated(table, survey, "They are left out.")
        return survey

    def _warn_if_cut_short(self, file: RelationFile, trained: DatedRelation) -> None:
        first, period = self.surveys[file.name].first, self._period()
        if first > trained.first + period and self.cache.is_writable:
            log.warning(
                "%s begins on %s, but in training the events began on %s. Each node's history is cut short, "
                "which skews its score. Give the earlier events too.",
                *(file.opened.name, self.clock.show(first), self.clock.show(trained.first)),
            )

    def _report_undated(self, table: ColumnSelection, survey: TimeSurvey, fate: str) -> None:
        if survey.undated == survey.rows:
            raise InputError(f"{table.name}: no row has a date. Check {table.table.setting}.time.")
        if survey.undated and self.cache.is_writable:
            log.warning(
                "%s: %s rows have no date. %s", table.name, f"{survey.undated:,} of {survey.rows:,}", fate
            )

    def _calendar(self, surveys: list[TimeSurvey]) -> Calendar:
        """Data that is dated by the day covers the whole of its last day."""
        last = max(each.last for each in surveys)
        if all(each.is_whole for each in surveys):
            end = last + (DAY if self.clock.has_dates else 1)
        else:
            end = math.floor(last) + 1 if self.clock.has_dates else last
        end = max(float(end), math.nextafter(last, math.inf))
        first = min(each.first for each in surveys)
        return Calendar(self.clock, first, end, self.files.span, *self.files.starts)

    def _first_example(self) -> float:
        """Links and new data have none that is known here."""
        targets, labels = self.files.types[0].targets, self.settings.labels
        if not (labels and self.settings.has_dated_labels):
            return -math.inf
        if file := self.files.labelling:
            cuts, _ = self._calendar([self.surveys[file.name]]).cuts()
            return float(cuts[0])
        if targets.labels and (table := targets.labels.as_table) and targets.time_column is not None:
            self.label_survey = self._surveyed(table, targets.time_column, None)
            first, last = self.label_survey.first, self.label_survey.last
        else:
            first = last = self.clock.time_of(labels.time, "source.labels.time")
        if last <= self.calendar.first:
            raise InputError(
                f"The labels are dated before any event: up to {self.clock.show(last)}, and the data begins "
                f"on {self.clock.show(self.calendar.first)}. {TOO_EARLY}"
            )
        if first > self.calendar.end and self.cache.is_writable:
            log.warning(
                "The labels are dated from %s, but the data ends on %s, so every example sees all of it. If "
                "it holds what the labels tell of, the score flatters: correct source.labels.time.",
                *map(self.clock.show, (first, self.calendar.end)),
            )
        return first

    def _own_columns(self, file: RelationFile) -> tuple[EventColumn, ...]:
        """Fits them, and has them and the times converted along with the file's edges."""
        if not file.table or file.time is None:
            if self.cache.is_writable:
                log.info(
                    "%s has no times, so its edges are there as soon as their ends are.", file.opened.name
                )
            return ()
        table, order = file.table.table, self.surveys[file.name].order
        trained = self.files.trained_relation(file)
        selection = ColumnSelection(table, file.table.ids, [file.time, *self.files.own_columns(file)])
        own = OwnColumns(selection, time_reader(table, self.clock, order), self.cache.runtime)
        summed = self.files.summed_name(file)

        def fit(_: BlockWriter) -> dict[str, Any]:
            if len(selection.values) == 1:
                return {"columns": [], "unused": {}}
            if trained:
                return {"columns": own.settled(list(trained.columns), fills_slots=False), "unused": {}}
            columns, unused = own.fitted(self.first_example, summed)
            return {"columns": own.settled(columns, fills_slots=True), "unused": unused}

        recipe = {"columns": selection.identity, "times": [self.clock.has_dates, order]}
        fitting = {"fitted": trained.columns if trained else [self.first_example, summed, file.file.columns]}
        info = self.cache.converted("source-event-columns", recipe | fitting, fit).info
        columns = [EventColumn(*each) for each in info["columns"]]
        if self.cache.is_writable:
            _report_columns(selection, columns, info["unused"])

        def convert(cells: Cells) -> tuple[np.ndarray, np.ndarray]:
            return own.read_times(cells.columns[0], cells.place), own.values(columns, cells)

        file.dating = Dating(recipe | {"as": columns}, selection.values, convert)
        return tuple(columns)

    def dates_of(self, name: str, nodes: Nodes) -> tuple[Rows, Rows | None]:
        """A type's dates by node, and a mask of the nodes on which anything may be fitted."""
        dates = self.node_dates[name]
        rows = dates.in_node_order(nodes, self.settings.missing_nodes)
        return rows, dates.early(rows, self.first_example) if name in self.births else None

    def added_to(
        self,
        dataset: Dataset,
        edges: Mapping[str, Mapping[str, Edges]],
        node_dates: Mapping[str, Rows],
        reader: NodeValueReader,
        by_node: Labels,
    ) -> Dataset:
        """`edges` are by file and relation. `reader` and `by_node` are the labelled type's."""
        self._require_no_fixed_dates(dataset.description)
        relations, events = {}, {}
        for file in self.files.relations:
            births = [node_dates[name] if name in self.births else None for name in file.types]
            for name, listed in edges[file.name].items() if file.dating or any(births) else ():
                events[name] = RelationEvents(listed, births)
                relations[name] = self._described(file, events[name].count)
        schema = self.files.schema(relations)._replace(end=self.calendar.end, period=self._period())
        if self.cache.is_writable and not self.files.trained:
            self._report_node_columns(schema)
        nodes = dataset.typed.schema.nodes if dataset.typed else {self.files.types[0].name: dataset.nodes}
        timeline = Timeline(schema, nodes, events, node_dates)
        if self.settings.has_dated_labels:
            labels: DatedLabels
            if self.files.labelling:
                labels = self._from_cuts(timeline, self.files.labelling)
            elif reader.files.time_column is None:
                by_node, date = replace(by_node, rows=dataset.labels), self.first_example
                labels = TableLabels(reader, by_node, dataset.splits, False, date, self.calendar, timeline)
            else:
                labels = TableLabels.by_row(reader, self.label_survey, self.calendar, timeline)
            dataset, timeline = with_examples(dataset, timeline, labels, self.cache)
        description = dataset.description | {TIME: timeline.schema.to_json()}
        return replace(dataset, timeline=timeline, description=description)

    def _require_no_fixed_dates(self, description: Description) -> None:
        """A column of dates whose first rows are empty was encoded, and would show dates still to come."""
        for own in self.files.types if self.clock.has_dates else ():
            about = description.get(TYPE_FEATURES, {}).get(own.name, description)
            dates = [each.name for each in original_columns(about) if each.kind == "date"]
            if own.features and dates:
                file = own.features.file
                raise InputError(
                    f"{file.path}: column {words.show(dates[0])} holds dates, though its first rows have "
                    f"none. Give it the kind date in {file.setting}.kinds, to use each once it has passed; "
                    f"or list it in {file.setting}.exclude."
                )

    def _report_node_columns(self, schema: TimeSchema) -> None:
        for own in self.files.types:
            for name in schema.node_dates.get(own.name, ()):
                if name not in schema.usable_dates(own.name):
                    log.warning(
                        "%s: leaving out column %s. A date that later events overwrite shows an earlier "
                        "example whether any are to come. If this one never changes, rename it.",
                        *(self.node_dates[own.name].table.name, words.show(name)),
                    )
            if own.features:
                log.info(
                    "The columns of %s are taken to be known from the start. List any that later events "
                    "changed, such as a total, in %s.exclude.",
                    *(own.features.file.path, own.features.file.setting),
                )

    def _described(self, file: RelationFile, count: int) -> DatedRelation:
        relation = self.files.described(file, count, self.columns[file.name])
        if survey := self.surveys.get(file.name):
            return relation._replace(first=survey.first, last=survey.last, order=survey.order)
        ends = [self.births[name] for name in file.types if name in self.births]
        return relation._replace(first=max(each.first for each in ends), last=max(each.last for each in ends))

    def _period(self) -> float:
        if given := self.files.trained.period if self.files.trained else self.files.span:
            return given
        if self.clock.has_dates:
            return USUAL_PERIOD
        before = self.first_example - self.calendar.first
        length = before if before > 0 else (self.calendar.end - self.calendar.first) / 8
        return 2.0 ** round(math.log2(length / PERIODS_BEFORE_EXAMPLES))

    def _from_cuts(self, timeline: Timeline, file: RelationFile) -> CutLabels:
        labels = self.settings.labels
        assert labels is not None
        names = list(filter(file.holds, timeline.events))
        if (name := labels.relation or (names[0] if len(names) == 1 else "")) not in names:
            raise InputError(self.files.which_relation(names))
        calendar = self._calendar([self.surveys[file.name]])
        return CutLabels(
            timeline, name, labels.of, self.files.summed_name(file), calendar, self.cache.runtime
        )


def _report_columns(selection: ColumnSelection, columns: list[EventColumn], unused: dict[str, str]) -> None:
    table, time = selection.table, selection.table.listed(selection.values[:1])
    kinds = [f"{words.show(each.name)} ({'category' if each.slots else 'number'})" for each in columns]
    log.info("%s is dated by column %s. Its own columns: %s.", table.name, time, ", ".join(kinds) or "none")
    for name, holding in unused.items():
        log.info("%s: leaving out column %s, which holds %s.", table.name, words.show(name), holding)
