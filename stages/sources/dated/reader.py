"""Reads the times of a dated run, in three steps that enclose the reading of its nodes and edges."""

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from hopstream.stages.dataset import Dataset, Description, Edges, Rows, Timeline
from hopstream.stages.sources.dated.calendar import TOO_EARLY, Calendar
from hopstream.stages.sources.dated.cut_labels import CutLabels
from hopstream.stages.sources.dated.event_columns import OwnColumns
from hopstream.stages.sources.dated.events import RelationEvents
from hopstream.stages.sources.dated.examples import with_examples
from hopstream.stages.sources.dated.files import DatedFiles
from hopstream.stages.sources.dated.node_dates import NodeDates, TimeColumn
from hopstream.stages.sources.dated.table_labels import TableLabels
from hopstream.stages.sources.edges.files import Dating, RelationFile
from hopstream.stages.sources.formats import words
from hopstream.stages.sources.formats.tables.table_part import Cells
from hopstream.stages.sources.formats.values.times import holds_unix_times
from hopstream.stages.sources.join.blocks import BlockWriter, Conversions
from hopstream.stages.sources.join.nodes import Nodes
from hopstream.stages.sources.layout import which_relation
from hopstream.stages.sources.targets.labels import Labels
from hopstream.stages.sources.targets.node_values import NodeValueReader
from hopstream.stages.timeline import DAY, TIME, Clock, DatedRelation, EventColumn
from hopstream.storage.encoded_columns import original_columns
from hopstream.storage.errors import InputError
from hopstream.storage.node_types import TYPE_FEATURES

# Without a span, the windows follow from a month; or, among numbers, from what precedes the first example.
USUAL_PERIOD, PERIODS_BEFORE_EXAMPLES = 30 * DAY, 4


class TimelineReader:
    """Making one surveys the times, which refuses a wrong span or date before any long work."""

    def __init__(self, files: DatedFiles, cache: Conversions) -> None:
        self.files, self.cache, self.clock, self.settings = files, cache, files.clock, files.settings
        self.edge_times: dict[str, TimeColumn] = {}
        for file in files.relations:
            if file.table and file.time is not None:
                order = (trained := files.trained_relation(file)) and trained.order
                self.edge_times[file.name] = TimeColumn(file.table, file.time, self.clock, order, cache)
        self.node_dates = {
            own.name: NodeDates(own.dates, self.clock, cache) for own in files.types if own.dates
        }
        self.births = {own.name: self.node_dates[own.name].columns[0] for own in files.types if own.is_dated}
        self.label_times, targets = None, files.types[0].targets
        if targets.labels and (table := targets.labels.as_table) and targets.time_column is not None:
            self.label_times = TimeColumn(table, targets.time_column, self.clock, None, cache)
        data = [*self.edge_times.values(), *self.births.values()]
        _require_usable(list(filter(None, [*data, self.label_times])), self.clock)
        # A table of nodes may list some that are still to come, so those do not move the end of the data.
        self.surveys = [each.survey for each in (self.edge_times or self.births).values()]
        self.calendar = Calendar.of(self.surveys, files)._replace(
            first=min(each.survey.first for each in data)
        )
        self.first_example = self._first_example()
        self.columns: dict[str, list[EventColumn]] = {}  # by file
        self.unused_columns: dict[str, dict[str, str]] = {}  # likewise, each with what it holds
        for file in files.relations:
            if file.name in self.edge_times:
                self._fit_own_columns(file, self.edge_times[file.name])
        for own in files.types:
            if own.features and own.is_dated:
                dates = self.node_dates[own.name]
                own.features.early_rows = dates.early(dates.by_row, self._fitted_before)

    def calendar_of(self, file: RelationFile) -> Calendar:
        return Calendar.of([self.edge_times[file.name].survey], self.files)

    def _first_example(self) -> float:
        """Links and new data have none that is known here."""
        labels = self.settings.labels
        if not (labels and self.settings.has_dated_labels):
            return -math.inf
        if file := self.files.labelling:
            cuts, _ = self.calendar_of(file).cuts()
            return float(cuts[0])
        if self.label_times:
            first, last = self.label_times.survey.first, self.label_times.survey.last
        else:
            first = last = self.clock.time_of(labels.time, "source.labels.time")
        if last <= self.calendar.first:
            raise InputError(
                f"The labels are dated before any event: up to {self.clock.show(last)}, and the data begins "
                f"on {self.clock.show(self.calendar.first)}. {TOO_EARLY}"
            )
        return first

    @property
    def _fitted_before(self) -> float:
        """Links are by default validated two spans before the end, and never in the first half."""
        if not self.settings.predicts_links:
            return self.first_example
        if self.calendar.valid_from is not None:
            return self.calendar.valid_from
        held_out = 2 * (self.calendar.span or 0)
        return min(each.last - max(held_out, (each.last - each.first) / 2) for each in self.surveys)

    def _fit_own_columns(self, file: RelationFile, times: TimeColumn) -> None:
        """They and the times are then converted along with the file's edges."""
        selection = replace(times.selection, values=[*times.selection.values, *self.files.own_columns(file)])
        own = OwnColumns(selection, times.read, self.cache.runtime)
        trained, summed = self.files.trained_relation(file), self.files.summed_name(file)

        def fit(_: BlockWriter) -> dict[str, Any]:
            if len(selection.values) == 1:
                return {"columns": [], "unused": {}}
            if trained:
                return {"columns": own.settled(list(trained.columns), fills_slots=False), "unused": {}}
            columns, unused = own.fitted(self.first_example, summed)
            return {"columns": own.settled(columns, fills_slots=True), "unused": unused}

        recipe = {"columns": selection.identity, "times": [self.clock.has_dates, times.survey.order]}
        fitting = {"fitted": trained.columns if trained else [self.first_example, summed, file.file.columns]}
        info = self.cache.converted("source-event-columns", recipe | fitting, fit).info
        columns = [EventColumn(*each) for each in info["columns"]]
        self.columns[file.name], self.unused_columns[file.name] = columns, info["unused"]

        def convert(cells: Cells) -> tuple[np.ndarray, np.ndarray]:
            return times.read(cells.columns[0], cells.place), own.values(columns, cells)

        file.dating = Dating(recipe | {"as": columns}, selection.values, convert)

    def dates_of(self, name: str, nodes: Nodes) -> tuple[Rows, Rows | None]:
        """A type's dates by node, and a mask of the nodes on which anything may be fitted."""
        dates = self.node_dates[name]
        rows = dates.in_node_order(nodes, self.settings.missing_nodes)
        return rows, dates.early(rows, self._fitted_before) if name in self.births else None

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
        schema = self.files.schema(relations)._replace(end=self.calendar.end, period=self.period)
        nodes = dataset.typed.schema.nodes if dataset.typed else {self.files.types[0].name: dataset.nodes}
        timeline = Timeline(schema, nodes, events, node_dates)
        if self.settings.has_dated_labels:
            labels: CutLabels | TableLabels
            if self.files.labelling:
                labels = self._from_cuts(timeline, self.files.labelling)
            elif self.label_times:
                labels = TableLabels.by_row(reader, self.label_times, self.calendar, timeline)
            else:
                by_node, date = replace(by_node, rows=dataset.labels), self.first_example
                labels = TableLabels(reader, by_node, dataset.splits, False, date, self.calendar, timeline)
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

    def _described(self, file: RelationFile, count: int) -> DatedRelation:
        """An undated relation runs from when both its ends' types have begun."""
        own = self.edge_times.get(file.name)
        surveys = (
            [own.survey] if own else [self.births[end].survey for end in file.types if end in self.births]
        )
        return self.files.described(file, count, tuple(self.columns.get(file.name, ())))._replace(
            first=max(each.first for each in surveys),
            last=max(each.last for each in surveys),
            order=own and own.survey.order,
        )

    @property
    def period(self) -> float:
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
            raise InputError(which_relation(names))
        summed = self.files.summed_name(file)
        return CutLabels(timeline, name, labels.of, summed, self.calendar_of(file), self.cache.runtime)


def _require_usable(columns: list[TimeColumn], clock: Clock) -> None:
    """Among numbers, Unix times in seconds would all come before those in milliseconds."""
    by_unit: dict[int, str] = {}
    for times in columns:
        table, (column,) = times.selection.table, times.selection.values
        if times.survey.undated == times.survey.rows:
            raise InputError(f"{table.name}: no row has a date. Check {table.setting}.time.")
        if not clock.has_dates and holds_unix_times(table, column):
            by_unit[round(math.log10(times.survey.last) / 3)] = table.name
    if len(by_unit) > 1:
        raise InputError(
            f"{' and '.join(by_unit.values())} have Unix times in different units. Write them alike, or "
            "give source.labels.ahead a unit, such as 28d, which makes them dates."
        )
