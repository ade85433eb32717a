"""A table's columns of times, the dates of a type's nodes, and the nodes that encoders may be fitted on."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from hopstream.stages.dataset import Rows
from hopstream.stages.sources.features.encoded import in_file_order
from hopstream.stages.sources.formats.arrays.views import MappedRows, small_batches
from hopstream.stages.sources.formats.tables.table_part import Cells
from hopstream.stages.sources.formats.values.times import TimeSurvey, survey_times, time_reader
from hopstream.stages.sources.join.blocks import BlockWriter, Conversions
from hopstream.stages.sources.join.listing import with_rows
from hopstream.stages.sources.join.nodes import Nodes
from hopstream.stages.sources.join.opened import ColumnSelection
from hopstream.stages.sources.nodes.files import NodeFiles
from hopstream.stages.sources.targets.annotations import fill, per_node
from hopstream.stages.sources.targets.columns import DateSelection
from hopstream.stages.sources.targets.node_values import NodeValueReader
from hopstream.stages.timeline import Clock

# If fewer nodes precede the first example, encoders are fitted on so many of the earliest.
FEWEST_FITTED_NODES = 20


class TimeColumn:
    """Making one surveys a column of times. `saved` is its order of day and month in training."""

    def __init__(
        self, table: ColumnSelection, column: int, clock: Clock, saved: Any, cache: Conversions
    ) -> None:
        self.selection = own = ColumnSelection(table.table, table.ids, [column])

        def batches(work: Any) -> Any:
            listing = own.listing(lambda cells: (work(cells), cells.columns[0]))  # which counts the rows
            return (batch.values[0] for batch in listing.batches(cache.runtime))

        def survey(_: BlockWriter) -> dict[str, Any]:
            return {"survey": survey_times(table.table, column, clock, saved, batches)}

        orders = [getattr(table.table.file, "dates", None), saved]
        recipe = {"times": own.identity, "dates": clock.has_dates, "orders": orders}
        self.survey = TimeSurvey(*cache.converted("source-times", recipe, survey).info["survey"])
        self.read = time_reader(table.table, clock, self.survey.order)


@dataclass
class NodeDates:
    """The columns of values of `table` hold dates. The first says when each node came to be, if any does."""

    table: ColumnSelection
    clock: Clock
    cache: Conversions
    order: Any = None  # of day and month, if the table's own settings give none

    def __post_init__(self) -> None:
        table, clock = self.table, self.clock
        self.columns = [TimeColumn(table, column, clock, self.order, self.cache) for column in table.values]

        def times(cells: Cells) -> np.ndarray:
            pairs = zip(self.columns, cells.columns, strict=True)
            return np.column_stack([column.read(own, cells.place) for column, own in pairs])

        orders = [each.survey.order for each in self.columns]
        recipe = {"dates": table.identity, "clock": clock.has_dates, "orders": orders}
        self.by_row = in_file_order(partial(table.listing, times), recipe, table.name, self.cache)

    def in_node_order(self, nodes: Nodes, missing: str) -> Rows:
        """(nodes, dates) float64, with NaN for none."""

        def convert(writer: BlockWriter) -> None:
            numbering, rows = nodes.numbering(missing, self.cache), self.by_row
            ids = self.table.listing() if self.table.ids else nodes.row_listing(rows.name, rows.shape[0])
            dates = per_node(numbering, np.float64, rows.shape[1])
            listing = with_rows(ids, rows)
            fill(dates, listing, numbering, lambda batch: batch.values, "already has another date.")
            writer.add("dates", dates)

        recipe = {"dates": self.by_row.identity, "nodes": nodes.identity}
        return self.cache.rows("source-dates", recipe, convert, "dates", self.table.name)

    def early(self, dates: Rows, before: float) -> Rows:
        """A mask of the rows of `dates` whose nodes came to be `before` a time."""

        def limit(_: BlockWriter) -> dict[str, Any]:
            earliest = np.empty(0)
            for batch in small_batches(self.by_row):
                earliest = np.sort(np.concatenate([earliest, batch[:, 0]]))[:FEWEST_FITTED_NODES]
            return {"limit": float(np.nextafter(np.nanmax(earliest), np.inf))}

        least = self.cache.converted("source-times", {"earliest": self.by_row.identity}, limit).info["limit"]
        before = max(before, least)
        return MappedRows(dates, lambda batch: batch[:, 0] < before, {"before": before})


def times_under_split(files: NodeFiles, splits: DateSelection, reader: NodeValueReader) -> tuple[Rows, Rows]:
    """For undated labels that are split by date: each node's time, and a mask of those before validation."""
    table, features, cache = reader.with_matching_ids(splits), files.features, reader.cache
    own = features.opened.as_table if features else None
    if features and own and features.file.is_dated:
        table = ColumnSelection(own.table, own.ids, [own.table.find(features.file.time or 0, "time")])
    dates = NodeDates(table, Clock(), cache, splits.splits.dates)
    by_node = dates.in_node_order(reader.nodes, files.settings.missing_nodes)
    start = Clock().time_of(splits.splits.valid_from, "source.splits.valid_from")
    early = MappedRows(by_node, lambda batch: batch[:, 0] < start, {"before": start})
    if features and own:
        features.early_rows = _in_order_of(own, early, reader) if own.ids else early
    return MappedRows(by_node, np.ravel, "times"), early


def _in_order_of(table: ColumnSelection, mask: Rows, reader: NodeValueReader) -> Rows:
    """A mask of the nodes, for the rows of a table that names them."""

    def convert(writer: BlockWriter) -> None:
        marks = next(mask.batches(0, mask.shape[0]))
        for _, (nodes,) in reader.numbering().look_up(table.listing()):
            writer.add("marks", marks[nodes])

    recipe = {"mask": mask.identity, "rows": table.ids_identity}
    return reader.cache.rows("source-dates", recipe, convert, "marks", table.name)
