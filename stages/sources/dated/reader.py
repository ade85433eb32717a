"""Reads the times of a dated run, in three steps that enclose the reading of its nodes and edges."""

import logging
import math
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from hopstream.stages.dataset import Dataset, Edges, Examples, Rows, Timeline
from hopstream.stages.source_settings import SourceSettings
from hopstream.stages.sources.dated.calendar import TOO_EARLY, Calendar
from hopstream.stages.sources.dated.cut_labels import CutLabels
from hopstream.stages.sources.dated.event_columns import OwnColumns
from hopstream.stages.sources.dated.events import RelationEvents
from hopstream.stages.sources.dated.examples import saved_examples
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
from hopstream.stages.timeline import DAY, TIME, DatedRelation, EventColumn, events_name
from hopstream.storage.errors import InputError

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
        self.node_dates = {
            own.name: NodeDates(own.dates, self.clock, cache) for own in files.types if own.dates
        }
        self.births = {own.name: self.node_dates[own.name].surveys[0] for own in files.types if own.is_dated}
        for name, survey in self.births.items():
            self._report_undated(
                self.node_dates[name].table, survey, "They count from their first dated edge."
            )
        self.whole = self._calendar([*self.surveys.values(), *self.births.values()])
        self.first_example = self._first_example()
        self.columns = {
            file.name: self._date_edges(file) for file in files.relations if file.name in self.surveys
        }
        for own in files.types:
            if own.features and own.is_dated:
                dates = self.node_dates[own.name]
                own.features.early_rows = dates.early(dates.by_row, self.first_example)

    def _surveyed(self, table: ColumnSelection, column: int, order: Any) -> TimeSurvey:
        survey = surveyed(table, column, self.clock, order, self.cache)
        self._report_undated(table, survey, "They are left out.")
        return survey

    def _report_undated(self, table: ColumnSelection, survey: TimeSurvey, fate: str) -> None:
        if survey.undated == survey.rows:
            raise InputError(f"{table.name}: no row has a date. Check {table.table.setting}.time.")
        if survey.undated and self.cache.is_writable:
            log.warning(
                "%s: %s of %s rows have no date. %s",
                table.name,
                f"{survey.undated:,}",
                f"{survey.rows:,}",
                fate,
            )

    def _calendar(self, surveys: list[TimeSurvey]) -> Calendar:
        """Data that is dated by the day covers the whole of its last day."""
        last = max(each.last for each in surveys)
        if all(each.is_whole for each in surveys):
            end = last + (DAY if self.clock.has_dates else 1)
        else:
            end = math.floor(last) + 1 if self.clock.has_dates else last
        end = max(float(end), math.nextafter(last, math.inf))
        return Calendar(
            self.clock, min(each.first for each in surveys), end, self.files.span, *self.files.starts
        )

    def _first_example(self) -> float:
        """Links and new data have none that is known here."""
        targets, labels = self.files.types[0].targets, self.settings.labels
        if not (labels and self.settings.has_dated_labels):
            return -math.inf
        if file := self.files.labelling:
            self.cuts, self.roles = self._calendar([self.surveys[file.name]]).cuts()
            return float(self.cuts[0])
        if targets.labels and (table := targets.labels.as_table) and targets.time_column is not None:
            self.label_survey = self._surveyed(table, targets.time_column, None)
            first, last = self.label_survey.first, self.label_survey.last
        else:
            first = last = self.clock.time_of(labels.time, "source.labels.time")
        if last <= self.whole.first:
            raise InputError(
                f"The labels are dated before any event: up to {self.clock.show(last)}, and the data begins "
                f"on {self.clock.show(self.whole.first)}. {TOO_EARLY}"
            )
        return first

    def _date_edges(self, file: RelationFile) -> tuple[EventColumn, ...]:
        """Fits the file's own columns, and has them converted along with its edges."""
        assert file.table and file.time is not None
        table, order, trained = (
            file.table.table,
            self.surveys[file.name].order,
            self.files.trained_relation(file),
        )
        selection = ColumnSelection(table, file.table.ids, [file.time, *self.files.own_columns(file)])
        own = OwnColumns(selection, time_reader(table, self.clock, order), self.cache.runtime)
        summed = self.files.summed_name(file)

        def fit(_: BlockWriter) -> dict[str, Any]:
            if len(selection.values) == 1:
                return {"columns": [], "unused": {}}
            columns, unused = (
                (list(trained.columns), {}) if trained else own.fitted(self.first_example, summed)
            )
            return {"columns": own.settled(columns, fills_slots=not trained), "unused": unused}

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
        relations, events = {}, {}
        for file in self.files.relations:
            births = [node_dates[name] if name in self.births else None for name in file.types]
            for name, listed in edges[file.name].items() if file.dating or any(births) else ():
                events[name] = RelationEvents(listed, births)
                relations[name] = self._described(file, events[name].count)
        schema = self.files.schema(relations)._replace(end=self.whole.end, period=self._period())
        nodes = dataset.typed.schema.nodes if dataset.typed else {self.files.types[0].name: dataset.nodes}
        timeline, description = Timeline(schema, nodes, events, node_dates), dataset.description
        if self.settings.has_dated_labels:
            if self.files.labelling:
                labels, (examples, info) = self._from_cuts(
                    timeline, self.files.labelling, list(edges[self.files.labelling.name])
                )
            else:
                labels, (examples, info) = self._from_table(reader, by_node, dataset)
            schema = schema._replace(examples=examples.nodes.shape[0], cuts=info["cuts"])
            timeline = timeline._replace(schema=schema, examples=examples)
            split = (
                "given"
                if reader.files.split_table or reader.files.splits
                else "date"
                if info["cuts"] > 1
                else "random"
            )
            description = {"split": split} | labels.description | description
            dataset = replace(
                dataset, labels=None, splits=None, class_names=labels.names, amounts=labels.amounts
            )
            dataset = replace(dataset, classes=2) if self.files.labelling and not labels.amounts else dataset
        return replace(dataset, timeline=timeline, description=description | {TIME: schema.to_json()})

    def _described(self, file: RelationFile, count: int) -> DatedRelation:
        relation = self.files.described(file, count, self.columns.get(file.name, ()))
        if survey := self.surveys.get(file.name):
            return relation._replace(first=survey.first, last=survey.last, order=survey.order)
        ends = [self.births[name] for name in file.types if name in self.births]
        return relation._replace(first=max(each.first for each in ends), last=max(each.last for each in ends))

    def _period(self) -> float:
        if given := self.files.trained.period if self.files.trained else self.files.span:
            return given
        if self.clock.has_dates:
            return USUAL_PERIOD
        before = self.first_example - self.whole.first
        length = before if before > 0 else (self.whole.end - self.whole.first) / 8
        return 2.0 ** round(math.log2(length / PERIODS_BEFORE_EXAMPLES))

    def _from_cuts(
        self, timeline: Timeline, file: RelationFile, names: list[str]
    ) -> tuple[Labels, tuple[Examples, dict[str, Any]]]:
        labels, span = self.settings.labels, self.files.span
        assert labels and span
        if (name := labels.relation or (names[0] if len(names) == 1 else "")) not in names:
            raise InputError(self.files.which_relation(names))
        summed = self.files.summed_name(file)
        place = [each.name for each in self.columns[file.name]].index(summed) if summed else None
        calendar = self._calendar([self.surveys[file.name]])
        made = CutLabels(timeline, name, labels.of, place, calendar, self.cuts, self.roles)
        recipe = {
            "events": [each.identity for each in timeline.events.values()],
            "labels": [name, labels.of, span, self.cuts.tolist(), self.roles.tolist()],
            "nodes": [list(timeline.nodes.items()), [each.identity for each in timeline.node_dates.values()]],
        }
        events = events_name(name)
        wordings = {"any": f"any {events}", "none": f"no {events}", "count": f"count of {events}"}
        what = wordings.get(str(labels.of), f"sum of {summed}")
        title = f"{what} in the next {self.clock.show_span(span)}"
        described = Labels(None, [title] if labels.sums else None, labels.sums, {"label_columns": [title]})
        batches = partial(made.batches, self.cache.runtime)
        return described, saved_examples(recipe, batches, f"The labels from {file.opened.name}", self.cache)

    def _from_table(
        self, reader: NodeValueReader, by_node: Labels, dataset: Dataset
    ) -> tuple[Labels, tuple[Examples, dict[str, Any]]]:
        assert reader.files.labels
        if (table := reader.files.labels.as_table) and reader.files.time_column is not None:
            dates = time_reader(table.table, self.clock, self.label_survey.order)
            given = TableLabels.by_row(reader, self.label_survey.rows, dates, self.whole)
            recipe = given.recipe | {"order": self.label_survey.order}
        else:
            labels = replace(by_node, rows=dataset.labels)
            given = TableLabels(
                reader, labels, dict(dataset.splits or {}), False, self.first_example, self.whole
            )
            recipe = given.recipe
        name = f"The labels in {reader.files.labels.name}"
        return given.labels, saved_examples(recipe, given.batches, name, self.cache)


def _report_columns(selection: ColumnSelection, columns: list[EventColumn], unused: dict[str, str]) -> None:
    table = selection.table
    kinds = ", ".join(
        f"{words.show(each.name)} ({'category' if each.slots else 'number'})" for each in columns
    )
    log.info(
        "%s is dated by column %s. Its own columns: %s.",
        table.name,
        table.listed(selection.values[:1]),
        kinds or "none",
    )
    for name, holding in unused.items():
        log.info("%s: leaving out column %s, which holds %s.", table.name, words.show(name), holding)
